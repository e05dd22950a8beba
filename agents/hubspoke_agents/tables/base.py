"""What the parts of this package hand to each other."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from hubspoke_agents.schema import Refusal

T = TypeVar("T")

MAX_ROWS = 200
SAMPLE_ROWS = 3
QUERY_SECONDS = 60.0


class QueryFailed(Exception):
    """The database's own words."""


class Note(Struct):
    """Something about how a file was read that could change an answer."""

    text: str
    column: str = ""


class Result(Struct):
    columns: list[str]
    rows: Sequence[Sequence[Any]]  # at most MAX_ROWS + 1, so that a cut shows


class Shape(Struct):
    columns: dict[str, str] = {}  # each one's type
    sample: list[str] = []
    count: int | None = None
    notes: list[Note] = []
    problem: str = ""


class Stop(threading.Event):
    """Set when the call that a thread works for is cancelled."""

    def check(self) -> None:
        if self.is_set():
            raise Refusal("The call was cancelled.")

    def watching(self, items: Iterable[T]) -> Iterator[T]:
        for count, item in enumerate(items):
            if not count % 1000:
                self.check()
            yield item

    @contextlib.contextmanager
    def interrupting(self, interrupt: Callable[[], object], timed: bool = True) -> Iterator[None]:
        """Interrupts again and again, since a database forgets an interrupt that comes between two statements."""
        done, deadline = threading.Event(), time.monotonic() + (QUERY_SECONDS if timed else float("inf"))

        def watch() -> None:
            while not done.wait(0.1):
                if self.is_set() or time.monotonic() > deadline:
                    with contextlib.suppress(Exception):  # the connection is gone, and the query with it
                        interrupt()

        (watcher := threading.Thread(target=watch, name="query watch", daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
            self.check()
            if time.monotonic() > deadline:  # also with no error: MySQL may answer an interrupt with a wrong result
                raise Refusal(
                    f"The query was stopped after {QUERY_SECONDS:g} seconds. Check its joins, or filter more."
                )


async def in_thread(work: Callable[[Stop], T]) -> T:
    stop = Stop()
    try:
        return await asyncio.to_thread(work, stop)
    finally:
        stop.set()
