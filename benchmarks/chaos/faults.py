"""The processes, and what is done to them. Every fault is recorded with its victim and its times."""

import asyncio
import itertools
import multiprocessing
import os
import random
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chaos.brokers import Brokers
from benchmarks.chaos.workload import ROLES, Model
from tests.stage import Stage

REPLICAS = 2
KINDS = ["kill", "kill", "kill", "pause", "pause", "terminate", "kill broker", "kill broker", "pause broker", "model"]


@dataclass
class Fault:
    kind: str
    victim: str
    began: float
    ended: float = float("inf")


class Replica:
    """`hubspoke serve ROLE`, forked from a process that has its imports, so that a restart is cheap."""

    _numbers = itertools.count()

    def __init__(self, stage: Stage, role: str) -> None:
        self.role, self.name = role, f"{role}-{next(self._numbers)}"
        self.log = stage.folder / f"{self.name}.log"
        self.log.touch()
        forks = multiprocessing.get_context("forkserver")
        forks.set_forkserver_preload(["hubspoke.launch.preload", "hubspoke.cli", __name__])
        self.process = forks.Process(target=_serve, args=(role, self.log, stage.env | {"OPENAI_API_KEY": self.name}))
        self.process.start()

    async def ready(self) -> None:
        while "ready" not in self.log.read_text():
            assert self.process.is_alive(), self.log.read_text()
            await asyncio.sleep(0.05)


def _serve(role: str, log: Path, environment: dict[str, str]) -> None:
    from hubspoke.cli import main

    os.chdir(log.parent)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["hubspoke", "serve", role]
    main()


class Saboteur:
    """Faults overlap, but a replica suffers one at a time, and so do the brokers as a whole."""

    def __init__(self, brokers: Brokers, model: Model, takeover: float, seed: int, kinds: list[str]) -> None:
        self.faults: list[Fault] = []
        self._brokers, self._model, self._takeover = brokers, model, takeover
        self._random = random.Random(seed)
        self._kinds = (kind for _ in itertools.count() for kind in self._random.sample(kinds, len(kinds)))
        self._started: list[Replica] = []
        self._healthy: list[Replica] = []
        self._broker_healthy = asyncio.Semaphore()

    async def start(self) -> None:
        await asyncio.gather(*(self._start_replica(role) for role in ROLES * REPLICAS))

    async def strike(self, running: asyncio.TaskGroup) -> None:
        """Returns once the next fault has a victim."""
        kind, seconds = next(self._kinds), self._random.uniform(0.3, 2) * self._takeover
        if kind == "model":
            self._model.failing_until = time.time() + 0.5
            self._record(kind, "model").ended = self._model.failing_until
        elif "broker" in kind:
            await self._broker_healthy.acquire()
            running.create_task(self._harm_broker(kind, seconds, self._random.choice(ROLES)))
        else:
            while not self._healthy:
                await asyncio.sleep(0.1)
            victim = self._healthy.pop(self._random.randrange(len(self._healthy)))
            running.create_task(self._harm_replica(kind, seconds, victim))

    def died_by_themselves(self) -> list[str]:
        return [replica.name for replica in self._healthy if not replica.process.is_alive()]

    def close(self) -> None:
        for replica in self._started:
            replica.process.kill()
            replica.process.join()

    async def _harm_replica(self, kind: str, seconds: float, victim: Replica) -> None:
        assert victim.process.is_alive(), victim.log.read_text()
        fault = self._record(kind, victim.name)
        if kind == "pause":
            await _pause(victim.process.pid, seconds)
            self._healthy.append(victim)
        else:
            victim.process.kill() if kind == "kill" else victim.process.terminate()
            while victim.process.is_alive():
                await asyncio.sleep(0.02)
        fault.ended = time.time()
        if kind != "pause":
            await self._start_replica(victim.role)

    async def _harm_broker(self, kind: str, seconds: float, role: str) -> None:
        node = await self._brokers.leader(role)
        fault = self._record(kind, "broker")
        if kind == "pause broker":
            await _pause(self._brokers.processes[node].pid, seconds)
        else:
            await self._brokers.kill(node, seconds / 4)
        await self._brokers.recovered()
        fault.ended = time.time()
        self._broker_healthy.release()

    async def _start_replica(self, role: str) -> None:
        self._started.append(replica := Replica(self._brokers.stage, role))
        await replica.ready()
        self._healthy.append(replica)

    def _record(self, kind: str, victim: str) -> Fault:
        self.faults.append(Fault(kind, victim, time.time()))
        return self.faults[-1]


async def _pause(pid: int, seconds: float) -> None:
    os.kill(pid, signal.SIGSTOP)
    try:
        await asyncio.sleep(seconds)
    finally:
        os.kill(pid, signal.SIGCONT)
