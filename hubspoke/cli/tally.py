"""What `batch` and `eval` show while they wait: a bar on a terminal, a line now and then in a pipe."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator, Callable

from hubspoke.client import Client
from hubspoke.wording import how_to_decide, warn
from hubspoke_bus.errors import HubspokeError

PAUSE_SECONDS = 5


@contextlib.asynccontextmanager
async def tally(client: Client, done: int, total: int) -> AsyncIterator[Callable[[], None]]:
    """Gives a function to call whenever one more has ended."""
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()
    )
    line, said = bar.add_task("", total=total, completed=done), time.monotonic()

    def advance() -> None:
        nonlocal done, said
        bar.update(line, completed=(done := done + 1))
        if bar.disable and time.monotonic() - said > PAUSE_SECONDS:
            said = time.monotonic()
            warn(f"{done:,} of {total:,}")

    herald = asyncio.create_task(_announce_approvals(client))
    try:
        with contextlib.nullcontext() if bar.disable else bar:
            yield advance
    finally:
        herald.cancel()


async def _announce_approvals(client: Client) -> None:
    announced = set()
    with contextlib.suppress(HubspokeError):  # these credentials may not see them
        while True:
            await asyncio.sleep(PAUSE_SECONDS)
            for request in await client.approvals():
                if request.id not in announced:
                    announced.add(request.id)
                    warn(how_to_decide(request, client.home))
