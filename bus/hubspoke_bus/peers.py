"""The other replicas of one role, and whether one of them holds an assignment.

Each is asked by name, and waited for until it has been silent for the takeover time: a slow one is not a dead one.
"""

import asyncio
import math
import time

from nats.aio.msg import Msg

from hubspoke_bus.connection import RETRY_SECONDS, Connection
from hubspoke_bus.lease import Lease
from hubspoke_bus.subjects import PEERS

SETTLE_SECONDS = 0.4  # after connecting, for the others to come back too if the broker was away
ANSWER_SECONDS = 0.5  # at least
HELLO, GOODBYE, MINE, NOT_MINE = b"hello", b"goodbye", b"mine", b"not mine"


class Peers:
    def __init__(self, connection: Connection, leases: dict[str, Lease], takeover: float) -> None:
        self._connection, self._leases, self._takeover = connection, leases, takeover
        self._inbox = connection.new_inbox()
        self._heard: dict[str, float] = {}  # by inbox
        self._settled_at = 0.0

    async def start(self) -> None:
        await self._connection.subscribe(PEERS, self._greeted)
        await self._connection.subscribe(self._inbox, self._asked)
        self._connection.on_gap.append(self._listen_afresh)
        self._listen_afresh()
        await self.say(HELLO)

    async def say(self, greeting: bytes) -> None:
        await self._connection.tell(PEERS, greeting, self._inbox)

    async def settle(self) -> None:
        await asyncio.sleep(self._settled_at - time.monotonic())

    async def hold(self, subject: str, ack: str) -> bool:
        """A holder takes over our newer ack subject. If two ask at once both let go, and it is delivered again."""
        return any(await asyncio.gather(*(self._holds(peer, f"{subject} {ack}".encode()) for peer in self._heard)))

    async def _holds(self, peer: str, question: bytes) -> bool:
        while not (answer := await self._connection.ask(peer, question, max(self._patience(peer), ANSWER_SECONDS))):
            if self._connection.connected and self._patience(peer) < 0:
                self._heard.pop(peer, None)
                return False
            await asyncio.sleep(RETRY_SECONDS)
        return answer == MINE

    def _patience(self, peer: str) -> float:
        return self._heard.get(peer, -math.inf) + self._takeover - time.monotonic()

    def _listen_afresh(self) -> None:
        """The silence was our own."""
        now = time.monotonic()
        self._heard, self._settled_at = dict.fromkeys(self._heard, now), now + SETTLE_SECONDS

    async def _greeted(self, message: Msg) -> None:
        known = self._heard.pop(message.reply, None)
        if message.data == HELLO:
            self._heard[message.reply] = time.monotonic()
            if not known:
                await self.say(HELLO)

    async def _asked(self, message: Msg) -> None:
        subject, _, ack = message.data.decode().partition(" ")
        if lease := self._leases.get(subject):
            lease.ack = ack or lease.ack
        await self._connection.tell(message.reply, MINE if lease else NOT_MINE)
