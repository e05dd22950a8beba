"""A team made in Python: in this process, in a script and in a Jupyter kernel."""

import asyncio
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

import hubspoke
from hubspoke import Budget, ConfigError, Context, Model, Supervisor, Team, Worker
from hubspoke.home import Home
from hubspoke.python.tidy import tidy_team
from hubspoke.session import fingerprint
from mock_model import Gate, call, echo
from pages import blocks
from stage import PATIENCE, eventually, wait_for

DELEGATE = call("clerk", instruction="Do it")
FORWARD = call("finish", forward="clerk-1")
SCRIPT = """
from __future__ import annotations
import dataclasses, enum, msgspec, pydantic
from hubspoke import Context, Supervisor, Team, Worker

class Size(enum.Enum):
    BIG = "big"

class Box(msgspec.Struct, kw_only=True, rename="camel"):
    in_size: Size = Size.BIG
    count: int
    inner: Box | None = None
    def __post_init__(self):
        self.count = abs(self.count)

@dataclasses.dataclass
class Crate:
    box: Box
    tags: list[str] = dataclasses.field(default_factory=list)

class Pallet(pydantic.BaseModel):
    height: int

@dataclasses.dataclass
class Load:
    crate: Crate
    pallet: Pallet

def packer(extra):
    def pack(ctx: Context, crate: Crate, pallet: Pallet) -> Load:
        return Load(crate, Pallet(height=pallet.height + extra + ctx["more"]))
    return pack

clerk = Worker("clerk", "Packs", model="clerk", tools=packer(10))
team = Team(model="supervisor", workers=[clerk], supervisor=Supervisor(output_type=Load))
for again in (False, True):  # msgspec has left its caches on the classes by the second start
    if again:
        next(left_open := team.stream("Wait", id="left-open"))
    output = team.run("Pack", context={"more": 100}).output
    assert output == Load(Crate(Box(count=3, inner=Box(count=1))), Pallet(height=112)), output
"""


@pytest.fixture(scope="module")
def warm(server, tmp_path_factory):
    greeting = "hello"

    def copy(ctx: Context, name: str) -> str:
        (ctx.folder / "copy.svg").write_bytes((ctx.folder / name).read_bytes())
        return greeting

    def pay(amount: int) -> str:
        return f"paid {amount}"

    clerk = Worker("clerk", "Works", tools=(copy, pay), approve=pay, model=Model("clerk", server.url))
    folder = tmp_path_factory.mktemp("warm")
    with Team(model=Model("supervisor", server.url), workers=[clerk], root=folder, home=folder / "home") as team:
        yield team


def script(mock, *moves):
    mock.on("supervisor", DELEGATE, FORWARD)
    mock.on("clerk", *moves)


def test_files_go_in_and_out_and_a_follow_up_knows_the_answer(warm, mock, tmp_path):
    mock.on("supervisor", call("clerk", instruction="Copy", inputs=["a.svg"]), FORWARD)
    mock.on("clerk", call("copy", name="a.svg"), echo)
    (tmp_path / "a.svg").write_text("<svg/>")
    result = warm.run("Copy it", files=tmp_path / "a.svg")
    assert (result.answer, result.files[0].data) == ("hello", b"<svg/>")
    assert [path.name for path in result.save(tmp_path) + result.save(tmp_path)] == ["copy.svg", "copy-2.svg"]
    assert 'src="data:image/svg+xml;base64,' in pickle.loads(pickle.dumps(result))._repr_html_()
    warm.run("Again", after=result)
    assert "earlier-answer: hello" in mock.seen("supervisor")[-1].task


def test_a_stream_has_each_event_and_ends_with_the_result(warm, mock):
    mock.on("supervisor", DELEGATE, "The whole answer")
    mock.on("clerk", "Found")
    events = list(warm.stream("Go"))
    assert ("assign", "clerk", "Do it") in [(event.kind, event.role, event.text) for event in events]
    assert (events[-1].kind, events[-1].message.answer) == ("result", "The whole answer")


async def test_an_async_stream_ends_with_the_result(warm, mock):
    script(mock, "Found")
    events = [event async for event in warm.astream("Go")]
    assert (events[0].kind, events[-1].kind, events[-1].text) == ("assign", "result", "Found")


def test_closing_a_stream_cancels_its_task(warm, mock):
    script(mock, gate := Gate())
    with contextlib.closing(warm.stream("Go", id="closed")) as events:
        next(events)
        wait_for(lambda: gate.reached)
    assert warm.run("Go", id="closed").status == "cancelled"


