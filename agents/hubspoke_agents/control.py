"""What an assignment's boss may say while it runs: cancel, watch, or a person's decision."""

import asyncio
from collections.abc import Callable

from hubspoke_agents.clock import Clock
from hubspoke_bus.errors import Malformed
from hubspoke_bus.messages import Approval, Decision
from hubspoke_bus.store import Store, expect
from hubspoke_bus.subjects import CANCEL, WATCH, Address, approval_slot, decision_slot, parse


class Control:
    def __init__(self, store: Store, address: Address, clock: Clock, watched: bool) -> None:
        self._store, self._address, self._clock = store, address, clock
        self.cancelled = False
        self.watched = watched
        self.concerned: set[Callable[[], None]] = set()  # called on any news
        self._heard: dict[str, tuple[str, bytes]] = {}

    def hear(self, subject: str, data: bytes) -> None:
        slot = parse(subject)[2]
        self._heard[slot] = subject, data
        self.watched |= slot == WATCH
        if slot == CANCEL:
            self.cancelled = True
            self._clock.ring()
        for callback in self.concerned:
            callback()

    async def ask_person(self, request: Approval) -> Decision:
        """Put the request where the boss sees it, and wait with the clock stopped. Bosses pass theirs on with this."""
        slot, news = decision_slot(request.id), asyncio.Event()
        self.concerned.add(news.set)
        try:
            with self._clock.paused():
                await self._store.write(self._address, "approval", request, approval_slot(request.id))
                while slot not in self._heard:
                    await news.wait()
                    news.clear()
        finally:
            self.concerned.remove(news.set)
        try:
            decision = expect(await self._store.unpack(*self._heard[slot]), Decision)
            if (decision.tool, decision.arguments) != (request.tool, request.arguments):
                raise Malformed("the decision is about another call")
        except Malformed as error:
            return Decision(False, request.tool, request.arguments, by="hubspoke", note=str(error))
        return decision
