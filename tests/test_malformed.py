"""Whatever is on the bus, it gets a failed report if one can be addressed, stops nobody and does not come back."""

import json
import socket
from urllib.parse import urlsplit

import pytest

from hubspoke.home import Home
from hubspoke_bus.backlog import Backlog, backlog
from hubspoke_bus.messages import VERSION
from hubspoke_bus.subjects import ROOT, Address
from mock_model import Gate, call, echo
from stage import eventually

GOOD = b'{"instruction": "Do the task"}'
LOST_FILE = {"sha256": "0" * 64, "size": 5, "name": "lost.txt"}


def set_up(stage):
    stage.team({"clerk": {}})


@pytest.fixture(autouse=True)
async def client(team, mock):
    """It listens throughout, and afterwards the same processes serve it a task and have nothing left to do."""
    mock.on("supervisor", call("clerk", instruction="help"), echo)
    mock.on("clerk", "helped")
    async with team.connect() as client:
        await client.result(await client.submit("Before"))
        yield client
        mock.on("supervisor", call("clerk", instruction="help"), echo)
        mock.on("clerk", "helped")
        assert (await client.result(await client.submit("After"))).status == "done"
        auditor = await client.store("auditor")

        async def settled():
            return [await backlog(auditor, role) for role in (ROOT, "clerk")] == [Backlog()] * 2

        await eventually(settled, 20)
        assert [summary async for summary in client.tasks()]
    assert "is restarted" not in (log := (team.folder / "process-0.log").read_text())
    assert "Traceback" not in log


def publish(team, user, subject, body, headers=b""):
    """By hand, since a client library would refuse much of this. Returns the broker's answer."""
    credentials = Home(team.home).credentials(user)
    login = {"user": user, "pass": credentials.password, "headers": True, "verbose": False}
    inbox, url = f"{credentials.inbox_prefix}.raw".encode(), urlsplit(credentials.url)
    sizes = b"%d %d" % (len(headers), len(headers + body)) if headers else b"%d" % len(body)
    with socket.create_connection((url.hostname, url.port), 20) as raw, raw.makefile("rb") as lines:
        raw.sendall(b"CONNECT %s\r\nSUB %s 1\r\n" % (json.dumps(login).encode(), inbox))
        raw.sendall(b"%s %s %s %s\r\n%s\r\n" % (b"HPUB" if headers else b"PUB", subject, inbox, sizes, headers + body))
        return next(line for line in lines if line.startswith((b"{", b"-ERR")))


def submit(team, task, body=GOOD, headers=b""):
    answer = publish(team, "client", b"hubspoke.supervisor.assign." + task, body, headers)
    assert b"error" not in answer and b"-ERR" not in answer


async def report_of(client, address):
    store = await client.store("auditor")
    return await eventually(lambda: store.read(address, "report"), 20)


