"""Any typed Python function, sync or async, as a tool."""

import asyncio
import functools
import importlib
import inspect
import threading
import typing
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import msgspec

from hubspoke_agents.schema import Refusal, convert, schema_of
from hubspoke_agents.tools.base import Context, Tool
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import ToolSpec


async def call_function(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """A user's code never runs on the replica's loop, so heartbeats go on even if an `async def` blocks."""
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        result = function(**arguments)
    else:
        result = await asyncio.to_thread(_call_blocking, function, arguments)
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_finish(result), _users_loop()))
    return result


async def _call_built_in(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(**arguments)
    return await call_function(function, arguments)


def function_tool(
    function: Callable[..., Any],
    repeatable: bool = False,
    files: Literal["read", "write"] = "write",
    call: Callable[[Callable[..., Any], dict[str, Any]], Awaitable[Any]] = _call_built_in,
) -> Tool:
    """The schema comes from the signature and docstring. `files` applies if the function takes a Context."""
    hidden = context_parameter(function)
    signature = _signature(function, hidden)
    spec, fields = _describe(function, signature), msgspec.structs.fields(signature)
    # Models often send null for what they mean to leave out.
    never_null = {field.name for field in fields if not field.required and not _takes_null(field.type)}

    def check(arguments: dict[str, Any]) -> dict[str, Any]:
        meant = {name: value for name, value in arguments.items() if value is not None or name not in never_null}
        given = msgspec.structs.asdict(convert(meant, signature))
        return {name: value for name, value in given.items() if name in meant}

    async def run(arguments: dict[str, Any], context: Context) -> Any:
        return await call(function, check(arguments) | ({hidden: context} if hidden else {}))

    return Tool(spec, run, check, repeatable, files if hidden else None)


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


def _takes_null(kind: Any) -> bool:
    try:
        convert(None, kind)
    except Refusal:
        return False
    return True


def _call_blocking(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        result = function(**arguments)
        return list(result) if inspect.isgenerator(result) else result
    except (SystemExit, StopIteration) as error:  # the one would end the process, the other hang the future
        raise RuntimeError(repr(error)) from None


async def _finish(result: Any) -> Any:
    try:
        return [item async for item in result] if inspect.isasyncgen(result) else await result
    except (SystemExit, asyncio.CancelledError) as error:  # neither may end the loop or the assignment
        raise RuntimeError(repr(error)) from None


@functools.cache
def _users_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, since users keep async clients between them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="users' async tools", daemon=True).start()
    return loop
