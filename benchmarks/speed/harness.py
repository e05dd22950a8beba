"""Runs one cell for one contender, in the contender's own process, and prints its figures as JSON."""

import asyncio
import json
import os
import statistics
import sys
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import jobs

DEFAULTS = {"concurrency": 1, "tasks": 50_000, "seconds": 5, "latency_ms": 0, "warmup": 3, "steps": 0, "variant": ""}
cell = SimpleNamespace(**DEFAULTS | json.loads(sys.argv[1]))
other_pids = set()  # a contender adds every other process that it runs
at_exit = []


def http_client():
    """Every peer gets the SDK's faster transport."""
    from openai import DefaultAioHttpClient

    return DefaultAioHttpClient()


def stub(path, body=None):
    url = os.environ["OPENAI_BASE_URL"].removesuffix("/v1") + path
    with urllib.request.urlopen(url, body and json.dumps(body).encode(), timeout=30) as answer:
        return json.load(answer)


def cpu_seconds():
    return time.process_time() + sum(time.clock_gettime((~pid << 3) | 2) for pid in other_pids)  # Linux's CPU clocks


def memory_mb():
    """Proportional set size, so that a page shared between processes counts once."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in {os.getpid(), *other_pids})
    return sum(int(rollup.partition("\nPss:")[2].split()[0]) for rollup in rollups) / 1024


def stored_bytes():
    return sum(path.stat().st_size for path in Path().rglob("*") if path.is_file())


async def measure(run):
    latencies, finished, numbers = [], [], iter(range(cell.tasks))

    async def one(task):
        began = time.perf_counter()
        answer = await run(jobs.task_text(cell.shape, task, cell.steps), task)
        assert answer == jobs.answer_text(cell.shape, task), f"wrong answer: {answer[:80]!r}"
        return time.perf_counter() - began

    async def lane():
        for number in numbers:
            latencies.append(await one(str(number)))
            finished.append(time.time())
            if time.perf_counter() - start > cell.seconds:
                return

    for number in range(cell.warmup):
        await one(f"warm{number}")
    stub("/reset", {"latency_ms": cell.latency_ms})
    stored, cpu, start = stored_bytes(), cpu_seconds(), time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(cell.concurrency)))
    wall, cpu, done, counts = time.perf_counter() - start, cpu_seconds() - cpu, len(latencies), stub("/stats")
    assert counts["results"] == done * jobs.DELEGATIONS[cell.shape], f"{counts} for {done} tasks"
    return {
        "tasks_per_s": done / wall,
        "cpu_ms": cpu * 1000 / done,
        "p50_ms": statistics.median(latencies) * 1000,
        "wall_s": wall,
        "memory_mb": memory_mb(),
        "tokens": counts["tokens"] / done,
        "stored_kb": (stored_bytes() - stored) / done / 1000,
        "first_answer_s": finished[0] - cell.spawned,
    }


def main(build):
    """`await build()` gives `run(text, task_id) -> answer`."""

    async def go():
        try:
            figures = await measure(await build())
        except Exception as error:
            figures = {"error": repr(error)[:300]}
        print(json.dumps(figures), flush=True)
        for clean_up in at_exit:
            clean_up()
        os._exit(0)  # some peers leave threads behind

    asyncio.run(go())
