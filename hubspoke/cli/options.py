"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from hubspoke_bus.errors import ConfigError

Commands = list[Callable[..., object]]

Json = Annotated[bool, Parameter(help="Print JSON.")]
TeamFile = Annotated[Path | None, Parameter(help="The team file. By default team.toml, else the built-in team.")]
ModelName = Annotated[str, Parameter(help="Replaces the team's default model.")]
BaseUrl = Annotated[str, Parameter(help="Where that model is served.")]
Files = Annotated[list[Path] | None, Parameter(help="Attach a file. May be repeated.")]
ContextPairs = Annotated[
    list[str] | None, Parameter(help="KEY=VALUE that tools can trust and no model sees.", json_list=False)
]
Labels = Annotated[list[str] | None, Parameter(help="KEY=VALUE to find the task by.", json_list=False)]
Concurrency = Annotated[
    int,
    Parameter(
        help="How many tasks are open at once.", show_default=True, validator=validators.Number(gte=1, lte=10_000)
    ),
]
Out = Annotated[Path, Parameter(help="Where to save the files that workers made.", show_default=True)]
TaskId = Annotated[str, Parameter(help="A task's id, from `hubspoke tasks`.")]
After = Annotated[str | None, Parameter(help="Follow up on this earlier task.")]


def pairs(given: list[str] | None) -> dict[str, str]:
    for pair in given or ():
        if "=" not in pair.lstrip("="):
            raise ConfigError(f"{pair!r} must be written as KEY=VALUE.")
    return {key: value for key, _, value in (pair.partition("=") for pair in given or ())}
