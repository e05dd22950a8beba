"""Loaded tables on disk, kept until their file changes or goes. Replicas share them, and load one at a time."""

import contextlib
import fcntl
import hashlib
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from hubspoke_agents.tables.base import Shape, Stop
from hubspoke_agents.tables.load import load

READER_VERSION = 3  # raise it when a file would now be read differently


def version_of(path: Path) -> str:
    """Changes whenever the file does. SQLite's latest changes may be in its log alone."""
    states = []
    for file in (path, Path(f"{path}-wal")):
        with contextlib.suppress(OSError):
            state = file.stat()
            states.append((state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns if file == path else 0))
    return _digest(READER_VERSION, path, states)


class Cache:
    def __init__(self, folder: Path, files: Iterable[Path]) -> None:
        """`files` are all that it may hold copies of."""
        self._folder, self._files = folder, list(files)

    def get(self, path: Path, kind: str, part: str, stop: Stop) -> tuple[Path, Shape]:
        entry = self._folder / f"{version_of(path)}-{_digest(kind, part)}"
        if not entry.exists():
            with self._lock(stop):
                if not entry.exists():
                    self._prune()
                    self._fill(entry, path, kind, part, stop)
        return entry / "table.duckdb", msgspec.json.decode((entry / "shape.json").read_bytes(), type=Shape)

    def _fill(self, entry: Path, path: Path, kind: str, part: str, stop: Stop) -> None:
        (draft := self._folder / "draft").mkdir()
        try:
            shape = load(path, kind, part, draft / "table.duckdb", stop)
            for scratch in ("table.csv", "table.parquet"):
                (draft / scratch).unlink(missing_ok=True)
            (draft / "shape.json").write_bytes(msgspec.json.encode(shape))
            draft.rename(entry)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _prune(self) -> None:
        current = {version_of(path) for path in self._files}
        for entry in self._folder.iterdir():
            if entry.is_dir() and entry.name.partition("-")[0] not in current:
                shutil.rmtree(entry, ignore_errors=True)

    @contextlib.contextmanager
    def _lock(self, stop: Stop) -> Iterator[None]:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            while True:
                stop.check()
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                stop.wait(0.02)
            yield


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]
