"""Chat Completions through the SDK's cheapest public call: bytes in, bytes out."""

from typing import Any

import msgspec
import openai
from msgspec import Struct

from hubspoke_agents.models.base import Model, ModelError, Prompt, TextSink
from hubspoke_agents.models.endpoint import api_key, base_url
from hubspoke_agents.models.http import LeanClient
from hubspoke_agents.schema import Refusal, parse_object
from hubspoke_bus.messages import Call, Reply, encode


class _Function(Struct):
    name: str
    arguments: str = "{}"


class _ToolCall(Struct):
    id: str
    function: _Function


class _Message(Struct):
    content: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0


class _Completion(Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class ChatModel:
    def __init__(self, model: Model, role: str) -> None:
        url, key = base_url(model), api_key(model)
        self.label = f"{model.name} at {url}"
        self._model, self._role, self._url = model, role, f"{url}/chat/completions"
        self._client = openai.AsyncOpenAI(base_url=url, api_key=key or "none", http_client=LeanClient(url))
        self._options: Any = {"headers": {"Content-Type": "application/json"}}

    async def complete(self, prompt: Prompt, sink: TextSink | None) -> Reply:
        tools = [{"type": "function", "function": tool} for tool in prompt.tools]
        body = encode({"model": self._model.name, "messages": _messages(prompt), "tools": tools, **self._model.params})
        try:
            raw = await self._client.post(self._url, cast_to=bytes, content=body, options=self._options)
            completion = msgspec.json.decode(raw, type=_Completion)
        except (openai.APIError, ValueError) as error:
            raise ModelError(f"The model of {self._role} ({self.label}) failed: {error}") from None
        choice, usage = completion.choices[0], completion.usage or _Usage()
        calls = [Call(c.id, c.function.name, c.function.arguments or "{}") for c in choice.message.tool_calls or ()]
        used = self._model.usage(usage.prompt_tokens, usage.completion_tokens)
        return Reply(choice.message.content or "", calls, choice.finish_reason == "length", used)


def _messages(prompt: Prompt) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": prompt.system},
        {"role": "user", "content": prompt.task},
    ]
    for exchange in prompt.exchanges:
        reply = exchange.reply
        if not reply.calls:
            messages.append({"role": "assistant", "content": reply.text or "(empty)"})
            messages.append({"role": "user", "content": exchange.results[0]})
            continue
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _sendable(call)}}
            for call in reply.calls
        ]
        messages.append({"role": "assistant", "content": reply.text or None, "tool_calls": calls})
        messages += [
            {"role": "tool", "tool_call_id": call.id, "content": result}
            for call, result in zip(reply.calls, exchange.results, strict=True)
        ]
    return messages


def _sendable(call: Call) -> str:
    """Servers parse old calls again, so one bad string would fail every later request."""
    try:
        if call.refusal:
            parse_object(call.arguments)
    except Refusal:
        return "{}"
    return call.arguments
