"""From Python types to the JSON schemas that models see, and from models' arguments back."""

from typing import Any, TypeVar

import msgspec

from hubspoke_bus.errors import ConfigError

T = TypeVar("T")


class Refusal(Exception):
    """Goes back to the model as a call's result, so it says what to do instead."""


def schema_of(kind: Any) -> dict[str, Any]:
    try:
        return _self_contained(msgspec.json.schema(kind, schema_hook=_pydantic_schema))
    except (TypeError, AttributeError) as error:
        raise ConfigError(
            f"{getattr(kind, '__name__', kind)} uses a type that JSON cannot carry ({error}). "
            "Use str, numbers, lists, dicts, dataclasses, msgspec Structs or Pydantic models."
        ) from None


def parse_object(arguments: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(arguments, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The arguments are not a JSON object ({error}). Send the call again.") from None


def convert(value: Any, kind: type[T], what: str = "arguments") -> T:
    try:
        return msgspec.convert(value, kind, strict=False, dec_hook=lambda model, raw: model.model_validate(raw))
    except ValueError as error:
        raise Refusal(f"Invalid {what}: {error}. Correct this and try again.") from None


def read_arguments(arguments: str, kind: type[T]) -> T:
    """For our own tools. Models often send null for what they mean to leave out."""
    return convert({name: value for name, value in parse_object(arguments).items() if value is not None}, kind)


def to_text(value: Any) -> str:
    """Text as it is, anything else as JSON. Lone surrogates, which no encoder takes, are replaced."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    return msgspec.json.encode(value, enc_hook=_to_builtin).decode()


def unfenced(text: str) -> str:
    """Without the code fence that models put around JSON."""
    return text.strip().strip("`").removeprefix("json").strip()


def checked_output(value: Any, output_type: Any) -> str:
    """An answer as text; if the role has an output_type, as valid JSON of that type."""
    if output_type is None:
        return to_text(value)
    if isinstance(value, str):
        try:
            value = msgspec.json.decode(unfenced(value))
        except ValueError as error:
            raise Refusal(f"The answer must be JSON that fits the schema ({error}). Try again.") from None
    return msgspec.json.encode(convert(value, output_type, "answer"), enc_hook=_to_builtin).decode()


def _to_builtin(value: Any) -> Any:
    return value.model_dump(mode="json", by_alias=True) if hasattr(value, "model_dump") else str(value)


def _pydantic_schema(model: Any) -> dict[str, Any]:
    return _self_contained(model.model_json_schema())


def _self_contained(schema: dict[str, Any]) -> dict[str, Any]:
    """Inline every reference, since many servers follow none. A type inside itself becomes a plain object."""
    definitions = schema.pop("$defs", {})

    def inline(node: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str):
            name = reference.rpartition("/")[2]
            target = {"type": "object"} if name in inside else inline(definitions[name], (*inside, name))
            return target | {key: value for key, value in node.items() if key != "$ref"}
        plain = {k: inline(v, inside) for k, v in node.items() if not (k == "title" and isinstance(v, str))}
        if isinstance(choices := plain.get("enum"), list) and all(isinstance(choice, str) for choice in choices):
            plain["type"] = "string"
        return plain

    return inline(schema, ())  # type: ignore[no-any-return]
