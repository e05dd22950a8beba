"""Trying things beside the real team: a home to borrow, and a team of one role."""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hubspoke.home import Home
from hubspoke.results import Result, result_of
from hubspoke.team import Team
from hubspoke.tree import Tree
from hubspoke_agents.models.base import Model, Price
from hubspoke_agents.roles import Supervisor, Worker
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Assignment, File, Input, Usage
from hubspoke_bus.subjects import ROOT
from hubspoke_supervisor.prompts import brief

Job = tuple[str, Sequence[str | Path]]  # a task and its files


class Relay(Model):
    """The supervisor of a role that works alone. It is only a script, so its replies count for nothing."""

    def usage(self, *counts: Any, **details: Any) -> Usage:
        return Usage()


@contextlib.contextmanager
def side_home(name: str) -> Iterator[Home]:
    """A home inside the usual one, which no other command is using."""
    os.environ.pop("HUBSPOKE_CREDENTIALS", None)  # they would lead us, and our replicas, to the real team
    (usual := Home()).create()
    for number in itertools.count(1):
        (home := Home(usual.path / "trials" / (name if number == 1 else f"{name}.{number}"))).create()
        try:
            lock = home.lock("borrowed", wait=False)
        except BlockingIOError:
            continue
        with lock:
            yield home
        return


def subtree(team: Team, role: str) -> list[Worker]:
    """The role first."""
    workers = {worker.name: worker for worker in team.workers}
    if role not in workers:
        raise ConfigError(f"This team has no worker or lead {role!r}. Use one of: {', '.join(workers)}.")
    return [workers[role], *(below for name in workers[role].workers for below in subtree(team, name))]


def team_of_one(team: Team, role: str, home: Home, jobs: Iterable[Job]) -> Team:
    """A job with files needs moves of its own, as a supervisor's `{{task}}` then ends with a list of them."""
    orders: dict[str, object] = {"": {"id": role, "instruction": "{{task}}"}}
    for text, files in jobs:
        attached = {path.name: File("", path.stat().st_size, path.name) for path in map(Path, files)}
        if inputs := [Input(name, files=[file]) for name, file in attached.items()]:
            order = json.dumps({"id": role, "instruction": text, "inputs": list(attached)})
            orders[brief(Assignment(text, inputs=inputs))] = order.replace("{{", "{\\u007b")  # no placeholders
    moves = [
        {"when": when, "calls": [{"name": name, "arguments": arguments}]}
        for when in sorted(orders, key=len, reverse=True)  # the first that applies wins
        for name, arguments in ((role, orders[when]), ("finish", {"forward": role}))
    ]
    script = msgspec.toml.encode({ROOT: moves})
    home.write("relay.toml", script)
    name = f"relay-{hashlib.sha256(script).hexdigest()[:8]}"  # so that another script makes another team
    relay = Relay(name, script=str(home.path / "relay.toml"), price=Price(0, 0))
    return replace(team, workers=subtree(team, role), supervisor=Supervisor(model=relay, max_steps=2))


def own_result(tree: Tree, relayed: Result) -> Result:
    """The role's report as it wrote it, whatever the relay made of that."""
    node = next(iter(tree.root.children), None)
    if not (node and node.report):
        return relayed
    heard = [replace(child.report, id=child.id, role=child.role) for child in node.children if child.report]
    return result_of(tree.task, replace(node.report, reports=heard))
