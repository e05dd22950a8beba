"""The launcher's children, and how one is kept alive."""

import asyncio
import contextlib
import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from typing import Protocol

from hubspoke import pickling
from hubspoke.home import Home
from hubspoke.launch.parts import Part
from hubspoke.launch.replica import serve_for_launcher
from hubspoke.launch.vitals import Vitals
from hubspoke_agents.actor import DRAIN_SECONDS
from hubspoke_bus.errors import ConfigError, HubspokeError

log = logging.getLogger("hubspoke")

SHORT_LIFE_SECONDS = 2
FAILED_START, MAX_STRIKES = 4, 16  # a failed start counts as much as four short lives
MAX_BACKOFF_SECONDS = 2
VITALS_SECONDS = 2


class Child(Protocol):
    name: str

    async def start(self) -> None:
        """Returns when it is ready, and raises if it never is."""

    async def wait(self) -> HubspokeError:
        """Returns why it ended."""

    async def stop(self) -> None: ...


async def keep_alive(child: Child, started: Callable[[], None]) -> None:
    """Raises the child's last error when it keeps dying, and a mistake in its configuration at once."""
    strikes = 0
    while True:
        try:
            await child.start()
        except ConfigError:
            raise
        except HubspokeError as failure:
            error, strikes = failure, strikes + FAILED_START
            await child.stop()
        else:
            started()
            born = time.monotonic()
            error = await child.wait()
            strikes = strikes + 1 if time.monotonic() - born < SHORT_LIFE_SECONDS else 0
        if strikes >= MAX_STRIKES:
            raise HubspokeError(f"{child.name} keeps dying, and was given up. Its last error: {error}")
        log.warning("%s ended (%s), and is restarted", child.name, error)
        await asyncio.sleep(min(0.05 * 1.4**strikes, MAX_BACKOFF_SECONDS))


class LocalReplica:
    def __init__(self, part: Part, home: Home, trial: bool = False) -> None:
        """On trial it only loads the role's code and data, and ends."""
        self.name, self._home, self._trial = part.name, home, trial
        self._asking = asyncio.Lock()
        self._serving = False
        self._part = pickling.dumps(part)
        self._process: multiprocessing.context.ForkServerProcess | None = None
        self._starting: asyncio.Future[None] | None = None

    async def start(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        arguments = self._part, self._home.path, theirs, self._trial
        self._process = multiprocessing.get_context("forkserver").Process(target=serve_for_launcher, args=arguments)
        self._starting = asyncio.ensure_future(asyncio.to_thread(self._process.start))
        try:
            await asyncio.shield(self._starting)
        except (OSError, EOFError) as error:
            raise HubspokeError(f"it could not be forked: {error!r}") from None
        theirs.close()
        await _readable(self._pipe.fileno())
        try:
            failure = self._pipe.recv()
        except EOFError:
            failure = await self.wait()
        if failure:
            raise failure
        self._serving = True

    async def vitals(self) -> Vitals:
        async with self._asking:
            with contextlib.suppress(OSError, EOFError, TimeoutError):
                if self._serving:
                    pipe = self._pipe
                    if not pipe.poll():  # else its last answer came too late, and serves now
                        pipe.send(None)
                    await asyncio.wait_for(_readable(pipe.fileno()), VITALS_SECONDS)
                    if isinstance(answer := pipe.recv(), Vitals):
                        return answer
        return Vitals(self.name, ["a replica does not answer" if self._serving else "a replica is not running"])

    async def wait(self) -> HubspokeError:
        assert self._process and self._process.pid
        await _readable(self._process.sentinel)
        self._signal(signal.SIGKILL, os.killpg)  # what its tools left behind
        self._serving = False
        with contextlib.suppress(EOFError, OSError):
            while self._pipe.poll():
                if isinstance(last_words := self._pipe.recv(), HubspokeError):
                    return last_words
        status = self._process.exitcode or 0
        return HubspokeError(f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}")

    async def stop(self) -> None:
        self._serving = False
        if self._starting:
            await asyncio.wait([self._starting])
        if self._process and self._process.is_alive():
            self._signal(signal.SIGTERM)
            self._signal(signal.SIGCONT)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(_readable(self._process.sentinel), DRAIN_SECONDS + 2)
            self._signal(signal.SIGKILL, os.killpg)
        self._process = None

    def _signal(self, number: int, send: Callable[[int, int], None] = os.kill) -> None:
        if self._process and self._process.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                send(self._process.pid, number)


async def _readable(descriptor: int) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, event.set)
    try:
        await event.wait()
    finally:
        loop.remove_reader(descriptor)
