"""Running a team, or one role of it, beside the real team."""

import contextlib
import os
import shlex
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hubspoke.cli.output import warn
from hubspoke.client import Client
from hubspoke.session import open_client

if TYPE_CHECKING:
    from hubspoke.team import Team


@contextlib.asynccontextmanager
async def trial(team: "Team", role: str, text: str = "", files: Sequence[Path] = ()) -> AsyncIterator[Client]:
    from hubspoke.alone import side_home, subtree, team_of_one
    from hubspoke.team import Broker

    with side_home(subtree(team, role)[0].name if role else "team") as home:
        team.broker = Broker()  # the real team may be using the address
        warn(f"For show and approve, use HUBSPOKE_HOME={shlex.quote(os.path.relpath(home.path))}")
        async with open_client(home, team_of_one(team, role, home, text, files) if role else team) as client:
            yield client
