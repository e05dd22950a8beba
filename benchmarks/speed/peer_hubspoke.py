"""Hubspoke through its public surface: `hubspoke up` with default settings, and the Python client."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import harness
import jobs

import hubspoke

COMMAND = Path(sys.executable).with_name("hubspoke")
open_clients = contextlib.AsyncExitStack()


def descendants(pid):
    children = [
        int(child) for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()
    ]
    return {pid}.union(*map(descendants, children))


async def build():
    Path("team.toml").write_text(jobs.team_file(long=bool(harness.cell.steps)))
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    up = subprocess.Popen([COMMAND, "up"], stdout=subprocess.PIPE, text=True, env=env)
    harness.at_exit += [up.terminate, up.wait]
    assert up.stdout.readline().startswith("ready")
    harness.other_pids |= descendants(up.pid)
    client = await open_clients.enter_async_context(hubspoke.connect())

    async def run(text, task):
        return (await client.result(await client.submit(text))).answer

    return run


harness.main(build)
