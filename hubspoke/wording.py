"""How things read to a person, wherever they are shown.

Text from users, models and tools stays text: it can move no cursor and set no colour.
"""

import re
import shlex
import sys
from typing import TYPE_CHECKING

from hubspoke.home import Home
from hubspoke_bus import messages as m
from hubspoke_bus.messages import Usage

if TYPE_CHECKING:
    from hubspoke.results import Result

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    return CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = harmless(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def escape_controls(document: str) -> str:
    """For JSON and TOML, whose writers escape only some control codes."""
    return CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", document)


def warn(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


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
    return ", ".join(filter(None, [counted(usage.model_calls, "model call"), tokens(usage), cost(usage)]))


def sources(answer: "m.Report | Result") -> list[str]:
    return [cited + " (unverified)" * (cited in answer.unverified) for cited in answer.citations]


def describe(message: m.Stored | str) -> str:
    match message:
        case m.Assignment():
            return message.instruction
        case m.Reply(calls=[]):
            return f"{message.text} (sent back: {message.objection})" if message.objection else message.text
        case m.Reply():
            return "; ".join(f"{c.name} {c.arguments}" + " (refused)" * bool(c.refusal) for c in message.calls)
        case m.Report():
            return f"{message.status}: {message.reason or message.summary}"
        case m.Outcome() | m.Notice():
            return message.text
        case m.Approval():
            return f"{message.role} asks to call {message.tool} {m.encode(message.arguments).decode()}"
        case m.Decision():
            return f"{message.tool} {'approved' if message.approved else 'denied'} by {message.by}. {message.note}"
        case m.Setup():
            return message.model
        case str():
            return f"malformed: {message}"
    return type(message).__name__.lower()


def describe_approval(request: m.Approval) -> str:
    lines = [
        f"{request.id}: {request.role} asks to call {request.tool}",
        f"  arguments: {m.encode(request.arguments).decode()}",
    ]
    return "\n".join(lines + [f"  context:   {m.encode(request.context).decode()}"] * bool(request.context))


def how_to_decide(request: m.Approval, home: Home) -> str:
    """The commands work as they stand, whichever home the task is in."""
    command = "hubspoke" if home.path == Home().path else f"HUBSPOKE_HOME={shlex.quote(str(home.path))} hubspoke"
    choices = f"{command} approve {request.id}   or: {command} deny {request.id}"
    return f"{describe_approval(request)}\nDecide with: {choices}"
