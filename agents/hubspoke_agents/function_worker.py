"""A worker that is a plain function: text in, text or a report out. It is one journalled call, and no model."""

import inspect
from collections.abc import Callable
from typing import Any

from hubspoke_agents.journal import Journal
from hubspoke_agents.models.base import Prompt, TextSink
from hubspoke_agents.roles import Worker
from hubspoke_agents.schema import Refusal, read_arguments, to_text
from hubspoke_agents.tools.base import Context, Tool
from hubspoke_agents.tools.functions import call_function, context_parameter
from hubspoke_agents.worker_rules import Findings, WorkerRules
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Assignment, Call, Reply, Report, ToolSpec


class FunctionRules(WorkerRules):
    def __init__(self, worker: Worker, function: Callable[..., Any]) -> None:
        tool = _as_tool(function, bool(worker.repeatable))
        super().__init__(worker, {tool.spec.name: tool})

    def brief(self, assignment: Assignment) -> str:
        return "\n\n".join([assignment.instruction, *(given.text for given in assignment.inputs if given.text)])

    def stop(self, journal: Journal) -> Report | None:
        if not journal.turns:
            return None
        outcome = journal.turns[0].outcomes[0]
        try:
            if outcome.failed:
                raise Refusal(outcome.text)
            return self.report_of(read_arguments(outcome.text, Findings))
        except Refusal as refusal:
            return Report("failed", cause="error", reason=f"The function of {self.worker.name} failed. {refusal}")


class Caller:
    """Stands where the model would, and calls the one tool."""

    label = "function"

    async def complete(self, prompt: Prompt, sink: TextSink | None) -> Reply:
        return Reply(calls=[Call("function0", prompt.tools[0].name, to_text({"text": prompt.task}))])


def _spells_findings(said: object) -> bool:
    """A dict with any other key is the user's own data, which a report's fields would drop."""
    return isinstance(said, dict) and "summary" in said and said.keys() <= set(Findings.__struct_fields__)


def _as_tool(function: Callable[..., Any], repeatable: bool) -> Tool:
    hidden = context_parameter(function)
    others = [name for name in inspect.signature(function).parameters if name != hidden]
    if not others:
        raise ConfigError(
            f"{function.__name__} must take the instruction as a parameter: def {function.__name__}(text: str)"
        )

    async def run(arguments: dict[str, Any], context: Context) -> object:
        said = await call_function(function, {others[0]: arguments["text"]} | ({hidden: context} if hidden else {}))
        if isinstance(said, Findings) or _spells_findings(said):
            return said
        return Findings("", to_text("" if said is None else said))

    spec = ToolSpec(function.__name__, "", {})
    return Tool(spec, run, repeatable=repeatable, files="write" if hidden else None)
