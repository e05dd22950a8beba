"""How one server wants to be asked. We begin with what most accept, and learn the rest from its refusals."""

import re

from msgspec import Struct
from msgspec.structs import replace

from hubspoke_agents.models.base import Model
from hubspoke_agents.models.faults import Fault

REASONING = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
OPTIONAL = (*REASONING, "encrypted_content", "include", "stream_options", "response_format")

WANTS_RESPONSES = re.compile(r"v1/responses|responses (api|endpoint)")
NO_TOOLS = re.compile(
    r"(not|n't|no endpoints found that) support (tool|function)(s\b| use| call)|enable-auto-tool-choice|--jinja"
    r"|(tools|tool use|(tool|function).call(s|ing))\W* (is|are) not (supported|enabled)"
)
MISSING = re.compile(r"must be passed back|missing|is required")


class Dialect(Struct, frozen=True):
    responses: bool = False
    json_tools: bool = False
    output_cap: str = "max_tokens"  # first, because a server that wants the other name says so
    refused: frozenset[str] = frozenset()  # optional fields to leave out
    demanded: frozenset[str] = frozenset()  # fields to fill in on turns that another model made

    def after(self, fault: Fault, model: Model, request: bytes) -> "Dialect":
        """The dialect that would avoid this fault, or the same one. No change is ever undone, so learning ends."""
        said = fault.details
        if fault.kind not in ("refused", "model", "transient"):
            return self
        if WANTS_RESPONSES.search(said) and not self.responses:
            return replace(self, responses=model.api == "auto")
        if NO_TOOLS.search(said):
            return replace(self, json_tools=self.json_tools or model.tool_mode == "auto")
        if fault.kind != "refused":
            return self
        if "max_tokens" in said and re.search("unsupported|not supported", said):
            return replace(self, output_cap="max_completion_tokens")
        words = set(re.findall(r"\w+", said.replace("invalid_encrypted", "encrypted")))
        if MISSING.search(said):
            return replace(self, demanded=self.demanded | (words & {"reasoning_content", "thought_signature"}))
        named = {field for field in OPTIONAL if field in words and f'"{field}":'.encode() in request}
        return replace(self, refused=self.refused | named)
