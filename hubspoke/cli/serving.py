"""Commands that serve the team to other programs."""

import contextlib
import os
import re
import secrets
from urllib.parse import quote

from hubspoke.cli.options import BaseUrl, Commands, ModelName, TeamFile
from hubspoke.cli.output import say, warn
from hubspoke.cli.running import chosen_team
from hubspoke.home import Home
from hubspoke.session import open_client
from hubspoke_bus.errors import ConfigError


async def web(*, port: int = 8420, team: TeamFile = None, model: ModelName = "", base_url: BaseUrl = "") -> None:
    """Serve the web page on loopback, for the running team or else one started for it.

    Parameters
    ----------
    port
        0 takes any free one.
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


COMMANDS: Commands = [web]
