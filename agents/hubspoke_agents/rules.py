"""The decisions that every role shares. They are pure functions of the journal, so resuming repeats them."""

import hashlib
from abc import ABC, abstractmethod
from typing import TypeVar

from msgspec.structs import replace

from hubspoke_agents.journal import MAX_STRIKES, Journal
from hubspoke_agents.roles import Role
from hubspoke_agents.schema import Refusal
from hubspoke_bus.messages import (
    Allowance,
    Assignment,
    Call,
    Cause,
    Reply,
    Report,
    Setup,
    Status,
    ToolSpec,
    Usage,
    encode,
)

N = TypeVar("N", int, float)

SUMMARY_CHARS = 2000
MAX_CALLS = 100  # in one reply


class Offer:
    """The system prompt and tools that a role's model gets. They never change, so that prefix caches hit."""

    def __init__(self, system: str, tools: list[ToolSpec]) -> None:
        self.system, self.tools = system, tools
        self._setups: dict[str, tuple[str, Setup]] = {}

    def setup(self, model: str) -> tuple[str, Setup]:
        """The record of this offer on one model, and its digest."""
        if model not in self._setups:
            setup = Setup(model, self.system, self.tools)
            self._setups[model] = hashlib.sha256(encode(setup)).hexdigest()[:16], setup
        return self._setups[model]


class Rules(ABC):
    """One object serves all of a role's assignments."""

    ending: str  # the tool that ends an assignment

    def __init__(self, role: Role, budget: Allowance | None = None) -> None:
        self.role = role
        self._limits = tighter(budget or Allowance(), Allowance(seconds=role.timeout_seconds))

    def allowance(self, assignment: Assignment) -> Allowance:
        return tighter(self._limits, assignment.allowance)

    def stop(self, journal: Journal) -> Report | None:
        """The report that ends the assignment before another model call, if any does."""
        if exhausted := self._exhausted(journal, journal.usage):
            return self.cut_short(journal, "budget", f"The budget of {exhausted} is spent.")
        if journal.strikes >= MAX_STRIKES:
            last = journal.turns[-1]
            problem = last.outcomes[-1].text if last.outcomes else last.reply.objection
            return self.cut_short(journal, "stalled", f"It stalled, making no progress. Last result: {problem[:500]}")
        if len(journal.turns) >= self.role.max_steps:
            return self.cut_short(
                journal, "max_steps", f"It reached its step limit (max_steps = {self.role.max_steps})."
            )
        return None

    def notice(self, journal: Journal) -> str:
        """What the model should hear before its next reply."""
        if not journal.turns:
            return ""
        if self.last_chance(journal):
            return f"This is your last reply. Call {self.ending} with what you have."
        if journal.strikes >= 2:
            return f"You are repeating yourself or making no progress. Try something else, or call {self.ending}."
        return ""

    def last_chance(self, journal: Journal) -> bool:
        """Whether one more model call like the last would reach a limit."""
        spent = journal.usage + journal.turns[-1].reply.usage if journal.turns else journal.usage
        return len(journal.turns) + 1 >= self.role.max_steps or bool(self._exhausted(journal, spent))

    def review(self, journal: Journal, reply: Reply) -> Reply | Report:
        """The report that this reply makes, or else the reply with a verdict on each call."""
        try:
            if reply.cut_off:
                raise Refusal("Your reply was cut off, so nothing in it was used. Send a shorter one.")
            if len(reply.calls) > MAX_CALLS:
                raise Refusal(f"Make at most {MAX_CALLS} calls in one reply.")
            if any(call.name != self.ending for call in reply.calls):
                return replace(reply, calls=self.screen(journal, reply))
            if reply.objection or not (reply.calls or reply.text.strip()):
                raise Refusal(reply.objection or "Your reply was empty. Use a listed tool, or write plain text.")
            return self.conclude(journal, reply)
        except Refusal as refusal:
            if reply.calls:
                return replace(reply, calls=[refused(call, refusal) for call in reply.calls])
            return replace(reply, objection=str(refusal))

    def cut_short(self, journal: Journal, cause: Cause, reason: str) -> Report:
        """Whatever stops an assignment, what it found so far goes up."""
        found = self.findings(journal)
        status: Status = "cancelled" if cause == "cancelled" else "partial" if found else "failed"
        return Report(status, found[:SUMMARY_CHARS], found, cause=cause, reason=reason)

    def seal(self, journal: Journal, report: Report, last: Reply | None) -> Report:
        """Add what only the runtime knows, whatever the model claimed."""
        calls = journal.calls()
        report.usage = journal.usage + last.usage if last else journal.usage
        report.tool_calls = len(calls)
        report.failed_calls = sum(outcome.failed for _, outcome in calls)
        if last:
            report.last_reply = replace(last, text="") if last.text == report.output else last
        if unknown := [call.name for call, outcome in calls if outcome.unknown]:
            reason = f"The outcome of a call to {unknown[0]} is unknown: it was interrupted, and may have taken effect."
            cast_doubt(report, "outcome_unknown", reason)
        return report

    def may_answer(self, journal: Journal) -> bool:
        """Whether any answer in the next reply would be accepted as it is written."""
        return False

    @abstractmethod
    def offer(self, journal: Journal) -> Offer: ...

    @abstractmethod
    def brief(self, assignment: Assignment) -> str:
        """The assignment as the model reads it."""

    @abstractmethod
    def screen(self, journal: Journal, reply: Reply) -> list[Call]:
        """Refuse the calls that cannot be made, and order the others."""

    @abstractmethod
    def conclude(self, journal: Journal, reply: Reply) -> Report:
        """The report of a reply that is plain text or calls `ending`. A Refusal sends it back."""

    @abstractmethod
    def findings(self, journal: Journal) -> str: ...

    def _exhausted(self, journal: Journal, spent: Usage) -> str:
        """The limit that this much spending reaches, if any."""
        limit = self.allowance(journal.assignment)
        if limit.tokens is not None and spent.tokens >= limit.tokens:
            return f"{limit.tokens:,} tokens"
        if limit.usd is not None and (spent.cost_usd or 0) >= limit.usd:
            return f"${limit.usd:.4g}"
        return ""


def cast_doubt(report: Report, cause: Cause, reason: str) -> None:
    """It is partial at best. The worst cause is the one that goes up; every reason is kept."""
    if report.status == "done":
        report.status = "partial"
    if report.cause != "outcome_unknown":
        report.cause = cause
    report.reason = with_reason(report.reason or "", reason)


def with_reason(said: str, reason: str) -> str:
    """A reason may be there already under another opening, so its end is what we look for."""
    return said if reason[-60:] in said else f"{said} {reason}".strip()


def refused(call: Call, why: Refusal | str) -> Call:
    return Call(call.id, call.name, call.arguments, call.opaque, refusal=f"Error: {why}")


def tighter(one: Allowance, other: Allowance) -> Allowance:
    return Allowance(least(one.tokens, other.tokens), least(one.usd, other.usd), least(one.seconds, other.seconds))


def least(one: N | None, other: N | None) -> N | None:
    return other if one is None else one if other is None else min(one, other)
