"""Approving, cancelling and watching, at any depth and across restarts."""

import asyncio
import contextlib
import json
import os
import pty
import select
import signal
import subprocess

import pytest

from hubspoke.home import Home
from hubspoke.wording import how_to_decide
from hubspoke_bus.errors import ConfigError, Denied
from hubspoke_bus.messages import Approval, Decision
from hubspoke_bus.subjects import Address, decision_slot
from hubspoke_bus.tap import LiveText, Record
from mock_model import Gate, call, echo
from stage import COMMAND, eventually, is_running, wait_for

TOOLS = """
from hubspoke import Context

def refund(ctx: Context, amount: int) -> str:
    with open(f"{ctx.task}.ledger", "a") as file:
        file.write(f"{ctx['customer']} {amount}\\n")
    return "refunded"
"""


def set_up(stage):
    stage.write("mytools.py", TOOLS)
    stage.team(
        {
            "desk": {"workers": ["clerk", "helper"], "timeout_seconds": 600},
            "clerk": {"tools": ["mytools:refund"], "approve": ["refund"], "concurrency": 1},
            "helper": {},
        }
    )


def script_refund(mock):
    mock.on("supervisor", call("desk", instruction="refund"), call("finish", forward="desk-1"))
    mock.on("desk", call("clerk", instruction="refund"), call("finish", forward="clerk-1"))
    mock.on("clerk", call("refund", amount=40), echo)


async def request_of(client, task):
    async def pending():
        return [request for request in await client.approvals() if request.task == task]

    return (await eventually(pending))[0]


async def test_an_approval_two_levels_down_outlives_every_process_and_runs_once(stage, mock):
    set_up(stage)
    script_refund(mock)
    launcher = stage.up()
    task = stage.cli("submit", "Refund it", "--context", "customer=42").stdout.strip()
    (request,) = wait_for(lambda: stage.json("approvals"))
    assert (request["task"], request["role"], request["tool"]) == (task, "clerk", "refund")
    assert (request["arguments"], request["context"]) == ({"amount": 40}, {"customer": "42"})
    assert [listed["status"] for listed in stage.json("tasks")] == ["waiting"]
    launcher.kill()
    launcher.wait()
    assert stage.json("approve", request["id"], "--note", "fine", "--by", "finance")["approved"]
    assert not (stage.folder / f"{task}.ledger").exists()
    stage.up()
    assert stage.cli("result", task, "--wait").stdout == "refunded\n"
    assert (stage.folder / f"{task}.ledger").read_text() == "42 40\n"
    assert "refund approved by finance. fine" in stage.cli("show", task).stdout
    assert "42" not in json.dumps([request.messages for request in mock.requests])
    assert "no longer waits" in stage.cli("deny", request["id"], status=2).stderr


async def test_waiting_for_a_person_is_not_counted_as_time(stage, mock):
    set_up(stage)
    team_file = stage.folder / "team.toml"
    team_file.write_text(team_file.read_text().replace("= 600", "= 4"))
    script_refund(mock)
    stage.up()
    async with stage.connect() as client:
        waiting = await client.submit("Refund it", context={"customer": 1})
        request = await request_of(client, waiting)
        mock.on("clerk", Gate())  # a later task with the same limit, which tells us when that limit has passed
        assert "timed out" in (await client.result(await client.submit("Hang"))).reports[0].reason
        script_refund(mock)
        await client.approve(request.id)
        assert (await client.result(waiting)).status == "done"


async def test_a_denial_reaches_the_model_and_other_work_goes_on_meanwhile(team, mock):
    script_refund(mock)
    async with team.connect() as client:
        tasks = [await client.submit("Refund it", context={"customer": number}) for number in (1, 2)]
        first, second = [await request_of(client, task) for task in tasks]
        await client.approve(second.id)
        assert (await client.result(tasks[1])).answer == "refunded"
        await client.deny(first.id, "over the limit")
        assert "denied this call. over the limit" in (await client.result(tasks[0])).answer
        with pytest.raises(ConfigError, match="no approval"):
            await client.approve("nothing.>")
    assert not (team.folder / f"{tasks[0]}.ledger").exists()


