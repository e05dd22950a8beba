"""The `batch` command: a task for each row of a file."""

import os
from collections import Counter
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

from cyclopts import Parameter

from hubspoke.cli.options import (
    BaseUrl,
    Commands,
    Concurrency,
    ContextPairs,
    Files,
    Json,
    Labels,
    ModelName,
    TeamFile,
    pairs,
)
from hubspoke.cli.output import say, say_json
from hubspoke.cli.running import OUTPUT_FOLDER, chosen_team
from hubspoke.cli.tally import tally
from hubspoke.client import Client
from hubspoke.home import Home
from hubspoke.results import EXIT_STATUS
from hubspoke.session import open_client
from hubspoke.submission import check_task
from hubspoke.wording import spending, warn
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Usage

if TYPE_CHECKING:
    from hubspoke.bulk.batch import Batch
    from hubspoke.bulk.batch_output import Output


async def batch(
    tasks: Annotated[Path, Parameter(name="FILE")],
    /,
    *,
    task: str = "",
    out: Path | None = None,
    retry: bool = False,
    concurrency: Concurrency = 16,
    team: TeamFile = None,
    model: ModelName = "",
    base_url: BaseUrl = "",
    file: Files = None,
    context: ContextPairs = None,
    label: Labels = None,
    json: Json = False,
) -> int:
    """Run a task for each line or row of a file. Run it again to go on after an interruption.

    Parameters
    ----------
    tasks
        Text with a task a line, or CSV, XLSX or JSON Lines with a column named task.
    task
        Makes a task of a row's columns, as in "Classify: {text}".
    out
        A .csv or .jsonl file for the results. By default beside FILE.
    retry
        Run the failed and cancelled rows again.
    """
    from hubspoke.bulk.batch import RETRIED, Batch
    from hubspoke.bulk.batch_output import Output, default_path
    from hubspoke.bulk.taskfile import read_task_file
    from hubspoke.teamfile import find_team

    source, job, spent = read_task_file(tasks), Batch(file or [], pairs(context), pairs(label), retry), Usage()
    texts, out = source.tasks(task), out or default_path(tasks)
    check_task(texts[0], job.files, job.context, job.labels)
    for note in source.notes:
        warn(f"note: {note}")
    serving = chosen_team(team, model, base_url)
    keys = job.keys(serving or find_team(team, model, base_url), texts)
    with _claim(out):
        output = Output(out, source, keys)
        settled = {key for key, record in output.records.items() if not (retry and record["status"] in RETRIED)}
        if settled:
            warn(f"{len(settled):,} of {len(keys):,} are in {out} already.")
        if todo := {key: text for key, text in zip(keys, texts, strict=True) if key not in settled}:
            async with open_client(Home(), serving) as client:
                spent = await _work_off(client, job, todo, len(settled), output, concurrency)
        else:
            output.rewrite()
    return _sum_up(output, spent, json)


def _claim(out: Path) -> IO[bytes]:
    from hubspoke.bulk.batch import digest

    (home := Home()).create()
    try:
        return home.lock(f"batch-{digest(ascii(out.resolve()))}", wait=False)
    except BlockingIOError:
        raise ConfigError(f"Another batch is writing {out}. Wait for it, or choose another --out.") from None


async def _work_off(
    client: Client, job: "Batch", todo: dict[str, str], done: int, output: "Output", at_once: int
) -> Usage:
    from hubspoke.bulk.batch import for_each

    spent = Usage()

    async def settle(key: str) -> None:
        nonlocal spent
        result = await job.result(client, key, todo[key])
        await client.save_files(result, OUTPUT_FOLDER / result.task)
        output.add(key, result)
        spent += result.usage
        advance()

    output.rewrite()
    try:
        async with tally(client, done, done + len(todo)) as advance:
            await for_each(todo, settle, at_once)
    except BaseException:
        warn(f"Stopped with {len(output.records):,} in {output.path}. Run the same command again to go on.")
        raise
    finally:
        output.rewrite()
    return spent


def _sum_up(output: "Output", spent: Usage, json: bool) -> int:
    counts = Counter(record["status"] for record in output.records.values())
    path = os.fsencode(output.path).decode(errors="replace")
    summary = {"out": path, **{status: counts[status] for status in EXIT_STATUS}, "usage": spent}
    say_json(summary) if json else say(path)
    if output.outdated:
        warn(
            f"note: took out {output.outdated:,} result(s) of rows or settings that changed. `hubspoke tasks` has them."
        )
    warn(", ".join(f"{count:,} {status}" for status, count in counts.most_common()) + f"; new: {spending(spent)}")
    if failed := next((record for record in output.records.values() if EXIT_STATUS[record["status"]] == 1), None):
        warn(f"The first failure: {failed['reason']}\nAdd --retry to run the failed rows again.")
    return 1 if failed else EXIT_STATUS["partial"] if counts["partial"] else 0


COMMANDS: Commands = [batch]
