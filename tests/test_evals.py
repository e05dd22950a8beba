"""`ask` and `eval`, beside a team that is up."""

import csv
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hubspoke
from hubspoke.bulk.evals import Case, mentions, problems, read_cases
from hubspoke.bulk.taskfile import read_task_file
from hubspoke.results import result_of
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Report
from mock_model import Gate, Http, call, echo
from stage import wait_for

DEMO = Path(hubspoke.__file__).with_name("demo")
SHIPPED = [json.loads(line) for line in (DEMO / "cases.jsonl").read_text().splitlines()]


def set_up(stage):
    shutil.copy(DEMO / "sales.csv", stage.folder)
    database = {"tools": ["run_sql"], "data": ["sales.csv"], "model": ""}
    coder = {"tools": ["read_file", "write_file"]}
    stage.team({"database": database, "writer": {}, "lead": {"workers": ["coder"]}, "coder": coder}, model="good")


def test_a_role_alone_gets_the_text_and_files_and_only_its_own_calls_count(team, mock):
    mock.on("coder", [call("read_file", path="in.txt"), call("write_file", path="made.txt", content="new")], echo)
    result = team.json("ask", "coder", 'Read "it" {{task}} é', "--file", team.write("in.txt", "the content"))
    assert "the content" in result["answer"]
    assert mock.requests[0].task.startswith('Read "it" {{task}} é\n')
    assert "list their ids" not in mock.requests[0].task
    assert (team.folder / result["files"][0]["path"]).read_text() == "new"
    assert (result["usage"]["model_calls"], result["usage"]["input_tokens"]) == (2, 200)
    assert {request.model for request in mock.requests} == {"coder"}


def test_a_lead_alone_has_its_workers_and_keeps_its_partial_status(team, mock):
    mock.on("lead", call("coder", instruction="Try"), call("finish", forward="coder-1"))
    mock.on("coder", call("report", summary="Half of it", status="partial"))
    result = team.json("ask", "lead", "Build it", status=3)
    assert (result["status"], result["answer"], result["usage"]["model_calls"]) == ("partial", "Half of it", 3)
    assert [report["role"] for report in result["reports"]] == ["coder"]


def test_each_case_has_its_own_files_also_for_a_role_alone(team, mock):
    def read(request):
        return [call("read_file", path=name) for name in ("a.txt", "b.txt") if name in request.task] or "none"

    mock.on("coder", read, echo)
    team.write("set/a.txt", "apple")
    team.write("set/b.txt", "pear")
    rows = [
        "task,files,expect",
        "Read,a.txt,apple",
        "Read,b.txt,pear",
        'Read,"[""a.txt"", ""b.txt""]",pear',
        "Read,,none",
    ]
    assert team.json("eval", team.write("set/cases.csv", "\n".join(rows)), "--role", "coder")[0]["passed"] == 4
    assert not any("list their ids" in request.task for request in mock.requests)


def test_a_role_that_fails_gives_its_own_reason(team, mock):
    mock.on("writer", Http(400, {"error": {"message": "out of ink"}}))
    result = team.json("ask", "writer", "Write", status=1)
    assert (result["status"], result["cause"]) == ("failed", "error")
    assert "out of ink" in result["reason"]
    assert "database, writer, lead, coder" in team.cli("ask", "writter", "Write", status=2).stderr


def test_two_models_are_compared_on_the_shipped_cases(team, mock):
    queries = {case["task"]: case["note"] for case in SHIPPED}
    mock.on("good", lambda request: call("run_sql", sql=queries[request.task]), lambda r: echo(r).replace(",", " "))
    mock.on("poor", "It was 256,935.")
    compared = "--role", "database", "--model", "good", "--model", "poor"
    done = team.cli("eval", DEMO / "cases.jsonl", *compared, status=1)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert {"good poor", "total-units pass FAIL", "passed 18/18 (100%) 1/18 (5%)"} <= set(lines)
    assert {"model calls 36 18", "tokens 3,960 1,980", "cost unknown unknown"} <= set(lines)
    assert "left out 2" in done.stderr


