"""Reaching a home's launcher, and starting one when none is running."""

import asyncio
import contextlib
import hashlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import msgspec

from hubspoke.client import Client
from hubspoke.home import Home, Launch, Mode, private
from hubspoke_bus.errors import ConfigError, HubspokeError, Unavailable

if TYPE_CHECKING:
    from hubspoke.team import Team

POLL_SECONDS = 0.01
WATCH_SECONDS = 0.25


@contextlib.asynccontextmanager
async def connect(home: str | Path | None = None) -> AsyncIterator[Client]:
    """A client of the running team."""
    place = Home(home)
    if not (place.launcher() or place.is_remote()):
        raise Unavailable(f"No team is running in {place.path}. Start one with `hubspoke up`, or set HUBSPOKE_HOME.")
    async with open_client(place) as client:
        yield client


@contextlib.asynccontextmanager
async def open_client(home: Home, team: "Team | None" = None) -> AsyncIterator[Client]:
    """With a team, that team runs for as long as the client is open. Without, the broker at least does."""
    async with contextlib.AsyncExitStack() as stack:
        client = Client(home)
        if not home.is_remote():
            visit = Visit(home, team)
            stack.push_async_callback(asyncio.to_thread, visit.leave)
            await asyncio.to_thread(visit.arrive)
            stack.callback(asyncio.create_task(visit.watch(client)).cancel)
        stack.push_async_callback(client.close)
        yield client


@contextlib.asynccontextmanager
async def open_reader() -> AsyncIterator[Client]:
    """For what is stored already. With no home it reads an empty one elsewhere, so a wrong folder stays clean."""
    with contextlib.ExitStack() as stack:
        if not ((home := Home()).exists() or home.is_remote()):
            home = Home(stack.enter_context(tempfile.TemporaryDirectory(prefix="hubspoke-")))
        async with open_client(home) as client:
            yield client


class Visit:
    """One client's stay in a home. A shared lock counts the clients, so one that is killed has left."""

    def __init__(self, home: Home, team: "Team | None") -> None:
        self._home, self._team = home, team
        self._fingerprint = fingerprint(team) if team else ""
        self._presence: IO[bytes] | None = None
        self._started: subprocess.Popen[bytes] | None = None
        self._host: Launch | None = None

    def arrive(self) -> None:
        home = self._home
        home.create()
        self._presence = self._presence or home.lock("clients", shared=True)
        while True:  # a launcher that was there before us may be on its way out
            is_ours = self._see_to_launcher()
            if host := self._wait_until_ready():
                self._host = host
                return
            self._raise_last_error()
            if is_ours:
                raise HubspokeError(f"The launcher ended before it was ready. See {home.log}.")

    def leave(self) -> None:
        """The last to leave waits for the launcher, so that nothing is left running."""
        home = self._home
        if self._presence:
            self._presence.close()
        while (running := home.launcher()) and running.mode in ("run", "read"):
            others_stay = not home.is_free("clients") and home.is_free("clients", shared=True)
            if others_stay and home.launcher():
                return
            time.sleep(POLL_SECONDS)
        if self._started:
            self._started.wait()

    async def watch(self, client: Client) -> None:
        """A launcher that clients started is theirs to start again. One that gave up ends their waiting."""
        try:
            while self._host and self._host.mode in ("run", "read"):
                await asyncio.sleep(WATCH_SECONDS)
                if not self._home.launcher():
                    self._raise_last_error()
                    await asyncio.to_thread(self.arrive)
        except HubspokeError as error:
            client.fail(error)

    def _see_to_launcher(self) -> bool:
        """True if we had to start one."""
        home = self._home
        with home.lock("starting"):
            running = home.launcher()
            if running and running.mode == "read" and self._team:
                _evict(home, running)
            elif running and self._team and running.team != self._fingerprint:
                raise ConfigError(
                    f"A different team is running in {home.path} (process {running.pid}). Stop it, "
                    "ask for the same team, or set HUBSPOKE_HOME to another folder."
                )
            if home.launcher():
                return False
            self._start("run" if self._team else "read")
            return True

    def _start(self, mode: Mode) -> None:
        from hubspoke import pickling

        home = self._home
        try:
            payload = pickle.dumps(sys.path) + pickling.dumps(self._team)
        except Exception as error:
            raise ConfigError(
                f"The team cannot be sent to its processes: {error}. Open connections and locks inside the tool, "
                "or put the tool in a module of its own."
            ) from None
        with home.lock("launcher") as lock, open(home.log, "wb", opener=private) as log:
            command = [
                sys.executable,
                "-P",
                "-m",
                "hubspoke.launch",
                str(home.path),
                mode,
                self._fingerprint,
                str(lock.fileno()),
            ]
            self._started = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, pass_fds=[lock.fileno()], start_new_session=True
            )
            try:
                home.write("launcher.json", Launch(self._started.pid, mode, self._fingerprint))
            except HubspokeError:
                self._started.kill()  # it would wait for its team for ever
                self._started.communicate()
                raise
        assert self._started.stdin
        with contextlib.suppress(BrokenPipeError), self._started.stdin as pipe:
            pipe.write(payload)

    def _wait_until_ready(self) -> Launch | None:
        """None if it ends first."""
        while True:
            with self._home.lock("starting"):  # never in the gap between an eviction and the next launcher
                running = self._home.launcher()
            if not running or running.ready:
                return running
            time.sleep(POLL_SECONDS)

    def _raise_last_error(self) -> None:
        if (last := self._home.read("launcher.json", Launch)) and last.error:
            raise (ConfigError if last.misconfigured else HubspokeError)(last.error)


def take_home(home: Home, state: Launch) -> IO[bytes]:
    """The launcher lock, for a launcher in the foreground."""
    home.create()
    with home.lock("starting"):
        if running := home.launcher():
            if running.mode != "read":
                raise ConfigError(
                    f"A team is already running in {home.path} (process {running.pid}). "
                    "Stop it, or set HUBSPOKE_HOME to another folder."
                )
            _evict(home, running)
        lock = home.lock("launcher")
        home.write("launcher.json", state)
        return lock


def ask_to_change(home: Home, request: signal.Signals) -> str:
    """Has the running launcher take up a change, and returns what it did."""
    with home.lock("changing"):
        while (before := home.launcher()) and not before.ready:
            time.sleep(POLL_SECONDS)
        if before:
            os.kill(before.pid, request)
        while before and (now := home.launcher()) and now.pid == before.pid:
            if now.changes > before.changes:
                if now.refused:
                    raise ConfigError(now.outcome)
                return now.outcome
            time.sleep(POLL_SECONDS)
    raise Unavailable(f"The launcher in {home.path} ended before it had made the change. Start it again.")


def fingerprint(team: "Team") -> str:
    def identity(thing: Any) -> str:
        from hubspoke import pickling

        with contextlib.suppress(Exception):  # starting the team will say what is wrong
            return hashlib.sha256(pickling.dumps(thing)).hexdigest()
        return repr(thing)

    return hashlib.sha256(msgspec.json.encode(team, enc_hook=identity)).hexdigest()


def _evict(home: Home, running: Launch) -> None:
    """A broker that only serves readers makes way. They reconnect to the next one, on the same port."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(running.pid, signal.SIGTERM)
    home.lock("launcher").close()
