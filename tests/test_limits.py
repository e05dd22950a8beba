"""Each limit in docs/reliability.md: up to it things work, and past it the refusal is clear and nothing is lost."""

import itertools
import os
import shutil

import psutil
import pytest

from hubspoke.checks import MAX_DEPTH, check_team
from hubspoke.home import Home
from hubspoke.launch.configuration import configure_for_readers
from hubspoke.submission import MAX_FILES, MAX_INSTRUCTION_CHARS
from hubspoke.team import Team
from hubspoke_agents.roles import Worker
from hubspoke_agents.rules import MAX_CALLS
from hubspoke_bus import intake
from hubspoke_bus.errors import ConfigError, Unavailable
from hubspoke_bus.store import MAX_FILE_BYTES
from hubspoke_bus.subjects import ROOT, Address
from mock_model import Gate, call, echo
from stage import eventually

STORE_MB = 8


def set_up(stage):
    stage.team({"clerk": {}}, broker={"max_store_mb": STORE_MB})


@pytest.fixture
async def client(team, mock):
    mock.on("supervisor", call("clerk", instruction="help"), "answered")
    mock.on("clerk", "helped")
    async with team.connect() as client:
        yield client
    team.cli("prune", "--older-than", "0s", "--quick")


async def test_the_longest_task_is_done_and_a_longer_one_refused(client):
    text = "x" * MAX_INSTRUCTION_CHARS
    assert (await client.result(await client.submit(text))).status == "done"
    with pytest.raises(ConfigError, match="the limit is 2,000,000"):
        await client.submit(text + "x")


async def test_too_large_a_file_and_too_many_are_refused_unread(client, tmp_path):
    (sparse := tmp_path / "sparse.bin").touch()
    os.truncate(sparse, MAX_FILE_BYTES + 1)
    with pytest.raises(ConfigError, match="the limit is 268,435,456"):
        await client.submit("Read", files=[sparse])
    files = [(f"{number}.txt", b"text") for number in range(MAX_FILES + 1)]
    with pytest.raises(ConfigError, match="at most 200 files"):
        await client.submit("Read", files=files)
    assert (await client.result(await client.submit("Read", files=files[1:]))).status == "done"


async def test_too_wide_a_fan_out_is_sent_back_and_the_widest_is_done(mock, client):
    parts = [call("clerk", instruction=f"part {number}") for number in range(MAX_CALLS + 1)]
    mock.on("supervisor", parts, parts[1:], "answered")
    result = await client.result(await client.submit("Share it out"))
    assert "at most 100 calls" in mock.seen("supervisor")[1].results[0]
    assert (result.status, len(result.reports), len(mock.seen("clerk"))) == ("done", MAX_CALLS, MAX_CALLS)


def test_a_team_may_be_32_levels_deep():
    def chain(depth):
        leads = [Worker(f"level{n}", "Leads", workers=[f"level{n + 1}"]) for n in range(1, depth)]
        return Team(workers=[*leads, Worker(f"level{depth}", "Works")])

    check_team(chain(MAX_DEPTH))
    with pytest.raises(ConfigError, match="more than 32 levels deep"):
        check_team(chain(MAX_DEPTH + 1))


async def test_past_the_open_tasks_a_new_one_is_refused_until_one_ends(team, mock, client, monkeypatch):
    monkeypatch.setattr(intake, "MAX_OPEN_TASKS", 3)
    mock.on("clerk", gate := Gate("helped"))
    tasks = [await client.submit("Wait", id=f"open{number}") for number in range(3)]
    async with team.connect() as another:
        for one in (client, another):
            with pytest.raises(Unavailable, match="3 tasks are open, and the limit is 3"):
                await one.submit("One too many")
    assert await client.submit("Wait", id="open0") == "open0"
    gate.open()
    assert {(await client.result(task)).status for task in tasks} == {"done"}
    assert (await client.result(await client.submit("Now there is room"))).status == "done"


async def test_a_nearly_full_store_refuses_new_tasks_and_finishes_running_ones(team, mock, client):
    mock.on("clerk", lambda request: gate if "wait" in request.task else "helped")
    mock.on("supervisor", lambda request: call("clerk", instruction=request.task[:10]), echo)
    gate, running = Gate("x" * 100_000), await client.submit("wait")
    with pytest.raises(Unavailable, match="Run `hubspoke prune`"):
        await client.submit("Too large", files=[("large.bin", bytes(STORE_MB << 20))])
    accepted = []
    with pytest.raises(Unavailable, match="no room"):
        while True:
            accepted.append(await client.submit("fill " + "x" * 200_000))
            assert (await client.result(accepted[-1])).status == "done"
    assert len(accepted) > 30
    gate.open()
    assert (await client.result(running)).status == "done"
    assert set(team.json("prune", "--older-than", "0s", "--quick")) == {running, *accepted}
    assert (await client.result(await client.submit("fill " + "x" * 200_000))).status == "done"


async def test_in_a_store_that_is_full_to_the_brim_running_tasks_wait_for_a_prune(team, mock, client):
    """Another NATS client is not held back early."""
    old = await client.submit("x" * 200_000)
    await client.result(old)
    mock.on("clerk", gate := Gate("helped"))
    running, admin = await client.submit("Wait"), await client.store("admin")
    await eventually(lambda: gate.reached)
    numbers = itertools.count()
    for size in (500_000, 50_000, 5000, 500, 50, 1):
        with pytest.raises(Unavailable, match="hubspoke prune"):
            while True:
                await admin.put(Address(ROOT, old).subject("input", f"x{next(numbers)}"), bytes(size))
    gate.open()
    await eventually(lambda: "Waiting for room" in (team.folder / "process-0.log").read_text())
    assert "no room" in team.cli("submit", "One more", status=1).stderr
    assert team.json("prune", old) == [old]
    assert (await client.result(running)).status == "done"
    assert len(mock.seen("clerk")) == 2


async def test_a_nearly_full_disk_refuses_new_tasks(team, client, monkeypatch):
    monkeypatch.setattr(intake, "SPARE_DISK_BYTES", shutil.disk_usage(team.home).total)
    with pytest.raises(Unavailable, match=f"the disk of {team.home} is full"):
        await client.submit("One more")


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux")
async def test_a_task_goes_on_after_the_broker_could_not_write(team, mock, client):
    """A limit on file size fails a write as a full disk does, and ends with the broker."""
    mock.on("clerk", gate := Gate("x" * 400_000))
    running = await client.submit("Wait")
    await eventually(lambda: gate.reached)
    psutil.Process(Home(team.home).launcher().broker_pid).rlimit(psutil.RLIMIT_FSIZE, (300_000, 300_000))
    gate.open()
    await eventually(lambda: "The broker could not write" in (team.folder / "process-0.log").read_text())
    assert (await client.result(running)).status == "done"
    assert len(mock.seen("clerk")) == 1


def test_a_store_that_is_larger_than_the_free_space_still_has_room(tmp_path):
    (home := Home(tmp_path / "home")).create()
    (block := home.store / "jetstream/admin/streams/clerk/msgs/1.blk").parent.mkdir(parents=True)
    block.touch()
    os.truncate(block, size := 2 * shutil.disk_usage(tmp_path).free)
    assert configure_for_readers(home).server["jetstream"]["max_file_store"] > size
    block.unlink()
