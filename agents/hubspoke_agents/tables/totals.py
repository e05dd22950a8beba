"""Rows of totals, which would make every sum twice too large. The word is not enough: a firm may be called Total."""

from typing import TYPE_CHECKING

from hubspoke_agents.tables.base import Note
from hubspoke_agents.tables.columns import Column, read_columns
from hubspoke_agents.tables.statement import literal, quoted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_TOTAL = (
    "(grand |sub-? ?)?totals?|sum|average|summe|gesamt(summe|ergebnis)?|insgesamt|zwischensumme|somme"
    "|totaal|total[et]|summ?a|razem|celkem|összesen|toplam|yhteensä|i alt|итого|всего|合計|合计|总计|합계"
)
TOTAL = rf"(({_TOTAL})([ :(].*)?|.* (sub)?total:?)"
BARE_TOTAL = f"({_TOTAL}):?"
LABEL_COLUMNS, FAR_COLUMNS = 3, 30  # where the word is looked for; the second, in a row that begins with a gap
SUSPECT = "line in (from suspects)"


def drop_totals(database: "DuckDBPyConnection", names: list[str], separator: str) -> list[Note]:
    """Delete them from the table `cells`. The last row is a suspect also if it has no label."""
    labelled, last = _says(TOTAL, len(names)), "line = (select max(line) from cells)"
    database.execute(f"create table suspects as select line from cells where {labelled} or (c0 is null and {last})")
    if not _lines(database, "from suspects limit 1"):
        return []
    columns = read_columns(database, names, separator, among=f"not {SUSPECT}")
    if not any(column.is_number for column in columns):
        return []
    dropped = _lines(database, _proven(columns))
    database.execute("delete from cells where line in (select unnest(?::bigint[]))", [dropped])
    notes = [f"Left out {len(dropped):,} row(s) of totals, first line {dropped[0]}."] if dropped else []
    if kept := _lines(database, f"select line from cells where {SUSPECT} and ({labelled})"):
        notes.append(f"{len(kept):,} row(s) may be totals but are kept, first line {kept[0]}. Check before adding up.")
    return [Note(text) for text in notes]


def doubt_last_row(database: "DuckDBPyConnection", columns: list[Column]) -> list[Note]:
    """A total may have any label, such as "All regions". Of three rows, the last adds up too often by chance."""
    names = [quoted(column.name) for column in columns if column.is_number]
    last = [f"arg_max_null({name}::double, rowid)" for name in names]
    tests = [f"abs(sum({name}) - 2 * {value}) < 1e-6 * abs({value})" for name, value in zip(names, last, strict=True)]
    if tests and database.execute(f"select 1 from target.t having count(*) > 3 and ({' or '.join(tests)})").fetchall():
        return [
            Note("Its last row is the sum of the others, so it may be a total, but is kept. Check before adding up.")
        ]
    return []


def _proven(columns: list[Column]) -> str:
    """The suspects that add up the rows above and say nothing else, or have the bare word and lack what others have."""
    numbers = {f"n{position}": column.sql for position, column in enumerate(columns) if column.is_number}
    others = [column.source for column in columns if not column.is_number and not column.is_empty]
    adds_up = " or ".join(
        f"(abs({n} - {total}) < 0.001 * abs({n}) and (bare or (words <= labelled::int and {count} > 1)))"
        for n in numbers
        for total, count in ((f"sum_{n}", "size"), (f"sum(sum_{n}) over above", "sum(size) over above"))
    )
    return f"""
        with sections as (
            select suspects.line, count(*) as size, {", ".join(f"sum({v}) as sum_{n}" for n, v in numbers.items())}
            from cells asof join suspects on cells.line <= suspects.line where cells.line != suspects.line group by 1
        ), candidates as (
            select line, coalesce({_says(BARE_TOTAL, len(columns))}, false) as bare,
                coalesce({_says(TOTAL, len(columns))}, false) as labelled,
                {" + ".join(["0", *(f"({source} is not null)::int" for source in others)])} as words,
                {", ".join(f"{value} as {n}" for n, value in numbers.items())}
            from cells where {SUSPECT}
        )
        select line from candidates left join sections using (line) window above as (order by line)
        qualify {adds_up} or (bare and words <= 1 and (words < {len(others)} or words = 0))"""


def _says(pattern: str, width: int) -> str:
    cells = [f"c{n}" if n < LABEL_COLUMNS else f"if(c0 is null, c{n}, null)" for n in range(min(width, FAR_COLUMNS))]
    return " or ".join(f"regexp_full_match(lower({cell}), {literal(pattern)})" for cell in cells)


def _lines(database: "DuckDBPyConnection", sql: str) -> list[int]:
    return sorted(line for (line,) in database.execute(sql).fetchall())
