"""A team made in Python, checked as a team file is. Structs check no types when they are made."""

import functools
import os
from collections.abc import Collection
from typing import Any, TypeVar, get_origin

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from hubspoke.checks import check_team
from hubspoke.team import Team
from hubspoke_agents.roles import Worker
from hubspoke_agents.tools.catalog import tool_name
from hubspoke_bus.errors import ConfigError

S = TypeVar("S", bound=Struct)

_fields = functools.cache(msgspec.structs.fields)


def tidy_team(team: Team) -> Team:
    """A copy, with lists for single items, text for paths, and names for the workers and tools given as objects."""
    workers: list[Worker] = []
    pending, seen = _listed(team.workers), set[int]()
    for worker in pending:
        if not isinstance(worker, Worker):
            raise ConfigError(f'A team\'s workers are Worker("name", "description"), and one is {worker!r}.')
        if id(worker) not in seen:
            seen.add(id(worker))
            pending += [below for below in _listed(worker.workers) if isinstance(below, Worker)]
            names = {key: [*map(_name, _listed(getattr(worker, key)))] for key in ("workers", "approve", "repeatable")}
            workers.append(replace(worker, **names))
    tidy = _checked(replace(team, workers=workers))
    check_team(tidy)
    return tidy


def _checked(given: S) -> S:
    kind, values = type(given), asdict(given)
    for field in _fields(kind):
        value = values[field.name]
        values[field.name] = _plain(_listed(value) if get_origin(field.type) is list else value)
    try:
        converted = asdict(msgspec.convert(values, kind))
    except msgspec.ValidationError as error:
        label = f"{kind.__name__} {values.get('name', '')}".strip()
        raise ConfigError(f"{label}: {str(error).replace('`$.', '`')}.") from None
    # 10 must not become 10.0, or a team loaded from a file would differ from the one that `up` runs.
    return kind(**{name: values[name] if value == values[name] else value for name, value in converted.items()})


def _plain(value: Any) -> Any:
    if isinstance(value, Struct) and not callable(value):
        return _checked(value)
    if isinstance(value, list):
        return [*map(_plain, value)]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _listed(value: Any) -> list[Any]:
    if isinstance(value, Collection) and not isinstance(value, str | bytes | dict):
        return list(value)
    return [] if value is None else [value]


def _name(thing: Any) -> Any:
    return thing.name if isinstance(thing, Worker) else tool_name(thing) if callable(thing) else thing
