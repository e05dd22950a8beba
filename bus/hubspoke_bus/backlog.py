"""How much work a role has before it. The auditor may ask about any role, and a role about itself."""

from datetime import UTC, datetime

from msgspec import Struct, field

from hubspoke_bus.accounts import CONSUMER
from hubspoke_bus.connection import Answer
from hubspoke_bus.slots import Slots


class Backlog(Struct):
    waiting: int = 0  # assignments that no replica has taken yet
    active: int = 0  # taken, and not yet reported
    oldest_seconds: float = 0  # how long the first of the waiting ones has waited


class _Position(Struct):
    stream_seq: int = 0


class ConsumerState(Answer):
    num_pending: int = 0
    num_ack_pending: int = 0
    delivered: _Position = field(default_factory=_Position)
    ack_floor: _Position = field(default_factory=_Position)  # every assignment up to here is finished


async def consumer_state(store: Slots, role: str) -> ConsumerState:
    return await store.connection.api(f"CONSUMER.INFO.{role}.{CONSUMER}", {}, ConsumerState)


async def backlog(store: Slots, role: str) -> Backlog:
    state = await consumer_state(store, role)
    found = Backlog(state.num_pending, state.num_ack_pending)
    if found.waiting:
        oldest = await anext(store.scan(f"hubspoke.{role}.assign.>", state.delivered.stream_seq), None)
        found.oldest_seconds = max(0, (datetime.now(UTC) - oldest.time).total_seconds()) if oldest else 0
    return found
