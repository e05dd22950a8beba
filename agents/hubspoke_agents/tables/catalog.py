"""The tables that one call can see: their names, how they are described, and which database runs a query on them."""

import functools
import re
from pathlib import Path, PurePath

from msgspec import Struct

from hubspoke_agents.schema import Refusal
from hubspoke_agents.tables import duck
from hubspoke_agents.tables.base import Note, QueryFailed, Shape, Stop
from hubspoke_agents.tables.cache import Cache, version_of
from hubspoke_agents.tables.load import FORMATS, format_of, sheets_of
from hubspoke_agents.tables.render import result_text
from hubspoke_agents.tables.servers import Server
from hubspoke_agents.tables.sqlite import Sqlite
from hubspoke_agents.tables.statement import check_query, folded, quoted, table_names, words
from hubspoke_agents.text import Unreadable

DETAIL_CHARS = 12_000  # tables past this are listed by name alone
PART_CHARS = 8000  # the most for any other part of an answer
RESERVED = "order group user table from to end desc limit default check case column"
NO_TABLES = f"There are no tables. They come from databases and from files that end in {', '.join(FORMATS)}."


class File(Struct):
    label: str
    path: Path
    cache: Cache


class Table(Struct):
    name: str
    part: str = ""  # its name in its workbook or database
    file: File | None = None
    database: Sqlite | Server | None = None  # which can query it in place, by that name
    notes: list[Note] = []

    @property
    def origin(self) -> str:
        if self.database:
            return f"{self.database.label} ({self.database.dialect} SQL)"
        assert self.file
        return f"{self.file.label}{self.part and ', ' + self.part} (DuckDB SQL)"

    @property
    def sql_name(self) -> str:
        if isinstance(self.database, Server):
            return ".".join(_shown(part, self.database) for part in self.name.split(".", 1))
        return _shown(self.name, self.database)


