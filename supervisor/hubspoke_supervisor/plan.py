"""From one reply's calls to a plan: who gets what, under which id, and after which other calls. Pure."""

import graphlib
import itertools
import re
from collections import defaultdict
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from hubspoke_agents.journal import Journal
from hubspoke_agents.rules import refused
from hubspoke_agents.schema import Refusal, convert, parse_object, read_arguments
from hubspoke_bus.messages import Call, Report
from hubspoke_supervisor.prompts import Subordinate, describe

MAX_FAILURES = 2  # of the very same delegation
CIRCLE = "These calls wait for each other in a circle. Change their inputs."

Work = tuple[str, ...]  # equal for two delegations that ask for the same thing


class Order(Struct):
    instruction: Annotated[str, Meta(pattern=r"\S")]
    id: Annotated[str, Meta(max_length=100)] | int = ""
    inputs: list[str | int] | str = []

    @property
    def needs(self) -> list[str]:
        listed = [self.inputs] if isinstance(self.inputs, str) else self.inputs
        return list(dict.fromkeys(str(name) for name in listed if name != ""))

    def work(self, role: str) -> Work:
        return role, " ".join(self.instruction.split()), *self.needs


class Reading(Struct):
    id: str
    page: Annotated[int, Meta(ge=1)] = 1


def loosely(name: str) -> str:
    """Models write `Data Analyst` and `data\\_analyst` for data_analyst."""
    return re.sub(r"[\W_]", "", name.removeprefix("functions.")).casefold()


class Planner:
    def __init__(self, subordinates: list[Subordinate]) -> None:
        self._subordinates = {loosely(subordinate.name): subordinate for subordinate in subordinates}

    def plan(self, journal: Journal, calls: list[Call]) -> list[Call]:
        known = {*journal.reports, *(given.id for given in journal.assignment.inputs)}
        taken, earlier = set(known), _earlier_work(journal)
        contested: set[str] = set()  # ids that this reply tried to give to new work, though they were taken
        planned: list[Call] = []
        orders: dict[int, Order] = {}
        for index, call in enumerate(calls):
            try:
                if call.name == "read_report":
                    require_known([read_arguments(call.arguments, Reading).id], known)
                    planned.append(call)
                    continue
                role, order = self._subordinate(call.name), read_order(call)
                if objection := _repeated(earlier[order.work(role)]):
                    planned.append(replace(refused(call, objection), repeat=True))
                    continue
                report_id = str(order.id) or _default_id(role, taken)
                if report_id in taken:
                    contested.add(report_id)
                    raise Refusal(f"The id {report_id!r} is taken. Choose another, or leave it out.")
                taken.add(report_id)
                planned.append(replace(call, role=role, report_id=report_id))
                orders[index] = order
            except Refusal as refusal:
                planned.append(refused(call, refusal))
        _link(planned, orders, taken, contested & known)
        _refuse_circles(planned)
        return planned

    def _subordinate(self, name: str) -> str:
        if found := self._subordinates.get(loosely(name)):
            return found.name
        if name == "finish":
            raise Refusal("Read the results of your other calls first, then call finish alone.")
        everyone = self._subordinates.values()
        owners = [one.name for one in everyone if name in one.tools or name in one.below]
        advice = f" Ask {' or '.join(owners)}, who has it." if owners else ""
        raise Refusal(f"You cannot call {name!r}.{advice} Your workers are: {', '.join(one.name for one in everyone)}.")


def require_known(ids: list[str], known: set[str]) -> None:
    if unknown := [name for name in ids if name not in known]:
        choices = f"Use one of: {', '.join(sorted(known))}." if known else "None exists: call a worker first."
        raise Refusal(f"No report or file has the id {unknown[0]!r}. {choices}")


def read_order(call: Call) -> Order:
    """Small models call the instruction `input` or `task`, and mend a call only when they are shown a good one."""
    try:
        given = {name: value for name, value in parse_object(call.arguments).items() if value is not None}
        if "instruction" not in given and len(others := given.keys() - Order.__struct_fields__) == 1:
            given["instruction"] = given[others.pop()]
        return convert(given, Order)
    except Refusal as refusal:
        raise Refusal(f'{refusal} For example: {{"instruction": "the whole question"}}') from None


def _default_id(role: str, taken: set[str]) -> str:
    return next(name for number in itertools.count(1) if (name := f"{role}-{number}") not in taken)


def _earlier_work(journal: Journal) -> defaultdict[Work, list[Report]]:
    reports = defaultdict(list)
    for call, outcome in journal.calls():
        if outcome.report:
            reports[read_order(call).work(call.role)].append(outcome.report)
    return reports


def _repeated(same: list[Report]) -> str:
    """What to say, given the reports of this very work. Work that failed may be tried once more."""
    if same and (same[-1].status == "done" or same[-1].cause == "outcome_unknown" or len(same) >= MAX_FAILURES):
        return f"You already asked for this, so it was not run again. Use the result:\n{describe(same[-1])}"
    return ""


def _link(calls: list[Call], orders: dict[int, Order], ids: set[str], contested: set[str]) -> None:
    """Make each call wait for those of this reply that it needs."""
    made_here = {calls[index].report_id: index for index in orders}
    for index, order in orders.items():
        try:
            require_known(order.needs, ids)
            if stale := sorted(contested.intersection(order.needs)):
                raise Refusal(f"Skipped, because the call that was to make a new {stale[0]!r} was refused.")
            calls[index].after = [made_here[name] for name in order.needs if name in made_here]
        except Refusal as refusal:
            calls[index] = refused(calls[index], refusal)


def _refuse_circles(calls: list[Call]) -> None:
    while any(call.after for call in calls):
        try:
            graphlib.TopologicalSorter({index: call.after for index, call in enumerate(calls)}).prepare()
            return
        except graphlib.CycleError as error:
            for index in error.args[1]:
                calls[index] = refused(calls[index], CIRCLE)
