"""One table of a file, copied into a DuckDB file of its own."""

import csv
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from hubspoke_agents.tables import duck, rows
from hubspoke_agents.tables.base import SAMPLE_ROWS, Note, Shape, Stop, Unreadable
from hubspoke_agents.tables.columns import BARE_TOTAL, TOTAL, read_columns
from hubspoke_agents.tables.layout import Layout
from hubspoke_agents.tables.render import sample_lines
from hubspoke_agents.tables.sqlite import Sqlite
from hubspoke_agents.tables.statement import literal, quoted
from hubspoke_agents.text import decode_text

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
LABEL_COLUMNS = 3  # where the word "Total" is looked for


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
    except (CalamineError, zipfile.BadZipFile) as error:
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
    except (
        duckdb.InvalidInputException,
        duckdb.NotImplementedException,
        CalamineError,
        zipfile.BadZipFile,
        ValueError,
    ) as error:
        cause = str(error).splitlines()[0].replace(str(target.with_suffix(".parquet")), path.name)
        return Shape(problem=f"it cannot be read as {kind} ({cause}). Save it again.")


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
    notes = _drop_totals(database, layout.names, separator) if by_hand else []
    columns = read_columns(database, layout.names, separator)
    kept = [column for column, named in zip(columns, layout.header, strict=True) if named or not column.is_empty]
    values = ", ".join(f"{column.sql} as {quoted(column.name)}" for column in kept or columns)
    database.execute(f"create table target.t as select {values} from cells")
    return notes + [note for column in kept for note in column.review()]


def _drop_totals(database: "DuckDBPyConnection", names: list[str], separator: str) -> list[Note]:
    """A row that says Total goes if it adds up the rows above, or could not be data. A firm may be called Total."""
    labels = [f"c{position}" for position in range(min(len(names), LABEL_COLUMNS))]
    marked = " or ".join(f"regexp_full_match(lower({label}), {literal(TOTAL)})" for label in labels)
    database.execute(f"create table marked as select line from cells where {marked}")
    if not _lines(database, "from marked limit 1"):
        return []
    total = "line in (from marked)"
    columns = read_columns(database, names, separator, among=f"not {total}")
    numbers = [column for column in columns if column.is_number]
    if not numbers:
        return []
    others = [column.source for column in columns if not column.is_number and not column.is_empty]
    words = " + ".join(["0", *(f"({source} is not null)::int" for source in others)])
    adds_up = " or ".join(
        f"abs(n{i} - sum(n{i}) filter (not total) over ({rows} order by line)) < 0.001 * abs(n{i})"
        for i in range(len(numbers))
        for rows in ("", "partition by section")
    )
    exact = " or ".join(f"regexp_full_match(lower({label}), {literal(BARE_TOTAL)})" for label in labels)
    dropped = _lines(
        database,
        f"""select line from (
            select line, {total} as total, {words} as words, {exact} as exact,
                {", ".join(f"{column.sql} as n{i}" for i, column in enumerate(numbers))},
                count(*) filter ({total}) over (order by line) - ({total})::int as section
            from cells
        ) qualify total and words <= 1 and ({adds_up} or (exact and (words < {len(others)} or words = 0)))""",
    )
    database.execute("delete from cells where line in (select unnest(?::bigint[]))", [dropped])
    notes = [Note(f"Left out {len(dropped):,} row(s) of totals, first line {dropped[0]}.")] if dropped else []
    if kept := _lines(database, f"select line from cells where {total}"):
        notes.append(
            Note(f"{len(kept):,} row(s) may be totals but are kept, first line {kept[0]}. Check before adding up.")
        )
    return notes


def _lines(database: "DuckDBPyConnection", sql: str) -> list[int]:
    return sorted(line for (line,) in database.execute(sql).fetchall())


def _shape(database: "DuckDBPyConnection", notes: list[Note]) -> Shape:
    columns = {name: kind for name, kind, *_ in database.execute("describe target.t").fetchall()}
    [(count,)] = database.execute("select count(*) from target.t").fetchall()
    return Shape(columns, sample_lines(database.execute(f"from target.t limit {SAMPLE_ROWS}").fetchall()), count, notes)
