"""`prune` removes all of a finished task, and nothing of any other."""

import asyncio
import itertools
import secrets
from datetime import timedelta

import pytest

from hubspoke import prune
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Tombstone
from hubspoke_bus.store import Store, shelf
from hubspoke_bus.subjects import ROOT, Address
from hubspoke_bus.tap import Tap
from mock_model import Gate, call, echo
from stage import eventually


def set_up(stage):
    stage.team({"lead": {"workers": ["clerk"]}, "clerk": {"tools": ["write_file"]}})


@pytest.fixture
async def client(team, mock):
    """Each role passes the task's text on, so that it lies in every stream."""
    for boss, below in (("supervisor", "lead"), ("lead", "clerk")):
        mock.on(boss, lambda request, below=below: call(below, instruction=request.task), echo)
    mock.on("clerk", lambda request: call("write_file", path="copy.txt", content=request.task), "written")
    async with team.connect() as client:
        yield client


async def finished(client, text="Do the task", **options):
    result = await client.result(await client.submit(text, **options))
    assert result.status == "done"
    return result.task


async def stored(client, task):
    return [record.message async for record in Tap(await client.store("auditor"), task).read()]


def files_with(team, text):
    return [path for path in team.home.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


async def test_a_pruned_task_leaves_a_tombstone_and_no_byte_of_its_text(team, client):
    secret = secrets.token_hex(8)
    task = await finished(client, secret, id="job", files=[("large.bin", bytes(700_000))], labels={"who": secret})
    other = await finished(client, id="job-2")
    kept = await stored(client, other)
    assert len(files_with(team, secret)) >= 3
    assert team.cli("prune", task).stdout == "job\n"
    assert (await stored(client, task), files_with(team, secret)) == ([Tombstone()], [])
    assert await stored(client, other) == kept
    assert task not in [summary.task async for summary in client.tasks()]
    for again in (client.submit(secret, id=task), client.result(task), client.tree(task)):
        with pytest.raises(ConfigError, match="was pruned"):
            await again
    assert team.json("prune", task) == []


async def test_a_task_must_meet_every_condition(team, client):
    old = await finished(client, labels={"customer": "7", "kind": "a"})
    await finished(client, labels={"customer": "8", "kind": "a"})
    assert team.json("prune", "--label", "customer=7", "--older-than", "1h") == []
    assert team.json("prune", "--label", "customer=7", "--dry-run") == [old]
    assert team.json("prune", "--label", "customer=7", "--label", "kind=a", "--older-than", "0s", "--quick") == [old]
    assert await stored(client, old) == [Tombstone()]


async def test_an_unfinished_task_is_left_alone(team, mock, client):
    done = await finished(client)
    mock.on("clerk", gate := Gate("written"))
    task = await client.submit("Do the task")
    await eventually(lambda: gate.reached)
    assert "has not finished" in team.cli("prune", done, task, status=2).stderr
    pruned = team.json("prune", "--older-than", "0s")
    assert (done in pruned, task in pruned) == (True, False)
    gate.open()
    assert (await client.result(task)).status == "done"
    assert len([record async for record in Tap(await client.store("auditor"), kind="setup").read()]) == 3


async def test_a_prune_that_is_cut_off_at_any_request_is_finished_by_the_next(client):
    admin = await client.store("admin")

    class Doomed(Store):
        def __init__(self, requests):
            super().__init__(admin.connection)
            self.left = requests

        async def erase(self, *arguments):
            await self.count(super().erase(*arguments))

        async def put(self, *arguments):
            await self.count(super().put(*arguments))

        async def count(self, request):
            await request
            self.left -= 1
            if not self.left:
                raise InterruptedError

    for requests in itertools.count(1):
        labels = {"round": str(requests)}
        task, doomed = await finished(client, labels=labels), Doomed(requests)
        try:
            await prune.erase(doomed, await prune.choose(admin, labels=labels), overwrite=False)
        except InterruptedError:
            await prune.erase(admin, await prune.choose(admin, labels=labels), overwrite=False)
        assert await stored(client, task) == [Tombstone()]
        if doomed.left:
            break
    assert requests > 10


async def test_what_others_may_still_write_to_waits_until_it_is_quiet(client, monkeypatch):
    admin, task = await client.store("admin"), await finished(client)
    await admin.write_file(shelf(Address(ROOT, "unsent"), "assign"), "orphan.txt", b"its client died")
    await admin.write(Address("clerk", task, "9-9"), "assign", Tombstone())  # as if it were still winding up
    assert not {task, "unsent"} & (await prune.choose(admin)).keys()
    monkeypatch.setattr(prune, "QUIET", timedelta())
    await prune.erase(admin, await prune.choose(admin, [task, "unsent"]))
    assert await asyncio.gather(stored(client, task), stored(client, "unsent")) == [[Tombstone()], []]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [([], "Say which"), (["--older-than", "30"], "such as 30d"), (["*"], "no task id"), (["nope"], "no task nope")],
)
def test_a_doubtful_choice_is_refused(team, arguments, error):
    assert error in team.cli("prune", *arguments, status=2).stderr


def test_only_the_admin_may_prune(team):
    remote = {"HUBSPOKE_CREDENTIALS": str(team.home / "credentials/client.json")}
    assert "admin's credentials" in team.cli("prune", "--older-than", "0s", env=remote, status=1).stderr
