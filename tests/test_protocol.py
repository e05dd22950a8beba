"""A plain NATS client needs nothing but the protocol page."""

import subprocess
import sys
from pathlib import Path

from mock_model import call
from pages import blocks


def test_the_documented_script_gets_the_answer_and_the_tap(stage, mock):
    stage.team({"poet": {}})
    mock.on("supervisor", call("poet", instruction="haiku"), call("finish", forward="poet-1"))
    mock.on("poet", "An old silent pond")
    stage.up()
    env = stage.env | {"PATH": f"{Path(sys.executable).parent}:{stage.env['PATH']}"}
    subprocess.run(["sh", "-ec", blocks("docs/protocol.md", "sh")[0]], cwd=stage.folder, env=env, check=True)
    script = blocks("docs/protocol.md", "python")[0]
    assert "import hubspoke" not in script
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=stage.folder, text=True).splitlines()
    assert lines[0] == "done An old silent pond"
    assert {tuple(line.split(".")[1:3]) for line in lines[1:]} >= {
        ("supervisor", "step"),
        ("poet", "assign"),
        ("poet", "report"),
    }
