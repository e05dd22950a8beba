"""The connection to one endpoint, through the SDK's cheapest public call: bytes in, bytes out, no retries."""

import base64
import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import httpx2
import msgspec
import openai

from hubspoke_agents.models import endpoint
from hubspoke_agents.models.base import Model
from hubspoke_agents.models.faults import Fault, fault_in
from hubspoke_agents.models.http import LeanClient
from hubspoke_agents.models.wire import Reading
from hubspoke_agents.tools.functions import load
from hubspoke_bus.errors import ConfigError

HEADERS = {"Content-Type": "application/json", "User-Agent": "hubspoke"}
NO_KEY = "none"  # the SDK insists on one
NO_SECRET = re.compile(r"accept|content-type|user-agent|x-stainless.*|api-version", re.IGNORECASE)
NOT_DATA = (b":", b"event:", b"id:", b"retry:")


class Line:
    def __init__(self, model: Model) -> None:
        self._headers: dict[str, str] = {}
        self._is_users = bool(model.client)
        if self._is_users:
            self._client = _users_client(model)
            self._url, self._prefix, self._query = httpx2.URL(str(self._client.base_url)), "", ""
        else:
            self._url = httpx2.URL(endpoint.base_url(model))
            prefix, mark, query = str(self._url.copy_with(userinfo=b"")).partition("?")
            self._prefix, self._query = prefix.rstrip("/"), mark + query
            self._client = self._lean_client(model)
        self.address = endpoint.shown(str(self._url))

    def _lean_client(self, model: Model) -> openai.AsyncOpenAI:
        """Its headers are chosen here, once: the SDK would send what OPENAI_ variables hold to any endpoint."""
        key, http = endpoint.api_key(model), LeanClient(self._prefix)
        client = openai.AsyncOpenAI(base_url=self._prefix, api_key=key or NO_KEY, http_client=http)
        headers = httpx2.Headers(HEADERS | ({"Authorization": f"Bearer {key}"} if key else {}))
        for name, value in client.default_headers.items() if endpoint.is_default(model) else ():
            if isinstance(value, str) and not name.startswith("X-Stainless"):
                headers[name] = value
        if self._url.userinfo:
            login = base64.b64encode(f"{self._url.username}:{self._url.password}".encode()).decode()
            headers["Authorization"] = f"Basic {login}"
        self._headers = http.own_headers = dict(headers)
        return client

    async def ask(self, path: str, request: bytes, reading: Reading) -> None:
        """Feed the answer to `reading`, or raise a Fault."""
        # Azure's client finds the deployment in the body, so it must be able to read that.
        body: Any = {"body": msgspec.json.decode(request)} if self._is_users else {"content": request}
        try:
            response = await self._client.post(
                self._prefix + path + self._query,
                cast_to=httpx2.Response,
                options={"max_retries": 0},
                stream=bool(reading.narrator),
                **body,
            )
            if reading.narrator or response.content.startswith((b"data:", *NOT_DATA)):
                await _follow(response, reading)
            else:
                reading.take(response.content)
        except openai.APIStatusError as error:
            raise fault_in(error.response.content, error.status_code, error.response.headers) from None
        except (openai.APIConnectionError, httpx2.RequestError) as error:
            cause = error.__cause__ or error if isinstance(error, openai.APIError) else error
            unreachable = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise Fault("unreachable" if unreachable else "transient", str(cause) or type(cause).__name__) from None

    def without_secrets(self, text: str) -> str:
        """Servers and proxies echo what they were sent."""
        client, url = self._client, self._url
        fields = [*client.auth_headers.items(), *client.default_headers.items(), *client.default_query.items()]
        fields += [*self._headers.items(), *url.params.multi_items()]
        sent = {v.rpartition(" ")[2] for name, v in fields if isinstance(v, str) and not NO_SECRET.fullmatch(name)}
        sent |= {client.api_key, url.query.decode(), url.password or url.username}
        return endpoint.without_secrets(text, sent - {NO_KEY})


def _users_client(model: Model) -> openai.AsyncOpenAI:
    if model.base_url or model.api_key_env:
        raise ConfigError(f"The model {model.name} has its own client, so set the URL and key there, not beside it.")
    make = load(model.client)
    try:
        client = make() if callable(make) else None
    except Exception as error:
        problem = endpoint.without_secrets(f"{type(error).__name__}: {error}")
        raise ConfigError(f"The client function of the model {model.name} failed: {problem}") from None
    if not isinstance(client, openai.AsyncOpenAI):
        raise ConfigError(f"The client of the model {model.name} must be a function that returns an AsyncOpenAI.")
    return client


async def _follow(response: httpx2.Response, reading: Reading) -> None:
    try:
        async with contextlib.aclosing(_events(response)) as events:
            async for data in events:
                if data == b"[DONE]":
                    reading.ended = True
                    return
                reading.take(data)
                if reading.narrator:
                    await reading.narrator.flush()
    finally:
        await response.aclose()


async def _events(response: httpx2.Response) -> AsyncGenerator[bytes]:
    """What is no event comes last, as one: a server may ignore `stream`, or break off with a plain error."""
    other: list[bytes] = []
    async for line in _lines(response):
        if not line.startswith(b"data:"):
            other += [line] if line and not line.startswith(NOT_DATA) else []
        elif data := line[5:].lstrip():
            if other and other[0].startswith(b"error:"):
                raise fault_in(other[0][6:])
            yield data
    if other:
        yield b"\n".join(other)


async def _lines(response: httpx2.Response) -> AsyncIterator[bytes]:
    """Of bytes: a text's lines would also end at characters that JSON leaves unescaped."""
    begun = bytearray()
    async for piece in response.aiter_bytes():
        *ended, rest = piece.split(b"\n")
        for end in ended:
            yield bytes(begun + end).strip()
            begun.clear()
        begun += rest
    yield bytes(begun).strip()
