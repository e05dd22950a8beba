"""Commands that only read. They start the broker alone if the team is not running, so they resume nothing."""

import contextlib
from typing import Annotated, Any

from cyclopts import Parameter

from hubspoke.cli.options import Commands, Json, Labels, TaskId, pairs
from hubspoke.cli.output import say, say_json, say_table
from hubspoke.cli.views import draw
from hubspoke.home import Home, how_to_get
from hubspoke.results import TaskSummary
from hubspoke.session import open_client, open_reader
from hubspoke.tree import Node
from hubspoke.wording import cost, describe, duration, one_line, spending, warn
from hubspoke_bus.accounts import AUDITOR
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.subjects import BOSS_KINDS, OWN_KINDS, TASK_ID
from hubspoke_bus.tap import LiveText, Record, Tap

KINDS = (*BOSS_KINDS, *OWN_KINDS)


async def tasks(
    *, limit: Annotated[int, Parameter(show_default=True)] = 50, label: Labels = None, json: Json = False
) -> None:
    """List tasks, newest first.

    Parameters
    ----------
    limit
        How many; 0 lists all.
    """
    found, wanted = list[TaskSummary](), pairs(label)
    async with open_reader() as client, contextlib.aclosing(client.tasks()) as summaries:
        async for summary in summaries:
            if wanted.items() <= summary.labels.items():
                if len(found) == limit > 0:
                    warn(f"These are the newest {limit}. List all with --limit 0.")
                    break
                found.append(summary)
    if json:
        say_json(found)
        return
    rows = [["TASK", "STATUS", "SUBMITTED", "TIME", "TOKENS", "COST", "INSTRUCTION"]]
    for one in found:
        figures = [duration(one.seconds or 0), f"{one.usage.tokens:,}", cost(one.usage)] if one.usage else ["", "", ""]
        when = f"{one.submitted.astimezone():%Y-%m-%d %H:%M}"
        rows.append([one_line(one.task), one.status, when, *figures, one_line(one.instruction, 60)])
    say_table(rows) if found else warn("No tasks yet. Give the team one: hubspoke run TASK")


async def show(id: TaskId, /, *, json: Json = False) -> None:
    """Show one task as a tree, with time, tokens and cost."""
    async with open_reader() as client:
        tree = await client.tree(id)
    split = tree.usage_by_kind()
    if json:
        say_json({"task": id, **split, **_as_json(tree.root)})
        return
    from rich.console import Console

    console = Console()
    console.width = console.width if console.is_terminal else 240
    console.print(draw(tree.root, steps=True))
    say("")
    say_table([[kind, spending(usage)] for kind, usage in (split | {"total": tree.root.usage}).items()])


async def tap(
    *,
    task: str = "",
    role: str = "",
    kind: str = "",
    history: bool = False,
    follow: Annotated[bool, Parameter(negative="--no-follow")] = True,
    text: bool = False,
    json: Json = False,
) -> None:
    """Print stored messages as they come.

    Parameters
    ----------
    task
        Only this task's.
    role
        Only this role's.
    kind
        Only assign, step, report, approval, control, input, blob or setup.
    history
        Begin with what is already stored.
    follow
        Wait for more, as it does by default.
    text
        With --task, also print replies while they are being written.
    """
    if (kind and kind not in KINDS) or any(name and not TASK_ID.fullmatch(name) for name in (task, role)):
        raise ConfigError(f"--task and --role take a plain name, and --kind one of: {', '.join(KINDS)}.")
    async with open_client(Home()) if follow else open_reader() as client:
        if not (role or client.home.sees_all()):
            warn(f"note: these credentials see only a part of the team. {how_to_get(AUDITOR)}")
        store = await client.store(AUDITOR)
        roles = await store.roles() if role and client.home.sees_all() else []
        if len(roles) > 1 and role not in roles:  # with the root alone, the team is yet to start
            raise ConfigError(f"There is no role {role}. Use one of: {', '.join(roles)}.")
        source = Tap(store, task, role, kind)
        if follow and not history:
            await source.skip_history()
        if text and task:
            await client.watch(task)
        async for event in source.follow(text) if follow else source.read():
            _print_event(event, json)


def _print_event(event: Record | LiveText, json: bool) -> None:
    address = event.address
    if json:
        say_json(event.as_json())
    elif isinstance(event, LiveText):
        say(f"{'':12} {address.task} {address.role} writes: {event.message.text!r}")
    else:
        when, task = f"{event.time.astimezone():%H:%M:%S.%f}"[:12], "-" if event.kind == "setup" else address.task
        say(f"{when} {one_line(task)} {address.role} {event.kind}: {one_line(describe(event.message), 200)}")


def _as_json(node: Node) -> dict[str, Any]:
    return {
        "id": node.id,
        "role": node.role,
        "status": node.status,
        "started": node.started,
        "ended": node.ended,
        "usage": node.usage,
        "assignment": node.assignment,
        "steps": node.steps,
        "report": node.report,
        "children": [_as_json(child) for child in node.children],
    }


COMMANDS: Commands = [tasks, show, tap]
