"""Waiting for slots to be written.

The broker pushes each stored message at most once, so the slots are also read: after every gap in the
connection, and slowly as a backstop. A listener may therefore hear of one slot twice.
"""

import asyncio
import contextlib
from collections.abc import Callable

from nats.aio.msg import Msg

from hubspoke_bus.errors import HubspokeError
from hubspoke_bus.store import Store
from hubspoke_bus.subjects import Address, parse

Listener = Callable[[str, bytes], None]  # takes the subject and the data

BACKSTOP_SECONDS = 4
BACKSTOP_PAUSE = 0.01


class Feed:
    def __init__(self, store: Store, unheard: Callable[[Address, str], None] | None = None) -> None:
        self._store = store
        self._unheard = unheard
        self._listeners: dict[tuple[Address, str], list[Listener]] = {}
        self._gap = asyncio.Event()

    async def start(self, patterns: list[str]) -> None:
        connection = self._store.connection
        for pattern in patterns:
            await connection.subscribe(pattern, self._pushed)
        connection.on_gap.append(self._gap.set)
        connection.spawn(self._read_again())

    def listen(self, address: Address, kind: str, listener: Listener) -> None:
        self._listeners.setdefault((address, kind), []).append(listener)

    def forget(self, address: Address, kind: str, listener: Listener) -> None:
        listeners = self._listeners[address, kind]
        listeners.remove(listener)
        if not listeners:
            del self._listeners[address, kind]

    async def catch_up(self, address: Address, kind: str) -> None:
        """Tell the listeners what is already stored."""
        if kind != "report":
            async for entry in self._store.scan(address.subject(kind, ">")):
                self._tell(address, kind, entry.subject, entry.data)
        elif report := await self._store.get(address.subject(kind)):
            self._tell(address, kind, report.subject, report.data)

    async def _pushed(self, message: Msg) -> None:
        # A reply-to can put an answer on a tap subject within one account, but never with this header.
        if message.headers and "Nats-Stream" in message.headers:
            address, kind, _ = parse(message.subject)
            self._tell(address, kind, message.subject, message.data)

    def _tell(self, address: Address, kind: str, subject: str, data: bytes) -> None:
        listeners = self._listeners.get((address, kind))
        for listener in listeners or ():
            listener(subject, data)
        if self._unheard and not listeners:
            self._unheard(address, kind)

    async def _read_again(self) -> None:
        while True:
            waiting = list(self._listeners)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._gap.wait(), BACKSTOP_SECONDS)
            if urgent := self._gap.is_set():
                waiting = list(self._listeners)
                self._gap.clear()
            for key in waiting:
                if self._gap.is_set():
                    break
                if key in self._listeners:
                    with contextlib.suppress(HubspokeError):  # the next round tries again
                        await self.catch_up(*key)
                    await asyncio.sleep(0 if urgent else BACKSTOP_PAUSE)