BODIES = {
    "empty": (b"", "malformed"),
    "cut": (b'{"instruction": "Do', "malformed"),
    "bytes": (b'{"instruction": "\xff\xfe"}', "malformed"),
    "list": (b"[1, 2]", "Expected `object`"),
    "number": (b'{"instruction": 5}', "instruction"),
    "blank": (b'{"instruction": " "}', "instruction"),
    "deep": (b'{"instruction": "x", "context": {"a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}}", "malformed"),
    "report": (b'{"type": "report", "status": "done"}', "expected Assignment"),
    "newer": (b'{"instruction": "x", "version": %d}' % (VERSION + 1), "Upgrade Hubspoke"),
    "chunkless": (json.dumps({"type": "large", "blob": {"sha256": "0" * 64, "size": 9}}).encode(), "is missing"),
    "vast": (json.dumps({"type": "large", "blob": {"sha256": "0" * 64, "size": 10**15}}).encode(), "over the limit"),
    "late": (b'{"instruction": "x", "allowance": {"seconds": -1}}', "timed out"),
}


async def test_a_malformed_task_gets_a_failed_report(team, client):
    for task, (body, reason) in BODIES.items():
        submit(team, task.encode(), body)
        report = await report_of(client, Address(ROOT, task))
        assert (task, report.status, reason in report.reason) == (task, "failed", True), report.reason
        assert (await client.result(task)).status == "failed"


HEADERS = [
    b"NATS/1.0\r\nStatus: 404\r\n\r\n",
    b"NATS/1.0 408 Request Timeout\r\n\r\n",
    b"NATS/1.0 100 Idle Heartbeat\r\n\r\n",
    b"NATS/1.0 \xff\xff\xff \xfe\r\n\r\n",
    b"NATS/1.0\r\n\xff: \xfe\r\nNats-Stream: other\r\n\r\n",
]


async def test_odd_headers_hide_no_task(team, client):
    for number, headers in enumerate(HEADERS):
        submit(team, b"headers%d" % number, headers=headers)
        report = await report_of(client, Address(ROOT, f"headers{number}"))
        assert report.status == "done", (headers, report.reason)
    submit(team, b"stub", headers=b"N")  # the broker takes it for a part of the body
    assert (await report_of(client, Address(ROOT, "stub"))).status == "failed"


@pytest.mark.parametrize("task", ["x" * 65, "x" * 900, "é", "a\x1bb"], ids=["long", "longer", "accent", "escape"])
async def test_a_bad_task_id_gets_a_failed_report(team, client, task):
    submit(team, task.encode())
    assert "a task id must match" in (await report_of(client, Address(ROOT, task))).reason


@pytest.mark.parametrize("task", [b"x" * 3900, b"\xff\xfe", b"*", b">"], ids=["vast", "bytes", "star", "rest"])
async def test_a_task_that_cannot_be_answered_is_dropped(team, mock, client, task):
    publish(team, "client", b"hubspoke.supervisor.assign." + task, GOOD)
    await client.result(await client.submit("Next"))
    assert not any("Do the task" in request.task for request in mock.requests)


async def test_an_input_with_a_missing_chunk_fails_the_task(team, mock, client):
    mock.on("supervisor", call("clerk", instruction="read", inputs=["lost.txt"]), echo)
    submit(
        team, b"lost", json.dumps({"instruction": "x", "inputs": [{"id": "lost.txt", "files": [LOST_FILE]}]}).encode()
    )
    report = await report_of(client, Address(ROOT, "lost"))
    assert (report.status, "is missing" in report.reason) == ("failed", True)


async def test_a_malformed_assignment_to_a_worker_gets_a_failed_report(team, client):
    publish(team, ROOT, b"hubspoke.clerk.assign.stray.0-0", b"{")
    assert (await report_of(client, Address("clerk", "stray", "0-0"))).status == "failed"
    publish(team, ROOT, b"hubspoke.clerk.assign.stray.no.path", GOOD)


@pytest.mark.parametrize(
    ("task", "body", "reason"),
    [
        ("garbled", b"{", "clerk sent a malformed"),
        ("mistyped", GOOD, "expected Report"),
        ("fileless", json.dumps({"type": "report", "status": "done", "files": [LOST_FILE]}).encode(), "is missing"),
    ],
    ids=["garbled", "mistyped", "fileless"],
)
async def test_a_malformed_report_is_a_failure_that_the_boss_hears_of(team, mock, client, task, body, reason):
    mock.on("clerk", gate := Gate("too late"))
    await client.submit("Do the task", id=task)
    await eventually(lambda: gate.reached)
    for subject in (b"step.%s.\xff", b"approval.%s.0-0.c0", b"approval.%s.0-0.\xff", b"report.%s.0-0"):
        publish(team, "clerk", b"hubspoke.clerk." + subject % task.encode(), body)
    result = await client.result(task)
    gate.open()
    assert (result.status != "done", reason in result.reason) == (True, True), result
    assert result.usage.model_calls
    team.cli("show", task)


async def test_the_commands_read_and_prune_all_of_it(team, client):
    submit(team, b"\xfd")
    submit(team, b"broken", b"{")
    await report_of(client, Address(ROOT, "broken"))
    for command in (["tasks", "--limit", 0], ["tap", "--history", "--no-follow"], ["approvals"], ["show", "broken"]):
        team.cli(*command)
    team.cli("prune", "--older-than", "0s")
    assert team.json("tasks") == []
