"""Any process may be killed: the task goes on, and nothing that was stored is done again."""

import asyncio
import signal
from collections import Counter

import pytest

from mock_model import Gate, call, echo
from stage import eventually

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

def draft(ctx: Context) -> str:
    (ctx.folder / "draft.txt").write_text("kept")
    return "written"

def reread(ctx: Context) -> str:
    return (ctx.folder / "draft.txt").read_text()
"""


def set_up(stage):
    stage.write("mytools.py", TOOLS)
    tools = [f"mytools:{name}" for name in ("look", "pay", "draft", "reread")]
    stage.team({"clerk": {"tools": tools, "repeatable": ["look"]}, "other": {}})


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