async def test_only_the_approver_decides_and_only_about_the_call_that_was_shown(team, mock):
    script_refund(mock)
    async with team.connect() as client:
        task = await client.submit("Refund it", context={"customer": 1})
        request = await request_of(client, task)
        credentials = team.write("client.json", team.cli("credentials", "client", "--json").stdout)
        refusal = team.cli("approve", request.id, env={"HUBSPOKE_CREDENTIALS": str(credentials)}, status=1)
        assert "client credentials may not" in refusal.stderr
        other = (
            Address("supervisor", task),
            "control",
            Decision(True, "refund", {"amount": 4}, "someone"),
            decision_slot(request.id),
        )
        with pytest.raises(Denied):
            await (await client.store("auditor")).write(*other)
        await (await client.store("approver")).write(*other)
        assert "about another call" in (await client.result(task)).answer
    assert not (team.folder / f"{task}.ledger").exists()


async def test_cancelling_a_task_withdraws_its_request(team, mock):
    script_refund(mock)
    async with team.connect() as client:
        task = await client.submit("Refund it", context={"customer": 1})
        request = await request_of(client, task)
        assert await client.cancel(task)
        assert (await client.result(task)).status == "cancelled"
        assert request not in await client.approvals()
        assert not await client.cancel(task)


@contextlib.contextmanager
def terminal(stage, *arguments):
    ours, theirs = pty.openpty()
    env = stage.env | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen(
        [COMMAND, *arguments], cwd=stage.folder, env=env, stdin=theirs, stdout=theirs, stderr=theirs
    )
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text.encode() in screen

    try:
        yield process, shows, lambda text: os.write(ours, text.encode())
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_run_on_a_terminal_draws_a_tree_asks_inline_and_shows_control_codes_harmlessly(team, mock):
    script_refund(mock)
    mock.on("clerk", call("refund", amount=40), "paid \x1b]0;owned\x07 [/tmp/x]")
    with terminal(team, "run", "Refund it", "--context", "customer=7") as (process, shows, type_in):
        wait_for(lambda: shows("Approve? [y/N]"))
        assert shows('arguments: {"amount":40}')
        type_in("y looks right\n")
        wait_for(lambda: shows("done: 6 model calls"))
        assert process.wait() == 0
        assert shows("└── ")
        assert shows("paid \\x1b]0;owned\\x07 [/tmp/x]")
        assert not shows("\x1b]0;")


def test_run_in_a_pipe_says_how_to_decide_and_ctrl_c_cancels(team, mock):
    script_refund(mock)
    process = team.start("run", "Refund it", "--context", "customer=7", "--json", ready=False)
    wait_for(lambda: "Decide with: hubspoke approve" in process.log.read_text())
    process.send_signal(signal.SIGINT)
    assert json.loads(process.stdout.read())["status"] == "cancelled"
    assert process.wait() == 1


async def test_cancel_reaches_the_whole_tree_and_keeps_what_was_finished(stage, mock):
    sleeper = "import os, time\nopen('{}', 'w').write(str(os.getpid()))\ntime.sleep(600)"
    coder = {"tools": ["run_python"], "sandbox": "none"}
    stage.team({"lead": {"workers": ["thinker", "coder"]}, "thinker": {}, "coder": coder, "offline": {}, "quick": {}})
    mock.on("supervisor", [call(role, instruction="go") for role in ("quick", "lead", "offline")])
    mock.on("lead", [call("thinker", instruction="think"), call("coder", instruction="sleep")])
    mock.on("quick", "finished in time")
    mock.on("thinker", thinking := Gate())
    mock.on("coder", call("run_python", code=sleeper.format(pid_file := stage.folder / "pid")))
    stage.start("broker")
    for process in [
        stage.start("serve", role, ready=False) for role in ("supervisor", "lead", "thinker", "coder", "quick")
    ]:
        assert process.stdout.readline().startswith("ready")
    task = stage.cli("submit", "Work").stdout.strip()
    wait_for(lambda: thinking.reached and pid_file.exists() and pid_file.read_text())
    wait_for(lambda: "finished in time" in stage.cli("show", task).stdout)
    assert stage.json("cancel", task) == {"task": task, "cancelled": True}
    result = stage.json("result", task, "--wait", status=1)
    assert (result["status"], result["answer"]) == ("cancelled", "quick-1: finished in time")
    assert result["usage"]["model_calls"] == 4
    wait_for(lambda: mock.seen("thinker")[0].dropped and not is_running(pid_file.read_text()))
    stage.start("serve", "offline")
    wait_for(lambda: stage.cli("tap", "--role", "offline", "--kind", "report", "--history", "--no-follow").stdout)
    assert not mock.seen("offline")


