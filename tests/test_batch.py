import csv
import io
import json
import signal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubspoke.bulk.batch import Batch
from hubspoke.bulk.batch_output import Output, as_text
from hubspoke.bulk.taskfile import read_task_file
from hubspoke.results import result_of
from hubspoke.team import Team
from hubspoke_agents.roles import Worker
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Report
from mock_model import Gate, Http
from stage import wait_for


def set_up(stage):
    stage.team({"helper": {}}, supervisor={"direct_answers": True})


def shout(request):
    return request.task.upper()


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def asked(mock):
    return sorted(request.task for request in mock.requests)


def test_after_an_edit_or_a_cut_only_new_rows_are_paid_for(team, mock):
    mock.on("supervisor", shout)
    team.write("edit.txt", "one\n\ntwo\none\n")
    out = team.folder / team.cli("batch", "edit.txt").stdout.strip()
    assert [(one["line"], one["answer"]) for one in records(out)] == [(1, "ONE"), (3, "TWO"), (4, "ONE")]
    out.write_bytes(out.read_bytes()[:-40])
    team.write("edit.txt", "zero\none\none\n")
    assert team.json("batch", "edit.txt")["done"] == 3
    assert [(one["line"], one["answer"]) for one in records(out)] == [(1, "ZERO"), (2, "ONE"), (3, "ONE")]
    assert asked(mock) == ["one", "one", "two", "zero"]


def test_few_are_open_at_once_and_an_interrupted_batch_goes_on(team, mock):
    gate, tasks = Gate(shout), ["quick", *(f"slow {n}" for n in range(6))]
    mock.on("supervisor", lambda request: gate if "slow" in request.task else shout)
    team.write("stop.txt", "\n".join(tasks))
    process = team.start("batch", "stop.txt", "--concurrency", 2, ready=False)
    wait_for(lambda: gate.reached == 2)
    assert [one["answer"] for one in records(team.folder / "stop.results.jsonl")] == ["QUICK"]
    assert "Another batch" in team.cli("batch", "stop.txt", status=2).stderr
    process.send_signal(signal.SIGINT)
    assert (process.wait(), gate.reached) == (130, 2)
    gate.open()
    assert team.json("batch", "stop.txt")["done"] == 7
    assert asked(mock) == tasks


def test_failed_rows_run_again_only_when_asked(team, mock):
    mock.on("supervisor", lambda request: Http(400, {"error": {"message": "no"}}) if "bad" in request.task else "fine")
    team.write("retry.txt", "good\nbad\n")
    assert "--retry" in team.cli("batch", "retry.txt", status=1).stderr
    mock.reset()
    mock.on("supervisor", "mended")
    team.cli("batch", "retry.txt", status=1)
    team.cli("batch", "retry.txt", "--retry")
    team.cli("batch", "retry.txt", "--out", "again.jsonl")
    assert [one["answer"] for one in records(team.folder / "again.jsonl")] == ["fine", "mended"]
    assert asked(mock) == ["bad"]


def test_csv_output_keeps_the_columns_and_stays_text(team, mock):
    mock.on("supervisor", lambda request: f"=1+1\n{request.task}")
    team.write("rows.csv", "id;status;text\n7;@open;Crème, brûlée\n")
    team.cli("batch", "rows.csv", "--task", 'Sort {Text} as {"kind": 1}')
    data = (team.folder / "rows.results.csv").read_bytes()
    assert data.startswith(b"\xef\xbb\xbf")
    [row] = csv.DictReader(io.StringIO(data.decode("utf-8-sig")))
    assert (row["id"], row["input_status"], row["status"]) == ("7", "'@open", "done")
    assert row["answer"] == '\'=1+1\nSort Crème, brûlée as {"kind": 1}'


def test_a_bad_row_stops_the_batch_before_anything_is_sent(team, mock):
    team.write("bad.jsonl", '{"task": "fine"}\n{"task": ""}\n')
    assert "bad.jsonl, line 2" in team.cli("batch", "bad.jsonl", status=2).stderr
    assert not mock.requests
    assert not (team.folder / "bad.results.jsonl").exists()


def task_file(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_task_file(folder / name)


def test_a_number_reaches_the_task_as_it_was_written(tmp_path):
    assert task_file(tmp_path, "a.jsonl", '{"rate": 1.125}').tasks("Apply {rate}") == ["Apply 1.125"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffSay hi, please\r\n\r\n Café? \r\n"),
        ("a.txt", "Say hi, please\nCafé?".encode("utf-16")),
        ("a.csv", "Task\nSay hi, please\nCafé?\n"),
        ("a.csv", 'text\n"Say hi, please"\nCafé?\n'),
        ("a.csv", "My tasks;;\n\nid;task;\n1;Say hi, please;\n2;Café?;\n"),
        ("a.csv", 'id,task\n1,"Say hi, please"\nid,task\n2,Café?\n\nExported today\n'),
        ("a.jsonl", '{"id": 1, "prompt": "Say hi, please"}\n\n{"prompt": "Caf\\u00e9?"}'),
    ],
)
def test_files_as_people_save_them_give_the_same_tasks(tmp_path, name, content):
    assert task_file(tmp_path, name, content).tasks() == ["Say hi, please", "Café?"]


