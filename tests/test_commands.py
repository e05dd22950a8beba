"""The command line, as a user meets it."""

import json
import socket
import sqlite3

import pytest

from mock_model import Gate, call, echo
from stage import wait_for


def set_up(stage):
    stage.team({"writer": {}})


def script_writer(mock, text="Dear reader"):
    mock.on("supervisor", call("writer", instruction="write"), call("finish", forward="writer-1"))
    mock.on("writer", text)


def test_the_demo_needs_no_key_and_its_figures_come_from_the_file(stage):
    first = stage.cli("demo")
    assert "scripted" in first.stderr.splitlines()[0]
    assert "West had the highest revenue: $76653" in first.stdout
    with (stage.folder / "hubspoke-demo/sales.csv").open("a") as sales:
        sales.write("2026-12-31,Polar,Sledge,1,999999\n")
    assert "Polar had the highest revenue: $999999" in stage.cli("demo").stdout
    assert [task["status"] for task in stage.json("tasks")] == ["done", "done"]
    assert stage.json("ps") == []


def test_the_demo_runs_on_a_named_model(stage, mock):
    mock.on(
        "real", lambda request: call("writer", instruction="go") if "writer" in request.tools else "real words", echo
    )
    done = stage.cli("demo", "--model", "real")
    assert "real words" in done.stdout
    assert "scripted" not in done.stderr


def test_run_answers_from_a_database_and_reading_works_afterwards(stage, mock):
    with sqlite3.connect(stage.folder / "shop.sqlite") as database:
        database.executescript("create table orders(total); insert into orders values (2), (40);")
    stage.team({"database": {"tools": ["list_tables", "run_sql"], "data": ["shop.sqlite"]}})
    mock.on("supervisor", call("database", instruction="sum the orders"), call("finish", forward="database-1"))
    mock.on("database", call("list_tables"), call("run_sql", sql="select sum(total) as total from orders"), echo)
    result = stage.json("run", "What is the total?", "--label", "team=sales")
    assert result["answer"].split() == ["total", "42"]
    assert result.keys() >= {"task", "status", "reason", "output", "citations", "files", "reports", "usage"}
    assert result["reports"][0].keys() >= {"id", "summary", "confidence", "next_step_suggestion", "task_complete"}
    assert (
        result["usage"].items()
        >= {"model_calls": 5, "input_tokens": 500, "output_tokens": 50, "cost_usd": None}.items()
    )
    assert stage.json("result", result["task"]) == result
    assert [task["labels"] for task in stage.json("tasks", "--label", "team=sales")] == [{"team": "sales"}]
    assert "database-1" in stage.cli("show", result["task"]).stdout
    lines = [json.loads(line) for line in stage.cli("tap", "--history", "--no-follow", "--json").stdout.splitlines()]
    assert [line["kind"] for line in lines if line["role"] == "database" and line["task"]] == [
        "assign",
        *["step"] * 4,
        "report",
    ]
    setups = {line["subject"].rpartition(".")[2]: line["message"] for line in lines if line["kind"] == "setup"}
    assert setups[lines[-1]["message"]["last_reply"]["setup"]]["model"].startswith("supervisor")


def test_submit_is_idempotent_and_a_reader_resumes_nothing(stage, mock):
    set_up(stage)
    script_writer(mock)
    for _ in range(2):
        assert stage.cli("submit", "Write", "--id", "letter").stdout == "letter\n"
    assert "another text" in stage.cli("submit", "Other", "--id", "letter", status=2).stderr
    assert "has not finished" in stage.cli("result", "letter", status=1).stderr
    assert not mock.requests
    waiting = stage.start("result", "letter", "--wait", ready=False)
    wait_for(lambda: "No team is running" in waiting.log.read_text())
    stage.up()
    assert (waiting.stdout.read(), waiting.wait()) == ("Dear reader\n", 0)


def test_run_uses_the_running_team_and_refuses_a_different_one(team, mock):
    script_writer(mock)
    assert team.cli("run", "Write").stdout == "Dear reader\n"
    assert sorted(replica["role"] for replica in team.json("ps")) == ["broker", "supervisor", "writer"]
    assert "different team" in team.cli("run", "Write", "--model", "other", status=2).stderr
    assert "already running" in team.cli("up", status=2).stderr


def test_the_demo_runs_beside_a_running_team(team):
    assert "West had the highest revenue" in team.cli("demo").stdout


def test_readers_leave_nothing_in_a_folder_with_no_home(stage):
    assert stage.json("tasks") == stage.json("ps") == []
    assert list(stage.folder.iterdir()) == []


async def test_a_client_alone_is_not_shown_a_part_of_the_team_as_the_whole(team, mock):
    script_writer(mock)
    client = {"HUBSPOKE_CREDENTIALS": str(team.home / "credentials/client.json")}
    task = (await team.run()).task
    for command in (["show", task], ["ps"], ["export"]):
        refused = team.cli(*command, env=client, status=1)
        assert (refused.stdout, "credentials auditor" in refused.stderr) == ("", True)


def test_tap_follows_what_comes_after_it_starts(team, mock):
    script_writer(mock, gate := Gate("late"))
    task = team.cli("submit", "Write").stdout.strip()
    follower = team.start("tap", "--task", task, "--role", "writer", "--history", "--json", ready=False)
    assert json.loads(follower.stdout.readline())["kind"] == "assign"
    gate.open()
    assert json.loads(follower.stdout.readline())["message"]["output"] == "late"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["result", "nope"], "There is no task nope"),
        (["show", "a.b"], "is no task id"),
        (["submit", " "], "The task is empty"),
        (["submit", "Go", "--context", "key"], "KEY=VALUE"),
        (["run", "Go", "--file", "missing.csv"], "Cannot attach missing.csv"),
        (["run", "Go", "--team", "missing.toml"], "Cannot read missing.toml"),
        (["serve", "ghost"], "Its roles are: supervisor, writer"),
        (["credentials", "ghost"], "Use one of"),
        (["run"], "TASK"),
    ],
)
def test_bad_usage_gets_one_clear_message(team, arguments, message):
    assert message in team.cli(*arguments, status=2).stderr


def test_init_writes_a_team_that_checks_and_overwrites_nothing(stage):
    stage.cli("init")
    checked = stage.cli("check")
    assert "assigns to      database, writer" in checked.stdout
    assert "OPENAI_API_KEY" in checked.stderr
    assert "Nothing was changed" in stage.cli("init", status=2).stderr


@pytest.mark.parametrize(
    ("worker", "message"),
    [
        ({"tools": ["run_sql"], "data": ["missing.csv"]}, "missing.csv does not exist"),
        ({"tools": ["nowhere:tool"]}, 'Cannot load "nowhere:tool"'),
        ({"instructions": "${UNSET_VARIABLE}"}, "needs the environment variable UNSET_VARIABLE"),
        ({"model": "keyed"}, "Set SOME_KEY"),
    ],
)
def test_a_role_that_cannot_start_ends_the_run_with_its_reason(stage, mock, worker, message):
    stage.team({"writer": worker}, models={"keyed": {"base_url": mock.url, "api_key_env": "SOME_KEY"}})
    assert message in stage.cli("run", "Go", status=2).stderr
    assert stage.json("ps") == []


def test_an_unreachable_endpoint_fails_the_task_and_is_named(stage):
    set_up(stage)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        done = stage.cli("run", "Go", env={"OPENAI_BASE_URL": url}, status=1)
    assert url in done.stderr
    assert done.stdout == ""
