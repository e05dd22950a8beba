"""Ways in which a guess could pass for a result, or a result, a file or a doubt could get lost."""

import pytest

from hubspoke_bus.messages import Assignment
from hubspoke_bus.subjects import Address
from mock_model import Gate, call, echo
from stage import eventually

TOOLS = """
import asyncio, os, pathlib
from hubspoke import Context

async def pay(ctx: Context) -> str:
    pathlib.Path(f"{ctx.task}.paying").touch()
    await asyncio.Event().wait()

def scribble(ctx: Context, text: str) -> str:
    '''Writes as if the file system's clock never ticked.'''
    (path := ctx.folder / "note.txt").write_text(text)
    os.utime(path, (1e9, 1e9))
    return "written"

def describe(text: str) -> dict:
    return {"summary": "A kettle", "price": 30}
"""


def set_up(stage):
    stage.write("mytools.py", TOOLS)
    stage.team(
        {
            "writer": {"tools": ["mytools:scribble"]},
            "shop": {"function": "mytools:describe"},
            "careful": {"workers": ["clerk"], "min_confidence": 0.8},
            "clerk": {"tools": ["mytools:pay"]},
        }
    )


async def test_forwarding_an_earlier_guess_does_not_make_it_a_result(team, mock):
    mock.on("supervisor", "$1.2 billion")
    guess = await team.run()
    mock.on("supervisor", call("finish", forward="earlier-answer"))
    again = await team.run("Are you sure?", after=guess.task)
    assert (again.status, again.cause, again.answer) == ("partial", "unsupported", "$1.2 billion")


@pytest.mark.parametrize("second", ["perhaps", call("finish", answer="perhaps", confidence=0.4)])
async def test_an_unsure_answer_that_is_repeated_is_kept_as_partial(team, mock, second):
    mock.on("supervisor", call("careful", instruction="think"), call("finish", forward="careful-1"))
    mock.on("careful", call("clerk", instruction="look"), call("finish", answer="perhaps", confidence=0.4), second)
    mock.on("clerk", "seen")
    result = await team.run()
    assert (result.status, result.cause, result.answer) == ("partial", "unsupported", "perhaps")


async def test_a_step_never_gets_an_old_report_in_place_of_the_one_that_was_refused(team, mock):
    again = [call("writer", instruction="redo", id="draft"), call("writer", instruction="edit", inputs=["draft"])]
    mock.on("supervisor", call("writer", instruction="write", id="draft"), again, echo)
    mock.on("writer", "written")
    result = await team.run()
    assert "is taken" in result.answer
    assert [request.task for request in mock.seen("writer")] == ["write"]


async def test_data_with_a_summary_field_is_not_mistaken_for_a_report(team, mock):
    mock.on("supervisor", call("shop", instruction="kettle"), call("finish", forward="shop-1"))
    assert (await team.run()).answer == '{"summary":"A kettle","price":30}'


async def test_a_file_rewritten_at_the_same_size_within_one_clock_tick_is_kept(team, mock):
    mock.on("supervisor", call("writer", instruction="write"), "Done")
    mock.on("writer", [call("scribble", text="old"), call("scribble", text="new")], "written")
    result = await team.run()
    async with team.connect() as client:
        assert await client.read_file(result.task, result.files[0]) == b"new"


async def test_the_same_file_from_two_workers_comes_back_once(team, mock):
    mock.on("supervisor", [call("writer", instruction=text) for text in ("same", "same too", "other")], "Done")
    mock.on("writer", lambda request: call("scribble", text=request.task[:4]), "written")
    assert [file.name for file in (await team.run()).files] == ["note.txt", "writer-0-2/note.txt"]


async def test_a_file_is_replaced_by_work_that_builds_on_it_at_any_remove(team, mock):
    first = [call("writer", instruction="old", id="old"), call("shop", instruction="check", inputs=["old"])]
    mock.on("supervisor", first, call("writer", instruction="new", inputs=["shop-1"]), "Done")
    mock.on("writer", lambda request: call("scribble", text=request.task[:3]), "written")
    result = await team.run()
    async with team.connect() as client:
        assert [await client.read_file(result.task, file) for file in result.files] == [b"new"]


async def test_a_side_effect_that_a_cancel_interrupts_is_reported_at_the_top(team, mock):
    mock.on("supervisor", call("careful", instruction="pay"))
    mock.on("careful", call("clerk", instruction="pay"))
    mock.on("clerk", call("pay"))
    async with team.connect() as client:
        task = await client.submit("Pay")
        await eventually((team.folder / f"{task}.paying").exists)
        await client.cancel(task)
        result = await client.result(task)
    assert (result.status, result.cause) == ("cancelled", "outcome_unknown")


async def test_an_assignment_that_is_stored_after_the_cancel_never_starts(team, mock):
    plan = [call("writer", instruction="first"), call("writer", instruction="late", inputs=["writer-1"])]
    mock.on("supervisor", plan)
    gate = Gate()
    mock.on("writer", lambda request: gate if request.task == "first" else "ran")
    async with team.connect() as client:
        task, admin = await client.submit("Work"), await client.store("admin")
        await eventually(lambda: gate.reached)
        await client.cancel(task)
        await client.result(task)
        late = Address("writer", task, "0-1")
        await admin.write(late, "assign", Assignment("late"))  # as if it had been in the broker's queue
        assert (await eventually(lambda: admin.read(late, "report"))).status == "cancelled"
