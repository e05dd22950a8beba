"""Copying tasks out."""

import contextlib
from collections.abc import AsyncIterator
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from hubspoke.cli.options import Commands
from hubspoke.cli.output import say_json
from hubspoke.session import open_reader
from hubspoke.wording import counted, escape_controls, warn
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import encode


async def export(
    id: str = "",
    /,
    *,
    since: str = "",
    until: str = "",
    out: Path | None = None,
    script: bool = False,
    json: bool = False,
) -> None:
    """Write tasks as JSON Lines with their files, or one task as a model script.

    Parameters
    ----------
    id
        One task. Without it, every task between --since and --until.
    since
        The first day, as 2027-01-31, or a time, as 2027-01-31T09:00. Local, unless it names a zone.
    until
        The last day, or the time at which to stop.
    out
        A folder for TASK.jsonl and the files, in place of standard output.
    script
        Print the task's model replies as a script that replays them.
    json
        Print JSON Lines, as it does by default.
    """
    from hubspoke.audit.export import audit_lines, script_of, tasks_between

    if id and (since or until):
        raise ConfigError("Name a task, or give --since and --until, but not both.")
    if script and (out or json or not id):
        raise ConfigError("--script prints one task: hubspoke export ID --script > script.toml")
    start, end = _moment("--since", since, days=0), _moment("--until", until, days=1)
    if start and end and start >= end:
        raise ConfigError(f"--since {since} is not before --until {until}. Swap them.")
    async with open_reader() as client:
        tree = await client.tree(id) if id else None
        if tree and script:
            print(escape_controls(script_of(tree)), end="")
            return
        tasks = [id] if id else await tasks_between(client, start, end)
        for task in tasks:
            lines = audit_lines(client, task)
            await (_save(lines, out, task) if out else _print(lines))
    warn(f"exported {counted(len(tasks), 'task')}" + (f" to {out}" if out else ""))


async def _print(lines: AsyncIterator[dict[str, Any]]) -> None:
    async for line in lines:
        say_json(line)


async def _save(lines: AsyncIterator[dict[str, Any]], folder: Path, task: str) -> None:
    """A file lies under its digest, because one name may have had several contents."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (draft := folder / f"{task}.part").open("wb") as messages:
            async for line in lines:
                if line["kind"] == "file":
                    line["saved"] = f"{task}/{line['sha256'][:16]}/{line['name']}"
                    (folder / line["saved"]).parent.mkdir(parents=True, exist_ok=True)
                    (folder / line["saved"]).write_bytes(line.pop("data"))
                messages.write(encode(line) + b"\n")
        draft.replace(folder / f"{task}.jsonl")
    except OSError as error:
        raise ConfigError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from None


def _moment(option: str, text: str, days: int) -> datetime | None:
    """A bare day means its midnight, `days` later."""
    try:
        with contextlib.suppress(ValueError):
            return datetime.combine(date.fromisoformat(text) + timedelta(days), time()).astimezone()
        return datetime.fromisoformat(text).astimezone() if text else None
    except (ValueError, OverflowError):
        raise ConfigError(f"{option} {text} is no date. Write it as 2027-01-31 or 2027-01-31T09:00.") from None


COMMANDS: Commands = [export]
