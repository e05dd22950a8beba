"""Makes a history fit a number of bytes. Calls keep their results. Pure, so a successor sends the same."""

from typing import Any

from msgspec.structs import replace

from hubspoke_agents.journal import Exchange
from hubspoke_agents.models.base import valid_arguments
from hubspoke_agents.schema import parse_object, to_text
from hubspoke_bus.messages import Call, encode

REFERENCE_CHARS = 400
WRAPPING_BYTES = 80  # what the wire adds to a call or a result
AFTER_A_CUT = 0.6  # cutting deep and seldom keeps the prompt's start the same for many turns, so that caches hit


def size(exchange: Exchange) -> int:
    reply = exchange.reply
    parts = reply.text, reply.opaque, [(call.arguments, call.opaque) for call in reply.calls], exchange.results
    return len(encode(parts)) + 2 * WRAPPING_BYTES * len(exchange.results)


def fit(exchanges: list[Exchange], room: int) -> list[Exchange]:
    """Old turns become references, then the oldest go, and only then is the newest cut. It never goes."""
    if not exchanges:
        return []
    *old, newest = _with_references(exchanges, room)
    spare, sizes, gone = max(room - size(newest), room // 4), list(map(size, old)), 0
    total = sum(sizes)
    while total > spare:
        total, gone = total - sizes[gone], gone + 1
    kept = [*old[gone:], _squeezed(newest, room - total)]
    if gone:
        first, note = kept[0], f"[Your first {gone} turns are left out, to fit the context window.]\n"
        kept[0] = Exchange(first.reply, [note + first.results[0], *first.results[1:]])
    return kept


def _with_references(exchanges: list[Exchange], room: int) -> list[Exchange]:
    """Makes the cuts that each earlier turn made, and then this turn's."""
    kept: list[Exchange] = []
    total = cut = 0
    for exchange in exchanges:
        kept.append(exchange)
        total += size(exchange)
        goal = room * AFTER_A_CUT if total > room else room
        while total > goal and cut < len(kept) - 1:
            shorter = _shortened(kept[cut], REFERENCE_CHARS)
            total += size(shorter) - size(kept[cut])
            kept[cut], cut = shorter, cut + 1
    return kept


def _squeezed(exchange: Exchange, room: int) -> Exchange:
    shorter, chars = exchange, room
    while size(shorter) > room:
        shorter = _shortened(exchange, max(chars, REFERENCE_CHARS))
        if chars <= REFERENCE_CHARS:
            break
        chars = chars * 4 // 5
    return shorter


def _shortened(exchange: Exchange, chars: int) -> Exchange:
    reply = exchange.reply
    reply = replace(reply, text=_clipped(reply.text, chars), calls=[_short_call(call, chars) for call in reply.calls])
    return Exchange(reply, [_clipped(result, chars) for result in exchange.results])


def _short_call(call: Call, chars: int) -> Call:
    def short(value: Any) -> Any:
        return value if len(text := to_text(value)) <= chars else _clipped(text, chars)

    if len(call.arguments) <= chars:
        return call
    arguments = parse_object(valid_arguments(call))
    return replace(call, arguments=to_text({name: short(value) for name, value in arguments.items()}))


def _clipped(text: str, chars: int) -> str:
    """The end stays too: it names the file that holds a long result, and carries any notice."""
    if len(text) <= chars:
        return text
    gap = f"\n[Cut from {len(text):,} characters to fit the context window. If you need more, ask for a part.]\n"
    tail = max(chars // 5, REFERENCE_CHARS // 2)
    return text[: max(chars - tail - len(gap), 0)] + gap + text[-tail:]
