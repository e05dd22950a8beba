"""Commands that run the team's processes, change them and show them."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from hubspoke.cli.options import BaseUrl, Commands, Json, ModelName, TeamFile
from hubspoke.cli.output import say, say_json, say_table
from hubspoke.home import READ_KEYS, READ_TEAM, Home, Launch, Mode, remote_credentials
from hubspoke.session import ask_to_change, fingerprint, open_client, take_home
from hubspoke.wording import warn
from hubspoke_bus.accounts import ADMIN, AUDITOR, PEOPLE
from hubspoke_bus.errors import ConfigError, HubspokeError

if TYPE_CHECKING:
    from hubspoke.launch.configuration import Placement
    from hubspoke.launch.vitals import Vitals
    from hubspoke.team import Team

Http = Annotated[str, Parameter(help="Serve /healthz, /readyz and /metrics on [HOST:]PORT.")]
NodeName = Annotated[str, Parameter(help="Which of the cluster's nodes this broker is.")]
PROVISION_SECONDS = 30


def up(
    *, team: TeamFile = None, model: ModelName = "", base_url: BaseUrl = "", http: Http = "", node: NodeName = ""
) -> None:
    """Run the broker and every role, in the foreground."""
    from hubspoke.launch.configuration import Placement
    from hubspoke.teamfile import find_team

    asyncio.run(_launch(lambda: find_team(team, model, base_url), "up", Placement(node), http))


def broker(
    *,
    team: TeamFile = None,
    node: NodeName = "",
    listen: Annotated[str, Parameter(help="Replaces `listen` in [broker].")] = "",
    advertise: Annotated[str, Parameter(help="Replaces `advertise` in [broker].")] = "",
    prepare: Annotated[bool, Parameter(help="Only write nats.conf and the credentials to the home.")] = False,
    print_config: Annotated[bool, Parameter(help="As --prepare, and print nats.conf, passwords included.")] = False,
    provision: Annotated[bool, Parameter(help="Only create the streams, on a NATS server that you run.")] = False,
) -> None:
    """Run the broker alone, in the foreground, or set up a NATS server of your own."""
    from hubspoke.launch.broker import provide_streams
    from hubspoke.launch.configuration import Placement, topology_of
    from hubspoke.teamfile import find_team

    home, placement = Home(), Placement(node, listen, advertise)
    if provision:
        chosen, admin = find_team(team), home.credentials_of(ADMIN)
        asyncio.run(provide_streams(admin, topology_of(home, chosen), chosen.broker.copies, PROVISION_SECONDS))
        say(f"provisioned: {', '.join(chosen.roles)} on {admin.url}")
    elif prepare or print_config:
        _prepare(home, find_team(team), placement, print_config)
    else:
        asyncio.run(_launch(lambda: find_team(team), "broker", placement))


def serve(
    role: str, /, *, team: TeamFile = None, model: ModelName = "", base_url: BaseUrl = "", http: Http = ""
) -> None:
    """Run one replica of one role, in the foreground."""
    import uvloop

    from hubspoke.launch.parts import part_of
    from hubspoke.launch.replica import Replica, leave, log_as
    from hubspoke.teamfile import find_team

    async def live() -> None:
        replica = Replica(part, home)

        async def vitals() -> "list[Vitals]":
            return [replica.vitals()]

        async with _monitor(http, home, role, vitals) as health:
            await replica.serve(lambda: say(f"ready: {role}{health}"), [signal.SIGINT, signal.SIGTERM])

    part, home = part_of(find_team(team, model, base_url), role), Home()
    home.create()
    log_as(role)
    try:
        uvloop.new_event_loop().run_until_complete(live())
    except HubspokeError as error:
        warn(f"error: {error}")
        leave(2 if isinstance(error, ConfigError) else 1)


def reload() -> None:
    """Have the running team follow its team file. Only the roles that changed are restarted."""
    home = Home()
    if not (running := home.launcher()) or running.mode not in ("up", "broker"):
        raise ConfigError(f"Neither `hubspoke up` nor `hubspoke broker` is running in {home.path}. Start one.")
    say(ask_to_change(home, READ_TEAM))


async def ps(*, json: Json = False) -> None:
    """List the live replicas."""
    home, rows = Home(), list[dict[str, object]]()
    running = home.launcher()
    if running or home.is_remote():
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


def credentials(
    name: str,
    /,
    *,
    json: Json = False,
    rotate: Annotated[bool, Parameter(help="Replace the password first, and shut out whoever has the old.")] = False,
) -> None:
    """Print the credentials of a role, or of client, approver or auditor."""
    home = Home()
    if name not in (names := [*home.topology().roles, *PEOPLE]):
        raise ConfigError(f"There are no credentials for {name!r} in {home.path}. Use one of: {', '.join(names)}.")
    if rotate:
        _rotate(home, name)
    found = home.issued(name)
    if json:
        say_json(found)
    else:
        say_table([[key, getattr(found, key)] for key in ("url", "user", "password", "inbox_prefix")])


def _rotate(home: Home, name: str) -> None:
    from hubspoke.launch.keys import KEYS, rotate

    rotate(home, name)
    if home.launcher():
        ask_to_change(home, READ_KEYS)
    if home.reach() == "cluster":
        warn(f"The other nodes still take the old password. Copy {home.path / KEYS} to each, and `hubspoke reload` it.")
    elif home.reach() == "outside":
        warn(
            "Your NATS server still takes the old password. Run `hubspoke broker --prepare` as before, and restart it."
        )


def _prepare(home: Home, team: "Team", placement: "Placement", printed: bool) -> None:
    from hubspoke.launch.configuration import configure

    if not (printed and (running := home.launcher()) and running.team == fingerprint(team)):
        with take_home(home, Launch(os.getpid(), "broker")):
            configuration = configure(home, team, placement)
            if configuration.reach != "cluster":
                configuration.reach = "outside"
            configuration.save(home)
    say((home.path / "nats.conf").read_text() if printed else f"prepared: {home.path / 'nats.conf'}")


async def _launch(read_team: "Callable[[], Team]", mode: Mode, placement: "Placement", http: str = "") -> None:
    from hubspoke.launch.launcher import Launcher
    from hubspoke.launch.replica import log_as

    def read() -> "tuple[Team, str]":
        team = read_team()
        return team, fingerprint(team)

    if remote_credentials():
        raise ConfigError(f"HUBSPOKE_CREDENTIALS names another broker. Unset it for `{mode}`, or use `hubspoke serve`.")
    team, identity = read()
    home, state = Home(), Launch(os.getpid(), mode, identity)
    launcher, roles = Launcher(home, team, state, placement), ", ".join(team.roles) if mode == "up" else "broker"
    log_as("launcher")
    async with _monitor(http, home, AUDITOR, launcher.vitals) as health:
        with take_home(home, state):
            await launcher.run(lambda url: say(f"ready: {roles} on {url}{health}"), read)


@contextlib.asynccontextmanager
async def _monitor(
    address: str, home: Home, user: str, vitals: "Callable[[], Awaitable[list[Vitals]]]"
) -> AsyncIterator[str]:
    """Gives what to add to the `ready` line."""
    if not address:
        yield ""
        return
    from hubspoke.launch.monitor import Monitor

    async with Monitor(home, user, vitals).serving(address) as url:
        yield f", health on {url}"


COMMANDS: Commands = [up, broker, serve, reload, ps, credentials]
