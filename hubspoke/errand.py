"""A task that lasts only while its caller waits. Python, the endpoint and the MCP server all run theirs so."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator
from typing import Any, Literal

from hubspoke.client import WIND_UP_SECONDS, Client
from hubspoke.results import Result
from hubspoke_bus.accounts import CLIENT
from hubspoke_bus.messages import Approval
from hubspoke_bus.subjects import ROOT
from hubspoke_bus.tap import LiveText, Record, Tap

Detail = Literal["result", "approvals", "steps", "text"]  # each shows what those before it do, and more
Happening = Record | LiveText | Result | None

PULSE_SECONDS = 5


async def errand(client: Client, text: str, detail: Detail, **options: Any) -> AsyncGenerator[Happening, None]:
    """None once the task is stored and whenever it is quiet, its events, and last its result.

    Closing this early cancels the task.
    """
    task = options.pop("id", None) or secrets.token_hex(8)
    try:
        await client.submit(text, id=task, watch=detail == "text", **options)
    except asyncio.CancelledError:
        client.abandon(task)
        raise
    queue: asyncio.Queue[Happening | Exception] = asyncio.Queue()
    following = asyncio.create_task(_follow(client, task, detail, queue))
    happening: Happening | Exception = None
    try:
        while not isinstance(happening, Result):
            if isinstance(happening, Exception):
                raise happening
            yield happening
            happening = None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PULSE_SECONDS):
                    happening = await queue.get()
    except (GeneratorExit, asyncio.CancelledError):
        client.abandon(task)
        raise
    finally:
        following.cancel()
    yield happening


def approval_in(happening: Happening) -> Approval | None:
    """Each boss copies a request upwards, so only the last copy counts."""
    if isinstance(happening, Record) and happening.address.role == ROOT and isinstance(happening.message, Approval):
        return happening.message
    return None


async def _follow(client: Client, task: str, detail: Detail, queue: asyncio.Queue[Happening | Exception]) -> None:
    async def relay() -> None:
        try:
            requests = Tap(await client.store(CLIENT), task, ROOT, "approval")
            source = requests.follow() if detail == "approvals" else client.events(task, detail == "text")
            async with contextlib.aclosing(source) as events:
                async for event in events:
                    queue.put_nowait(event)
        except Exception as error:
            queue.put_nowait(error)

    relaying = asyncio.create_task(relay() if detail != "result" else asyncio.sleep(0))
    try:
        result = await client.result(task)
        if detail in ("steps", "text"):
            await asyncio.wait([relaying], timeout=WIND_UP_SECONDS)
        queue.put_nowait(result)
    except Exception as error:
        queue.put_nowait(error)
    finally:
        relaying.cancel()
