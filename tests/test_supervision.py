"""The supervisor and its leads, on real processes: delegation, plans, review and true statuses."""

import asyncio
import hashlib
import json
import resource

import pytest

from mock_model import Call, Gate, Http, call, echo
from stage import eventually

TOOLS = """
import hashlib, pathlib
from hubspoke import Context, Findings

def search(query: str) -> str:
    '''Search the notes.'''
    return f"notes.md has something on {query}"

def run_sql(sql: str) -> str:
    raise ValueError("no such table: nope")

def read(name: str) -> str:
    return pathlib.Path(name).read_text()

def write(name: str, text: str) -> str:
    pathlib.Path(name).write_text(text)
    return "written"

def make(ctx: Context, text: str) -> Findings:
    size = int(text)
    (ctx.folder / "big.bin").write_bytes(bytes(range(256)) * (size // 256))
    return Findings("made it", "é" * size)

def measure(ctx: Context, text: str) -> str:
    return f"{text.count('é')} {hashlib.sha256((ctx.folder / 'big.bin').read_bytes()).hexdigest()}"
"""


def set_up(stage):
    stage.write("mytools.py", TOOLS)
    stage.team(
        {
            "researcher": {"tools": ["mytools:search"]},
            "data_analyst": {"tools": ["mytools:run_sql", "mytools:read", "mytools:write"]},
            "writer": {},
            "brief": {"tools": ["mytools:search"], "max_steps": 3},
            "hasty": {"timeout_seconds": 1},
            "maker": {"function": "mytools:make"},
            "measurer": {"function": "mytools:measure"},
            "lead": {"workers": ["a", "b"]},
            "a": {},
            "b": {},
        }
    )


def forward(report_id):
    return call("finish", forward=report_id)


async def test_a_repeated_delegation_is_not_run_again_and_stalls(team, mock):
    mock.on("supervisor", call("researcher", instruction="capital of France"))
    mock.on("researcher", "Paris")
    result = await team.run()
    assert (result.status, result.cause, len(mock.seen("researcher"))) == ("partial", "stalled", 1)
    assert "Paris" in result.answer
    warning = mock.seen("supervisor")[2].results[0]
    assert "already asked" in warning
    assert "Paris" in warning
    assert len(mock.seen("supervisor")) == 4


@pytest.mark.parametrize("queries", [["a"], ["a", "b"] * 5])
async def test_a_worker_that_repeats_a_failing_call_is_nudged_then_fails(team, mock, queries):
    mock.on("supervisor", call("data_analyst", instruction="count"), forward("data_analyst-1"), "No luck", "No luck")
    mock.on("data_analyst", *(call("run_sql", sql=query) for query in queries))
    result = await team.run()
    report = result.reports[0]
    assert (result.status, report.status) == ("partial", "failed")
    assert "no such table: nope" in report.reason
    assert "no progress" in mock.seen("data_analyst")[-1].results[-1]
    assert len(mock.seen("data_analyst")) <= 4


async def test_the_same_read_after_a_write_is_no_stall(team, mock):
    team.write("value.txt", "same")
    read = call("read", name="value.txt")
    writes = [call("write", name="other.txt", text=str(number)) for number in range(4)]
    mock.on("supervisor", call("data_analyst", instruction="edit"), forward("data_analyst-1"))
    mock.on("data_analyst", *(move for write in writes for move in (read, write)), read, "edited")
    assert (await team.run()).status == "done"
    assert "Note:" not in json.dumps(mock.seen("data_analyst")[-1].messages)


async def test_running_out_of_steps_is_reported_with_the_findings(team, mock):
    mock.on("supervisor", call("brief", instruction="dig"), forward("brief-1"))
    mock.on("brief", lambda request: call("search", query=f"topic {request.turn}"))
    result = await team.run()
    assert (result.status, result.cause, result.reports[0].status) == ("partial", "max_steps", "partial")
    assert "something on topic 2" in result.answer
    assert "last reply" in mock.seen("brief")[-1].results[-1]
    assert len(mock.seen("brief")) == 3


