"""An assignment's working time: it stands still while a person decides and while no process has the assignment."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator


class Clock:
    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self._counted = 0.0
        self._since = time.monotonic()
        self._pauses = 0
        self._alarm: asyncio.Timeout | None = None
        self._rung = False

    @property
    def elapsed(self) -> float:
        return self._counted if self._pauses else self._counted + time.monotonic() - self._since

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises TimeoutError when the time is up, or on `ring`."""
        try:
            async with asyncio.timeout(None) as self._alarm:
                self._set_alarm()
                yield
        finally:
            self._alarm = None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._shift(self.elapsed, +1)
        try:
            yield
        finally:
            self._shift(self.elapsed, -1)

    def catch_up(self, elapsed: float) -> None:
        """Take on the time that a stored step shows."""
        if elapsed > self.elapsed:
            self._shift(elapsed, 0)

    def ring(self) -> None:
        self._rung = True
        self._set_alarm()

    def _shift(self, elapsed: float, pauses: int) -> None:
        self._counted, self._since = elapsed, time.monotonic()
        self._pauses += pauses
        self._set_alarm()

    def _set_alarm(self) -> None:
        if not self._alarm or self._alarm.expired():
            return
        if self._rung:
            self._alarm.reschedule(0)
        elif self._pauses or self.limit is None:
            self._alarm.reschedule(None)
        else:
            self._alarm.reschedule(asyncio.get_running_loop().time() + self.limit - self.elapsed)
