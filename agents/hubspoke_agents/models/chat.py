"""A model behind an OpenAI-compatible server: ask, and on a fault adapt, shrink, wait or give up."""

import asyncio
import contextlib
import logging
import sys
import time

from msgspec.structs import replace

from hubspoke_agents.models import json_tools, window
from hubspoke_agents.models.base import CHARS_PER_TOKEN, Model, ModelError, Prompt, TextSink
from hubspoke_agents.models.completions import Completions
from hubspoke_agents.models.dialect import Dialect
from hubspoke_agents.models.endpoint import key_variable
from hubspoke_agents.models.faults import Fault, Kind, Patience
from hubspoke_agents.models.line import Line
from hubspoke_agents.models.narration import Narrator
from hubspoke_agents.models.responses import Responses
from hubspoke_agents.models.wire import Tokens, Wire, mend_calls
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Reply, Usage, encode

log = logging.getLogger("hubspoke")

OURS_TO_SEND = {"model", "messages", "input", "tools", "stream", "stream_options"}
BYTES_PER_WINDOW_TOKEN = 3  # fewer than prose has, which leaves room for the reply
AFTER_OVERFLOW = 0.7
LEAST_ROOM = 4000  # for the history, unless the server refuses even that
REMEMBER_SECONDS = 600
SLIP = "The server could not read your reply. Send it again, with valid JSON that fits the tool's arguments."
PROBLEMS: dict[Kind, tuple[str, str]] = {
    "unreachable": ("cannot be reached", "Start the server, or correct its URL."),
    "key": ("refused the key", "{key}"),
    "quota": ("has no quota left", "Add credit, wait for the quota to renew, or use another model."),
    "model": ("was not found", "Check the model's name, and the URL, which usually ends in /v1."),
    "transient": ("keeps failing", "Check the server, and try again."),
    "refused": ("refused the request", "Check the model's params, api and tool_mode."),
    "overflow": (
        "has too small a context window for this instruction with its inputs and tools",
        "Shorten it, attach long text as a file, or use a model with a larger window.",
    ),
}


