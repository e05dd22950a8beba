"""Sending code from a script or a notebook to the team's processes.

cloudpickle does it, but alone it loses a Struct's fields, a dataclass's "no default", and the names in type hints
that are written as text.
"""

import contextlib
import dataclasses
import inspect
import io
import typing
from collections.abc import Callable
from typing import Any

import cloudpickle
import msgspec

STRUCT_OPTIONS = [name for name in dir(msgspec.structs.StructConfig) if not name.startswith("_")]


def dumps(thing: object) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file).dump(thing)
        return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: Any) -> Any:
        if thing is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        if isinstance(thing, type) and "__msgspec_cache__" in vars(thing):
            delattr(thing, "__msgspec_cache__")  # it cannot be pickled, and msgspec makes it again
        if (reduced := super().reducer_override(thing)) is NotImplemented or len(reduced) < 6:
            return reduced  # it goes by name
        make, arguments, state, _, _, set_state = reduced
        if isinstance(thing, msgspec.StructMeta):
            make, arguments, state, set_state = _make_struct, _struct_parts(thing), None, None
        return make, arguments, (set_state, state, _resolved_hints(thing)), None, None, _finish


def _resolved_hints(thing: Any) -> dict[str, Any]:
    written = inspect.get_annotations(thing)
    with contextlib.suppress(Exception):  # only a tool's hints must resolve, and loading it says so
        hints = typing.get_type_hints(thing, include_extras=True)
        return {name: hints[name] for name in written}
    return written


def _finish(thing: Any, parts: tuple[Callable[[Any, Any], None] | None, Any, dict[str, Any]]) -> None:
    set_state, state, hints = parts
    if set_state:
        set_state(thing, state)
    thing.__annotations__ = hints


def _struct_parts(kind: Any) -> tuple[Any, ...]:
    own = [field for field in msgspec.structs.fields(kind) if field.name in inspect.get_annotations(kind)]
    fields = {one.name: (one.encode_name, one.default, one.default_factory) for one in own}
    made_anew = {*fields, "__slots__", "__annotations__", "__dict__", "__weakref__"}
    namespace = {name: value for name, value in vars(kind).items() if name not in made_anew}
    options = {name: getattr(kind.__struct_config__, name) for name in STRUCT_OPTIONS}
    options["kw_only"] = not fields.keys() <= set(kind.__match_args__)
    return kind.__name__, fields, options | {"bases": kind.__bases__, "namespace": namespace}


def _make_struct(name: str, fields: dict[str, Any], options: dict[str, Any]) -> type:
    """The fields' types come later, since one may be this very class."""
    untyped = [
        (field, Any, msgspec.field(name=encoded, default=default, default_factory=factory))  # type: ignore[call-overload]
        for field, (encoded, default, factory) in fields.items()
    ]
    return msgspec.defstruct(name, untyped, **options)
