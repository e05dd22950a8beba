"""Ends an assignment that kills every process that takes it, without blaming those that ran beside it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from hubspoke_bus.errors import HubspokeError
from hubspoke_bus.lease import Lease
from hubspoke_bus.messages import Notice, Outcome, Reply, Stored
from hubspoke_bus.store import Store

ALONE_FROM = 2  # takeovers at one step; from here on, suspects run one at a time
GIVE_UP_AT = 4
_NOTHING = contextlib.nullcontext(False)


class Takeover:
    def __init__(self, store: Store, lease: Lease, quarantine: asyncio.Lock) -> None:
        self._store, self._address, self._quarantine = store, lease.address, quarantine
        self._uncounted = lease.redelivered

    def attempt(self, stored: dict[str, Stored]) -> contextlib.AbstractAsyncContextManager[bool]:
        """Wraps active work, and tells if it is the first after a redelivery. So restarts during a wait are free."""
        counts, self._uncounted = self._uncounted, False
        return self._counted(stored) if counts else _NOTHING

    @contextlib.asynccontextmanager
    async def _counted(self, stored: dict[str, Stored]) -> AsyncIterator[bool]:
        prefix = f"takeover{sum(isinstance(step, Reply | Outcome) for step in stored.values())}-"
        earlier = sum(slot.startswith(prefix) for slot in stored)
        if earlier >= GIVE_UP_AT:
            raise HubspokeError(
                f"The process of {self._address.role} died {earlier + 1} times at the same step. See its log."
            )
        async with self._quarantine if earlier >= ALONE_FROM else _NOTHING:
            await self._store.write(
                self._address, "step", Notice("taken over by another process"), f"{prefix}{earlier}"
            )
            yield True
