"""A request's `response_format`: what to ask the team for, and whether its answer is that."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from hubspoke.wording import one_line
from hubspoke_agents.schema import unfenced


class Named(Struct):
    schema: dict[str, Any] = msgspec.field(default_factory=lambda: {"type": "object"})


class Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Named = msgspec.field(default_factory=Named)

    def __post_init__(self) -> None:
        if self.type == "json_schema":
            self._validator()

    def request(self) -> str:
        return (
            f"Answer with JSON alone, which fits this schema: {msgspec.json.encode(self.json_schema.schema).decode()}"
        )

    def checked(self, answer: str) -> str:
        """The JSON, without the fence that models put around it. A ValueError says how it does not fit."""
        text = unfenced(answer)
        if self.type == "json_object":
            msgspec.json.decode(text, type=dict)
            return text
        from referencing.exceptions import Unresolvable

        try:
            misfit = next(self._validator().iter_errors(msgspec.json.decode(text)), None)
        except Unresolvable as error:
            raise ValueError(f"the schema does not hold {error.ref}, to which it refers") from None
        if misfit:
            raise ValueError(f"{one_line(misfit.message, 200)} - at `{misfit.json_path}`")
        return text

    def _validator(self) -> Any:
        import jsonschema  # type: ignore[import-untyped]
        from referencing import Registry

        schema = self.json_schema.schema
        kind = jsonschema.validators.validator_for(
            {"$schema": str(schema.get("$schema"))}, jsonschema.Draft202012Validator
        )
        try:
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"its schema is wrong at `{error.json_path}`: {one_line(error.message, 200)}") from None
        return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)  # so no $ref is fetched
