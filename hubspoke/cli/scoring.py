"""The `eval` command: one or more teams, on the same cases."""

import asyncio
import contextlib
import itertools
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING

from hubspoke.cli.options import BaseUrl, Commands, Concurrency, ContextPairs, Json, pairs
from hubspoke.cli.output import say, say_json, say_table
from hubspoke.cli.running import chosen_team
from hubspoke.cli.tally import tally
from hubspoke.cli.trials import trial
from hubspoke.client import Client
from hubspoke.home import Home
from hubspoke.session import open_client
from hubspoke.tree import Tree
from hubspoke.wording import cost, duration, one_line, warn
from hubspoke_bus.errors import ConfigError

if TYPE_CHECKING:
    from hubspoke.bulk.evals import Case, Score, Verdict
    from hubspoke.team import Team


async def eval_(
    cases: Path,
    /,
    *,
    role: str = "",
    team: list[Path] | None = None,
    model: list[str] | None = None,
    base_url: BaseUrl = "",
    context: ContextPairs = None,
    concurrency: Concurrency = 4,
    json: Json = False,
) -> int:
    """Score the team, or one role, on cases with known answers.

    Parameters
    ----------
    cases
        CSV, XLSX or JSON Lines: a task, any of expect, fields and workers, and files to attach.
    role
        Score this worker or lead alone.
    team
        The team file. Repeat it to compare teams.
    model
        Replaces the team's default model. Repeat it to compare models.
    """
    from hubspoke.bulk.evals import read_cases
    from hubspoke.bulk.taskfile import read_task_file

    if scoring := asyncio.current_task():  # a CI job that times out cancels its cases, as Ctrl-C does
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, scoring.cancel)
    file, trusted, scores = read_task_file(cases), pairs(context), []
    found = read_cases(file)
    for note in file.notes:
        warn(f"note: {note}")
    if role or team or model or base_url:
        rivals = _rivals(team or [None], model or [""], base_url)
        found = _answerable(found, [rival for _, rival in rivals], role)
        for name, rival in rivals:
            async with trial(rival, role, [(case.task, case.files) for case in found]) as client:
                scores.append(await Exam(client, role, trusted).score(name or role or "team", found, concurrency))
    else:
        usual = chosen_team(None, "", "")
        found = _answerable(found, [usual] if usual else [], role)
        async with open_client(Home(), usual) as client:
            scores.append(await Exam(client, role, trusted).score("team", found, concurrency))
    say_json(scores) if json else _print_scores(scores)
    return int(any(score.passed < score.total for score in scores))


class Exam:
    def __init__(self, client: Client, role: str, context: dict[str, str]) -> None:
        self._client, self._role, self._context = client, role, context

    async def score(self, name: str, cases: "list[Case]", at_once: int) -> "Score":
        from hubspoke.bulk.batch import for_each
        from hubspoke.bulk.evals import Score

        if any(case.workers for case in cases):
            await self._client.auditor()  # refused before anything is paid for
        began, verdicts = time.monotonic(), {}

        async def sit(index: int) -> None:
            verdicts[index] = await self._verdict(cases[index])
            advance()

        async with tally(self._client, 0, len(cases)) as advance:
            await for_each(range(len(cases)), sit, at_once)
        return Score.of(name, [verdicts[index] for index in sorted(verdicts)], time.monotonic() - began)

    async def _verdict(self, case: "Case") -> "Verdict":
        from hubspoke.alone import own_result
        from hubspoke.bulk.evals import Verdict, problems

        client, began = self._client, time.monotonic()
        labels = {"eval": one_line(case.name)}
        task = await client.submit(case.task, files=case.files, context=self._context, labels=labels)
        try:
            result = await client.result(task)
        except asyncio.CancelledError:  # or the next run would pay for it
            with contextlib.suppress(Exception):
                await client.cancel(task)
            raise
        seconds = round(time.monotonic() - began, 3)
        tree = await client.tree(task) if self._role or case.workers else Tree(task)
        result = own_result(tree, result) if self._role else result
        wrong = problems(case, result, {node.role for node in tree.root.walk()})
        return Verdict(case.name, not wrong, wrong, task, result.answer, result.usage, seconds)


def _rivals(paths: list[Path] | list[None], models: list[str], base_url: str) -> "list[tuple[str, Team]]":
    from hubspoke.teamfile import find_team

    return [
        (f"{path if len(paths) > 1 else ''} {model}".strip(), find_team(path, model, base_url))
        for path, model in itertools.product(paths, models)
    ]


def _answerable(cases: "list[Case]", teams: "list[Team]", role: str) -> "list[Case]":
    """A role alone is not asked what needs its peers."""
    from hubspoke.alone import subtree

    known = {name: None for team in teams for name in team.roles}
    for case in cases if teams else ():
        for worker in set(case.workers) - set(known):
            raise ConfigError(f"The case {one_line(case.name)!r} expects {worker}. The roles are: {', '.join(known)}.")
    if not role:
        return cases
    within = {worker.name for team in teams for worker in subtree(team, role)}
    if not (kept := [case for case in cases if within.issuperset(case.workers)]):
        raise ConfigError(f"Every case expects workers other than {role}. Leave out --role, or change `workers`.")
    if len(kept) < len(cases):
        warn(f"note: left out {len(cases) - len(kept)} case(s) that expect workers other than {role}.")
    return kept


def _print_scores(scores: "list[Score]") -> None:
    table = [["", *(score.name for score in scores)]]
    for verdicts in zip(*(score.cases for score in scores), strict=True):
        table.append([one_line(verdicts[0].name, 60), *("pass" if one.passed else "FAIL" for one in verdicts)])
    totals = [
        [
            f"{score.passed}/{score.total} ({score.passed * 100 // score.total}%)",
            f"{score.usage.model_calls:,}",
            f"{'~' * score.usage.estimated}{score.usage.tokens:,}",
            cost(score.usage) or "unknown",
            duration(score.seconds),
        ]
        for score in scores
    ]
    labels = "passed", "model calls", "tokens", "cost", "time"
    say_table([*table, [""] * len(table[0]), *map(list, zip(labels, *totals, strict=True))])
    for score in scores:
        for failed in (verdict for verdict in score.cases if not verdict.passed):
            say(f"\n{one_line(failed.name, 60)} ({score.name}, task {failed.task}): {'; '.join(failed.problems)}")
            if failed.answer:
                say(f"  answer: {one_line(failed.answer, 200)}")


COMMANDS: Commands = [eval_]