async def test_cancelling_arun_cancels_its_task_and_no_other(warm, mock):
    script(mock, gate := Gate("Found"))
    async with warm:
        doomed, kept = (asyncio.create_task(warm.arun("Go", id=name)) for name in ("doomed", "kept"))
        await eventually(lambda: gate.reached == 2)
        doomed.cancel()
        await eventually(lambda: any(request.dropped for request in mock.requests))
        gate.open()
        assert (await kept).answer == "Found"
        assert doomed.cancelled()
        assert warm.run("Go", id="doomed").status == "cancelled"


@pytest.mark.parametrize(("verdict", "heard"), [(True, "paid 5"), ("too much", "too much"), (1, "denied")])
async def test_only_true_approves_a_call(warm, mock, verdict, heard):
    async def decide(request):
        return request.arguments == {"amount": 5} and verdict

    script(mock, call("pay", amount=5), echo)
    assert heard in (await warm.arun("Pay", approve=decide)).answer
    assert heard in warm.run("Pay", approve=lambda request: verdict).answer


async def test_a_call_that_nobody_here_decides_says_that_it_waits(warm, mock, capsys):
    script(mock, call("pay", amount=5), echo)
    running = asyncio.create_task(warm.arun("Pay"))
    await eventually(lambda: "hubspoke approve" in capsys.readouterr().err)
    async with hubspoke.connect(warm.home) as client:
        await client.approve((await client.approvals())[0].id)
    assert (await running).answer == "paid 5"


def test_threads_share_a_warm_team_which_stays_as_it_was(warm, mock):
    script(mock, "Found")
    before = fingerprint(warm)
    with ThreadPoolExecutor(8) as pool:
        assert {result.answer for result in pool.map(warm.run, "abcdefgh")} == {"Found"}
    assert fingerprint(warm) == before


def test_a_second_or_changed_team_is_refused(warm, mock, monkeypatch):
    with pytest.raises(ConfigError, match="A different team is running"):
        Team(model=warm.model, workers=[Worker("other", "Works")], home=warm.home).run("Go")
    monkeypatch.setattr(warm.budget, "tokens", 5)
    with pytest.raises(ConfigError, match="changed while it is running"):
        warm.run("Go")


async def test_a_service_resumes_from_its_cursor(warm, mock):
    async def read_until(task, after):
        async with hubspoke.connect(warm.home) as client, contextlib.aclosing(client.results(after)) as results:
            seen = []
            async for cursor, result in results:
                seen.append(result.task)
                after = cursor
                if result.task == task:
                    break
            return after, seen

    script(mock, "Found")
    cursor, _ = await read_until((await warm.arun("Go")).task, 0)
    await warm.arun("Go", id="while-away")
    reading = asyncio.create_task(read_until("live", cursor))
    await warm.arun("Go", id="live")
    assert (await reading)[1] == ["while-away", "live"]
    with pytest.raises(ConfigError, match="no cursor"):
        await read_until("", 10**9)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"workers": [Worker("a", "A", max_steps=0)]}, "Worker a: .*>= 1.*max_steps"),
        ({"workers": [Worker("a", "A", tools=["serch"])]}, "unknown tool"),
        ({"workers": [Worker("a", "A"), Worker("a", "B")]}, "too much alike"),
        ({"workers": ["a"]}, "one is 'a'"),
        ({"workers": []}, "no worker"),
        ({"budget": Budget(usd=-1)}, "Budget: .*usd"),
        ({"supervisor": Supervisor(model=Model("m", api="chats"))}, "Model m: .*api"),
    ],
)
def test_a_mistaken_team_is_refused_before_anything_starts(tmp_path, mock, keys, message):
    with pytest.raises(ConfigError, match=message):
        Team(**{"workers": [Worker("a", "A")]} | keys, model=Model("m", mock.url), home=tmp_path / "home").run("Go")
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("option", [{"approve": True}, {"context": "a"}, {"id": 5}, {"files": [("a.txt", "text")]}])
def test_a_mistaken_option_is_refused_before_anything_starts(tmp_path, mock, option):
    with pytest.raises(ConfigError, match=f"`{next(iter(option))}` is"):
        Team(workers=[Worker("a", "A")], model=Model("m", mock.url), home=tmp_path / "home").run("Go", **option)
    assert not (tmp_path / "home").exists()


