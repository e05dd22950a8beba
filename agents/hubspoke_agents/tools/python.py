"""run_python. The code sees the assignment's folder, and a mirror of `data` that holds only the visible files."""

import asyncio
import contextlib
import fcntl
import importlib.util
import os
import shutil
import tempfile
from pathlib import Path

from hubspoke_agents.extras import install_command
from hubspoke_agents.sandbox import kinds
from hubspoke_agents.sandbox.process import Limits, run_code
from hubspoke_agents.schema import to_text
from hubspoke_agents.tools.base import Context, Site, Tool
from hubspoke_agents.tools.functions import function_tool
from hubspoke_agents.tools.sources import data_files, folder_files
from hubspoke_agents.workspace import remove_tree

AT_ONCE = max(2, min(os.cpu_count() or 2, 8))
LIBRARIES = ("pandas", "numpy", "matplotlib", "openpyxl")
COMMON = (
    "Run a Python script and get what it prints. Each run starts afresh, in your folder; "
    "files that it writes there are kept, and go back with your report. "
)
MONTY = (
    "This is a subset of Python, with csv, json, re, math, datetime, decimal, statistics and pathlib, but no numpy, "
    "pandas, matplotlib, io or yield. For a chart, write SVG text to a file. There is no network. "
)


def run_python(site: Site) -> Tool:
    worker, turns = site.worker, asyncio.Semaphore(AT_ONCE)
    kind, limits = kinds.choose(worker.sandbox), Limits(worker.python_seconds, worker.python_megabytes)

    async def run_python(context: Context, code: str) -> str:
        async with turns:
            data = await asyncio.to_thread(_mirror_data, site)
            if kind != "monty":
                _link_data(data, Path(kinds.DATA) if kind == "bubblewrap" else data, context.folder)
            temporary = Path(tempfile.mkdtemp(dir=context.folder.parent))
            try:
                places = kinds.Places(context.folder, data, temporary, (site.home, site.root))
                return await run_code(to_text(code), kind, places, limits)
            finally:
                remove_tree(temporary)

    tool = function_tool(run_python, repeatable=kind != "none" or "run_python" in worker.repeatable, files="write")
    tool.spec.description, tool.note = _description(kind, limits, bool(worker.data)), _note(kind, worker.sandbox)
    return tool


def _link_data(data: Path, seen_at: Path, folder: Path) -> None:
    """Gives `data` the names that the other tools use. The workspace deletes all links after the call."""
    for source in data.iterdir():
        link = folder / source.name
        if not os.path.lexists(link):
            link.symlink_to(seen_at / source.name)
        elif source.is_dir() and not link.is_symlink() and link.is_dir():
            _link_data(source, seen_at / source.name, link)


def _mirror_data(site: Site) -> Path:
    """Hard links, or copies where there can be none. A mount of the real folders would show all that is in them."""
    mirror, wanted = site.cache / "data", data_files(site)
    mirror.mkdir(parents=True, exist_ok=True)
    with (site.cache / "data.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name, path in folder_files(mirror).items():
            if name in wanted and _version(path) == _version(wanted[name]):
                del wanted[name]
            else:
                path.unlink()
                with contextlib.suppress(OSError):  # it stops at the first folder that is not empty
                    for parent in Path(name).parents[:-1]:
                        (mirror / parent).rmdir()
        for name, path in wanted.items():
            (mirror / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(path, mirror / name)
            except OSError:
                with contextlib.suppress(PermissionError, FileNotFoundError):  # no other tool can read it either
                    shutil.copy2(path, mirror / name)
    return mirror


def _version(path: Path) -> tuple[int, int]:
    state = path.stat()
    return state.st_size, state.st_mtime_ns


def _installed() -> list[str]:
    return [name for name in LIBRARIES if importlib.util.find_spec(name)]


def _description(kind: kinds.Kind, limits: Limits, has_data: bool) -> str:
    if kind == "monty":
        abilities = MONTY + "Your read-only data is under /data/. " * has_data
    else:
        abilities = f"Libraries: {', '.join(['the standard library', *_installed()])}. "
        abilities += "Save a chart with savefig. " * ("matplotlib" in _installed())
        abilities += "There is no network. " * (kind == "bubblewrap")
    return f"{COMMON}{abilities}Limits: {limits.seconds:g} seconds and {limits.megabytes:,} MB."


def _note(kind: kinds.Kind, wanted: str) -> str:
    if kind == "none":
        return 'run_python has no sandbox (sandbox = "none"): a model\'s code can do all that this user can.'
    if kind == "monty":
        why = f", since {kinds.bubblewrap_problem()}" if wanted == "auto" else ""
        return f"run_python uses Monty, a subset of Python with no pandas or matplotlib{why}. {kinds.GET_BUBBLEWRAP}"
    charts = f" For pandas and matplotlib: {install_command('charts')}" * ("matplotlib" not in _installed())
    return f"run_python uses full Python under bubblewrap.{charts}"
