"""From files to text, in one place."""

from pathlib import Path
from typing import Any

import msgspec

from hubspoke_bus.errors import ConfigError


def decode_text(data: bytes) -> str:
    from charset_normalizer import from_bytes

    if (text := from_bytes(data).best()) is None:
        raise ValueError("it is not a text file")
    return str(text)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return msgspec.toml.decode(decode_text(path.read_bytes()), type=dict[str, Any])
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
