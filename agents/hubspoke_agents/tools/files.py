"""Tools for an assignment's folder and the worker's `data`. A path is looked up among the visible files, by name."""

import functools
import itertools
import os
import posixpath
import unicodedata
from collections.abc import Callable
from pathlib import Path

from hubspoke_agents.documents.pages import PAGE_CHARS, read_pages, stamp
from hubspoke_agents.schema import Refusal, to_text
from hubspoke_agents.text import Unreadable
from hubspoke_agents.tools.base import Context, Site, Tool
from hubspoke_agents.tools.functions import function_tool
from hubspoke_agents.tools.sources import data_files, folder_files
from hubspoke_agents.workspace import LONG_TEXTS, is_storable

MAX_LISTED = 200
MAX_SUGGESTED = 10


def list_files(site: Site) -> Tool:
    def list_files(context: Context, containing: str = "") -> str:
        """List the files that you can read, with their sizes.

        Args:
            containing: Only paths that contain this text
        """
        own = folder_files(context.folder)
        files = own | {name: path for name, path in data_files(site).items() if name not in own}
        names = [name for name in files if containing.casefold() in name.casefold()]
        lines = [f"{name} ({files[name].stat().st_size:,} bytes)" for name in names[:MAX_LISTED]]
        if len(names) > MAX_LISTED:
            lines.append(f"[Cut after {MAX_LISTED} of {len(names):,} files. Narrow the list with `containing`]")
        return "\n".join(lines) or "There are no such files."

    return function_tool(list_files, repeatable=True, files="read")


def read_file(site: Site) -> Tool:
    return reader(lambda: data_files(site))


def reader(data: Callable[[], dict[str, Path]]) -> Tool:
    def read_file(context: Context, path: str, page: int = 1) -> str:
        """Read a text, Markdown, HTML, PDF or DOCX file. A long one comes in pages.

        Args:
            page: The page to start at; the first is 1
        """
        file = _find(path, data() | folder_files(context.folder))
        try:
            return _from_page(_remembered_pages(file, stamp(file)), path, page)
        except Unreadable as cause:
            raise Refusal(f"Cannot read {path}: {cause}.") from None

    return function_tool(read_file, repeatable=True, files="read")


def write_file(site: Site) -> Tool:
    def write_file(context: Context, path: str, content: str) -> str:
        """Write a text file in your folder, in place of any of that name. It goes back with your report."""
        name = posixpath.normpath(path)
        target = context.folder / name
        if not is_storable(name) or name.startswith(LONG_TEXTS) or target.resolve() != target:
            raise Refusal(f"Cannot write {path!r}. Use a relative path inside your folder, such as notes.md.")
        if not os.path.exists(target) and name in data_files(site):
            raise Refusal(f"{name} is read-only. Choose another name.")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            return f"Wrote {name} ({target.write_bytes(to_text(content).encode()):,} bytes)."
        except OSError as error:
            raise Refusal(f"Cannot write {name}: {error.strerror}. Choose another name.") from None

    return function_tool(write_file, repeatable=True, files="write")


def _find(path: str, files: dict[str, Path]) -> Path:
    name = posixpath.normpath(path)
    for spelling in (name, unicodedata.normalize("NFD", name)):  # macOS may store é as two characters
        if spelling in files:
            return files[spelling]
    alike = [known for known in files if posixpath.basename(name).casefold() in known.casefold()]
    choices = ", ".join(itertools.islice(alike or files, MAX_SUGGESTED))
    raise Refusal(f"There is no file {path!r}. " + (f"Your files include: {choices}" if files else "You have none."))


@functools.lru_cache(maxsize=8)
def _remembered_pages(path: Path, version: str) -> list[str]:
    return read_pages(path)


def _from_page(pages: list[str], name: str, first: int) -> str:
    """As many whole pages as fit."""
    if not 1 <= first <= len(pages):
        raise Refusal(f"{name} has pages 1 to {len(pages)}.")
    if len(pages) == 1:
        return pages[0] or "[The file is empty]"
    shown: list[str] = []
    for number in range(first, len(pages) + 1):
        if shown and sum(map(len, shown)) + len(pages[number - 1]) > PAGE_CHARS:
            return "\n".join([*shown, f"[To read on, call read_file with page={number}]"])
        shown.append(f"[{name}, page {number} of {len(pages)}]\n{pages[number - 1]}")
    return "\n".join(shown)
