"""Keeps a library from loading a heavy dependency that it may never use."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any


@contextlib.contextmanager
def deferred(name: str) -> Iterator[None]:
    """Inside the block, `import NAME` gives a stand-in, which loads the real module when it is first used."""

    def withdraw() -> None:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]

    def look_up(attribute: str) -> Any:
        withdraw()
        return getattr(importlib.import_module(name), attribute)

    stand_in = ModuleType(name)
    vars(stand_in)["__getattr__"] = look_up
    sys.modules.setdefault(name, stand_in)
    try:
        yield
    finally:
        withdraw()
