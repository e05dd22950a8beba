"""A worker's calls: tools, each at most once if it has side effects, and only with approval if it needs that."""

import asyncio
import secrets
import time
from collections.abc import Iterable
from pathlib import Path

from hubspoke_agents.actor import Actor
from hubspoke_agents.loop import Job
from hubspoke_agents.schema import Refusal, parse_object, to_text
from hubspoke_agents.tools.base import Context, Interrupted, Tool
from hubspoke_agents.worker_rules import WorkerRules
from hubspoke_agents.workspace import Workspace
from hubspoke_bus.lease import Lease
from hubspoke_bus.messages import Approval, Assignment, Call, Intent, Outcome, Reply
from hubspoke_bus.subjects import INTENT

UNKNOWN = "Error: this call was interrupted, and its outcome is unknown. It may have taken effect: do not repeat it."
RECAP_CHARS = 1000


class WorkerJob(Job):
    rules: WorkerRules

    def __init__(self, actor: Actor, lease: Lease, assignment: Assignment, scratch: Path) -> None:
        super().__init__(actor, lease, assignment)
        self.workspace = Workspace(self.store, self.address, assignment, scratch)

    async def read_brief(self) -> str:
        """Work that is sent back comes with a recap of this role's own calls for it."""
        parts = [await super().read_brief()]
        for given in self.assignment.inputs:
            if given.continues:
                steps = await self.store.read_slots(self.address._replace(path=given.continues), "step")
                parts += recap(given.id, steps.values())
        return "\n\n".join(parts)

    async def make_call(self, reply: Reply, index: int, earlier: list[Outcome]) -> Outcome:
        call = reply.calls[index]
        if self._intent_slot(index) in self.stored:
            return await self.abandon_call(reply, index)
        if not (tool := self.rules.tools.get(call.name)):
            return await self.store_outcome(index, Outcome(f"Error: {call.name} has been removed.", failed=True))
        if call.name in self.rules.worker.approve and (denial := await self._denial(call, index)):
            return await self.store_outcome(index, Outcome(denial, failed=True))
        async with self.takeover.attempt(self.stored) as taken_over:
            context = await self._context(tool, index)
            if taken_over:
                await self.look_again(self.call_slot(index))
            self.may_go_on()
            if not tool.repeatable:
                await self.store_step(self._intent_slot(index), Intent(secrets.token_hex(8)))
            outcome = await self._run(tool, call, context)
        if tool.files == "write":
            await self.workspace.save_changes(outcome, self.call_slot(index))
        if not self.rules.worker.function:
            outcome = await self.workspace.shorten(outcome, self.call_slot(index))
        self.stored[self.call_slot(index)] = outcome
        return await self.store_outcome(index, outcome)

    async def abandon_call(self, reply: Reply, index: int) -> Outcome:
        if self._intent_slot(index) in self.stored:
            return await self.store_outcome(index, Outcome(UNKNOWN, failed=True, unknown=True))
        return await self.store_outcome(index, Outcome("Error: stopped before it finished.", failed=True))

    def close(self) -> None:
        self.workspace.close()

    def _intent_slot(self, index: int) -> str:
        return self.call_slot(index) + INTENT

    def _call_id(self, index: int) -> str:
        return f"{self.address.task}.{self.address.position(len(self.journal.turns), index)}"

    async def _denial(self, call: Call, index: int) -> str:
        address, arguments = self.address, parse_object(call.arguments)
        request = Approval(
            self._call_id(index), address.task, address.role, call.name, arguments, self.assignment.context
        )
        async with self.lease.waiting():
            decision = await self.control.ask_person(request)
        return "" if decision.approved else f"Error: a person denied this call. {decision.note}".strip()

    async def _context(self, tool: Tool, index: int) -> Context:
        context = Context(self.assignment.context, self._call_id(index), self.address.task)
        if tool.files:
            context.folder = await self.workspace.open(self.stored)
        return context

    async def _run(self, tool: Tool, call: Call, context: Context) -> Outcome:
        began, limit = time.monotonic(), self.rules.worker.tool_timeout_seconds
        try:
            async with asyncio.timeout(limit) as timeout:
                outcome = Outcome(to_text(await tool.run(parse_object(call.arguments), context)))
        except Refusal as refusal:
            outcome = Outcome(to_text(f"Error: {refusal}"), failed=True)
        except Exception as error:
            unknown = (timeout.expired() or isinstance(error, Interrupted)) and not tool.repeatable
            problem = f"timed out after {limit:g} seconds" if timeout.expired() else f"{type(error).__name__}: {error}"
            outcome = Outcome(to_text(f"{UNKNOWN} ({problem})" if unknown else f"Error: {problem}"), True, unknown)
        outcome.seconds = round(time.monotonic() - began, 3)
        return outcome


def recap(report_id: str, steps: Iterable[object]) -> list[str]:
    lines = [line for step in steps for line in _recap(step)]
    return [f"Your own calls when you made {report_id}:\n" + "\n".join(lines)] if lines else []


def _recap(step: object) -> list[str]:
    if isinstance(step, Reply):
        return [f"{call.name} {call.arguments[:RECAP_CHARS]}" for call in step.calls if not call.refusal]
    return [f"-> {step.text[:RECAP_CHARS]}"] if isinstance(step, Outcome) else []
