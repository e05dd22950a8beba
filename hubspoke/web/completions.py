"""The team as a model: OpenAI's Chat Completions, plain and streamed."""

import asyncio
import contextlib
import secrets
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from hubspoke.client import Client
from hubspoke.errand import PULSE_SECONDS, Detail, Happening, errand
from hubspoke.results import Result
from hubspoke.web.api import read_body
from hubspoke.web.chat import Chat, Typist, caveat
from hubspoke.web.guard import TASK_FAILED, error_body, problem
from hubspoke_bus.errors import HubspokeError, Unavailable
from hubspoke_bus.messages import Usage, encode
from hubspoke_bus.tap import LiveText

MODEL = "hubspoke"
REMEMBERED = 1000  # requests whose callers hung up
GAVE_UP = "The first try lost its connection, which cancelled its task. Raise the client's timeout, or stream."


class NoAnswer(Exception):
    """With a message and a code."""


class Completions:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._model = {"id": MODEL, "object": "model", "created": int(time.time()), "owned_by": MODEL}
        self._dropped: deque[int] = deque(maxlen=REMEMBERED)

    def routes(self) -> list[Route]:
        return [
            Route("/models", lambda request: JSONResponse({"object": "list", "data": [self._model]})),
            Route("/models/{name:path}", self.model),
            Route("/chat/completions", self.complete, methods=["POST"]),
        ]

    async def model(self, request: Request) -> Response:
        if request.path_params["name"] == MODEL:
            return JSONResponse(self._model)
        return problem(404, f"The only model here is {MODEL}.", "model_not_found")

    async def complete(self, request: Request) -> Response:
        chat, digest = await read_body(request, Chat), hash(await request.body())
        if request.headers.get("x-stainless-retry-count", "0") != "0" and digest in self._dropped:
            return problem(TASK_FAILED, GAVE_UP, "task_cancelled")  # it would only time out again
        if (running := self._client.home.launcher()) and running.mode == "read":
            raise Unavailable("No team is running. Start one with `hubspoke up`.")
        return Completion(self._client, chat, lambda: self._dropped.append(digest))


class Completion(Response):
    """One request's task. It lasts only as long as the connection."""

    def __init__(self, client: Client, chat: Chat, dropped: Callable[[], None]) -> None:
        self._client, self._chat, self._dropped = client, chat, dropped
        self._task, self._typist = secrets.token_hex(8), Typist()
        self._head = {"id": f"chatcmpl-{self._task}", "created": int(time.time()), "model": chat.model or MODEL}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answering, hung_up = asyncio.create_task(self._answer(scope, receive, send)), asyncio.create_task(_end(receive))
        try:
            await asyncio.wait([answering, hung_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hung_up.cancel()
            if answering.cancel():
                self._dropped()
            await asyncio.wait([answering])
        if not answering.cancelled():
            answering.result()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        chat, (instruction, texts) = self._chat, self._chat.task()
        detail: Detail = "text" if chat.stream and not chat.response_format else "result"
        work = errand(self._client, instruction, detail, id=self._task, files=chat.files(), texts=texts)
        async with contextlib.aclosing(work) as happenings:
            await anext(happenings)  # a task that is refused still gets its status code
            if chat.stream:
                headers = {"X-Accel-Buffering": "no"}
                await StreamingResponse(self._stream(happenings), 200, headers, "text/event-stream").stream_response(
                    send
                )
            else:
                (result,) = [one async for one in happenings if isinstance(one, Result)]
                await self._whole(result)(scope, receive, send)

    def _whole(self, result: Result) -> Response:
        try:
            message = {"role": "assistant", "content": self._content(result), "refusal": None}
        except NoAnswer as failure:
            return problem(TASK_FAILED, *failure.args)
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(result)}
        body = {"object": "chat.completion", "choices": [choice], "usage": _usage(result.usage)}
        return Response(encode(self._head | body | self._facts(result)), media_type="application/json")

    async def _stream(self, happenings: AsyncGenerator[Happening, None]) -> AsyncGenerator[bytes, None]:
        yield self._delta({"role": "assistant", "content": ""})
        last_sent = time.monotonic()
        try:
            async for happening in happenings:
                now = time.monotonic()
                if isinstance(happening, Result):
                    yield b"".join(self._ending(happening))
                elif isinstance(happening, LiveText) and (text := self._typist.add(happening.message, now)):
                    last_sent = now
                    yield self._delta({"content": text})
                elif not happening or now - last_sent >= PULSE_SECONDS:
                    last_sent = now
                    yield b": working\n\n"
        except NoAnswer as failure:
            yield _event(error_body(TASK_FAILED, *failure.args))
        except HubspokeError as error:
            yield _event(error_body(503, str(error)))

    def _ending(self, result: Result) -> Iterator[bytes]:
        if rest := self._typist.finish(self._content(result)):
            yield self._delta({"content": rest})
        yield self._delta({}, _finish_reason(result), **self._facts(result))
        if self._chat.stream_options and self._chat.stream_options.include_usage:
            yield self._chunk(choices=[], usage=_usage(result.usage))
        yield b"data: [DONE]\n\n"

    def _delta(self, delta: dict[str, str], finish_reason: str | None = None, **more: object) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}], **more)

    def _chunk(self, **fields: object) -> bytes:
        return _event(self._head | {"object": "chat.completion.chunk"} | fields)

    def _content(self, result: Result) -> str:
        if result.status in ("failed", "cancelled"):
            raise NoAnswer(f"Task {result.task} {result.status}: {result.reason}", f"task_{result.status}")
        if not (wanted := self._chat.response_format):
            return result.answer + caveat(result)
        try:
            return wanted.checked(result.answer)
        except (ValueError, RecursionError) as error:
            advice = result.reason or "Give the supervisor an output_type, so that it must correct such an answer."
            message = f"Task {result.task} did not answer in JSON that fits: {error}. {advice}"
            raise NoAnswer(message, "invalid_answer") from None

    def _facts(self, result: Result) -> dict[str, Any]:
        names = ("task", "status", "reason", "citations", "unverified", "files")
        facts = {name: getattr(result, name) for name in names}
        return {"hubspoke": facts | {"cost_usd": result.usage.cost_usd, "revised": self._typist.revised}}


async def _end(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _event(value: object) -> bytes:
    return b"data: " + encode(value) + b"\n\n"


def _finish_reason(result: Result) -> str:
    return "stop" if result.status == "done" else "length"


def _usage(usage: Usage) -> dict[str, object]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
