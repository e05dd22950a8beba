"""A folder with a team file, and the real `hubspoke` command run in it against the mock model."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import msgspec

import hubspoke

COMMAND = str(Path(sys.executable).with_name("hubspoke"))
PATIENCE = 60


def wait_for(condition, seconds=PATIENCE):
    """The first true value of `condition()`."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
    return value


async def eventually(condition, seconds=PATIENCE, pause=0.02):
    """As `wait_for`, in an async test. The condition may be async too."""
    async with asyncio.timeout(seconds):
        while not (value := await found if asyncio.iscoroutine(found := condition()) else found):
            await asyncio.sleep(pause)
    return value


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


class Stage:
    def __init__(self, folder, mock):
        self.folder, self.mock, self.home = folder, mock, folder / ".hubspoke"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "HUBSPOKE_", "OTEL_"))}
        self.env = inherited | {"OPENAI_BASE_URL": mock.url, "NO_PROXY": "127.0.0.1"}
        self._started = []

    def team(self, workers, supervisor=None, **top):
        """Each role's model is named after the role, which is how the mock tells them apart."""
        roles = {
            name: {"description": f"The {name}", **({} if "function" in keys else {"model": name}), **keys}
            for name, keys in workers.items()
        }
        table = {"takeover_seconds": 1.5, **top, "supervisor": {"model": "supervisor", **(supervisor or {})}}
        (self.folder / "team.toml").write_bytes(msgspec.toml.encode(table | {"workers": roles}))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def cli(self, *arguments, status=0, env=None, **options):
        """Run a command to its end. A status of None accepts any."""
        done = subprocess.run(
            [COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            **({"stdin": subprocess.DEVNULL} | options),
        )
        assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def start(self, *arguments, env=None, ready=True):
        """Run a command in the background, by default until it prints `ready`. Its standard error is in `.log`."""
        log = self.folder / f"process-{len(self._started)}.log"
        with log.open("w") as stderr:
            process = subprocess.Popen(
                [COMMAND, *map(str, arguments)],
                cwd=self.folder,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )
        process.log = log
        self._started.append(process)
        if ready:
            process.ready = process.stdout.readline()
            assert process.ready.startswith("ready"), log.read_text()
        return process

    def up(self, *arguments, **options):
        return self.start("up", *arguments, **options)

    def pids(self, role):
        return wait_for(lambda: [replica["pid"] for replica in self.json("ps") if replica["role"] == role])

    def kill(self, role, number=signal.SIGKILL):
        for pid in self.pids(role):
            os.kill(pid, number)

    def connect(self):
        return hubspoke.connect(self.home)

    async def run(self, text="Do the task", **options):
        """One task on the running team."""
        async with self.connect() as client, asyncio.timeout(PATIENCE):
            return await client.result(await client.submit(text, **options))

    def close(self):
        for process in reversed(self._started):
            process.send_signal(signal.SIGCONT)
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)  # it may be draining a call that a test holds for ever
            process.kill()
            process.wait()
            process.stdout.close()
