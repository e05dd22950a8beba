"""Commands for a first team."""

import contextlib
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from hubspoke.cli.options import BaseUrl, Commands, Json, ModelName, TeamFile
from hubspoke.cli.output import say, say_json
from hubspoke.cli.running import OUTPUT_FOLDER, present, see_through
from hubspoke.cli.trials import trial
from hubspoke.home import Home
from hubspoke.session import fingerprint, open_client
from hubspoke.wording import one_line, warn
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.subjects import ROOT

if TYPE_CHECKING:
    from hubspoke.team import Team

PACKAGE = Path(__file__).parents[1]
DEMO_FOLDER = Path("hubspoke-demo")
DEMO_TASK = "Which region had the highest revenue, and which product earned the most? Write a short note."


async def demo(*, model: ModelName = "", base_url: BaseUrl = "", json: Json = False) -> int:
    """Run a whole task on sample data. Needs no key."""
    from hubspoke.teamfile import find_team

    _copy_demo()
    if not model:
        warn(f"The model's moves are scripted; the broker, processes and SQL on {DEMO_FOLDER}/sales.csv are real.")
    home, team = Home(), find_team(DEMO_FOLDER / "team.toml", model, base_url)
    running = home.launcher()
    taken = home.is_remote() or (running and running.mode != "read" and running.team != fingerprint(team))
    async with trial(team, role="") if taken else open_client(home, team) as client:
        task = await client.submit(DEMO_TASK, watch=sys.stderr.isatty())
        return await present(client, await see_through(client, task), OUTPUT_FOLDER, json)


def _copy_demo() -> None:
    try:
        DEMO_FOLDER.mkdir(exist_ok=True)
        for source in (PACKAGE / "demo").iterdir():
            if not (DEMO_FOLDER / source.name).exists():
                shutil.copyfile(source, DEMO_FOLDER / source.name)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {DEMO_FOLDER}: {error.strerror}. Run the demo in a folder of your own."
        ) from None


def init(*, team: Annotated[Path, Parameter(help="The file to write.", show_default=True)] = Path("team.toml")) -> None:
    """Write a starter team file."""
    try:
        with team.open("x") as file:
            file.write((PACKAGE / "starter_team.toml").read_text())
    except OSError as error:
        raise ConfigError(f"Cannot write {team}: {error.strerror}. Nothing was changed.") from None
    warn(f"Wrote {team}. Edit it, then: hubspoke check")


async def check(*, team: TeamFile = None, model: ModelName = "", base_url: BaseUrl = "", json: Json = False) -> None:
    """Validate a team and print its tree, with each role's rights."""
    from hubspoke.checks import advice
    from hubspoke.teamfile import find_team

    found, notes = find_team(team, model, base_url), dict[str, None]()
    roles = [await _inspect(found, name, notes) for name in found.roles]
    if json:
        say_json(roles)
    else:
        _print_role({str(role["role"]): role for role in roles}, ROOT, "")
    for note in [*advice(found), *notes]:
        warn(f"note: {note}")


async def _inspect(team: "Team", name: str, notes: dict[str, None]) -> dict[str, object]:
    """Loads the role as its process would. A missing key is only a note: it may be set where the role runs."""
    from hubspoke.launch.parts import cast, part_of
    from hubspoke_agents.models import open_model
    from hubspoke_agents.models.endpoint import MissingKey
    from hubspoke_agents.worker_rules import WorkerRules

    home, role = Home(), team.roles[name]
    models: list[str] = []
    try:
        part = part_of(team, name)
        models = [model.name for model in part.models]
        for model in part.models:
            open_model(model, name)
    except MissingKey as missing:
        notes[str(missing).replace(f" for {name}.", ".")] = None
        part = part_of(team, name, with_models=False)
    part.models = []
    with contextlib.redirect_stdout(sys.stderr):
        loaded = await cast(part, home, home.path / "scratch")
    tools = loaded.rules.listed if isinstance(loaded.rules, WorkerRules) else {}
    notes |= {f"{name}: {note}": None for note in loaded.notes}
    return {
        "role": name,
        "description": getattr(role, "description", ""),
        "model": " then ".join(models),
        "boss": team.topology.bosses.get(name, "the user"),
        "workers": team.topology.below(name),
        "tools": list(tools),
        "data": [
            source.partition("://")[0] + " URL" if "://" in source else source for source in getattr(role, "data", [])
        ],
        "approve": getattr(role, "approve", []),
        "replicas": role.replicas,
    }


def _print_role(roles: dict[str, dict[str, object]], name: str, indent: str) -> None:
    role = roles[name]
    say(f"{indent}{name}" + (f": {one_line(str(role['description']))}" if role["description"] else ""))
    labels = {
        "model": "model",
        "boss": "hears only",
        "workers": "assigns to",
        "tools": "may call",
        "data": "may read",
        "approve": "must ask before",
    }
    for key, label in labels.items():
        if value := role[key]:
            say(f"{indent}  {label:16}{', '.join(value) if isinstance(value, list) else value}")
    assert isinstance(role["workers"], list)
    for worker in role["workers"]:
        _print_role(roles, worker, indent + "    ")


COMMANDS: Commands = [demo, init, check]
