"""The first pages of the manual run as they are written."""

import re
import shlex
import subprocess
import sys
from collections import defaultdict

import openpyxl

from mock_model import call, echo
from pages import blocks
from stage import PATIENCE

TOOLS = """
def open_ticket(title: str) -> str:
    return "opened"

def translate(text: str) -> str:
    return "bonjour"
"""


def commands(page):
    lines = (shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines())
    return [words[1:] for words in lines if words and words[0] in ("hubspoke", "scripts/hubspoke")]


def test_the_commands_of_the_readme_and_the_quick_start_run(stage, mock):
    def begin(request):
        if "database" in request.tools:
            return call("database", instruction="Look", inputs=re.findall(r"sales\.\w+", request.task)[:1])
        return call("list_tables")

    mock.on("gpt-5-mini", begin, echo)
    stage.env["OPENAI_API_KEY"] = "sk-test"
    workbook = openpyxl.Workbook()  # the reader's own
    for row in (["region", "revenue"], ["West", 1]):
        workbook.active.append(row)
    workbook.save(stage.folder / "sales.xlsx")
    printed = defaultdict(str)
    for command in dict.fromkeys(map(tuple, commands("docs/quick-start.md") + commands("README.md"))):
        printed[command[0]] += stage.cli(*command).stdout
    assert "West had the highest revenue" in printed["demo"]
    assert "done" in printed["tasks"]
    assert "144 rows" in printed["run"]
    assert "assigns to" in printed["check"]


def test_the_readme_s_python_runs(stage, mock):
    def begin(request):
        return (
            call("support", instruction="Look") if "support" in request.tools else call("order_status", order_id=1182)
        )

    mock.on("gpt-5-mini", begin, echo)
    command = [sys.executable, stage.write("script.py", "\n".join(blocks("README.md", "python")))]
    done = subprocess.run(command, cwd=stage.folder, env=stage.env, capture_output=True, text=True, timeout=PATIENCE)
    assert "Order 1182 of customer 42 has shipped." in done.stdout, done.stderr


def test_the_team_file_s_example_loads(stage):
    stage.write("team.toml", blocks("docs/team-file.md", "toml")[0])
    stage.write("sales.csv", "region,revenue\nWest,1\n")
    stage.write("mytools.py", TOOLS)
    roles = {role["role"]: role for role in stage.json("check")}
    assert roles["supervisor"]["workers"] == ["database", "engineering", "translator"]
    assert (roles["coder"]["boss"], roles["coder"]["approve"]) == ("engineering", ["open_ticket"])
