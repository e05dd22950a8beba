"""A client's store. It refuses new tasks early, so that those already accepted have room to finish."""

import asyncio
import math
import shutil
import time
from pathlib import Path

from msgspec import Struct

from hubspoke_bus.backlog import consumer_state
from hubspoke_bus.connection import Answer, Connection
from hubspoke_bus.errors import Unavailable
from hubspoke_bus.store import Store
from hubspoke_bus.subjects import ROOT, parse

MAX_OPEN_TASKS = 100_000
FULL_AT = 0.9  # of the store's cap
SPARE_DISK_BYTES = 16 * 2**20  # to overwrite a message, the broker copies its file of up to 8 MiB
LOOK_EVERY_SECONDS = 1  # between looks we count our own writes, so a busy client pays no round trip for each task


class _Limits(Struct):
    max_storage: int = -1


class _Account(Answer):
    storage: int = 0
    limits: _Limits | None = None


class Intake(Store):
    def __init__(self, connection: Connection, folder: Path | None) -> None:
        """`folder` holds the store, if that is on this host."""
        super().__init__(connection)
        self._folder = folder
        self._looking, self._look_at = asyncio.Lock(), 0.0
        self._open, self._room, self._disk = 0, 0.0, math.inf

    async def put(self, subject: str, data: bytes) -> bool:
        if parse(subject)[1] == "assign":
            try:
                await self.reserve(len(data))
            except Unavailable:
                if await self.get(subject):  # the same task again needs no room
                    return False
                raise
            self._open += 1
        return await super().put(subject, data)

    async def reserve(self, size: int) -> None:
        async with self._looking:
            if self._obstacle(size) or time.monotonic() > self._look_at:
                await self._look()
        if obstacle := self._obstacle(size):
            raise Unavailable(f"The task was refused: {obstacle}")
        self._room -= size
        self._disk -= size

    def _obstacle(self, size: int) -> str:
        if self._open >= MAX_OPEN_TASKS:
            return f"{self._open:,} tasks are open, and the limit is {MAX_OPEN_TASKS:,}. Wait for some to end."
        if size > self._disk:
            return f"the disk of {self._folder} is full. Free some space there, or run `hubspoke prune --quick`."
        if size > self._room:
            return "the store has no room for it. Run `hubspoke prune`, or raise max_store_mb under [broker]."
        return ""

    async def _look(self) -> None:
        account, backlog = await asyncio.gather(self.connection.api("INFO", {}, _Account), consumer_state(self, ROOT))
        cap = (account.limits or _Limits()).max_storage
        self._room = cap * FULL_AT - account.storage if cap > 0 else math.inf
        if self._folder:
            self._disk = shutil.disk_usage(self._folder).free - SPARE_DISK_BYTES
        self._open = backlog.num_pending + backlog.num_ack_pending
        self._look_at = time.monotonic() + LOOK_EVERY_SECONDS
