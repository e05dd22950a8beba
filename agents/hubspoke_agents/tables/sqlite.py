"""A SQLite file is queried where it lies, with its own indexes and views."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from hubspoke_agents.tables.base import MAX_ROWS, SAMPLE_ROWS, QueryFailed, Result, Shape, Stop
from hubspoke_agents.tables.render import sample_lines
from hubspoke_agents.tables.rows import Row, cell_text
from hubspoke_agents.tables.statement import quoted, with_backticks
from hubspoke_agents.text import Unreadable

MAX_VALUE_BYTES = 100_000_000


class Sqlite:
    dialect = "SQLite"

    def __init__(self, path: Path, label: str) -> None:
        self.path, self.label = path, label

    def tables(self) -> list[str]:
        listed = "select name from sqlite_master where type in ('table', 'view') and name not glob 'sqlite_*'"
        with self._connect(Unreadable) as database:
            return [name for (name,) in database.execute(listed)]

    def shape(self, table: str, stop: Stop) -> Shape:
        with self._connect(Unreadable) as database, stop.interrupting(database.interrupt):
            columns = dict(database.execute("select name, type from pragma_table_xinfo(?) where hidden != 1", [table]))
            for column, other in database.execute('select "from", "table" from pragma_foreign_key_list(?)', [table]):
                columns[column] += f" REFERENCES {other}"
            return Shape(columns, sample_lines(database.execute(f"select * from {quoted(table)} limit {SAMPLE_ROWS}")))

    def query(self, sql: str, stop: Stop) -> Result:
        with self._connect(QueryFailed) as database, stop.interrupting(database.interrupt):
            cursor = database.execute(with_backticks(sql))
            return Result([column[0] for column in cursor.description or []], cursor.fetchmany(MAX_ROWS + 1))

    def rows(self, table: str) -> Iterator[Row]:
        """The names, then all rows: for a join with another file."""
        with self._connect(Unreadable) as database:
            cursor = database.execute(f"select * from {quoted(table)}")
            yield 0, [column[0] for column in cursor.description]
            yield from enumerate(([cell_text(value) for value in row] for row in cursor), 1)

    @contextlib.contextmanager
    def _connect(self, failure: type[Exception]) -> Iterator[sqlite3.Connection]:
        # In WAL mode even a reader makes files beside the database, which it cannot on a read-only mount.
        frozen = not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists()
        address = f"{self.path.as_uri()}?mode=ro&immutable={int(frozen)}"
        try:
            with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
                database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # which also stops VACUUM INTO
                database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
                database.text_factory = lambda data: data.decode(errors="replace")
                yield database
        except sqlite3.Error as error:
            raise failure(f"{error}.") from None
