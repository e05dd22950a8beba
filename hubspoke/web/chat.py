"""A chat as a task, and a task's answer as chat text. No I/O."""

import base64
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from hubspoke.results import Result
from hubspoke.web.formats import Format
from hubspoke_agents.rules import SUMMARY_CHARS
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Text

RECENT_CHARS = 8000  # of a long conversation, that the supervisor reads without asking
PREAMBLE_CHARS, PREAMBLE_SECONDS = 200, 1
REVISED = "\n\n[The text above was a draft. The answer follows.]\n\n"


class Upload(Struct):
    filename: str
    file_data: str


class Part(Struct):
    type: str
    text: str = ""
    file: Upload | None = None


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None

    @property
    def parts(self) -> list[Part]:
        return self.content if isinstance(self.content, list) else [Part("text", self.content or "")]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.text)


class StreamOptions(Struct):
    include_usage: bool | None = None


class Chat(Struct):
    """A request. What is not named here, such as the temperature, is for the team file to say."""

    messages: Annotated[list[Message], Meta(min_length=1)]
    model: str = ""
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    tool_choice: Any = None
    response_format: Format | None = None

    def __post_init__(self) -> None:
        if not self._turns or self._turns[-1].role != "user":
            raise ValueError("the last message must be the user's")
        if self.tool_choice not in (None, "auto", "none"):
            raise ValueError("a team calls only its own tools, so leave out `tool_choice`")
        if self.response_format and self.response_format.type == "text":
            self.response_format = None
        for kind in {part.type for message in self.messages for part in message.parts} - {"text", "file", "refusal"}:
            raise ValueError(f"a team reads text and files, not `{kind}`")

    @property
    def _turns(self) -> list[Message]:
        return [message for message in self.messages if message.role not in ("system", "developer")]

    def task(self) -> tuple[str, dict[str, str]]:
        """The instruction, and the conversation as an input that the supervisor can pass on."""
        *earlier, last = self._turns
        conversation = "\n\n".join(f"{message.role}: {message.text}" for message in earlier if message.text)
        parts = [last.text]
        parts += [f"Standing instructions: {one.text}" for one in self.messages if one.role in ("system", "developer")]
        if len(conversation) > SUMMARY_CHARS:  # of an input the supervisor sees only the start
            parts.append(f"The end of the conversation before this message:\n{conversation[-RECENT_CHARS:]}")
        if self.response_format:
            parts.append(self.response_format.request())
        return "\n\n".join(parts), {"conversation": conversation} if conversation else {}

    def files(self) -> list[tuple[str, bytes]]:
        """A later message's file replaces an earlier one of its name."""
        uploads = [(message, part.file) for message in self.messages for part in message.parts if part.file]
        latest = {upload.filename: message for message, upload in uploads}
        return [(one.filename, _decoded(one)) for message, one in uploads if latest[one.filename] is message]


class Typist:
    """Chooses the text to stream. What is sent cannot be taken back, and a draft may not become the answer."""

    def __init__(self) -> None:
        self.sent, self.revised = "", False
        self._draft, self._turn, self._began = "", -1, 0.0

    def add(self, piece: Text, now: float) -> str:
        if piece.restart:
            self._draft, self._turn, self._began = "", piece.turn, now
        if not piece.final or piece.turn != self._turn:  # or we missed its start
            return ""
        self._draft += piece.text
        # A few quick words are often no answer, but a remark before one more delegation.
        settled = len(self._draft) >= PREAMBLE_CHARS or now - self._began >= PREAMBLE_SECONDS
        return self._extend(self._draft.rstrip()) if settled and self._draft.startswith(self.sent) else ""

    def finish(self, answer: str) -> str:
        if answer.lstrip().startswith(self.sent.lstrip()):
            return answer.lstrip()[len(self.sent.lstrip()) :] if self.sent else answer
        self.revised = True
        return REVISED + answer

    def _extend(self, text: str) -> str:
        new, self.sent = text[len(self.sent) :], text
        return new


def caveat(result: Result) -> str:
    """Front ends show no finish_reason. JSON must stay JSON, and programs do read it."""
    shown = result.status == "partial" and result.output is None
    return f"\n\n[This answer is incomplete. {result.reason}]" if shown else ""


def _decoded(upload: Upload) -> bytes:
    try:
        return base64.b64decode(upload.file_data.rpartition(",")[2], validate=True)
    except ValueError:
        raise ConfigError(f"The file_data of {upload.filename} must be base64, or a data: URL with base64.") from None
