"""Where a model is served, and the one key that may be sent there."""

import os
from urllib.parse import urlsplit

from hubspoke_agents.models.base import Model
from hubspoke_bus.errors import ConfigError

OPENAI_URL = "https://api.openai.com/v1"
DEFAULT_MODEL = "gpt-5-mini"


class MissingKey(ConfigError):
    """The environment lacks a key. The team itself may be right."""


def base_url(model: Model) -> str:
    url = (model.base_url or _default_url()).rstrip("/")
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise ConfigError(f"The model URL {url!r} must start with http:// or https://, as in http://localhost:11434/v1")
    return url


def api_key(model: Model) -> str:
    """OPENAI_API_KEY belongs to OPENAI_BASE_URL, and goes nowhere else unless api_key_env names it."""
    url = base_url(model)
    variable = model.api_key_env or ("OPENAI_API_KEY" if url == _default_url().rstrip("/") else "")
    key = os.environ.get(variable, "").strip()
    if not key and (model.api_key_env or url == OPENAI_URL):
        raise MissingKey(
            f"The model {model.name} at {url} needs a key. Set {variable or 'api_key_env'}, "
            "or use a local server (--base-url, or base_url in the team file)."
        )
    return key


def default_model() -> Model | None:
    """For a team that names no model."""
    return Model(DEFAULT_MODEL) if os.environ.get("OPENAI_API_KEY") else None


def _default_url() -> str:
    return os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