class ChatModel:
    def __init__(self, model: Model, role: str) -> None:
        if not model.name:
            raise ConfigError(f"The model of {role} has no name. Give it the one that its server knows.")
        if taken := OURS_TO_SEND & model.params.keys():
            raise ConfigError(f"Hubspoke sets `{min(taken)}` itself. Remove it from the params of {model.name}.")
        self._model, self._role, self._line = model, role, Line(model)
        self.label = f"{model.name} at {self._line.address}"
        self._wire = self._wire_for(Dialect(model.api == "responses", model.tool_mode == "json"))
        self._turnstile = asyncio.Semaphore(model.max_concurrent) if model.max_concurrent else contextlib.nullcontext()
        self._window = model.context_window * BYTES_PER_WINDOW_TOKEN if model.context_window else sys.maxsize
        self._fitted, self._fitted_until = 0, 0.0  # the size that last got past an overflow
        self._has_answered = False
        self._warned: set[str] = set()

    async def complete(self, prompt: Prompt, sink: TextSink | None) -> Reply:
        async with self._turnstile:  # held while waiting too, so that a busy server gets no more callers
            patience, room = Patience(), None
            while True:
                prompt.may_send()
                wire = self._wire
                request, sent = self._request(wire, prompt, bool(sink), room)
                try:
                    reply = await self._attempt(wire, request, prompt, sink)
                except Fault as fault:
                    if fault.kind == "overflow":
                        room = self._less_room(fault, prompt, sent)
                    elif not (self._adapt(fault, wire, request) or await self._wait(fault, patience)):
                        return self._give_up(fault, request)
                    continue
                if room is not None:
                    self._fitted = len(request) + max(room - sum(map(window.size, sent.exchanges)), 0)
                    self._fitted_until = time.monotonic() + REMEMBER_SECONDS
                return reply

    def _request(self, wire: Wire, prompt: Prompt, stream: bool, room: int | None) -> tuple[bytes, Prompt]:
        if room is None:
            request = wire.request(prompt, stream)
            limit = self._fitted if time.monotonic() < self._fitted_until else self._window
            if len(request) <= limit:
                return request, prompt
            room = max(limit - len(wire.request(replace(prompt, exchanges=[]), stream)), LEAST_ROOM)
        prompt = replace(prompt, exchanges=window.fit(prompt.exchanges, room))
        return wire.request(prompt, stream), prompt

    async def _attempt(self, wire: Wire, request: bytes, prompt: Prompt, sink: TextSink | None) -> Reply:
        reading = wire.reading(Narrator(sink, wire.dialect.json_tools) if sink else None)
        await self._line.ask(wire.path, request, reading)
        reply = reading.reply()
        self._has_answered = True
        reply.origin, reply.usage = self.label, self._usage(reading.tokens, request, reply)
        if wire.dialect.json_tools and not reply.calls:
            json_tools.read_calls(reply)
        elif not reply.calls and json_tools.is_stray_call(reply, prompt.tools):
            reply.objection = json_tools.AS_TEXT
        mend_calls(reply.calls)
        return reply

    def _usage(self, tokens: Tokens, request: bytes, reply: Reply) -> Usage:
        read, written, guess = tokens.read, tokens.written, len(request) // CHARS_PER_TOKEN
        if not (read and written):
            written = written or len(encode([reply.text, reply.opaque, reply.calls])) // CHARS_PER_TOKEN
            return self._model.usage(read or guess, written, *tokens.cache, estimated=True)
        if guess > 2000 and read < guess * 0.55 and b'"encrypted_content"' not in request:
            self._warn(
                "read far less than it was sent, so its server may be dropping a part of long prompts. "
                "Raise the server's context length (OLLAMA_CONTEXT_LENGTH), and set context_window to match."
            )
        return self._model.usage(read, written, *tokens.cache)

    def _less_room(self, fault: Fault, prompt: Prompt, sent: Prompt) -> int:
        size = sum(map(window.size, sent.exchanges))
        room = int(size * AFTER_OVERFLOW)
        if sum(map(window.size, window.fit(prompt.exchanges, room))) >= size:
            raise self._error(fault) from None
        return room

    def _adapt(self, fault: Fault, wire: Wire, request: bytes) -> bool:
        """Other requests may have taught us the same, or more, since this one was sent."""
        if wire.dialect.after(fault, self._model, request) == wire.dialect:
            return False
        if (dialect := self._wire.dialect.after(fault, self._model, request)) != self._wire.dialect:
            log.info("%s is asked another way from now on, as it said: %s", self.label, self._quoted(fault))
            self._wire = self._wire_for(dialect)
        return True

    async def _wait(self, fault: Fault, patience: Patience) -> bool:
        if fault.kind == "busy":
            self._warn("limits our rate, so calls wait their turn. max_concurrent makes fewer at once.")
        return await patience.wait_out(fault, self._has_answered)

    def _give_up(self, fault: Fault, request: bytes) -> Reply:
        """A slip is the model's, so the model hears of it."""
        if fault.kind == "slip":
            return Reply(objection=SLIP, usage=self._usage(Tokens(), request, Reply()))
        raise self._error(fault) from None

    def _error(self, fault: Fault) -> ModelError:
        problem, advice = PROBLEMS[fault.kind]
        variable = "the key of its client" if self._model.client else key_variable(self._model)
        key = f"Check {variable}." if variable else "None was sent: name its variable in the model's api_key_env."
        return ModelError(
            f"The model of {self._role} ({self.label}) {problem}. {advice.format(key=key)} ({self._quoted(fault)})"
        )

    def _quoted(self, fault: Fault) -> str:
        text = self._line.without_secrets(fault.said[:100_000])
        return " ".join("".join(char if char.isprintable() else " " for char in text[:400]).split())

    def _warn(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            log.warning("The model of %s (%s) %s", self._role, self.label, problem)

    def _wire_for(self, dialect: Dialect) -> Wire:
        return (Responses if dialect.responses else Completions)(self._model, dialect, self.label)
