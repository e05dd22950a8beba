"""A made-up shop. The customer comes from the trusted context, so no model can act for another."""

from dataclasses import dataclass

from hubspoke import Context

ORDERS = {("42", 1182): ("kettle", 39.0), ("7", 1190): ("grinder", 64.0)}


@dataclass
class Resolution:
    reply: str
    refunded: bool


def order_status(ctx: Context, order_id: int) -> str:
    """Look up one of this customer's orders."""
    item, price = _order(ctx, order_id)
    return f"Order {order_id}: one {item}, ${price:.2f}, delivered."


def refund(ctx: Context, order_id: int) -> Resolution:
    """Refund one of this customer's orders in full."""
    item, price = _order(ctx, order_id)
    # A real payment service would be given ctx.idempotency_key here.
    return Resolution(f"We have refunded ${price:.2f} for your {item}.", refunded=True)


def _order(ctx: Context, order_id: int) -> tuple[str, float]:
    if order := ORDERS.get((str(ctx["customer"]), order_id)):
        return order
    raise LookupError(f"this customer has no order {order_id}")
