"""What a watcher sees of a reply in the making: its text, or the answer that grows inside a call's arguments."""

import json
import re
from collections.abc import Iterator

from hubspoke_agents.models.base import TextSink
from hubspoke_agents.schema import to_text

# The arguments that hold an answer. One with a higher rank replaces one with a lower; plain text has rank 0.
RANKS = {("report", "summary"): 1, ("report", "output"): 2, ("finish", "answer"): 2}
ENDINGS = {tool for tool, _ in RANKS}
THINK, END_THINK = "<think>", "</think>"
MAX_NAME = 100

MARK = re.compile(r'["{}\[\]:,]')
# Up to a string's end or to an escape that is not whole yet. The halves of a surrogate pair stay together.
WHOLE_CHARACTERS = re.compile(
    r'(?:[^"\\]+|\\[^u]|\\u(?![dD][89abAB]).{4}|\\u.{4}(?:\\u.{4}|(?=[^\\]|\\[^u])))*+', re.DOTALL
)


class JsonStrings:
    """Finds the string values of a JSON text that comes in pieces, reading each piece once."""

    def __init__(self) -> None:
        self._open: list[str] = []
        self._key = self._rest = ""
        self._in_string = self._at_key = False

    def feed(self, piece: str) -> Iterator[tuple[int, str, str]]:
        """The depth, the key and the new text of each value that this piece touches."""
        text, at, self._rest = self._rest + piece, 0, ""
        while found := (WHOLE_CHARACTERS.match if self._in_string else MARK.search)(text, at):
            at = found.end()
            if not self._in_string:
                self._pass(found[0])
                continue
            if self._at_key:
                self._key = (self._key + found[0])[:MAX_NAME]
            elif found[0]:
                yield len(self._open), self._key, _unescaped(found[0])
            if text[at : at + 1] != '"':
                self._rest = text[at:]
                return
            self._in_string, at = False, at + 1

    def _pass(self, mark: str) -> None:
        if mark == '"':
            self._in_string = True
        elif mark == ":":
            self._at_key = False
        else:
            if mark in "{[":
                self._open.append(mark)
            elif mark in "}]":
                del self._open[-1:]
            self._key, self._at_key = "", self._open[-1:] == ["{"]


def _unescaped(text: str) -> str:
    try:
        return to_text(json.loads(f'"{text}"', strict=False))
    except ValueError:
        return text


class Thinking:
    """Removes the <think> block that some servers leave at the start of the text."""

    def __init__(self) -> None:
        self._held, self._is_past = "", False

    def feed(self, piece: str) -> str:
        if self._is_past:
            return piece
        self._held += piece
        if THINK.startswith(self._held.lstrip()):
            return ""
        if text := without_thinking(self._held):
            self._is_past = True
        elif END_THINK not in self._held:  # keep only what may be the start of the closing tag
            self._held = THINK + self._held[-len(END_THINK) :]
        return text


def without_thinking(text: str) -> str:
    return text.partition(END_THINK)[2].lstrip() if text.lstrip().startswith(THINK) else text


class Narrator:
    """Serves one attempt at one reply."""

    def __init__(self, sink: TextSink, json_tools: bool) -> None:
        sink.restart()
        self._sink, self._json_tools = sink, json_tools
        self._thinking, self._strings = Thinking(), JsonStrings()
        self._call: object = None  # the first that ends the assignment
        self._tool, self._rank = "", 0
        self._unsent: list[str] = []

    def text(self, piece: str) -> None:
        piece = self._thinking.feed(piece)
        if not self._json_tools:
            self._say(0, piece)
            return
        for depth, key, text in self._strings.feed(piece):  # {"calls": [{"name": …, "arguments": {…}}]}
            if (depth, key) == (3, "name"):
                self._tool = (self._tool + text)[:MAX_NAME]
            elif depth == 4:
                self._say(RANKS.get((self._tool, key), -1), text)

    def arguments(self, call: object, tool: str, piece: str) -> None:
        if self._call is None and tool in ENDINGS:
            self._call = call
        if call is self._call:
            for depth, key, text in self._strings.feed(piece):
                self._say(RANKS.get((tool, key), -1) if depth == 1 else -1, text)

    async def flush(self) -> None:
        if self._unsent:
            text, self._unsent = "".join(self._unsent), []
            await self._sink.add(text)

    def _say(self, rank: int, text: str) -> None:
        if text and rank > self._rank:
            self._rank, self._unsent = rank, []
            self._sink.restart()
        if text and rank == self._rank:
            self._unsent.append(text)
