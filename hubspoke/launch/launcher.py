"""Starts the broker and the replicas, keeps them alive, and stops them in reverse order."""

import asyncio
import contextlib
import logging
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from hubspoke.home import Home, Launch
from hubspoke.launch.broker import LocalBroker
from hubspoke.launch.children import Child, LocalReplica, keep_alive
from hubspoke.launch.parts import part_of
from hubspoke.launch.replica import log_as
from hubspoke.team import Team
from hubspoke_bus.errors import ConfigError, HubspokeError

log = logging.getLogger("hubspoke")

CLIENT_POLL_SECONDS = 0.02


class Launcher:
    """The caller holds the home's launcher lock."""

    def __init__(self, home: Home, team: Team | None, state: Launch) -> None:
        self._home, self._team, self._state = home, team, state
        self._keepers: dict[Child, asyncio.Task[None]] = {}
        self._ended: asyncio.Future[None] = asyncio.Future()

    async def run(self, ready: Callable[[str], None] = lambda url: None) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._signalled)
        self._home.write("launcher.json", self._state)
        living = asyncio.create_task(self._live(ready))
        living.add_done_callback(self._end)
        try:
            await self._ended
        except HubspokeError as error:
            self._state.error, self._state.misconfigured = str(error), isinstance(error, ConfigError)
            raise
        finally:
            living.cancel()
            self._state.ready = False
            self._home.write("launcher.json", self._state)
            children = list(self._keepers)
            await self._stop(children[1:])
            await self._stop(children[:1])

    async def _live(self, ready: Callable[[str], None]) -> None:
        team, home = self._team, self._home
        self._broker = LocalBroker(home, team)
        roles = team.roles if team and self._state.mode in ("up", "run") else {}
        parts = [part_of(team, name) for name in roles] if team else []
        await self._start([self._broker])
        await self._start([LocalReplica(part, home) for part in parts for _ in range(part.role.replicas)])
        self._state.ready = True
        home.write("launcher.json", self._state)
        ready(self._broker.url)
        if self._state.mode in ("up", "broker"):
            await asyncio.Future()
        while True:
            with contextlib.suppress(BlockingIOError):
                # Kept until we exit, so that a client who comes now waits for that and then starts another launcher.
                with home.lock("clients", wait=False) as lock:
                    os.dup(lock.fileno())
                return
            await asyncio.sleep(CLIENT_POLL_SECONDS)

    async def _start(self, children: Sequence[Child]) -> None:
        await asyncio.gather(*map(self._start_one, children))

    async def _start_one(self, child: Child) -> None:
        first = asyncio.Event()

        def started() -> None:
            first.set()
            self._state.broker_pid = self._broker.pid
            self._home.write("launcher.json", self._state)

        async def keep() -> None:
            try:
                await keep_alive(child, started)
            except HubspokeError as error:
                if not (self._state.mode == "up" and self._state.ready and child is not self._broker):
                    raise
                log.error("%s The rest of the team goes on.", error)
                await asyncio.Future()

        self._keepers[child] = asyncio.create_task(keep())
        self._keepers[child].add_done_callback(self._end)
        await first.wait()

    async def _stop(self, children: Sequence[Child]) -> None:
        keepers = [self._keepers.pop(child) for child in children]
        for keeper in keepers:
            keeper.cancel()
        await asyncio.gather(*keepers, return_exceptions=True)
        await asyncio.gather(*(child.stop() for child in children))

    def _signalled(self) -> None:
        if self._ended.done():  # asked twice: our children notice that we are gone, and end at once
            os._exit(130)
        self._ended.set_result(None)

    def _end(self, task: "asyncio.Task[None]") -> None:
        error = None if task.cancelled() else task.exception()
        if self._ended.done() or task.cancelled():
            return
        if error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)


def run_in_background(home: str, mode: Any, fingerprint: str, lock: int) -> None:
    """The client that started us took the launcher lock, and `lock` is our copy of it."""

    async def launch() -> None:
        await Launcher(Home(home), pickle.load(sys.stdin.buffer), Launch(os.getpid(), mode, fingerprint)).run()

    os.set_inheritable(lock, False)
    log_as("launcher")
    try:
        asyncio.run(launch())
    except HubspokeError as error:
        log.error("%s", error)
