"""Everything that is said on the bus. Fields are only ever added, with defaults."""

from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from hubspoke_bus.errors import Malformed

VERSION = 1

Status = Literal["done", "partial", "failed", "cancelled"]
Cause = Literal["max_steps", "stalled", "budget", "timeout", "unsupported", "outcome_unknown", "error", "cancelled"]
# A relative path with no way upwards, so that it can be joined to any folder.
FileName = Annotated[str, Meta(pattern=r"^(?!/)(?!(.*/)?\.{0,2}(/|$))[^\x00-\x1f\\]+\Z", max_length=1024)]


class Usage(Struct, frozen=True):
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0  # a part of input_tokens
    cost_usd: float | None = None  # None when any call's price is unknown
    estimated: bool = False

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        if not (self.model_calls and other.model_calls):
            whole = self if self.model_calls else other
            return replace(whole, estimated=True) if self.estimated or other.estimated else whole
        return Usage(
            self.model_calls + other.model_calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
            self.estimated or other.estimated,
        )


class Allowance(Struct, frozen=True, omit_defaults=True):
    """What an assignment and everything below it may spend. None sets no limit."""

    tokens: int | None = None
    usd: float | None = None
    seconds: float | None = None


class Blob(Struct, frozen=True):
    """Bytes that lie in chunks, in the same stream as the message that names them."""

    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    size: Annotated[int, Meta(ge=0)]


class File(Blob, frozen=True):
    name: FileName


class Input(Struct, omit_defaults=True):
    """An attached file or an earlier report, handed to an assignment under an id."""

    id: str
    text: str = ""
    files: list[File] = []
    citations: list[str] = []
    continues: str = ""  # the path of this role's own assignment that made the report


class Call(Struct, omit_defaults=True):
    """A call as the model made it, and what the role's rules made of it."""

    id: str  # the provider's; only ever sent back to it
    name: str
    arguments: str  # as written, valid or not
    opaque: dict[str, Any] = {}
    refusal: str = ""  # if set, the call is not made and this is its result
    repeat: bool = False
    after: list[int] = []  # the calls of this reply that must end first
    role: str = ""  # for a delegation: who gets it,
    report_id: str = ""  # and what its report is called


class ToolSpec(Struct):
    name: str
    description: str
    parameters: dict[str, Any]


class Message(Struct, kw_only=True, omit_defaults=True, tag=str.lower):
    version: int = field(default_factory=lambda: VERSION)  # a factory's value is never omitted


class Assignment(Message):
    instruction: Annotated[str, Meta(pattern=r"\S")]
    id: str = ""
    inputs: list[Input] = []
    context: dict[str, Any] = {}  # vouched for by the caller; no model sees it
    allowance: Allowance = Allowance()
    labels: dict[str, str] = {}
    watched: bool = False


class Setup(Message):
    """What a role ran with. Stored once, and named by its digest in each reply."""

    model: str
    system: str
    tools: list[ToolSpec]


class Reply(Message):
    """A step: one reply of the model."""

    text: str = ""
    calls: list[Call] = []
    cut_off: bool = False
    usage: Usage = Usage()
    opaque: dict[str, Any] = {}  # reasoning that the provider wants back
    origin: str = ""  # the only endpoint that may see the opaque fields
    setup: str = ""
    notice: str = ""  # what the model was told just before this reply
    objection: str = ""  # why a reply without calls was sent back
    seconds: float = 0  # how long the model took
    elapsed: float = 0  # the assignment's working time so far


class Report(Message):
    status: Status
    summary: str = ""
    output: str = ""
    typed: bool = False  # output is JSON of the role's output_type
    cause: Cause | None = None
    reason: str | None = None
    citations: list[str] = []
    unverified: list[str] = []  # the citations that no call touched
    confidence: float | None = None
    next_step_suggestion: str = ""
    task_complete: bool = False
    files: list[File] = []
    tool_calls: int = 0  # counted by the runtime, as is failed_calls
    failed_calls: int = 0
    usage: Usage = Usage()
    elapsed: float = 0
    id: str = ""  # id and role are filled in by the boss that takes the report
    role: str = ""
    reports: list["Report"] = []  # at the root: those made to the supervisor
    last_reply: Reply | None = None  # shares the report's write; its text is left out when it is the output


class Outcome(Message):
    """A step: how one call ended."""

    text: str
    failed: bool = False
    unknown: bool = False  # it was started and may have taken effect
    files: list[File] = []  # created or changed
    removed: list[str] = []
    report: Report | None = None
    seconds: float = 0
    elapsed: float = 0


class Intent(Message):
    """A step: the replica with this nonce is about to cause a side effect."""

    nonce: str


class Notice(Message):
    """A step for people: a takeover, or a wait that they should know of."""

    text: str


class Approval(Message):
    """A call that waits for a person. Each boss copies it upwards."""

    id: str
    task: str
    role: str
    tool: str
    arguments: dict[str, Any]
    context: dict[str, Any] = {}


class Decision(Message):
    approved: bool
    tool: str
    arguments: dict[str, Any]
    by: str
    note: str = ""


class Cancel(Message):
    reason: str = ""


class Watch(Message):
    """Someone wants to see text as it is written."""


class Chunk(Message):
    data: bytes


class Large(Message):
    """Stands in for a message that does not fit one write."""

    blob: Blob


class Tombstone(Message):
    """All that is left of a pruned task."""


class Text(Message):
    """Never stored: a piece of a reply that is being written."""

    text: str
    turn: int
    restart: bool = False  # drop this turn's earlier pieces
    final: bool = False  # an answer in this turn would be accepted as the task's


class Replica(Message):
    """Never stored: a process saying that it is alive."""

    role: str
    pid: int
    host: str
    assignments: int = 0


Stored = (
    Assignment | Setup | Reply | Report | Outcome | Intent | Notice | Approval | Decision | Cancel | Watch
    | Chunk | Large | Tombstone
)  # fmt: skip

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Stored).decode
_decode_assignment = msgspec.json.Decoder(Assignment).decode


class _Envelope(Struct):
    type: str = ""
    version: int = VERSION


def decode(data: bytes) -> Stored:
    try:
        try:
            message: Stored = _decode(data)
        except msgspec.ValidationError:
            envelope = msgspec.json.decode(data, type=_Envelope)
            _check_version(envelope.version)
            if envelope.type in {kind.__struct_config__.tag for kind in get_args(Stored)}:
                raise
            message = _decode_assignment(data)  # a task from another NATS client needs no tag
    except (ValueError, RecursionError) as error:
        raise Malformed(f"malformed message: {error}") from None
    _check_version(message.version)
    return message


def _check_version(version: int) -> None:
    if version > VERSION:
        raise Malformed(f"the message has format {version}, and this Hubspoke reads up to {VERSION}. Upgrade Hubspoke.")
