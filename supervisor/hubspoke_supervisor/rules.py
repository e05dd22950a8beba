"""A boss's decisions: what it may delegate, when it may answer, and how true that answer is. Pure."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from hubspoke_agents.journal import Journal
from hubspoke_agents.roles import Supervisor
from hubspoke_agents.rules import SUMMARY_CHARS, Offer, Rules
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
        can_try_again = not self.last_chance(journal)
        if not said.forward and not self._supported(journal):
            if can_try_again and not _was_told(journal, UNSUPPORTED):
                raise Refusal(UNSUPPORTED)
            _doubt(report, "unsupported", f"The answer rests on no successful report. {_last_problem(journal)}".strip())
        wanted = self.role.min_confidence
        if wanted and report.confidence is not None and report.confidence < wanted:
            if can_try_again:
                raise Refusal(f"Confidence must reach {wanted:g}. Have your workers check what is uncertain.")
            _doubt(report, "unsupported", f"Its confidence, {report.confidence:g}, is below min_confidence.")
        return report

    def findings(self, journal: Journal) -> str:
        found = [report for report in journal.reports.values() if report.status != "failed" and report.output]
        return "\n\n".join(f"{report.id}: {report.output}" for report in found)

    def cut_short(self, journal: Journal, cause: Cause, reason: str) -> Report:
        problem = "" if cause == "cancelled" else _last_problem(journal)
        return super().cut_short(journal, cause, reason if problem[-60:] in reason else f"{reason} {problem}")

    def seal(self, journal: Journal, report: Report, last: Reply | None) -> Report:
        heard = journal.reports.values()
        used = [one for one in heard if one.status != "failed"]
        report.citations = list(dict.fromkeys(cited for one in used for cited in one.citations))
        verified = {cited for one in used for cited in one.citations if cited not in one.unverified}
        report.unverified = [cited for cited in report.citations if cited not in verified]
        for one in heard:  # these two taint the whole tree, however the boss went on
            if one.cause in ("budget", "outcome_unknown") and report.status != "cancelled":
                _doubt(report, one.cause, f"{one.id}: {one.reason}")
        return super().seal(journal, report, last)

    def _supported(self, journal: Journal) -> bool:
        return self.role.direct_answers or any(report.status == "done" for report in journal.reports.values())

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
            _doubt(report, source.cause or "unsupported", f"{source.id} is {source.status}. {source.reason}")
        return report

    def _forwarded(self, journal: Journal, name: str) -> Report:
        given = {one.id: Report("done", output=one.text) for one in journal.assignment.inputs if one.text}
        require_known([name], {*journal.reports, *given})
        return journal.reports.get(name) or given[name]


def _doubt(report: Report, cause: Cause, reason: str) -> None:
    """The worst cause is the one that goes up; every reason is kept."""
    if report.status == "done":
        report.status = "partial"
    if report.cause != "outcome_unknown":
        report.cause = cause
    if reason[-60:] not in (report.reason or ""):
        report.reason = f"{report.reason or ''} {reason}".strip()


def _was_told(journal: Journal, objection: str) -> bool:
    replies = (turn.reply for turn in journal.turns)
    return any(objection in said for reply in replies for said in (reply.objection, *(c.refusal for c in reply.calls)))


def _last_problem(journal: Journal) -> str:
    unfinished = [report for report in journal.reports.values() if report.status != "done" and report.reason]
    return f"{unfinished[-1].id}: {unfinished[-1].reason}" if unfinished else ""
