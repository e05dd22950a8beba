"""From one reply's calls to a plan: who gets what, under which id, and after which other calls. Pure."""

import graphlib
import re
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from hubspoke_agents.journal import Journal
from hubspoke_agents.rules import refused
from hubspoke_agents.schema import Refusal, read_arguments
from hubspoke_bus.messages import Call
from hubspoke_supervisor.prompts import Subordinate, describe

MAX_FAILURES = 2  # of the very same delegation


class Order(Struct):
    instruction: Annotated[str, Meta(pattern=r"\S")]
    id: Annotated[str, Meta(max_length=100)] | int = ""
    inputs: list[str | int] | str = []

    @property
    def needs(self) -> list[str]:
        listed = [self.inputs] if isinstance(self.inputs, str) else self.inputs
        return list(dict.fromkeys(str(name) for name in listed if name != ""))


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
        planned: list[Call] = []
        orders: dict[int, Order] = {}
        for index, call in enumerate(calls):
            try:
                if call.name == "read_report":
                    require_known([read_arguments(call.arguments, Reading).id], known)
                    planned.append(call)
                    continue
                role, order = self._subordinate(call.name), _order(call)
                if earlier := _repeated(journal, role, order):
                    planned.append(replace(refused(call, earlier), repeat=True))
                    continue
                report_id = _new_id(role, order, known | {other.report_id for other in planned})
                planned.append(replace(call, role=role, report_id=report_id))
                orders[index] = order
            except Refusal as refusal:
                planned.append(refused(call, refusal))
        return _ordered(planned, orders, known)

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
        choices = f"Use one of: {', '.join(sorted(known))}." if known else "There is none yet: leave out inputs."
        raise Refusal(f"No report or file has the id {unknown[0]!r}. {choices}")


def _order(call: Call) -> Order:
    """Small models mend a call only when they are shown a good one."""
    try:
        return read_arguments(call.arguments, Order)
    except Refusal as refusal:
        raise Refusal(f'{refusal} For example: {{"instruction": "the whole question"}}') from None


def _new_id(role: str, order: Order, taken: set[str]) -> str:
    if wanted := str(order.id):
        if wanted in taken:
            raise Refusal(f"The id {wanted!r} is taken. Choose another, or leave it out.")
        return wanted
    return next(name for number in range(1, len(taken) + 2) if (name := f"{role}-{number}") not in taken)


def _repeated(journal: Journal, role: str, order: Order) -> str:
    """What to say if this very work was done before. Work that failed may be tried once more."""
    same = [
        outcome.report
        for call, outcome in journal.calls()
        if call.role == role and outcome.report and _same_work(read_arguments(call.arguments, Order), order)
    ]
    if same and (same[-1].status == "done" or same[-1].cause == "outcome_unknown" or len(same) >= MAX_FAILURES):
        return f"You already asked for this, so it was not run again. Use the result:\n{describe(same[-1])}"
    return ""


def _same_work(one: Order, other: Order) -> bool:
    return one.instruction.split() == other.instruction.split() and one.needs == other.needs


def _ordered(calls: list[Call], orders: dict[int, Order], known: set[str]) -> list[Call]:
    """Link each call to those of this reply that it needs. Refuse it if one of them can never end."""
    made_here = {calls[index].report_id: index for index in orders}
    for index, order in orders.items():
        try:
            require_known(order.needs, known | made_here.keys())
            calls[index].after = [made_here[name] for name in order.needs if name in made_here]
        except Refusal as refusal:
            calls[index] = refused(calls[index], refusal)
    while any(call.after for call in calls):
        try:
            graphlib.TopologicalSorter({index: call.after for index, call in enumerate(calls)}).prepare()
            break
        except graphlib.CycleError as error:
            for index in error.args[1]:
                calls[index] = refused(
                    calls[index], "These calls wait for each other in a circle. Change their inputs."
                )
    return calls