class Catalog:
    def __init__(self, servers: list[Server], files: list[File], stop: Stop) -> None:
        self._stop, self._servers = stop, servers
        self._tables: list[Table] = []
        self._named: dict[str, Table] = {}
        self._problems: list[str] = []
        sources: list[Server | File] = [*servers, *files]
        for source in sources:
            try:
                for table in _tables_of(source):
                    self._add(table)
            except (Unreadable, OSError) as error:
                self._problems.append(_problem(source.label, error))
        for table in self._tables:
            if table.file and table.part and not table.database:
                for alias in (table.part, f"{PurePath(table.file.label).stem}_{table.part}"):
                    self._named.setdefault(folded(alias), table)

    def describe(self, search: str = "") -> str:
        tables = [table for table in self._tables if folded(search) in folded(table.name)] or self._tables
        tables.sort(key=lambda table: folded(table.name) != folded(search))
        parts, size = list[str](), 0
        while len(parts) < len(tables) and size < DETAIL_CHARS:
            parts.append(self._details(tables[len(parts)]))
            size += len(parts[-1])
        if rest := tables[len(parts) :]:
            parts.append(_cut(f"{len(rest):,} more; give list_tables a name to see its columns: {_names(rest)}"))
        return "\n\n".join(filter(None, [*parts, _cut("\n".join(self._problems))])) or NO_TABLES

    def run(self, sql: str, database: str = "") -> str:
        check_query(sql)
        named = {name: table for name in table_names(sql) if (table := self._find(name))}
        engine = self._engine(named, database)
        try:
            if engine:
                result, notes = engine.query(sql, self._stop), [(t, n) for t in named.values() for n in t.notes]
            else:
                loaded = {name: self._load(table) for name, table in named.items()}
                notes = [(named[name], note) for name, (_, shape) in loaded.items() for note in shape.notes]
                files = {_view_name(name, named[name]): file for name, (file, _) in loaded.items()}
                result = duck.query(sql, files, self._stop)
        except Unreadable as error:
            raise Refusal(str(error)) from None
        except QueryFailed as error:
            raise Refusal(f"{_cut(str(error))}\n{self._help(list(named.values()))}") from None
        used = words(sql)
        lines = [f"Note on {t.name}: {n.text}" for t, n in notes if not n.column or used & {"*", folded(n.column)}]
        return "\n".join(filter(None, [_cut("\n".join(lines)), result_text(result)]))

    def _add(self, table: Table) -> None:
        """A file's table gives way to an earlier one of its name, and both say so."""
        self._tables.append(table)
        first = self._named.setdefault(folded(table.name), table)
        if first is not table and table.file:
            name, number = table.name, 2
            while self._named.setdefault(folded(f"{name}_{number}"), table) is not table:
                number += 1
            table.name, table.database = f"{name}_{number}", None
            table.notes.append(Note(f"It is from {table.file.label}; {first.name} is from {first.origin}."))
            first.notes.append(Note(f"It is from {first.origin}; {table.file.label} has the table {table.name}."))

    def _find(self, name: str) -> Table | None:
        return self._named.get(name) or self._named.get(name.rpartition(".")[2])

    def _engine(self, named: dict[str, Table], chosen: str) -> Sqlite | Server | None:
        """None stands for DuckDB, which can join any files."""
        servers = [server for server in self._servers if server.label == chosen]
        if servers:
            return servers[0]
        engines = {table.database for table in named.values() or self._tables}
        names = {folded(table.name) for table in named.values()}
        holders = {t.database for t in self._tables if not t.file and folded(t.name) in names}
        if len(holders) > 1:
            labels = ", ".join(server.label for server in self._servers)
            raise Refusal(f"These tables are in several databases. Set `database` to one of: {labels}.")
        if holders and len(engines) > 1:
            raise Refusal("A query cannot join a database server's tables with files. Query each by itself.")
        return engines.pop() if len(engines) == 1 else None

    def _load(self, table: Table) -> tuple[Path, Shape]:
        file = table.file
        assert file
        try:
            path, shape = file.cache.get(file.path, format_of(file.label), table.part, self._stop)
            if shape.problem:
                raise Unreadable(shape.problem)
        except (Unreadable, OSError) as error:
            raise Unreadable(_problem(f"{file.label}{table.part and ', ' + table.part}", error)) from None
        shape.notes += table.notes
        return path, shape

    def _details(self, table: Table, sample: bool = True) -> str:
        try:
            shape = table.database.shape(table.part, self._stop) if table.database else self._load(table)[1]
        except (Unreadable, Refusal) as error:  # a view may be too slow even for a sample
            self._stop.check()
            return f"{table.sql_name}: {error}"
        count = "" if shape.count is None else f"{shape.count:,} rows, "
        columns = ", ".join(f"{_shown(name, table.database)} {kind}".strip() for name, kind in shape.columns.items())
        notes = [f"Note: {note.text}" for note in shape.notes or table.notes]
        lines = [f"Table {table.sql_name}: {count}from {table.origin}", f"Columns: {columns}", *notes]
        return _cut("\n".join(lines + (shape.sample if sample else [])))

    def _help(self, tables: list[Table]) -> str:
        details = _cut("\n".join(self._details(table, sample=False) for table in tables))
        listing = f"The tables are: {_names(self._tables)}" if self._tables else NO_TABLES
        return "\n".join(filter(None, [details, _cut(listing), _cut("\n".join(self._problems))]))


def _tables_of(source: Server | File) -> list[Table]:
    if isinstance(source, Server):
        return [Table(name, name, database=source) for name in source.tables()]
    stem, kind = PurePath(source.label).stem, format_of(source.label)
    if not kind:
        raise Unreadable("this kind of workbook is not supported. Save it as XLSX.")
    if kind == "SQLite":
        database = Sqlite(source.path, source.label)
        return [Table(name, name, source, database) for name in database.tables()]
    sheets = _sheets(source.path, version_of(source.path)) if kind == "XLSX" else [""]
    return [Table(sheet if len(sheets) > 1 else stem, sheet, source) for sheet in sheets]


@functools.lru_cache(4096)
def _sheets(path: Path, version: str) -> list[str]:
    return sheets_of(path)


def _view_name(written: str, table: Table) -> str:
    """DuckDB ignores the case of ASCII letters only."""
    return next((name for name in (table.name, table.part) if folded(name) == written), written)


def _shown(name: str, database: Sqlite | Server | None) -> str:
    """As it has to be written in a query."""
    dialect = database.dialect if database else ""
    plain = r"[a-z_][a-z0-9_]*" if dialect == "PostgreSQL" else r"[A-Za-z_][A-Za-z0-9_]*"
    if re.fullmatch(plain, name) and name.lower() not in RESERVED.split():
        return name
    return f"`{name}`" if dialect == "MySQL" else quoted(name)


def _problem(label: str, error: Exception) -> str:
    return f"Cannot read {label}: {getattr(error, 'strerror', None) or error}"


def _names(tables: list[Table]) -> str:
    return ", ".join(table.sql_name for table in tables)


def _cut(text: str) -> str:
    return text if len(text) <= PART_CHARS else f"{text[:PART_CHARS]}…[cut]"
