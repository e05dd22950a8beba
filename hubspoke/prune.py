"""Deleting finished tasks from every stream.

A task goes in this order: its work, its assignment (which a tombstone replaces), its report. Whatever an interruption
leaves is therefore found again: by the same choice while the assignment stands, and by any choice after that.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Assignment, Tombstone
from hubspoke_bus.slots import Entry
from hubspoke_bus.store import Store
from hubspoke_bus.subjects import ROOT, TASK_ID, Address, parse
from hubspoke_bus.tap import to_record

QUIET = timedelta(minutes=5)  # after this long, nobody is still uploading a task or winding up a cancelled part of it
TASKS_AT_ONCE = 16


class Remains(Struct):
    """What is stored of one task."""

    assign: int = 0  # sequence numbers in the root's stream; 0 if there is none
    report: int = 0
    work: list[tuple[str, int]] = []  # all else, by role and sequence number
    unanswered: set[Address] = set()  # below the root
    labels: dict[str, str] = {}
    tombstone: bool = False
    written: datetime = datetime.min.replace(tzinfo=UTC)  # last

    @property
    def half_pruned(self) -> bool:
        return bool(self.report or self.work) if self.tombstone else bool(self.report and not self.assign)

    def is_over(self, task: str, now: datetime) -> bool:
        quiet = now - self.written > QUIET
        if self.report:
            return quiet or not self.unanswered
        if self.assign:
            return not TASK_ID.fullmatch(task)  # it will never run
        return quiet and not self.unanswered  # files of a task that was never submitted


async def choose(
    store: Store, ids: Sequence[str] = (), older_than: timedelta = timedelta(), labels: Mapping[str, str] = {}
) -> dict[str, Remains]:
    """The finished tasks that meet every condition. One that is named but unknown or unfinished is an error."""
    now, found = datetime.now(UTC), await _survey(store, ids)
    for task in ids:
        if task not in found:
            raise ConfigError(f"There is no task {task}. List them with `hubspoke tasks`. Nothing was pruned.")
        if not ((remains := found[task]).tombstone or remains.half_pruned or remains.is_over(task, now)):
            raise ConfigError(
                f"Task {task} has not finished. Wait for it, or run `hubspoke cancel {task}`. Nothing was pruned."
            )

    def chosen(task: str, remains: Remains) -> bool:
        old = not older_than or now - remains.written >= older_than
        return old and labels.items() <= remains.labels.items() and not remains.tombstone and remains.is_over(task, now)

    return {task: remains for task, remains in found.items() if remains.half_pruned or chosen(task, remains)}


async def erase(store: Store, tasks: dict[str, Remains], overwrite: bool = True) -> None:
    """All the work goes first, so that even a full store has room for the tombstones."""

    async def clear(_: str, remains: Remains) -> None:
        for role, seq in remains.work:
            await store.erase(role, seq, overwrite)

    async def bury(task: str, remains: Remains) -> None:
        if remains.assign and not remains.tombstone:
            await store.erase(ROOT, remains.assign, overwrite)
        if remains.report and TASK_ID.fullmatch(task):
            await store.write(Address(ROOT, task), "assign", Tombstone())
        if remains.report:
            await store.erase(ROOT, remains.report, overwrite)

    for stage in (clear, bury):
        waiting = iter(tasks.items())
        while batch := list(itertools.islice(waiting, TASKS_AT_ONCE)):
            await asyncio.gather(*itertools.starmap(stage, batch))


async def _survey(store: Store, ids: Sequence[str]) -> dict[str, Remains]:
    found: dict[str, Remains] = defaultdict(Remains)
    async for entry in _entries(store, ids):
        address, kind, _ = parse(entry.subject)
        if kind == "setup":  # shared by all tasks, and named by a digest that looks like an id
            continue
        remains, at_root = found[address.task], address.subject(kind) == entry.subject and address.role == ROOT
        remains.written = max(remains.written, entry.time)
        if at_root and kind == "assign":
            message = (await to_record(store, entry)).message
            remains.assign, remains.tombstone = entry.seq, isinstance(message, Tombstone)
            remains.labels = message.labels if isinstance(message, Assignment) else {}
        elif at_root and kind == "report":
            remains.report = entry.seq
        else:
            remains.work.append((address.role, entry.seq))
            if kind == "assign":
                remains.unanswered.add(address)
            elif kind == "report":
                remains.unanswered.discard(address)
    return found


async def _entries(store: Store, ids: Sequence[str]) -> AsyncIterator[Entry]:
    """The root's come first: once its report is seen, the work that led to it is stored."""
    for role in sorted(await store.roles(), key=lambda role: role != ROOT):
        patterns = [f"hubspoke.{role}.*.{task}{below}" for task in dict.fromkeys(ids) for below in ("", ".>")]
        extent = await store.extent(role)
        everything = store.read_range(role, range(max(1, extent.first_seq), extent.last_seq + 1))
        for entries in map(store.scan, patterns) if ids else [everything]:
            async for entry in entries:
                yield entry
