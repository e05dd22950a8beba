"""One run of a model's code, within limits. However it ends, nothing that it started lives on."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from hubspoke_agents.sandbox.kinds import Kind, Places, command, environment
from hubspoke_agents.schema import Refusal

RUNNER = Path(__file__).with_name("runner.py")
MEGABYTE = 1024 * 1024
MAX_OUTPUT_BYTES = MEGABYTE
MAX_DISK_BYTES = 1024 * MEGABYTE
MAX_PROCESSES = 64
BLOCK_BYTES = 16 * 1024  # what each file counts for at least, so that their number is bounded too
FAILURE_CHARS = 8000
WATCH_SECONDS = 0.2
END_SECONDS = 5


class Limits(NamedTuple):
    seconds: float
    megabytes: int


async def run_code(code: str, kind: Kind, places: Places, limits: Limits) -> str:
    """What it printed. If it failed or was stopped, a Refusal says why."""
    job = {"code": code, "kind": kind, "data": str(places.data), "memory": limits.megabytes * MEGABYTE}
    process = await asyncio.create_subprocess_exec(
        *command(kind, places, RUNNER.read_text()),
        env=environment(kind, places),
        cwd=places.folder,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    output = bytearray()
    reading = asyncio.create_task(_collect(process.stdout, output))
    try:
        async with asyncio.timeout(limits.seconds):
            process.stdin.write(msgspec.json.encode(job) + b"\n")
            excess = await _watch(process, reading, output, places, limits)
    except TimeoutError:
        excess = f"ran for more than {limits.seconds:g} seconds"
    finally:
        process.stdin.close()
        await _end(process, kind)
        await asyncio.wait([reading], timeout=1)  # the pipe closes when the last process has died
        reading.cancel()
    if len(output) > MAX_OUTPUT_BYTES:
        excess = f"printed more than {MAX_OUTPUT_BYTES:,} bytes"
    return _result(output.decode(errors="replace").rstrip(), excess, process.returncode)


async def _end(process: asyncio.subprocess.Process, kind: Kind) -> None:
    """Nothing may be left that could swap a file for a link while the folder is being stored."""
    try:
        if kind == "bubblewrap" and process.returncode is None:
            with contextlib.suppress(psutil.Error, TimeoutError):
                for first in psutil.Process(process.pid).children():
                    first.kill()
                await asyncio.wait_for(process.wait(), END_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


async def _collect(stream: asyncio.StreamReader, output: bytearray) -> None:
    while piece := await stream.read(MEGABYTE):
        if len(output) <= MAX_OUTPUT_BYTES:
            output += piece


async def _watch(
    process: asyncio.subprocess.Process, reading: asyncio.Task[None], output: bytearray, places: Places, limits: Limits
) -> str:
    """Until it ends, or goes over a limit that the kernel sets only for each process or file."""
    while len(output) <= MAX_OUTPUT_BYTES and process.returncode is None:
        if reading.done():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), WATCH_SECONDS)
        else:
            await asyncio.wait([reading], timeout=WATCH_SECONDS)
        if excess := await asyncio.to_thread(_excess, process.pid, places, limits):
            return excess
    return ""


def _excess(pid: int, places: Places, limits: Limits) -> str:
    family, memory = [], 0
    with contextlib.suppress(psutil.Error):
        family = [leader := psutil.Process(pid), *leader.children(recursive=True)]
    for member in family:
        with contextlib.suppress(psutil.Error):
            memory += member.memory_info().rss
    if len(family) > MAX_PROCESSES:
        return f"started more than {MAX_PROCESSES} processes"
    if memory > limits.megabytes * MEGABYTE:
        return f"used more than {limits.megabytes:,} MB of memory"
    if _disk_use([places.folder, places.temporary]) > MAX_DISK_BYTES:
        return f"made too many files, or more than {MAX_DISK_BYTES // MEGABYTE:,} MB of them"
    return ""


def _disk_use(folders: list[Path]) -> int:
    used = 0
    while folders and used <= MAX_DISK_BYTES:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:  # the code is changing them
            for entry in entries:
                used += max(entry.stat(follow_symlinks=False).st_size, BLOCK_BYTES)
                folders += [Path(entry)] if entry.is_dir(follow_symlinks=False) else []
    return used


def _result(output: str, excess: str, status: int | None) -> str:
    if excess or status:
        ending = f"was stopped: it {excess}" if excess else f"failed with exit status {status}"
        cut = f"[Cut to its last {FAILURE_CHARS:,} characters]\n" * (len(output) > FAILURE_CHARS)
        raise Refusal(f"the code {ending}.\n{cut}{output[-FAILURE_CHARS:]}".rstrip())
    return output or "The code ran and printed nothing."
