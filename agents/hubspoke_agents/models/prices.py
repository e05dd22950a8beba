"""List prices, looked up once at launch so that no replica loads the price data."""

from decimal import Decimal

from msgspec.structs import replace

from hubspoke_agents.models.base import Model, Price


def with_known_facts(model: Model) -> Model:
    if model.price or model.script:
        return model
    from genai_prices import Usage, calc_price

    try:
        rates = calc_price(Usage(), model.name).model_price
    except LookupError:
        return model
    if not (isinstance(rates.input_mtok, Decimal) and isinstance(rates.output_mtok, Decimal)):
        return model
    return replace(model, price=Price(float(rates.input_mtok), float(rates.output_mtok)))
