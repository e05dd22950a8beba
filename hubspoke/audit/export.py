"""Copying tasks out: every stored message and file for an auditor, or the model's replies as a script."""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from typing import Any

import msgspec

from hubspoke.audit import transcript
from hubspoke.client import Client
from hubspoke.tree import Node, Tree
from hubspoke_agents.models.scripted import PLACEHOLDER, Move, ScriptedCall
from hubspoke_agents.rules import SUMMARY_CHARS
from hubspoke_agents.schema import Refusal, parse_object, read_arguments
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Assignment, Call, File, Outcome, Reply, Report, Stored, encode
from hubspoke_bus.store import Store, shelf
from hubspoke_bus.subjects import Address
from hubspoke_bus.tap import Record, Tap
from hubspoke_supervisor.plan import Order, loosely

Line = dict[str, Any]


async def tasks_between(client: Client, since: datetime | None, before: datetime | None) -> list[str]:
    """By the time of submission, oldest first."""
    found = []
    async with contextlib.aclosing(client.tasks()) as summaries:
        async for summary in summaries:
            if since and summary.submitted < since:
                break
            if not before or summary.submitted < before:
                found.append(summary.task)
    return found[::-1]


async def audit_lines(client: Client, task: str) -> AsyncIterator[Line]:
    """The task's messages as the tap prints them. Before each come the setup and files that it is first to name."""
    store, setups, written = await client.auditor(), transcript.Setups(), set[object]()
    async for record in Tap(store, task, chunks=False).read():
        role, message = record.address.role, record.message
        if isinstance(reply := message.last_reply if isinstance(message, Report) else message, Reply):
            await setups.of(store, role, reply)
            if (setup := setups.records.get((role, reply.setup))) and setup.subject not in written:
                written.add(setup.subject)
                yield setup.as_json()
        for file in files_of(message):
            if file not in written:
                written.add(file)
                yield await _file_line(store, record, file)
        yield record.as_json()


def files_of(message: Stored | str) -> list[File]:
    if isinstance(message, Assignment):
        return [file for given in message.inputs for file in given.files]
    return message.files if isinstance(message, Outcome | Report) else []


async def _file_line(store: Store, record: Record, file: File) -> Line:
    where = {"time": record.time, "role": record.address.role, "kind": "file", "task": record.address.task}
    return (
        where
        | msgspec.structs.asdict(file)
        | {"data": await store.read_bytes(shelf(record.address, record.kind), file)}
    )


def script_of(tree: Tree) -> str:
    """TOML for a scripted model that replies as the real one did."""
    if not tree.root.report:
        raise ConfigError(f"Task {tree.task} has not finished. Wait for it: hubspoke result {tree.task} --wait")
    by_role = defaultdict[str, list[Node]](list)
    for node in tree.root.walk():
        if node.assignment and all(map(transcript.asks_model, transcript.rounds(node))):
            by_role[node.role].append(node)
    marks = {node.path: f" [{node.path}]" for nodes in by_role.values() for node in _lookalikes(tree, nodes)}
    script = {
        role: [move for node in nodes for move in _moves(node, marks, alone=len(nodes) == 1)]
        for role, nodes in by_role.items()
    }
    return msgspec.toml.encode(script).decode()


def _lookalikes(tree: Tree, nodes: list[Node]) -> Iterator[Node]:
    """A script knows an assignment by its instruction. These get a mark, because theirs is also in another's text."""
    briefs = [transcript.brief(tree, node, boss) for node in nodes for boss in (True, False)]
    for index, node in enumerate(nodes):
        if any(_instruction(node) in brief for brief in briefs[: 2 * index] + briefs[2 * index + 2 :]):
            yield node


def _moves(node: Node, marks: dict[str, str], alone: bool) -> Iterator[Move]:
    when = "" if alone else _instruction(node) + marks.get(node.path, "")
    given: dict[object, str] = {}  # a call that was refused as a repeat must still be one
    for turn in transcript.rounds(node):
        reply, calls = turn.reply, []
        for index, call in enumerate(reply.calls):
            work, path = _work(call), Address(node.role, "", node.path).position(turn.number, index)
            given[work] = given.get(work, "") if call.repeat else marks.get(path, "")
            calls.append(_scripted(call, given[work]))
        if reply.cut_off or reply.objection:
            yield Move(when)  # an empty reply is sent back too
        elif not PLACEHOLDER.search(reply.text):
            yield Move(when, reply.text, calls)
        else:
            yield Move(when, calls=calls or [_ending(node, reply.text)])


def _work(call: Call) -> object:
    """What a delegation asks for, whatever its id."""
    if not (call.role or call.repeat):
        return None
    order = read_arguments(call.arguments, Order)
    return loosely(call.name), " ".join(order.instruction.split()), *order.needs


def _scripted(call: Call, mark: str) -> ScriptedCall:
    try:
        arguments = parse_object(call.arguments)
    except Refusal:
        return ScriptedCall(call.name, call.arguments)
    if mark:
        arguments["instruction"] += mark
    return ScriptedCall(call.name, _verbatim(arguments))


def _ending(node: Node, text: str) -> ScriptedCall:
    """Text that looks like a placeholder can only be escaped within a call."""
    if node.children or not node.path:
        return ScriptedCall("finish", _verbatim({"answer": text}))
    return ScriptedCall("report", _verbatim({"summary": text[:SUMMARY_CHARS], "output": text}))


def _verbatim(arguments: dict[str, Any]) -> dict[str, Any] | str:
    """As a table where TOML can hold them and the script would leave them alone, and else as JSON."""
    text = encode(arguments).decode()
    with contextlib.suppress(TypeError):  # TOML has no null
        msgspec.toml.encode(arguments)
        if not PLACEHOLDER.search(text):
            return arguments
    return PLACEHOLDER.sub(lambda found: "\\u007b" + found[0][1:], text)


def _instruction(node: Node) -> str:
    return node.assignment.instruction if node.assignment else ""