async def test_a_hung_worker_times_out_alone(team, mock):
    mock.on("supervisor", [call("hasty", instruction="hang"), call("writer", instruction="write")], echo)
    mock.on("hasty", Gate("too late"))
    mock.on("writer", "written")
    result = await team.run()
    assert [(report.role, report.status) for report in result.reports] == [("hasty", "failed"), ("writer", "done")]
    assert "timed out" in result.reports[0].reason
    await eventually(lambda: mock.seen("hasty")[0].dropped)


async def test_the_supervisor_has_no_tools_and_is_told_who_has(team, mock):
    mock.on("supervisor", call("run_sql", sql="select 1"), call("writer", instruction="write"), forward("writer-1"))
    mock.on("writer", "written")
    await team.run()
    first, second, _ = mock.seen("supervisor")
    assert {"run_sql", "search", "a", "b"}.isdisjoint(first.tools)
    assert first.tools[-2:] == ["read_report", "finish"]
    assert "Ask data_analyst" in second.results[0]


async def test_harmless_spellings_resolve_and_other_names_get_the_list(team, mock):
    names = ["Data Analyst", "data\\_analyst", "ghost", "a"]
    mock.on("supervisor", [call(name, instruction=f"job {n}") for n, name in enumerate(names)], "Done")
    mock.on("data_analyst", "analysed")
    result = await team.run()
    assert [report.id for report in result.reports] == ["data_analyst-1", "data_analyst-2"]
    _, _, ghost, skipped = mock.seen("supervisor")[1].results
    assert "Your workers are: researcher, data_analyst" in ghost
    assert "Ask lead" in skipped
    assert not mock.seen("a")


async def test_incomplete_and_broken_calls_are_corrected(team, mock):
    mock.on(
        "supervisor", call("writer"), Call("writer", '{"instr'), call("writer", instruction="go"), forward("writer-1")
    )
    mock.on(
        "writer", call("report"), Call("report", "[1"), call("report", summary="fine", confidence="0.8", output=None)
    )
    result = await team.run()
    assert (result.status, result.answer, result.confidence) == ("done", "fine", 0.8)
    assert "`instruction`" in mock.seen("supervisor")[1].results[0]
    assert "not a JSON object" in mock.seen("writer")[2].results[0]


async def test_an_instruction_under_another_name_is_understood(team, mock):
    mock.on("supervisor", [call("writer", input="a poem"), call("writer", topic="rain", form="poem")], echo)
    mock.on("writer", lambda request: f"wrote {request.task}")
    result = await team.run()
    assert [report.output for report in result.reports] == ["wrote a poem"]
    assert 'For example: {"instruction"' in result.answer


async def test_an_invented_tool_does_not_end_a_long_run(team, mock):
    searches = [call("search", query=str(number)) for number in range(6)]
    mock.on("supervisor", call("researcher", instruction="dig"), forward("researcher-1"))
    mock.on("researcher", *searches[:5], call("web_lookup"), call("search", query=7.5), searches[5], "found")
    assert (await team.run()).answer == "found"
    assert "Your tools are: search, report" in mock.seen("researcher")[6].results[0]
    assert "$.query" in mock.seen("researcher")[7].results[0]


async def test_work_goes_down_through_a_lead_and_usage_comes_up(team, mock):
    mock.on("supervisor", call("lead", instruction="organise"), forward("lead-1"))
    mock.on("lead", [call("a", instruction="one"), call("b", instruction="two", inputs=["a-1"])], forward("b-1"))
    mock.on("a", "from a")
    mock.on("b", lambda request: request.task)
    result = await team.run("The secret task", id="through-lead")
    assert result.answer == "two\n\nInput a-1:\nfrom a"
    assert (result.usage.model_calls, result.usage.input_tokens, result.usage.cost_usd) == (6, 600, None)
    assert "secret" not in json.dumps([request.body for request in mock.requests if request.model != "supervisor"])
    shown = team.json("show", "through-lead")
    assert (shown["supervising"]["model_calls"], shown["working"]["model_calls"]) == (4, 2)


