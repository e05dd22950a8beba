"""Lists that are read from the supervisor's stream: its tasks, and the calls that wait for a person."""

import asyncio
import re
from collections.abc import AsyncGenerator

from hubspoke.results import TaskSummary
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Approval, Assignment, Report, Tombstone
from hubspoke_bus.slots import Entry
from hubspoke_bus.store import Store, expect
from hubspoke_bus.subjects import CANCEL, ROOT, TASK_ID, Address, approval_slot, decision_slot
from hubspoke_bus.tap import Record, to_record

WINDOW = 256  # sequence numbers; a stream can only be scanned forwards
APPROVAL_ID = re.compile(rf"({TASK_ID.pattern})\.[0-9_-]{{1,500}}")


async def tasks(store: Store) -> AsyncGenerator[TaskSummary, None]:
    extent = await store.extent(ROOT)
    for end in range(extent.last_seq, extent.first_seq - 1, -WINDOW):
        entries = []
        async for entry in store.scan(f"hubspoke.{ROOT}.assign.*", max(0, end - WINDOW)):
            if entry.seq > end:
                break
            entries.append(entry)
        for found in await asyncio.gather(*(_read_summary(store, entry) for entry in reversed(entries))):
            if found:
                yield found


async def summary(store: Store, task: str) -> TaskSummary | None:
    """None if there is no such task, or no longer."""
    entry = await store.get(Address(ROOT, task).subject("assign"))
    return await _read_summary(store, entry) if entry else None


def summarize(asked: Record) -> TaskSummary:
    task = asked.message
    text, labels = (task.instruction, task.labels) if isinstance(task, Assignment) else (str(task), {})
    return TaskSummary(asked.address.task, "open", text, labels, asked.time, None, None)


def conclude(summary: TaskSummary, answered: Record) -> None:
    if isinstance(report := answered.message, Report):
        summary.status, summary.usage = report.status, report.usage
        summary.seconds = (answered.time - summary.submitted).total_seconds()


async def pending_approvals(store: Store, task: str = "*") -> list[Approval]:
    requests = [await to_record(store, entry) async for entry in store.scan(f"hubspoke.{ROOT}.approval.{task}.>")]
    approvals = [record.message for record in requests if isinstance(record.message, Approval)]
    return [approval for approval in approvals if not await settled(store, approval)]


async def pending_approval(store: Store, approval_id: str) -> Approval:
    found = APPROVAL_ID.fullmatch(approval_id)
    stored = found and await store.read(Address(ROOT, found[1]), "approval", approval_slot(approval_id))
    if not stored:
        raise ConfigError(f"There is no approval {approval_id!r}. List them with `hubspoke approvals`.")
    if why := await settled(store, approval := expect(stored, Approval)):
        raise ConfigError(f"{approval_id} no longer waits: {why}.")
    return approval


async def _read_summary(store: Store, entry: Entry) -> TaskSummary | None:
    asked = await to_record(store, entry)
    if isinstance(asked.message, Tombstone):
        return None
    found = summarize(asked)
    if report := await store.get(asked.address.subject("report")):
        conclude(found, await to_record(store, report))
    elif await pending_approvals(store, found.task):
        found.status = "waiting"
    return found


async def settled(store: Store, approval: Approval) -> str:
    """Why it no longer waits, if it does not."""
    root = Address(ROOT, approval.task)
    for subject, why in (
        (root.subject("control", decision_slot(approval.id)), "it has been decided"),
        (root.subject("report"), "its task has ended"),
        (root.subject("control", CANCEL), "its task was cancelled"),
    ):
        if await store.get(subject):
            return why
    return ""
