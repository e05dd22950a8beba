"""The read-only view of every stored message.

Records are always read from the streams by sequence, and a pushed message only says where to look. So there is no
gap and no duplicate, and no header that a sender sets can hide a message or move it to another role.
"""

import asyncio
import contextlib
import heapq
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from datetime import datetime

import msgspec
from msgspec import Struct
from nats import errors
from nats.aio.msg import Msg

from hubspoke_bus.accounts import ADMIN, AUDITOR
from hubspoke_bus.errors import Malformed
from hubspoke_bus.messages import Stored, Text
from hubspoke_bus.slots import Entry, role_of
from hubspoke_bus.store import Store
from hubspoke_bus.subjects import ROOT, Address, parse, reply_slot

BACKSTOP_SECONDS = 2


class Record(Struct):
    """A stored message. If it is malformed, `message` is its raw text."""

    time: datetime
    subject: str
    sequence: int
    address: Address
    kind: str
    slot: str
    message: Stored | str

    def as_json(self) -> dict[str, object]:
        role, task, path = self.address
        where = {
            "subject": self.subject,
            "role": role,
            "kind": self.kind,
            "task": None if self.kind == "setup" else task,
        }
        return {"time": self.time, **where, "path": path, "sequence": self.sequence, "message": self.message}


class LiveText(Struct):
    address: Address
    message: Text

    def as_json(self) -> dict[str, object]:
        return {"kind": "text", **self.address._asdict(), "message": self.message}


class _Pushed:
    """What has been pushed since the last read."""

    def __init__(self) -> None:
        self.roles, self.texts, self.wake = set[str](), list[LiveText](), asyncio.Event()

    async def stored(self, message: Msg) -> None:
        self.roles.add(role_of(message.subject))
        self.wake.set()

    async def writing(self, message: Msg) -> None:
        self.texts.append(LiveText(parse(message.subject)[0], msgspec.json.decode(message.data, type=Text)))
        self.wake.set()


class Tap:
    """Each read goes on from where the last one ended. Without the auditor's rights it sees the root alone."""

    def __init__(self, store: Store, task: str = "", role: str = "", kind: str = "", chunks: bool = True) -> None:
        self._store, self._task, self._kind, self._chunks = store, task, kind, chunks
        self._role = role or ("" if store.connection.credentials.user in (AUDITOR, ADMIN) else ROOT)
        self.cursors: dict[str, int] = {}  # the last sequence read, by pattern

    async def skip_history(self) -> None:
        for role in await self._roles():
            self.cursors |= dict.fromkeys(self._patterns(role), (await self._store.extent(role)).last_seq)

    async def read(self, roles: set[str] | None = None) -> AsyncIterator[Record]:
        """What is stored and not yet read, merged by time."""
        patterns = [pattern for role in roles or await self._roles() for pattern in self._patterns(role)]
        sources = [self._entries(pattern) for pattern in patterns]
        firsts = [await anext(source, None) for source in sources]
        heads = [(entry.time, index, entry) for index, entry in enumerate(firsts) if entry]
        heapq.heapify(heads)
        while heads:
            _, index, entry = heapq.heappop(heads)
            self.cursors[patterns[index]] = entry.seq
            if self._chunks or parse(entry.subject)[1] not in ("input", "blob"):
                yield await to_record(self._store, entry)
            if following := await anext(sources[index], None):
                heapq.heappush(heads, (following.time, index, following))

    async def follow(self, text: bool = False) -> AsyncGenerator[Record | LiveText, None]:
        """Read on for ever. With `text`, replies that are being written come too."""
        connection, pushed = self._store.connection, _Pushed()
        stirred, written, wake = pushed.roles, pushed.texts, pushed.wake
        async with contextlib.AsyncExitStack() as stack:
            wanted = [
                (pattern.replace("hubspoke", "tap", 1), pushed.stored) for pattern in self._patterns(self._role or "*")
            ]
            wanted += [(f"live.{self._role or '*'}.text.{self._task or '*'}.*", pushed.writing)] if text else []
            for subject, callback in wanted:
                subscription = await connection.subscribe(subject, callback)
                stack.push_async_callback(_unsubscribe, subscription.unsubscribe)
            clock, read_all_at = asyncio.get_running_loop().time, 0.0
            while True:
                wake.clear()
                roles, due = stirred.copy(), clock() >= read_all_at
                stirred.clear()
                if due:
                    read_all_at = clock() + BACKSTOP_SECONDS
                if roles or due:
                    async for record in self.read(None if due else roles):
                        if any(_completes(record, piece) for piece in written):
                            while written:
                                yield written.pop(0)
                        yield record
                while written and not stirred:  # text comes after what was stored before it
                    yield written.pop(0)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(wake.wait(), read_all_at - clock())

    async def _roles(self) -> list[str]:
        return [self._role] if self._role else await self._store.roles()

    def _patterns(self, role: str) -> list[str]:
        if self._task:
            below = f"hubspoke.{role}.{self._kind or '*'}.{self._task}"
            return [below, f"{below}.>"]
        return [f"hubspoke.{role}.{self._kind}.>" if self._kind else f"hubspoke.{role}.>"]

    async def _entries(self, pattern: str) -> AsyncIterator[Entry]:
        after, role = self.cursors.get(pattern, 0), role_of(pattern)
        if self._task or self._kind:
            entries = self._store.scan(pattern, after)
        else:
            extent = await self._store.extent(role)
            entries = self._store.read_range(role, range(max(after + 1, extent.first_seq), extent.last_seq + 1))
        async for entry in entries:
            yield entry


async def to_record(store: Store, entry: Entry) -> Record:
    message: Stored | str
    try:
        message = await store.unpack(entry.subject, entry.data)
    except Malformed:
        message = entry.data.decode(errors="replace")
    return Record(entry.time, entry.subject, entry.seq, *parse(entry.subject), message)


def _completes(record: Record, piece: LiveText) -> bool:
    return record.address == piece.address and (
        record.kind == "report" or record.slot == reply_slot(piece.message.turn)
    )


async def _unsubscribe(unsubscribe: Callable[[], Awaitable[None]]) -> None:
    with contextlib.suppress(errors.Error):  # the connection may be closed already
        await unsubscribe()
