"""The local nats-server: its address, credentials and configuration, and its process."""

import asyncio
import contextlib
import secrets
import socket
import subprocess
from urllib.parse import urlsplit

import msgspec

from hubspoke.home import Home
from hubspoke.team import Team
from hubspoke_bus.accounts import ADMIN, PEOPLE, Topology, inbox_prefix
from hubspoke_bus.connection import Connection, Credentials
from hubspoke_bus.errors import HubspokeError
from hubspoke_bus.server import find_server, provision, server_config

START_SECONDS = 120  # a large store takes a while to open
# Outlives us by a moment: if our end of its pipe closes without a word, we were killed, and it ends the broker.
GUARD = 'trap "" INT TERM HUP; read -r _ || kill "$0"'


class LocalBroker:
    name = "broker"

    def __init__(self, home: Home, team: Team | None) -> None:
        self._home, self._server = home, find_server()
        self._log = home.path / "broker.log"
        self.topology = _with_retired(team.topology, home.topology()) if team else home.topology()
        self._process: asyncio.subprocess.Process | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self.url = ""

    @property
    def pid(self) -> int:
        return self._process.pid if self._process else 0

    async def start(self) -> None:
        # The broker inherits this lock, so a second one never opens the store while the first is still closing it.
        lock = await asyncio.to_thread(self._home.lock, "broker")
        with lock, self._log.open("wb") as log:
            self.url = self.url or self._configure()
            self._process = await asyncio.create_subprocess_exec(
                *(self._server, "--config", self._home.path / "nats.conf"),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
                umask=0o077,
            )
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, str(self.pid)], stdin=subprocess.PIPE, start_new_session=True
        )
        await self._listening()
        admin = await Connection(self._home.credentials(ADMIN), START_SECONDS).open()
        try:
            await provision(admin, self.topology)
        finally:
            await admin.close()

    async def wait(self) -> HubspokeError:
        assert self._process
        await self._process.wait()
        if guard := self._guard:
            self._guard = None
            guard.communicate(b"\n")
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return HubspokeError(f"exit status {self._process.returncode}; its log ends: {last_words}")

    async def stop(self) -> None:
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                self._process.terminate()
            await self.wait()

    async def _listening(self) -> None:
        assert self._process
        while "Server is ready" not in self._log.read_text(errors="replace"):
            if self._process.returncode is not None:
                raise await self.wait()
            await asyncio.sleep(0.01)

    def _configure(self) -> str:
        home, names = self._home, [*self.topology.roles, *PEOPLE]
        before = {name: home.read(f"credentials/{name}.json", Credentials) for name in names}
        admin = before[ADMIN]
        listen = f"127.0.0.1:{_free_port(urlsplit(admin.url).port if admin else None)}"
        url = f"nats://{listen}"
        passwords = {name: known.password if known else secrets.token_hex(24) for name, known in before.items()}
        for name, password in passwords.items():
            home.write(f"credentials/{name}.json", Credentials(url, name, password, inbox_prefix(name)))
        for name in self.topology.retired:
            (home.path / f"credentials/{name}.json").unlink(missing_ok=True)
        home.write("topology.json", self.topology)
        home.write(
            "nats.conf",
            msgspec.json.format(msgspec.json.encode(server_config(self.topology, passwords, listen, home.store))),
        )
        return url


def _with_retired(now: Topology, before: Topology) -> Topology:
    now.retired = {role: boss for role, boss in (before.retired | before.bosses).items() if role not in now.bosses}
    return now


def _free_port(preferred: int | None) -> int:
    """The last one if it is free, so that clients and replicas find the broker again."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred or 0))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
