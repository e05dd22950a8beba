"""Commands that serve the team to other programs."""

import asyncio
import contextlib
import os
import re
import secrets
import signal
from pathlib import Path
from urllib.parse import quote

from hubspoke.cli.options import BaseUrl, Commands, ContextPairs, ModelName, Out, TeamFile, pairs
from hubspoke.cli.output import say
from hubspoke.cli.running import OUTPUT_FOLDER, chosen_team
from hubspoke.home import Home
from hubspoke.session import open_client
from hubspoke.wording import warn
from hubspoke_agents.extras import require
from hubspoke_bus.errors import ConfigError


async def web(*, port: int = 8420, team: TeamFile = None, model: ModelName = "", base_url: BaseUrl = "") -> None:
    """Serve the web page and an OpenAI-compatible endpoint, for the running team or else one started for it.

    Parameters
    ----------
    port
        By default 8420. 0 takes any free one.
    """
    from hubspoke.web.server import listen, serve

    token = os.environ.get("HUBSPOKE_WEB_TOKEN", "").strip() or secrets.token_urlsafe(24)
    if not re.fullmatch("[!-~]+", token):
        raise ConfigError("HUBSPOKE_WEB_TOKEN goes into a header: use ASCII letters, digits and signs, with no space.")
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(listen(port))
        try:
            client = await stack.enter_async_context(open_client(Home(), chosen_team(team, model, base_url)))
        except ConfigError as error:
            if team or model or base_url:
                raise
            client = await stack.enter_async_context(open_client(Home()))
            warn(f"{error}\nThe page opens all the same, and starts no team.")
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={quote(token, safe='')}"
        await serve(client, listener, token, lambda: say(f"ready: {url}"))


async def mcp(
    *,
    team: TeamFile = None,
    model: ModelName = "",
    base_url: BaseUrl = "",
    context: ContextPairs = None,
    files_from: Path | None = None,
    out: Out = OUTPUT_FOLDER,
) -> None:
    """Serve the team as an MCP tool, on standard input and output.

    Parameters
    ----------
    files_from
        The folder whose files the caller may attach. By default none.
    """
    require("mcp", "mcp", "`hubspoke mcp`")
    from hubspoke.mcp_server import TeamTool

    if files_from and not files_from.is_dir():
        raise ConfigError(f"--files-from {files_from} is not a folder. Check the path.")
    trusted, chosen, stopped = pairs(context), chosen_team(team, model, base_url), asyncio.Event()
    async with open_client(Home(), chosen) as client:
        tool = TeamTool(client, trusted, files_from, out)
        serving = asyncio.create_task(tool.server(chosen).run_stdio_async())
        serving.add_done_callback(lambda _: stopped.set())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        await stopped.wait()
        await tool.hang_up()
    if not serving.done():
        os._exit(0)  # a normal exit would wait for the thread that reads standard input
    serving.result()


COMMANDS: Commands = [web, mcp]
