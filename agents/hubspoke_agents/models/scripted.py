"""A model whose replies come from a file, for demos and for tests that cost nothing."""

import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hubspoke_agents.models.base import CHARS_PER_TOKEN, Model, ModelError, Prompt, TextSink
from hubspoke_agents.models.narration import Narrator
from hubspoke_agents.schema import to_text
from hubspoke_agents.text import read_toml
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Call, Reply

PLACEHOLDER = re.compile(r"\{\{(task|inputs|result|last_line)\}\}")


class ScriptedCall(Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] | str = {}  # text is sent as it is, valid or not


class Move(Struct, forbid_unknown_fields=True, omit_defaults=True):
    when: str = ""  # only for assignments whose text contains this
    text: str = ""
    calls: list[ScriptedCall] = []


def read_script(path: str) -> dict[str, list[Move]]:
    try:
        return msgspec.convert(read_toml(Path(path)), dict[str, list[Move]])
    except msgspec.ValidationError as error:
        raise ConfigError(
            f"{path}: {error}. A script has a [[role]] table for each reply, with text or calls."
        ) from None


class ScriptedModel:
    """Turn n of an assignment gets the nth move that applies to it. Nothing is remembered, so it resumes."""

    def __init__(self, model: Model, role: str) -> None:
        self.label = f"script {Path(model.script).name}"
        self._model, self._role = model, role
        self._moves = read_script(model.script).get(role, [])

    async def complete(self, prompt: Prompt, sink: TextSink | None) -> Reply:
        moves, turn = [move for move in self._moves if move.when in prompt.task], len(prompt.exchanges)
        if turn >= len(moves):
            raise ModelError(
                f"{self._model.script} has no reply {turn + 1} for {self._role}. Add a [[{self._role}]] table."
            )
        result = "\n\n".join(prompt.exchanges[-1].results) if prompt.exchanges else ""
        inputs = "\n".join(re.split(r"\n\nInput .*:\n", prompt.task)[1:])
        values = {"task": prompt.task, "inputs": inputs, "result": result, "last_line": result.rpartition("\n")[2]}
        calls = [
            Call(f"call{turn:03}{index:02}", call.name, to_text(_filled(call.arguments, values)))
            for index, call in enumerate(moves[turn].calls)
        ]
        text = _filled(moves[turn].text, values)
        if sink:
            narrator = Narrator(sink, json_tools=False)
            narrator.text(text)
            for call in calls:
                narrator.arguments(call, call.name, call.arguments)
            await narrator.flush()
        read = len(prompt.system) + len(prompt.task) + sum(len(r) for e in prompt.exchanges for r in e.results)
        written = len(text) + sum(len(call.arguments) for call in calls)
        usage = self._model.usage(read // CHARS_PER_TOKEN, written // CHARS_PER_TOKEN, estimated=True)
        return Reply(text, calls, usage=usage)


def _filled(value: Any, values: dict[str, str]) -> Any:
    if isinstance(value, str):
        return PLACEHOLDER.sub(lambda found: values[found[1]], value)
    if isinstance(value, dict):
        return {key: _filled(item, values) for key, item in value.items()}
    return [_filled(item, values) for item in value] if isinstance(value, list) else value