async def test_work_sent_back_continues_and_other_work_sees_nothing(team, mock):
    table = "row,value\n" * 500
    mock.on(
        "supervisor",
        call("researcher", instruction="make a table"),
        [
            call("writer", instruction="describe", inputs=["researcher-1"]),
            call("researcher", instruction="and more?", inputs=["researcher-1"]),
            call("researcher", instruction="unrelated"),
        ],
        "Done",
    )
    mock.on("researcher", call("search", query="first pass"), call("report", summary="a table", output=table))
    mock.on("writer", "described")
    await team.run()
    tasks = {request.task.partition("\n")[0]: request.task for request in mock.requests}
    assert table in tasks["describe"]
    assert "first pass" not in tasks["describe"]
    assert "something on first pass" in tasks["and more?"]
    assert tasks["unrelated"] == "unrelated"


async def test_reports_reach_the_user_whatever_the_supervisor_says(team, mock):
    links = "\n".join(f"ticket/{number}" for number in range(30))
    mock.on("supervisor", call("writer", instruction="list"), "", call("finish", answer=" "), "I got the results.")
    mock.on("writer", links)
    result = await team.run()
    assert (result.answer, result.reports[0].output) == ("I got the results.", links)


async def test_an_empty_answer_is_never_a_success(team, mock):
    mock.on("supervisor", call("writer", instruction="list"), "")
    mock.on("writer", "the list")
    result = await team.run()
    assert (result.status, result.answer) == ("partial", "writer-1: the list")


async def test_a_forwarded_report_is_the_answer_byte_for_byte(team, mock):
    essay = " word\u00a0\r\n" * 3000
    mock.on("supervisor", call("writer", instruction="essay"), forward("writer-1"))
    mock.on("writer", essay)
    assert (await team.run()).answer == essay
    assert len(mock.requests) == 3


async def test_claimed_sources_that_no_call_touched_are_marked(team, mock):
    cited = ["notes.md, page 2", "out.csv", "https://example.org/made-up"]
    mock.on("supervisor", [call("writer", instruction="claim"), call("researcher", instruction="look")], "Done")
    mock.on("writer", call("report", summary="all there", citations=cited))
    mock.on("researcher", call("search", query="x"), call("report", summary="seen", citations=cited[:1]))
    result = await team.run()
    assert [(report.tool_calls, report.unverified) for report in result.reports] == [(0, cited), (1, [])]
    assert (result.citations, result.unverified) == (cited, cited[1:])
    assert "out.csv (unverified)" in mock.seen("supervisor")[1].results[0]


async def test_a_finish_beside_other_calls_waits_for_their_results(team, mock):
    mixed = [
        call("writer", instruction="one"),
        call("ghost"),
        call("writer", instruction="two"),
        call("finish", answer="early"),
    ]
    mock.on("supervisor", mixed, "reviewed")
    mock.on("writer", "written")
    assert (await team.run()).answer == "reviewed"
    assert [result.split()[0] for result in mock.seen("supervisor")[1].results] == ["Report", "Error:"] * 2


async def test_calls_of_one_reply_overlap_and_keep_their_own_results(team, mock):
    gate = Gate(lambda request: f"did {request.task}")
    jobs = [("writer", "one"), ("writer", "two"), ("researcher", "three")]
    mock.on("supervisor", [call(role, instruction=text) for role, text in jobs], echo)
    mock.on("writer", gate)
    mock.on("researcher", gate)
    running = asyncio.create_task(team.run())
    await eventually(lambda: gate.reached == 3)
    gate.open()
    assert [report.output for report in (await running).reports] == ["did one", "did two", "did three"]


async def test_one_failure_keeps_its_siblings_and_skips_what_needs_it(team, mock):
    slow = Gate("slow")
    plan = [call("writer", instruction=text) for text in ("quick", "broken", "slow")]
    plan.append(call("researcher", instruction="use it", inputs=["writer-2"]))
    mock.on("supervisor", plan, call("writer", instruction="broken"), "Done")
    failures = iter([Http(403, {"error": {"message": "no"}})])
    mock.on("writer", lambda r: {"slow": slow, "quick": "quick"}.get(r.task) or next(failures, "mended"))
    running = asyncio.create_task(team.run())
    await eventually(lambda: len(mock.seen("writer")) == 3)
    slow.open()
    result = await running
    assert [report.status for report in result.reports] == ["done", "failed", "done", "done"]
    assert "skipped" in mock.seen("supervisor")[1].results[3]
    assert (result.status, mock.seen("researcher")) == ("done", [])


