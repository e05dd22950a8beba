"""Heavy optional parts, and how to install one that is missing."""

import importlib.util

from hubspoke_bus.errors import ConfigError


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" (in a clone of Hubspoke)'


def require(module: str, extra: str, purpose: str) -> None:
    if not importlib.util.find_spec(module):
        raise ConfigError(f"{purpose} needs the `{extra}` extra. Install it: {install_command(extra)}")
