"""Tools from MCP servers, over stdio or streamable HTTP."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from hubspoke_agents.roles import McpServer
from hubspoke_agents.schema import Refusal, to_text
from hubspoke_agents.tools.base import UNHEALTHY, Context, Interrupted, Site, Tool
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import ToolSpec

ANSWER_SECONDS = 20  # to start, and to list the tools

log = logging.getLogger("hubspoke")


class Server:
    """One session serves all of a replica's calls. It opens at the first, and again whenever it is found dead."""

    def __init__(self, settings: McpServer, root: Path) -> None:
        self.settings, self._root = settings, root
        # No more than this of the URL or the command, since the rest may hold a secret.
        self.name = settings.name or urlsplit(settings.url).hostname or Path(*settings.command[:1]).name
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._opening = asyncio.Lock()
        self._calls = 0

    async def list_tools(self) -> list[types.Tool]:
        async with asyncio.timeout(ANSWER_SECONDS), self._connect() as client:
            tools = (page := await client.list_tools()).tools
            while page.next_cursor:
                tools += (page := await client.list_tools(cursor=page.next_cursor)).tools
            return tools

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        try:
            client = await self._live_client()
        except Exception as error:
            raise Refusal(f"The MCP server {self.name} cannot be reached: {self.cause(error)}.") from None
        self._calls += 1
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code != types.CONNECTION_CLOSED:
                raise Refusal(self.cause(error)) from None
            raise Interrupted(f"the MCP server {self.name} gave no answer: {self.cause(error)}") from None
        finally:
            self._calls -= 1
        if result.is_error:
            raise Refusal(_text(result))
        return _text(result)

    def cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"no answer in {ANSWER_SECONDS} seconds"
        text = str(error) or type(error).__name__
        return text.replace(self.settings.url, self.name) if self.settings.url else text

    async def _live_client(self) -> Client:
        """A call must not be sent twice, so an idle session is first tried with a request that is harmless."""
        async with self._opening:
            if self._client and self._holder and not self._holder.done():
                with contextlib.suppress(Exception):
                    if not self._calls:
                        await asyncio.wait_for(self._client.list_tools(), ANSWER_SECONDS)
                    return self._client
            if self._holder:
                self._holder.cancel()
            self._client, opened = None, asyncio.get_running_loop().create_future()
            self._holder = asyncio.create_task(self._hold(opened))
            client: Client = await asyncio.wait_for(opened, ANSWER_SECONDS)
            self._client = client
            return client

    async def _hold(self, opened: asyncio.Future[Client]) -> None:
        """The library wants a session opened and closed by one task, and cancels that task when the session fails."""
        try:
            async with self._connect() as client:
                opened.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            if not opened.done():
                opened.set_exception(error)

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[Client]:
        settings = self.settings
        async with contextlib.AsyncExitStack() as stack:
            if settings.url:
                http = await stack.enter_async_context(httpx2.AsyncClient(headers=settings.headers, timeout=None))
                target: Any = streamable_http_client(settings.url, http_client=http)
            else:
                program, *arguments = settings.command
                target = StdioServerParameters(command=program, args=arguments, env=settings.env, cwd=self._root)
            yield await stack.enter_async_context(Client(target, cache=None))


async def add_mcp_tools(site: Site, tools: dict[str, Tool]) -> None:
    """A server that cannot be listed costs only its own tools."""
    servers = [Server(settings, site.root) for settings in site.worker.mcp]
    listings = await asyncio.gather(*(server.list_tools() for server in servers), return_exceptions=True)
    unlisted = []
    for server, listing in zip(servers, listings, strict=True):
        if isinstance(listing, BaseException):
            unlisted.append(server.settings)
            problem = f"the MCP server {server.name} did not list its tools: {server.cause(listing)}."
            site.notes.append(f"{UNHEALTHY} {problem} Fix it, then restart {site.worker.name}.")
            log.warning("%s", problem)
            continue
        for listed in _allowed(server, listing):
            name = _offered_name(listed.name)
            if name in tools or name == "report":
                raise ConfigError(f"The name of {server.name}'s tool {name!r} is taken. Leave it out with `allow`.")
            tools[name] = _tool(server, listed, repeatable=name in site.worker.repeatable)
    _check_names(site, tools, unlisted)


def _allowed(server: Server, listing: list[types.Tool]) -> list[types.Tool]:
    names, allow = [tool.name for tool in listing], server.settings.allow
    for name in set(allow or ()) - set(names):
        raise ConfigError(f"`allow` has {name!r}, but {server.name} has no such tool. Use: {', '.join(names)}.")
    return [tool for tool in listing if allow is None or tool.name in allow]


def _check_names(site: Site, tools: dict[str, Tool], unlisted: list[McpServer]) -> None:
    """A name might belong to a server that is down, but must not be a slip for a tool that is on offer."""
    absent = {_offered_name(name) for server in unlisted for name in server.allow or ()}
    for key in ("approve", "repeatable"):
        for name in set(getattr(site.worker, key)) - tools.keys() - absent:
            if all(server.allow is not None for server in unlisted):
                raise ConfigError(f"`{key}` has {name!r}, but there is no such tool. Use: {', '.join(tools)}.")
            if key == "approve" and tools:
                tools.clear()
                site.notes.append(f"{UNHEALTHY} no tool is offered, since {name!r} in `approve` cannot be checked.")


def _offered_name(name: str) -> str:
    """MCP allows names that model providers refuse."""
    return re.sub("[^A-Za-z0-9_-]", "_", name)[:64]


def _tool(server: Server, listed: types.Tool, repeatable: bool) -> Tool:
    async def run(arguments: dict[str, Any], context: Context) -> str:
        return await server.call(listed.name, arguments)

    schema: dict[str, Any] = {"properties": {}} | listed.input_schema
    schema.pop("$schema", None)  # Gemini refuses it
    return Tool(ToolSpec(_offered_name(listed.name), listed.description or "", schema), run, repeatable=repeatable)


def _text(result: types.CallToolResult) -> str:
    parts = []
    for block in result.content:
        item = getattr(block, "resource", block)
        parts.append(item.text if hasattr(item, "text") else f"[{getattr(item, 'uri', block.type)}: not shown]")
    return "\n".join(parts) or to_text(result.structured_content or "Done.")
