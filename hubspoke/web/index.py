"""What the page's lists need, in memory: read newest first in the background, and kept live from the tap."""

import asyncio
import contextlib
import functools
import heapq
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection

from msgspec import Struct

from hubspoke import history
from hubspoke.client import Client
from hubspoke.results import TaskSummary
from hubspoke_bus.accounts import AUDITOR
from hubspoke_bus.errors import HubspokeError
from hubspoke_bus.messages import Approval, Tombstone
from hubspoke_bus.store import Store
from hubspoke_bus.subjects import ROOT
from hubspoke_bus.tap import Record, Tap

log = logging.getLogger("hubspoke")

SEARCHED_CHARS = 2000  # of each instruction
RETRY_SECONDS = 2


class Listing(Struct):
    tasks: list[TaskSummary]
    matches: int
    counts: dict[str, int]  # by status, of those that match the words
    complete: bool  # false while older tasks are still being read


class Index:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._tasks: dict[str, tuple[TaskSummary, str]] = {}  # each with the text to search
        self._complete = False
        self._searched = functools.lru_cache(16)(self._search)  # open pages ask the same again and again
        self.approvals: dict[str, Approval] = {}

    @contextlib.asynccontextmanager
    async def kept_live(self) -> AsyncIterator[None]:
        store = await self._client.store(AUDITOR)
        tap = Tap(store, role=ROOT, chunks=False)
        await tap.skip_history()
        jobs = [asyncio.create_task(_insist(work)) for work in (self._fill, lambda: self._follow(store, tap))]
        try:
            yield
        finally:
            for job in jobs:
                job.cancel()
            await asyncio.wait(jobs)

    def find(self, query: str, status: str, limit: int) -> Listing:
        """Newest first. Every word must be in the task's id, instruction or labels."""
        return self._searched(query, status, limit, frozenset(approval.task for approval in self.approvals.values()))

    def _search(self, query: str, status: str, limit: int, waiting: frozenset[str]) -> Listing:
        entries: Collection[tuple[TaskSummary, str]] = self._tasks.values()
        for word in query.casefold().split():
            entries = [entry for entry in entries if word in entry[1]]
        for summary, _ in entries:
            if summary.seconds is None:
                summary.status = "waiting" if summary.task in waiting else "open"
        found = [summary for summary, _ in entries if not status or summary.status == status]
        newest = heapq.nlargest(limit, found, key=lambda summary: summary.submitted)
        return Listing(newest, len(found), Counter(summary.status for summary, _ in entries), self._complete)

    async def _fill(self) -> None:
        async for summary in self._client.tasks():
            if summary.task not in self._tasks:  # what the tap brought is newer
                self._keep(summary)
        self._complete = True
        self._searched.cache_clear()

    async def _follow(self, store: Store, tap: Tap) -> None:
        self.approvals = {approval.id: approval for approval in await history.pending_approvals(store)}
        async with contextlib.aclosing(tap.follow()) as records:
            async for record in records:
                if isinstance(record, Record) and record.kind in ("assign", "report", "approval", "control"):
                    await self._update(store, record)

    async def _update(self, store: Store, record: Record) -> None:
        task = record.address.task
        if record.kind in ("assign", "report"):
            await self._update_task(store, record)
        new = [record.message] if isinstance(record.message, Approval) else []
        for approval in [one for one in self.approvals.values() if one.task == task] + new:
            if await history.settled(store, approval):
                self.approvals.pop(approval.id, None)
            else:
                self.approvals[approval.id] = approval

    async def _update_task(self, store: Store, record: Record) -> None:
        """Only a task that was open before we began, and that `_fill` has not reached, is read again."""
        task = record.address.task
        if isinstance(record.message, Tombstone):
            self._tasks.pop(task, None)
        elif record.kind == "assign":
            self._keep(history.summarize(record))
        elif task in self._tasks:
            history.conclude(self._tasks[task][0], record)
        elif summary := await history.summary(store, task):
            self._keep(summary)
        self._searched.cache_clear()

    def _keep(self, summary: TaskSummary) -> None:
        summary.instruction = summary.instruction[:SEARCHED_CHARS]
        labels = (f"{key}={value}" for key, value in summary.labels.items())
        self._tasks[summary.task] = summary, " ".join([summary.task, summary.instruction, *labels]).casefold()
        self._searched.cache_clear()


async def _insist(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await work()
        except HubspokeError as error:
            log.warning("%s Trying again.", error)
            await asyncio.sleep(RETRY_SECONDS)
