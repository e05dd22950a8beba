"""Ranked search over passages, in SQLite's FTS5. Several processes may share one index file."""

import itertools
import re
import sqlite3
import threading
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hubspoke_agents.documents.pages import pieces, read_pages, stamp
from hubspoke_agents.text import Unreadable

PASSAGE_CHARS = 1200
MAX_TERMS = 64
BUSY_SECONDS = 120
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: spaces do not part their words, so each character is a token.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
SCHEMA = """
create table if not exists documents (name text primary key, stamp text, problem text, first integer, last integer);
create virtual table if not exists passages using fts5 (
    words, title, name unindexed, page unindexed, text unindexed,
    tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'"
);
"""


class Hit(NamedTuple):
    name: str
    page: int
    text: str


class Index:
    def __init__(self, path: Path | None = None) -> None:
        """With no path, it is private and vanishes with this object."""
        self._lock = threading.Lock()
        self._database = sqlite3.connect(
            path or "", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._database.executescript(f"pragma synchronous = normal; begin immediate; {SCHEMA} commit;")

    def search(self, files: dict[str, Path], query: str, limit: int) -> tuple[list[Hit], dict[str, str]]:
        """The best passages of these files as they are now, and why any of the files could not be read."""
        with self._lock:
            self._refresh(files)
            best = "select name, page, text from passages where passages match ? order by rank limit ?"
            hits = [Hit(*row) for row in self._database.execute(best, (match_expression(query), limit))]
            return hits, dict(self._database.execute("select name, problem from documents where problem != ''"))

    def _refresh(self, files: dict[str, Path]) -> None:
        known = dict(self._database.execute("select name, stamp from documents"))
        changes: list[tuple[str, Path | None]] = [(name, None) for name in known.keys() - files.keys()]
        changes += [(name, path) for name, path in files.items() if known.get(name) != _stamp(path)]
        # Files are read outside the transaction, so that other replicas wait only for the writing.
        for batch in _batches(_read(name, path) for name, path in changes):
            with self._database:
                self._database.execute("begin immediate")
                for document in batch:
                    self._replace(document)

    def _replace(self, document: "_Document") -> None:
        run, name = self._database.execute, document.name
        for rows in run("select first, last from documents where name = ?", [name]).fetchall():
            run("delete from passages where rowid between ? and ?", rows)
            run("delete from documents where name = ?", [name])
        if not document.stamp:
            return
        (before,) = run("select rowid from passages order by rowid desc limit 1").fetchone() or (0,)
        row = before
        for number, page in enumerate(document.pages, 1):
            for text in pieces(page, PASSAGE_CHARS):
                title, row = _words(name) if row == before else "", row + 1
                values = row, _words(text), title, name, number, text.strip()
                run("insert into passages (rowid, words, title, name, page, text) values (?, ?, ?, ?, ?, ?)", values)
        run("insert into documents values (?, ?, ?, ?, ?)", (name, document.stamp, document.problem, before + 1, row))


class _Document(NamedTuple):
    name: str
    stamp: str  # empty if it is gone
    pages: list[str]
    problem: str = ""


def match_expression(query: str) -> str:
    """Any of the words; each is quoted, so none is syntax. INV-17 counts once whole, and once for each part."""
    terms = []
    for typed in _folded(query).split():
        terms += [typed, *re.findall(rf"[^\W_{UNSPACED}]{{2,}}", typed)]
        terms += re.findall(f"(?=([{UNSPACED}]{{2}}))", typed)
    quoted = (_words(re.sub('["\0\ud800-\udfff]', " ", term)) for term in dict.fromkeys(terms))
    return " OR ".join(f'"{term}"' for term in itertools.islice(quoted, MAX_TERMS)) or '""'


def _folded(text: str) -> str:
    """Ligatures, wide letters, soft hyphens and ß match as they are typed."""
    return unicodedata.normalize("NFKC", text).casefold().replace("\xad", "")


def _words(text: str) -> str:
    return re.sub(f"[{UNSPACED}]", r" \g<0> ", _folded(text))


def _stamp(path: Path) -> str:
    try:
        return stamp(path)
    except OSError:  # deleted since it was listed
        return ""


def _read(name: str, path: Path | None) -> _Document:
    version = _stamp(path) if path else ""
    try:
        return _Document(name, version, read_pages(path) if path else [])
    except Unreadable as cause:
        return _Document(name, version, [], str(cause))


def _batches(documents: Iterator[_Document], max_pages: int = 200) -> Iterator[list[_Document]]:
    batch, pages = [], 0
    for document in documents:
        batch.append(document)
        if (pages := pages + len(document.pages) + 1) >= max_pages:
            yield batch
            batch, pages = [], 0
    if batch:
        yield batch
