"""The team as one MCP tool."""

import asyncio
import contextlib
import itertools
from pathlib import Path
from typing import Annotated

import msgspec
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent
from pydantic import Field

from hubspoke.client import Client
from hubspoke.errand import Happening, approval_in, errand
from hubspoke.results import Result
from hubspoke.team import Team
from hubspoke.wording import describe, one_line, sources
from hubspoke_bus.errors import ConfigError, HubspokeError
from hubspoke_bus.subjects import ROOT
from hubspoke_bus.tap import Record


class TeamTool:
    def __init__(self, client: Client, context: dict[str, str], files_from: Path | None, out: Path) -> None:
        """`context` is the operator's. The caller is a model, and vouches for nothing."""
        self._client, self._context, self._out = client, context, out.resolve()
        self._folder = files_from.resolve() if files_from else None
        self._calls: set[asyncio.Task[Result]] = set()

    def server(self, team: Team | None) -> MCPServer:
        workers = [f"{one.name}: {one.description}" for one in team.below(ROOT)] if team else None
        listed = "".join(f"\n- {line}" for line in workers or self._client.home.topology().below(ROOT))
        files = f"Files under {self._folder} can be attached." if self._folder else "No files can be attached."
        description = f"Give a task to a team of agents, and wait for its answer. {files}"
        server = MCPServer("hubspoke", log_level="WARNING")
        server.add_tool(self.ask_team, description=description + (f" Its workers:{listed}" if listed else ""))
        return server

    async def ask_team(
        self,
        task: Annotated[str, Field(description="The whole question or job. The team sees nothing else of this chat.")],
        ctx: Context,
        files: Annotated[list[str] | None, Field(description="Paths of files to attach")] = None,
        after: Annotated[str | None, Field(description="The id of an earlier task that this one follows up")] = None,
    ) -> CallToolResult:
        try:
            paths = [*map(self._allowed, files or ())]
            self._calls.add(call := asyncio.create_task(self._run(ctx, task, paths, after)))
            call.add_done_callback(self._calls.discard)
            return _answer(await call)
        except HubspokeError as error:
            raise ToolError(str(error)) from None

    async def hang_up(self) -> None:
        """Cancels the tasks of the calls that are open."""
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)

    async def _run(self, ctx: Context, text: str, files: list[Path], after: str | None) -> Result:
        work = errand(self._client, text, "steps", files=files, after=after, context=self._context)
        count, news = itertools.count(1), "submitted"
        async with contextlib.aclosing(work) as happenings:
            while not isinstance(happening := await anext(happenings), Result):
                news = _news(happening) or news  # said again when it is quiet, so that the caller goes on waiting
                await ctx.report_progress(next(count), message=news)
        await self._client.save_files(happening, self._out)
        return happening

    def _allowed(self, name: str) -> Path:
        if not self._folder:
            raise ConfigError("No files can be attached: the server was started without --files-from FOLDER.")
        with contextlib.suppress(ValueError, OSError):
            path = (self._folder / name).resolve()
            hidden = any(part.startswith(".") for part in path.relative_to(self._folder).parts)
            if not (hidden or path.is_relative_to(self._client.home.path)):
                return path
        raise ConfigError(f"Cannot attach {name}. Only files under {self._folder} can be, and no hidden ones.")


def _news(happening: Happening) -> str:
    if request := approval_in(happening):
        return f"{one_line(describe(request), 200)}. It waits for a person: hubspoke approve {request.id}"
    if isinstance(happening, Record) and happening.kind != "approval":
        return f"{happening.address.role} {happening.kind}: {one_line(describe(happening.message), 200)}"
    return ""


def _answer(result: Result) -> CallToolResult:
    """Some hosts show a model only the text, so that says everything too."""
    notes = [f"Task {result.task} is {result.status}. {result.reason or ''}".strip()]
    notes += [f"Source: {one}" for one in sources(result)]
    notes += [f"Saved: {file.path}" for file in result.files]
    facts = {name: value for name, value in msgspec.to_builtins(result).items() if name != "reports"}
    return CallToolResult(
        content=[TextContent(text=text) for text in (result.answer, "\n".join(notes)) if text],
        structured_content=facts,
        is_error=result.status in ("failed", "cancelled"),
    )