@pytest.mark.parametrize(
    "content",
    [
        "task\n[URGENT] Fix it\nTwo\nThree\n",
        "task,priority\nOne,high\nTwo,low\nWrite a letter to the board,\n",
        "task,expect\n\nCapital of France?,Paris\nTwo and two?,4\nThree and three?,6\n",
    ],
)
def test_no_task_is_taken_for_a_header_a_row_of_units_or_a_footer(tmp_path, content):
    written = [line.partition(",")[0] for line in content.splitlines()[1:] if line]
    assert task_file(tmp_path, "a.csv", content).tasks() == written


@pytest.mark.parametrize(
    ("name", "content", "template", "message"),
    [
        ("a.csv", "id,text\n1,a\n", "", "--task"),
        ("a.csv", "id,text\n1,a\n", "Do {txet}", "no such column"),
        ("a.csv", "id,text\n1,a\n", "Do it", "names no column"),
        ("a.csv", "Summarise Q1\nSummarise Q2\n", "", "may be a task"),
        ("a.csv", "id,task\n1,a\n2,b, and c\n3,d\n", "", "line 3 has more values"),
        ("a.jsonl", '{"task": "a"}\n{"task": "\\ud800"}', "", "line 2"),
        ("a.jsonl", '{"task": "a"}\n{"task"', "", "line 2"),
        ("a.txt", "\n", "", "no rows"),
        ("a.pdf", bytes(range(256)), "", "not a text file"),
    ],
)
def test_a_file_that_cannot_be_read_as_tasks_says_why(tmp_path, name, content, template, message):
    with pytest.raises(ConfigError, match=message):
        task_file(tmp_path, name, content).tasks(template)


def written(folder, name, source):
    output = Output(folder / name, source, ["batch-a", "batch-b"])
    output.rewrite()
    for key in ("batch-a", "batch-b"):
        output.add(key, result_of(f"{key}-1", Report("done", output='é, "so"\r\nthen')))
    return output.path


def test_json_input_comes_back_as_it_went_in(tmp_path):
    given = [{"id": 7, "task": "a", "kg": 1.125, "tags": ["x"]}, {"id": 10**30, "task": "b", "kg": None}]
    source = task_file(tmp_path, "a.jsonl", "\n\n".join(map(json.dumps, given)))
    assert [one["input"] for one in records(written(tmp_path, "out.jsonl", source))] == given


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_output_that_is_cut_anywhere_keeps_only_its_whole_records(tmp_path, name):
    source = task_file(tmp_path, "a.txt", "a\nb")
    path = written(tmp_path, name, source)
    data, whole = path.read_bytes(), list(Output(path, source, ["batch-a", "batch-b"]).records.values())
    counts = []
    for length in range(len(data) + 1):
        path.write_bytes(data[:length])
        kept = list(Output(path, source, ["batch-a", "batch-b"]).records.values())
        assert kept == whole[: len(kept)]
        counts.append(len(kept))
    assert counts == sorted(counts)
    assert set(counts) == {0, 1, 2}


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_file_that_is_not_this_batchs_output_is_refused(tmp_path, name):
    others = written(tmp_path, name, task_file(tmp_path, "other.txt", "a\nb")).read_bytes()
    for content in (others, b"mine", b"a,b\n1,2\n", b'{"task": "a"}\n', b"[1]\n", b'"open'):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ConfigError, match="Nothing was changed"):
            Output(tmp_path / name, task_file(tmp_path, "a.txt", "c"), ["batch-c"])


def test_ids_follow_what_changes_the_answer_and_nothing_else():
    def key(model="m", files=(), context=None, **worker):
        team = Team(model=model, workers=[Worker("helper", "Helps", **worker)])
        return Batch(list(files), context or {}, {}, retry=False).keys(team, ["a"])[0]

    assert key() == key(replicas=3, concurrency=2)
    changed = key(), key("n"), key(instructions="Be brief"), key(context={"a": "b"}), key(files=[Path(__file__)])
    assert len(set(changed)) == len(changed)


@given(st.text(" \t\r\n=+-@1a."))
def test_no_cell_is_left_as_a_formula(cell):
    safe = as_text(cell)
    assert safe in (cell, f"'{cell}")
    assert as_text(safe) == safe
    if safe.lstrip().startswith(tuple("=+-@")):
        assert float(safe) <= 0
