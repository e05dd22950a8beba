"""A batch's output, as JSON Lines or CSV. It grows as results come, and a later run goes on from it."""

import contextlib
import csv
import io
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict

from hubspoke.bulk.taskfile import Row, TaskFile
from hubspoke.results import EXIT_STATUS, Result
from hubspoke_bus.errors import ConfigError

Record = dict[str, Any]

FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")
COLUMNS = ["answer", "status", "reason", "files", "model_calls", "tokens", "cost_usd", "source", "line", "task_id"]


class JsonLines:
    opening, id_field = b"", "task"

    def fields(self, result: Result) -> Record:
        return asdict(result)

    def encode(self, source: str, row: Row, record: Record) -> bytes:
        place = {"source": source, "line": row.line, "input": row.record or row.cells}
        return msgspec.json.encode(place | record | place) + b"\n"

    def decode(self, data: bytes) -> Iterator[Record]:
        *lines, cut = data.split(b"\n")
        if not b'{"source":'.startswith(cut[:10]):
            raise ValueError
        for line in filter(bytes.strip, lines):
            yield msgspec.json.decode(line, type=Record)


class Csv:
    id_field = "task_id"

    def __init__(self, columns: list[str]) -> None:
        names = [f"input_{name}" if name.lower() in COLUMNS else name for name in columns]
        self.opening = "\ufeff".encode() + self._line(names + COLUMNS)  # without the mark, Excel misreads UTF-8

    def fields(self, result: Result) -> Record:
        files, usage = "\n".join(file.path or file.name for file in result.files), result.usage
        cost = None if usage.cost_usd is None else f"{usage.cost_usd:.6f}"
        values = result.answer, result.status, result.reason, files, usage.model_calls, usage.tokens, cost
        return dict(zip(COLUMNS, [*values, "", "", result.task], strict=True))

    def encode(self, source: str, row: Row, record: Record) -> bytes:
        placed = record | {"source": source, "line": row.line}
        return self._line([*row.cells.values(), *(placed[name] for name in COLUMNS)])

    def decode(self, data: bytes) -> Iterator[Record]:
        if self.opening.startswith(data):
            return
        csv.field_size_limit(2**31 - 1)
        text, table = data.decode("utf-8-sig", "replace"), []
        with contextlib.suppress(csv.Error):  # cut off inside a cell
            reader = csv.reader(lines := io.StringIO(text, newline=""), strict=True)
            for cells in filter(None, reader):
                table.append(cells)
        if lines.read() or not table or table[0][-len(COLUMNS) :] != COLUMNS:
            raise ValueError
        header, *body = table
        if body and text.endswith(('"', ",")) and not (len(body[-1]) >= len(header) and body[-1][-1]):
            body.pop()  # cut off between two cells
        for cells in body:
            yield dict(zip(header, cells, strict=True))

    def _line(self, values: list[Any]) -> bytes:
        cells = ["" if value is None else str(value) for value in values]
        csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL).writerow(map(as_text, cells))
        return line.getvalue().encode()


def as_text(cell: str) -> str:
    """So that a spreadsheet shows it, and does not work it out."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def default_path(tasks: Path) -> Path:
    is_table = tasks.suffix.lower() in (".csv", ".tsv", ".xlsx", ".xlsm")
    return tasks.with_name(f"{tasks.stem}.results.{'csv' if is_table else 'jsonl'}")


class Output:
    def __init__(self, path: Path, source: TaskFile, keys: list[str]) -> None:
        if path.suffix.lower() not in (".csv", ".jsonl", ".ndjson"):
            raise ConfigError(f"Results are written as CSV or JSON Lines: end {path} in .csv or .jsonl.")
        self.path, self._source = path, os.fsencode(source.path.name).decode(errors="replace")
        self._rows = dict(zip(keys, source.rows, strict=True))
        self._format = Csv(source.columns) if path.suffix.lower() == ".csv" else JsonLines()
        earlier = self._read()
        self.records = {key: record for key, record in earlier.items() if key in self._rows}
        self.outdated = len(earlier) - len(self.records)

    def add(self, key: str, result: Result) -> None:
        self.records[key] = self._format.fields(result)
        with self._writing(), self.path.open("ab") as file:
            file.write(self._encoded(key))

    def rewrite(self) -> None:
        """In the order of the rows, and whole or not at all."""
        target = self.path.resolve()
        draft = target.with_name(f".{target.name}.draft")
        with self._writing():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch()
            with draft.open("wb") as file:
                shutil.copymode(target, draft)
                file.write(self._format.opening)
                file.writelines(self._encoded(key) for key in self._rows if key in self.records)
            draft.replace(target)

    def _encoded(self, key: str) -> bytes:
        return self._format.encode(self._source, self._rows[key], self.records[key])

    def _read(self) -> dict[str, Record]:
        try:
            return dict(map(self._recognised, self._format.decode(self.path.read_bytes())))
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise ConfigError(f"Cannot read {self.path}: {error.strerror}. Choose another --out.") from None
        except (ValueError, KeyError, TypeError):
            raise ConfigError(
                f"{self.path} exists, and holds something other than results of {self._source}. "
                "Move it, or choose another --out. Nothing was changed."
            ) from None

    def _recognised(self, record: Record) -> tuple[str, Record]:
        key = str(record[self._format.id_field]).rpartition("-")[0]
        ours = key in self._rows or record["source"] in (self._source, as_text(self._source))
        if not (ours and record["status"] in EXIT_STATUS):
            raise ValueError
        return key, record

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(
                f"Cannot write {self.path}: {error.strerror}. Run it again with another --out: no result is lost."
            ) from None
