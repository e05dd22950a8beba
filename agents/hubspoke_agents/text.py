"""From files to text, in one place."""

from pathlib import Path
from typing import Any

import msgspec

from hubspoke_bus.errors import ConfigError


def decode_text(data: bytes) -> str:
    """Raises a ValueError for what is not text. chardet, as charset-normalizer misreads £ and € in short files."""
    import chardet

    found = chardet.detect(
        data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1, prefer_superset=True
    )
    try:
        return data.decode(found["encoding"] or "utf-8")  # it names none for a log with colour codes
    except UnicodeDecodeError:
        raise ValueError("it is not a text file") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return msgspec.toml.decode(decode_text(path.read_bytes()), type=dict[str, Any])
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
