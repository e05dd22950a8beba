"""Rows of totals, which would make every sum twice too large. The word is not enough: a firm may be called Total."""

from itertools import pairwise
from typing import TYPE_CHECKING

from hubspoke_agents.tables.base import Note
from hubspoke_agents.tables.columns import Column, read_columns
from hubspoke_agents.tables.statement import literal, quoted
from hubspoke_agents.text import Unreadable

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_TOTAL = (
    "(grand |sub-? ?)?totals?|sum|average|overall|summe|gesamt(summe|ergebnis)?|insgesamt|zwischensumme|somme"
    "|totaal|total[et]|summ?a|razem|celkem|összesen|toplam|yhteensä|i alt|итого|всего|合計|合计|总计|합계"
)
TOTAL = rf"[-*= ]*(({_TOTAL})([ :(*].*)?|.* ((sub)?total|ergebnis):?)"
BARE_TOTAL = f"[-*= ]*({_TOTAL})[-*=: ]*"
GROUP_TOTAL = "^total (for )?| (total|ergebnis)$"  # around the group's name
PERIOD = r"(q[1-4]|h[12]|fy|ytd)([- ]?\d+)?"
STATISTIC = "(average|avg|mean|median|min(imum)?|max(imum)?|count)[.:]?"
LABEL_COLUMNS, FAR_COLUMNS = 3, 30  # where the word is looked for; the second, after a gap in the row
SUSPECT = "line in (select line from suspects)"
LISTED = "line in (select unnest(?::bigint[]))"


def drop_totals(database: "DuckDBPyConnection", names: list[str], blocks: list[range], separator: str) -> list[Note]:
    """Delete them from the table `cells`. Blocks of columns that stand side by side each have their own."""
    dropped, kept = list[int](), list[int]()
    for block in blocks:
        cells = [f"c{position}" for position in block]
        if (totals := _find_totals(database, names, block, separator, dropped)) is None:
            continue
        totals += _statistics(database, cells, totals[-1]) if totals else []
        _repeat_groups(database, cells)
        database.execute(f"update cells set {', '.join(f'{cell} = null' for cell in cells)} where {LISTED}", [totals])
        kept += _lines(database, f"select line from cells where {SUSPECT} and ({_says(TOTAL, cells)})")
        dropped = sorted({*dropped, *totals})
    every_cell = ", ".join(f"c{position}" for position in range(len(names)))
    if dropped:
        database.execute(f"delete from cells where {LISTED} and coalesce({every_cell}) is null", [dropped])
    notes = [f"Left out {len(dropped):,} row(s) of totals, first line {dropped[0]}."] if dropped else []
    if kept:
        notes.append(f"{len(kept):,} row(s) may be totals but are kept, first line {kept[0]}. Check before adding up.")
    return [Note(text) for text in notes]


def doubt_edge_rows(database: "DuckDBPyConnection", columns: list[Column]) -> list[Note]:
    """A total may have any label, such as "All regions". Of three rows, one adds up too often by chance."""
    names, notes = [quoted(column.name) for column in columns if column.is_number], []
    for edge, pick in (("first", "arg_min_null"), ("last", "arg_max_null")) if names else ():
        values = {name: f"{pick}({name}::double, rowid)" for name in names}
        adds_up = " or ".join(f"abs(sum({name}) - 2 * {v}) < 1e-6 * abs({v})" for name, v in values.items())
        if database.execute(f"select 1 from target.t having count(*) > 3 and ({adds_up})").fetchall():
            doubt = f"Its {edge} row is the sum of the others, so it may be a total, but is kept."
            notes.append(Note(f"{doubt} Check before adding up."))
    return notes


def _find_totals(
    database: "DuckDBPyConnection", names: list[str], block: range, separator: str, beside: list[int]
) -> list[int] | None:
    """None if there is nothing to add up. `beside` has the lines of other blocks' totals."""
    cells = [f"c{position}" for position in block]
    labelled = f"coalesce({_says(TOTAL, cells)} or ({cells[0]} is null and {LISTED}), false)"
    last = f"{cells[0]} is null and line = (select max(line) from cells where coalesce({', '.join(cells)}) is not null)"
    wordless = f"{cells[0]} is null and regexp_full_match(concat({', '.join(cells)}), '\\PL+')"
    period = f"regexp_full_match(lower({cells[0]}), {literal(PERIOD)})"
    # Rows with no word, or with Q1 among months, are totals only if there are several and they all add up.
    hinted = _lines(database, f"select line from cells where ({wordless}) or {period}")
    [count] = _lines(database, "select count(*) from cells")
    for hints in [hinted, []] if 1 < len(hinted) <= count / 2 else [[]]:
        database.execute(
            f"""create or replace table suspects as select line, {labelled} or {LISTED} as labelled
            from cells where labelled or ({last})""",
            [beside, hints],
        )
        if not _lines(database, "select line from suspects limit 1"):
            return None
        columns = read_columns(database, names, separator, among=f"not {SUSPECT}")[block.start : block.stop]
        if any(column.is_number for column in columns) and {*hints} <= {*(totals := _proven(database, columns))}:
            _refuse_nested(database, list(_numbers(columns)))
            return totals
    return None


def _numbers(columns: list[Column]) -> dict[str, str]:
    return {f"n{position}": column.sql for position, column in enumerate(columns) if column.is_number}