def test_a_tool_that_cannot_be_copied_is_named_as_the_cause(tmp_path, mock):
    lock = threading.Lock()

    def locked() -> bool:
        return lock.locked()

    with pytest.raises(ConfigError, match="cannot be sent to its processes"):
        Team(model=Model("m", mock.url), workers=Worker("a", "A", tools=locked), home=tmp_path / "home").run("Go")


def test_objects_stand_for_their_names():
    clerk = Worker("clerk", "Works", data=Path("a.csv"), tools="run_sql")
    lead, clerk = tidy_team(Team(workers=[Worker("lead", "Leads", workers=[clerk])])).workers
    assert (lead.workers, clerk.data, clerk.tools) == (["clerk"], ["a.csv"], ["run_sql"])


def test_a_loaded_team_is_the_one_that_up_would_run(stage):
    stage.team({"clerk": {"tools": ["fetch"]}}, budget={"tokens": 5})
    team = hubspoke.load_team(str(stage.folder / "team.toml"))
    assert fingerprint(tidy_team(team)) == fingerprint(team)


def run_script(stage, text):
    command = [sys.executable, stage.write("script.py", text)]
    done = subprocess.run(command, cwd=stage.folder, env=stage.env, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    wait_for(lambda: not Home(stage.home).launcher())
    return done.stdout


def test_a_script_s_own_closures_and_classes_reach_the_processes_and_its_open_stream_is_cancelled(stage, mock):
    script(mock, call("pack", crate={"box": {"count": -3, "inner": {"count": 1}}}, pallet={"height": 2}), echo)
    mock.on("supervisor", lambda request: Gate() if request.task == "Wait" else DELEGATE, FORWARD)
    run_script(stage, SCRIPT)
    assert stage.json("result", "left-open", status=1)["status"] == "cancelled"
    assert "inSize" in str(mock.seen("clerk")[0].body["tools"])


def test_the_page_runs_as_written(stage, mock):
    first = {
        "support": call("support", instruction="Look it up"),
        "billing": call("billing", instruction="Refund it"),
        "order_status": call("order_status", order_id=1182),
        "refund": call("refund", order_id=1182, dollars=20),
        "write_file": call("write_file", path="letter.txt", content="Dear customer"),
    }

    def begin(request):
        if request.task.startswith("Save"):
            return call("writer", instruction="Write it")
        return next(move for tool, move in first.items() if tool in request.tools)

    def end(request):
        return '{"order_id": 1182, "shipped": true}' if request.task.startswith("Has") else echo(request)

    mock.on("gpt-5-mini", begin, end)
    printed = run_script(stage, "\n".join(blocks("docs/python.md", "python")))
    for expected in ("customer 42 has shipped", "\nTrue\n", "support assign Look it up", "Refunded $20.00"):
        assert expected in printed
    assert (stage.folder / "letters/letter.txt").read_text() == "Dear customer"
    assert int((stage.folder / "cursor.txt").read_text())
    assert len(list(filter(None, blocks("docs/python.md", "python")[0].splitlines()))) <= 12


def test_a_notebook_shows_a_result_safely_and_its_interrupt_cancels(stage, mock, monkeypatch):
    def cell(code):
        shown = []
        client.execute_interactive(code, timeout=PATIENCE, output_hook=shown.append)
        return next((one["content"] for one in shown if one["msg_type"] in ("execute_result", "error")), None)

    for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(stage.folder / "jupyter"))
    env = stage.env | {"IPYTHONDIR": os.environ["IPYTHONDIR"]}
    manager, client = start_new_kernel(cwd=stage.folder, env=env)
    try:
        script(mock, call("shout", word={"text": "**hi** <script>x</script> ![](http://127.0.0.1:1/a.png)"}), echo)
        assert not cell(
            "import msgspec\nfrom hubspoke import *\nclass Word(msgspec.Struct):\n  text: str\n"
            "def shout(word: Word): return word.text\n"
            "team = Team(model='supervisor', workers=[Worker('clerk', 'Works', model='clerk', tools=[shout])])"
        )
        html = cell("team.__enter__().run('Go')")["data"]["text/html"]
        assert "<strong>hi</strong> &lt;script&gt;" in html
        assert "<img" not in html
        script(mock, gate := Gate())
        with ThreadPoolExecutor() as pool:
            pool.submit(lambda: wait_for(lambda: gate.reached) and manager.interrupt_kernel())
            assert cell("team.run('Go', id='slow')")["ename"] == "KeyboardInterrupt"
        assert cell("(await team.arun('Go', id='slow')).status")["data"]["text/plain"] == "'cancelled'"
        assert not cell("team.__exit__()")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
