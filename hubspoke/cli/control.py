"""Commands for the person who answers for a team."""

from typing import Annotated

from cyclopts import Parameter

from hubspoke.cli.options import Commands, Json, TaskId
from hubspoke.cli.output import say, say_json
from hubspoke.session import open_reader
from hubspoke.wording import describe_approval, warn

ApprovalId = Annotated[str, Parameter(help="A waiting call's id, from `hubspoke approvals`.")]
Note = Annotated[str, Parameter(help="Stored with the decision. The model reads a denial's.")]
By = Annotated[str, Parameter(help="Who decides. By default your login name.")]


async def cancel(task: TaskId, /, *, json: Json = False) -> None:
    """Stop a task and all the work below it."""
    async with open_reader() as client:
        cancelled = await client.cancel(task)
    news = "is being cancelled" if cancelled else "had already ended"
    say_json({"task": task, "cancelled": cancelled}) if json else warn(f"task {task} {news}")


async def approvals(*, json: Json = False) -> None:
    """List the calls that wait for a person."""
    async with open_reader() as client:
        pending = await client.approvals()
    if json:
        say_json(pending)
    elif pending:
        say("\n\n".join(map(describe_approval, pending)))
    else:
        warn("No call waits for approval.")


async def approve(id: ApprovalId, /, *, note: Note = "", by: By = "", json: Json = False) -> None:
    """Let a waiting call run."""
    async with open_reader() as client:
        await client.approve(id, note, by)
    say_json({"id": id, "approved": True}) if json else warn(f"approved {id}")


async def deny(id: ApprovalId, /, *, note: Note = "", by: By = "", json: Json = False) -> None:
    """Refuse a waiting call."""
    async with open_reader() as client:
        await client.deny(id, note, by)
    say_json({"id": id, "approved": False}) if json else warn(f"denied {id}")


COMMANDS: Commands = [cancel, approvals, approve, deny]
