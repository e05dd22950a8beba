"""Reading a team file, with errors that name the table and the choices."""

import difflib
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from hubspoke.checks import check_team
from hubspoke.team import Broker, Budget, Team
from hubspoke_agents.models.base import Model
from hubspoke_agents.roles import Supervisor, Worker
from hubspoke_agents.text import read_toml
from hubspoke_bus.errors import ConfigError

S = TypeVar("S", bound=Struct)

TEAM_FILE = Path("team.toml")
BUILT_IN_TEAM = Path(__file__).with_name("builtin_team.toml")


def find_team(path: Path | None = None, model: str = "", base_url: str = "") -> Team:
    """The named file, else team.toml, else the built-in team. `model` and `base_url` replace the team's default."""
    if path or TEAM_FILE.exists():
        team = load_team(path or TEAM_FILE)
    else:
        team = load_team(BUILT_IN_TEAM)
        team.root = str(Path.cwd())
    team.model = model or team.model
    if base_url:
        if not team.model:
            raise ConfigError("--base-url needs a model's name. Add --model NAME.")
        known = team.models.get(team.model, Model(team.model))
        # The key of the endpoint that is replaced must not follow.
        team.models[team.model] = msgspec.structs.replace(known, base_url=base_url, api_key_env="", script="")
    return team


def load_team(path: str | Path) -> Team:
    table = read_toml(path := Path(path))
    try:
        workers = [_convert(f"[workers.{n}]", body, Worker, name=n) for n, body in _tables(table, "workers").items()]
        models = {name: _convert(f"[models.{name}]", body, Model) for name, body in _tables(table, "models").items()}
        parts: dict[str, type[Struct]] = {"supervisor": Supervisor, "budget": Budget, "broker": Broker}
        tables = {key: _convert(f"[{key}]", table.pop(key, {}), kind) for key, kind in parts.items()}
        team = _convert(
            "the top level",
            table,
            Team,
            workers=workers,
            models=models,
            root=str(path.resolve().parent),
            home="",
            **tables,
        )
        check_team(team)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return team


def _tables(table: dict[str, Any], key: str) -> dict[str, Any]:
    tables = table.pop(key, {})
    if not isinstance(tables, dict):
        raise ConfigError(f"write each of the {key} as its own table: [{key}.NAME]")
    return tables


def _convert(where: str, body: Any, kind: type[S], **given: Any) -> S:
    if not isinstance(body, dict):
        raise ConfigError(f"{where} must be a table, and is {body!r}. Put its keys below a line {where}.")
    keys = [key for key in kind.__struct_fields__ if key not in given]
    for key in body.keys() - keys:
        close = difflib.get_close_matches(key, [*keys, *given], 1)
        advice = f"Did you mean `{close[0]}`?" if close and close != [key] else f"Its keys are: {', '.join(keys)}."
        raise ConfigError(f"{where} has no key `{key}`. {advice}")
    try:
        return msgspec.convert(body | given, kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object missing required field", "it needs").replace("`$.", "`")
        raise ConfigError(f"{where}: {problem}.{_choices(kind, problem)}") from None


def _choices(kind: type[Struct], problem: str) -> str:
    for field in msgspec.structs.fields(kind):
        if re.search(f"Invalid enum.* at `{field.name}`", problem):
            return f" Use one of: {', '.join(field.type.__args__)}."
    return ""
