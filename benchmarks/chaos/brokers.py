"""One nats-server, or a cluster of three on loopback, with Hubspoke's own accounts and streams."""

import asyncio
import contextlib
import json
import secrets
import socket
import subprocess
from typing import Any

from benchmarks.chaos.workload import ROLES
from hubspoke.home import Home
from hubspoke.teamfile import load_team
from hubspoke_bus.accounts import ADMIN, PEOPLE, inbox_prefix
from hubspoke_bus.connection import Answer, Connection, Credentials
from hubspoke_bus.errors import Unavailable
from hubspoke_bus.server import find_server, provision, server_config
from tests.stage import Stage, eventually

RECOVERY_SECONDS = 120


class _Stream(Answer):
    cluster: dict[str, Any] = {}


class Brokers:
    def __init__(self, stage: Stage, count: int) -> None:
        self.stage, self.home = stage, Home(stage.home)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._names, self._server = [f"node{number}" for number in range(count)], find_server()
        self._topology = load_team(stage.folder / "team.toml").topology

    async def start(self) -> None:
        self._configure()
        for name in self._names:
            self._start(name)
        self._admin = await Connection(self.home.credentials(ADMIN), RECOVERY_SECONDS).open(RECOVERY_SECONDS)
        await eventually(self._provisioned, RECOVERY_SECONDS, pause=0.5)
        await self.recovered()

    async def leader(self, role: str) -> str:
        """The node that leads this role's stream."""
        while len(self._names) > 1:
            if (name := (await self._cluster(role)).get("leader")) in self._names:
                return name
            await asyncio.sleep(0.2)
        return self._names[0]

    async def kill(self, name: str, seconds: float) -> None:
        self.processes[name].kill()
        self.processes[name].wait()
        await asyncio.sleep(seconds)
        self._start(name)

    async def recovered(self) -> None:
        """Until every copy of every stream has caught up, the cluster cannot spare another node."""

        async def current() -> bool:
            followers = [(await self._cluster(role)).get("replicas", ()) for role in ROLES]
            return all(sum(copy["current"] for copy in copies) == len(self._names) - 1 for copies in followers)

        await eventually(current, RECOVERY_SECONDS, pause=0.2)

    def close(self) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()

    def _configure(self) -> None:
        home, names = self.home, self._names
        with contextlib.ExitStack() as held:
            probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names * 2]
            addresses = [f"127.0.0.1:{probe.getsockname()[1]}" for probe in probes]
        doors, routes = addresses[::2], addresses[1::2]
        passwords = {user: secrets.token_hex(16) for user in (*ROLES, *PEOPLE)}
        url, *others = (f"nats://{door}" for door in doors)
        home.create()
        for user, password in passwords.items():
            home.write(f"credentials/{user}.json", Credentials(url, user, password, inbox_prefix(user), others))
        for name, door, route in zip(names, doors, routes, strict=True):
            config = server_config(self._topology, passwords, door, home.path / name) | {"server_name": name}
            if others:
                config["cluster"] = {"name": "chaos", "listen": route, "routes": [f"nats://{one}" for one in routes]}
            home.write(f"{name}.conf", json.dumps(config, indent=1).encode())

    def _start(self, name: str) -> None:
        config, log = self.home.path / f"{name}.conf", self.home.path / f"{name}.log"
        self.processes[name] = subprocess.Popen([self._server, "--config", config, "--log", log])

    async def _provisioned(self) -> bool:
        with contextlib.suppress(Unavailable):  # not every node has joined yet
            await provision(self._admin, self._topology, len(self._names))
            return True
        return False

    async def _cluster(self, role: str) -> dict[str, Any]:
        return (await self._admin.api(f"STREAM.INFO.{role}", {}, _Stream)).cluster
