"""Calls written as text: on purpose, for a model without tool calling, or by mistake."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from hubspoke_agents.journal import Exchange
from hubspoke_agents.models.base import Prompt, valid_arguments
from hubspoke_agents.schema import to_text, unfenced
from hubspoke_bus.messages import Call, Reply, ToolSpec

FORM = '{"calls": [{"name": "TOOL", "arguments": {...}}]}'
MAX_CALLS = 8  # or a small model may never close the list
AS_TEXT = (
    "Your tool call arrived as text, so it was not made. Make it as a real tool call. "
    '(If this goes on, the server needs its tool-call parser set, or the model needs tool_mode = "json".)'
)
MARKUP = re.compile(r"<[|｜]?(?:tool.?call|function[=_ ]|python_tag|invoke )|\[TOOL_(?:CALLS|REQUEST)\]")  # noqa: RUF001
BARE_CALL = re.compile(r'\s*(?:```\w*\s*)?\[?\s*\{\s*"name":\s*"([\w-]+)",\s*"(?:arguments|parameters)"')


class _Written(Struct):
    name: str
    arguments: Any = {}


class _Calls(Struct):
    calls: list[_Written]


def guide(tools: list[ToolSpec]) -> str:
    lines = [f"- {tool.name}: {tool.description} Arguments: {to_text(tool.parameters)}" for tool in tools]
    return "\n".join([f"Always reply with JSON alone, in the form {FORM}", "The tools are:", *lines])


def response_format(tools: list[ToolSpec]) -> dict[str, Any]:
    calls = [_object(name={"type": "string", "enum": [tool.name]}, arguments=tool.parameters) for tool in tools]
    schema = _object(calls={"type": "array", "items": {"anyOf": calls}, "minItems": 1, "maxItems": MAX_CALLS})
    return {"name": "calls", "schema": schema, "strict": False}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def as_text(prompt: Prompt, guide: str) -> Prompt:
    """The same conversation, with no tool messages in it."""
    return Prompt(f"{prompt.system}\n\n{guide}", prompt.task, list(map(_as_text, prompt.exchanges)), [])


def _as_text(exchange: Exchange) -> Exchange:
    if not (calls := exchange.reply.calls):
        return exchange
    written = _Calls([_Written(call.name, Raw(valid_arguments(call))) for call in calls])
    results = [f"Result of {call.name}:\n{result}" for call, result in zip(calls, exchange.results, strict=True)]
    return Exchange(Reply(to_text(written)), ["\n\n".join(results)])


def read_calls(reply: Reply) -> None:
    """Only a reply that is nothing but calls makes any: prose may quote them from a fetched page."""
    text = unfenced(reply.text)
    try:
        if calls := _calls_in(msgspec.json.decode(text)):
            reply.calls, reply.text = [Call("", call.name, to_text(call.arguments)) for call in calls], ""
    except (ValueError, RecursionError):
        pass
    if not reply.calls and (re.search(r'\{\s*"calls"\s*:', text) or BARE_CALL.match(text) or MARKUP.match(text)):
        reply.objection = f"That is not a valid call. Reply with JSON alone, in the form {FORM}"


def _calls_in(value: Any) -> list[_Written]:
    if isinstance(value, dict) and "calls" in value:
        return msgspec.convert(value, _Calls).calls
    listed = value if isinstance(value, list) else [value]
    are_calls = all(isinstance(one, dict) and one.keys() == {"name", "arguments"} for one in listed)
    return msgspec.convert(listed, list[_Written]) if are_calls else []


def is_stray_call(reply: Reply, tools: list[ToolSpec]) -> bool:
    """Whether a reply without calls holds one that the server failed to parse. It is never made."""
    text = reply.text.strip() or str(reply.opaque.get("reasoning_content") or reply.opaque.get("reasoning") or "")
    names = {tool.name for tool in tools}
    if bare := BARE_CALL.match(text):
        return bare[1] in names
    return any(
        not found.start() or not names.isdisjoint(re.findall(r"[\w-]+", text[found.end() : found.end() + 120]))
        for found in MARKUP.finditer(text)
    )
