"""Where the table is among a file's rows: below any title, above any footer. Whatever is left out gets a note."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise

from hubspoke_agents.tables.base import Note
from hubspoke_agents.tables.columns import MISSING
from hubspoke_agents.tables.rows import Row
from hubspoke_agents.tables.totals import TOTAL
from hubspoke_agents.text import Unreadable

HEAD_ROWS = 100
EDGE_ROWS = 20  # how far a header may be from the top, and how long a footer may be
MAX_COLUMNS = 2000
FIGURE = re.compile(r"[-+\u2212($€£¥ ]*\.?\d[-\d.,'/:\sTZeE+]*[)%$€£ ]*")
REMARK = re.compile(r"[#*`©=-]|.*:(\s|$)|(\S+\s+){3}\S|.*\d (rows?|records?)\b|end of ", re.IGNORECASE)
PAGE = re.compile(r"\b(page|seite|continued)\b", re.IGNORECASE)


class Layout:
    """`body` can be read once, and adds to `notes` as it goes."""

    def __init__(self, rows: Iterable[Row], bare: bool = False) -> None:
        """Bare rows come from a program: the first is the header, and all others are data."""
        rows = iter(rows)
        head = list(islice(rows, HEAD_ROWS))
        if not head or not head[0][1]:
            raise Unreadable("it is empty.")
        self.notes: list[Note] = []
        self._lines, self._head = [line for line, _ in head], [cells for _, cells in head]
        if max(map(len, self._head)) > MAX_COLUMNS:
            raise Unreadable(f"it has more than {MAX_COLUMNS:,} columns. Split it.")
        self._used, self._figures = _survey(self._head)
        self.header, start = (self._head[0], 1) if bare else self._find_header()
        self.names, self._top = _unique(self.header), self._head[:start]
        body = chain(head[start:], rows)
        self.body = body if bare else self._squared(self._one_table(self._without_footer(body)))

    def blocks(self) -> list[range]:
        """The columns of each table, where several stand side by side: after an empty column, labels begin again."""
        starts = [
            column
            for column, name in enumerate(self.header)
            if min(self._figures, default=column) < column <= max(self._figures, default=0)
            and (name == self.header[0] or column not in self._figures)
            and name
            and not any(_at(cells, column - 1) for cells in self._head)
        ]
        return [range(*ends) for ends in pairwise([0, *starts, len(self.names)])]

    def _find_header(self) -> tuple[list[str], int]:
        """The names, and where the data starts."""
        head = self._head
        first = next((index for index, cells in enumerate(head) if self._is_wide(cells)), 0)
        at = next((i for i in range(first + 1, min(len(head), EDGE_ROWS)) if self._outranks(i, first)), first)
        for index in range(at):
            self._leave_out("above the table", self._lines[index], head[index])
        if self._is_data(at):
            self.notes.append(Note(f"It has no header: line {self._lines[at]} was read as data."))
            return [""] * len(head[at]), at
        names = _grouped(head[at - 1], head[at]) if at and not self._follows_gap(at) else head[at]
        if at + 2 < len(head) and self._is_units(head[at + 1]):
            self._leave_out("as a row of units", self._lines[at + 1], head[at + 1])
            return names, at + 2
        return names, at + 1

    def _is_wide(self, cells: list[str]) -> bool:
        return len(_filled(cells)) * 2 > self._used

    def _follows_gap(self, index: int) -> bool:
        return self._lines[index] > self._lines[index - 1] + 1

    def _names_figures(self, cells: list[str]) -> bool:
        return bool(self._figures) and all(_is_label(_at(cells, column)) for column in self._figures)

    def _outranks(self, index: int, first: int) -> bool:
        """Whether this row is the header, and the first wide one only details of the export or names of groups."""
        cells, above = self._head[index], _filled(self._head[first])
        if (
            len(_filled(cells[1:])) < self._used - 1
            or not all(map(_is_label, _filled(cells)))
            or cells == self._head[first]
        ):
            return False
        fuller = all(len(_filled(cells)) > len(_filled(earlier)) for earlier in self._head[:index])
        if not self._names_figures(cells):
            return fuller and self._follows_gap(index)
        apart = self._follows_gap(index) and not (self._names_figures(self._head[first]) and index > first + 1)
        return fuller or apart or (index == first + 1 and len(set(above)) < len(above))

    def _is_data(self, index: int) -> bool:
        """Figures can be names too: years, 1 2 3, or dates above amounts."""
        own = [_at(self._head[index], column) for column in self._figures]
        if any(map(_is_label, own)) or not any(map(FIGURE.fullmatch, own)):
            return False
        below = [_at(self._head[-1], column) for column in self._figures]
        counting = len(own) > 2 and own in ([str(n + start) for n in range(len(own))] for start in (0, 1))
        periods = all(map(_is_period, own)) and not all(map(_is_period, below))
        return not (counting or periods)

    def _is_units(self, cells: list[str]) -> bool:
        filled = [column for column, cell in enumerate(cells) if cell.lower() not in MISSING]
        bracketed = all(cells[column][0] in "([" for column in filled)
        placed = set(filled) <= self._figures and (len(filled) > 1 or len(self._figures) < self._used)
        return bool(filled) and all(_is_label(cells[column]) for column in filled) and (bracketed or placed)

    def _without_footer(self, rows: Iterator[Row]) -> Iterator[Row]:
        held = deque(islice(rows, EDGE_ROWS))
        for row in rows:
            held.append(row)
            yield held.popleft()
        tail = list(held)
        start = end = len(tail)
        while start > 1 and self._may_be_remark(tail[start - 1][1]):
            start -= 1
            (line, cells), gap = tail[start], tail[start][0] > tail[start - 1][0] + 1
            if gap or (len(_filled(cells)) == 1 and (0 in self._figures or REMARK.match(cells[0]))):
                end = start
        yield from tail[:end]
        for line, cells in tail[end:]:
            self._leave_out("below the table", line, cells)

    def _may_be_remark(self, cells: list[str]) -> bool:
        labelled = _is_label(cells[0]) and not re.fullmatch(TOTAL, cells[0].lower())
        lone = len(_filled(cells)) == 1 or cells[0].endswith(":")
        return labelled and not self._is_wide(cells) and (lone or 0 in self._figures)

    def _one_table(self, rows: Iterator[Row]) -> Iterator[Row]:
        """A second table's values would be added up under the first one's names."""
        last, above, heading = self._lines[len(self._top) - 1] if self._top else 0, list[str](), 0
        apart = spaced = False  # whether only titles have come since a gap, and whether the row above had a gap too
        names = self.header[1:] if len(self._figures) > 1 and any(self.header) else None
        for line, cells in rows:
            if heading and any(map(FIGURE.fullmatch, cells)):
                raise Unreadable(f"a second table begins on line {heading}. Give each its own sheet or file.")
            gap = line > last + 1 and line > last + 1 + "".join(above).count("\n")
            titled = apart and len(_filled(above)) == 1
            apart, spaced = titled or (gap and not spaced and bool(above)), gap
            if cells in self._top:  # a new page, unless it has a title of its own
                begins = titled and above not in self._top and not PAGE.search("".join(above))
            else:
                begins = cells[1:] == names or (apart and self._is_heading(cells))
            heading, last, above = line if begins else 0, line, cells
            yield line, cells

    def _is_heading(self, cells: list[str]) -> bool:
        """Words where figures belong, or periods where amounts do."""
        first = self._head[min(len(self._top), HEAD_ROWS - 1)]
        periods = {cell for column, cell in enumerate(cells) if _is_period(cell) and not _is_period(_at(first, column))}
        periods = periods if len(periods) > 1 else periods & set(self.header)
        named = all(_is_label(cell) or cell in periods for cell in _filled(cells))
        return named and len(_filled(cells)) > 1 and any(_at(cells, column) for column in self._figures)

    def _squared(self, rows: Iterator[Row]) -> Iterator[Row]:
        width, short, repeats = len(self.names), list[int](), list[int]()
        for line, cells in rows:
            if cells in self._top and width > 1:
                repeats.append(line)
                continue
            if len(cells) > width and any(cells[width:]):
                raise Unreadable(
                    f"line {line} has {len(cells)} values under {width} column names, so its values may be in the "
                    "wrong columns. Put quotation marks around any value that holds the separator."
                )
            if len(cells) < width and any(self.header[len(cells) :]):
                short.append(line)
            yield line, cells if len(cells) == width else (cells + [""] * width)[:width]
        if short:
            self.notes.append(Note(f"{len(short):,} line(s) end early, first line {short[0]}; the rest is NULL."))
        if repeats:
            self.notes.append(Note(f"Left out {len(repeats):,} repeat(s) of the header, first line {repeats[0]}."))

    def _leave_out(self, why: str, line: int, cells: list[str]) -> None:
        self.notes.append(Note(f"Left out {why}, line {line}: {' | '.join(_filled(cells))[:100]!r}."))


def _survey(head: list[list[str]]) -> tuple[int, set[int]]:
    """How many columns are in use, and which hold numbers or dates, going by the fuller rows."""
    fullest = max(len(_filled(cells)) for cells in head)
    rows = [cells for cells in head if len(_filled(cells)) * 2 > fullest]
    used, figures = 0, set()
    for column in range(max(map(len, rows), default=0)):
        used += sum(bool(_at(cells, column)) for cells in rows) * 2 > len(rows)
        values = [cell for cells in rows[1:] if (cell := _at(cells, column)).lower() not in MISSING]
        if values and sum(bool(FIGURE.fullmatch(cell)) for cell in values) * 2 >= len(values):
            figures.add(column)
    return used, figures


def _grouped(above: list[str], names: list[str]) -> list[str]:
    """Where names repeat or are missing, the row above tells them apart: `2023 Q1`, `2024 Q1`."""
    if len(_filled(above)) < 2:
        return names
    group, full = "", []
    for column, name in enumerate(names):
        group = _at(above, column) or group
        full.append(f"{group} {name}".strip() if name and names.count(name) > 1 else name or _at(above, column))
    return full


def _unique(header: list[str]) -> list[str]:
    names: dict[str, str] = {}
    for position, cell in enumerate(header, 1):
        name = " ".join(unicodedata.normalize("NFC", cell).split()) or f"column{position}"
        while name.lower() in names:
            name = f"{name}_{position}"
        names[name.lower()] = name
    return list(names.values())


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell]


def _at(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _is_label(cell: str) -> bool:
    return cell.lower() not in MISSING and not FIGURE.fullmatch(cell)


def _is_period(cell: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d([-/]\d\d?){0,2}|\d\d?[./]\d\d?[./]\d{2,4}", cell))
