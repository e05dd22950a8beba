"""From files to text, in one place."""

import re
from pathlib import Path
from typing import Any

import msgspec

from hubspoke_bus.errors import ConfigError

TOML_SLIPS = {
    "^```": "Remove the code fence around the text.",
    "= *\\[?[\u201c\u201d\u201e\u2018]": "Replace the curly quotation marks with straight ones.",
    "\u00a0": "Replace the no-break spaces on that line with plain ones.",
    r'"[^"]*\\': "Write a backslash twice, or put the value in single quotation marks.",
}


class Unreadable(ValueError):
    """Gives the cause, in words that can follow "Cannot read NAME: "."""


def decode_text(data: bytes) -> str:
    """By chardet, since charset-normalizer and chardetng misread £ and € far more often."""
    import chardet

    found = chardet.detect(
        data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1, prefer_superset=True
    )
    try:
        return data.decode(found["encoding"] or "utf-8")  # it names none for a log with colour codes
    except UnicodeDecodeError:
        raise Unreadable("it is not a text file") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = ""
    try:
        text = re.sub(r"\r\n?", "\n", decode_text(path.read_bytes()))
        return msgspec.toml.decode(text, type=dict[str, Any])
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.{_advice(text, str(error))}") from None


def _advice(text: str, error: str) -> str:
    """The line itself is not shown, as it may hold a password."""
    place = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    return next((f" {advice}" for slip, advice in TOML_SLIPS.items() if re.search(slip, line)), "")
