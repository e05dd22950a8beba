"""Rows as a model sees them: CSV."""

import csv
import decimal
import io
from collections.abc import Iterable, Sequence
from typing import Any

from hubspoke_agents.tables.base import MAX_ROWS, Result

MAX_CHARS = 40_000
CELL_CHARS = 10_000
SAMPLE_CELL_CHARS = 40


def result_text(result: Result) -> str:
    """A complete result ends with its last row."""
    lines, room = [], MAX_CHARS
    for row in [result.columns, *result.rows[:MAX_ROWS]]:
        if (room := room - len(line := _line(row, CELL_CHARS)) - 1) < 0:
            break
        lines.append(line)
    if len(lines) <= len(result.rows):
        shown = max(len(lines) - 1, 0)
        lines.append(
            f"[Cut after {shown} rows: there are more. Aggregate, select less, or page with LIMIT and OFFSET.]"
        )
    return "\n".join(lines if result.rows else [*lines, "[No rows]"])


def sample_lines(rows: Iterable[Sequence[Any]]) -> list[str]:
    return [_line(row, SAMPLE_CELL_CHARS) for row in rows]


def _line(row: Sequence[Any], limit: int) -> str:
    text = io.StringIO()
    cells = (cell if len(cell) <= limit else f"{cell[:limit]}…[cut]" for cell in map(_cell, row))
    csv.writer(text).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def _cell(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.15g}"  # further digits are the noise of binary fractions
        case decimal.Decimal():
            return f"{value:f}"
        case bytes() | memoryview():
            return f"[{len(value):,} bytes]"
    return str(value)
