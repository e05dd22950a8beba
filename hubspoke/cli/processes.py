"""Commands that run the team's processes, and show them."""

import asyncio
import os
import signal
from typing import TYPE_CHECKING

from hubspoke.cli.options import BaseUrl, Commands, Json, ModelName, TeamFile
from hubspoke.cli.output import say, say_json, say_table, warn
from hubspoke.home import Home, Launch, Mode, remote_credentials
from hubspoke.session import fingerprint, open_client, take_home
from hubspoke_bus.accounts import PEOPLE
from hubspoke_bus.errors import ConfigError

if TYPE_CHECKING:
    from hubspoke.team import Team


def up(*, team: TeamFile = None, model: ModelName = "", base_url: BaseUrl = "") -> None:
    """Run the broker and every role, in the foreground."""
    from hubspoke.launch.forks import start_fork_server
    from hubspoke.teamfile import find_team

    start_fork_server()
    asyncio.run(_launch(find_team(team, model, base_url), "up"))


def broker(*, team: TeamFile = None) -> None:
    """Run the broker alone, in the foreground."""
    from hubspoke.teamfile import find_team

    asyncio.run(_launch(find_team(team), "broker"))


def serve(role: str, /, *, team: TeamFile = None, model: ModelName = "", base_url: BaseUrl = "") -> None:
    """Run one replica of one role, in the foreground."""
    import uvloop

    from hubspoke.launch import replica
    from hubspoke.launch.parts import part_of
    from hubspoke.teamfile import find_team

    part, home = part_of(find_team(team, model, base_url), role), Home()
    home.create()
    replica.log_as(role)
    uvloop.run(replica.serve(part, home, lambda: say(f"ready: {role}"), [signal.SIGINT, signal.SIGTERM]))


async def ps(*, json: Json = False) -> None:
    """List the live replicas."""
    home, rows = Home(), list[dict[str, object]]()
    running = home.launcher()
    if remote_credentials() or running:
        async with open_client(home) as client:
            replicas = await client.replicas()
        if running := home.launcher():
            rows.append({"role": "broker", "pid": running.broker_pid, "host": os.uname().nodename, "assignments": 0})
        rows += [
            {"role": one.role, "pid": one.pid, "host": one.host, "assignments": one.assignments} for one in replicas
        ]
    if json:
        say_json(rows)
    elif rows:
        say_table([[key.upper() for key in rows[0]], *([str(value) for value in row.values()] for row in rows)])
    else:
        warn("Nothing is running. Start the team with `hubspoke up`.")


def credentials(name: str, /, *, json: Json = False) -> None:
    """Print the credentials of a role, or of client, approver or auditor."""
    home = Home()
    if name not in (names := [*home.topology().roles, *PEOPLE]):
        raise ConfigError(f"There are no credentials for {name!r} in {home.path}. Use one of: {', '.join(names)}.")
    found = home.credentials(name)
    if json:
        say_json(found)
    else:
        say_table([[key, getattr(found, key)] for key in ("url", "user", "password", "inbox_prefix")])


async def _launch(team: "Team", mode: Mode) -> None:
    from hubspoke.launch.launcher import Launcher
    from hubspoke.launch.replica import log_as

    home, state = Home(), Launch(os.getpid(), mode, fingerprint(team))
    roles = ", ".join(team.roles) if mode == "up" else "broker"
    log_as("launcher")
    with take_home(home, state):
        await Launcher(home, team, state).run(lambda url: say(f"ready: {roles} on {url}"))


COMMANDS: Commands = [up, broker, serve, ps, credentials]
