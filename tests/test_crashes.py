"""Any process may be killed: the task goes on, and nothing that was stored is done again."""

import asyncio
import contextlib
import os
import signal
from collections import Counter

import pytest

from hubspoke_bus.messages import Outcome
from hubspoke_bus.subjects import Address
from mock_model import Gate, call, echo
from stage import eventually

TAKEOVER = 1.5
TOOLS = """
import os, pathlib, time
from hubspoke import Context

def look(what: str) -> str:
    with open(f"{what}.looked", "a") as file:
        file.write("looked\\n")
    return "Paris"

def pay(ctx: Context, ledger: str) -> str:
    with open(ledger, "a") as file:
        file.write(ctx.idempotency_key + "\\n")
    while not pathlib.Path(f"{ledger}.go").exists():
        time.sleep(0.02)
    return "paid"

def crash() -> str:
    os._exit(1)

def draft(ctx: Context) -> str:
    (ctx.folder / "draft.txt").write_text("kept")
    return "written"

def reread(ctx: Context) -> str:
    return (ctx.folder / "draft.txt").read_text()
"""


def set_up(stage):
    stage.write("mytools.py", TOOLS)
    tools = [f"mytools:{name}" for name in ("look", "pay", "draft", "reread", "crash")]
    clerk = {"tools": tools, "repeatable": ["look", "crash"]}
    stage.team({"clerk": clerk, "other": {}, "twin": {"tools": tools, "replicas": 2}}, takeover_seconds=TAKEOVER)


def answered(mock):
    return Counter((request.model, request.task, request.turn) for request in mock.requests if request.answered)


@pytest.mark.parametrize("victim", ["clerk", "supervisor", "broker"])
async def test_a_kill_in_mid_task_repeats_no_stored_call(team, mock, victim):
    gate = Gate(echo)
    mock.on("supervisor", [call("clerk", instruction="look"), call("other", instruction="help")], echo)
    mock.on("clerk", call("look", what=victim), gate)
    mock.on("other", "helped")
    running = asyncio.create_task(team.run())
    await eventually(lambda: gate.reached)
    async with team.connect() as client:
        task = (await anext(client.tasks())).task

        async def other_reported():
            return any(node.role == "other" and node.report for node in (await client.tree(task)).root.walk())

        await eventually(other_reported)
    team.kill(victim)
    if victim == "clerk":
        await eventually(lambda: gate.reached == 2)
    gate.open()
    result = await running
    assert (result.status, "Paris" in result.answer, "helped" in result.answer) == ("done", True, True)
    assert set(answered(mock).values()) == {1}
    assert result.usage.model_calls == 5
    assert (team.folder / f"{victim}.looked").read_text() == "looked\n"


async def test_an_interrupted_side_effect_is_not_run_again(team, mock):
    mock.on("supervisor", call("clerk", instruction="pay"), call("finish", forward="clerk-1"))
    mock.on("clerk", call("pay", ledger="ledger"), echo)
    running = asyncio.create_task(team.run(id="payment"))
    ledger = team.folder / "ledger"
    await eventually(lambda: ledger.exists() and ledger.read_text())
    team.kill("clerk")
    result = await running
    assert (result.status, result.cause) == ("partial", "outcome_unknown")
    assert "outcome is unknown" in result.answer
    assert ledger.read_text() == "payment.0-0_0-0\n"


async def test_files_come_back_after_a_takeover(team, mock):
    gate = Gate(call("reread"))
    mock.on("supervisor", call("clerk", instruction="write"), call("finish", forward="clerk-1"))
    mock.on("clerk", call("draft"), gate, echo)
    running = asyncio.create_task(team.run())
    await eventually(lambda: gate.reached)
    team.kill("clerk")
    await eventually(lambda: gate.reached == 2)
    gate.open()
    result = await running
    assert (result.answer, [file.name for file in result.files]) == ("kept", ["draft.txt"])


async def test_a_terminated_replica_stores_its_call_in_flight_and_hands_on(team, mock):
    gate = Gate(call("look", what="drain"))
    mock.on("supervisor", call("clerk", instruction="look"), echo)
    mock.on("clerk", gate, echo)
    running = asyncio.create_task(team.run())
    await eventually(lambda: gate.reached)
    team.kill("clerk", signal.SIGTERM)
    gate.open()
    assert (await running).status == "done"
    assert [request.turn for request in mock.seen("clerk")] == [0, 1]


@contextlib.asynccontextmanager
async def paying(team, mock, task):
    """One of two replicas is inside a blocking tool with a side effect, until `<task>.go` exists."""
    mock.on("supervisor", call("twin", instruction="pay"), call("finish", forward="twin-1"))
    mock.on("twin", call("pay", ledger=task), echo)
    ledger = team.folder / task
    async with team.connect() as client:
        await client.submit("Pay", id=task)
        await eventually(lambda: ledger.exists() and ledger.read_text())
        yield client
    assert ledger.read_text() == f"{task}.0-0_0-0\n"
    assert [request.turn for request in mock.seen("twin")] == [0, 1]


