"""A worker's decisions: which calls it may make, and what counts as its report."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from hubspoke_agents.journal import Journal
from hubspoke_agents.roles import Worker
from hubspoke_agents.rules import SUMMARY_CHARS, Offer, Rules, refused
from hubspoke_agents.schema import Refusal, checked_output, parse_object, read_arguments, schema_of
from hubspoke_agents.tools.base import Tool
from hubspoke_agents.workspace import LONG_CHARS, LONG_TEXTS, input_files, long_input_name, preview
from hubspoke_bus.messages import Assignment, Call, Reply, Report, ToolSpec

SYSTEM = """You are {name}, one worker in a team. Your job: {description}
Do only what you are asked{with_tools}. Then write the result as plain text, or call report. \
Never invent facts or figures: if you cannot do it, say so."""
SOURCE = re.compile(r"\w+://[^\s<>\"')\]]+|[\w./-]+\.[A-Za-z]\w{1,7}\b")
FINDINGS = 10


class Findings(Struct):
    """What a worker says in its report. The runtime adds the rest."""

    summary: str
    output: Any = ""
    citations: list[str] = []
    confidence: Annotated[float, Meta(ge=0, le=1)] | None = None
    next_step_suggestion: str = ""
    task_complete: bool = False
    status: Literal["done", "partial", "failed"] = "done"


def report_tool(output_type: Any) -> ToolSpec:
    output = schema_of(output_type) if output_type else {"type": "string", "description": "The full result, if longer"}
    properties = {
        "summary": {"type": "string", "description": "What you found, in a few sentences"},
        "output": output,
        "citations": {"type": "array", "items": {"type": "string"}, "description": "Files, URLs or tables you used"},
        "confidence": {"type": "number", "description": "0 to 1"},
        "next_step_suggestion": {"type": "string"},
        "task_complete": {"type": "boolean", "description": "True if no other worker is needed"},
        "status": {"type": "string", "enum": ["done", "partial", "failed"]},
    }
    required = ["summary", "output"] if output_type else ["summary"]
    parameters = {"type": "object", "properties": properties, "required": required}
    return ToolSpec("report", "End your work and hand in the result.", parameters)


class WorkerRules(Rules):
    ending = "report"

    def __init__(self, worker: Worker, tools: dict[str, Tool], pager: Tool | None = None) -> None:
        """`pager` reads long texts. A worker that has no such tool is offered it once it has such a text."""
        super().__init__(worker)
        self.worker, self.listed = worker, tools
        self.tools = {pager.spec.name: pager, **tools} if pager else tools
        intro = SYSTEM.format(
            name=worker.name, description=worker.description, with_tools=", using your tools" * bool(tools)
        )
        system, report = f"{intro}\n\n{worker.instructions}".strip(), report_tool(worker.output_type)
        self._plain = Offer(system, [*(tool.spec for tool in tools.values()), report])
        self._paging = Offer(system, [*(tool.spec for tool in self.tools.values()), report])

    def offer(self, journal: Journal) -> Offer:
        return self._paging if _has_long_text(journal) else self._plain

    def brief(self, assignment: Assignment) -> str:
        parts, inputs = [assignment.instruction], assignment.inputs
        for position, (given, files) in enumerate(zip(inputs, input_files(inputs), strict=True)):
            text = given.text if len(given.text) <= LONG_CHARS else preview(given.text, long_input_name(position))
            lines = [f"Input {given.id}:", text, f"Files in your folder: {', '.join(files)}" if files else ""]
            parts.append("\n".join(filter(None, lines)))
        return "\n\n".join(parts)

    def screen(self, journal: Journal, reply: Reply) -> list[Call]:
        """Calls that only read run together. Any other runs alone, in the order written."""
        tools = self.tools if _has_long_text(journal) else self.listed
        calls: list[Call] = []
        barrier: list[int] = []
        for index, call in enumerate(reply.calls):
            try:
                tool = self._checked(call, tools)
            except Refusal as refusal:
                calls.append(refused(call, refusal))
                continue
            if tool.repeatable and tool.files != "write" and call.name not in self.worker.approve:
                calls.append(replace(call, after=barrier))
            else:
                calls.append(replace(call, after=list(range(index))))
                barrier = [index]
        return calls

    def conclude(self, journal: Journal, reply: Reply) -> Report:
        said = read_arguments(reply.calls[0].arguments, Findings) if reply.calls else Findings("", reply.text)
        return self.report_of(said)

    def report_of(self, said: Findings) -> Report:
        output_type = self.role.output_type if said.status == "done" else None
        output = checked_output(said.summary if said.output == "" else said.output, output_type)
        if not output.strip():
            raise Refusal("The report is empty. Say what you found.")
        return Report(
            said.status,
            (said.summary or output)[:SUMMARY_CHARS],
            output,
            typed=output_type is not None,
            reason=None if said.status == "done" else f"{self.worker.name} says: {said.summary[:500]}",
            citations=said.citations,
            confidence=said.confidence,
            next_step_suggestion=said.next_step_suggestion[:SUMMARY_CHARS],
            task_complete=said.task_complete,
        )

    def findings(self, journal: Journal) -> str:
        found = {f"{call.name} {call.arguments[:200]}": o.text for call, o in journal.calls() if not o.failed}
        return "\n\n".join(f"{call}\n{text[:SUMMARY_CHARS]}" for call, text in list(found.items())[-FINDINGS:])

    def seal(self, journal: Journal, report: Report, last: Reply | None) -> Report:
        report.files = [file for name, file in journal.files.items() if not name.startswith(LONG_TEXTS)]
        if report.citations:
            touched = _touched(journal)
            report.unverified = [cited for cited in report.citations if not _is_verified(cited, touched)]
        return super().seal(journal, report, last)

    def _checked(self, call: Call, tools: dict[str, Tool]) -> Tool:
        if call.name == self.ending:
            raise Refusal("Read the results of your other calls first, then call report alone.")
        if call.name not in tools:
            raise Refusal(f"There is no tool {call.name!r}. Your tools are: {', '.join([*tools, self.ending])}.")
        tools[call.name].check(parse_object(call.arguments))
        return tools[call.name]


def _has_long_text(journal: Journal) -> bool:
    return any(len(given.text) > LONG_CHARS for given in journal.assignment.inputs) or any(
        name.startswith(LONG_TEXTS) for name in journal.files
    )


def _touched(journal: Journal) -> str:
    seen = [f"{call.arguments}\n{outcome.text}" for call, outcome in journal.calls() if not outcome.failed]
    for given in journal.assignment.inputs:
        seen += [given.id, *given.citations, *(file.name for file in given.files)]
    return "\n".join([*seen, *journal.files]).casefold()


def _is_verified(citation: str, touched: str) -> bool:
    """Every file or URL in it was met. One that names neither, such as a table, must have been met as written."""
    cited = citation.casefold().strip()
    sources = [source.rstrip(".,;") for source in SOURCE.findall(cited)] or [cited]
    return all(re.search(rf"(?<![\w-]){re.escape(source)}(?![\w-])", touched) for source in sources)
