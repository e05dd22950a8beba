"""Which replicas are alive. Each one says so, to its boss and to the auditor."""

import asyncio
import contextlib
import os
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable

import msgspec
from nats.aio.msg import Msg

from hubspoke_bus.connection import Connection
from hubspoke_bus.messages import Replica, encode
from hubspoke_bus.subjects import presence

BEAT_SECONDS = 0.25
ABSENT_SECONDS = 2


async def announce(connection: Connection, role: str, assignments: Callable[[], int]) -> None:
    host = socket.gethostname()
    while True:
        await connection.tell(presence(role), encode(Replica(role, os.getpid(), host, assignments())))
        await asyncio.sleep(BEAT_SECONDS)


class Roster:
    """The roles heard from lately. While one is absent, its `concerned` callbacks are called again and again."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.concerned: defaultdict[str, set[Callable[[], None]]] = defaultdict(set)
        self._heard: dict[str, float] = {}
        self._listening_since = time.monotonic()

    async def start(self, roles: list[str]) -> None:
        self._connection.on_gap.append(self._listen_afresh)
        for role in roles:
            await self._connection.subscribe(presence(role), self._beat)
        if roles:
            self._connection.spawn(self._notice_absences())

    def absent(self, role: str) -> bool:
        last = max(self._heard.get(role, 0), self._listening_since)
        return self._connection.connected and time.monotonic() - last > ABSENT_SECONDS

    async def _notice_absences(self) -> None:
        while True:
            slept_at = time.monotonic()
            await asyncio.sleep(BEAT_SECONDS)
            if time.monotonic() - slept_at > ABSENT_SECONDS / 2:  # the silence was our own
                self._listen_afresh()
            for role in filter(self.absent, self.concerned):
                for callback in self.concerned[role]:
                    callback()

    def _listen_afresh(self) -> None:
        self._listening_since = time.monotonic()

    async def _beat(self, message: Msg) -> None:
        self._heard[message.subject.split(".")[1]] = time.monotonic()


async def roll_call(connection: Connection, role: str = "*") -> list[Replica]:
    """Listen until each replica that speaks has spoken twice, so that all have had their turn."""
    replicas: dict[tuple[str, str, int], Replica] = {}
    beats: Counter[tuple[str, str, int]] = Counter()
    complete = asyncio.Event()

    async def heard(message: Msg) -> None:
        replica = msgspec.json.decode(message.data, type=Replica)
        replica.role = message.subject.split(".")[1]  # the subject is the broker's word; the body is only a claim
        key = replica.role, replica.host, replica.pid
        replicas[key] = replica
        beats[key] += 1
        if min(beats.values()) > 1:
            complete.set()

    subscription = await connection.subscribe(presence(role), heard)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(complete.wait(), 4 * BEAT_SECONDS)
    await subscription.unsubscribe()
    return [replicas[key] for key in sorted(replicas)]