def _proven(database: "DuckDBPyConnection", columns: list[Column]) -> list[int]:
    """The suspects that add up other rows, or have the bare word and lack the labels that other rows have."""
    numbers = _numbers(columns)
    labels = sum(not column.is_number and not column.is_empty for column in columns)
    database.execute(f"create or replace table candidates as {_candidates(columns, numbers)}")
    # The rows that it may add up: its section, all above it, those since the last total of its level, or all below.
    spans = ("own_{0}", "above_{0}", "above_{0} - lag(above_{0}) over level", "if(above_rows = 0, all_{0}, null)")
    sparse = "(words <= labelled::int or (labelled and indented))"
    adds_up = " or ".join(
        f"(abs({n} - ({span.format(n)})) < if(bare and {several}, 0.01, 0.001) * abs({n})"  # parts may be rounded
        f" and (bare or ({several} and {sparse})))"
        for n in numbers
        for span, several in ((span, f"{span.format(f'count_{n}')} > 1") for span in spans)
    )
    same = [f"({n} is null or {n} = own_{n})" for n in numbers]
    repeats = " and ".join(["labelled", sparse, f"coalesce({', '.join(numbers)}) is not null", *same])
    # Among rows that lack nothing, such as purchases from the firm Total, a few add up by chance.
    # The total of a single row proves little, so it counts only beside other totals.
    return _lines(
        database,
        f"""select line from (
            select *, coalesce({adds_up}, false) as adds_up, words = {labels} and words > 1 as whole
            from candidates window level as (partition by words, indented order by line)
        ) qualify (adds_up and (not whole or avg(adds_up::int) over (partition by whole) > 0.5))
            or ({repeats} and bool_or(adds_up) over ())
            or (bare and words <= 1 and (words < {labels} or words = 0))""",
    )


def _candidates(columns: list[Column], numbers: dict[str, str]) -> str:
    """Each suspect, with the sums of the other rows: since the last suspect, above it, and all."""
    cells = [column.source for column in columns]
    summed = {n: n for n in numbers} | {f"count_{n}": f"({n} is not null)::int" for n in numbers} | {"rows": "1"}
    values = ", ".join(f"{value} as {n}" for n, value in numbers.items())
    words = [f"({column.source} is not null)::int" for column in columns if not column.is_number]
    return f"""
        with sections as (
            select suspects.line, {", ".join(f"sum({value}) as own_{n}" for n, value in summed.items())}
            from (select line, {values} from cells) as cells asof left join suspects on cells.line <= suspects.line
            where cells.line is distinct from suspects.line group by 1
        ), marked as (
            select line, coalesce({_says(BARE_TOTAL, cells)}, false) as bare, {cells[0]} is null as indented,
                labelled, {" + ".join(["0", *words])} as words,
                {values}
            from cells join suspects using (line)
        )
        select *, {", ".join(f"coalesce(sum(own_{n}) over above, 0) as above_{n}" for n in summed)},
            {", ".join(f"sum(own_{n}) over () as all_{n}" for n in summed)}
        from marked full join sections using (line) window above as (order by line nulls last)"""


def _refuse_nested(database: "DuckDBPyConnection", numbers: list[str]) -> None:
    """Only their indentation tells a compact pivot table's groups from their parts, and cells do not hold that."""
    multiple = " and ".join(f"round(all_{n} / {n}, 9) in (2, 3)" for n in numbers)
    ends_all = "bare and words = 1 and own_rows = all_rows and all_rows > 3"
    if found := _lines(database, f"select line from candidates where {ends_all} and {multiple}"):
        raise Unreadable(
            f"its rows add up to a multiple of the total on line {found[0]}, so it lists groups among their own parts. "
            "Save the pivot table in tabular form, or use the data behind it."
        )


def _statistics(database: "DuckDBPyConnection", cells: list[str], total: int) -> list[int]:
    """Such as Average and Max, if nothing else follows the last total."""
    below = f"from cells where line > {total} and coalesce({', '.join(cells)}) is not null"
    others = _lines(database, f"select line {below} and ({_says(STATISTIC, cells)}) is not true limit 1")
    return [] if others else _lines(database, f"select line {below}")


def _repeat_groups(database: "DuckDBPyConnection", cells: list[str]) -> None:
    """A pivot table writes North once, and leaves its other rows blank down to North Total."""
    for cell in cells[:LABEL_COLUMNS]:
        if _lines(database, f"select line from cells where {SUSPECT} and {cell} like '% %' limit 1"):
            database.execute(
                f"""update cells set {cell} = name from (
                    select line as place, lag({cell} ignore nulls) over (order by line) as name,
                        lead({cell} ignore nulls) over (order by line) as below from cells
                ) where line = place and {cell} is null and name != below
                    and name = regexp_replace(below, {literal(GROUP_TOTAL)}, '', 'i')"""
            )


def _says(pattern: str, cells: list[str]) -> str:
    pairs = pairwise(cells[LABEL_COLUMNS - 1 : FAR_COLUMNS])
    far = [f"if({cells[0]} is null or {left} is null, {cell}, null)" for left, cell in pairs]
    return " or ".join(f"regexp_full_match(lower({cell}), {literal(pattern)})" for cell in cells[:LABEL_COLUMNS] + far)


def _lines(database: "DuckDBPyConnection", sql: str) -> list[int]:
    return sorted(line for (line,) in database.execute(sql).fetchall())
