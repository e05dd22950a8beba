"""One replica's hold on one assignment. Like cancellation, losing it is no Exception: it is no failure to report."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from hubspoke_bus.subjects import parse


class Overtaken(BaseException):
    """Another replica may have written to this assignment: its journal must be read again."""


class HandOver(BaseException):
    """This replica is stopping, and another should go on."""


class Seats:
    """Bounds active work, and knows how much more is worth pulling."""

    def __init__(self, count: int, freed: Callable[[], None]) -> None:
        self.free = count  # below zero while assignments that woke up queue for a seat
        self._semaphore = asyncio.Semaphore(count)
        self._freed = freed

    def book(self) -> None:
        self.free -= 1

    async def sit(self) -> None:
        await self._semaphore.acquire()

    def leave(self, seated: bool) -> None:
        self.free += 1
        if seated:
            self._semaphore.release()
        self._freed()


class Lease:
    def __init__(self, subject: str, data: bytes, ack: str, seats: Seats, era: Callable[[], int]) -> None:
        self.subject, self.data, self.ack = subject, data, ack
        self.address = parse(subject)[0]
        *_, deliveries, sequence, _, _, _ = ack.split(".")
        self.sequence, self.redelivered = int(sequence), deliveries != "1"
        self.fresh = False  # nothing else can have been stored for it, so there is no journal to read
        self.leaving = False
        self.task: asyncio.Task[None] | None = None
        self._seats, self._booked, self._seated = seats, True, False
        self._era, self._taken_in = era, era()
        seats.book()

    async def take(self) -> None:
        await self._sit()
        if self.lapsed:
            self.fresh, self._taken_in = False, self._era()

    @property
    def lapsed(self) -> bool:
        """Whether another replica may have had the assignment since we took it."""
        return self._era() != self._taken_in

    def check(self) -> None:
        """Call before anything that costs money or has an effect."""
        if self.leaving:
            raise HandOver
        if self.lapsed:
            raise Overtaken

    @contextlib.asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """Only waiting, for reports or for a person: make room for other work."""
        if self.leaving:
            raise HandOver
        self.stand_up()
        yield
        await self._sit()

    def hand_over(self) -> None:
        """At once if nothing is in flight, else after the call in flight is stored."""
        self.leaving = True
        if self.task and not self._seated:
            self.task.cancel()

    def stand_up(self) -> None:
        if self._booked:
            self._seats.leave(self._seated)
        self._booked = self._seated = False

    async def _sit(self) -> None:
        if not self._booked:
            self._seats.book()
            self._booked = True
        if not self._seated:
            await self._seats.sit()
            self._seated = True
