"""Everything that a boss's model reads."""

from typing import Any

from msgspec import Struct

from hubspoke_agents.roles import Supervisor
from hubspoke_agents.rules import SUMMARY_CHARS, Offer
from hubspoke_agents.schema import schema_of
from hubspoke_bus.messages import Assignment, Input, Report, ToolSpec

SYSTEM = """You lead a team, and know nothing yourself. Call a worker with an instruction, read its report, then answer.
- A worker sees only its instruction and inputs, so put the whole question in the instruction.
- Calls in one reply run in parallel, except that each waits for the reports named in its inputs.
- Never retype a report or file: pass it in inputs, or make it your answer with finish(forward=id).
- Answer only from reports. If they do not hold the answer, say so."""
PAGE_CHARS = 20_000
LISTED = 20  # citations or files named in a prompt


class Subordinate(Struct):
    name: str
    description: str
    tools: list[str] = []  # only so that a boss who calls one is told whom to ask
    below: list[str] = []
    timeout_seconds: float | None = None


def offer(role: Supervisor, subordinates: list[Subordinate]) -> Offer:
    fanout = f"\n- Where the work splits, aim for {role.fanout} parallel calls." if role.fanout else ""
    system = f"{SYSTEM}{fanout}\n\n{role.instructions}".strip()
    text, number = {"type": "string"}, {"type": "number"}
    delegation = _object(
        ["instruction"],
        instruction=text | {"description": "The whole question or job"},
        id=text | {"description": "Optional name for its report"},
        inputs={"type": "array", "items": text, "description": "Optional ids of reports or files"},
    )
    finish = _object(
        ["confidence"] if role.min_confidence else [],
        answer=schema_of(role.output_type) if role.output_type else text,
        forward=text | {"description": "The id of a report whose output is the answer"},
        confidence=number | {"description": "0 to 1"},
    )
    return Offer(
        system,
        [ToolSpec(subordinate.name, subordinate.description, delegation) for subordinate in subordinates]
        + [
            ToolSpec("read_report", "Read a report's full output.", _object(["id"], id=text, page={"type": "integer"})),
            ToolSpec("finish", "Give the final answer, or forward a report as the answer.", finish),
        ],
    )


def brief(assignment: Assignment) -> str:
    if not assignment.inputs:
        return assignment.instruction
    listed = "\n".join(map(_input_line, assignment.inputs))
    return f"{assignment.instruction}\n\nA worker gets these only if you list their ids in its inputs:\n{listed}"


def describe(report: Report) -> str:
    """A report as its boss reads it. Its length is bounded, whatever the output's."""
    lines = [f"Report {report.id}: {report.status}", report.reason or "", report.summary]
    if report.output != report.summary:
        short = len(report.output) <= SUMMARY_CHARS
        lines.append(
            f"Output: {report.output}" if short else f"[{len(report.output):,} characters of output not shown]"
        )
    if report.failed_calls:
        lines.append(f"{report.failed_calls} of its {report.tool_calls} calls failed.")
    if report.files:
        lines.append("Files: " + ", ".join(file.name for file in report.files[:LISTED]))
    if report.citations:
        cited = (f"{c[:200]} (unverified)" if c in report.unverified else c[:200] for c in report.citations[:LISTED])
        lines.append("Sources: " + "; ".join(cited))
    if report.confidence is not None:
        lines.append(f"Confidence: {report.confidence:g}")
    if report.next_step_suggestion:
        lines.append(f"Suggested next: {report.next_step_suggestion}")
    if report.task_complete:
        lines.append("It says that no other work is needed.")
    return "\n".join(filter(None, lines))


def page(text: str, number: int) -> str:
    pages = max(1, -(-len(text) // PAGE_CHARS))
    if number > pages:
        return f"[There is no page {number}. The last is {pages}.]"
    body = text[(number - 1) * PAGE_CHARS : number * PAGE_CHARS] or "[It has no text.]"
    return f"{body}\n[Page {number} of {pages}]" if pages > 1 else body


def _input_line(given: Input) -> str:
    files = ", ".join(f"{file.name} ({file.size:,} bytes)" for file in given.files[:LISTED])
    text = given.text[:SUMMARY_CHARS] + (" [more with read_report]" if len(given.text) > SUMMARY_CHARS else "")
    return f"- {given.id}: " + " ".join(filter(None, [text, files and f"[file {files}]"]))


def _object(required: list[str], **properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})
