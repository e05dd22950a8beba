"""The local nats-server's process."""

import asyncio
import contextlib
import logging
import os
import re
import shutil
import subprocess

from hubspoke.home import Home, private
from hubspoke.launch.configuration import Configuration
from hubspoke_bus.accounts import ADMIN, Topology
from hubspoke_bus.connection import Connection, Credentials
from hubspoke_bus.errors import ConfigError, HubspokeError, Unavailable
from hubspoke_bus.intake import SPARE_DISK_BYTES
from hubspoke_bus.server import find_server, provision

log = logging.getLogger("hubspoke")

GO_HEAP_GROWTH = "40"  # percent; Go's default lets the broker's heap double before it collects
START_SECONDS = 120  # a large store takes a while to open
CLUSTER_SECONDS = 5
WRITE_FAILED = re.compile("critical write error|no space left|disk quota", re.IGNORECASE)
# Outlives us by a moment: if our end of its pipe closes without a word, we were killed, and it ends the broker.
GUARD = 'trap "" INT TERM HUP; read -r _ || kill "$0"'


class LocalBroker:
    name = "broker"

    def __init__(self, home: Home, configuration: Configuration) -> None:
        self._home, self._server, self.configuration = home, find_server(), configuration
        self._log = home.path / "broker.log"
        self._process: asyncio.subprocess.Process | None = None
        self._guard: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        return self._process.pid if self._process else 0

    async def start(self) -> None:
        # The broker inherits this lock, so a second one never opens the store while the first is still closing it.
        lock = await asyncio.to_thread(self._home.lock, "broker")
        with lock, open(self._log, "wb", opener=private) as output:
            self._process = await asyncio.create_subprocess_exec(
                *(self._server, "--config", self._home.path / self.configuration.file),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock.fileno()],
                start_new_session=True,
                umask=0o077,
                env={"GOGC": GO_HEAP_GROWTH, **os.environ},
            )
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, str(self.pid)], stdin=subprocess.PIPE, start_new_session=True
        )
        await self._listening()
        await self._provide_streams()

    async def wait(self) -> HubspokeError:
        assert self._process
        watching = asyncio.create_task(self._end_after_failed_write())
        try:
            await self._process.wait()
        finally:
            watching.cancel()
        if guard := self._guard:
            self._guard = None
            guard.communicate(b"\n")
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return HubspokeError(f"exit status {self._process.returncode}; its log ends: {last_words}")

    async def stop(self) -> None:
        if self._process:
            self._terminate()
            await self.wait()

    def _terminate(self) -> None:
        assert self._process
        with contextlib.suppress(ProcessLookupError):
            self._process.terminate()

    async def _end_after_failed_write(self) -> None:
        """A stream that could not write once stores nothing more until the broker is restarted."""
        with self._log.open(errors="replace") as said:
            while not WRITE_FAILED.search(said.read()):
                await asyncio.sleep(1)
        log.error("The broker could not write to %s. Tasks go on once that disk has room.", self._home.store)
        while shutil.disk_usage(self._home.path).free < SPARE_DISK_BYTES:
            await asyncio.sleep(1)
        self._terminate()

    async def _listening(self) -> None:
        assert self._process
        while "Server is ready" not in self._log.read_text(errors="replace"):
            if self._process.returncode is not None:
                error = await self.wait()
                if "Error listening" in str(error):
                    raise ConfigError(f"The broker cannot listen ({error}). Choose another address in [broker].")
                raise error
            await asyncio.sleep(0.01)

    async def _provide_streams(self) -> None:
        assert self._process
        wanted = self.configuration
        patience = CLUSTER_SECONDS if wanted.reach == "cluster" else START_SECONDS
        while True:
            try:
                return await provide_streams(
                    wanted.credentials[ADMIN], wanted.topology, wanted.stream_replicas, patience
                )
            except Unavailable as error:
                if wanted.reach != "cluster" or self._process.returncode is not None:
                    raise
                log.info("waiting for the other nodes, which need the same keys.json (%s)", error)
                await asyncio.sleep(1)


async def provide_streams(admin: Credentials, topology: Topology, replicas: int, patience: float) -> None:
    connection = await Connection(admin, patience).open(10)
    try:
        await provision(connection, topology, replicas)
    finally:
        await connection.close()
