"""A team that a Python program runs for itself. All that is async here runs on the `background` loop."""

import asyncio
import contextlib
import os
import sys
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from hubspoke.client import Client, unused_path
from hubspoke.errand import Detail, approval_in, errand
from hubspoke.home import Home
from hubspoke.python.api import Event, Options
from hubspoke.python.tidy import tidy_team
from hubspoke.results import Result, ResultFile
from hubspoke.session import open_client
from hubspoke.submission import check_task
from hubspoke.team import Team
from hubspoke.wording import describe, how_to_decide, warn
from hubspoke_agents.schema import convert
from hubspoke_agents.tools.functions import load
from hubspoke_bus.errors import ConfigError, Denied, HubspokeError, Unavailable
from hubspoke_bus.messages import Approval, Intent, Watch
from hubspoke_bus.subjects import ROOT
from hubspoke_bus.tap import LiveText, Record

KINDS: dict[str, tuple[Any, str]] = {
    "files": (str | Path | Iterable, "a list"),
    "context": (Mapping, "a dict"),
    "labels": (Mapping, "a dict"),
    "after": (Result | str, "a result or a task's id"),
    "id": (str, "text"),
    "approve": (Callable, "a function"),
}


class LocalFile(ResultFile):
    data: bytes = b""

    def __repr__(self) -> str:
        return f"LocalFile({self.name!r}, {self.size:,} bytes)"


class LocalResult(Result):
    """It holds its files, so it needs no process."""

    files: list[LocalFile]  # type: ignore[assignment]

    def save(self, folder: str | Path) -> list[Path]:
        """A name that is taken gets a number, so nothing is overwritten."""
        paths = [unused_path(Path(folder, file.name)) for file in self.files]
        for file, path in zip(self.files, paths, strict=True):
            path.write_bytes(file.data)
            file.path = str(path)
        return paths

    def _repr_html_(self) -> str:
        from hubspoke.python.notebook import as_html

        return as_html(self, {file.name: file.data for file in self.files})


class Stay:
    """One Team object's processes and client. They last while any `with` block or task needs them."""

    def __init__(self, team: Team) -> None:
        self._given, self._users, self._lock = team, 0, asyncio.Lock()
        self._open = contextlib.AsyncExitStack()

    async def enter(self) -> Client:
        team = tidy_team(self._given)
        async with self._lock:
            if not self._users:
                self._client, self._team = await self._start(team), team
                _warm.add(self)
            elif team != self._team:
                raise ConfigError("This team was changed while it is running. Leave its `with` block first.")
            self._users += 1
        return self._client

    async def leave(self) -> None:
        self._users -= 1
        async with self._lock:
            if not self._users:
                _warm.discard(self)
                await self._open.aclose()

    async def events(self, text: str, detail: Detail, options: Options) -> AsyncGenerator[Event, None]:
        submission, client = _submission(text, options), await self.enter()
        if detail == "approvals" and not any(worker.approve for worker in self._team.workers):
            detail = "result"
        try:
            async with contextlib.aclosing(errand(client, text, detail, **submission)) as happenings:
                async for happening in happenings:
                    if isinstance(happening, Result):
                        result = await self._fetch(happening)
                    elif happening and (event := _event(happening)):
                        if event.kind == "approval" and not options.get("approve"):
                            warn(how_to_decide(event.message, client.home))
                            warn(f"The home is {client.home.path}. To decide in Python, pass approve=FUNCTION.")
                        yield event
        finally:
            await self.leave()
        yield Event("result", ROOT, result.answer, result)

    async def decide(self, request: Approval, verdict: object) -> None:
        try:
            if verdict is True:
                await self._client.approve(request.id)
            else:
                await self._client.deny(request.id, verdict if isinstance(verdict, str) else "")
        except HubspokeError as error:
            if isinstance(error, Denied | Unavailable):  # else it was settled elsewhere meanwhile
                raise

    async def _start(self, team: Team) -> Client:
        home, self._root = Home(team.home), str(Path(team.root).resolve())
        if home.is_remote():
            raise ConfigError("The broker runs elsewhere, so this Team cannot start here. Use hubspoke.connect().")
        return await self._open.enter_async_context(open_client(home, replace(team, root=self._root, home="")))

    async def _fetch(self, result: Result) -> LocalResult:
        local = LocalResult(**asdict(result))
        local.files = [
            LocalFile(**asdict(file), data=await self._client.read_file(result.task, file)) for file in result.files
        ]
        if result.output is not None and (kind := self._team.supervisor.output_type):
            if isinstance(kind, str) and self._root not in sys.path:
                sys.path.insert(0, self._root)
            local.output = convert(result.output, load(kind))
        return local


# A Team has no hash, and must hold nothing that cannot be pickled. A Stay holds its team, so the id stays taken.
_stays: weakref.WeakValueDictionary[tuple[int, int], Stay] = weakref.WeakValueDictionary()
_warm: set[Stay] = set()
_finding = threading.Lock()


def stay_of(team: Team) -> Stay:
    with _finding:
        return _stays.setdefault((os.getpid(), id(team)), Stay(team))


def _submission(text: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Checked before any process starts."""
    for unknown in options.keys() - Options.__annotations__.keys():
        raise ConfigError(f"A task has no option `{unknown}`. Use: {', '.join(Options.__annotations__)}.")
    if not isinstance(text, str):
        raise ConfigError(f"A task is text, not {type(text).__name__}.")
    for name, (kind, wanted) in KINDS.items():
        if not isinstance(given := options.get(name), kind | None):
            raise ConfigError(f"`{name}` is {wanted}, not {type(given).__name__}.")
    files, after = options.get("files") or [], options.get("after")
    files = [files] if isinstance(files, str | Path) or _is_pair(files) else list(files)
    if not all(isinstance(file, str | Path) or _is_pair(file) for file in files):
        raise ConfigError("Each of `files` is a path, or a pair of a name and bytes.")
    check_task(text, files, options.get("context") or {}, options.get("labels") or {})
    submitted = {name: value for name, value in options.items() if name != "approve"}
    return submitted | {"files": files, "after": after.task if isinstance(after, Result) else after}


def _is_pair(file: object) -> bool:
    return isinstance(file, tuple) and len(file) == 2 and isinstance(file[1], bytes | bytearray | memoryview)


def _event(happening: Record | LiveText) -> Event | None:
    role, message = happening.address.role, happening.message
    if isinstance(happening, LiveText):
        return Event("text", role, happening.message.text, message)
    if isinstance(message, Intent | Watch) or (isinstance(message, Approval) and not approval_in(happening)):
        return None
    return Event(happening.kind, role, describe(happening.message), message)  # type: ignore[arg-type]
