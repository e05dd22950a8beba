"""What can be known to be wrong with a team without loading its code, data or secrets."""

import graphlib
import re
from collections import Counter

from hubspoke.team import Team
from hubspoke_agents.models.base import Model
from hubspoke_agents.roles import Worker
from hubspoke_agents.tools.catalog import BUILT_IN, NAME, tool_name
from hubspoke_bus.accounts import PEOPLE
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.subjects import ROOT
from hubspoke_supervisor.plan import loosely

ROLE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,47}")
RESERVED = {loosely(name) for name in (ROOT, *PEOPLE, "broker", "finish", "read_report", "report")}
BOSS_KEYS = ("fanout", "escalate_to", "min_confidence", "stop_on_complete", "direct_answers")
MAX_DEPTH = 32
WIDE = 10


def check_team(team: Team) -> None:
    if not team.workers:
        raise ConfigError('the team has no worker. Add one: [workers.NAME] with description = "…"')
    _check_names(team)
    _check_tree(team)
    for worker in team.workers:
        _check_kind(worker)
        _check_tools(worker)
    for name, role in team.roles.items():
        _check_model(team, name, role.model, role.escalate_to)
    _check_model(team, "the team", team.model)


def advice(team: Team) -> list[str]:
    return [
        f"{role} has {count} direct subordinates. A model routes better among at most {WIDE}: group them under leads."
        for role, count in Counter(team.topology.bosses.values()).items()
        if count > WIDE
    ]


def _check_names(team: Team) -> None:
    seen: dict[str, str] = {}
    for name in (worker.name for worker in team.workers):
        if not ROLE_NAME.fullmatch(name):
            raise ConfigError(f"the worker name {name!r} must be a letter, then up to 47 letters, digits, _ or -.")
        if loosely(name) in RESERVED:
            raise ConfigError(f"the name {name!r} is reserved. Give this worker another.")
        if loosely(name) in seen:
            raise ConfigError(f"the workers {seen[loosely(name)]!r} and {name!r} are named too much alike. Rename one.")
        seen[loosely(name)] = name


def _check_tree(team: Team) -> None:
    names, bosses = [worker.name for worker in team.workers], dict[str, str]()
    for lead in team.workers:
        for name in lead.workers:
            if name not in names:
                raise ConfigError(
                    f"{lead.name} lists the worker {name!r}, which does not exist. Use: {', '.join(names)}."
                )
            if bosses.setdefault(name, lead.name) != lead.name:
                raise ConfigError(f"{name} has a second boss: {bosses[name]} and {lead.name} both list it. Keep one.")
    depth: dict[str, int] = {}
    try:
        for name in graphlib.TopologicalSorter({name: [boss] for name, boss in bosses.items()}).static_order():
            depth[name] = depth[bosses[name]] + 1 if name in bosses else 1
    except graphlib.CycleError as error:
        raise ConfigError(f"the leads form a cycle: {' -> '.join(error.args[1])}. A team must be a tree.") from None
    if max(depth.values(), default=1) > MAX_DEPTH:
        raise ConfigError(f"the team is more than {MAX_DEPTH} levels deep. Remove some leads.")


def _check_kind(worker: Worker) -> None:
    if worker.workers:
        what, misplaced = "a lead, which only delegates", ["tools", "data", "mcp", "function", "approve", "repeatable"]
    elif worker.function:
        what, misplaced = "a function, with no model", ["tools", "data", "mcp", "model", *BOSS_KEYS]
    else:
        what, misplaced = "not a lead", [*BOSS_KEYS]
    for key in misplaced:
        if getattr(worker, key):
            raise ConfigError(f"{worker.name} is {what}, so it cannot have `{key}`. Remove that.")


def _check_tools(worker: Worker) -> None:
    for listed in worker.tools:
        if not (callable(listed) or (isinstance(listed, str) and (":" in listed or listed in BUILT_IN))):
            raise ConfigError(
                f"{worker.name} lists the unknown tool {listed!r}. The built-in ones are {', '.join(BUILT_IN)}; "
                'write your own as "module:function".'
            )
    names = [tool_name(listed) for listed in ([worker.function] if worker.function else worker.tools)]
    for name in [] if worker.function else names:
        if not NAME.fullmatch(name) or name == "report" or names.count(name) > 1:
            raise ConfigError(
                f"{worker.name} cannot have a tool named {name!r}: it is taken or no plain name. Rename it."
            )
    for key in () if worker.mcp else ("approve", "repeatable"):  # a server's tools are known only once it runs
        for name in set(getattr(worker, key)) - set(names):
            raise ConfigError(f"{worker.name} has {name!r} in `{key}`, but no such tool. Use: {', '.join(names)}.")


def _check_model(team: Team, owner: str, *models: object) -> None:
    entries = {loosely(name): name for name in team.models}
    for model in models:
        if not isinstance(model, str | Model | None):
            raise ConfigError(
                f"the model of {owner} must be a name, and is {model!r}. Put settings under [models.NAME]."
            )
        # A near miss would be taken for a plain name, and sent to the default endpoint.
        if isinstance(model, str) and model not in team.models and (near := entries.get(loosely(model))):
            raise ConfigError(f"the model {model!r} of {owner} is not in [models]. Did you mean {near!r}?")
