"""What `run` shows while it waits: a live tree on a terminal, plain lines in a pipe."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator

from hubspoke.cli.views import draw, is_telling
from hubspoke.client import Client
from hubspoke.tree import Tree
from hubspoke.wording import describe, describe_approval, harmless, how_to_decide, one_line, warn
from hubspoke_bus.accounts import AUDITOR
from hubspoke_bus.errors import HubspokeError
from hubspoke_bus.messages import Approval, Reply
from hubspoke_bus.presence import BEAT_SECONDS, Roster
from hubspoke_bus.subjects import ROOT
from hubspoke_bus.tap import LiveText, Record

DRAFT_LINES = 8
FRAME_SECONDS = 0.08


async def show_progress(client: Client, task: str) -> None:
    """Returns when the task has ended."""
    watchman = asyncio.create_task(_name_absent_supervisor(client))
    try:
        await (LiveView(client, task).show() if sys.stderr.isatty() else _print_lines(client, task))
    finally:
        watchman.cancel()


async def _print_lines(client: Client, task: str) -> None:
    async for event in client.events(task, text=False):
        assert isinstance(event, Record)
        message, (role, _, path) = event.message, event.address
        if isinstance(message, Approval):
            if role == ROOT:
                warn(how_to_decide(message, client.home))
        elif is_telling(message, of_a_boss=not path):
            warn(f"{'  ' * event.address.depth}{role} {event.kind}: {one_line(describe(message), 160)}")


class LiveView:
    def __init__(self, client: Client, task: str) -> None:
        from rich.console import Console
        from rich.live import Live

        self._client, self._tree, self._draft = client, Tree(task), ""
        self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
        self._asked: set[str] = set()

    async def show(self) -> None:
        painter = asyncio.create_task(self._paint())
        try:
            async for event in self._client.events(self._tree.task):
                if isinstance(event, Record):
                    self._tree.add(event)
                if not event.address.path and event.address.role == ROOT:
                    self._follow_draft(event)
        finally:
            painter.cancel()
            self._live.stop()
        self._live.console.print(draw(self._tree.root))

    def _follow_draft(self, event: Record | LiveText) -> None:
        if isinstance(event, LiveText):
            self._draft = ("" if event.message.restart else self._draft) + event.message.text
        elif isinstance(event.message, Reply):
            self._draft = ""

    async def _paint(self) -> None:
        from rich.console import Group
        from rich.text import Text

        while True:
            for request in self._tree.root.pending:
                if request.id not in self._asked:
                    self._asked.add(request.id)
                    self._live.stop()
                    await self._ask(request)
            console = self._live.console
            draft = Text(harmless(self._draft[-DRAFT_LINES * console.width :])).wrap(console, console.width)
            self._live.start()
            self._live.update(Group(draw(self._tree.root), *list(draft)[-DRAFT_LINES:]), refresh=True)
            await asyncio.sleep(FRAME_SECONDS)

    async def _ask(self, request: Approval) -> None:
        if not sys.stdin.isatty():
            warn(how_to_decide(request, self._client.home))
            return
        self._live.console.print(draw(self._tree.root), "")
        warn(describe_approval(request))
        print("Approve? [y/N], then a note if you like: ", end="", file=sys.stderr, flush=True)
        async with _typed_line() as typed:
            while not typed.done() and request in self._tree.root.pending:
                await asyncio.wait([typed], timeout=FRAME_SECONDS)
        if not typed.done():
            warn("\nIt was decided elsewhere.")
            return
        word, _, note = typed.result().strip().partition(" ")
        word = word.lower().rstrip(",.")
        try:
            if word in ("y", "yes"):
                await self._client.approve(request.id, note)
            else:
                await self._client.deny(request.id, note if word in ("n", "no") else typed.result().strip())
        except HubspokeError as error:
            warn(f"error: {error}")


@contextlib.asynccontextmanager
async def _typed_line() -> AsyncIterator["asyncio.Future[str]"]:
    import termios

    loop, typed = asyncio.get_running_loop(), asyncio.Future[str]()
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    loop.add_reader(sys.stdin, lambda: None if typed.done() else typed.set_result(sys.stdin.readline()))
    try:
        yield typed
    finally:
        loop.remove_reader(sys.stdin)


async def _name_absent_supervisor(client: Client) -> None:
    if not client.home.sees_all():
        return
    roster = Roster((await client.store(AUDITOR)).connection)
    await roster.start([ROOT])
    while not roster.absent(ROOT):
        await asyncio.sleep(BEAT_SECONDS)
    warn(f"waiting for {ROOT}, which has no live replica: start one with `hubspoke serve {ROOT}`")
