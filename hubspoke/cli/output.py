"""Printing. Text from users, models and tools stays text: it can move no cursor and set no colour."""

import re
import sys

import msgspec

from hubspoke_bus.messages import Usage

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    return CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = harmless(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def say(text: str) -> None:
    print(harmless(text), flush=True)


def warn(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    """JSON escapes only some control codes by itself."""
    print(CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", msgspec.json.encode(value).decode()), flush=True)


def say_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def cost(usage: Usage) -> str:
    return "" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"


def tokens(usage: Usage) -> str:
    return f"{'~' * usage.estimated}{usage.tokens:,} tokens"


def spending(usage: Usage) -> str:
    calls = f"{usage.model_calls} model call{'s' * (usage.model_calls != 1)}"
    return ", ".join(filter(None, [calls, tokens(usage), cost(usage)]))
