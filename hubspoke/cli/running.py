"""Commands that give the team a task and take its result."""

import asyncio
import contextlib
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from hubspoke.cli.options import (
    After,
    BaseUrl,
    Commands,
    ContextPairs,
    Files,
    Json,
    Labels,
    ModelName,
    Out,
    TaskId,
    TeamFile,
    pairs,
)
from hubspoke.cli.output import say, say_json
from hubspoke.cli.progress import show_progress
from hubspoke.client import Client, Unfinished
from hubspoke.home import Home, remote_credentials
from hubspoke.results import EXIT_STATUS, Result
from hubspoke.session import open_client, open_reader
from hubspoke.submission import check_task
from hubspoke.wording import harmless, sources, spending, warn
from hubspoke_bus.errors import ConfigError, HubspokeError

if TYPE_CHECKING:
    from hubspoke.team import Team

OUTPUT_FOLDER = Path("hubspoke-output")
CANCEL_SECONDS = 5


async def run(
    task: str,
    /,
    *,
    team: TeamFile = None,
    model: ModelName = "",
    base_url: BaseUrl = "",
    file: Files = None,
    out: Out = OUTPUT_FOLDER,
    context: ContextPairs = None,
    label: Labels = None,
    after: After = None,
    json: Json = False,
) -> int:
    """Run one task to its answer. Ctrl-C cancels it.

    Parameters
    ----------
    task
        What the team should do.
    """
    trusted, labels = pairs(context), pairs(label)
    check_task(task, file or [], trusted, labels)
    async with open_client(Home(), chosen_team(team, model, base_url)) as client:
        watch = sys.stderr.isatty()
        task_id = await client.submit(task, files=file or [], context=trusted, labels=labels, after=after, watch=watch)
        return await present(client, await see_through(client, task_id), out, json)


async def submit(
    task: str,
    /,
    *,
    id: str | None = None,
    file: Files = None,
    context: ContextPairs = None,
    label: Labels = None,
    after: After = None,
    json: Json = False,
) -> None:
    """Store a task and print its id.

    Parameters
    ----------
    task
        What the team should do.
    id
        The same id and task again is harmless.
    """
    trusted, labels = pairs(context), pairs(label)
    check_task(task, file or [], trusted, labels)
    async with open_client(home := Home()) as client:
        task_id = await client.submit(task, id=id, files=file or [], context=trusted, labels=labels, after=after)
        say_json({"task": task_id}) if json else say(task_id)
        _warn_if_idle(home)


async def result(id: TaskId, /, *, wait: bool = False, out: Path | None = None, json: Json = False) -> int:
    """Print a task's result.

    Parameters
    ----------
    wait
        Wait until the task ends.
    out
        Save the files that workers made here.
    """
    async with open_reader() as client:
        try:
            found = await client.result(id, wait=False)
        except Unfinished:
            if not wait:
                raise
            _warn_if_idle(client.home)
            found = await client.result(id)
        return await present(client, found, out, json)


def chosen_team(path: Path | None, model: str, base_url: str) -> "Team | None":
    """None if no team was asked for and one is running. Says which team and models will serve."""
    from hubspoke.launch.parts import models_of
    from hubspoke.teamfile import TEAM_FILE, find_team

    running = Home().launcher()
    has_file = path or TEAM_FILE.exists()
    if Home().is_remote():
        if model or base_url:
            raise ConfigError(
                "The team runs elsewhere, on the models that it was started with. "
                "Leave out --model and --base-url, or give them to `hubspoke serve`."
            )
        if path:
            warn(f"note: the team runs elsewhere, as it was started there. It cannot be compared with {path}.")
        return None
    if running and running.mode != "read" and not (has_file or model or base_url):
        return None
    team = find_team(path, model, base_url)
    starts = not running or running.mode == "read"
    names = {one.name for role in team.roles if starts for one in models_of(team, role) if not one.script}
    if not has_file:
        warn(f"No team.toml here, so the built-in team serves: {', '.join(worker.name for worker in team.workers)}.")
    if names:
        warn(f"Model: {', '.join(sorted(names))}")
    return team


async def see_through(client: Client, task: str) -> Result:
    """Show progress until the task ends. Ctrl-C and SIGTERM cancel it."""
    loop, interrupted = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, interrupted.set)
    progress, ended = asyncio.create_task(show_progress(client, task)), asyncio.create_task(client.result(task))
    interruption = asyncio.create_task(interrupted.wait())
    try:
        await asyncio.wait([ended, interruption], return_when=asyncio.FIRST_COMPLETED)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.remove_signal_handler(number)
        if not ended.done():
            await client.cancel(task)
            await asyncio.wait([ended], timeout=CANCEL_SECONDS)
        if not ended.done():
            raise HubspokeError(f"Task {task} is cancelled, and will say so once its supervisor runs.")
        found = ended.result()
        with contextlib.suppress(TimeoutError, HubspokeError):  # the result matters more than the last lines
            await asyncio.wait_for(progress, CANCEL_SECONDS)
        return found
    finally:
        for waiting in (progress, ended, interruption):
            waiting.cancel()


async def present(client: Client, found: Result, out: Path | None, json: bool) -> int:
    if out:
        await client.save_files(found, out)
    if json:
        say_json(found)
    elif found.answer:
        print(harmless(found.answer) if sys.stdout.isatty() else found.answer, flush=True)
    for file in found.files:
        warn(f"saved {file.path}" if file.path else f"made {file.name}: save it with --out FOLDER")
    if found.citations:
        warn("sources: " + "; ".join(sources(found)))
    warn(f"task {found.task} {found.status}: {spending(found.usage)}" + (f"\n{found.reason}" if found.reason else ""))
    return EXIT_STATUS[found.status]


def _warn_if_idle(home: Home) -> None:
    if not remote_credentials() and (running := home.launcher()) and running.mode == "read":
        warn("No team is running. The task is stored, and starts with `hubspoke up`.")


COMMANDS: Commands = [run, submit, result]
