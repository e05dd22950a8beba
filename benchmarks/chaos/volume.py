"""Many tasks through one team: does the actors' memory stay flat, and do the commands stay quick?

Run from the repository's root: python -m benchmarks.chaos.volume --tasks 50000
"""

import asyncio
import contextlib
import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import cyclopts

from tests.mock_model import MockModel, call, echo
from tests.stage import Stage

AT_ONCE = 64
SAMPLES = 10


def main(tasks: int = 50_000, folder: Path | None = None) -> None:
    """Prints one JSON line for each measurement. A folder that you name is kept."""
    with contextlib.ExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        mock = stack.enter_context(contextlib.closing(MockModel()))
        stage = stack.enter_context(contextlib.closing(Stage(folder, mock)))
        stage.write("tools.py", "def look(what: str) -> str:\n    return what\n")
        stage.team({"clerk": {"tools": ["tools:look"], "repeatable": ["look"]}}, takeover_seconds=10)
        mock.on("supervisor", call("clerk", instruction="Look it up"), echo)
        mock.on("clerk", call("look", what="Paris"), echo)
        team = stage.up()
        asyncio.run(fill(stage, range(100)))
        time_commands(stage, 100)
        pids = {replica["role"]: replica["pid"] for replica in stage.json("ps")}
        step = tasks // SAMPLES
        for start in range(0, tasks, step):
            asyncio.run(fill(stage, range(max(start, 100), start + step)))
            show(stored=start + step, megabytes={role: megabytes(pid) for role, pid in pids.items()})
        time_commands(stage, tasks)
        team.terminate()
        team.wait()
        with timed("show, with nothing running", tasks):
            stage.cli("show", "t50")
        with timed("run, with nothing running", tasks):
            stage.cli("run", "One more")


async def fill(stage: Stage, numbers: range) -> None:
    waiting = iter(numbers)

    async def user() -> None:
        for number in waiting:
            result = await client.result(await client.submit(f"Task {number}", id=f"t{number}"))
            assert (result.status, "Paris" in result.answer) == ("done", True), result.reason
            stage.mock.requests.clear()

    async with stage.connect() as client:
        await asyncio.gather(*(user() for _ in range(AT_ONCE)))


def time_commands(stage: Stage, stored: int) -> None:
    for command in (["tasks"], ["show", "t50"], ["result", "t50"]):
        with timed(command[0], stored):
            stage.cli(*command)


@contextlib.contextmanager
def timed(command: str, stored: int):
    """The CPU time is that of the command and of what it started."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, used = time.monotonic(), cpu()
    yield
    show(stored=stored, command=command, seconds=round(time.monotonic() - began, 2), cpu=round(cpu() - used, 2))


def megabytes(pid: int) -> int:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) // 1024


def show(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
