"""Whole tasks on models that are busy, broken, small or particular."""

import asyncio
import contextlib
import json

import pytest

from hubspoke_bus.subjects import ROOT
from hubspoke_bus.tap import LiveText
from mock_model import Http, MockModel, call, echo
from provider import THOUGHT, Provider, call_item, error, message_item, response
from stage import Stage, eventually

KEY = "k3y-0f-the-t3st"
OWN = '''
import openai

def page(number: int, size: int) -> str:
    """Fetch a page."""
    return f"page {{number}} " + "x" * size

def client():
    return openai.AsyncOpenAI(base_url="{url}", api_key="own")
'''


@pytest.fixture(scope="module")
def server():
    with contextlib.closing(Provider()) as provider:
        yield provider


@pytest.fixture(scope="module")
def second_server():
    with contextlib.closing(MockModel()) as mock:
        yield mock


@pytest.fixture(scope="module")
def team(tmp_path_factory, server, second_server):
    with contextlib.closing(Stage(tmp_path_factory.mktemp("team"), server)) as stage:
        stage.write("own.py", OWN.format(url=server.url))
        stage.team(
            {
                "reader": {"tools": ["own:page"], "concurrency": 2},
                "thinker": {"tools": ["own:page"]},
            },
            models={
                "reader": {"base_url": second_server.url, "api_key_env": "READER", "price": {"input": 1, "output": 2}},
                "thinker": {"client": "own:client"},
            },
        )
        stage.up(env={"READER": KEY})
        yield stage


@pytest.fixture
def reader(mock, second_server):
    """The reader's endpoint, which is not the supervisor's."""
    second_server.reset()
    mock.on("supervisor", call("reader", instruction="Read the pages"), echo)
    yield second_server
    assert not second_server.faults
    assert {request.model for request in second_server.requests} <= {"reader"}
    assert not mock.seen("reader")
    assert not any(KEY in str(request.headers) for request in mock.requests)


def in_order(*moves):
    left = list(moves)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


async def test_a_task_outlasts_a_503_and_a_dropped_connection(team, reader):
    reader.on("reader", in_order(Http(503, "Unavailable"), Http(200, None), "Read"))
    result = await team.run()
    assert (result.status, result.reports[0].output, len(reader.requests)) == ("done", "Read", 3)
    assert result.reports[0].usage.cost_usd == pytest.approx(120 / 1e6)
    assert result.usage.cost_usd is None  # the supervisor's price is unknown


async def test_a_wrong_key_fails_once_and_stays_out_of_the_journal(team, reader):
    reader.on("reader", error(401, f"Incorrect API key provided: {KEY}"))
    result = await team.run()
    assert f"reader (reader at {reader.url}) refused the key. Check READER." in result.reports[0].reason
    assert len(reader.requests) == 1
    journal = team.cli("tap", "--task", result.task, "--history", "--no-follow", "--json").stdout
    assert "Incorrect API key" in journal
    assert KEY not in journal


async def test_a_burst_of_rate_limits_slows_queued_work_and_fails_none(team, mock, reader):
    in_progress, most, refused = set(), [0], {}

    def busy(request):
        now = asyncio.get_running_loop().time()
        in_progress.add(request.task)
        most.append(len(in_progress))
        if request.task not in refused and len(refused) < 4:
            refused[request.task] = now
            return Http(429, {"error": {"message": "Slow down"}}, {"Retry-After": "1"})
        in_progress.remove(request.task)
        return "Too early" if now < refused.get(request.task, 0) + 1 else "Read"

    mock.on("supervisor", [call("reader", instruction=f"Read page {n}") for n in range(20)], "All read")
    reader.on("reader", busy)
    result = await team.run()
    assert [report.output for report in result.reports] == ["Read"] * 20
    assert (max(most), len(reader.requests)) == (2, 24)


async def test_a_long_run_shrinks_to_what_the_server_takes(team, reader):
    def small(move):
        too_long = error(400, "This model's maximum context length is 8192 tokens.", code=None)
        return lambda request: too_long if len(json.dumps(request.body)) > 30_000 else move

    sizes = [5_000_000, 40_000, 12_000, 12_000, 12_000]
    reader.on("reader", *(small(call("page", number=n, size=size)) for n, size in enumerate(sizes)), small("Read"))
    result = await team.run()
    assert (result.status, result.reports[0].output) == ("done", "Read")
    last = reader.requests[-1]
    assert (last.task, last.turn) == ("Read the pages", 5)
    assert "_long/result" in last.messages[3]["content"]
    assert last.results == ["page 4 " + "x" * 12_000]


async def test_answers_are_streamed_only_for_a_watcher(team, mock, reader):
    mock.on("supervisor", call("reader", instruction="Read"), call("finish", answer='It says "yes" 😀'))
    reader.on("reader", "The pages all say yes")
    await team.run()
    assert not any(request.body.get("stream") for request in mock.requests + reader.requests)
    watching = []

    async def once_watched(request):
        await eventually(lambda: watching)
        return call("reader", instruction="Read")

    mock.on("supervisor", once_watched, mock.moves["supervisor"][1])
    texts = {ROOT: [], "reader": []}
    async with team.connect() as client:
        async for event in client.events(await client.submit("Read", watch=True)):
            watching.append(event)
            if isinstance(event, LiveText):
                texts[event.address.role].append(event.message.text)
    assert texts == {ROOT: ['It says "yes" 😀'], "reader": ["The page", "s all sa", "y yes"]}


async def test_reasoning_items_reach_the_process_that_takes_over(team, mock):
    killed = []

    def think(request):
        if "messages" in request.body:
            return error(400, "Function tools with reasoning_effort are not supported. Use /v1/responses.")
        if len(request.body["input"]) == 2:
            return response(THOUGHT, call_item("page", '{"number": 1, "size": 1}'))(request)
        return response(message_item("Thought"))(request) if killed else Http(429, {}, {"Retry-After": "600"})

    mock.on("supervisor", call("thinker", instruction="Think"), echo)
    mock.answers(think)
    running = asyncio.create_task(team.run())
    await eventually(lambda: len(mock.seen("thinker")) == 3)
    await asyncio.to_thread(team.kill, "thinker")
    killed.append(True)
    assert (await running).reports[0].output == "Thought"
    *_, before, refused, after = mock.seen("thinker")
    assert (refused.path, after.path) == ("/v1/chat/completions", "/v1/responses")
    assert after.body == before.body
    assert after.body["input"][2] == THOUGHT
