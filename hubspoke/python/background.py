"""An event loop on a thread of its own, so that a team can be used from any thread, and inside any other loop."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import os
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, TypeVar

T = TypeVar("T")

THREAD = "hubspoke's loop"

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process: a fork inherits no thread
_starting = threading.Lock()
_unfinished: set[AsyncGenerator[Any, None]] = set()


def wait(work: Awaitable[T]) -> T:
    """If we are interrupted, the work is cancelled, and has cleaned up before we raise."""
    outcome, cancel = _start(work)
    try:
        return outcome.result()
    finally:
        if not outcome.done():
            cancel()
            concurrent.futures.wait([outcome])


async def await_(work: Awaitable[T]) -> T:
    """As `wait`."""
    outcome, cancel = _start(work)
    ended = asyncio.wrap_future(outcome)
    try:
        return await asyncio.shield(ended)
    finally:
        if not ended.done():
            cancel()
            await asyncio.gather(ended, return_exceptions=True)


def iterate(source: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    _unfinished.add(source)
    try:
        while (item := wait(_next(source))) is not None:
            yield item
    finally:
        _unfinished.discard(source)
        if threading.current_thread().name == THREAD:  # the garbage collector's doing: waiting would stop the loop
            _start(_close(source))
        elif not sys.is_finalizing():  # by then the thread is gone
            wait(_close(source))


async def aiterate(source: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    try:
        while (item := await await_(_next(source))) is not None:
            yield item
    finally:
        await await_(_close(source))


@atexit.register
def _close_unfinished() -> None:
    for source in list(_unfinished):
        with contextlib.suppress(RuntimeError):  # no thread can start any more, which only the last steps need
            wait(_close(source))


os.register_at_fork(after_in_child=_unfinished.clear)


# A generator belongs to the loop on whose thread it is first called, so these calls are made there.
async def _next(source: AsyncGenerator[T, None]) -> T | None:
    return await anext(source, None)


async def _close(source: AsyncGenerator[T, None]) -> None:
    await source.aclose()


def _start(work: Awaitable[T]) -> tuple[concurrent.futures.Future[T], Callable[[], object]]:
    """Unlike run_coroutine_threadsafe's, this future ends only when the work has."""
    loop, outcome, started = _loop(), concurrent.futures.Future[T](), list[asyncio.Future[None]]()
    outcome.set_running_or_notify_cancel()

    async def settle() -> None:
        try:
            outcome.set_result(await work)
        except BaseException as error:
            outcome.set_exception(error)

    loop.call_soon_threadsafe(lambda: started.append(loop.create_task(settle())))
    # One turn later, so that `settle` has begun.
    return outcome, lambda: loop.call_soon_threadsafe(loop.call_soon, lambda: started[0].cancel())


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            _loops[os.getpid()] = loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=THREAD, daemon=True).start()
        return _loops[os.getpid()]
