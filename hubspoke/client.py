"""The one client. The command line, the Python API and the servers are thin layers on it."""

import asyncio
import contextlib
import getpass
import secrets
from collections.abc import AsyncGenerator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hubspoke import history
from hubspoke.home import Home, how_to_get, remote_credentials
from hubspoke.results import Result, ResultFile, TaskSummary, result_of
from hubspoke.submission import Attachment, attach, carry_over, new_assignment
from hubspoke.tree import Tree
from hubspoke_bus.accounts import APPROVER, AUDITOR, CLIENT
from hubspoke_bus.connection import Connection
from hubspoke_bus.errors import ConfigError, Denied, HubspokeError, Malformed
from hubspoke_bus.feed import Feed
from hubspoke_bus.intake import Intake
from hubspoke_bus.messages import (
    Approval,
    Assignment,
    Blob,
    Cancel,
    Decision,
    File,
    Input,
    Replica,
    Report,
    Tombstone,
    Watch,
)
from hubspoke_bus.presence import roll_call
from hubspoke_bus.store import Store, expect, shelf
from hubspoke_bus.subjects import CANCEL, ROOT, TASK_ID, WATCH, Address, decision_slot
from hubspoke_bus.tap import LiveText, Record, Tap

PATIENCE_SECONDS = 30
MAX_UNREPORTED = 100_000
WIND_UP_SECONDS = 5


class Unfinished(HubspokeError):
    """The task has no result yet."""


