"""From columns of text to numbers and dates.

A column gets a type only if every value in it can be read in one and the same way. Otherwise it stays text, which SQL
refuses to add up, and a note names the cause. No value is ever dropped for not fitting.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from hubspoke_agents.tables.base import Note
from hubspoke_agents.tables.statement import literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MISSING_TEXT = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "\\N")
ERRORS = ("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!")
MISSING = {"", "-", "--", "\u2013", "\u2014", ".", "..", "?", "none", "n.a.", *ERRORS, *map(str.lower, MISSING_TEXT)}
CURRENCY = re.compile(r"(?:R|US|A|C)?\$|[€£¥₹₽₩]|\b(?:EUR|USD|GBP|CHF|CAD|AUD|INR|JPY)\b")
UNIT = re.compile(r"(?<=\d)(\s?%|\s[A-Za-zµ°ł]{1,4}\.?)(?=\)?$)")
AMOUNT = re.compile(
    rf"[-( ]*({CURRENCY.pattern}|[^ -~])[-\d.,) ]+|[-\d., ]*\d(\s?({CURRENCY.pattern})|\s?%|\s\w{{1,3}})"
)
DATE = re.compile(r"(\d\d?[-/]\d\d?[-/]\d\d|\d{4}-\d\d-\d\d[T ]\d|[A-Z][a-z]{2,8} \d\d?, \d{4}).*")
SHORT_YEAR = re.compile(r"\d\d?[-/.]\w+[-/.]\d\d( .*)?")
TWO_COUNTS = re.compile(r"\d+\.(?:0|[1-9]\d*)")
MINUS = "[-\u2212\u2013]"
SAMPLE = 200


class Reading(Struct, frozen=True):
    """One way to spell the values of a type."""

    pattern: str  # for Python and for DuckDB
    value: str  # SQL that reads `v`
    convention: str = ""  # what to call it where another reading fits as well

    @property
    def sql(self) -> str:
        return f"case when regexp_full_match(v, {literal(self.pattern)}) then {self.value} end"


def _spelled(groups: str, mark: str, convention: str) -> list[Reading]:
    """Whole numbers and fractions, with separators between thousands and any way of writing a minus."""
    gap = f"[{groups} \u00a0\u202f'\u2019]"
    lakhs = r"|[1-9]\d?(?:,\d\d){1,4},\d{3}" if groups == "," else ""
    whole = rf"(?:0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:{gap}\d{{3}}){{1,4}}{lakhs})"
    fraction = rf"(?:{whole}(?:[{mark}]\d+)?|[{mark}]\d+|\d(?:[{mark}]\d+[eE][-+]?|[eE][-+])\d\d?)"
    digits = f"replace(regexp_replace(v, '^{MINUS}|-$|[^-0-9eE{mark}]', '', 'g'), ',', '.')"
    sign = f"(case when regexp_matches(v, '^{MINUS}|^[(]|-$') then -1 else 1 end)"
    plus = r"\+ ?\d{1,6}"  # a longer one is a telephone number
    return [
        Reading(f"(?:{MINUS} ?)?{n}|[(]{n}[)]|{n}-|{signed}", f"{sign} * try_cast({digits} as {kind})", convention)
        for n, signed, kind in ((whole, plus, "bigint"), (fraction, rf"{plus}|\+ ?{whole}[{mark}]\d+", "double"))
    ]


def _dated(pattern: str, forms: list[str], convention: str = "") -> list[Reading]:
    def parsed(times: list[str]) -> str:
        return f"try_strptime(v, {[form + time for form in forms for time in times]})"

    clock = r"(?: \d\d?:\d\d(?::\d\d)?(?: [AaPp][Mm])?)?"
    return [
        Reading(pattern, parsed([""]) + "::date", convention),
        Reading(pattern + clock, parsed(["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]), convention),
    ]


def _any_of(readings: list[Reading], convention: str) -> Reading:
    pattern = "|".join(f"(?:{reading.pattern})" for reading in readings)
    return Reading(pattern, f"coalesce({', '.join(reading.sql for reading in readings)})", convention)


POINT, COMMA, DAY, MONTH = "the style 1,234.5", "the style 1.234,5", "the day first", "the month first"
_ISO, _CLOCK = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_SLASHED = r"\d\d?/\d\d?/(?:\d\d|\d{4})|\d\d?-\d\d?-\d{4}"
_NAMED = ["%d %b %Y", "%d %B %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"]
# The first that fits is taken. A number with a leading zero, or too long to be exact, is a code and fits none.
PLAIN = Reading(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]\d+)?|-?[Ii]nf(?:inity)?", "try_cast(v as double)", POINT)
NUMBERS = [
    Reading(r"0|-?[1-9]\d{0,17}", "try_cast(v as bigint)"),
    PLAIN,
    *_spelled(",", ".", POINT),
    *_spelled(".", ",", COMMA),
]
_DATES = [
    *_dated(r"\d{4}[-/]\d\d?[-/]\d\d?", ["%Y/%m/%d", "%Y-%m-%d"]),
    *_dated(r"(?:\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d)", ["%d.%m.%y", "%d.%m.%Y"]),
    *_dated(f"(?:{_SLASHED})", ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y"], DAY),
    *_dated(f"(?:{_SLASHED})", ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y"], MONTH),
    *_dated(r"(?:\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4})", _NAMED),
]
MIXED_DATES = [
    _any_of([reading for reading in dates if reading.convention in ("", order)], order)
    for dates in (_DATES[::2], _DATES[1::2])  # without a time of day, and with one
    for order in (DAY, MONTH)
]
ZONED = Reading(
    rf"{_ISO}{_CLOCK} ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)",
    "try_cast(regexp_replace(v, ' ([-+Z])', '\\1') as timestamptz)",
)
READINGS = [
    *NUMBERS,
    Reading("(?i:true|false)", "try_cast(v as boolean)"),
    Reading(_ISO, "try_cast(v as date)"),
    Reading(f"{_ISO}(?:{_CLOCK})?", "try_cast(v as timestamp)"),
    ZONED,
    *_DATES,
    *MIXED_DATES,
]
ADVICE = {
    POINT: "replace(x, ',', '')::double",
    COMMA: "replace(replace(x, '.', ''), ',', '.')::double",
    DAY: "strptime(x, '%d/%m/%Y')",
    MONTH: "strptime(x, '%m/%d/%Y')",
}


class Column:
    """One column of the table `cells`, as far as its rows meet the condition `among`."""

    def __init__(self, database: "DuckDBPyConnection", source: str, name: str, among: str = "true") -> None:
        self.source, self.name, self.notes = source, name, list[Note]()
        self._database = database
        present = f"not {_is_one_of(f'lower({source})', MISSING)}"
        self._rows = f"from cells where {among} and {present}"
        self._sample = [cell for (cell,) in self._all(f"select {source} {self._rows} limit {SAMPLE}")]
        self._unit = self._find_unit()
        self._bare = self._without_unit()
        self._values = f"from (select line, {source} as cell, {self._bare} as v {self._rows})"
        self._present = present
        self._misfit: tuple[int, str] | None = None
        self.readings = [] if self._counts_past_nine() else self._fitting()

    def settle(self, shown: set[str], separator: str) -> None:
        """Choose between two readings by the conventions that other columns show, else by the file's separator."""
        if len(self.readings) < 2 or not (example := self._disagreement(*self.readings)):
            return
        likely = [reading for reading in self.readings if reading.convention in shown]
        # Where the decimal mark is a comma, programs separate by semicolons.
        usual = separator == "," or (separator != ";" and self.readings[0] == PLAIN)
        if not likely and usual and not self._points_may_group():
            likely = [reading for reading in self.readings if reading.convention == POINT]
        if len(likely) != 1:
            ways = " or ".join(f"{r.convention} ({ADVICE[r.convention]})" for r in self.readings)
            self._note(f"is ambiguous, so it is left as text: {example} may have {ways}. Say which you assume.")
        elif likely != [PLAIN] or not (separator == "," or POINT in shown):
            self._note(f"was read with {likely[0].convention}, to suit the rest of the file: {example}.")
        self.readings, self._misfit = likely if len(likely) == 1 else [], None

    @property
    def is_empty(self) -> bool:
        return not self._sample

    @property
    def is_number(self) -> bool:
        return bool(self.readings) and self.readings[0] in NUMBERS

    @property
    def sql(self) -> str:
        if not self.readings:
            return f"if({_is_one_of(self.source, self._missing_text())}, null, nfc_normalize({self.source}))"
        value = re.sub(r"(?<=\()v(?=[, ])", lambda _: self._bare, self.readings[0].value)
        return f"case when {self._present} then {value} end"

    def review(self) -> list[Note]:
        """What someone who queries this column has to know."""
        if self.readings:
            self._review_values()
        elif self._misfit:
            line, cell = self._misfit
            self._note(
                f"is left as text, so it sorts as text, because line {line} has {cell[:60]!r}, unlike its other "
                "values. Correct the file, or deal with such values in the query."
            )
        else:
            self._review_labels()
        return self.notes

    def _find_unit(self) -> str:
        units = {found[0] for cell in self._sample if (found := CURRENCY.search(cell) or UNIT.search(cell))}
        if not units and self._sample and re.fullmatch(r"[-\d.,() ]+", self._sample[0]):  # perhaps only totals have one
            sign = f"regexp_extract({self.source}, '[$€£¥]')"
            units = {unit for (unit,) in self._all(f"select distinct {sign} from cells where {sign} != ''")}
        return units.pop() if len(units) == 1 else ""

    def _points_may_group(self) -> bool:
        """Money seldom has three decimals, and what writes 950 for a whole number does not write 1.200 for 1.2."""
        padded = any(re.search(r"\.\d\d0(?!\d)", cell) for cell in self._sample)
        whole = any("." not in cell for cell in self._sample)
        return self.readings[0] == PLAIN and bool(CURRENCY.fullmatch(self._unit) or (padded and whole))

    def _without_unit(self) -> str:
        """A currency may be missing from some values. Any other unit may not: 0.5 is not the same as 0.5%."""
        if not self._unit:
            return self.source
        bare = f"regexp_replace({self.source}, {literal(self._unit_pattern())}, '\\1\\2')"
        if CURRENCY.fullmatch(self._unit):
            return f"regexp_replace({bare}, '^-$', '0')"  # how accountants write zero
        return f"case when contains({self.source}, {literal(self._unit)}) then {bare} else '' end"

    def _unit_pattern(self) -> str:
        """Before the number or after it, and never inside: 12€50 is not 1250."""
        unit = "[ \u00a0]*" + re.sub(r"[$.]", r"[\g<0>]", self._unit) + "[ \u00a0]*"
        return rf"^(\D?){unit}|{unit}(\D?)$"

    def _counts_past_nine(self) -> bool:
        """Versions and sections go from 3.9 to 3.10, which as a number would be 3.1."""
        if not (self._sample and all(map(TWO_COUNTS.fullmatch, self._sample))):
            return False
        cell = self.source
        tens = f"select {cell}[:-3] {self._rows} and {cell} like '%.10'"
        ones = f"select {cell}[:-2] {self._rows} and regexp_matches({cell}, '[.][19]$')"
        others = f"{self._rows} and not regexp_full_match({cell}, {literal(TWO_COUNTS.pattern)}) limit 1"
        if not (found := self._all(f"{tens} intersect {ones} order by 1 limit 1")) or self._all(others):
            return False
        [(whole,)] = found
        self._note(
            f"is left as text, since its {whole}10 may be a version or section, and not the number {whole}1. "
            "If it holds amounts, use x::double."
        )
        return True

    def _fitting(self) -> list[Reading]:
        sample = (
            [cell for (cell,) in self._all(f"select v {self._values} limit {SAMPLE}")] if self._unit else self._sample
        )
        matches = {r: sum(bool(re.fullmatch(r.pattern, cell, re.ASCII)) for cell in sample) for r in READINGS}
        fitting: dict[str, Reading] = {}
        misfits = []
        for reading, count in matches.items():
            if count and count * 2 >= len(sample) and reading.convention not in fitting and "" not in fitting:
                misfit = self._all(f"select line, cell {self._values} where {reading.sql} is null limit 1")
                misfits += misfit
                if not misfit:
                    fitting[reading.convention] = reading
        self._misfit = None if fitting else self._explain(misfits)
        return list(fitting.values())[:2]

    def _explain(self, misfits: list[tuple[int, str]]) -> tuple[int, str] | None:
        """The value that stopped the reading that got furthest. Codes such as 01234 need no explaining."""
        if misfits:
            return None if re.fullmatch(r"[0-9]+", max(misfits)[1]) else max(misfits)
        for pattern, cause in ((AMOUNT, "amounts differ in form or unit"), (DATE, "dates have an unknown form")):
            alike = [cell for cell in self._sample if pattern.fullmatch(cell)]
            plain = sum(bool(re.fullmatch(r"[-\d.,]+", cell)) for cell in self._sample)  # beside a few such as 50 DR
            if alike and (len(alike) + plain) * 2 > len(self._sample):
                self._note(f"is left as text, so it sorts as text: its {cause} ({alike[0][:60]!r}).")
        return None

    def _disagreement(self, first: Reading, second: Reading) -> str:
        found = self._all(f"select cell, line {self._values} where {first.value} != {second.value} limit 1")
        return "{!r} on line {}".format(*found[0]) if found else ""

    def _missing_text(self) -> list[str]:
        """Among codes such as EU and APAC, NA is one more."""
        codes = self._sample and all(re.fullmatch(r"[A-Z]{2,5}", cell) for cell in self._sample)
        return [mark for mark in MISSING_TEXT if not (codes and mark == "NA")]

    def _review_values(self) -> None:
        if self._unit:
            self._note(f"holds the numbers without their {self._unit.strip()!r}.")
        if self.readings[0] in MIXED_DATES:
            self._note("has dates in several spellings. If a spreadsheet converted only some, check their order.")
        if self.readings[0] == ZONED and not all(cell.endswith(("Z", "UTC")) for cell in self._sample):
            self._note("was converted to UTC, so a time may fall on another day than in the file.")
        if any(map(SHORT_YEAR.fullmatch, self._sample)):
            self._note("has years of two digits, taken to come last and to lie from 1969 to 2068.")
        [(count, line)] = self._all(f"select count(*), min(line) from cells where lower({self.source}) in {ERRORS}")
        if count:
            self._note(f"has {count:,} spreadsheet error(s), read as NULL; the first is on line {line}.")
        if "date" in self.name.lower() and all(re.fullmatch(r"[2-5]\d{4}", cell) for cell in self._sample):
            self._note("seems to hold spreadsheet day numbers: date '1899-12-30' + x::int gives the date.")

    def _review_labels(self) -> None:
        labels = sorted(
            cell for (cell,) in self._all(f"select distinct nfc_normalize({self.source}) {self._rows} limit 201")
        )
        spellings: dict[str, str] = {}
        for label in labels if len(labels) <= 200 else []:
            other = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
            if other != label:
                return self._note(f"has both {other[:40]!r} and {label[:40]!r}, which SQL counts apart.")
        if not labels and self._all("from cells limit 1"):
            self._note("has no values. If they are formulas, open the workbook and save it again.")
        elif "NA" in self._missing_text() and self._all(f"from cells where {self.source} = 'NA' limit 1"):
            self._note("has NULL where the file says NA.")
        return None

    def _note(self, text: str) -> None:
        self.notes.append(Note(f"The column {self.name} {text}", self.name))

    def _all(self, sql: str) -> list[Any]:
        return self._database.execute(sql).fetchall()


def _is_one_of(value: str, texts: Iterable[str]) -> str:
    """With IN or a list, DuckDB would need gigabytes for a thousand columns."""
    return f"regexp_full_match({value}, {literal('|'.join(map(re.escape, sorted(texts))))})"


def read_columns(database: "DuckDBPyConnection", names: list[str], separator: str, among: str = "true") -> list[Column]:
    columns = [Column(database, f"c{position}", name, among) for position, name in enumerate(names)]
    shown = {column.readings[0].convention for column in columns if len(column.readings) == 1}
    for column in columns:
        column.settle(shown, separator)
    return columns
