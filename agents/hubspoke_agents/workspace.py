"""An assignment's private folder. The bus holds its files; the folder is a copy, made when a tool first needs it."""

import asyncio
import contextlib
import os
import shutil
import stat
import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Assignment, File, FileName, Input, Outcome, Stored
from hubspoke_bus.store import Store, shelf
from hubspoke_bus.subjects import Address

LONG_CHARS = 50_000  # a longer input or result reaches the model as a file with a preview
PREVIEW_CHARS = 4000
LONG_TEXTS = "_long/"
MAX_CHANGED_FILES = 200
TICK_NS = 2 * 10**9  # of the coarsest file system clock


def long_input_name(position: int) -> str:
    return f"{LONG_TEXTS}input-{position + 1}.txt"


def preview(text: str, name: str) -> str:
    cut = f"[Cut after {PREVIEW_CHARS:,} of {len(text):,} characters. All of it is in the file {name}]"
    return f"{text[:PREVIEW_CHARS]}\n{cut}"


def input_files(inputs: list[Input]) -> list[dict[str, File]]:
    """Each input's files, by their names in the folder."""
    taken: set[str] = set()
    placed = []
    for position, given in enumerate(inputs):
        files = {f"input-{position + 1}/{file.name}" if file.name in taken else file.name: file for file in given.files}
        taken |= files.keys()
        placed.append(files)
    return placed


class Workspace:
    def __init__(self, store: Store, address: Address, assignment: Assignment, parent: Path) -> None:
        self._store, self._address, self._assignment, self._parent = store, address, assignment, parent
        self._folder: Path | None = None
        self._opening = asyncio.Lock()
        self._known: dict[str, tuple[int, int]] = {}
        self._applied: set[str] = set()  # the slots whose files the folder holds

    async def open(self, steps: dict[str, Stored]) -> Path:
        """The folder, with the inputs and what these steps left. What it already holds is not fetched again."""
        async with self._opening:
            if not self._folder:
                self._parent.mkdir(parents=True, exist_ok=True)
                self._folder = Path(tempfile.mkdtemp(dir=self._parent)).resolve()
                await self._fetch_inputs(self._folder)
            self._remember(self._folder)  # first, since it deletes links, which a download would follow
            missing = {
                slot: step
                for slot, step in steps.items()
                if isinstance(step, Outcome) and (step.files or step.removed) and slot not in self._applied
            }
            for slot, outcome in missing.items():
                await self._apply(self._folder, outcome)
                self._applied.add(slot)
            if missing:
                self._remember(self._folder)
            return self._folder

    async def save_changes(self, outcome: Outcome, slot: str) -> None:
        """Store the files that are new or changed since `open`, and note them in the outcome."""
        assert self._folder
        try:
            now = _listing(self._folder)
            changed = [name for name, state in now.items() if self._known.get(name) != state]
            if len(changed) > MAX_CHANGED_FILES:
                raise ConfigError(f"{len(changed)} files changed, and one call may change {MAX_CHANGED_FILES}.")
            own = shelf(self._address, "step")
            outcome.files = [await self._store.upload(own, name, self._folder / name) for name in changed]
        except (ConfigError, OSError, RecursionError) as error:  # the last two: folders nested too deeply
            outcome.text, outcome.failed = f"{outcome.text}\nError: its files were not kept. {error}", True
            self.close()  # so that the folder is again what the journal says
        else:
            outcome.removed = [name for name in self._known if name not in now]
            self._applied.add(slot)

    async def shorten(self, outcome: Outcome, slot: str) -> Outcome:
        """Turn a result that is too long for a prompt into a file and a preview."""
        if len(outcome.text) <= LONG_CHARS:
            return outcome
        name = f"{LONG_TEXTS}result-{slot}.txt"
        file = await self._store.write_file(shelf(self._address, "step"), name, outcome.text.encode())
        self._applied.discard(slot)  # the folder lacks this file
        return replace(outcome, text=preview(outcome.text, name), files=[*outcome.files, file])

    def close(self) -> None:
        if self._folder:
            remove_tree(self._folder)
        self._folder = None
        self._known = {}
        self._applied.clear()

    async def _fetch_inputs(self, folder: Path) -> None:
        inputs = self._assignment.inputs
        for position, (given, files) in enumerate(zip(inputs, input_files(inputs), strict=True)):
            for name, file in files.items():
                await self._store.download(shelf(self._address, "assign"), file, folder / name)
            if len(given.text) > LONG_CHARS:
                (folder / LONG_TEXTS).mkdir(exist_ok=True)
                (folder / long_input_name(position)).write_bytes(given.text.encode())

    async def _apply(self, folder: Path, outcome: Outcome) -> None:
        for name in outcome.removed:
            (folder / name).unlink(missing_ok=True)
        for file in outcome.files:
            remove_tree(folder / file.name)  # an emptied folder of that name
            await self._store.download(shelf(self._address, "step"), file, folder / file.name)

    def _remember(self, folder: Path) -> None:
        """New files are backdated, or a rewrite of the same size within one tick would look like no change."""
        now = _listing(folder)
        for name, (size, written) in now.items():
            if self._known.get(name) != (size, written):
                os.utime(folder / name, ns=(written, written - TICK_NS))
                now[name] = size, (folder / name).stat().st_mtime_ns
        self._known = now


def remove_tree(folder: Path) -> None:
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)


def _listing(folder: Path) -> dict[str, tuple[int, int]]:
    """The regular files. All else is deleted: a link made by sandboxed code may point anywhere on this host."""
    found = {}
    folder.chmod(0o700)
    for parent, folders, files in os.walk(folder):
        for path in sorted(Path(parent, name) for name in folders + files):
            state, name = path.lstat(), path.relative_to(folder).as_posix()
            if stat.S_ISREG(state.st_mode) and is_storable(name):
                found[name] = state.st_size, state.st_mtime_ns
                path.chmod(state.st_mode & 0o777 | 0o600)  # code may have locked it
            elif stat.S_ISDIR(state.st_mode):
                path.chmod(0o700)
            else:
                path.unlink()
    return found


def is_storable(name: str) -> bool:
    try:
        msgspec.convert(name.encode().decode(), FileName)
    except ValueError:
        return False
    return True
