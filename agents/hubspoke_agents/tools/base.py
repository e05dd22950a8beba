"""What a tool is, and what it is given."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from hubspoke_agents.roles import Worker
from hubspoke_bus.messages import ToolSpec

UNHEALTHY = "unhealthy:"


class Interrupted(Exception):
    """A call was sent, and no answer came: it may have taken effect."""


class Context(Mapping[str, Any]):
    """What the task's caller vouches for. No model sees or sets it."""

    folder: Path  # the assignment's own: it holds the input files, and what is written there joins the report

    def __init__(self, values: Mapping[str, Any], idempotency_key: str = "", task: str = "") -> None:
        self._values = values
        self.idempotency_key = idempotency_key  # the same for this call in any process
        self.task = task

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _accept(arguments: dict[str, Any]) -> None:
    pass


class Tool(Struct):
    """`run` and `check` raise a Refusal to tell the model what to do instead."""

    spec: ToolSpec
    run: Callable[[dict[str, Any], Context], Awaitable[Any]]
    check: Callable[[dict[str, Any]], Any] = _accept
    repeatable: bool = False  # safe to run twice
    files: Literal["read", "write"] | None = None  # how it uses Context.folder
    note: str = ""  # what `check` tells people about it


class Site(Struct):
    """Where a worker's built-in tools live."""

    worker: Worker
    root: Path  # the worker's `data` and modules are relative to it
    home: Path  # no tool may show what is in here
    cache: Path  # this role's own, inside the home; it outlives the process
    notes: list[str] = []  # for people: each tool's note, and why a tool is missing. A fault starts with UNHEALTHY
