"""The cells of a file as plain text, with no guess yet at headers or types."""

import csv
import datetime
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from hubspoke_agents.text import Unreadable

Row = tuple[int, list[str]]  # its line in the file, and its cells

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 50_000_000
ONE_COLUMN = "\x1f"
QUOTED = re.compile(r'(?<![^\t;|,\r\n ])"(?:[^"]|"")*+"')
NUMBER = re.compile(r" *-?\d[\d.]*(,\d+)? *")
THREE_DECIMALS = re.compile(r"-?\d{1,3}\.\d{3}")


def csv_rows(text: str, separator: str = "") -> Iterator[Row]:
    """The rows that hold something, with each cell trimmed."""
    separator = separator or find_separator(text)
    reader = _reader(text, separator, strict=True, quoting=_quoting(text, separator))
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]) and (line > 1 or not text.startswith("sep=")):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(f"line {line} has a stray or unclosed quotation mark ({error}). Correct it.") from None


def find_separator(text: str) -> str:
    """One that splits many lines alike. Of several, the one that finds a header and leaves decimal commas alone."""
    if declared := re.match(r"sep=(.)[\r\n]", text):
        return declared[1]
    lines = QUOTED.sub("text", text[:1_000_000]).splitlines()[:100]
    lines = [line for line in lines if line.strip() and not line.startswith("# ")] or [""]
    splits = {separator: _split_alike(lines, separator) for separator in "\t;|,"}
    most = max(map(len, splits.values()))

    def merit(separator: str) -> tuple[bool, int, int]:
        split = splits[separator]
        numbers = sum("," in cell and bool(NUMBER.fullmatch(cell)) for row in split for cell in row)
        return any(map(str.isalpha, "".join(split[0]))), numbers, len(split)

    enough = max(most / 2, 2) if most > 1 else 1  # one line alone shows no pattern
    best = max((each for each, split in splits.items() if len(split) >= enough), key=merit, default="")
    if best and best in lines[0]:
        return best
    only_numbers = all(map(NUMBER.fullmatch, lines[1:]))
    return ONE_COLUMN if only_numbers or most <= max(1, len(lines) / 3) else best


def _split_alike(lines: list[str], separator: str) -> list[list[str]]:
    """The lines that have the most usual number of cells."""
    split = [line.split(separator) for line in lines if separator in line]
    widths = Counter(map(len, split))
    usual = max(widths, key=widths.__getitem__, default=0)
    return [cells for cells in split if len(cells) == usual]


def _reader(text: str, separator: str, **options: Any) -> Any:
    csv.field_size_limit(2**31 - 1)
    lines = io.TextIOWrapper(
        io.BytesIO(text.replace("\0", "").encode()), "utf-8", newline=""
    )  # StringIO is 4x the size
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **options)


def _quoting(text: str, separator: str) -> int:
    """Many programs write tab-separated text with no quoting, so that a quotation mark is just a character."""
    try:
        if separator == "\t" and '"' in text:
            for _ in _reader(text, separator, strict=True):
                pass
    except csv.Error:
        return csv.QUOTE_NONE
    return csv.QUOTE_MINIMAL


def json_rows(text: str, pad: bool = True) -> Iterator[Row]:
    """First the keys of all records, then each record."""
    keys = list({key: None for _, record in _records(text) for key in record})
    yield 0, keys
    for line, record in _records(text):
        yield line, [cell_text(record.get(key), pad) for key in keys]


def _records(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """By the standard library, which reads the NaN that it also writes."""
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            if line.strip():
                yield number, msgspec.convert(json.loads(line), dict[str, Any])
        except (ValueError, RecursionError) as error:
            raise Unreadable(f"line {number} is not one JSON object ({error}). Write one object a line.") from None


def sheet_names(path: Path) -> list[str]:
    from python_calamine import SheetTypeEnum

    _check_extent(path)
    with _workbook(path) as book:
        return [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]


def sheet_rows(path: Path, name: str, pad: bool = True) -> Iterator[Row]:
    with _workbook(path) as book:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    if not sheet.start:
        return
    tops: dict[int, list[tuple[int, int]]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        tops.setdefault(top, []).append((left, bottom))
    spanning: dict[int, tuple[int, Any]] = {}  # a label or date that is merged down belongs to each of its rows
    for index, row in enumerate(sheet.iter_rows(preserve_errors=True)):
        row = [""] * (sheet.total_width + 1 - len(row)) + row
        for left, bottom in tops.get(index, []):
            # An amount must count once. A number in the first column is a label, such as a year.
            if left < len(row) and (left == sheet.start[1] or not isinstance(row[left], int | float)):
                spanning[left] = bottom, row[left]
        for left, (bottom, label) in spanning.items():
            row[left] = label if index <= bottom else row[left]
        if any(cells := [cell_text(cell, pad) for cell in row[sheet.start[1] :]]):
            yield index + 1, cells


def _workbook(path: Path) -> Any:
    from python_calamine import CalamineWorkbook

    with path.open("rb") as file:
        return CalamineWorkbook.from_filelike(file)


def _check_extent(path: Path) -> None:
    """The reader allocates the whole rectangle, so one stray value in a far corner would end the process."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise Unreadable(f"it unpacks to over {MAX_UNPACKED_BYTES // 10**6:,} MB. Save its sheets as CSV.")
        for member in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            far, height, width = re.compile(rb' r="([A-Z]{2,3})(\d+)"[^>/]*>'), 0, 26
            with archive.open(member) as sheet:
                while block := sheet.read(1 << 22):
                    last = re.match(rb'.* r="[A-Z]+(\d+)"[^>/]*>', block, re.DOTALL)
                    height = int(last[1]) if last else height
                    for letters in {letters for letters, _ in far.findall(block)}:
                        width = max(width, sum((code - 64) * 26**i for i, code in enumerate(reversed(letters))))
            if height * width > MAX_SHEET_CELLS:
                raise Unreadable(
                    f"a sheet spans {height:,} rows and {width:,} columns, and the limit is {MAX_SHEET_CELLS:,} cells. "
                    "Delete any stray cells far from the table."
                )


def cell_text(value: Any, pad: bool = True) -> str:
    """A value that has a type. With `pad`, 1.125 is spelled 1.1250, so that it cannot be read as 1,125."""
    match value:
        case str():
            return value.replace("\0", "").strip()
        case None:
            return ""
        case float():
            text = repr(value).removesuffix(".0")
            return f"{text}0" if pad and THREE_DECIMALS.fullmatch(text) else text
        case dict() | list() | bool():
            return msgspec.json.encode(value).decode()
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
        case bytes():
            return value.hex()
    return str(getattr(value, "value", value))  # a spreadsheet's error has a value such as #DIV/0!
