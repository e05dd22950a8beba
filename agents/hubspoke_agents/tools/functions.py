"""Any typed Python function, sync or async, as a tool."""

import asyncio
import importlib
import inspect
import typing
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from hubspoke_agents.schema import convert, schema_of
from hubspoke_agents.tools.base import Context, Tool
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import ToolSpec


def function_tool(
    function: Callable[..., Any], repeatable: bool = False, files: Literal["read", "write"] = "write"
) -> Tool:
    """The schema comes from the signature and docstring. `files` applies if the function takes a Context."""
    hidden = context_parameter(function)
    signature = _signature(function, hidden)

    def check(arguments: dict[str, Any]) -> dict[str, Any]:
        given = msgspec.structs.asdict(convert(arguments, signature))
        return {name: value for name, value in given.items() if name in arguments}

    async def run(arguments: dict[str, Any], context: Context) -> Any:
        return await call_function(function, check(arguments) | ({hidden: context} if hidden else {}))

    return Tool(_describe(function, signature), run, check, repeatable, files if hidden else None)


async def call_function(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Blocking code runs in a thread, so that heartbeats go on."""

    def call() -> Any:
        try:
            return function(**arguments)
        except (SystemExit, StopIteration) as error:  # the one would end the process, the other hang the future
            raise RuntimeError(repr(error)) from None

    result = call() if inspect.iscoroutinefunction(function) else await asyncio.to_thread(call)
    return await result if inspect.isawaitable(result) else result


def context_parameter(function: Callable[..., Any]) -> str | None:
    return next((name for name, kind in _hints(function).items() if Context in (kind, *typing.get_args(kind))), None)


def load(reference: Any) -> Any:
    """What "module:name" names. Anything else is already the thing."""
    if not isinstance(reference, str):
        return reference
    module, _, name = reference.partition(":")
    if not name:
        raise ConfigError(f'"{reference}" must be written as "module:name".')
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise ConfigError(
            f'Cannot load "{reference}": {type(error).__name__}: {error}. Modules are looked for beside the team file.'
        ) from None


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except (NameError, TypeError) as error:
        raise ConfigError(
            f"Cannot read the parameter types of {function!r}: {error}. Use a plain typed function."
        ) from None
    return {name: kind for name, kind in hints.items() if name != "return"}


def _signature(function: Callable[..., Any], hidden: str | None) -> type[msgspec.Struct]:
    hints, fields = _hints(function), list[Any]()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ConfigError(f"A model cannot fill the parameter {parameter} of {function.__name__}. Use named ones.")
        if name != hidden:
            # The function's own default applies; a factory keeps it out of the schema, where it could be a secret.
            optional = () if parameter.default is parameter.empty else (msgspec.field(default_factory=lambda: None),)
            fields.append((name, hints.get(name, Any), *optional))
    return msgspec.defstruct(function.__name__, fields, kw_only=True, forbid_unknown_fields=True)


def _describe(function: Callable[..., Any], signature: type[msgspec.Struct]) -> ToolSpec:
    import docstring_parser

    schema = schema_of(signature)
    schema.pop("additionalProperties", None)  # Gemini refuses it
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    for documented in docstring.params:
        if documented.description and documented.arg_name in schema["properties"]:
            schema["properties"][documented.arg_name]["description"] = documented.description
    return ToolSpec(function.__name__, (docstring.description or "").strip(), schema)
