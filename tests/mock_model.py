"""A strict Chat Completions server on loopback. It answers 400 to any history that a picky provider would refuse.

`mock.on(name, *moves)` scripts the model of that name: turn n of every conversation gets the nth move, and the last
move repeats. A move is text, a call, a list of calls, an `Http` answer, or a function of the request that gives one.
"""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Call:
    name: str
    arguments: str


def call(tool, /, **arguments):
    return Call(tool, json.dumps(arguments))


@dataclass
class Http:
    """A raw answer. A body of None drops the connection."""

    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    body: dict
    headers: dict
    path: str
    answered: bool = False
    dropped: bool = False  # the caller hung up first

    @property
    def model(self):
        return self.body["model"]

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def task(self):
        return self.messages[1]["content"]

    @property
    def turn(self):
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def results(self):
        """What followed the model's last reply."""
        last = max((n for n, message in enumerate(self.messages) if message["role"] == "assistant"), default=1)
        return [message["content"] for message in self.messages[last + 1 :]]

    @property
    def tools(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", [])]


class Gate:
    """A move that is held back until `open()`."""

    def __init__(self, move=""):
        self.move, self.reached, self._open = move, 0, threading.Event()

    def open(self):
        self._open.set()

    async def __call__(self, request):
        self.reached += 1
        while not self._open.is_set():
            await asyncio.sleep(0.01)
        return self.move


def echo(request):
    return "\n".join(request.results)


def history_fault(messages):
    if [message["role"] for message in messages[:2]] != ["system", "user"]:
        return "must start with one system and one user message"
    open_calls, previous = [], "user"
    for message in messages[2:]:
        role = message["role"]
        if role == "tool" and open_calls and message["tool_call_id"] == open_calls[0]:
            open_calls.pop(0)
        elif role == "tool" or open_calls:
            return "each tool call needs exactly one result"
        elif role == "system" or (role == "user") != (previous == "assistant"):
            return f"unexpected role {role} after {previous}"
        if not (message.get("content") or message.get("tool_calls") or role == "tool"):
            return "empty message"
        for made in message.get("tool_calls", []):
            if not _is_object(made["function"]["arguments"]) or not made["id"] or made["id"] in open_calls:
                return "a call needs its own id, and a JSON object as arguments"
            open_calls.append(made["id"])
        previous = role
    return "the history must end with results" if open_calls or previous == "assistant" else None


def _is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


class MockModel:
    def __init__(self):
        self.reset()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._run(self._start())

    def reset(self):
        self.moves, self.requests, self.faults = {}, [], []
        self.usage = {"prompt_tokens": 100, "completion_tokens": 10}

    def on(self, model, *moves):
        self.moves[model] = moves

    def seen(self, model):
        return [request for request in self.requests if request.model == model]

    def close(self):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/chat/completions", self._complete)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _complete(self, incoming):
        request = Request(await incoming.json(), dict(incoming.headers), incoming.path)
        self.requests.append(request)
        moves = self.moves.get(request.model)
        if fault := history_fault(request.messages) or (not moves and f"no moves for {request.model}"):
            self.faults.append(fault)
            return web.json_response({"error": {"message": fault}}, status=400)
        move = moves[min(request.turn, len(moves) - 1)]
        try:
            while callable(move):
                move = move(request)
                move = await move if inspect.isawaitable(move) else move
        except asyncio.CancelledError:
            request.dropped = True
            raise
        request.answered = True
        return self._raw(incoming, move) if isinstance(move, Http) else self._reply(request, move)

    def _raw(self, incoming, move):
        if move.body is None:
            incoming.transport.abort()
        body = move.body if isinstance(move.body, str | bytes) else json.dumps(move.body)
        return web.Response(status=move.status, body=body, headers={"Content-Type": "application/json"} | move.headers)

    def _reply(self, request, move):
        text = move if isinstance(move, str) else None
        calls = [
            {"id": f"call{request.turn:03}{n:02}", "type": "function", "function": vars(one)}
            for n, one in enumerate([] if text is not None else move if isinstance(move, list) else [move])
        ]
        finish = "tool_calls" if calls else "stop"
        if not request.body.get("stream"):
            message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
            return web.json_response({"choices": [{"message": message, "finish_reason": finish}], "usage": self.usage})
        deltas = [{"content": text[start : start + 8]} for start in range(0, len(text or ""), 8)]
        deltas += [{"tool_calls": [{"index": n, **one}]} for n, one in enumerate(calls)]
        chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
        chunks += [{"choices": [{"delta": {}, "finish_reason": finish}]}, {"choices": [], "usage": self.usage}]
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        return web.Response(text=events, content_type="text/event-stream")