def test_the_running_team_is_scored_on_text_fields_and_workers_at_any_depth(team, mock):
    mock.on("supervisor", call("lead", instruction="Go"), call("finish", forward="lead-1"))
    mock.on("lead", call("coder", instruction="Go"), call("finish", forward="coder-1"))
    mock.on("coder", '{"total": 12, "region": "West"}')
    team.write("cases.csv", 'Task,Expect,Fields,Workers\nOne,west,"{""total"": 12}",lead; coder\n')
    assert team.json("eval", "cases.csv")[0]["pass_rate"] == 1
    team.write(
        "cases.jsonl", '{"id": 2, "task": "Two", "expect": 13, "fields": {"total": 13, "x": 1}, "workers": ["writer"]}'
    )
    assert team.json("eval", "cases.jsonl", status=1)[0]["cases"][0]["problems"] == [
        "the answer lacks '13'",
        "total is 12, not 13",
        "the answer has no field x",
        "writer was not used",
    ]


def test_a_terminated_eval_cancels_its_cases(team, mock):
    mock.on("supervisor", gate := Gate())
    process = team.start("eval", team.write("slow.jsonl", '{"task": "Wait", "expect": "never"}'), ready=False)
    wait_for(lambda: gate.reached)
    process.terminate()
    assert process.wait() == 130
    assert wait_for(lambda: mock.requests[0].dropped)


def test_the_shipped_answers_are_those_of_the_data():
    database = sqlite3.connect(":memory:")
    database.execute("create table sales (date text, region text, product text, units int, revenue int)")
    rows = list(csv.reader((DEMO / "sales.csv").read_text().splitlines()))[1:]
    database.executemany("insert into sales values (?, ?, ?, ?, ?)", rows)
    assert len(SHIPPED) == 20
    assert [case["expect"] for case in SHIPPED] == [list(database.execute(case["note"]).fetchone()) for case in SHIPPED]
    database.close()


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("76653", ["76,653", "$76653.00", "**76653**.", "West,76653"], ["176653", "766530", "76653.4", "-76653"]),
        ("76,653", ["共76653元"], ["1,76,653", "0.76653", "76,653,000"]),
        ("29.6", ["29.60%", "29.64"], ["29.7", "129.6"]),
        ("12.50", ["$12.5", "12.504"], ["12.54"]),
        ("1.230", ["1.23", "1.2304"], ["1.234"]),
        ("5%", ["up 5%.", "3-5%"], ["2.5%", "-5%", "15%"]),
        ("500 units", ["a,500 units"], ["1,500 units"]),
        ("version 3", ["Version 3."], ["version 3.1"]),
        ("-5", ["-$5", "\u22125"], ["5", "3-5"]),
        ("12", ["6-12"], ["Q12", "2026-12-01"]),
        ("007", ["agent 007"], ["7"]),
        ("North east", ["the NORTH\n East."], ["north eastern"]),
        ("北京", ["在北京市"], ["南京"]),
    ],
)
def test_expected_values_match_as_people_would_judge(expected, right, wrong):
    assert [answer for answer in right + wrong if mentions(answer, expected)] == right


@given(st.integers(), st.integers())
def test_a_number_matches_only_itself(given, expected):
    assert mentions(f"It is {given:,}.", str(given))
    assert mentions(f"It is {given:,}.", str(expected)) == (given == expected)


def test_a_task_that_is_not_done_fails_whatever_it_says():
    result = result_of("t", Report("partial", output="12", reason="Out of budget."))
    assert problems(Case("name", "task", ["12"]), result, set()) == ["partial: Out of budget."]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"task": "a", "expcet": "b"}', "Did you mean expect"),
        ('{"task": "a", "expect": []}', "line 1: the case expects nothing"),
        ('{"task": "a", "expect": "b", "files": "gone.pdf"}', "line 1: Cannot attach .*gone.pdf"),
        ('{"task": "a", "fields": [1]}', "line 1: Expected `object`"),
    ],
)
def test_a_case_that_could_not_fail_is_refused(tmp_path, line, message):
    (tmp_path / "cases.jsonl").write_text(line)
    with pytest.raises(ConfigError, match=message):
        read_cases(read_task_file(tmp_path / "cases.jsonl"))
