"""The Responses API, without state on the server: reasoning items travel through the journal."""

from typing import Any

from msgspec import Struct

from hubspoke_agents.models import json_tools
from hubspoke_agents.models.base import Prompt
from hubspoke_agents.models.faults import fault_in
from hubspoke_agents.models.narration import Narrator
from hubspoke_agents.models.wire import Json, Reading, Tokens, Wire, decode, said, text_of
from hubspoke_agents.schema import to_text
from hubspoke_bus.messages import Call, Reply, ToolSpec

# What Chat Completions has at the top of a request, and where it goes here.
NESTED = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}
ENDS = ("response.completed", "response.incomplete", "response.done")


class _Event(Struct):
    """A stream's event, or a whole response."""

    type: str | None = None
    delta: Any = None
    item: Json | None = None
    output_index: int | None = None
    response: "_Event | None" = None
    status: Any = None
    output: list[Json] | None = None
    usage: Tokens | None = None
    error: Any = None
    message: Any = None


class ResponseReading(Reading):
    def __init__(self, narrator: Narrator | None) -> None:
        super().__init__(narrator)
        self._begun: dict[int | None, Json] = {}
        self._items: list[Json] = []
        self._cut_off = False

    def take(self, data: bytes) -> None:
        event = decode(data, _Event)
        response = event.response or event
        if response.error or response.message or response.status in ("failed", "cancelled"):
            raise fault_in(data)
        if event.item and event.type == "response.output_item.added":
            self._begun[event.output_index] = event.item
        elif event.item and event.type == "response.output_item.done":
            self._items.append(event.item)
        elif event.type in ENDS or event.output is not None:
            self._items = response.output or self._items
            self.tokens, self.ended = response.usage or self.tokens, True
            self._cut_off = response.status == "incomplete" or event.type == "response.incomplete"
        elif self.narrator and isinstance(event.delta, str):
            item = self._begun.get(event.output_index, {})
            if event.type == "response.function_call_arguments.delta":
                self.narrator.arguments(item, str(item.get("name")), event.delta)
            elif event.type == "response.output_text.delta" and item.get("phase") != "commentary":
                self.narrator.text(event.delta)

    def assemble(self) -> Reply:
        messages = [item for item in self._items if item.get("type") == "message"]
        answers = [message for message in messages if message.get("phase") != "commentary"] or messages
        calls = [
            Call(text_of(item.get("call_id")), text_of(item.get("name")), to_text(item.get("arguments")))
            for item in self._items
            if item.get("type") == "function_call"
        ]
        text = text_of([message.get("content") for message in answers])
        return Reply(text, calls, self._cut_off, opaque={"items": kept} if (kept := _kept(self._items)) else {})


def _kept(items: list[Json]) -> list[Json]:
    """The output in its order, if the text and calls alone would lose something. A call is only a place."""
    kept = [item for item in items if item.get("type") in ("reasoning", "message", "function_call")]
    while kept and kept[-1]["type"] == "reasoning":  # refused unless what it led to follows it
        kept.pop()
    thoughts = [item for item in kept if item["type"] == "reasoning"]
    if not all(thought.get("encrypted_content") or thought.get("content") for thought in thoughts):
        return []  # an id alone names something that the server has not stored
    if not (thoughts or any(item.get("phase") for item in kept)):
        return []
    unwanted = {"function_call": ("call_id", "name", "arguments", "status"), "reasoning": ("status",), "message": ()}
    return [{k: v for k, v in item.items() if v is not None and k not in unwanted[item["type"]]} for item in kept]


class Responses(Wire):
    path = "/responses"
    reading = ResponseReading

    def settings(self, tools: list[ToolSpec], params: Json, cap: int | None) -> Json:
        fields: Json = {"store": False, "include": ["reasoning.encrypted_content"], "max_output_tokens": cap} | params
        for name, (group, key) in NESTED.items():
            if name in fields:
                fields[group] = fields.get(group, {}) | {key: fields.pop(name)}
        if self.dialect.json_tools:
            form = {"type": "json_schema", **json_tools.response_format(tools)}
            return fields | {"text": fields.get("text", {}) | {"format": form}}
        # Strict is the default here, and would make every optional argument required.
        shared = {"type": "function", "strict": False}
        offered = [shared | {"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools]
        return fields | {"tools": offered}

    def conversation(self, prompt: Prompt, stream: bool) -> Json:
        items = [_message("system", prompt.system), _message("user", prompt.task)]
        for turn, exchange in enumerate(prompt.exchanges):
            opaque, calls = self.sendable(exchange.reply, turn)
            items += self._output(exchange.reply, opaque, calls)
            items += [
                {"type": "function_call_output", "call_id": call.id, "output": result}
                for call, result in zip(calls, exchange.results, strict=False)
            ] or [_message("user", exchange.results[0])]
        return {"input": items, "stream": True} if stream else {"input": items}

    def _output(self, reply: Reply, opaque: Json, calls: list[Call]) -> list[Json]:
        made = ({"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments} for c in calls)
        if "items" in opaque and "encrypted_content" not in self.dialect.refused:
            return [item | next(made) if item["type"] == "function_call" else item for item in opaque["items"]]
        return [_message("assistant", said(reply)), *made] if reply.text.strip() or not calls else list(made)


def _message(role: str, text: str) -> Json:
    return {"type": "message", "role": role, "content": text}
