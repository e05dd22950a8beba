"""The one fold of stored messages into a task's tree. Every view of a task is drawn from it.

Streams have no common order, so records may be added in any.
"""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from hubspoke_bus.messages import Approval, Assignment, Decision, Outcome, Reply, Report, Stored, Usage
from hubspoke_bus.subjects import ROOT, Address
from hubspoke_bus.tap import Record


class Step(Struct):
    time: datetime
    slot: str
    message: Stored | str


class Node(Struct):
    """One assignment."""

    role: str
    path: str
    assignment: Assignment | None = None
    report: Report | None = None
    started: datetime | None = None
    ended: datetime | None = None
    steps: list[Step] = []  # with approvals and control messages
    children: list["Node"] = []

    @property
    def id(self) -> str:
        return (self.assignment and self.assignment.id) or self.role

    @property
    def replies(self) -> list[Reply]:
        return [step.message for step in self.steps if isinstance(step.message, Reply)]

    @property
    def own_usage(self) -> Usage:
        return sum((reply.usage for reply in self.replies), Usage())

    @property
    def usage(self) -> Usage:
        """Only a report knows of a call that was cut off, since that left no reply."""
        doubt = Usage(estimated=bool(self.report and self.report.usage.estimated))
        return sum((child.usage for child in self.children), self.own_usage + doubt)

    @property
    def pending(self) -> list[Approval]:
        """The requests that this assignment, or one below it, waits on."""
        decided = {step.slot for step in self.steps if isinstance(step.message, Decision)}
        asked = [step for step in self.steps if f"decision.{step.slot}" not in decided and not self.report]
        return [step.message for step in asked if isinstance(step.message, Approval)]

    @property
    def status(self) -> str:
        return self.report.status if self.report else "waiting" if self.pending else "open"

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Tree:
    def __init__(self, task: str) -> None:
        self.task = task
        self.root = Node(ROOT, "")
        self._nodes = {(ROOT, ""): self.root}
        self._assigned = {"": self.root}
        self._orphans: dict[str, list[Node]] = {}

    def add(self, record: Record) -> Node:
        node, message = self._node(record.address), record.message
        if record.kind == "assign":
            node.started = record.time
            node.assignment = message if isinstance(message, Assignment) else None
            self._link(node)
        elif record.kind == "report" and isinstance(message, Report):
            node.report, node.ended = message, record.time
            if last := message.last_reply:
                whole = last if last.calls or last.text else replace(last, text=message.output)
                node.steps.append(Step(record.time, "last", whole))
        else:
            node.steps.append(Step(record.time, record.slot, message))
            if isinstance(message, Outcome) and message.report:  # the boss gave up on a subordinate
                turn, _, call = record.slot[1:].partition("c")
                child = self._node(record.address.child(message.report.role, int(turn), int(call)))
                child.report, child.ended = child.report or message.report, child.ended or record.time
        node.steps.sort(key=lambda step: step.time)
        return node

    def usage_by_kind(self) -> dict[str, Usage]:
        split = {"supervising": Usage(), "working": Usage()}
        for node in self.root.walk():
            split["supervising" if node.children or node is self.root else "working"] += node.own_usage
        return split

    def _node(self, address: Address) -> Node:
        """Keyed by role too, so that what one role writes can never change another's node."""
        key = address.role, address.path
        if key not in self._nodes:
            self._nodes[key] = Node(*key)
        return self._nodes[key]

    def _link(self, node: Node) -> None:
        """Only a boss can write an assignment, so assignments alone give the tree its shape."""
        self._assigned[node.path] = node
        for child in [node, *self._orphans.pop(node.path, [])]:
            above = child.path.rpartition("_")[0]
            if child is self.root:
                continue
            if boss := self._assigned.get(above):
                boss.children.append(child)
                boss.children.sort(key=lambda one: [(len(part), part) for part in one.path.split("-")])
            else:
                self._orphans.setdefault(above, []).append(child)