async def test_a_late_watcher_that_drops_misses_and_doubles_nothing(team, mock):
    first, second = Gate("one"), Gate("two")
    mock.on("supervisor", call("desk", instruction="work"), "The final answer, written at length")
    mock.on("desk", [call("helper", instruction="help"), call("clerk", instruction="work")], echo)
    mock.on("helper", first)
    mock.on("clerk", second)
    async with team.connect() as client:
        task, events = await client.submit("Work"), []
        await eventually(lambda: first.reached and second.reached)

        async def watch():
            async for event in client.events(task):
                events.append(event)

        watching = asyncio.create_task(watch())
        await eventually(lambda: sum(event.kind == "control" for event in events) == 4)
        team.kill("broker")
        first.open()
        await eventually(lambda: any(event.address.role == "helper" and event.kind == "report" for event in events))
        second.open()
        await watching
    stored = team.cli("tap", "--task", task, "--history", "--no-follow", "--json").stdout.splitlines()
    records = [event for event in events if isinstance(event, Record)]
    assert sorted(record.subject for record in records) == sorted(json.loads(line)["subject"] for line in stored)
    assert {record.address for record in records} >= {("clerk", task, "0-0_0-1"), ("desk", task, "0-0")}
    pieces = [event.message.text for event in events if isinstance(event, LiveText) and event.message.final]
    assert len(pieces) > 1
    assert "".join(pieces) == records[-1].message.output == "The final answer, written at length"


async def test_no_header_hides_a_message_from_the_tap_or_moves_it_to_another_role(team, mock):
    import nats

    follower = team.start("tap", "--task", "sly", "--history", "--json", ready=False)
    clerk = team.json("credentials", "clerk")
    connection = await nats.connect(clerk.pop("url"), **clerk)
    disguises = [
        {"Status": "404"},
        {"Nats-Stream": "helper", "Nats-Sequence": "1", "Nats-Subject": "hubspoke.helper.step.x"},
    ]
    for number, headers in enumerate(disguises):
        await connection.request(f"hubspoke.clerk.step.sly.0-0.t{number}", b"\x1b[2Jnot JSON", 10, headers=headers)
    await connection.close()
    lines = [json.loads(follower.stdout.readline()) for _ in disguises]
    assert [(line["role"], line["kind"], line["message"]) for line in lines] == [
        ("clerk", "step", "\x1b[2Jnot JSON")
    ] * 2
    assert "\x1b" not in team.cli("tap", "--task", "sly", "--history", "--no-follow").stdout
    assert "clerk" in team.cli("tap", "--role", "clark", "--no-follow", status=2).stderr


def test_the_command_to_decide_names_a_home_that_is_not_the_usual_one(tmp_path):
    request = Approval(id="t.0", task="t", role="clerk", tool="refund", arguments={})
    assert "Decide with: hubspoke approve t.0" in how_to_decide(request, Home())
    assert f"HUBSPOKE_HOME='{tmp_path}/a b' hubspoke deny t.0" in how_to_decide(request, Home(tmp_path / "a b"))
