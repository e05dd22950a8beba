"""Limits over the whole tree, and the options that change how a boss decides."""

import asyncio
import itertools

import pytest

from mock_model import Gate, call, echo
from stage import eventually

TOOLS = """
import dataclasses, msgspec, pydantic

def search(query: str) -> str:
    return f"found {query}"

class Verdict(pydantic.BaseModel):
    refund: bool
    amount: float

@dataclasses.dataclass
class Order:
    number: int

class Note(msgspec.Struct):
    lines: list[str]
"""
SEARCHER = {"tools": ["mytools:search"], "repeatable": ["search"]}


@pytest.fixture(autouse=True)
def tools(stage):
    stage.write("mytools.py", TOOLS)


def search_for_ever(request):
    return call("search", query=f"{request.task} {request.turn}")


async def test_a_token_budget_covers_the_tree_and_survives_a_restart(stage, mock):
    stage.team({"a": SEARCHER, "b": SEARCHER, "lead": {"workers": ["c"]}, "c": SEARCHER}, budget={"tokens": 10_000})
    mock.usage = {"prompt_tokens": 900, "completion_tokens": 100}
    gate, numbers = Gate(search_for_ever), itertools.count()
    mock.on("supervisor", lambda _: [call(role, instruction=f"dig {next(numbers)}") for role in ("a", "b", "lead")])
    mock.on("lead", lambda request: call("c", instruction=f"dig {request.turn}"))
    mock.on("a", search_for_ever, gate)
    mock.on("b", search_for_ever)
    mock.on("c", search_for_ever)
    stage.up()
    running = asyncio.create_task(stage.run())
    await eventually(lambda: gate.reached)
    stage.kill("a")
    await eventually(lambda: gate.reached == 2)
    gate.open()
    result = await running
    assert (result.status, result.cause) == ("partial", "budget")
    assert "found dig" in result.answer
    assert result.usage.tokens == 1000 * sum(request.answered for request in mock.requests)
    assert 9000 <= result.usage.tokens <= 10_000 + 3 * 1000


def test_a_dollar_budget_stops_the_task_and_needs_prices(stage, mock):
    price = {"input": 1000, "output": 0}
    mock.on("supervisor", call("a", instruction="dig"), "What we have")
    mock.on("a", search_for_ever)
    stage.team({"a": SEARCHER}, budget={"usd": 1}, models={"supervisor": {"price": price}})
    assert "the price of a, the model of a, is not known" in stage.cli("check", status=2).stderr
    stage.team({"a": SEARCHER}, budget={"usd": 1}, models={role: {"price": price} for role in ("supervisor", "a")})
    result = stage.json("run", "Dig", status=3)
    assert result["cause"] == "budget"
    assert 0.8 <= result["usage"]["cost_usd"] <= 1.11


async def test_a_role_with_no_replica_is_named_and_the_time_budget_ends_the_wait(stage, mock):
    stage.team({"gone": {}, "here": {}}, budget={"seconds": 4})
    mock.on("supervisor", [call("gone", instruction="wait"), call("here", instruction="work")], Gate())
    mock.on("here", "what we found")
    stage.start("broker")
    stage.start("serve", "supervisor")
    stage.start("serve", "here")
    done = stage.cli("run", "Go", status=3)
    assert "waiting for gone, which has no live replica" in done.stderr
    assert "timed out after 4 seconds" in done.stderr
    assert "~220 tokens" in done.stderr, "a call was dropped, and its usage never came"
    assert done.stdout == "here-1: what we found\n"


async def test_what_a_silent_lead_handed_down_is_a_doubt(stage, mock):
    stage.team({"desk": {"workers": ["clerk"], "timeout_seconds": 4}, "clerk": {}}, {"direct_answers": True})
    mock.on("supervisor", call("desk", instruction="refund"), "Nothing was refunded")
    mock.on("desk", call("clerk", instruction="refund"))
    mock.on("clerk", Gate())
    stage.start("broker")
    desk, *_ = (stage.start("serve", role) for role in ("desk", "clerk", "supervisor"))
    running = asyncio.create_task(stage.run())
    await eventually(lambda: mock.seen("clerk"))
    desk.kill()
    result = await running
    assert (result.status, result.cause, result.usage.estimated) == ("partial", "outcome_unknown", True)
    assert "handed down may have taken effect" in result.reason
    assert stage.json("show", result.task)["usage"]["estimated"]


async def test_confidence_completion_direct_answers_and_escalation(stage, mock):
    workers = {
        "careful": {"workers": ["a"], "min_confidence": 0.8, "max_steps": 4},
        "quick": {"workers": ["b"], "stop_on_complete": True},
        "a": {},
        "b": {},
    }
    stage.team(workers, {"direct_answers": True, "escalate_to": "strong", "fanout": 3})
    stage.up()
    mock.on("supervisor", "Hello")
    assert (await stage.run()).status == "done"
    assert "3 parallel calls" in mock.requests[0].messages[0]["content"]

    mock.on("supervisor", call("ghost"), None, echo)
    mock.on("strong", [call("careful", instruction="think"), call("quick", instruction="act")])
    mock.on("careful", call("a", instruction="look"), call("finish", answer="perhaps", confidence=0.4))
    mock.on("quick", call("b", instruction="look"))
    mock.on("a", "seen")
    mock.on("b", call("report", summary="all done", task_complete=True))
    careful, quick = (await stage.run()).reports
    assert [request.turn for request in mock.seen("strong")] == [1]
    assert (careful.status, careful.output, len(mock.seen("careful"))) == ("partial", "perhaps", 4)
    assert (quick.status, quick.output, len(mock.seen("quick"))) == ("done", "all done", 1)


async def test_typed_answers_are_validated_and_sent_back_a_bounded_number_of_times(stage, mock):
    stage.team(
        {"a": {"output_type": "mytools:Order"}, "b": {"output_type": "mytools:Note"}},
        {"output_type": "mytools:Verdict"},
    )
    mock.on(
        "supervisor",
        [call("a", instruction="order"), call("b", instruction="note")],
        call("finish", forward="a-1"),
        call("finish", answer={"refund": True, "amount": "12.5"}),
    )
    mock.on("a", call("report", summary="it", output={"number": "x"}), '```json\n{"number": 7}\n```')
    mock.on("b", "never JSON")
    result = stage.json("run", "Decide")
    assert result["output"] == {"refund": True, "amount": 12.5}
    assert [(report["status"], report["output"]) for report in result["reports"]] == [
        ("done", '{"number":7}'),
        ("failed", ""),
    ]
    assert "$.number" in mock.seen("a")[1].results[0]
    assert "refund" in mock.seen("supervisor")[2].results[0]
    assert len(mock.seen("b")) == 5
