"""The Chat Completions API. A whole message is read as a stream of one delta."""

import itertools
from typing import Any

from msgspec import Struct

from hubspoke_agents.models import json_tools
from hubspoke_agents.models.base import Prompt
from hubspoke_agents.models.dialect import REASONING
from hubspoke_agents.models.faults import fault_in
from hubspoke_agents.models.narration import Narrator
from hubspoke_agents.models.wire import Json, Reading, Tokens, Wire, decode, said, text_of
from hubspoke_agents.schema import Refusal, parse_object, to_text
from hubspoke_bus.messages import Call, Reply, ToolSpec

CUT_OFF = {"length", "max_tokens", "model_length", "content_filter"}
FAILED = {"error", "abort", "insufficient_system_resource"}
NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # Gemini's own stand-in


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _CallDelta(Struct):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _Delta(Struct):
    content: Any = None
    refusal: str | None = None
    tool_calls: list[_CallDelta] | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_details: Any = None
    extra_content: Any = None


class _Choice(Struct):
    message: _Delta | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: Tokens | None = None
    error: Any = None
    message: Any = None  # of an error that has no envelope
    detail: Any = None


class _GrowingCall(Struct):
    id: str = ""
    name: str = ""
    pieces: list[str] = []
    opaque: Json = {}

    def is_followed_by(self, call_id: str, name: str, piece: str) -> bool:
        """Neither ids nor indexes can be relied on to tell one call from the next."""
        if not (name and self.name):
            return False
        if name != self.name or (call_id and call_id != self.id):
            return True
        try:
            looks_whole = piece.startswith("{") and self.pieces and self.pieces[-1].rstrip().endswith("}")
            return bool(looks_whole) and parse_object("".join(self.pieces)) is not None
        except Refusal:
            return False


class CompletionReading(Reading):
    def __init__(self, narrator: Narrator | None) -> None:
        super().__init__(narrator)
        self._texts: list[str] = []
        self._calls: list[_GrowingCall] = []
        self._known: dict[int | str | None, _GrowingCall] = {}  # by index and by id
        self._reasoning: dict[str, list[Any]] = {}
        self._cut_off = False

    def take(self, data: bytes) -> None:
        chunk = decode(data, _Chunk)
        choice = chunk.choices[0] if chunk.choices else _Choice()
        reason = (choice.finish_reason or "").lower()
        if chunk.error or choice.error or reason in FAILED or (not chunk.choices and (chunk.message or chunk.detail)):
            raise fault_in(data if reason not in FAILED or chunk.error or choice.error else b"it gave up in mid-reply")
        if chunk.usage and (chunk.usage.read or chunk.usage.written):
            self.tokens = chunk.usage  # a running total, if it comes more than once
        self._cut_off |= reason in CUT_OFF
        self.ended |= bool(reason or (choice.message and not choice.delta))
        if delta := choice.delta or choice.message:
            self._add(delta, whole=not choice.delta)

    def _add(self, delta: _Delta, whole: bool) -> None:
        if text := text_of(delta.content or delta.refusal):
            self._texts.append(text)
            if self.narrator:
                self.narrator.text(text)
        for field in REASONING:
            if (value := getattr(delta, field)) is not None:
                self._reasoning.setdefault(field, []).append(value)
        for part in delta.tool_calls or ():
            self._add_to_call(part, whole)

    def _add_to_call(self, part: _CallDelta, whole: bool) -> None:
        function, call_id = part.function or _Function(), str(part.id or "")
        name, piece = function.name or "", "" if function.arguments is None else to_text(function.arguments)
        call = None if whole else self._continued(part.index, call_id, name)
        if call is None or call.is_followed_by(call_id, name, piece):
            self._calls.append(call := _GrowingCall())
        call.id, call.name = call.id or call_id, call.name or name
        self._known[part.index] = self._known[call.id] = call
        if part.extra_content:
            call.opaque["extra_content"] = call.opaque.get("extra_content", {}) | part.extra_content
        if piece:
            call.pieces.append(piece)
            if self.narrator:
                self.narrator.arguments(call, call.name, piece)

    def _continued(self, index: int | None, call_id: str, name: str) -> _GrowingCall | None:
        last = self._calls[-1] if self._calls else None
        call = last if index is None else self._known.get(index)
        if call_id and not name and not (call and call.id == call_id):
            return self._known.get(call_id, call)
        return call or (None if name else last)

    def assemble(self) -> Reply:
        calls = [Call(call.id, call.name, "".join(call.pieces), call.opaque) for call in self._calls]
        opaque = {field: _joined(pieces) for field, pieces in self._reasoning.items()}
        return Reply("".join(self._texts), calls, self._cut_off, opaque=opaque)


def _joined(pieces: list[Any]) -> Any:
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if len(pieces) == 1 or not all(isinstance(piece, list) for piece in pieces):
        return pieces[-1]
    details = [detail for piece in pieces for detail in piece if isinstance(detail, dict)]
    # Text and summaries come in fragments. Anything else, such as a signature, is whole.
    runs = itertools.groupby(details, lambda one: id(one) if "data" in one else (one.get("type"), one.get("index")))
    return [_merged(list(run)) for _, run in runs]


def _merged(fragments: list[Json]) -> Json:
    merged = {key: value for one in fragments for key, value in one.items() if value not in (None, "")}
    return merged | {k: "".join(text_of(one.get(k)) for one in fragments) for k in ("text", "summary") if k in merged}


class Completions(Wire):
    path = "/chat/completions"
    reading = CompletionReading

    def settings(self, tools: list[ToolSpec], params: Json, cap: int | None) -> Json:
        offer: Json = {"tools": [{"type": "function", "function": tool} for tool in tools]}
        if self.dialect.json_tools:
            offer = {"response_format": {"type": "json_schema", "json_schema": json_tools.response_format(tools)}}
        return offer | {self.dialect.output_cap: cap} | params

    def conversation(self, prompt: Prompt, stream: bool) -> Json:
        messages: list[Json] = [{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.task}]
        for turn, exchange in enumerate(prompt.exchanges):
            opaque, calls = self.sendable(exchange.reply, turn)
            message = {"role": "assistant", **self._echo(opaque)}
            if calls:
                message |= {"content": exchange.reply.text.strip() or None, "tool_calls": list(map(self._call, calls))}
                pairs = zip(calls, exchange.results, strict=True)
                results = [{"role": "tool", "tool_call_id": call.id, "content": result} for call, result in pairs]
            else:
                message["content"] = said(exchange.reply)
                results = [{"role": "user", "content": exchange.results[0]}]
            self._meet_demands(message)
            messages += [message, *results]
        if not stream:
            return {"messages": messages}
        with_usage = {} if "stream_options" in self.dialect.refused else {"stream_options": {"include_usage": True}}
        return {"messages": messages, "stream": True, **with_usage}

    def _call(self, call: Call) -> Json:
        function = {"name": call.name, "arguments": call.arguments}
        return {"id": call.id, "type": "function", "function": function, **self._echo(call.opaque)}

    def _echo(self, opaque: Json) -> Json:
        return {name: value for name, value in opaque.items() if name in REASONING and name not in self.dialect.refused}

    def _meet_demands(self, message: Json) -> None:
        if "reasoning_content" in self.dialect.demanded:
            message["reasoning_content"] = message.get("reasoning_content") or " "
        if "thought_signature" in self.dialect.demanded and "tool_calls" in message:
            message["tool_calls"][0].setdefault("extra_content", NO_SIGNATURE)
