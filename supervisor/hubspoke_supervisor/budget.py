"""How a boss divides what it may still spend. Pure: no counter is shared between roles."""

from hubspoke_bus.messages import Allowance, Reply, Usage

RESERVE = 0.1  # of the limit, kept for the boss's own last answer


def share(limit: Allowance, before: Usage, reply: Reply, elapsed: float) -> Allowance:
    """For each delegation of this reply. What they leave unspent is divided again in the next turn."""
    spent, parts = before + reply.usage, sum(bool(call.role) for call in reply.calls)
    tokens = _spare(limit.tokens, spent.tokens, reply.usage.tokens)
    usd = _spare(limit.usd, spent.cost_usd or 0, reply.usage.cost_usd or 0)
    seconds = _spare(limit.seconds, elapsed, 0)
    return Allowance(
        None if tokens is None else int(tokens / parts),
        None if usd is None else usd / parts,
        None if seconds is None else round(seconds, 3),  # parallel calls share the same seconds
    )


def _spare(limit: float | None, spent: float, last_call: float) -> float | None:
    if limit is None:
        return None
    left = max(0.0, limit - spent)
    return left - min(max(limit * RESERVE, 2 * last_call), left / 2)
