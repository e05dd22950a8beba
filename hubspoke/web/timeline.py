"""A task's tree as rows in time order, each on a role's lane, and what each row opens to."""

from collections.abc import Iterator, Mapping
from datetime import datetime

import msgspec
from msgspec import Struct

from hubspoke.audit import transcript
from hubspoke.audit.export import files_of
from hubspoke.audit.transcript import Action, Round
from hubspoke.tree import Node, Step, Tree
from hubspoke.wording import describe, harmless, one_line, sources
from hubspoke_agents.models.base import Prompt
from hubspoke_bus import messages as m

USER = ""  # the lane of the root's boss


class Row(Struct, omit_defaults=True):
    key: str  # a slot, after its assignment's path
    kind: str
    time: datetime
    lane: str
    title: str
    text: str = ""
    to: str | None = None  # an arrow's other lane
    status: str = ""
    seconds: float | None = None
    usage: m.Usage | None = None
    until: str = ""  # for an assignment: the key of its report


class Section(Struct):
    title: str
    text: str
    folded: bool = False


class Moment(Struct):
    """A row, and what it stands for."""

    row: Row
    node: Node
    about: Round | Action | m.Stored | str


def lanes(tree: Tree) -> list[str]:
    return [USER, *dict.fromkeys(node.role for node in tree.root.walk())]


def moments(tree: Tree) -> dict[str, Moment]:
    found = sorted(_moments(tree.root, USER), key=lambda moment: moment.row.time)
    for moment in found:
        row = moment.row
        row.key, row.title, row.text = f"{moment.node.path}.{row.key}", one_line(row.title, 60), one_line(row.text, 160)
    return {moment.row.key: moment for moment in found}


def _moments(node: Node, boss: str) -> Iterator[Moment]:
    role, report, asked = node.role, node.report, node.assignment or "this is no assignment"
    if node.started:
        title, until = node.id if node.path else "task", f"{node.path}.report"
        yield Moment(
            Row("assign", "assign", node.started, boss, title, describe(asked), role, until=until), node, asked
        )
    for turn in transcript.rounds(node):
        if transcript.asks_model(turn):
            yield Moment(_reply_row(role, turn), node, turn)
        shown = (one for one in turn.actions if not one.child and (one.outcome or not one.call.role))
        yield from (Moment(_action_row(node, action), node, action) for action in shown)
    yield from (Moment(row, node, step.message) for step in node.steps if (row := _aside_row(node, step)))
    for child in node.children:
        yield from _moments(child, role)
    if report and node.ended:
        title, text = node.id if node.path else "answer", report.reason or report.summary
        row = Row("report", "report", node.ended, role, title, text, boss, report.status, usage=report.usage)
        row.seconds = (node.ended - node.started).total_seconds() if node.started else None
        yield Moment(row, node, report)


def _reply_row(role: str, turn: Round) -> Row:
    reply = turn.reply
    text = "calls " + ", ".join(call.name for call in reply.calls) if reply.calls else reply.text
    title = "model, cut off" if reply.cut_off else "model, sent back" if reply.objection else "model"
    status = "partial" if reply.cut_off or reply.objection else ""
    return Row(f"t{turn.number}", "model", turn.ended, role, title, text, None, status, reply.seconds, reply.usage)


def _action_row(node: Node, action: Action) -> Row:
    row = Row(action.slot, "tool", action.ended or action.started, node.role, action.call.name, action.call.arguments)
    if outcome := action.outcome:
        row.text, row.seconds, row.status = outcome.text, outcome.seconds, "failed" * outcome.failed
    else:
        row.status = "cancelled" if node.report else node.status
    return row


def _aside_row(node: Node, step: Step) -> Row | None:
    """Bosses relay approvals, decisions and cancels. Each is shown once: where it began, or where it landed."""
    message, row = step.message, Row(step.slot, "person", step.time, node.role, "", describe(step.message))
    if isinstance(message, m.Approval) and not node.children:
        row.title, row.status = "asks approval", "waiting" * (message in node.pending)
        row.text = f"{message.tool} {m.encode(message.arguments).decode()}"
    elif isinstance(message, m.Decision) and not node.children:
        row.title, row.status = ("approved", "done") if message.approved else ("denied", "failed")
        row.text = f"by {message.by}" + f": {message.note}" * bool(message.note)
    elif isinstance(message, m.Cancel) and not node.path:
        row.title, row.text, row.lane, row.to, row.status = "cancel", message.reason, USER, node.role, "cancelled"
    elif isinstance(message, m.Notice | str):
        row.kind, row.title, row.status = "notice", "notice", "partial"
    return row if row.title else None


def sections(moment: Moment, prompt: Prompt | None) -> list[Section]:
    about, asked = moment.about, moment.node.assignment
    found = [Section("Instruction", asked.instruction if asked else "", folded=about is not asked)]
    match about:
        case m.Assignment():
            found += [Section(f"Input {given.id}", given.text) for given in about.inputs]
            found += [Section("Trusted context", _listed(about.context)), Section("Labels", _listed(about.labels))]
        case Round(reply=reply):
            found += _prompt_sections(prompt) if prompt else []
            found += [Section("Reply", _written(reply)), Section("Sent back", reply.objection)]
        case Action(call=call, outcome=outcome):
            found += [Section("Arguments", _arguments(call)), Section("Result", outcome.text if outcome else "")]
        case m.Report():
            found += [
                Section("Reason", about.reason or ""),
                Section("Summary", about.summary * (about.summary != about.output)),
            ]
            found += [Section("Output", about.output), Section("Sources", "\n".join(sources(about)))]
        case m.Approval():
            found += [
                Section("Arguments", _listed(about.arguments)),
                Section("Trusted context", _listed(about.context)),
            ]
        case _:
            found += [Section("Message", describe(about))]
    return [Section(section.title, harmless(section.text), section.folded) for section in found if section.text]


def files(moment: Moment) -> list[m.File]:
    about = moment.about
    return [] if isinstance(about, Round) else files_of((about.outcome or "") if isinstance(about, Action) else about)


def exactly(values: Mapping[str, object]) -> list[tuple[str, str]]:
    """As text, because a browser would round large numbers and obey direction marks."""

    def shown(value: object) -> str:
        return value if isinstance(value, str) and "\n" in value else msgspec.json.format(m.encode(value)).decode()

    return [(harmless(name), harmless(shown(value))) for name, value in values.items()]


def _prompt_sections(prompt: Prompt) -> list[Section]:
    parts = [f"[system]\n{prompt.system}", f"[user]\n{prompt.task}"]
    for exchange in prompt.exchanges:
        speaker = "tool" if exchange.reply.calls else "user"
        parts += [f"[assistant]\n{_written(exchange.reply)}", *(f"[{speaker}]\n{text}" for text in exchange.results)]
    tools = msgspec.json.format(m.encode(prompt.tools)).decode()
    return [Section("Prompt", "\n\n".join(parts), folded=True), Section("Tools offered", tools, folded=True)]


def _written(reply: m.Reply) -> str:
    return "\n\n".join(filter(None, [reply.text, *(f"→ {call.name}\n{_arguments(call)}" for call in reply.calls)]))


def _arguments(call: m.Call) -> str:
    try:
        return _listed(msgspec.json.decode(call.arguments, type=dict))
    except (ValueError, RecursionError):
        return call.arguments


def _listed(values: Mapping[str, object]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in exactly(values))
