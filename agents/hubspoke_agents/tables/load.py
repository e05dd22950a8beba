"""One table of a file, copied into a DuckDB file of its own."""

import csv
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from hubspoke_agents.tables import duck, rows
from hubspoke_agents.tables.base import SAMPLE_ROWS, Note, Shape, Stop
from hubspoke_agents.tables.columns import read_columns
from hubspoke_agents.tables.layout import Layout
from hubspoke_agents.tables.render import sample_lines
from hubspoke_agents.tables.sqlite import Sqlite
from hubspoke_agents.tables.statement import literal, quoted
from hubspoke_agents.tables.totals import doubt_edge_rows, drop_totals
from hubspoke_agents.text import Unreadable, decode_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

FORMATS = {
    **dict.fromkeys([".csv", ".tsv"], "CSV"),
    **dict.fromkeys([".jsonl", ".ndjson"], "JSON Lines"),
    **dict.fromkeys([".xlsx", ".xlsm"], "XLSX"),
    **dict.fromkeys([".sqlite", ".sqlite3", ".db", ".db3"], "SQLite"),
    ".parquet": "Parquet",
}
MAX_MEGABYTES = {"CSV": 500, "JSON Lines": 500, "XLSX": 100, "Parquet": 2000, "SQLite": 2000}


def format_of(name: str | Path) -> str:
    return FORMATS.get(Path(name).suffix.lower(), "")


def may_hold_tables(name: str) -> bool:
    """Also the workbooks that cannot be read, so that their owners are told."""
    return bool(format_of(name)) or name.lower().endswith((".xls", ".xlsb", ".ods", ".numbers"))


def sheets_of(path: Path) -> list[str]:
    from python_calamine import CalamineError

    _check_size(path, "XLSX")
    try:
        return rows.sheet_names(path)
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise Unreadable(f"it is damaged, has a password or is no XLSX workbook ({error}). Save it again.") from None


def load(path: Path, kind: str, part: str, target: Path, stop: Stop) -> Shape:
    """The table is named `t`. `part` is a sheet, or a table of a SQLite file. Scratch files go beside the target."""
    import duckdb
    from python_calamine import CalamineError

    try:
        _check_size(path, kind)
        with duck.connect(spill=target.parent) as database, stop.interrupting(database.interrupt, timed=False):
            database.execute(f"attach {literal(target)} as target (block_size 16384)")
            if kind == "Parquet":
                (link := target.with_suffix(".parquet")).symlink_to(path)  # its own name might be read as a pattern
                database.execute(f"create table target.t as from read_parquet({literal(link)}, hive_partitioning = 0)")
                return _shape(database, [])
            layout, separator = _layout(path, kind, part)
            _stage(database, stop.watching(layout.body), len(layout.names), target.with_suffix(".csv"))
            return _shape(database, layout.notes + _convert(database, layout, separator, kind in ("CSV", "XLSX")))
    except Unreadable as error:
        return Shape(problem=str(error))
    except (duckdb.Error, CalamineError, ValueError) as error:  # not kept, as the cause may be a full disk
        cause = str(error).partition("\n")[0].replace(str(target.with_suffix(".parquet")), path.name)
        raise Unreadable(f"it cannot be read as {kind} ({cause}).") from None


def _check_size(path: Path, kind: str) -> None:
    if (size := path.stat().st_size / 1e6) > (limit := MAX_MEGABYTES[kind]):
        raise Unreadable(f"it has {size:,.0f} MB, and the limit for {kind} is {limit:,} MB. Put it in a database.")


def _layout(path: Path, kind: str, part: str) -> tuple[Layout, str]:
    if kind == "XLSX":
        return Layout(rows.sheet_rows(path, part)), ""
    if kind == "SQLite":
        return Layout(Sqlite(path, path.name).rows(part), bare=True), ""
    text = decode_text(path.read_bytes())
    if kind == "JSON Lines":
        return Layout(rows.json_rows(text), bare=True), ""
    separator = rows.find_separator(text)
    return Layout(rows.csv_rows(text, separator)), separator


def _stage(database: "DuckDBPyConnection", body: Iterable[rows.Row], width: int, file: Path) -> None:
    """Fill the table `cells`, by way of a file in which DuckDB has nothing to guess."""
    with file.open("w", encoding="utf-8", errors="replace", newline="") as out:
        csv.writer(out).writerows((line, *cells) for line, cells in body)
    columns = {"line": "bigint"} | {f"c{position}": "varchar" for position in range(width)}
    database.execute(
        f"create table cells as from read_csv({literal(file)}, columns = {columns}, auto_detect = false,"
        """ header = false, delim = ',', quote = '"', escape = '"', new_line = '\\r\\n', hive_partitioning = false,"""
        " max_line_size = 16000000)"
    )


def _convert(database: "DuckDBPyConnection", layout: Layout, separator: str, by_hand: bool) -> list[Note]:
    notes = drop_totals(database, layout.names, layout.blocks(), separator) if by_hand else []
    columns = read_columns(database, layout.names, separator)
    kept = [column for column, named in zip(columns, layout.header, strict=True) if named or not column.is_empty]
    values = ", ".join(f"{column.sql} as {quoted(column.name)}" for column in kept or columns)
    database.execute(f"create table target.t as select {values} from cells")
    notes += doubt_edge_rows(database, kept) if by_hand else []
    return notes + [note for column in kept for note in column.review()]


def _shape(database: "DuckDBPyConnection", notes: list[Note]) -> Shape:
    columns = {name: kind for name, kind, *_ in database.execute("describe target.t").fetchall()}
    [(count,)] = database.execute("select count(*) from target.t").fetchall()
    return Shape(columns, sample_lines(database.execute(f"from target.t limit {SAMPLE_ROWS}").fetchall()), count, notes)
