"""Running a team, or one role of it, beside the real team."""

import contextlib
import os
import shlex
import sys
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING

from hubspoke.cli.options import BaseUrl, Commands, ContextPairs, Files, Json, ModelName, Out, TeamFile, pairs
from hubspoke.cli.running import OUTPUT_FOLDER, present, see_through
from hubspoke.client import Client
from hubspoke.session import open_client
from hubspoke.submission import check_task
from hubspoke.wording import warn

if TYPE_CHECKING:
    from hubspoke.alone import Job
    from hubspoke.team import Team


async def ask(
    role: str,
    text: str,
    /,
    *,
    team: TeamFile = None,
    model: ModelName = "",
    base_url: BaseUrl = "",
    file: Files = None,
    out: Out = OUTPUT_FOLDER,
    context: ContextPairs = None,
    json: Json = False,
) -> int:
    """Try one worker or lead alone, with no supervisor.

    Parameters
    ----------
    role
        The worker or lead.
    text
        Its assignment.
    """
    from hubspoke.alone import own_result
    from hubspoke.teamfile import find_team

    files, trusted = file or [], pairs(context)
    check_task(text, files, trusted, {})
    async with trial(find_team(team, model, base_url), role, [(text, files)]) as client:
        task = await client.submit(text, files=files, context=trusted, watch=sys.stderr.isatty())
        relayed = await see_through(client, task)
        return await present(client, own_result(await client.tree(task), relayed), out, json)


@contextlib.asynccontextmanager
async def trial(team: "Team", role: str, jobs: "Iterable[Job]" = ()) -> AsyncIterator[Client]:
    from hubspoke.alone import side_home, subtree, team_of_one
    from hubspoke.team import Broker

    with side_home(subtree(team, role)[0].name if role else "team") as home:
        team.broker = Broker()  # the real team may be using the address
        warn(f"For show and approve, use HUBSPOKE_HOME={shlex.quote(os.path.relpath(home.path))}")
        async with open_client(home, team_of_one(team, role, home, jobs) if role else team) as client:
            yield client


COMMANDS: Commands = [ask]