async def test_a_step_starts_as_soon_as_its_own_inputs_are_in(team, mock):
    slow = Gate("slow")
    plan = [
        call("writer", instruction="second", inputs=["first"]),
        call("researcher", instruction="slow"),
        call("writer", instruction="first", id="first"),
    ]
    mock.on("supervisor", plan, "Done")
    mock.on("researcher", slow)
    mock.on("writer", "written")
    running = asyncio.create_task(team.run())
    await eventually(lambda: len(mock.seen("writer")) == 2)
    slow.open()
    assert (await running).status == "done"


async def test_a_chain_costs_two_supervisor_calls_whatever_the_size_of_its_data(team, mock):
    sizes = {}
    for size in (5120, 5_120_000):
        mock.requests.clear()
        chain = [
            call("maker", instruction=f"{size:08}", id="made"),
            call("measurer", instruction="measure", inputs=["made"], id="measured"),
            call("writer", instruction="write", inputs=["measured"], id="written"),
        ]
        mock.on("supervisor", chain, forward("written"))
        mock.on("writer", lambda request: request.task.rpartition("\n")[2])
        result = await team.run()
        content = bytes(range(256)) * (size // 256)
        assert result.answer == f"{size} {hashlib.sha256(content).hexdigest()}"
        assert result.reports[0].output == "é" * size
        async with team.connect() as client:
            assert await client.read_file(result.task, result.files[0]) == content
        _, last = mock.seen("supervisor")
        sizes[size] = len(json.dumps(last.body))
    assert sizes[5_120_000] - sizes[5120] < 20

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    assert "Cannot save" in team.cli("result", result.task, "--out", "saved", status=2, preexec_fn=little_room).stderr
    assert not list((team.folder / "saved").iterdir())


async def test_read_report_pages_through_a_long_output_and_prompts_only_grow(team, mock):
    text = "".join(f"{number:09}\n" for number in range(4500))
    pages = [call("read_report", id="writer-1", page=number) for number in (1, 2, 3, 4)]
    mock.on("supervisor", call("writer", instruction="long"), pages, "Read")
    mock.on("writer", call("report", summary="long", output=text))
    await team.run()
    first, second, third = mock.seen("supervisor")
    assert "000000001" not in second.results[0]
    assert "".join(page.rpartition("\n[Page")[0] for page in third.results[:3]) == text
    assert "no page 4" in third.results[3]
    assert third.messages[: len(second.messages)] == second.messages
    assert first.body["tools"] == third.body["tools"]


async def test_a_guess_is_sent_back_once_and_is_then_partial(team, mock):
    mock.on("supervisor", call("writer", instruction="find"), "$1.2 billion")
    mock.on("writer", call("report", summary="nothing found", status="failed"))
    result = await team.run()
    assert (result.status, result.cause, result.answer) == ("partial", "unsupported", "$1.2 billion")
    assert "nothing found" in result.reason
    assert len(mock.seen("supervisor")) == 3


async def test_a_follow_up_gets_the_earlier_question_answer_reports_and_files(team, mock):
    mock.on("supervisor", call("maker", instruction="256"), "The first answer")
    first = await team.run("The first question", files=[("notes.txt", b"attached")])
    mock.on(
        "supervisor",
        call("measurer", instruction="again", inputs=["earlier-maker-1", "notes.txt"]),
        forward("measurer-1"),
    )
    second = await team.run("And now?", after=first.task)
    assert second.answer.startswith("256 ")
    brief = mock.seen("supervisor")[-1].task
    assert all(part in brief for part in ("And now?", "The first question", "The first answer", "notes.txt", "big.bin"))
    mock.on("supervisor", "Nothing new")
    await team.run("And then?", after=second.task)
    assert "earlier2-answer: The first answer" in mock.seen("supervisor")[-1].task
