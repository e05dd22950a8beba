"""Every example runs from its script with no key."""

import json
import shutil
from pathlib import Path

import pytest

from stage import wait_for

EXAMPLES = Path(__file__).parents[1] / "examples"


def task_of(stage, name):
    shutil.copytree(
        EXAMPLES / name, stage.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "hubspoke-output")
    )
    return (stage.folder / "task.txt").read_text()


@pytest.mark.parametrize(
    ("name", "roles", "expected"),
    [
        ("research", ["researcher", "researcher", "analyst", "writer"], "pay back in 18 months"),
        ("fanout", ["database"] * 4 + ["writer"], "Lisbon: +45\nOslo: -30\nPrague: +90\nTurin: +5"),
        ("earnings", ["researcher", "coder"], "Q1 $1.12, Q2 $1.31, Q3 $1.27, Q4 $1.58"),
        ("leads", ["research", "engineering"], "costs 18 dollars"),
    ],
)
def test_the_example_gives_its_answer(stage, name, roles, expected):
    result = stage.json("run", task_of(stage, name))
    assert expected in result["answer"]
    assert [report["role"] for report in result["reports"]] == roles
    assert not result["unverified"]
    if name == "earnings":
        assert (stage.folder / "hubspoke-output/earnings.svg").read_text().count("<rect") == 4


def test_the_support_desk_refunds_only_with_approval(stage):
    task = task_of(stage, "support")
    stage.up()
    for decision, refunded in (("approve", True), ("deny", False)):
        running = stage.start("run", task, "--context", "customer=42", "--json", ready=False)
        stage.cli(decision, wait_for(lambda: stage.json("approvals"))[0]["id"])
        assert json.loads(running.stdout.read())["output"]["refunded"] is refunded