class Client:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._stores: dict[str, Store] = {}
        self._opening = asyncio.Lock()
        self._feed: Feed | None = None
        self._unreported: set[Address] = set()  # submitted here, and no report pushed since: no need to read the slot
        self._waiters: set[asyncio.Future[tuple[str, bytes]]] = set()
        self._failure: HubspokeError | None = None
        self._abandoning: set[asyncio.Task[None]] = set()

    async def submit(
        self,
        text: str,
        *,
        id: str | None = None,
        files: Sequence[Attachment] = (),
        context: Mapping[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        after: str | None = None,
        watch: bool = False,
        texts: Mapping[str, str] | None = None,
    ) -> str:
        """Store a task and return its id. The same id and task again is harmless. `texts` are inputs, by name."""
        address, store = _root(secrets.token_hex(8) if id is None else id), await self.store(CLIENT)
        assignment = new_assignment(text, context or {}, labels or {}, watch)
        if after:
            asked, answered = await self._assignment(after), await self._report(after)
            if not answered:
                raise ConfigError(f"Task {after} has not finished. Wait for it: hubspoke result {after} --wait")
            assignment.context = asked.context | assignment.context
            assignment.inputs = await carry_over(store, address, _root(after), asked, answered)
        if files:
            attached = await attach(store, address, files)
            names = {given.id for given in attached}
            assignment.inputs = [given for given in assignment.inputs if given.id not in names] + attached
        if texts:
            assignment.inputs += [Input(name, given) for name, given in texts.items()]
        if id is None and self._feed and len(self._unreported) < MAX_UNREPORTED:
            self._unreported.add(address)
        if not await store.write(address, "assign", assignment):
            stored = await self._assignment(address.task)
            if replace(stored, watched=watch) != assignment:
                raise ConfigError(f"Task {id} exists, with another text, context, labels or files. Choose another id.")
        return address.task

    async def result(self, task: str, wait: bool = True) -> Result:
        """Waits for the task to end, unless `wait` is false."""
        address, store, feed = _root(task), await self.store(CLIENT), await self._reports()
        arrived: asyncio.Future[tuple[str, bytes]] = asyncio.Future()

        def reported(subject: str, data: bytes) -> None:
            if not arrived.done():
                arrived.set_result((subject, data))

        feed.listen(address, "report", reported)
        self._waiters.add(arrived)
        try:
            if address not in self._unreported:
                await feed.catch_up(address, "report")
                if not arrived.done():
                    await self._require(task)
            if not arrived.done() and (self._failure or not wait):
                raise self._failure or Unfinished(
                    f"Task {task} has not finished. Wait for it: hubspoke result {task} --wait"
                )
            return result_of(task, expect(await store.unpack(*await arrived), Report))
        finally:
            self._unreported.discard(address)
            self._waiters.discard(arrived)
            feed.forget(address, "report", reported)

    async def results(self, after: int = 0) -> AsyncGenerator[tuple[int, Result], None]:
        """Every result as its task ends, for ever. Each comes with a cursor: give it as `after` to go on from there."""
        store = await self.store(CLIENT)
        if not (isinstance(after, int) and 0 <= after <= (await store.extent(ROOT)).last_seq):
            raise ConfigError(f"{after!r} is no cursor of this team's home. Give one that `results` yielded, or 0.")
        tap = Tap(store, role=ROOT, kind="report")
        tap.cursors[f"hubspoke.{ROOT}.report.>"] = after
        async with contextlib.aclosing(tap.follow()) as records:
            async for record in records:
                if isinstance(record, Record) and isinstance(record.message, Report):
                    yield record.sequence, result_of(record.address.task, record.message)

    async def events(self, task: str, text: bool = True) -> AsyncGenerator[Record | LiveText, None]:
        """Everything stored for a task, from its start to its report. With `text`, replies as they are written too."""
        await (self.watch(task) if text else self._require(task, AUDITOR))
        tap = Tap(await self.store(AUDITOR), task, chunks=False)
        async with contextlib.aclosing(tap.follow(text)) as events:
            async for event in events:
                if isinstance(event, Record) and event.kind == "report" and event.address.role == ROOT:
                    break
                yield event
        async for straggler in tap.read():  # streams have no common order
            yield straggler
        yield event

    async def watch(self, task: str) -> None:
        """Have the task's replies streamed from now on. An auditor can only see what others have asked for."""
        store, asked = await self.store(CLIENT), await self._assignment(task)
        if store.connection.credentials.user == CLIENT and not (asked.watched or await self._report(task)):
            await store.write(_root(task), "control", Watch(), WATCH)

    async def cancel(self, task: str) -> bool:
        """False if the task had already ended."""
        await self._require(task)
        if await self._report(task):
            return False
        await (await self.store(CLIENT)).write(_root(task), "control", Cancel(), CANCEL)
        return True

    def abandon(self, task: str) -> None:
        """Cancel without waiting, as a caller must that is being cancelled itself. `close` sees it through."""

        async def wind_up() -> None:
            with contextlib.suppress(HubspokeError, TimeoutError):
                if await self.cancel(task):
                    await asyncio.wait_for(self.result(task), WIND_UP_SECONDS)

        self._abandoning.add(winding := asyncio.create_task(wind_up()))
        winding.add_done_callback(self._abandoning.discard)

    async def approvals(self) -> list[Approval]:
        """The calls that wait for a person, oldest first."""
        return await history.pending_approvals(await self.store(APPROVER))

    async def approve(self, approval: str, note: str = "", by: str = "") -> None:
        await self._decide(approval, True, note, by)

    async def deny(self, approval: str, note: str = "", by: str = "") -> None:
        await self._decide(approval, False, note, by)

    async def tasks(self) -> AsyncGenerator[TaskSummary, None]:
        """Newest first."""
        async for summary in history.tasks(await self.store(AUDITOR)):
            yield summary

    async def tree(self, task: str) -> Tree:
        store, tree = await self.auditor(), Tree(task)
        await self._require(task, AUDITOR)
        async for record in Tap(store, task, chunks=False).read():
            tree.add(record)
        return tree

    async def replicas(self) -> list[Replica]:
        return await roll_call((await self.auditor()).connection)

    async def read_file(self, task: str, file: ResultFile) -> bytes:
        return await (await self.store(CLIENT)).read_bytes(shelf(_root(task), "report"), Blob(file.sha256, file.size))

    async def save_files(self, result: Result, folder: str | Path) -> None:
        """Sets each file's `path`. A name that is taken gets a number, so nothing is overwritten."""
        for file in result.files:
            path, store = unused_path(Path(folder, file.name)), await self.store(CLIENT)
            try:
                await store.download(shelf(_root(result.task), "report"), File(file.sha256, file.size, file.name), path)
            except OSError as error:
                path.unlink()  # or a part would pass for the whole
                raise ConfigError(
                    f"Cannot save {path}: {error.strerror}. Use: hubspoke result {result.task} --out FOLDER"
                ) from None
            file.path = str(path)

    async def store(self, name: str) -> Store:
        """The bus, with the rights of `name` if we have those credentials."""
        if name not in self._stores:
            async with self._opening:
                credentials = self.home.credentials(name)
                if credentials.user not in self._stores:
                    connection = await Connection(credentials, PATIENCE_SECONDS).open()
                    folder = None if remote_credentials() else self.home.path
                    store = Intake(connection, folder) if credentials.user == CLIENT else Store(connection)
                    self._stores[credentials.user] = store
                self._stores[name] = self._stores[credentials.user]
        return self._stores[name]

    async def auditor(self) -> Store:
        """The bus, for a reader who must see every role."""
        if not self.home.sees_all():
            raise Denied(f"These credentials do not see the whole team. {how_to_get(AUDITOR)}")
        return await self.store(AUDITOR)

    def fail(self, error: HubspokeError) -> None:
        """No result will come."""
        self._failure = error
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_exception(error)

    async def close(self) -> None:
        await asyncio.gather(*self._abandoning)
        for store in set(self._stores.values()):
            await store.connection.close()

    async def _reports(self) -> Feed:
        if not self._feed:
            store = await self.store(CLIENT)
            async with self._opening:
                if not self._feed:
                    feed = Feed(store, lambda address, _: self._unreported.discard(address))
                    await feed.start([f"tap.{ROOT}.report.*"])
                    store.connection.on_gap.append(self._unreported.clear)
                    self._feed = feed
        return self._feed

    async def _require(self, task: str, rights: str = CLIENT) -> None:
        with contextlib.suppress(Malformed):  # it exists, and gets a failed report
            await self._assignment(task, rights)

    async def _assignment(self, task: str, rights: str = CLIENT) -> Assignment:
        stored = await (await self.store(rights)).read(_root(task), "assign")
        if stored is None:
            raise ConfigError(f"There is no task {task}. List them with `hubspoke tasks`.")
        if isinstance(stored, Tombstone):
            raise ConfigError(f"Task {task} was pruned, and its id cannot be used again.")
        return expect(stored, Assignment)

    async def _report(self, task: str) -> Report | None:
        stored = await (await self.store(CLIENT)).read(_root(task), "report")
        return expect(stored, Report) if stored else None

    async def _decide(self, approval: str, approved: bool, note: str, by: str) -> None:
        store = await self.store(APPROVER)
        request = await history.pending_approval(store, approval)
        decision = Decision(approved, request.tool, request.arguments, by or getpass.getuser(), note)
        try:
            first = await store.claim(_root(request.task), "control", decision, decision_slot(approval))
        except Denied as refusal:
            raise Denied(f"{refusal} Only the approver decides. {how_to_get(APPROVER)}") from None
        if not first:
            raise HubspokeError(f"Someone else has just decided {approval}.")


def _root(task: str) -> Address:
    if not TASK_ID.fullmatch(task):
        raise ConfigError(f"{task!r} is no task id: use 1 to 64 letters, digits, _ or -.")
    return Address(ROOT, task)


def unused_path(path: Path) -> Path:
    """Creates the file, so that two savers cannot pick the same name."""
    candidate, number = path, 1
    while True:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                candidate.touch(exist_ok=False)
                return candidate
        except OSError as error:
            raise ConfigError(f"Cannot save to {path.parent}: {error.strerror}. Choose another folder.") from None
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
