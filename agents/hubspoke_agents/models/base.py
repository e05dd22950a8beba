"""What users say about a model, and what the loop asks of one."""

from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta, Struct

from hubspoke_agents.journal import Exchange
from hubspoke_bus.errors import HubspokeError
from hubspoke_bus.messages import Reply, ToolSpec, Usage

Rate = Annotated[float, Meta(ge=0)]


class ModelError(HubspokeError):
    """The model cannot answer, and trying again will not help."""


class Price(Struct, forbid_unknown_fields=True):
    """Dollars for a million tokens."""

    input: Rate
    output: Rate
    cached: Rate | None = None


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

    def usage(self, input_tokens: int, output_tokens: int, cached: int = 0, estimated: bool = False) -> Usage:
        cost = None
        if price := self.price:
            cached_rate = price.input if price.cached is None else price.cached
            cost = ((input_tokens - cached) * price.input + cached * cached_rate + output_tokens * price.output) / 1e6
        return Usage(1, input_tokens, output_tokens, cached, cost, estimated)


class Prompt(Struct):
    system: str
    task: str
    exchanges: list[Exchange]
    tools: list[ToolSpec]  # the same list object for every prompt of one offer


class TextSink(Protocol):
    """Takes a reply's text while it is being written."""

    async def add(self, text: str) -> None: ...

    def restart(self) -> None: ...


class ModelClient(Protocol):
    label: str  # the model and its endpoint, with no secret

    async def complete(self, prompt: Prompt, sink: TextSink | None) -> Reply:
        """Streams only if there is a sink."""
