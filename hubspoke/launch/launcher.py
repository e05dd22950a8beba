"""Starts the broker and the replicas, keeps them alive, changes them on request, and stops them in reverse order."""

import asyncio
import contextlib
import logging
import os
import pickle
import signal
import sys
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from hubspoke.audit.traces import exporting_traces
from hubspoke.home import READ_KEYS, READ_TEAM, Home, Launch
from hubspoke.launch.broker import LocalBroker
from hubspoke.launch.children import Child, LocalReplica, keep_alive
from hubspoke.launch.configuration import Configuration, Placement, configure, configure_for_readers
from hubspoke.launch.parts import Part, part_of
from hubspoke.launch.replica import log_as
from hubspoke.launch.vitals import Vitals
from hubspoke.team import Team
from hubspoke_bus.accounts import ADMIN, AUDITOR
from hubspoke_bus.connection import Credentials
from hubspoke_bus.errors import ConfigError, HubspokeError

log = logging.getLogger("hubspoke")

CLIENT_POLL_SECONDS = 0.02

Seat = tuple[str, int]  # a role, and the number of one of its replicas


class Duty(NamedTuple):
    """All that a replica is started with: it is restarted when this changes."""

    part: Part
    credentials: Credentials


class Launcher:
    """The caller holds the home's launcher lock."""

    def __init__(self, home: Home, team: Team | None, state: Launch, placement: Placement | None = None) -> None:
        self._home, self._team, self._state, self._placement = home, team, state, placement or Placement()
        self._keepers: dict[Child, asyncio.Task[None]] = {}
        self._broker: LocalBroker | None = None
        self._replicas: dict[Seat, tuple[Duty, LocalReplica]] = {}
        self._services = contextlib.AsyncExitStack()
        self._requests: asyncio.Queue[int] = asyncio.Queue()
        self._ended: asyncio.Future[None] = asyncio.Future()

    async def run(
        self, ready: Callable[[str], None] = lambda url: None, reread: Callable[[], tuple[Team, str]] | None = None
    ) -> None:
        """`reread` gives the team as it is now written, and its fingerprint."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, self._signalled)
        for request in (READ_TEAM, READ_KEYS):
            loop.add_signal_handler(request, self._requests.put_nowait, request)
        self._publish()
        living = asyncio.create_task(self._live(ready, reread))
        living.add_done_callback(self._end)
        try:
            await self._ended
        except HubspokeError as error:
            self._state.error, self._state.misconfigured = str(error), isinstance(error, ConfigError)
            raise
        finally:
            living.cancel()
            await asyncio.wait([living])
            self._state.ready = False
            self._publish()
            await self._stop(child for child in self._keepers if child is not self._broker)
            await self._services.aclose()
            await self._stop(self._keepers)

    async def vitals(self) -> list[Vitals]:
        replicas = dict(self._replicas)
        found = await asyncio.gather(*(replica.vitals() for _, replica in replicas.values()))
        own = [] if self._state.ready else [Vitals("launcher", ["it is starting or stopping"])]
        return own + [replace(vitals, replica=number) for (_, number), vitals in zip(replicas, found, strict=True)]

    async def _live(self, ready: Callable[[str], None], reread: Callable[[], tuple[Team, str]] | None) -> None:
        if self._home.reach() == "outside" and self._home.answers_elsewhere():
            raise ConfigError(
                f"A NATS server of your own is using {self._home.path}. Start the roles with `hubspoke serve ROLE`."
            )
        # A killed launcher's broker may still be closing the store, and has the port that its clients will dial again.
        (await asyncio.to_thread(self._home.lock, "broker")).close()
        await self._become(*self._plan(self._team))
        assert self._broker
        self._state.ready = True
        self._publish()
        ready(self._broker.configuration.credentials[ADMIN].url)
        while self._is_wanted():
            if self._state.mode in ("run", "read") and self._requests.empty():
                await asyncio.sleep(CLIENT_POLL_SECONDS)
            else:
                await self._answer(reread if await self._requests.get() == READ_TEAM else None)

    def _is_wanted(self) -> bool:
        if self._state.mode in ("run", "read"):
            # Kept until we exit, so that a client who comes now waits for that and then starts another launcher.
            with contextlib.suppress(BlockingIOError), self._home.lock("clients", wait=False) as lock:
                os.dup(lock.fileno())
                return False
        return True

    async def _answer(self, reread: Callable[[], tuple[Team, str]] | None) -> None:
        state = self._state
        try:
            team, fingerprint = reread() if reread else (self._team, state.team)
            state.outcome, state.refused = await self._change_to(team), False
            self._team, state.team = team, fingerprint
        except HubspokeError as error:
            state.outcome, state.refused = f"{error}\nThe team runs on as it was.", True
        log.info("%s", state.outcome)
        state.changes += 1
        self._publish()

    async def _change_to(self, team: Team | None) -> str:
        assert self._broker
        broker, before = self._broker, {seat: duty for seat, (duty, _) in self._replicas.items()}
        running, (configuration, duties) = dict(self._replicas), self._plan(team)
        untried = {seat[0]: duty.part for seat, duty in duties.items() if before.get(seat) != duty}
        await _all(self._try(part) for part in untried.values())
        try:
            await self._become(configuration, duties)
        except HubspokeError:
            await self._become(broker.configuration, before)
            raise
        stirred = {seat[0] for seat in running | self._replicas if running.get(seat) != self._replicas.get(seat)}
        old, new = {role for role, _ in before}, {role for role, _ in duties}
        changes = {
            "added": sorted(new - old),
            "changed": ["broker"] * (self._broker is not broker) + sorted(stirred & old & new),
            "removed": sorted(old - new),
        }
        return "; ".join(f"{how}: {', '.join(who)}" for how, who in changes.items() if who) or "nothing has changed"

    async def _try(self, part: Part) -> None:
        trial = LocalReplica(part, self._home, trial=True)
        try:
            await trial.start()
        finally:
            await trial.stop()

    def _plan(self, team: Team | None) -> tuple[Configuration, dict[Seat, Duty]]:
        running = self._broker.configuration if self._broker else None
        if not team:
            return configure_for_readers(self._home, running), {}
        parts = [part_of(team, name) for name in team.roles] if self._state.mode != "broker" else []
        configuration = configure(self._home, team, self._placement, running)
        if configuration.stream_replicas > 1 and configuration.reach != "cluster":
            raise ConfigError("[broker] has `stream_replicas` above 1, which needs a cluster. Add [broker.nodes.NAME].")
        return configuration, {
            (part.name, number): Duty(
                replace(part, role=replace(part.role, replicas=1)), configuration.credentials[part.name]
            )
            for part in parts
            for number in range(part.role.replicas)
        }

    async def _become(self, configuration: Configuration, duties: dict[Seat, Duty]) -> None:
        """Leaves alone whatever already is as it should be."""
        stale = [
            seat
            for seat, (duty, replica) in self._replicas.items()
            if duties.get(seat) != duty or self._keepers[replica].done()
        ]
        await self._stop(self._replicas.pop(seat)[1] for seat in stale)
        if not self._broker or self._broker.configuration != configuration:
            await self._replace_broker(configuration)
        fresh = {
            seat: (duty, LocalReplica(duty.part, self._home))
            for seat, duty in duties.items()
            if seat not in self._replicas
        }
        self._replicas |= fresh
        await _all(self._start(replica) for _, replica in fresh.values())

    async def _replace_broker(self, configuration: Configuration) -> None:
        old = self._broker
        new_auditor = not old or old.configuration.credentials[AUDITOR] != configuration.credentials[AUDITOR]
        if new_auditor:
            await self._services.aclose()
        await self._stop([old] if old else [])
        configuration.save(self._home)
        self._state.detour = configuration.credentials[ADMIN].url if configuration.is_detour else ""
        self._broker = LocalBroker(self._home, configuration)
        await self._start(self._broker)
        if new_auditor and self._state.mode != "read":
            await self._services.enter_async_context(exporting_traces(self._home))

    async def _start(self, child: Child) -> None:
        """Raises if it never gets ready."""
        first: asyncio.Future[None] = asyncio.Future()

        def started() -> None:
            if not first.done():
                first.set_result(None)
            self._publish()

        async def keep() -> None:
            try:
                await keep_alive(child, started)
            except Exception as error:
                if not first.done():
                    first.set_exception(error)
                elif self._state.mode == "up" and self._state.ready and child is not self._broker:
                    log.error("%s The rest of the team goes on; `hubspoke reload` tries it again.", error)
                else:
                    raise

        self._keepers[child] = asyncio.create_task(keep())
        self._keepers[child].add_done_callback(self._end_on_failure)
        await first

    async def _stop(self, children: Iterable[Child]) -> None:
        keepers = {child: self._keepers[child] for child in children}
        for keeper in keepers.values():
            keeper.cancel()
        await asyncio.gather(*keepers.values(), return_exceptions=True)
        await asyncio.gather(*(child.stop() for child in keepers))
        for child in keepers:
            del self._keepers[child]

    def _publish(self) -> None:
        self._state.broker_pid = self._broker.pid if self._broker else 0
        self._home.write("launcher.json", self._state)

    def _signalled(self) -> None:
        if self._ended.done():  # asked twice: our children notice that we are gone, and end at once
            os._exit(130)
        self._ended.set_result(None)

    def _end_on_failure(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and task.exception():
            self._end(task)

    def _end(self, task: "asyncio.Task[None]") -> None:
        error = None if task.cancelled() else task.exception()
        if self._ended.done() or task.cancelled():
            return
        if error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)


async def _all(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    """The first failure ends the rest, and is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            for one in work:
                group.create_task(one)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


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
