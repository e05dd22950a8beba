"""The one agent loop: ask the model, store its reply, make its calls, store their outcomes, and again.

Resuming is the same loop. A step that is already stored is used instead of being made.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hubspoke_agents.clock import Clock
from hubspoke_agents.control import Control
from hubspoke_agents.journal import Journal
from hubspoke_agents.models.base import Prompt
from hubspoke_agents.streaming import Draft
from hubspoke_agents.takeover import Takeover
from hubspoke_bus.errors import HubspokeError, Malformed
from hubspoke_bus.lease import Lease, Overtaken
from hubspoke_bus.messages import Assignment, Cause, Message, Outcome, Reply, Report, Stored, Usage
from hubspoke_bus.store import expect
from hubspoke_bus.subjects import Address, call_slot, reply_slot

if TYPE_CHECKING:
    from hubspoke_agents.actor import Actor

log = logging.getLogger("hubspoke")


class Job(ABC):
    """One assignment in one replica. Workers and bosses differ only in their rules and in what a call is."""

    def __init__(self, actor: "Actor", lease: Lease, assignment: Assignment) -> None:
        self.actor, self.lease, self.assignment = actor, lease, assignment
        self.store, self.rules, self.address = actor.store, actor.rules, lease.address
        self.clock = Clock(self.rules.allowance(assignment).seconds)
        self.control = Control(self.store, self.address, self.clock, assignment.watched)
        self.journal = Journal(assignment)
        self.stored: dict[str, Stored] = {}
        self.takeover = Takeover(self.store, lease, actor.quarantine)
        self._draft: Draft | None = None
        self._asking = False
        self._storing: tuple[str, Reply] | None = None

    async def run(self) -> Report:
        try:
            async with self.clock.running():
                report, last = await self._work()
        except TimeoutError:
            if self._storing:  # it is paid for, and our next read could overtake its write
                await self.store_step(*self._storing)
            if self._asking:  # the provider may bill a call that we drop, and never says how much
                self.journal.usage += Usage(estimated=True)
            last = self._draft.fragment() if self._draft else None
            if self.control.cancelled:
                report = await self.wind_up("cancelled", "It was cancelled.")
            else:
                report = await self.wind_up("timeout", f"It timed out after {self.clock.limit:.4g} seconds.")
        except Exception as error:
            report, last = await self.wind_up("error", explain(self.address, error)), None
        report.elapsed = round(self.clock.elapsed, 3)
        report = self.rules.seal(self.journal, report, last)
        try:
            return await self.attach_files(report)
        except Malformed as error:
            return replace(report, status="failed", cause="error", reason=str(error))

    async def _work(self) -> tuple[Report, Reply | None]:
        if not self.lease.fresh:
            await self._read_journal()
        brief = await self.read_brief()
        while True:
            slot = reply_slot(len(self.journal.turns))
            if slot in self.stored:
                reply = expect(self.stored[slot], Reply)
            elif report := self.rules.stop(self.journal):
                return report, None
            else:
                reply = await self._ask_model(brief)
                verdict = self.rules.review(self.journal, reply)
                if isinstance(verdict, Report):
                    return verdict, reply
                reply = verdict
                self._storing = slot, reply
                await self.store_step(slot, reply)
                self._storing = None
            self.journal.add(reply, await self.make_calls(reply))

    async def _ask_model(self, brief: str) -> Reply:
        journal, rules = self.journal, self.rules
        model, offer, notice = self.actor.model_for(journal), rules.offer(journal), rules.notice(journal)
        prompt = Prompt(offer.system, brief, journal.exchanges(notice), offer.tools, self.may_go_on)
        if self.control.watched:
            self._draft = Draft(self.store.connection, self.address, len(journal.turns), rules.may_answer(journal))
        async with self.takeover.attempt(self.stored) as taken_over:
            if taken_over:
                await self.look_again(reply_slot(len(journal.turns)))
            setup = await self.actor.record_setup(offer, model)
            self.may_go_on()
            began, self._asking = time.monotonic(), True
            reply = await model.complete(prompt, self._draft)
        self._draft, self._asking = None, False
        reply.setup, reply.notice = setup, notice
        reply.seconds, reply.elapsed = round(time.monotonic() - began, 3), round(self.clock.elapsed, 3)
        return reply

    async def look_again(self, slot: str) -> None:
        """The replica before us may only have been paused, and have stored this step since we read the journal."""
        for subject in (self.address.subject("step", slot), self.address.subject("report")):
            if await self.store.get(subject):
                raise Overtaken

    async def make_calls(self, reply: Reply) -> list[Outcome]:
        """Each call starts as soon as those that it needs have ended. The model sees them in call order."""
        if len(reply.calls) == 1:
            return [await self._outcome(reply, 0, [])]
        tasks: list[asyncio.Task[Outcome]] = []
        for index in range(len(reply.calls)):
            tasks.append(asyncio.create_task(self._outcome(reply, index, tasks)))
        # Even if one raises, the others may be in flight, and what they pay for must be stored.
        await asyncio.gather(*tasks, return_exceptions=True)
        return [task.result() for task in tasks]

    async def _outcome(self, reply: Reply, index: int, tasks: "list[asyncio.Task[Outcome]]") -> Outcome:
        if known := self.known_outcome(reply, index):
            return known
        earlier = [await tasks[needed] for needed in reply.calls[index].after]
        return await self.make_call(reply, index, earlier)

    def known_outcome(self, reply: Reply, index: int) -> Outcome | None:
        if refusal := reply.calls[index].refusal:
            return Outcome(refusal, failed=True)
        step = self.stored.get(self.call_slot(index))
        return expect(step, Outcome) if step else None

    async def wind_up(self, cause: Cause, reason: str) -> Report:
        """End early. We may have been interrupted in mid-write, so only what is stored counts."""
        await self._read_journal()
        while step := self.stored.get(reply_slot(len(self.journal.turns))):
            reply = expect(step, Reply)
            outcomes = await asyncio.gather(*(self._last_word(reply, index) for index in range(len(reply.calls))))
            self.journal.add(reply, outcomes)
        return self.rules.cut_short(self.journal, cause, reason)

    async def _last_word(self, reply: Reply, index: int) -> Outcome:
        return self.known_outcome(reply, index) or await self.abandon_call(reply, index)

    async def _read_journal(self) -> None:
        self.stored = await self.store.read_slots(self.address, "step")
        self.clock.catch_up(max((s.elapsed for s in self.stored.values() if isinstance(s, Reply | Outcome)), default=0))

    def may_go_on(self) -> None:
        if self.control.cancelled:
            raise TimeoutError  # what the clock is about to raise, one call too late
        self.lease.check()

    def call_slot(self, index: int) -> str:
        return call_slot(len(self.journal.turns), index)

    async def store_step(self, slot: str, step: Message) -> None:
        # A successor's last reply is in its report, so that turn's slot does not fence us off.
        if self.lease.lapsed and await self.store.get(self.address.subject("report")):
            raise Overtaken
        if not await self.store.claim(self.address, "step", step, slot):
            raise Overtaken

    async def store_outcome(self, index: int, outcome: Outcome) -> Outcome:
        outcome.elapsed = round(self.clock.elapsed, 3)
        await self.store_step(self.call_slot(index), outcome)
        return outcome

    async def read_brief(self) -> str:
        return self.rules.brief(self.assignment)

    @abstractmethod
    async def make_call(self, reply: Reply, index: int, earlier: list[Outcome]) -> Outcome:
        """Make a call, given the outcomes that it waited for, and see that its own is stored."""

    @abstractmethod
    async def abandon_call(self, reply: Reply, index: int) -> Outcome:
        """Close a call that has no stored outcome, starting nothing new."""

    async def attach_files(self, report: Report) -> Report:
        """See that the report's files lie in this role's own stream."""
        return report

    def close(self) -> None:  # noqa: B027
        """Free what the job holds on this host."""


def explain(address: Address, error: Exception) -> str:
    """The reason to give in a failed report."""
    if isinstance(error, HubspokeError):
        return str(error)
    log.error("task %s: unexpected error", address.task, exc_info=error)
    return f"Unexpected error in {address.role}: {error!r}"
