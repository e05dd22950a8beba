"""A boss's calls: assignments to the roles directly below it. Inputs go down, and files come up, through here."""

import asyncio

from msgspec.structs import replace

from hubspoke_agents.loop import Job
from hubspoke_agents.rules import tighter
from hubspoke_agents.schema import read_arguments
from hubspoke_bus.errors import Denied
from hubspoke_bus.messages import Allowance, Assignment, Call, File, Input, Notice, Outcome, Reply, Report
from hubspoke_bus.store import shelf
from hubspoke_bus.subjects import Address
from hubspoke_supervisor import budget, prompts
from hubspoke_supervisor.delegation import Delegation
from hubspoke_supervisor.plan import Order, Reading, read_order
from hubspoke_supervisor.rules import BossRules


class BossJob(Job):
    rules: BossRules

    async def make_calls(self, reply: Reply) -> list[Outcome]:
        async with self.lease.waiting():
            return await super().make_calls(reply)

    async def make_call(self, reply: Reply, index: int, earlier: list[Outcome]) -> Outcome:
        call = reply.calls[index]
        if not call.role:
            reading = read_arguments(call.arguments, Reading)
            text = self._input(reading.id).text
            return await self.store_outcome(index, Outcome(prompts.page(text, reading.page)))
        while True:
            try:
                return await self._delegate(reply, index, earlier)
            except Denied:  # the nodes of a cluster, and replicas started by hand, take up a changed team one by one
                notice = Notice(
                    f"waiting for {call.role}, which the broker does not have below {self.address.role}: "
                    f"`hubspoke reload` each broker, and restart {self.address.role} if its team has changed"
                )
                await self.store.write(self.address, "step", notice, f"denied{self._child(call, index).path}")
                await asyncio.sleep(1)

    async def _delegate(self, reply: Reply, index: int, earlier: list[Outcome]) -> Outcome:
        call = reply.calls[index]
        delegation = Delegation(self, self._child(call, index))
        report = await delegation.stored_report() if self.stored else None
        if not report:
            order = read_order(call)
            if obstacle := self._obstacle(call, order, earlier):
                return await self.store_outcome(index, Outcome(f"Error: {obstacle}", failed=True))
            inputs = await self._hand_down(order, reply, index, earlier)
            report = await delegation.run(self._assignment(order, reply, call, inputs))
        self.clock.catch_up(reply.elapsed + report.elapsed)
        return await self._taken(call, index, report, delegation)

    async def abandon_call(self, reply: Reply, index: int) -> Outcome:
        call = reply.calls[index]
        delegation = Delegation(self, self._child(call, index))
        if call.role and (report := await delegation.stored_report() or await delegation.recall()):
            return await self._taken(call, index, report, delegation)
        return await self.store_outcome(index, Outcome("Error: stopped before it began.", failed=True))

    async def attach_files(self, report: Report) -> Report:
        """Later work replaces an earlier file of the same name only if it had that file as an input."""
        files: dict[str, File] = {}
        made_by: dict[str, str] = {}
        for heard in self.journal.reports.values():
            for file in heard.files:
                child, name = self._author(heard), file.name
                await self.store.copy(file, shelf(child, "report"), shelf(self.address, "report"))
                if files.get(name, file) != file and not self._builds_on(heard.id, made_by[name]):
                    name = f"{child.role}-{child.path}/{name}"
                files[name], made_by[name] = replace(file, name=name), heard.id
        report.files = list(files.values())
        if not self.address.path:
            report.reports = list(self.journal.reports.values())
        return report

    def _child(self, call: Call, index: int) -> Address:
        return self.address.child(call.role, len(self.journal.turns), index)

    def _author(self, report: Report) -> Address:
        """The assignment that made a report of an earlier turn."""
        return self.address.child(report.role, *self.journal.positions[report.id])

    def _builds_on(self, later: str, earlier: str) -> bool:
        """Whether one report had the other as an input, at any remove."""
        waiting, seen = [later], set[str]()
        while waiting and earlier not in seen:
            turn, index = self.journal.positions[waiting.pop()]
            needs = read_order(self.journal.turns[turn].reply.calls[index]).needs
            waiting += [name for name in needs if name in self.journal.reports and name not in seen]
            seen.update(needs)
        return earlier in seen

    def _obstacle(self, call: Call, order: Order, earlier: list[Outcome]) -> str:
        """A failed report is an input only if the model has seen it, and it has something to say."""
        if call.role not in self.rules.subordinates:
            return f"{call.role} is no longer in this team."
        unseen = [one.report for one in earlier]
        seen = [self.journal.reports[name] for name in order.needs if name in self.journal.reports]
        if all(one and one.status != "failed" and _has_result(one) for one in unseen) and all(map(_has_result, seen)):
            return ""
        return "skipped, because one of its inputs failed."

    async def _hand_down(self, order: Order, reply: Reply, index: int, earlier: list[Outcome]) -> list[Input]:
        """A call's inputs. Their files are copied to the subordinate's stream, to be there when it starts."""
        child = self._child(reply.calls[index], index)
        sources = {  # each report that it needs, and the assignment that made it
            outcome.report.id: (outcome.report, self._child(reply.calls[needed], needed))
            for needed, outcome in zip(reply.calls[index].after, earlier, strict=True)
            if outcome.report
        }
        sources |= {one.id: (one, self._author(one)) for one in map(self.journal.reports.get, order.needs) if one}
        inputs = []
        for name in order.needs:
            if name in sources:
                report, author = sources[name]
                given, source = _as_input(report), shelf(author, "report")
                given.continues = author.path if author.role == child.role else ""
            else:
                given, source = replace(self._input(name), continues=""), shelf(self.address, "assign")
            for file in given.files:
                await self.store.copy(file, source, shelf(child, "assign"))
            inputs.append(given)
        return inputs

    def _assignment(self, order: Order, reply: Reply, call: Call, inputs: list[Input]) -> Assignment:
        share = budget.share(self.rules.allowance(self.assignment), self.journal.usage, reply, self.clock.elapsed)
        allowance = tighter(share, Allowance(seconds=self.rules.subordinates[call.role].timeout_seconds))
        return Assignment(
            order.instruction, call.report_id, inputs, self.assignment.context, allowance, watched=self.control.watched
        )

    def _input(self, name: str) -> Input:
        """A report of an earlier turn, or one of our own inputs."""
        if report := self.journal.reports.get(name):
            return _as_input(report)
        return next(given for given in self.assignment.inputs if given.id == name)

    async def _taken(self, call: Call, index: int, report: Report, delegation: Delegation) -> Outcome:
        """A subordinate's own report is already stored, in its stream. One that we made for it must be stored here."""
        report.id, report.role, report.last_reply = call.report_id, call.role, None
        outcome = Outcome(prompts.describe(report), failed=report.status != "done", report=report)
        return await self.store_outcome(index, outcome) if delegation.given_up else outcome


def _has_result(report: Report) -> bool:
    return report.status == "done" or bool(report.output)


def _as_input(report: Report) -> Input:
    caveat = "" if report.status == "done" else f"[This report is {report.status}. {report.reason}]\n"
    verified = [cited for cited in report.citations if cited not in report.unverified]
    return Input(report.id, caveat + report.output, report.files, verified)
