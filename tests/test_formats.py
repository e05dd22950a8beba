"""Stored data lasts. `fixtures/home-N.tar.gz` is a home of format N, without its secrets: never change or remove one.

Each holds a finished task with a lead, a tool, a label and files; a pruned task; and one that was cut off halfway.
"""

import tarfile
from pathlib import Path

import pytest

from hubspoke.home import FORMAT
from mock_model import echo

FIXTURES = Path(__file__).with_name("fixtures")
TEAM = {"lead": {"workers": ["clerk"]}, "clerk": {"tools": ["write_file"]}}


def unpack(stage, version):
    stage.home.mkdir(mode=0o700)
    with tarfile.open(FIXTURES / f"home-{version}.tar.gz") as archive:
        archive.extractall(stage.home, filter="data")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_a_home_of_any_earlier_format_is_read_and_resumed(stage, mock, version):
    unpack(stage, version)
    listed = [(one["task"], one["status"], one["labels"]) for one in stage.json("tasks")]
    assert listed == [("halfway", "open", {}), ("finished", "done", {"customer": "7"})]
    stage.team(TEAM)
    for role in ("supervisor", *TEAM):
        mock.on(role, echo)
    stage.up()
    async with stage.connect() as client:
        result, tree = await client.result("finished"), await client.tree("finished")
        assert (result.answer, result.usage.model_calls, result.usage.input_tokens) == ("Paris", 6, 600)
        assert [(file.name, await client.read_file("finished", file)) for file in result.files] == [
            ("note.txt", b"Paris")
        ]
        assert [(node.role, node.status) for node in tree.root.walk()] == [(r, "done") for r in ("supervisor", *TEAM)]
        assert not any(isinstance(step.message, str) for node in tree.root.walk() for step in node.steps)
        resumed = await client.result("halfway")
        assert (resumed.status, resumed.usage.model_calls) == ("done", 6)
    assert [request.turn for request in mock.requests] == [1, 1, 1]
    assert "was pruned" in stage.cli("submit", "Again", "--id", "pruned", status=2).stderr


def test_a_home_of_a_newer_format_is_refused_and_left_as_it_is(stage):
    def contents():
        return {path: path.read_bytes() for path in stage.home.rglob("*") if path.is_file()}

    unpack(stage, FORMAT)
    stage.team(TEAM)
    (stage.home / "format").write_text(str(FORMAT + 1))
    before = contents()
    for command in (["tasks"], ["up"], ["prune", "finished"]):
        assert f"has format {FORMAT + 1}, and this Hubspoke reads up to" in stage.cli(*command, status=2).stderr
    assert contents() == before
