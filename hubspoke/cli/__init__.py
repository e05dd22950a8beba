"""The command line. Results go to standard output, and progress to standard error."""

import asyncio
import io
import os
import sys

from cyclopts import App, CycloptsError, Parameter

from hubspoke.cli import (
    audit,
    batching,
    control,
    exporting,
    processes,
    pruning,
    running,
    scoring,
    serving,
    starting,
    trials,
)
from hubspoke.wording import warn
from hubspoke_bus.errors import ConfigError, HubspokeError

GROUPS = {
    "Start": starting.COMMANDS,
    "Tasks": running.COMMANDS + trials.COMMANDS + batching.COMMANDS + scoring.COMMANDS,
    "Control": control.COMMANDS,
    "Audit": audit.COMMANDS + exporting.COMMANDS + pruning.COMMANDS,
    "Processes": processes.COMMANDS + serving.COMMANDS,
}


def application() -> App:
    app = App(
        name="hubspoke",
        version=_version,
        help="A supervisor and its workers: LLM agents as separate processes on NATS.",
        help_format="plaintext",
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
    )
    for group, commands in GROUPS.items():
        for command in commands:
            app.command(command, group=group)
    app.register_install_completion_command(help="Set up completion for bash, zsh or fish.")
    return app


def _version() -> str:
    from importlib.metadata import version

    return version("hubspoke")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # whatever the locale, as JSON must be UTF-8
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = application()(exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError:
        status = 2
    except HubspokeError as error:
        warn(f"error: {error}")
        status = 2 if isinstance(error, ConfigError) else 1
    except BrokenPipeError:
        os._exit(141)  # a normal exit would try to flush again
    except (KeyboardInterrupt, asyncio.CancelledError):
        status = 130
    sys.exit(status or 0)
