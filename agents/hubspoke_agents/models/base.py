"""What users say about a model, and what the loop asks of one."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta, Struct

from hubspoke_agents.journal import Exchange
from hubspoke_agents.schema import Refusal, parse_object
from hubspoke_bus.errors import HubspokeError
from hubspoke_bus.messages import Call, Reply, ToolSpec, Usage

Rate = Annotated[float, Meta(ge=0)]

CHARS_PER_TOKEN = 4  # for estimates


class ModelError(HubspokeError):
    """The model cannot answer, and trying again will not help."""


class Price(Struct, forbid_unknown_fields=True):
    """Dollars for a million tokens."""

    input: Rate
    output: Rate
    cached: Rate | None = None  # input that is read from the provider's cache
    cache_write: Rate | None = None
    above: int = 0  # for a tier: it prices the whole of a call with more input tokens than this
    tiers: list["Price"] = []

    def of(self, read: int, written: int, cached: int, cache_write: int) -> float:
        rates = max([self, *(tier for tier in self.tiers if read > tier.above)], key=lambda tier: tier.above)
        inputs = (read - cached - cache_write, None), (cached, rates.cached), (cache_write, rates.cache_write)
        reading = sum(count * (rates.input if rate is None else rate) for count, rate in inputs)
        return (reading + written * rates.output) / 1e6


class Model(Struct, forbid_unknown_fields=True):
    name: str = ""
    base_url: str = ""
    api_key_env: str = ""
    api: Literal["auto", "chat", "responses"] = "auto"
    tool_mode: Literal["auto", "native", "json"] = "auto"
    params: dict[str, Any] = {}
    price: Price | None = None
    max_concurrent: Annotated[int, Meta(ge=1)] | None = None
    script: str = ""
    context_window: Annotated[int, Meta(ge=1)] | None = None  # in tokens
    client: Any = None  # a function, or "module:function", that makes an AsyncOpenAI

    def usage(self, read: int, written: int, cached: int = 0, cache_write: int = 0, estimated: bool = False) -> Usage:
        cost = self.price.of(read, written, cached, cache_write) if self.price else None
        return Usage(1, read, written, cached, cost, estimated)


class Prompt(Struct):
    system: str
    task: str
    exchanges: list[Exchange]
    tools: list[ToolSpec]  # the same list object for every prompt of one offer
    may_send: Callable[[], None] = lambda: None  # raises if the call is no longer wanted, as after a long wait


class TextSink(Protocol):
    """Takes a reply's text while it is being written."""

    async def add(self, text: str) -> None: ...

    def restart(self) -> None: ...


class ModelClient(Protocol):
    label: str  # the model and its endpoint, with no secret

    async def complete(self, prompt: Prompt, sink: TextSink | None) -> Reply:
        """Streams only if there is a sink."""


def valid_arguments(call: Call) -> str:
    """Servers parse old calls again, so one bad string would fail every later request."""
    try:
        if call.refusal:
            parse_object(call.arguments)
    except Refusal:
        return "{}"
    return call.arguments
