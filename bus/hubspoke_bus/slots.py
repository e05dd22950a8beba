"""Write-once slots of raw bytes. The first write to a subject wins, which both deduplicates and fences."""

import asyncio
import logging
from collections.abc import AsyncIterator
from datetime import datetime

from msgspec import Struct

from hubspoke_bus.connection import RETRY_SECONDS, Answer, Connection
from hubspoke_bus.errors import Malformed, Unavailable

log = logging.getLogger("hubspoke")

TAKEN = "maximum messages per subject exceeded"
OVER_QUOTA, NO_MESSAGE, NO_STREAM = 10002, 10037, 10059
READ_AHEAD = 64


class Entry(Struct):
    subject: str
    seq: int
    time: datetime
    data: bytes = b""


class Extent(Struct):
    first_seq: int = 0
    last_seq: int = 0
    messages: int = 0
    bytes: int = 0


class _Found(Answer):
    message: Entry | None = None


class _Info(Answer):
    state: Extent | None = None


class _Names(Answer):
    streams: list[str] | None = None


def role_of(subject: str) -> str:
    """A role's stream has its name."""
    return subject.split(".", 2)[1]


class Slots:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def put(self, subject: str, data: bytes) -> bool:
        """False if the slot was taken, if only by an earlier try of this very write."""
        while error := (await self.connection.request(subject, data, Answer)).error:
            if TAKEN in error.description:
                if await self.get(subject):
                    return False
                await asyncio.sleep(RETRY_SECONDS)  # by a write that a cluster has not agreed on, and may yet lose
                continue
            problem = f"The broker cannot store {subject}: {error.description}."
            if error.code < 500 and error.err_code != OVER_QUOTA:
                raise Malformed(problem)
            if self.connection.patience < float("inf"):
                raise Unavailable(f"{problem} Run `hubspoke prune`, or give the store more room.")
            log.warning("%s Waiting for room.", problem)
            await asyncio.sleep(2)
        return True

    async def get(self, subject: str) -> Entry | None:
        return await self._find(role_of(subject), {"last_by_subj": subject})

    async def scan(self, pattern: str, after: int = 0) -> AsyncIterator[Entry]:
        """The entries that match, oldest first."""
        role = role_of(pattern)
        while entry := await self._find(role, {"seq": after + 1, "next_by_subj": pattern}):
            yield entry
            after = entry.seq

    async def read_range(self, role: str, sequence: range) -> AsyncIterator[Entry]:
        """Every entry with these sequence numbers; much quicker than a scan that matches most of them."""
        for start in range(0, len(sequence), READ_AHEAD):
            found = await asyncio.gather(*(self._find(role, {"seq": n}) for n in sequence[start : start + READ_AHEAD]))
            for entry in filter(None, found):
                yield entry

    async def holds(self, role: str, seq: int) -> bool:
        return bool(await self._find(role, {"seq": seq}))

    async def erase(self, role: str, seq: int, overwrite: bool = True) -> None:
        """For the admin alone. Unless it is overwritten, an entry may stay in the broker's files for a while."""
        answer = await self.connection.api(f"STREAM.MSG.DELETE.{role}", {"seq": seq, "no_erase": not overwrite}, Answer)
        if answer.error and await self.holds(role, seq):
            raise Unavailable(
                f"The broker cannot delete from the stream of {role}: {answer.error.description}. "
                "Check that its disk has room, and prune again."
            )

    async def extent(self, role: str) -> Extent:
        return (await self.connection.api(f"STREAM.INFO.{role}", {}, _Info)).state or Extent()

    async def roles(self) -> list[str]:
        """Every role that ever had a stream here."""
        return (await self.connection.api("STREAM.NAMES", {}, _Names)).streams or []

    async def _find(self, role: str, query: dict[str, object]) -> Entry | None:
        found = await self.connection.api(f"STREAM.MSG.GET.{role}", query, _Found)
        if found.error and found.error.err_code not in (NO_MESSAGE, NO_STREAM):
            raise Unavailable(f"The broker cannot read the stream of {role}: {found.error.description}.")
        return found.message
