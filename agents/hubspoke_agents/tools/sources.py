"""The files that a worker may see. Every tool goes through here, so all hide the same things."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from hubspoke_agents.schema import to_text
from hubspoke_agents.tools.base import Site

PRIVATE = re.compile(r"\..*|.*\.env|team\.toml", re.DOTALL)
TEAM_TABLE = re.compile(rb"\bworkers\s*(\]|\.|=\s*\{)")
TEAM_FILE_BYTES = 1_000_000


def data_files(site: Site) -> dict[str, Path]:
    """By the name that the model knows: a listed file's own, or `<listed folder>/<path inside it>`."""
    found: dict[str, Path] = {}
    for listed in site.worker.data:
        if "://" not in str(listed):
            named = Path(os.path.abspath(site.root / listed))
            for inside, path in _visible(named.resolve(), site.home.resolve()):
                name = Path(named.name, inside)
                if found.get(name.as_posix(), path) != path:  # two sources of one name
                    name = named.parent.name / name
                found[to_text(name.as_posix())] = path
    return found


def folder_files(folder: Path) -> dict[str, Path]:
    """An assignment's inputs, and what its calls wrote."""
    return {name.as_posix(): path for name, path in _walk(folder, hide=lambda path: False)}


def _visible(source: Path, home: Path) -> Iterator[tuple[Path, Path]]:
    if source.is_relative_to(home):
        return
    if source.is_file():
        yield Path(), source
    yield from _walk(source, hide=lambda path: path == home or _is_private(path))


def _walk(top: Path, hide: Callable[[Path], bool]) -> Iterator[tuple[Path, Path]]:
    """Regular files only, and no link is followed."""
    for parent, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if not hide(Path(parent, name)))
        for path in (Path(parent, name) for name in sorted(files)):
            if not hide(path) and not path.is_symlink() and path.is_file():
                yield path.relative_to(top), path


def _is_private(path: Path) -> bool:
    """Any team's home and team file count, under any name."""
    return bool(PRIVATE.fullmatch(path.name)) or (path / "launcher.lock").exists() or _is_team_file(path)


def _is_team_file(path: Path) -> bool:
    """It may hold a database's password, and it holds the other roles' instructions. So does an editor's backup."""
    if ".toml" not in path.name.lower() or not path.is_file():
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return bool(TEAM_TABLE.search(file.read(TEAM_FILE_BYTES).replace(b"\0", b"")))  # the zeros of UTF-16
    return True
