"""Printing results."""

import msgspec

from hubspoke.wording import escape_controls, harmless


def say(text: str) -> None:
    print(harmless(text), flush=True)


def say_json(value: object) -> None:
    print(escape_controls(msgspec.json.encode(value).decode()), flush=True)


def say_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
