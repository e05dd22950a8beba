"""The launcher keeps a team alive, changes it, tells of its health, and leaves nothing behind."""

import asyncio
import json
import os
import shutil
import signal
import socket
import urllib.request

import psutil
import pytest

from hubspoke.home import Home
from hubspoke.launch.children import keep_alive
from hubspoke_bus.errors import HubspokeError
from mock_model import Gate, Http, call, echo
from stage import eventually, is_running, wait_for


@pytest.fixture
def small(stage, mock):
    stage.team({"clerk": {}})
    mock.on("supervisor", call("clerk", instruction="look"), echo)
    mock.on("clerk", "Paris")
    return stage


def launcher(stage):
    return json.loads((stage.home / "launcher.json").read_text())


def family(stage):
    parent = psutil.Process(launcher(stage)["pid"])
    return [process.pid for process in (parent, *parent.children(recursive=True))]


def all_end(pids):
    return wait_for(lambda: not any(map(is_running, pids)))


async def test_a_child_that_keeps_dying_is_restarted_ever_later_and_then_given_up(monkeypatch):
    pauses = []

    async def pause(seconds):
        pauses.append(seconds)

    class Doomed:
        name = "clerk"

        async def start(self):
            pass

        async def wait(self):
            return HubspokeError(f"crash {len(pauses) + 1}")

    monkeypatch.setattr(asyncio, "sleep", pause)
    with pytest.raises(HubspokeError, match=r"clerk keeps dying.*crash 16"):
        await keep_alive(Doomed(), lambda: None)
    assert pauses == sorted(pauses) and pauses[-1] > 10 * pauses[0]


def test_a_role_that_cannot_start_ends_the_run_with_its_last_error(stage):
    stage.write("doomed.py", "import os; os._exit(7)")
    stage.team({"clerk": {"tools": ["doomed:tool"]}})
    assert "given up. Its last error: exit status 7" in stage.cli("run", "Go", status=1).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_up(small, number):
    process = small.up()
    pids = family(small)
    process.send_signal(number)
    assert len(pids) >= 4 and all_end(pids)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_run(small, mock, number):
    mock.on("clerk", gate := Gate("Paris"))
    process = small.start("run", "Go", ready=False)
    wait_for(lambda: gate.reached)
    pids = family(small)
    process.send_signal(number)
    gate.open()
    assert len(pids) >= 4 and all_end(pids)


def test_a_command_that_meets_a_stopping_team_starts_its_own_broker(small, mock):
    mock.on("clerk", gate := Gate("Paris"))
    process = small.up()
    task = small.cli("submit", "Go").stdout.strip()
    wait_for(lambda: gate.reached)
    process.terminate()
    wait_for(lambda: not launcher(small)["ready"])
    reader = small.start("show", task, ready=False)
    wait_for(lambda: not Home(small.home).is_free("clients"))
    gate.open()
    assert ("Paris" in reader.stdout.read(), reader.wait()) == (True, 0), reader.log.read_text()


def test_two_runs_share_a_launcher_and_outlast_its_kill(small, mock):
    mock.on("clerk", gate := Gate("Paris"))
    runs = [small.start("run", text, ready=False) for text in ("One", "Two")]
    wait_for(lambda: gate.reached == 2)
    pids, broker = family(small), launcher(small)["broker_pid"]
    os.kill(broker, signal.SIGSTOP)  # slow to end, so it still has its port when the next launcher starts
    os.kill(pids[0], signal.SIGKILL)
    try:
        successor = wait_for(lambda: (pid := launcher(small)["pid"]) != pids[0] and psutil.Process(pid))
        wait_for(lambda: any(file.path.endswith("broker.lock") for file in successor.open_files()))
    finally:
        os.kill(broker, signal.SIGCONT)
    assert all_end(pids)
    gate.open()
    for run in runs:
        assert ("Paris" in run.stdout.read(), run.wait()) == (True, 0), run.log.read_text()
    assert all_end([launcher(small)["pid"], launcher(small)["broker_pid"]])


