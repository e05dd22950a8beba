"""A boss's calls: assignments to the roles directly below it. Inputs go down, and files come up, through here."""

from collections.abc import Iterator

from msgspec.structs import replace

from hubspoke_agents.loop import Job
from hubspoke_agents.rules import tighter
from hubspoke_agents.schema import read_arguments
from hubspoke_bus.messages import Allowance, Assignment, Call, File, Input, Outcome, Reply, Report
from hubspoke_bus.store import shelf
from hubspoke_bus.subjects import Address
from hubspoke_supervisor import budget, prompts
from hubspoke_supervisor.delegation import Delegation
from hubspoke_supervisor.plan import Order, Reading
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
            source = self._input(reading.id, self.journal.reports)
            return await self.store_outcome(index, Outcome(prompts.page(source.text, reading.page)))
        delegation = Delegation(self, self._child(call, index))
        report = await delegation.stored_report() if self.stored else None
        if not report:
            if obstacle := self._obstacle(call, earlier):
                return await self.store_outcome(index, Outcome(f"Error: {obstacle}", failed=True))
            at_hand = self.journal.reports | {one.report.id: one.report for one in earlier if one.report}
            report = await delegation.run(await self._assignment(reply, index, at_hand))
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
        own, files = shelf(self.address, "report"), dict[str, File]()
        lineage: dict[str, set[str]] = {}
        maker: dict[str, str] = {}
        for call, child, heard in self._delegations():
            needs = (
                read_arguments(call.arguments, Order).needs
                if any(r.files for r in self.journal.reports.values())
                else []
            )
            lineage[heard.id] = set(needs).union(*(lineage.get(need, ()) for need in needs))
            for file in heard.files:
                await self.store.copy(file, shelf(child, "report"), own)
                clash = file.name in files and maker[file.name] not in lineage[heard.id]
                name = f"{child.role}-{child.path}/{file.name}" if clash else file.name
                files[name], maker[name] = replace(file, name=name), heard.id
        report.files = list(files.values())
        if not self.address.path:
            report.reports = list(self.journal.reports.values())
        return report

    def _child(self, call: Call, index: int) -> Address:
        return self.address.child(call.role, len(self.journal.turns), index)

    def _delegations(self) -> Iterator[tuple[Call, Address, Report]]:
        for number, turn in enumerate(self.journal.turns):
            for index, (call, outcome) in enumerate(zip(turn.reply.calls, turn.outcomes, strict=True)):
                if outcome.report:
                    yield call, self.address.child(call.role, number, index), outcome.report

    def _obstacle(self, call: Call, earlier: list[Outcome]) -> str:
        if call.role not in self.rules.subordinates:
            return f"{call.role} is no longer in this team."
        needs = read_arguments(call.arguments, Order).needs
        reports = [
            *(one.report for one in earlier),
            *(self.journal.reports[n] for n in needs if n in self.journal.reports),
        ]
        if any(not report or (report.status != "done" and not report.output) for report in reports) or any(
            one.report and one.report.status == "failed" for one in earlier
        ):
            return "skipped, because one of its inputs failed."
        return ""

    async def _assignment(self, reply: Reply, index: int, at_hand: dict[str, Report]) -> Assignment:
        """Its files are copied to the subordinate's stream first, so that they are there when it starts."""
        call = reply.calls[index]
        order, child = read_arguments(call.arguments, Order), self._child(call, index)
        inputs = [self._input(name, at_hand) for name in order.needs]
        if inputs:
            makers = {heard.id: maker for _, maker, heard in self._delegations()}
            makers |= {reply.calls[needed].report_id: self._child(reply.calls[needed], needed) for needed in call.after}
            for given in inputs:
                maker = makers.get(given.id)
                given.continues = maker.path if maker and maker.role == child.role else ""
                source = shelf(maker, "report") if maker else shelf(self.address, "assign")
                for file in given.files:
                    await self.store.copy(file, source, shelf(child, "assign"))
        share = budget.share(self.rules.allowance(self.assignment), self.journal.usage, reply, self.clock.elapsed)
        allowance = tighter(share, Allowance(seconds=self.rules.subordinates[call.role].timeout_seconds))
        return Assignment(
            order.instruction, call.report_id, inputs, self.assignment.context, allowance, watched=self.control.watched
        )

    def _input(self, name: str, reports: dict[str, Report]) -> Input:
        if report := reports.get(name):
            caveat = "" if report.status == "done" else f"[This report is {report.status}. {report.reason}]\n"
            verified = [cited for cited in report.citations if cited not in report.unverified]
            return Input(name, caveat + report.output, report.files, verified)
        return next(replace(given) for given in self.assignment.inputs if given.id == name)

    async def _taken(self, call: Call, index: int, report: Report, delegation: Delegation) -> Outcome:
        """A subordinate's own report is already stored, in its stream. One that we made for it must be stored here."""
        report.id, report.role, report.last_reply = call.report_id, call.role, None
        outcome = Outcome(prompts.describe(report), failed=report.status != "done", report=report)
        return await self.store_outcome(index, outcome) if delegation.given_up else outcome
