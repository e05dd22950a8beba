"""Kills, pauses and restarts real processes under steady load, then checks the promises of docs/reliability.md.

Run from the repository's root: python -m benchmarks.chaos --tasks 500 --faults 20
"""

import asyncio
import contextlib
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import cyclopts

from benchmarks.chaos.audit import Audit
from benchmarks.chaos.brokers import Brokers
from benchmarks.chaos.faults import KINDS, Saboteur
from benchmarks.chaos.workload import Model, instruction, write_team
from hubspoke.client import Client
from hubspoke.results import Result
from hubspoke_bus.accounts import AUDITOR
from hubspoke_bus.tap import Tap
from tests.mock_model import MockModel
from tests.stage import Stage

MAX_OPEN = 100
LOST_AFTER_SECONDS = 180


async def main(
    tasks: int = 500,
    faults: int = 20,
    seed: int = 0,
    cluster: bool = False,
    takeover: float = 2,
    kind: list[str] = KINDS,
    folder: Path | None = None,
) -> None:
    """Prints its counts as JSON, and fails if a promise was broken. A folder that you name is kept, with the logs."""
    async with contextlib.AsyncExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(exist_ok=True)
        mock = stack.enter_context(contextlib.closing(MockModel()))
        model, stage = Model(mock, seed), stack.enter_context(contextlib.closing(Stage(folder, mock)))
        write_team(stage, takeover)
        brokers = stack.enter_context(contextlib.closing(Brokers(stage, 3 if cluster else 1)))
        await brokers.start()
        saboteur = stack.enter_context(contextlib.closing(Saboteur(brokers, model, takeover, seed, kind)))
        await saboteur.start()
        client = Client(brokers.home)
        stack.push_async_callback(client.close)
        results = await run(client, saboteur, tasks, faults)
        audit = Audit(model, folder / "ledger", saboteur.faults)
        async for record in Tap(await client.store(AUDITOR)).read():
            audit.add(record)
        audit.finish(results)
        (folder / "faults").write_text("\n".join([*map(str, saboteur.faults), *audit.repeats]))
        violations = audit.violations + mock.faults + [f"{name} died" for name in saboteur.died_by_themselves()]
        violations += [f"{log.name} has a traceback" for log in folder.glob("*.log") if "Traceback" in log.read_text()]
    kinds = Counter(fault.kind for fault in saboteur.faults)
    counts = dict(sorted(audit.counts.items()))
    print(json.dumps({"tasks": len(results), "faults": kinds, **counts, "violations": violations}, indent=2))
    sys.exit(bool(violations))


async def run(client: Client, saboteur: Saboteur, tasks: int, faults: int) -> dict[str, Result | None]:
    """The faults are spread evenly over the tasks."""
    results, room = dict[str, Result | None](), asyncio.Semaphore(MAX_OPEN)

    async def one(task: str) -> None:
        results[task] = None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LOST_AFTER_SECONDS):
                results[task] = await client.result(await client.submit(instruction(task), id=task))
        room.release()

    async with asyncio.TaskGroup() as running:
        for number in range(tasks):
            await room.acquire()
            running.create_task(one(f"t{number}"))
            await asyncio.sleep(0.6 * faults / tasks)
            for _ in range((number + 1) * faults // tasks - number * faults // tasks):
                await saboteur.strike(running)
                print(f"\r{number + 1} tasks", end="", file=sys.stderr)
    print(file=sys.stderr)
    return results


if __name__ == "__main__":
    cyclopts.run(main)
