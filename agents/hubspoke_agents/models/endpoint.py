"""Where a model is served, the one key that may be sent there, and how to speak of both without a secret."""

import os
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from hubspoke_agents.models.base import Model
from hubspoke_bus.errors import ConfigError

OPENAI_URL = "https://api.openai.com/v1"
DEFAULT_MODEL = "gpt-5-mini"

HIDDEN = "[hidden]"
LONG_SECRET = 8
SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# A key or token by its look, one that a server has half masked, and a URL's credentials.
LIKE_A_SECRET = re.compile(
    r"\b(sk-|eyJ|Bearer (?=\S{12}))[^\s'\"]{6,}|(?<![\w*-])[\w-]*+\*{3,}[\w-]*|(?<=://)[^/\s]+(?=@)"
)


class MissingKey(ConfigError):
    """The environment lacks a key. The team itself may be right."""


def base_url(model: Model) -> str:
    return _checked(model.base_url or _default_url())


def is_default(model: Model) -> bool:
    """Whether the OPENAI_ variables are meant for this model's endpoint."""
    return base_url(model) == _tidy(_default_url())


def api_key(model: Model) -> str:
    """OPENAI_API_KEY belongs to OPENAI_BASE_URL, and goes nowhere else unless api_key_env names it."""
    url = base_url(model)
    variable = key_variable(model)
    key = os.environ.get(model.api_key_env or variable, "").strip()
    if not key and (model.api_key_env or url == OPENAI_URL):
        raise MissingKey(
            f"The model {model.name} at {shown(url)} needs a key. Set {variable or 'api_key_env'}, "
            "or use a local server (--base-url, or base_url in the team file)."
        )
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} holds a character that no key has. Copy the key again.")
    return key


def key_variable(model: Model) -> str:
    """Its name, for messages. People also put the key itself in api_key_env."""
    if not model.api_key_env:
        return "OPENAI_API_KEY" if is_default(model) else ""
    is_name = model.api_key_env in os.environ or re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", model.api_key_env)
    return model.api_key_env if is_name else "the variable that api_key_env names (it takes a name, not the key)"


def default_model() -> Model | None:
    """For a team that names no model."""
    return Model(DEFAULT_MODEL) if os.environ.get("OPENAI_API_KEY") else None


def shown(url: str) -> str:
    return without_secrets(re.sub(r"(?<=://).*@|^[^/]*@|[?#].*", "", url).rstrip("/"))


def without_secrets(text: str, known: Iterable[str] = ()) -> str:
    ambient = [value.strip() for name, value in os.environ.items() if SECRET_VARIABLE.search(name)]
    for secret in sorted({*known, *(one for one in ambient if len(one) >= LONG_SECRET)} - {""}, key=len, reverse=True):
        pattern = re.escape(secret)
        text = re.sub(pattern if len(secret) >= LONG_SECRET else rf"(?<!\w){pattern}(?!\w)", HIDDEN, text)
    return LIKE_A_SECRET.sub(HIDDEN, text)


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url := _tidy(url))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    except ValueError:
        pass
    raise ConfigError(
        f"The model URL {shown(url)!r} must start with http:// or https:// and a host, as in http://localhost:11434/v1"
    )


def _tidy(url: str) -> str:
    """Providers' pages often show the whole address of a call."""
    return re.sub(r"(/chat/completions|/responses)?/*(?=\?|$)", "", url.strip())


def _default_url() -> str:
    return os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
