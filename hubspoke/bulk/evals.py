"""Cases with what is expected of them, and how a result measures up. Pure."""

import contextlib
import difflib
import json
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hubspoke.bulk.taskfile import TaskFile
from hubspoke.results import Result
from hubspoke.submission import check_task
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Usage

EXPECTATIONS = ("expect", "fields", "workers")
COLUMNS = ("task", *EXPECTATIONS, "files", "name", "note")
NUMBER = re.compile(
    r"(?:(?<![\w.])(?P<minus>[-\u2212])[$€£]?|[$€£]|(?<!\w)(?<!\d\.))"
    r"(?P<digits>(?:\d{1,3}(?:,\d\d)*(?:[,\u00a0\u202f]\d{3})+(?!\d)|\d+)(?:\.\d+)?)",
    re.ASCII,
)
DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Case(Struct):
    name: str
    task: str
    expect: list[str] = []
    fields: dict[str, Any] = {}
    workers: list[str] = []
    files: list[str] = []


class Verdict(Struct):
    name: str
    passed: bool
    problems: list[str]
    task: str
    answer: str
    usage: Usage
    seconds: float


class Score(Struct):
    """Of one team, on all cases."""

    name: str
    passed: int
    total: int
    pass_rate: float
    usage: Usage
    seconds: float
    cases: list[Verdict]

    @classmethod
    def of(cls, name: str, cases: list[Verdict], seconds: float) -> "Score":
        passed, usage = sum(case.passed for case in cases), sum((case.usage for case in cases), Usage())
        return cls(name, passed, len(cases), passed / len(cases), usage, round(seconds, 3), cases)


def read_cases(file: TaskFile) -> list[Case]:
    """Other columns are the user's own, unless one looks like a slip that would leave something unchecked."""
    others = [column for column in file.columns if column.lower() not in COLUMNS]
    for column in others:
        if near := difflib.get_close_matches(column.lower(), [*EXPECTATIONS, "files"], 1):
            raise ConfigError(f"{file.path} has a column {column}. Did you mean {near[0]}? Rename it.")
    file.notes += [f"The column {column} is not checked." for column in others]
    if not file.column("task"):
        raise ConfigError(
            f"{file.path} has the columns {', '.join(file.columns)}. Cases are CSV, XLSX or JSON Lines with a task, "
            f"and any of: {', '.join(EXPECTATIONS)}."
        )
    cases = []
    for row, task in zip(file.rows, file.tasks(), strict=True):
        try:
            cells = {column.lower(): cell for column, cell in row.cells.items() if cell}
            cases.append(case := _case(task, cells, file.path.parent))
            check_task(task, case.files, {}, {})
        except ConfigError as error:
            raise file.error(row, error) from None
        except (ValueError, RecursionError) as error:
            advice = 'Give `expect` (a text, or a list as ["North", 12]), `fields` (as {"total": 12}) or `workers`.'
            raise file.error(row, f"{error}. {advice}") from None
    return cases


def _case(task: str, cells: dict[str, str], folder: Path) -> Case:
    parts = {
        "name": cells.get("name", task),
        "task": task,
        "expect": _texts(cells.get("expect", "[]")),
        "fields": json.loads(cells.get("fields", "{}")),
        "workers": re.findall(r"[\w-]+", cells.get("workers", "")),
        "files": [str(folder / name) for name in _texts(cells.get("files", "[]"))],
    }
    case = msgspec.convert(parts, Case)
    if not (case.expect or case.fields or case.workers) or not all(text.strip() for text in case.expect):
        raise ValueError("the case expects nothing")
    return case


def _texts(cell: str) -> list[str]:
    """One text, or a JSON list."""
    return msgspec.convert(json.loads(cell, parse_int=str, parse_float=str), list[str]) if cell[0] == "[" else [cell]


def problems(case: Case, result: Result, used: set[str]) -> list[str]:
    if result.status != "done":
        return [f"{result.status}: {result.reason}"]
    found = [f"the answer lacks {text!r}" for text in case.expect if not mentions(result.answer, text)]
    found += _wrong_fields(case.fields, result.answer)
    return found + [f"{worker} was not used" for worker in case.workers if worker not in used]


def mentions(answer: str, expected: str) -> bool:
    """A number by its value, to as many decimals as are expected. Other text as whole words, in any case."""
    if (number := NUMBER.fullmatch(expected)) and not re.match(r"0\d", expected):
        wanted, decimals = _value(number), len(expected.partition(".")[2])
        leeway = Decimal("0.5").scaleb(-decimals) if decimals else 0
        return any(abs(_value(found) - wanted) <= leeway for found in NUMBER.finditer(DATE.sub(" ", answer)))
    words = _plain(expected)
    before, after = (r"\b" * (edge.isascii() and edge.isalnum()) for edge in (words[:1], words[-1:]))
    before += r"(?<!\d[.,])(?<!(?<!\w)[-\u2212])" * words[:1].isdigit()  # 5% is not in 2.5% or -5%
    after += r"(?![.,]\d)" * words[-1:].isdigit()
    return bool(re.search(before + re.escape(words) + after, _plain(answer), re.ASCII))


def _wrong_fields(fields: dict[str, Any], answer: str) -> Iterator[str]:
    given = {}
    with contextlib.suppress(ValueError, RecursionError):  # models put fences and words around an object
        given = json.loads(answer[answer.index("{") : answer.rindex("}") + 1])
    for name, wanted in fields.items():
        if name not in given:
            yield f"the answer has no field {name}"
        elif given[name] != wanted or isinstance(given[name], bool) != isinstance(wanted, bool):
            yield f"{name} is {given[name]!r}, not {wanted!r}"


def _value(number: re.Match[str]) -> Decimal:
    return Decimal("-" * bool(number["minus"]) + re.sub(r"[^\d.]", "", number["digits"]))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'").split())