async def test_a_restored_backup_is_private_and_up_takes_over_from_its_reader(small):
    small.cli("run", "First")
    backup = shutil.make_archive(small.folder / "backup", "gztar", small.home)
    shutil.rmtree(small.home)
    small.home = small.folder / "restored"
    small.env["HUBSPOKE_HOME"] = str(small.home)
    shutil.unpack_archive(backup, small.home)
    reader = small.start("tap", "--history", "--json", ready=False)
    assert "First" in reader.stdout.readline()
    small.up()
    assert (await small.run("Second")).status == "done"
    assert any("Second" in line for line in reader.stdout)
    secret = [small.home, small.home / "keys.json", small.home / "nats.conf", *small.home.glob("credentials/*")]
    assert [path for path in secret if path.stat().st_mode & 0o077] == []


async def test_a_drained_supervisor_hands_on_without_waiting_for_the_takeover(small, mock):
    small.team({"clerk": {}}, takeover_seconds=600)
    mock.on("clerk", gate := Gate("Paris"))
    small.up()
    running = asyncio.create_task(small.run())
    await eventually(lambda: gate.reached)
    small.kill("supervisor", signal.SIGTERM)
    gate.open()
    assert "Paris" in (await running).answer
    assert [request.turn for request in mock.seen("supervisor")] == [0, 1]


async def test_a_running_team_is_changed_and_loses_no_task(small, mock):
    small.up()
    mock.on("clerk", gate := Gate("Paris"))
    running = asyncio.create_task(small.run(id="first"))
    await eventually(lambda: gate.reached)
    clerk = small.pids("clerk")

    small.team({"clerk": {}, "scribe": {"tools": ["absent:tool"]}})
    assert "runs on as it was" in small.cli("reload", status=2).stderr
    small.team({"clerk": {}, "scribe": {}}, {"replicas": 2})
    assert small.cli("reload").stdout == "added: scribe; changed: broker, supervisor\n"
    gate.open()
    assert "Paris" in (await running).answer
    assert (small.pids("clerk"), len(small.pids("supervisor")), len(mock.seen("clerk"))) == (clerk, 2, 1)


async def test_a_removed_role_gives_an_error_result_and_does_not_resume_when_it_returns(small, mock):
    clerk = {"tools": ["list_files"], "approve": ["list_files"]}
    small.team({"clerk": clerk})
    mock.on("clerk", call("list_files"), echo)
    small.up()
    running = asyncio.create_task(small.run(id="first"))
    async with small.connect() as client:
        await eventually(client.approvals)
        with socket.create_server(("127.0.0.1", 0)) as taken:  # this fails midway, and the old team comes back
            small.team({"scribe": {}}, broker={"listen": f"127.0.0.1:{taken.getsockname()[1]}"})
            assert "runs on as it was" in small.cli("reload", status=2).stderr
        assert small.pids("clerk")
        small.team({"scribe": {}})
        assert "removed: clerk" in small.cli("reload").stdout
        await running
        assert "clerk is no longer in this team" in mock.seen("supervisor")[1].results[0]
        assert "list_files" in small.cli("tap", "--history", "--no-follow", "--role", "clerk").stdout
        small.team({"clerk": clerk})
        small.cli("reload")

        async def its_report():
            return next(node.report for node in (await client.tree("first")).root.walk() if node.role == "clerk")

        assert (await eventually(its_report)).status == "cancelled"


async def test_health_and_metrics_follow_the_team(small, mock):
    small.team({"clerk": {"concurrency": 1}})
    process = small.up("--http", "127.0.0.1:0")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path):
        return opener.open(process.ready.split()[-1] + path).read().decode()

    assert get("/healthz") == get("/readyz") == "ok\n"
    mock.on("clerk", gate := Gate(Http(400, {"error": {"message": "no\x1b[2J"}})))
    tasks = [asyncio.create_task(small.run(id=name)) for name in ("one", "two")]
    await eventually(lambda: 'hubspoke_backlog{role="clerk"} 1.0' in get("/metrics"))
    assert 'hubspoke_oldest_waiting_seconds{role="clerk"} 0.0\n' not in get("/metrics")
    gate.open()
    await asyncio.gather(*tasks)
    assert 'hubspoke_model_errors_total{replica="0",role="clerk"} 2.0' in get("/metrics")
    tokens = 100 * len(mock.seen("supervisor"))
    assert f'hubspoke_input_tokens_total{{replica="0",role="supervisor"}} {tokens}.0' in get("/metrics")
    log = process.log.read_text()
    assert "clerk: task one" in log and "\x1b" not in log
    assert small.json("credentials", "clerk")["password"] not in log

    small.kill("clerk", signal.SIGSTOP)
    with pytest.raises(urllib.error.HTTPError, match="503"):
        get("/readyz")
