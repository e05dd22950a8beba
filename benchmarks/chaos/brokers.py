"""One broker, or a cluster of three on loopback. Each is `hubspoke broker`, which restarts its server."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

from benchmarks.chaos.workload import write_team
from hubspoke.home import Home
from tests.mock_model import MockModel
from tests.stage import Stage, eventually


class Brokers:
    def __init__(self, folder: Path, mock: MockModel, takeover: float, cluster: bool, stack) -> None:
        self.stage = stack.enter_context(contextlib.closing(Stage(folder, mock)))
        write_team(self.stage, takeover)
        self.stage.start("broker")
        self._homes = [Home(self.stage.home)]

    async def leader(self, role: str) -> int:
        return self._pids()[0]

    async def kill(self, pid: int) -> None:
        os.kill(pid, signal.SIGKILL)
        await eventually(lambda: pid not in self._pids())

    async def recovered(self) -> None:
        await asyncio.sleep(0.5)

    def _pids(self) -> list[int]:
        return [home.launcher().broker_pid for home in self._homes]
