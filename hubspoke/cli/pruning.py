"""Deleting tasks."""

import re
from datetime import timedelta

from hubspoke.cli.options import Commands, Json, Labels, pairs
from hubspoke.cli.output import say, say_json
from hubspoke.prune import choose, erase
from hubspoke.session import open_reader
from hubspoke.wording import counted, warn
from hubspoke_bus.accounts import ADMIN
from hubspoke_bus.errors import ConfigError, Denied
from hubspoke_bus.subjects import TASK_ID

UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


async def prune(
    *ids: str,
    older_than: str = "",
    label: Labels = None,
    dry_run: bool = False,
    quick: bool = False,
    json: Json = False,
) -> None:
    """Delete finished tasks for good, and print their ids. A task must meet every condition that you give.

    Parameters
    ----------
    ids
        Only these tasks.
    older_than
        Only tasks that ended this long ago, such as 90m, 12h or 30d.
    dry_run
        Print the ids and delete nothing.
    quick
        Do not overwrite their bytes in the broker's files.
    """
    if not (ids or older_than or label):
        raise ConfigError("Say which tasks to prune: their ids, --older-than 30d or --label KEY=VALUE.")
    for task in ids:
        if not TASK_ID.fullmatch(task):
            raise ConfigError(f"{task!r} is no task id. List them with `hubspoke tasks`.")
    age, labels = _age(older_than or "0s"), pairs(label)
    async with open_reader() as client:
        store = await client.store(ADMIN)
        if store.connection.credentials.user != ADMIN:
            raise Denied("Pruning needs the admin's credentials. Get them with `hubspoke credentials admin --json`.")
        tasks = await choose(store, ids, age, labels)
        if not dry_run:
            await erase(store, tasks, overwrite=not quick)
    if json:
        say_json(list(tasks))
    elif tasks:
        say("\n".join(tasks))
    warn(f"{'would prune' if dry_run else 'pruned'} {counted(len(tasks), 'task')}")


def _age(text: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,8}(?:\.\d+)?) ?([smhdw])", text.strip())):
        raise ConfigError(f"--older-than is {text!r}. Write a number and one of s, m, h, d or w, such as 30d.")
    return timedelta(**{UNITS[found[2]]: float(found[1])})


COMMANDS: Commands = [prune]
