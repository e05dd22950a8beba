"""An assignment as its model lived it: each reply with its calls' outcomes, and the prompt that led to it."""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from hubspoke.tree import Node, Tree
from hubspoke_agents.journal import Journal
from hubspoke_agents.models.base import Prompt
from hubspoke_agents.roles import Worker
from hubspoke_agents.worker import recap
from hubspoke_agents.worker_rules import WorkerRules
from hubspoke_bus.messages import Assignment, Call, Outcome, Reply, Setup
from hubspoke_bus.store import Store
from hubspoke_bus.subjects import TASK_ID, Address, call_slot
from hubspoke_bus.tap import Record, to_record
from hubspoke_supervisor import prompts


class Action(Struct):
    """One call, and what came of it so far."""

    call: Call
    slot: str
    started: datetime
    ended: datetime | None = None
    outcome: Outcome | None = None
    child: Node | None = None


class Round(Struct):
    """One reply. The calls of the one that made the report are no actions."""

    number: int
    reply: Reply
    started: datetime
    ended: datetime
    actions: list[Action]


def rounds(node: Node) -> list[Round]:
    steps, children = {step.slot: step for step in node.steps}, {child.path: child for child in node.children}
    address, found = Address(node.role, "", node.path), list[Round]()

    def action(number: int, index: int, call: Call, asked: datetime) -> Action:
        made = Action(call, call_slot(number, index), asked, child=children.get(address.position(number, index)))
        if call.refusal:
            made.ended, made.outcome = asked, Outcome(call.refusal, failed=True)
        elif (step := steps.get(made.slot)) and isinstance(step.message, Outcome):
            made.started, made.ended = max(asked, step.time - timedelta(seconds=step.message.seconds)), step.time
            made.outcome = step.message
        elif made.child and made.child.report:  # it lies in the subordinate's stream alone
            report = replace(made.child.report, id=call.report_id, role=call.role)
            made.ended, made.outcome = made.child.ended, Outcome(prompts.describe(report), report.status != "done")
        return made

    for step in node.steps:
        if isinstance(reply := step.message, Reply):
            calls = [] if step.slot == "last" else reply.calls
            actions = [action(len(found), index, call, step.time) for index, call in enumerate(calls)]
            earliest = found[-1].ended if found else node.started or step.time
            started = max(earliest, step.time - timedelta(seconds=reply.seconds))
            found.append(Round(len(found), reply, started, step.time, actions))
    return found


def asks_model(turn: Round) -> bool:
    """A worker that is a plain function has a reply too, but no model wrote it."""
    return bool(turn.reply.usage.model_calls or not turn.reply.calls)


def is_boss(setup: Setup) -> bool:
    return bool(setup.tools) and setup.tools[-1].name == "finish"


def brief(tree: Tree, node: Node, boss: bool) -> str:
    """The assignment as the model read it."""
    if not node.assignment:
        return ""
    if boss:
        return prompts.brief(node.assignment)
    parts = [WorkerRules(Worker(node.role, ""), {}).brief(node.assignment)]
    for given in (given for given in node.assignment.inputs if given.continues):
        steps = [step for one in tree.root.walk() if one.path == given.continues for step in one.steps]
        parts += recap(given.id, [step.message for step in steps if step.slot != "last"])
    return "\n\n".join(parts)


def prompt(tree: Tree, node: Node, turn: Round, setup: Setup) -> Prompt:
    journal = Journal(node.assignment or Assignment(""))
    for earlier in rounds(node)[: turn.number]:
        journal.add(earlier.reply, [action.outcome or Outcome("") for action in earlier.actions])
    return Prompt(setup.system, brief(tree, node, is_boss(setup)), journal.exchanges(turn.reply.notice), setup.tools)


class Setups:
    """What roles ran with. Each is read once."""

    def __init__(self) -> None:
        self.records: dict[tuple[str, str], Record] = {}

    async def of(self, store: Store, role: str, reply: Reply) -> Setup:
        key = role, reply.setup
        wanted = key not in self.records and TASK_ID.fullmatch(reply.setup)
        if wanted and (entry := await store.get(Address(*key).subject("setup"))):
            self.records[key] = await to_record(store, entry)
        found = self.records.get(key)
        return found.message if found and isinstance(found.message, Setup) else Setup("", "", [])
