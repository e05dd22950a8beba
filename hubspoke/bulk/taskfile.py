"""A file of tasks or cases, as rows of named text: lines of text, CSV, JSON Lines or a workbook."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from hubspoke.submission import new_assignment
from hubspoke_agents.tables import rows
from hubspoke_agents.tables.base import Note
from hubspoke_agents.tables.layout import Layout
from hubspoke_agents.tables.load import format_of, sheets_of
from hubspoke_agents.text import Unreadable, decode_text
from hubspoke_bus.errors import ConfigError

MAX_MEGABYTES = 100
TASK_COLUMNS = ("task", "instruction", "prompt", "question")
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


class Row(Struct):
    line: int
    cells: dict[str, str]
    record: dict[str, Any] | None = None  # of JSON Lines, with its values' own types


class TaskFile(Struct):
    path: Path
    columns: list[str]
    rows: list[Row]
    notes: list[str] = []  # on what was left out

    def error(self, row: Row, problem: object) -> ConfigError:
        return ConfigError(f"{self.path}, line {row.line}: {problem}")

    def column(self, name: str) -> str | None:
        return next((column for column in self.columns if column.casefold() == name.strip().casefold()), None)

    def tasks(self, template: str = "") -> list[str]:
        """Each row's task: the template with its {column}s filled in, or else the one column that holds tasks."""
        used = self._placeholders(template) if template else {"{task}": self._task_column()}
        return [self._task(row, template or "{task}", used) for row in self.rows]

    def _task(self, row: Row, template: str, used: dict[str, str]) -> str:
        values = {placeholder: row.cells[column] for placeholder, column in used.items()}
        if not any(values.values()):
            raise self.error(row, f"it has no {' or '.join(used.values())}. Fill that in, or remove the row.")
        text = PLACEHOLDER.sub(lambda found: values.get(found[0], found[0]), template)
        try:
            return new_assignment(text, {}, row.cells, watch=False).instruction
        except ConfigError as error:
            raise self.error(row, error) from None

    def _placeholders(self, template: str) -> dict[str, str]:
        """Braces around anything but a name, as in a JSON example, are plain text."""
        used = {}
        for found in PLACEHOLDER.finditer(template):
            if column := self.column(found[1]):
                used[found[0]] = column
            elif re.fullmatch(r"\w[\w -]*", found[1]):
                raise ConfigError(f"--task names {found[0]}, and {self.path} has no such column. {self._choices()}")
        if not used:
            raise ConfigError(f"--task names no column, so every row would be the same task. {self._choices()}")
        return used

    def _task_column(self) -> str:
        if named := next(filter(None, map(self.column, TASK_COLUMNS)), None):
            return named
        if len(self.columns) > 1:
            raise ConfigError(
                f"{self.path} has several columns, and none is named task. Rename one, or say how a row becomes a "
                f'task, as in --task "Classify: {{{self.columns[-1]}}}". {self._choices()}'
            )
        if not re.fullmatch(r"\w+", self.columns[0], re.ASCII):
            raise ConfigError(
                f"{self.path} starts with {self.columns[0][:60]!r}, which may be a task or a column's name. "
                "Make its first line: task"
            )
        return self.columns[0]

    def _choices(self) -> str:
        return f"Its columns are: {', '.join(f'{{{column}}}' for column in self.columns)}."


def read_task_file(path: Path) -> TaskFile:
    try:
        if path.stat().st_size > MAX_MEGABYTES * 10**6:
            raise Unreadable(f"it is larger than {MAX_MEGABYTES} MB. Split it.")
        layout, records = _layout(path)
        found = [Row(line, dict(zip(layout.names, cells, strict=True))) for line, cells in layout.body]
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except Unreadable as error:
        raise ConfigError(f"Cannot read {path}: {error}") from None
    except ValueError as error:
        raise ConfigError(f"Cannot read {path}: {error}. Save it as text, CSV, JSON Lines or XLSX.") from None
    if not found:
        raise ConfigError(f"{path} has no rows. Write one a line; in a table, below a line of column names.")
    named = zip(layout.names, layout.header, strict=True)
    columns = [name for name, header in named if header or any(row.cells[name] for row in found)]
    found = [Row(row.line, {column: row.cells[column] for column in columns}, records.get(row.line)) for row in found]
    return TaskFile(path, columns, found, [note.text for note in layout.notes])


def _layout(path: Path) -> tuple[Layout, dict[int, Any]]:
    """With the records of JSON Lines, by line."""
    if (kind := format_of(path)) == "XLSX":
        sheets = [cells for name in sheets_of(path) if (cells := list(rows.sheet_rows(path, name, pad=False)))]
        if len(sheets) > 1:
            raise Unreadable("it has several sheets. Save the one with the tasks as CSV.")
        return _table(sheets[0] if sheets else []), {}
    if "\0" in (text := decode_text(path.read_bytes())):
        raise ValueError("it is not a text file")
    lines = re.split(r"\r\n?|\n", text)
    filled = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    if kind == "JSON Lines" or path.suffix.lower() == ".json":
        layout = Layout(rows.json_rows(text, pad=False), bare=True)
        return layout, {number: json.loads(line) for number, line in filled.items()}
    if kind == "CSV":  # below a lone `task`, a comma is part of the sentence
        return _table(rows.csv_rows(text, rows.ONE_COLUMN if _names_tasks(lines[0].strip()) else "")), {}
    return Layout([(0, ["text"]), *((number, [line]) for number, line in filled.items())], bare=True), {}


def _table(found: Iterable[rows.Row]) -> Layout:
    """Only the header is guessed. A row below it is a task, however much it looks like units or a remark."""
    guess = Layout(found := list(found))
    first = found[0][1]
    header = first if any(map(_names_tasks, first)) and len(first) == len(guess.header) else guess.header
    start = next((index for index, (_, cells) in enumerate(found) if cells == header), None)
    if start is None:
        return guess
    width, left_out = len(header), found[:start]
    body = [(line, cells) for line, cells in found[start:] if cells != header]
    while body and any(map(_names_tasks, header[1:])) and _is_footer(body[-1][1]):
        left_out.insert(start, body.pop())
    for line, cells in body:
        if any(cells[width:]):
            raise Unreadable(f"line {line} has more values than there are columns. Quote any that holds the separator.")
    table = Layout([found[start], *((line, (cells + [""] * width)[:width]) for line, cells in body)], bare=True)
    table.notes += [Note(f"Left out line {line}: {' '.join(cells).strip()[:100]!r}.") for line, cells in left_out]
    return table


def _is_footer(cells: list[str]) -> bool:
    return not (cells[0].isdigit() or any(cells[1:]))


def _names_tasks(cell: str) -> bool:
    return cell.lower() in TASK_COLUMNS
