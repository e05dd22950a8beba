"""One assignment to a subordinate, from the write to its report."""

import asyncio
import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from hubspoke_agents.loop import Job
from hubspoke_agents.rules import cast_doubt
from hubspoke_bus.errors import Denied, Malformed
from hubspoke_bus.messages import Approval, Assignment, Cancel, Notice, Outcome, Reply, Report, Usage, Watch
from hubspoke_bus.store import expect
from hubspoke_bus.subjects import CANCEL, INTENT, WATCH, Address, decision_slot

RECALL_SECONDS = 0.8


class Delegation:
    """A live subordinate keeps its own deadline, so one that is merely queued is never taken for dead."""

    def __init__(self, job: Job, child: Address) -> None:
        self._job, self._child = job, child
        self._store, self._feed, self._roster = job.store, job.actor.feed, job.actor.roster
        self._news = asyncio.Event()
        self._report: tuple[str, bytes] | None = None
        self._requests: dict[str, bytes] = {}
        self._relays: dict[str, asyncio.Task[None]] = {}
        self.given_up = False  # the report is ours, not the subordinate's

    async def run(self, assignment: Assignment) -> Report:
        with self._listening():
            self._job.may_go_on()
            if not await self._store.write(self._child, "assign", assignment):
                await self._feed.catch_up(self._child, "report")
                await self._feed.catch_up(self._child, "approval")
            await self._wait(assignment)
            return await self._received() if self._report else await self._give_up()

    async def stored_report(self) -> Report | None:
        with contextlib.suppress(Denied):  # the role has moved to another boss
            if entry := await self._store.get(self._child.subject("report")):
                self._report = entry.subject, entry.data
                return await self._received()
        return None

    async def recall(self) -> Report | None:
        """Cancel the assignment, and take what the subordinate has. None if it was never given."""
        with self._listening(), contextlib.suppress(Denied):
            # The cancel goes first: a read can overtake an assignment that is still on its way to the store.
            await self._store.write(self._child, "control", Cancel(), CANCEL)
            if not await self._store.get(self._child.subject("assign")):
                return None
            await self._feed.catch_up(self._child, "report")
            # Each level waits less than the one above it, so that its own report is still in time.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RECALL_SECONDS / self._child.depth):
                    while not (self._report or self._roster.absent(self._child.role)):
                        await self._next_news()
            return await self._received() if self._report else await self._give_up()
        return None

    async def _wait(self, assignment: Assignment) -> None:
        job, role = self._job, self._child.role
        began, watched, named = job.clock.elapsed, assignment.watched, False
        while not self._report:
            for subject in self._requests.keys() - self._relays.keys():
                self._relays[subject] = asyncio.create_task(self._relay(subject))
            if job.control.watched and not watched:
                watched = True
                await self._store.write(self._child, "control", Watch(), WATCH)
            if self._roster.absent(role):
                if job.clock.elapsed - began > (assignment.allowance.seconds or float("inf")):
                    return
                if not named:
                    named = True
                    notice = Notice(
                        f"waiting for {role}, which has no live replica: start one with `hubspoke serve {role}`"
                    )
                    await self._store.write(job.address, "step", notice, f"absent{self._child.path}")
            await self._next_news()

    async def _relay(self, subject: str) -> None:
        """A request for approval goes up one level, and the decision comes down one."""
        with contextlib.suppress(Malformed):
            request = expect(await self._store.unpack(subject, self._requests[subject]), Approval)
            if request.id.startswith(f"{self._child.task}.{self._child.path}_"):
                decision = await self._job.control.ask_person(request)
                await self._store.write(self._child, "control", decision, decision_slot(request.id))

    async def _received(self) -> Report:
        assert self._report
        try:
            return expect(await self._store.unpack(*self._report), Report)
        except Malformed as error:
            return Report("failed", cause="error", reason=f"{self._child.role} sent a {error}")

    async def _give_up(self) -> Report:
        """What it spent is still counted, and a side effect that it may have left open is still a doubt."""
        self.given_up, role = True, self._child.role
        await self._store.write(self._child, "control", Cancel(), CANCEL)
        steps = await self._store.read_slots(self._child, "step")
        replies = [step for step in steps.values() if isinstance(step, Reply)]
        spent = [reply.usage for reply in replies]
        spent += [step.report.usage for step in steps.values() if isinstance(step, Outcome) and step.report]
        report = Report("failed", cause="timeout", reason=f"{role} timed out.", usage=sum(spent, Usage()))
        if self._job.control.cancelled:
            report.status, report.cause, report.reason = "cancelled", "cancelled", "It was cancelled."
        elif self._roster.absent(role):
            report.reason = f"{role} timed out: it has no live replica. Start one with `hubspoke serve {role}`."
        if any(slot.endswith(INTENT) and slot.removesuffix(INTENT) not in steps for slot in steps):
            cast_doubt(report, "outcome_unknown", "The outcome of one of its calls is unknown.")
        if any(call.role for reply in replies for call in reply.calls):  # we may not read the streams below it
            report.usage = replace(report.usage, estimated=True)
            cast_doubt(report, "outcome_unknown", "Work that it handed down may have taken effect, and is not counted.")
        return report

    async def _next_news(self) -> None:
        await self._news.wait()
        self._news.clear()

    def _reported(self, subject: str, data: bytes) -> None:
        self._report = subject, data
        self._news.set()

    def _requested(self, subject: str, data: bytes) -> None:
        self._requests[subject] = data
        self._news.set()

    @contextlib.contextmanager
    def _listening(self) -> Iterator[None]:
        feed, child, stir = self._feed, self._child, self._news.set
        concerns = self._job.control.concerned, self._roster.concerned[child.role]
        feed.listen(child, "report", self._reported)
        feed.listen(child, "approval", self._requested)
        for concerned in concerns:
            concerned.add(stir)
        try:
            yield
        finally:
            feed.forget(child, "report", self._reported)
            feed.forget(child, "approval", self._requested)
            for concerned in concerns:
                concerned.remove(stir)
            for relay in self._relays.values():
                relay.cancel()