async def holders(client):
    return [replica.pid for replica in await client.replicas() if replica.role == "twin" and replica.assignments]


@contextlib.asynccontextmanager
async def holder_paused(team, client, task):
    """Afterwards it wakes, its tool returns, and it lets go of the assignment."""
    (pid,) = await eventually(lambda: holders(client))
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        team.write(f"{task}.go", "")
        os.kill(pid, signal.SIGCONT)

    async def let_go():
        return any(replica.pid == pid and not replica.assignments for replica in await client.replicas())

    await eventually(let_go)


async def test_a_slow_blocking_tool_is_not_taken_for_a_dead_one(team, mock):
    async with paying(team, mock, "slow") as client:
        await asyncio.sleep(2.5 * TAKEOVER)  # the slowness itself
        team.write("slow.go", "")
        assert (await client.result("slow")).answer == "paid"


async def test_a_replica_that_wakes_after_a_takeover_commits_nothing(team, mock):
    async with paying(team, mock, "stale") as client:
        store, twin = await client.store("auditor"), Address("twin", "stale", "0-0")
        async with holder_paused(team, client, "stale"):
            result, steps = await client.result("stale"), await store.read_slots(twin, "step")
        assert (result.status, result.cause) == ("partial", "outcome_unknown")
        assert await store.read_slots(twin, "step") == steps
        assert [step.unknown for step in steps.values() if isinstance(step, Outcome)] == [True]


async def test_a_replica_that_wakes_after_a_prune_does_not_start_again(team, mock):
    async with paying(team, mock, "gone") as client:
        async with holder_paused(team, client, "gone"):
            await client.result("gone")
            team.cli("prune", "gone")
        team.cli("prune", "gone")  # the one step that it had in flight
        assert team.cli("tap", "--task", "gone", "--history", "--no-follow").stdout.count("\n") == 1


async def test_a_reply_that_comes_after_the_successor_s_report_is_not_stored(team, mock):
    late = Gate(call("look", what="late"))
    mock.on("supervisor", call("twin", instruction="look"), call("finish", forward="twin-1"))
    mock.on("twin", lambda _: "from the successor" if late.reached else late)
    async with team.connect() as client:
        task = await client.submit("Look")
        await eventually(lambda: late.reached)
        async with holder_paused(team, client, task):
            late.open()
            result = await client.result(task)
        assert (result.answer, result.usage) == ("from the successor", (await client.tree(task)).root.usage)


async def test_a_reply_that_is_cancelled_while_it_is_being_stored_is_counted(team, mock):
    mock.on("supervisor", call("other", instruction="x" * 10_000_000))
    mock.on("other", Gate())
    async with team.connect() as client:
        task, store = await client.submit("Write at length"), await client.store("client")
        while not await anext(store.scan(f"hubspoke.supervisor.blob.{task}.>"), None):
            pass
        await client.cancel(task)
        result = await client.result(task)
    assert (result.status, result.usage.model_calls) == ("cancelled", 1)


async def test_a_task_outlives_kills_at_submission_and_in_fan_out_and_of_the_broker(team, mock):
    gate = Gate("helped")
    mock.on("supervisor", [call("other", instruction=f"part {n}") for n in range(3)], echo)
    mock.on("other", gate)
    async with team.connect() as client:
        (paused,) = team.pids("supervisor")
        os.kill(paused, signal.SIGSTOP)  # so that the kill surely comes before its first step
        task = await client.submit("Share it out")
        os.kill(paused, signal.SIGKILL)
        await eventually(lambda: gate.reached == 3)
        team.kill("supervisor")
        team.kill("broker")
        gate.open()
        result = await client.result(task)
    assert (result.status, result.answer.count("helped"), result.usage.model_calls) == ("done", 3, 5)
    assert len(mock.requests) == 5


async def test_an_assignment_that_kills_its_worker_fails_and_its_neighbour_does_not(team, mock):
    gate = Gate("unharmed")
    mock.on("supervisor", [call("clerk", instruction="poison"), call("clerk", instruction="food")], echo)
    mock.on("clerk", lambda request: call("crash") if "poison" in request.task else gate)
    running = asyncio.create_task(team.run())
    await eventually(lambda: (team.folder / "process-0.log").read_text().count("clerk ended (exit status 1)") >= 2)
    gate.open()
    poison, food = (await running).reports
    assert (poison.status, "died 5 times at the same step" in poison.reason) == ("failed", True)
    assert (food.status, food.output) == ("done", "unharmed")
