"""An export holds everything that was stored, and a script replays a real run."""

import base64
import datetime
import hashlib
import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubspoke.audit.export import script_of
from hubspoke.tree import Tree
from hubspoke_agents.models.base import Model, Prompt
from hubspoke_agents.models.scripted import ScriptedModel
from hubspoke_bus.messages import Assignment, Call, Reply, Report, Usage
from hubspoke_bus.subjects import ROOT, Address
from hubspoke_bus.tap import Record
from mock_model import call, echo
from stage import Stage

TOOLS = """
from hubspoke import Context

def draw(ctx: Context, text: str) -> str:
    (ctx.folder / "picture.bin").write_bytes(b"\\xff\\x00" + text.encode())
    return "drawn"

def shout(text: str) -> str:
    return text.upper()
"""
WORKERS = {"painter": {"tools": ["mytools:draw"]}, "lead": {"workers": ["poet"]}, "poet": {}}
WORKERS |= {"crier": {"function": "mytools:shout"}}


def set_up(stage):
    stage.write("mytools.py", TOOLS)
    stage.team(WORKERS)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


async def test_an_export_holds_every_message_setup_and_version_of_a_file(team, mock, tmp_path):
    mock.on("supervisor", call("painter", instruction="paint", inputs=["in.txt"]), echo)
    mock.on("painter", call("draw", text="first"), call("draw", text="second"), "painted")
    task = (await team.run(files=[("in.txt", b"given")])).task

    exported = lines(team.cli("export", task, "--json").stdout)
    tapped = lines(team.cli("tap", "--task", task, "--history", "--no-follow", "--json").stdout)
    by_kind = lambda found, *kinds: [line for line in found if line["kind"] in kinds]  # noqa: E731
    assert by_kind(exported, "assign", "step", "report") == by_kind(tapped, "assign", "step", "report")
    assert [line["role"] for line in by_kind(exported, "setup")] == ["supervisor", "painter"]
    contents = [b"given", b"\xff\x00first", b"\xff\x00second"]
    assert [base64.b64decode(line["data"]) for line in by_kind(exported, "file")] == contents

    team.cli("export", task, "--out", tmp_path)
    saved = by_kind(lines((tmp_path / f"{task}.jsonl").read_text()), "file")
    assert [(tmp_path / line["saved"]).read_bytes() for line in saved] == contents
    assert [line["sha256"] for line in saved] == [hashlib.sha256(content).hexdigest() for content in contents]


async def test_a_range_takes_the_tasks_submitted_in_it_and_the_whole_of_its_last_day(team, mock):
    mock.on("supervisor", call("crier", instruction="hi"), echo)
    tasks = [(await team.run()).task for _ in range(3)]
    async with team.connect() as client:
        times = [(await client.tree(task)).root.started for task in tasks]

    def exported(since, until):
        found = lines(team.cli("export", "--since", since.isoformat(), "--until", until.isoformat()).stdout)
        return [line["task"] for line in found if line["kind"] == "assign" and line["role"] == ROOT]

    assert exported(times[1], times[2]) == [tasks[1]]
    assert exported(times[0], times[2].astimezone().date()) == tasks


@pytest.mark.parametrize(
    ("arguments", "said"), [(["--since", "03/04/2027"], "2027-01-31"), (["nope"], "no task"), (["--script"], "ID")]
)
def test_bad_arguments_are_explained(team, arguments, said):
    assert said in team.cli("export", *arguments, status=2).stderr


async def test_a_script_replays_a_run_with_no_model(team, mock, tmp_path):
    verses = iter(["Ünï “one”\r\n\x1b[0m", "two {{task}} 雪", "three"])
    again = call("poet", instruction="verse", id="c", inputs=["a"])
    mock.on(
        "supervisor",
        [call("lead", instruction="poems"), call("crier", instruction="quiet")],
        call("finish", forward="lead-1"),
    )
    mock.on(
        "lead",
        [call("poet", instruction="verse", id="a"), call("poet", instruction="verse", id="b", inputs=["a"])],
        again,  # refused: it repeats b
        call("finish", forward="b"),
    )
    mock.on("poet", "", lambda request: next(verses))
    real = await team.run()
    assert real.answer == "two {{task}} 雪"

    replay = Stage(tmp_path, mock)
    replay.write("mytools.py", TOOLS)
    replay.write("script.toml", team.cli("export", real.task, "--script").stdout)
    scripted = {name: keys | ({} if name == "crier" else {"model": "replay"}) for name, keys in WORKERS.items()}
    replay.team(scripted, {"model": "replay"}, models={"replay": {"script": "script.toml"}})
    mock.reset()
    result = replay.json("run", "Do the task")
    assert (result["answer"], result["usage"]["model_calls"]) == (real.answer, real.usage.model_calls)
    assert [report["output"] for report in result["reports"]] == [report.output for report in real.reports]
    assert [poet["id"] for poet in replay.json("show", result["task"])["children"][0]["children"]] == ["a", "b"]
    assert not mock.requests


TEXTS = st.lists(st.text() | st.sampled_from(["{{task}}", "{", "\\", "\r\n"]), max_size=3).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(TEXTS, VALUES, max_size=3))
async def test_any_arguments_come_out_of_a_script_as_they_went_in(tmp_path_factory, arguments):
    tree, last = Tree("t"), Reply(calls=[Call("1", "finish", json.dumps(arguments))], usage=Usage(1))
    for kind, message in ("assign", Assignment("go")), ("report", Report("done", last_reply=last)):
        tree.add(Record(datetime.datetime.now(datetime.UTC), "", 1, Address(ROOT, "t"), kind, "", message))
    path = tmp_path_factory.getbasetemp() / "script.toml"
    path.write_text(script_of(tree))
    assert list(tomllib.loads(path.read_text())) == [ROOT]
    reply = await ScriptedModel(Model(script=str(path)), ROOT).complete(Prompt("", "go", [], []), None)
    assert json.loads(reply.calls[0].arguments) == arguments
