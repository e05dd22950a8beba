"""The command line. Results go to standard output, and progress to standard error."""

import os
import sys

from cyclopts import App, CycloptsError, Parameter

from hubspoke.cli import audit, batching, control, exporting, processes, pruning, running, serving, starting
from hubspoke.cli.output import warn
from hubspoke_bus.errors import ConfigError, HubspokeError

GROUPS = {
    "Start": starting.COMMANDS,
    "Tasks": running.COMMANDS + batching.COMMANDS,
    "Control": control.COMMANDS,
    "Audit": audit.COMMANDS + exporting.COMMANDS + pruning.COMMANDS,
    "Processes": processes.COMMANDS + serving.COMMANDS,
}


def main() -> None:
    app = App(
        name="hubspoke",
        help="A supervisor and its workers: LLM agents as separate processes on NATS.",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for group, commands in GROUPS.items():
        for command in commands:
            app.command(command, group=group)
    try:
        status = app(exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError:
        status = 2
    except HubspokeError as error:
        warn(f"error: {error}")
        status = 2 if isinstance(error, ConfigError) else 1
    except BrokenPipeError:
        os._exit(141)  # a normal exit would try to flush again
    except KeyboardInterrupt:
        status = 130
    sys.exit(status or 0)
