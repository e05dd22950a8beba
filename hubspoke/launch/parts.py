"""From a team to what one role's process needs, and from that to its rules, tools and models."""

import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from hubspoke.home import Home
from hubspoke.team import Team
from hubspoke_agents.actor import Actor
from hubspoke_agents.function_worker import Caller, FunctionRules
from hubspoke_agents.loop import Job
from hubspoke_agents.models import open_model
from hubspoke_agents.models.base import Model, ModelClient
from hubspoke_agents.models.endpoint import MissingKey, default_model
from hubspoke_agents.models.prices import with_known_facts
from hubspoke_agents.roles import Supervisor, Worker
from hubspoke_agents.rules import Rules
from hubspoke_agents.tools.base import UNHEALTHY, Site
from hubspoke_agents.tools.catalog import open_tools, pager, tool_name
from hubspoke_agents.tools.functions import load
from hubspoke_agents.worker import WorkerJob
from hubspoke_agents.worker_rules import WorkerRules
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.lease import Lease
from hubspoke_bus.messages import Allowance, Assignment
from hubspoke_bus.subjects import ROOT
from hubspoke_supervisor.boss import BossJob
from hubspoke_supervisor.prompts import Subordinate
from hubspoke_supervisor.rules import BossRules

T = TypeVar("T")

VARIABLE = re.compile(r"\$\{(\w+)\}")
CONCURRENCY, CONCURRENCY_WITH_TOOLS = 1000, 64


class Part(Struct):
    """One role's part of a team, and nothing of its peers."""

    name: str
    role: Supervisor
    models: list[Model]
    subordinates: list[Subordinate]
    budget: Allowance | None
    root: str
    takeover_seconds: float

    @property
    def concurrency(self) -> int:
        role = self.role
        has_tools = isinstance(role, Worker) and bool(role.tools or role.mcp or role.function)
        return role.concurrency or (CONCURRENCY_WITH_TOOLS if has_tools else CONCURRENCY)


class Cast(Struct):
    rules: Rules
    new_job: Callable[[Actor, Lease, Assignment], Job]
    models: list[ModelClient]
    notes: list[str] = []  # for people, about its tools

    @property
    def problems(self) -> list[str]:
        """It can work, but not with all its tools."""
        return [note for note in self.notes if note.startswith(UNHEALTHY)]


def part_of(team: Team, name: str, with_models: bool = True) -> Part:
    if name not in team.roles:
        raise ConfigError(f"This team has no role {name!r}. Its roles are: {', '.join(team.roles)}.")
    models = [with_known_facts(expand(model, name)) for model in models_of(team, name)] if with_models else []
    for model in models if team.budget.usd else ():
        if not model.price:
            raise ConfigError(
                f"The budget is in dollars, but the price of {model.name}, the model of {name}, is not known. "
                "Give it one under [models.NAME]: price = { input = 0.25, output = 2.0 } (dollars a million tokens)."
            )
    subordinates = [
        Subordinate(one.name, one.description, [*map(tool_name, one.tools)], one.workers, one.timeout_seconds)
        for one in team.below(name)
    ]
    budget = Allowance(**asdict(team.budget)) if name == ROOT else None
    return Part(name, team.roles[name], models, subordinates, budget, team.root, team.takeover_seconds)


def models_of(team: Team, name: str) -> list[Model]:
    """The role's own, then the one to escalate to."""
    role = team.roles[name]
    if isinstance(role, Worker) and role.function:
        return []
    if not (own := role.model or team.model or default_model()):
        raise MissingKey(
            f"No model is named for {name}. Set OPENAI_API_KEY, or name one: --model NAME --base-url URL, "
            'or model = "NAME" in the team file. `hubspoke demo` needs no key.'
        )
    models = []
    for chosen in filter(None, (own, role.escalate_to)):
        model = chosen if isinstance(chosen, Model) else team.models.get(chosen, Model())
        script = model.script and str(Path(team.root, model.script))
        models.append(replace(model, name=model.name or (chosen if isinstance(chosen, str) else ""), script=script))
    return models


async def cast(part: Part, home: Home, scratch: Path) -> Cast:
    """Loads the user's code and checks the role's data and keys."""
    if part.root not in sys.path:
        sys.path.insert(0, part.root)
    role, models = expand(part.role, part.name), [open_model(model, part.name) for model in part.models]
    try:
        role = replace(role, output_type=load(role.output_type))
        if part.subordinates or not isinstance(role, Worker):
            return Cast(BossRules(role, expand(part.subordinates, part.name), part.budget), BossJob, models)
        new_job = functools.partial(WorkerJob, scratch=scratch)
        if role.function:
            return Cast(FunctionRules(role, load(role.function)), new_job, [Caller()])
        _check_data(role, Path(part.root))
        site = Site(role, Path(part.root), home.path, home.path / "cache" / part.name)
        return Cast(WorkerRules(role, await open_tools(site), pager(site)), new_job, models, site.notes)
    except ConfigError as error:
        raise ConfigError(f"{part.name}: {error}") from None


def expand(value: T, role: str) -> T:
    """Replace each ${VAR} in the strings of a value."""

    def variable(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise ConfigError(f"{role} needs the environment variable {found[1]}. Set it where that role runs.")
        return os.environ[found[1]]

    def walk(node: Any) -> Any:
        if isinstance(node, Struct):
            return replace(node, **walk(asdict(node)))
        if isinstance(node, dict):
            return {key: walk(item) for key, item in node.items()}
        if isinstance(node, list):
            return [walk(item) for item in node]
        return VARIABLE.sub(variable, node) if isinstance(node, str) else node

    return walk(value)  # type: ignore[no-any-return]


def _check_data(worker: Worker, root: Path) -> None:
    for listed in worker.data:
        if "://" not in str(listed) and not (root / listed).exists():
            raise ConfigError(f"its data {root / listed} does not exist. Paths are relative to the team file.")
