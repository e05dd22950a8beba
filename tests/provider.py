"""The mock model, widened to any path and to the Responses API, and the pieces that its raw answers are made of."""

import json

from aiohttp import web
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import TypeAdapter

from hubspoke_agents.journal import Exchange
from hubspoke_agents.models import open_model
from hubspoke_agents.models.base import Model, Prompt
from hubspoke_bus.messages import ToolSpec
from mock_model import Http, MockModel, Request, history_fault

TOOLS = [
    ToolSpec("read", "Read a file.", {"type": "object", "properties": {"p": {"type": "string"}}}),
    ToolSpec("list_tables", "List them.", {}),
    ToolSpec("finish", "Answer.", {"type": "object", "properties": {"answer": {"type": "string"}}}),
]
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


class Provider(MockModel):
    """`answers(...)` are given in the order of the requests, and the last repeats."""

    def answers(self, *moves):
        self._queue = list(moves)

    def model(self, **settings):
        return open_model(Model(**{"name": "m", "base_url": self.url} | settings), "analyst")

    @property
    def sent(self):
        return self.requests[-1].body

    async def _start(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/{path:.*}", self._route)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _route(self, incoming):
        body = await incoming.json()
        if body["model"] in self.moves:
            return await self._complete(incoming)
        self.requests.append(request := Request(body, dict(incoming.headers), incoming.path_qs))
        if "messages" in body and (fault := history_fault(request.messages)):
            self.faults.append(fault)
        move = self._queue.pop(0) if len(self._queue) > 1 else self._queue[0]
        move = move(request) if callable(move) else move
        if hasattr(move, "__aiter__"):
            return await _trickle(incoming, move)
        return self._raw(incoming, move) if isinstance(move, Http) else self._reply(request, move)


async def _trickle(incoming, pieces):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(incoming)
    async for piece in pieces:
        await response.write(piece)
    return response


class Watcher:
    def __init__(self):
        self.pieces = []

    async def add(self, text):
        self.pieces.append(text)

    def restart(self):
        self.pieces.clear()

    @property
    def text(self):
        return "".join(self.pieces)


def prompt(*turns, task="Do it"):
    """Each turn is a reply and its results."""
    return Prompt("You help.", task, [Exchange(reply, list(results)) for reply, *results in turns], TOOLS)


def tool_call(id="a", name="read", arguments='{"p":"a"}', **more):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}, **more}


def whole(finish="stop", usage=USAGE, **message):
    return Http(200, {"choices": [{"message": message, "finish_reason": finish}], "usage": usage})


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def event(chunk):
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n"


def stream(*chunks, done=True):
    return Http(200, "".join(map(event, chunks)) + "data: [DONE]\n\n" * done, {"Content-Type": "text/event-stream"})


def either(finish="stop", usage=USAGE, **message):
    """The same message, plain or streamed as the request asks."""
    streamed = stream(delta(**message), delta(finish), {"choices": [], "usage": usage})
    return lambda request: streamed if request.body.get("stream") else whole(finish, usage, **message)


def error(status, message, **fields):
    return Http(status, {"error": {"message": message, **fields}})


def response(*output, status="completed"):
    """An answer of the Responses API, plain or streamed as the request asks."""
    usage = {"input_tokens": 100, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 40}}
    body = {"object": "response", "status": status, "error": None, "output": list(output), "usage": usage}
    events = [{"type": "response.created", "response": body | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(output):
        is_call = item["type"] == "function_call"
        text = item["arguments"] if is_call else item["content"][0]["text"] if item["type"] == "message" else ""
        kind = f"response.{'function_call_arguments' if is_call else 'output_text'}.delta"
        events += [{"type": "response.output_item.added", "output_index": index, "item": item}]
        events += [{"type": kind, "output_index": index, "delta": letter} for letter in text]
        events += [{"type": "response.output_item.done", "output_index": index, "item": item}]
    events += [{"type": f"response.{status}", "response": body}]
    return lambda request: stream(*events, done=False) if request.body.get("stream") else Http(200, body)


def message_item(text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content, **more}


def call_item(name="read", arguments='{"p":"a"}'):
    return {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": name, "arguments": arguments}


THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
_ADAPTERS = {}


def as_the_sdk_reads(body):
    """What is left of a request after the `openai` package's own types have checked it."""
    kind = ResponseCreateParamsBase if "input" in body else CompletionCreateParamsBase
    if kind not in _ADAPTERS:
        _ADAPTERS[kind] = TypeAdapter(kind)
    return _listed(_ADAPTERS[kind].validate_python(body))


def _listed(value):
    """Pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: _listed(item) for key, item in value.items()}
    return [_listed(item) for item in value] if hasattr(value, "__iter__") and not isinstance(value, str) else value
