"""A boss's decisions: what it may delegate, when it may answer, and how true that answer is. Pure."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from hubspoke_agents.journal import MAX_STRIKES, Journal, Turn
from hubspoke_agents.roles import Supervisor
from hubspoke_agents.rules import SUMMARY_CHARS, Offer, Rules, cast_doubt, with_reason
from hubspoke_agents.schema import Refusal, checked_output, read_arguments
from hubspoke_bus.messages import Allowance, Assignment, Call, Cause, Reply, Report
from hubspoke_supervisor import prompts
from hubspoke_supervisor.plan import Planner, require_known
from hubspoke_supervisor.prompts import Subordinate

UNSUPPORTED = "No worker has reported a result yet, so this would be a guess. Delegate the work first."


class Finish(Struct):
    answer: Any = ""
    forward: str = ""
    confidence: Annotated[float, Meta(ge=0, le=1)] | None = None


class BossRules(Rules):
    ending = "finish"
    role: Supervisor

    def __init__(self, role: Supervisor, subordinates: list[Subordinate], budget: Allowance | None = None) -> None:
        super().__init__(role, budget)
        self.subordinates = {subordinate.name: subordinate for subordinate in subordinates}
        self._offer = prompts.offer(role, subordinates)
        self._planner = Planner(subordinates)

    def offer(self, journal: Journal) -> Offer:
        return self._offer

    def brief(self, assignment: Assignment) -> str:
        return prompts.brief(assignment)

    def screen(self, journal: Journal, reply: Reply) -> list[Call]:
        return self._planner.plan(journal, reply.calls)

    def stop(self, journal: Journal) -> Report | None:
        if self.role.stop_on_complete and journal.turns:
            for outcome in reversed(journal.turns[-1].outcomes):
                if (report := outcome.report) and report.task_complete and report.status == "done":
                    try:
                        return self._answer(journal, Finish(forward=report.id))
                    except Refusal:  # not of our output_type
                        continue
        return super().stop(journal)

    def may_answer(self, journal: Journal) -> bool:
        return self._supported(journal) and not (self.role.min_confidence or self.role.output_type)

    def conclude(self, journal: Journal, reply: Reply) -> Report:
        said = read_arguments(reply.calls[0].arguments, Finish) if reply.calls else Finish(reply.text)
        report = self._answer(journal, said)
        if said.forward not in journal.reports and not self._supported(journal):
            if not self.last_chance(journal) and not _was_told(journal.turns, UNSUPPORTED):
                raise Refusal(UNSUPPORTED)
            reason = f"The answer rests on no successful report. {_last_problem(journal)}"
            cast_doubt(report, "unsupported", reason.strip())
        if self.role.min_confidence:
            self._require_confidence(journal, report, self.role.min_confidence)
        return report

    def findings(self, journal: Journal) -> str:
        found = [report for report in journal.reports.values() if report.status != "failed" and report.output]
        return "\n\n".join(f"{report.id}: {report.output}" for report in found)

    def cut_short(self, journal: Journal, cause: Cause, reason: str) -> Report:
        problem = "" if cause == "cancelled" else _last_problem(journal)
        return super().cut_short(journal, cause, with_reason(reason, problem))

    def seal(self, journal: Journal, report: Report, last: Reply | None) -> Report:
        heard = journal.reports.values()
        used = [one for one in heard if one.status != "failed"]
        report.citations = list(dict.fromkeys(cited for one in used for cited in one.citations))
        verified = {cited for one in used for cited in one.citations if cited not in one.unverified}
        report.unverified = [cited for cited in report.citations if cited not in verified]
        for one in heard:  # these two taint the whole tree, however the boss went on
            if one.cause == "outcome_unknown" or (one.cause == "budget" and report.status != "cancelled"):
                cast_doubt(report, one.cause, f"{one.id}: {one.reason}")
        return super().seal(journal, report, last)

    def _supported(self, journal: Journal) -> bool:
        return self.role.direct_answers or any(report.status == "done" for report in journal.reports.values())

    def _require_confidence(self, journal: Journal, report: Report, wanted: float) -> None:
        """Leaving the confidence out is no way round an objection to it."""
        objection = f"Confidence must reach {wanted:g}. Have your workers check what is uncertain."
        unsure = _was_told(journal.turns[-1:], objection) if report.confidence is None else report.confidence < wanted
        if unsure:
            would_stall = journal.strikes + 2 >= MAX_STRIKES  # which would lose the answer
            if not (would_stall or self.last_chance(journal)):
                raise Refusal(objection)
            cast_doubt(report, "unsupported", f"Its confidence is below min_confidence, {wanted:g}.")

    def _answer(self, journal: Journal, said: Finish) -> Report:
        source = self._forwarded(journal, said.forward) if said.forward else Report("done", output=said.answer)
        if not str(source.output).strip():
            raise Refusal("The answer is empty. Give an answer, or the id of a report to forward.")
        output = checked_output(source.output, self.role.output_type)
        report = Report(
            "done",
            source.summary or output[:SUMMARY_CHARS],
            output,
            typed=self.role.output_type is not None,
            confidence=source.confidence if said.confidence is None else said.confidence,
        )
        if source.status != "done":
            cast_doubt(report, source.cause or "unsupported", f"{source.id} is {source.status}. {source.reason}")
        return report

    def _forwarded(self, journal: Journal, name: str) -> Report:
        given = {one.id: Report("done", output=one.text) for one in journal.assignment.inputs if one.text}
        require_known([name], {*journal.reports, *given})
        return journal.reports.get(name) or given[name]


def _was_told(turns: list[Turn], objection: str) -> bool:
    told = [turn.reply.objection for turn in turns] + [call.refusal for turn in turns for call in turn.reply.calls]
    return any(objection in said for said in told)


def _last_problem(journal: Journal) -> str:
    unfinished = [report for report in journal.reports.values() if report.status != "done" and report.reason]
    return f"{unfinished[-1].id}: {unfinished[-1].reason}" if unfinished else ""
