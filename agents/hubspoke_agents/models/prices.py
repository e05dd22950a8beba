"""List prices and context windows, looked up once at launch so that no replica loads the data."""

import re
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from hubspoke_agents.models.base import Model, Price
from hubspoke_agents.models.endpoint import base_url

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice, PriceCalculation

# A tag, a path or a size in the name, or the port of Ollama or LM Studio: the maker's price does not apply.
OWN_WEIGHTS = re.compile(r"^(?!ft:).*[:/]|\db\b|gguf", re.IGNORECASE)
OWN_SERVER = re.compile(r":(11434|1234)(/|$)")


def with_known_facts(model: Model) -> Model:
    if model.script or (model.price and model.context_window) or not (listed := _listed(model)):
        return model
    window = model.context_window or listed.model.context_window
    return replace(model, price=model.price or _price(listed.model_price), context_window=window)


def _listed(model: Model) -> "PriceCalculation | None":
    """At the provider that the URL names. Any other URL may be a proxy, so the model's maker counts."""
    from genai_prices import Usage, calc_price

    url = "" if model.client else base_url(model)
    hosted = not (OWN_WEIGHTS.search(model.name) or OWN_SERVER.search(url))
    for provider in (url, None) if hosted else (url,):
        try:
            return calc_price(Usage(), model.name, provider_api_url=provider)
        except LookupError:
            continue
    return None


def _price(listed: "ModelPrice") -> Price | None:
    rates = [listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, listed.cache_write_mtok]
    if rates[0] is None or rates[1] is None:
        return None
    starts = sorted({0, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))})
    base, *tiers = (replace(Price(*(_rate(rate, start) for rate in rates)), above=start) for start in starts)
    return replace(base, tiers=tiers)


def _rate(rate: Any, above: int) -> Any:
    if hasattr(rate, "tiers"):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= above)][-1]
    return None if rate is None else float(rate)
