"""A task as lines for a log, and as a tree for a terminal."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from hubspoke.tree import Node
from hubspoke.wording import cost, describe, duration, one_line, tokens
from hubspoke_bus import messages as m

if TYPE_CHECKING:
    from rich.tree import Tree

MARKS = {
    "done": ("✓", "green"),
    "partial": ("◐", "yellow"),
    "failed": ("✗", "red"),
    "cancelled": ("■", "red"),
    "waiting": ("?", "magenta"),
    "open": ("●", "cyan"),
}


def is_telling(message: m.Stored | str, of_a_boss: bool) -> bool:
    """Leaves out bookkeeping, and what a boss's subordinates show anyway."""
    if isinstance(message, m.Reply):
        return not (message.calls and all(call.role for call in message.calls))
    return not (isinstance(message, m.Intent | m.Watch) or (of_a_boss and isinstance(message, m.Approval | m.Decision)))


def draw(node: Node, steps: bool = False) -> "Tree":
    """With `steps`, all of them; without, only what an open assignment is doing now."""
    from rich.text import Text
    from rich.tree import Tree

    def line(*parts: tuple[str, str]) -> Text:
        return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")

    mark, colour = MARKS[node.status]
    took = duration(((node.ended or datetime.now(UTC)) - node.started).total_seconds()) if node.started else ""
    figures = "  ".join(filter(None, [took, tokens(node.usage) * bool(node.usage.model_calls), cost(node.usage)]))
    instruction = one_line(node.assignment.instruction, 200) if node.assignment else ""
    head = line((f"{mark} ", colour), (one_line(node.id), "bold"), (f"  {figures}  ", "dim"), (instruction, ""))
    branch = Tree(head, guide_style="dim")
    working = not node.report and all(child.report for child in node.children)
    shown = [step for step in node.steps if step.slot != "last" and is_telling(step.message, bool(node.children))]
    rows: list[tuple[datetime | None, Tree]] = [(child.started, draw(child, steps)) for child in node.children]
    for step in shown if steps else shown[-1:] if working or isinstance(shown and shown[-1].message, m.Notice) else []:
        arrow = "→ " if isinstance(step.message, m.Outcome) else ""
        rows.append((step.time, Tree(line((arrow + one_line(describe(step.message), 200), "dim")))))
    branch.children = [row for _, row in sorted(rows, key=lambda row: row[0] or datetime.now(UTC))]
    if node.report and (steps or (node.path and node.report.status != "done")):
        branch.add(line((one_line(describe(node.report), 200), colour)))
    return branch
