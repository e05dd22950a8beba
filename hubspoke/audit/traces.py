"""OpenTelemetry: each finished task becomes one trace. It is drawn from stored messages, so no role pays for it."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from hubspoke.client import Client
from hubspoke.home import Home
from hubspoke_agents.extras import require
from hubspoke_bus.accounts import AUDITOR
from hubspoke_bus.errors import ConfigError, HubspokeError, Unavailable
from hubspoke_bus.subjects import ROOT
from hubspoke_bus.tap import Tap

if TYPE_CHECKING:
    from hubspoke.audit.spans import Spans

log = logging.getLogger("hubspoke")

POLL_SECONDS = 1
FLUSH_SECONDS = 10
CAPTURING = ("true", "span_only", "span_and_event")


@contextlib.asynccontextmanager
async def exporting_traces(home: Home) -> AsyncIterator[None]:
    """Exports the tasks that end meanwhile. The broker must run from before entering until after leaving."""
    if not (exporters := chosen_exporters()):
        yield
        return
    for module in ("opentelemetry", "opentelemetry.sdk", "opentelemetry.exporter", "opentelemetry.exporter.otlp"):
        require(module, "otel", "An OTEL_* variable asks for traces (OTEL_SDK_DISABLED=true turns them off). That")
    from hubspoke.audit.spans import Spans

    async with contextlib.AsyncExitStack() as stack:
        client, leaving = Client(home), asyncio.Event()
        spans = Spans(exporters, content=_setting("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT") in CAPTURING)
        stack.push_async_callback(asyncio.to_thread, spans.close)
        stack.push_async_callback(client.close)
        reports = Tap(await client.store(AUDITOR), role=ROOT, kind="report")
        await reports.skip_history()
        following = asyncio.create_task(_follow(client, reports, spans, leaving))
        try:
            yield
        finally:
            leaving.set()
            try:
                await asyncio.wait_for(following, FLUSH_SECONDS)
            except TimeoutError:
                log.warning("The last traces were not exported within %s seconds.", FLUSH_SECONDS)


def chosen_exporters() -> set[str]:
    implied = "otlp" if _setting("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT") else ""
    names = {name.strip() for name in (_setting("TRACES_EXPORTER") or implied).split(",")} - {"", "none"}
    if _setting("SDK_DISABLED") == "true":
        return set()
    if unknown := names - {"otlp", "console"}:
        raise ConfigError(f"OTEL_TRACES_EXPORTER names {min(unknown)}. Use otlp, console or none.")
    if "otlp" in names and _setting("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL") == "grpc":
        raise ConfigError(
            "Traces cannot be sent over gRPC. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf, "
            "and name the collector's HTTP port (usually 4318)."
        )
    return names


async def _follow(client: Client, reports: Tap, spans: "Spans", leaving: asyncio.Event) -> None:
    last_round = False
    while not last_round:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(leaving.wait(), POLL_SECONDS)
        last_round = leaving.is_set()
        with contextlib.suppress(Unavailable):  # the next round goes on from here
            async for report in reports.read():
                try:
                    await spans.add(await client.store(AUDITOR), await client.tree(report.address.task))
                except HubspokeError as error:
                    log.warning("task %s has no trace: %s", report.address.task, error)


def _setting(*names: str) -> str:
    """The first that is set."""
    return next(filter(None, (os.environ.get(f"OTEL_{name}", "").strip().lower() for name in names)), "")
