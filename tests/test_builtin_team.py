"""Tools through the real command: the built-in team, and a team's own."""

import openpyxl

from mock_model import call, echo
from test_run_python import need

GROWTH = "select region, max(revenue) - min(revenue) as growth from sales group by region order by growth desc"
CHART = """
import os
import pandas as pd
sales = pd.read_excel("sales.xlsx")
sales.pivot(index="year", columns="region", values="revenue").plot().figure.savefig("growth.png")
os.symlink("../../../../sales.xlsx", "link.xlsx")
print("drew", len(sales), "rows")
"""
SLOW = """
import time

def pay() -> str:
    time.sleep(100)
"""


def by_role(moves):
    def move(request):
        system = request.messages[0]["content"]
        role = next((role for role in moves if system.startswith(f"You are {role},")), "supervisor")
        return moves[role][request.turn]

    return move


def test_with_no_team_file_a_workbook_gets_an_answer_and_a_chart(stage, mock):
    need("bubblewrap")
    book = openpyxl.Workbook()
    book.active.title = "sales"
    book.active.append(["region", "year", "revenue"])
    for row in [("North", 2023, 100), ("North", 2024, 110), ("South", 2023, 50), ("South", 2024, 125)]:
        book.active.append(row)
    book.save(stage.folder / "sales.xlsx")
    plan = [
        call("database", instruction="Growth by region", inputs=["sales.xlsx"]),
        call("coder", instruction="Chart it", inputs=["sales.xlsx", "database-1"]),
    ]
    moves = {
        "supervisor": [plan, echo],
        "database": [call("run_sql", sql=GROWTH), echo],
        "coder": [call("run_python", code=CHART), echo],
    }
    mock.on("any", by_role(moves))
    done = stage.cli("run", "Which region grew most? Chart it", "--file", "sales.xlsx", "--model", "any")
    assert "South,75" in done.stdout and "drew 4 rows" in done.stdout
    assert mock.requests[0].tools[:4] == ["researcher", "coder", "database", "writer"]
    assert "link.xlsx" not in done.stderr
    (chart,) = stage.folder.rglob("growth.png")
    assert chart.read_bytes().startswith(b"\x89PNG") and "growth.png" in done.stderr


def test_a_long_result_can_be_paged_and_a_slow_function_times_out(stage, mock):
    stage.write("slow.py", SLOW)
    coder = {"tools": ["run_python"], "sandbox": "monty"}
    stage.team({"coder": coder, "clerk": {"tools": ["slow:pay"], "tool_timeout_seconds": 0.2}})
    mock.on("supervisor", [call("coder", instruction="Print"), call("clerk", instruction="Pay")], echo)
    mock.on(
        "coder",
        call("run_python", code="print('x' * 60_000 + 'the end')"),
        lambda request: call("read_file", path=request.results[0].split()[-1].rstrip("]"), page=4),
        echo,
    )
    mock.on("clerk", call("pay"), echo)
    result = stage.json("run", "Do both", status=3)
    assert "the end" in result["answer"] and "timed out after 0.2 seconds" in result["answer"]
    assert not result["files"]
