"""A cheap, stateless stand-in for /v1/chat/completions that favours no framework.

A request that offers a worker as a tool is a supervisor's. In `relay` it uses references and forwarding if the tools
offer them, and otherwise retypes. GET /stats reads the counters; POST /reset clears them and sets the latency.
"""

import asyncio
import re
import socket
import time
from collections import Counter

import jobs
import msgspec
import uvloop
from aiohttp import web

TASK = re.compile(rb"\[bench shape=(\w+) id=(\w+) steps=(\d+)\]")
SUBTASK = re.compile(rb"\[sub shape=(\w+) id=(\w+) k=(\d+) steps=(\d+)\]")
RESULT = re.compile(rb"\[result id=\w+ k=(\d+)\]")
BRIEF = "Work on this part of the quarterly market review and report the findings, the figures and any open questions."
encode = msgspec.json.encode


class Function(msgspec.Struct):
    name: str
    parameters: dict = {}


class Tool(msgspec.Struct):
    function: Function


class Request(msgspec.Struct):
    messages: msgspec.Raw
    model: str
    tools: list[Tool] | None = None
    stream: bool | None = False


def call(number, name, /, **arguments):
    function = {"name": name, "arguments": encode(arguments).decode()}
    return {"id": f"call{number:05}", "type": "function", "function": function}


def work(messages):
    shape, task, number, steps = (part.decode() for part in SUBTASK.search(messages).groups())
    if (ticks := messages.count(b'"tool_call_id"')) < int(steps):
        return [call(ticks, "tick", number=ticks)]
    if shape == "relay" and int(number) and jobs.result_text(shape, task, int(number) - 1).encode() not in messages:
        return "The earlier result did not arrive whole."
    return jobs.result_text(shape, task, number)


def supervise(messages, tools):
    shape, task, steps = (part.decode() for part in TASK.search(messages).groups())
    done, wanted = len(set(RESULT.findall(messages))), jobs.DELEGATIONS[shape]

    def delegate(number, text="", **more):
        worker = list(jobs.WORKERS)[number % len(jobs.WORKERS)]
        brief = f"[sub shape={shape} id={task} k={number} steps={steps}] {BRIEF} {text}"
        return call(number, worker, **{tools[worker]["required"][0]: brief}, **more)

    if shape == "relay" and "inputs" in tools["writer"]["properties"]:
        if done:
            return [call(wanted, "finish", forward=f"step{wanted - 1}")]
        return [delegate(n, id=f"step{n}", inputs=[f"step{n - 1}"][:n]) for n in range(wanted)]
    if done >= wanted:
        return jobs.answer_text(shape, task)
    if messages.count(b'"tool_call_id"') > done:  # a delegation came back without its result: stop, never loop
        return "A result is missing."
    if shape == "relay" and done:
        return [delegate(done, jobs.result_text(shape, task, done - 1))]
    return [delegate(number) for number in range(done, wanted if shape == "fan" else done + 1)]


class Stub:
    def __init__(self):
        self.counts, self.latency = Counter(), 0

    async def reset(self, request):
        self.counts, self.latency = Counter(), (await request.json())["latency_ms"] / 1000
        return web.json_response({})

    async def stats(self, request):
        return web.json_response(self.counts)

    async def complete(self, incoming):
        body = await incoming.read()
        request = msgspec.json.decode(body, type=Request)
        tools = {tool.function.name: tool.function.parameters for tool in request.tools or ()}
        said = supervise(bytes(request.messages), tools) if "writer" in tools else work(bytes(request.messages))
        text, calls = (said, []) if isinstance(said, str) else (None, said)
        read, written = len(body) // 4, len(text or encode(calls)) // 4
        self.counts.update(calls=1, tokens=read + written, results=bool(text and "writer" not in tools))
        if self.latency:
            await asyncio.sleep(self.latency)
        head = {"id": f"chatcmpl-{time.time_ns()}", "created": int(time.time()), "model": request.model}
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        finish = "tool_calls" if calls else "stop"
        if request.stream:
            return web.Response(body=_events(head, text or "", calls, finish, usage), content_type="text/event-stream")
        message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        completion = head | {"object": "chat.completion", "choices": choices, "usage": usage}
        return web.Response(body=encode(completion), content_type="application/json")


def _events(head, text, calls, finish, usage):
    deltas = [{"tool_calls": [{"index": index, **made}]} for index, made in enumerate(calls)]
    deltas += [{"content": text[start : start + 16]} for start in range(0, len(text), 16)]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}, {"choices": [], "usage": usage}]
    return b"".join(b"data: %s\n\n" % encode(head | chunk) for chunk in chunks) + b"data: [DONE]\n\n"


if __name__ == "__main__":
    stub, app = Stub(), web.Application(client_max_size=64 << 20)
    app.add_routes(
        [web.post("/v1/chat/completions", stub.complete), web.get("/stats", stub.stats), web.post("/reset", stub.reset)]
    )
    listener = socket.create_server(("127.0.0.1", 0), backlog=8192)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    web.run_app(
        app,
        sock=listener,
        backlog=8192,
        access_log=None,
        loop=uvloop.new_event_loop(),
        print=lambda _: print(url, flush=True),
    )
