"""Many tasks. Each one's id comes from its content, so the broker knows what was paid for already."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from hubspoke.client import Client
from hubspoke.results import Result
from hubspoke.team import Team
from hubspoke_bus.accounts import CLIENT
from hubspoke_bus.messages import Report, Tombstone
from hubspoke_bus.subjects import ROOT, Address

T = TypeVar("T")

RETRIED = ("failed", "cancelled")
# Not replicas, limits or addresses: people change those between two runs of one batch.
SHAPING = ("description", "instructions", "tools", "data", "workers", "function", "output_type")


class Batch(Struct):
    """What all rows share."""

    files: list[Path]
    context: dict[str, str]
    labels: dict[str, str]
    retry: bool

    def keys(self, team: Team, tasks: list[str]) -> list[str]:
        """A task's id is its key, a dash and the number of the attempt."""
        files = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in self.files}
        shared, repeats, keys = digest([_shape(team), files, self.context, self.labels]), Counter[str](), []
        for text in tasks:
            repeats[text] += 1
            keys.append(f"batch-{digest([shared, text, repeats[text]])}")
        return keys

    async def result(self, client: Client, key: str, text: str) -> Result:
        """Of the latest attempt. A new one is made if there is none to read, or to retry a failure."""
        store, attempt, usable = await client.store(CLIENT), 0, False
        while stored := await store.read(Address(ROOT, f"{key}-{attempt + 1}"), "assign"):
            attempt, usable = attempt + 1, not isinstance(stored, Tombstone)
        if usable and self.retry:
            report = await store.read(Address(ROOT, f"{key}-{attempt}"), "report")
            usable = not (isinstance(report, Report) and report.status in RETRIED)
        if not usable:
            attempt += 1
            await client.submit(text, id=f"{key}-{attempt}", files=self.files, context=self.context, labels=self.labels)
        return await client.result(f"{key}-{attempt}")


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """The first error stops the rest."""
    waiting = iter(items)

    async def take_turns() -> None:
        for item in waiting:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(take_turns())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:24]


def _shape(team: Team) -> dict[str, object]:
    """What, of a team, decides an answer."""
    shape: dict[str, object] = {}
    for name, role in team.roles.items():
        chosen = role.model or team.model
        model = team.models.get(chosen)
        named = [model.name or chosen, model.params] if model else [chosen, {}]
        shape[name] = [named, *(getattr(role, key, None) for key in SHAPING)]
    return shape
