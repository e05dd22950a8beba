"""The life of one replica's process."""

import asyncio
import contextlib
import gc
import logging
import multiprocessing
import os
import pickle
import resource
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from typing import NoReturn

import uvloop

from hubspoke.home import Home
from hubspoke.launch.parts import Part, cast
from hubspoke_agents.actor import Actor
from hubspoke_bus.connection import Connection
from hubspoke_bus.errors import ConfigError, HubspokeError

CONNECT_SECONDS = 30
MAX_THREADS = 1024


async def serve(part: Part, home: Home, ready: Callable[[], None], stop_on: list[signal.Signals]) -> None:
    """Until one of the signals comes; then it drains."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(MAX_THREADS))
    _allow_many_sockets()
    credentials = home.credentials(part.name)
    if credentials.user != part.name:
        raise ConfigError(
            f"These are the credentials of {credentials.user}. Use: hubspoke credentials {part.name} --json"
        )
    scratch = _fresh_scratch(home.path / "scratch")
    parts = await cast(part, home, scratch)
    actor = Actor(
        part.name, parts.rules, parts.new_job, parts.models, await Connection(credentials).open(CONNECT_SECONDS)
    )
    await actor.start([one.name for one in part.subordinates], part.concurrency, part.takeover_seconds)
    for number in stop_on:
        loop.add_signal_handler(number, stopping.set)
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)  # a task makes thousands of short-lived objects and few cycles
    ready()
    await stopping.wait()
    await actor.stop()
    shutil.rmtree(scratch, ignore_errors=True)
    leave(0)


def serve_for_launcher(pickled_part: bytes, home: Path, pipe: Pipe) -> None:
    """Tells the launcher None when it is ready, and else its error."""
    os.setpgid(0, 0)  # Ctrl-C goes to the launcher alone, and what our tools start can be ended with us
    os.dup2(2, 1)
    threading.Thread(target=_die_with_launcher, daemon=True).start()
    try:
        part: Part = pickle.loads(pickled_part)
        log_as(part.name)
        uvloop.run(serve(part, Home(home), lambda: pipe.send(None), [signal.SIGTERM]))
    except HubspokeError as error:
        pipe.send(error)
    except BaseException as error:
        traceback.print_exc()
        pipe.send(HubspokeError(repr(error)))
    leave(1)


def log_as(name: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(f"%(asctime)s {name}: %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("hubspoke")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False


def leave(status: int) -> NoReturn:
    """Without waiting for threads: a user's blocking tool may never return."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _die_with_launcher() -> None:
    launcher = multiprocessing.parent_process()
    assert launcher
    launcher.join()
    os.killpg(0, signal.SIGKILL)


def _allow_many_sockets() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))


def _fresh_scratch(parent: Path) -> Path:
    """This process's own folder. Those of killed processes are cleared on the way."""
    for folder in parent.glob("[0-9]*"):
        try:
            os.kill(int(folder.name), 0)
        except (OSError, ValueError):
            shutil.rmtree(folder, ignore_errors=True)
    return parent / str(os.getpid())
