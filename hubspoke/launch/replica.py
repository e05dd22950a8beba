"""The life of one replica's process."""

import asyncio
import contextlib
import gc
import logging
import multiprocessing
import os
import pickle
import resource
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from typing import NoReturn

import uvloop

from hubspoke.home import Home
from hubspoke.launch.parts import Part, cast
from hubspoke.launch.vitals import CountedModel, Counts, Vitals
from hubspoke_agents.actor import Actor
from hubspoke_agents.models.base import ModelClient
from hubspoke_bus.connection import Connection
from hubspoke_bus.errors import HubspokeError, Unavailable

CONNECT_SECONDS = 30
LOGIN_CHECK_SECONDS = 1
MAX_THREADS = 1024


class Replica:
    def __init__(self, part: Part, home: Home) -> None:
        self._part, self._home = part, home
        self._counts = Counts()
        self._notes: list[str] = []
        self._connection: Connection | None = None
        self._stopping = asyncio.Event()

    async def serve(self, ready: Callable[[], None], stop_on: list[signal.Signals]) -> None:
        """Until one of the signals comes; then it drains."""
        loop, part = asyncio.get_running_loop(), self._part
        loop.set_default_executor(ThreadPoolExecutor(MAX_THREADS))
        _allow_many_sockets()
        credentials = self._home.credentials_of(part.name)
        scratch = _fresh_scratch(self._home.path / "scratch")
        parts = await cast(part, self._home, scratch)
        self._notes = parts.problems
        models: list[ModelClient] = [CountedModel(model, self._counts) for model in parts.models]
        connection = await Connection(credentials).open(CONNECT_SECONDS)
        actor = Actor(part.name, parts.rules, parts.new_job, models, connection)
        await actor.start([one.name for one in part.subordinates], part.concurrency, part.takeover_seconds)
        self._connection = connection
        for number in stop_on:
            loop.add_signal_handler(number, self._signalled, number)
        gc.freeze()
        gc.set_threshold(50_000, 20, 20)  # a task makes thousands of short-lived objects and few cycles
        ready()
        await self._until_stopped(connection)
        await actor.stop()
        shutil.rmtree(scratch, ignore_errors=True)
        leave(0)

    def vitals(self) -> Vitals:
        states = {
            "it is starting": not self._connection,
            "it is not connected to the broker": self._connection and not self._connection.connected,
            "it is stopping": self._stopping.is_set(),
        }
        return Vitals(self._part.name, [state for state, holds in states.items() if holds] + self._notes, self._counts)

    async def _until_stopped(self, connection: Connection) -> None:
        """A connection tries for ever, even with a password that was withdrawn. That must end the process."""
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), LOGIN_CHECK_SECONDS)
                return
            if connection.closed:
                raise Unavailable("The broker closed the connection for good. See its log, and start this role again.")
            if not connection.connected:
                with contextlib.suppress(Unavailable):
                    await (await Connection(connection.credentials).open(LOGIN_CHECK_SECONDS)).close()

    def _signalled(self, number: int) -> None:
        if self._stopping.is_set() and number == signal.SIGINT:  # a second Ctrl-C does not wait for the drain
            leave(130)
        self._stopping.set()


def serve_for_launcher(pickled_part: bytes, home: Path, pipe: Pipe, trial: bool) -> None:
    """Tells the launcher None when it is ready, and else its error. After that it answers with its vitals."""

    async def live(part: Part) -> None:
        if trial:
            await cast(part, Home(home), home / "scratch")
            pipe.send(None)
            await asyncio.Future()
        replica = Replica(part, Home(home))

        def answer() -> None:
            with contextlib.suppress(EOFError, OSError):  # the launcher is gone, and so are we in a moment
                pipe.recv()
                pipe.send(replica.vitals())

        asyncio.get_running_loop().add_reader(pipe.fileno(), answer)
        await replica.serve(lambda: pipe.send(None), [signal.SIGTERM])

    os.setpgid(0, 0)  # Ctrl-C goes to the launcher alone, and what our tools start can be ended with us
    os.dup2(2, 1)
    threading.Thread(target=_die_with_launcher, daemon=True).start()
    try:
        part: Part = pickle.loads(pickled_part)
        log_as(part.name)
        uvloop.new_event_loop().run_until_complete(live(part))
    except HubspokeError as error:
        pipe.send(error)
    except BaseException as error:
        traceback.print_exc()
        pipe.send(HubspokeError(repr(error)))
    leave(1)


class OneLine(logging.Formatter):
    """Text from a model or a tool can forge no entry and move no cursor."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in super().formatMessage(record))


def log_as(name: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(OneLine(f"%(asctime)s {name}: %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("hubspoke")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False


def leave(status: int) -> NoReturn:
    """Without waiting for threads: a user's blocking tool may never return."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _die_with_launcher() -> None:
    launcher = multiprocessing.parent_process()
    assert launcher
    launcher.join()
    os.killpg(0, signal.SIGKILL)


def _allow_many_sockets() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))


def _fresh_scratch(parent: Path) -> Path:
    """This process's own folder. Those of killed processes are cleared on the way."""
    for folder in parent.glob("[0-9]*"):
        try:
            os.kill(int(folder.name), 0)
        except (OSError, ValueError):
            shutil.rmtree(folder, ignore_errors=True)
    return parent / str(os.getpid())
