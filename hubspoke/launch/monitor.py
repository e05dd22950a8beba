"""`--http`: health checks and Prometheus metrics."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from hubspoke.home import Home
from hubspoke.launch.addresses import HostPort, host_port
from hubspoke.launch.vitals import Vitals
from hubspoke_bus.backlog import Backlog, backlog
from hubspoke_bus.connection import Connection
from hubspoke_bus.errors import ConfigError, HubspokeError
from hubspoke_bus.slots import Slots

DEFAULT_PORT = 8080
BROKER_SECONDS = 2
GAUGES = {
    "waiting": ("hubspoke_backlog", "Assignments that no replica has taken yet"),
    "active": ("hubspoke_assignments_active", "Assignments that are taken and not yet reported"),
    "oldest_seconds": ("hubspoke_oldest_waiting_seconds", "The age of the oldest assignment in the backlog"),
}
COUNTERS = {
    "model_calls": "Replies received from models",
    "model_errors": "Model calls that failed after their retries",
    "input_tokens": "Tokens sent to models",
    "output_tokens": "Tokens written by models",
}


class Monitor:
    def __init__(self, home: Home, user: str, vitals: Callable[[], Awaitable[list[Vitals]]]) -> None:
        """`user` may ask the broker for the backlog of every role in `vitals`."""
        self._home, self._user, self._vitals = home, user, vitals

    @contextlib.asynccontextmanager
    async def serving(self, address: str) -> AsyncIterator[str]:
        app, wanted = web.Application(), host_port(address, "--http", DEFAULT_PORT)
        app.add_routes(
            [web.get("/healthz", self._health), web.get("/readyz", self._health), web.get("/metrics", self._metrics)]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, *wanted).start()
        except OSError as error:
            raise ConfigError(f"--http cannot listen on {wanted}: {error.strerror}. Choose another address.") from None
        try:
            yield f"http://{HostPort(wanted.host, runner.addresses[0][1])}"
        finally:
            await runner.cleanup()

    async def _health(self, request: web.Request) -> web.Response:
        """Both list the problems, but none fails /healthz: a restart would not cure a broker that is away."""
        problems = [f"{one.role}: {problem}" for one in await self._vitals() for problem in one.problems]
        failed = problems and request.path == "/readyz"
        return web.Response(text="\n".join(problems or ["ok"]) + "\n", status=503 if failed else 200)

    async def _metrics(self, request: web.Request) -> web.Response:
        vitals = await self._vitals()
        scrape = Scrape(vitals, await self._backlogs({one.role for one in vitals} - {"launcher"}))
        return web.Response(body=generate_latest(scrape), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _backlogs(self, roles: set[str]) -> dict[str, Backlog]:
        """Nothing, and never a zero, while the broker is away."""
        with contextlib.suppress(HubspokeError, TimeoutError):
            connection = await Connection(self._home.credentials(self._user)).open(BROKER_SECONDS)
            try:
                async with asyncio.timeout(BROKER_SECONDS):
                    return {role: await backlog(Slots(connection), role) for role in sorted(roles)}
            finally:
                await connection.close()
        return {}


class Scrape:
    def __init__(self, vitals: list[Vitals], backlogs: dict[str, Backlog]) -> None:
        self._vitals, self._backlogs = vitals, backlogs

    def collect(self) -> Iterator[Metric]:
        for field, (name, meaning) in GAUGES.items():
            gauge = GaugeMetricFamily(name, meaning, labels=["role"])
            for role, found in self._backlogs.items():
                gauge.add_metric([role], getattr(found, field))
            yield gauge
        ready = GaugeMetricFamily("hubspoke_ready", "1 if the replica has no problem", labels=["role", "replica"])
        for one in self._vitals:
            ready.add_metric([one.role, str(one.replica)], not one.problems)
        yield ready
        for field, meaning in COUNTERS.items():
            counter = CounterMetricFamily(f"hubspoke_{field}", meaning, labels=["role", "replica"])
            for one in self._vitals:
                if one.counts:
                    counter.add_metric([one.role, str(one.replica)], getattr(one.counts, field))
            yield counter
