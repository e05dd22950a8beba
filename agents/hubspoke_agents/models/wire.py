"""What the two APIs share: a request's fixed part, a history that any server accepts, and a reply being read."""

import json
import re
import secrets
from abc import ABC, abstractmethod
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from hubspoke_agents.models import json_tools
from hubspoke_agents.models.base import Model, Prompt, valid_arguments
from hubspoke_agents.models.dialect import Dialect
from hubspoke_agents.models.faults import Fault, fault_in
from hubspoke_agents.models.narration import Narrator, without_thinking
from hubspoke_agents.schema import to_text
from hubspoke_bus.messages import Call, Reply, ToolSpec, encode

T = TypeVar("T")
Json = dict[str, Any]

OUTPUT_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
MAX_OFFERS = 16


class TokenDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class Tokens(Struct):
    """Usage under the names of either API."""

    prompt_tokens: int | None = None
    input_tokens: int | None = None
    completion_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None
    input_tokens_details: TokenDetails | None = None
    prompt_cache_hit_tokens: int | None = None

    @property
    def read(self) -> int:
        return max(self.prompt_tokens or self.input_tokens or 0, 0)

    @property
    def written(self) -> int:
        """Some gateways count thinking in the total alone."""
        rest = (self.total_tokens or 0) - self.read if self.read else 0
        return max(self.completion_tokens or self.output_tokens or 0, rest, 0)

    @property
    def cache(self) -> tuple[int, int]:
        """The parts of `read` that came from the cache and that went into it."""
        details = self.prompt_tokens_details or self.input_tokens_details or TokenDetails()
        hit = min(details.cached_tokens or self.prompt_cache_hit_tokens or 0, self.read)
        return hit, min(details.cache_write_tokens or 0, self.read - hit)


class Reading(ABC):
    """One reply, put together from a whole body or from a stream's events."""

    def __init__(self, narrator: Narrator | None) -> None:
        self.narrator, self.tokens, self.ended = narrator, Tokens(), False

    @abstractmethod
    def take(self, data: bytes) -> None: ...

    @abstractmethod
    def assemble(self) -> Reply: ...

    def reply(self) -> Reply:
        if not self.ended:
            raise Fault("transient", "the reply broke off before its end")
        reply = self.assemble()
        reply.text = without_thinking(reply.text)
        return reply


class Wire(ABC):
    """One API, in one dialect."""

    path: str
    reading: type[Reading]

    def __init__(self, model: Model, dialect: Dialect, origin: str) -> None:
        self.dialect, self._model, self._origin = dialect, model, origin
        self._offers: dict[int, tuple[list[ToolSpec], str, Json]] = {}

    def request(self, prompt: Prompt, stream: bool) -> bytes:
        _, guide, fixed = self._offers.get(id(prompt.tools)) or self._prepare(prompt.tools)
        if self.dialect.json_tools:
            prompt = json_tools.as_text(prompt, guide)
        return encode(fixed | self.conversation(prompt, stream))

    def _prepare(self, tools: list[ToolSpec]) -> tuple[list[ToolSpec], str, Json]:
        """Encoded once for each offer. The entry holds the list, so that no other can take its id."""
        specs = [ToolSpec(t.name, t.description, {"type": "object", "properties": {}} | t.parameters) for t in tools]
        params = self._model.params | self._model.params.get("extra_body", {})
        cap = next((params[name] for name in OUTPUT_CAPS if name in params), None)
        params = {name: value for name, value in params.items() if name not in (*OUTPUT_CAPS, "extra_body")}
        fields = {"model": self._model.name} | self.settings(specs, params, cap)
        fixed = {k: Raw(encode(v)) for k, v in fields.items() if v not in (None, []) and k not in self.dialect.refused}
        if len(self._offers) >= MAX_OFFERS:
            self._offers.clear()
        self._offers[id(tools)] = tools, json_tools.guide(specs) if self.dialect.json_tools else "", fixed
        return self._offers[id(tools)]

    def sendable(self, reply: Reply, turn: int) -> tuple[Json, list[Call]]:
        """A reply's opaque fields and calls. Only the model that made them gets its own ids and fields back."""
        own = reply.origin == self._origin
        return reply.opaque if own else {}, [
            Call(
                call.id if own else f"c{turn:05}{index:03}",
                NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed",
                valid_arguments(call),
                call.opaque if own else {},
            )
            for index, call in enumerate(reply.calls)
        ]

    @abstractmethod
    def settings(self, tools: list[ToolSpec], params: Json, cap: int | None) -> Json: ...

    @abstractmethod
    def conversation(self, prompt: Prompt, stream: bool) -> Json: ...


def said(reply: Reply) -> str:
    """An assistant's message may not be empty."""
    return reply.text if reply.text.strip() else "(empty)"


def mend_calls(calls: list[Call]) -> None:
    """Give each an id of its own, in the one form that every server takes, and arguments if it has none."""
    seen = {""}
    for call in calls:
        if call.id in seen:
            call.id = secrets.token_hex(5)[:9]
        seen.add(call.id)
        if call.arguments.strip() in ("", "null"):
            call.arguments = "{}"


def text_of(content: Any) -> str:
    """Text comes as a string or as typed parts, among which may be thinking."""
    if isinstance(content, list):
        return "".join(map(text_of, content))
    if isinstance(content, dict):
        is_text = content.get("type", "text") in ("text", "output_text", "refusal")
        return text_of(content.get("text") or content.get("refusal")) if is_text else ""
    return "" if content is None else to_text(content)


def decode(data: bytes, kind: type[T]) -> T:
    try:
        try:
            return msgspec.json.decode(data, type=kind, strict=False)
        except ValueError:  # half a character, which the standard library lets through
            whole = json.dumps(json.loads(data.decode("utf-8-sig", "replace"), strict=False), ensure_ascii=False)
            return msgspec.json.decode(to_text(whole), type=kind, strict=False)
    except (ValueError, RecursionError) as error:
        if data.lstrip().startswith(b"<"):
            raise Fault("model", "it sent a web page") from None
        raise fault_in(data) if b'"error"' in data else Fault("transient", f"an unreadable reply ({error})") from None
