"""run_python, in each sandbox: what code can do, what it cannot, and that it always ends."""

import asyncio
import os
import sys

import psutil
import pytest

from hubspoke_agents.sandbox import kinds, process
from hubspoke_agents.tools import python
from hubspoke_agents.tools.sources import folder_files
from hubspoke_bus.errors import ConfigError
from stage import eventually, is_running
from toolbench import Bench, WebServer

SPIN = "with open('started', 'w') as file:\n    file.write('x')\nwhile True:\n    pass"
SANDBOXED, EVERY = ["bubblewrap", "monty"], ["bubblewrap", "monty", "none"]
REPLICA = """
import asyncio, pathlib, sys
from toolbench import Bench
async def main():
    bench = await Bench(pathlib.Path(sys.argv[1]), tools=["run_python"], sandbox=sys.argv[2]).open()
    await bench("run_python", code=sys.argv[3])
asyncio.run(main())
"""


def need(kind):
    if kind == "bubblewrap" and kinds.bubblewrap_problem():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(kinds.bubblewrap_problem())


async def coder(root, kind, **keys):
    need(kind)
    bench = await Bench(root, tools=["run_python"], sandbox=kind, **keys).open()
    bench.run = lambda code: bench("run_python", code=code)
    return bench


def data_path(kind, name):
    return f"/data/{name}" if kind == "monty" else name


@pytest.mark.parametrize("kind", EVERY)
async def test_code_reads_inputs_and_data_and_leaves_its_files(tmp_path, kind):
    bench = await coder(tmp_path, kind, data=["rate.txt"])
    bench.write("rate.txt", "6")
    (bench.folder / "input.txt").write_text("7")
    code = f"""
answer = int(open("input.txt").read()) * int(open("{data_path(kind, "rate.txt")}").read())
with open("out.txt", "w") as file:
    file.write(str(answer))
print("Größe")
answer"""
    assert await bench.run(code) == "Größe\n42"
    assert list(folder_files(bench.folder)) == ["input.txt", "out.txt"]
    assert bench.tools["run_python"].repeatable == (kind != "none")


@pytest.mark.parametrize("kind", SANDBOXED)
async def test_a_failure_shows_the_output_and_the_line(tmp_path, kind):
    answer = await (await coder(tmp_path, kind)).run("print('before')\n1 / 0")
    assert all(part in answer for part in ("Error: the code failed", "before", "line 2", "ZeroDivisionError"))


@pytest.mark.parametrize("kind", EVERY)
async def test_only_unsandboxed_code_reaches_the_host(tmp_path, kind):
    bench = await coder(tmp_path, kind)
    for path in (bench.write(".env", "hunter2"), bench.write("state/credentials", "hunter2")):
        assert ("hunter2" in await bench.run(f"open({str(path)!r}).read()")) == (kind == "none")
    async with WebServer().running() as server:
        await bench.run(f"import urllib.request\nurllib.request.urlopen({server.url!r})")
    assert len(server.requests) == (kind == "none")


@pytest.mark.parametrize("kind", ["bubblewrap", "none"])
async def test_code_gets_none_of_the_replicas_variables(tmp_path, kind, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    answer = await (await coder(tmp_path, kind)).run("import os\ndict(os.environ)")
    assert "HOME" in answer and "hunter2" not in answer


@pytest.mark.parametrize("kind", SANDBOXED)
async def test_data_is_read_only_current_and_without_hidden_files(tmp_path, kind):
    bench = await coder(tmp_path, kind, data=["."])
    for name in (".env", "state/credentials", "old/gone.txt", "kept.txt"):
        bench.write(name, "first")
    top = data_path(kind, tmp_path.name)
    listing = f"import os\nsorted(os.listdir('{top}'))"
    assert await bench.run(listing) == "['kept.txt', 'old']"
    (tmp_path / "old/gone.txt").unlink()
    bench.write("new", "second").replace(tmp_path / "kept.txt")
    assert await bench.run(listing) == "['kept.txt']"
    assert (await bench.run(f"open('{top}/kept.txt', 'w').write('x')")).startswith("Error")
    assert await bench.run(f"open('{top}/kept.txt').read()") == "second"


async def test_a_data_folder_and_an_own_folder_of_one_name_are_both_seen(tmp_path):
    bench = await coder(tmp_path, "bubblewrap", data=["docs"])
    bench.write("docs/old.md", "old")
    (bench.folder / "docs").mkdir()
    (bench.folder / "docs/new.md").write_text("new")
    assert await bench.run("open('docs/old.md').read() + open('docs/new.md').read()") == "oldnew"


async def test_code_can_run_a_script_beside_it_with_the_same_python(tmp_path):
    bench = await coder(tmp_path, "bubblewrap")
    (bench.folder / "job.py").write_text("import sys, msgspec\nprint(sys.version)")
    code = "import pathlib, subprocess\ndone = subprocess.run(['python', pathlib.Path(__file__).with_name('job.py')])"
    assert await bench.run(code) == sys.version


async def test_a_home_among_the_libraries_is_hidden(tmp_path, monkeypatch):
    root = tmp_path / "site-packages"
    monkeypatch.syspath_prepend(root)
    bench = await coder(root / "project", "bubblewrap")
    bench.write("state/credentials", "hunter2")
    bench.write(".env", "hunter2")
    assert await bench.run(f"import os\nos.listdir('{root}'), os.listdir('{bench.root}')") == "(['project'], [])"


async def test_a_file_left_by_the_code_is_never_imported_outside_the_sandbox(tmp_path):
    bench = await coder(tmp_path, "monty")
    (bench.folder / "json.py").write_text("raise SystemExit('imported')")
    assert await bench.run("1 + 1") == "2"


@pytest.mark.parametrize("kind", SANDBOXED)
@pytest.mark.parametrize(
    ("code", "keys", "told"),
    [
        (SPIN, {"python_seconds": 0.3}, "more than 0.3 seconds"),
        ("len('x' * 300_000_000)", {"python_megabytes": 200}, "MemoryError"),
        ("while True:\n    print('x' * 50_000)", {}, "printed more than"),
    ],
    ids=["time", "memory", "output"],
)
async def test_code_is_stopped_at_each_limit(tmp_path, kind, code, keys, told):
    answer = await (await coder(tmp_path, kind, **keys)).run(code)
    assert answer.startswith("Error") and told in answer and len(answer) < 10_000


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("[subprocess.Popen(['sleep', '30']) for _ in range(70)]", "64 processes"),
        ("os.fork(); os.fork(); held = 'x' * 150_000_000", "400 MB of memory"),
        ("for n in range(5): open(f'/tmp/{n}', 'w').truncate(250_000_000)", "1,024 MB"),
    ],
)
async def test_limits_hold_over_all_processes_and_files(tmp_path, code, told):
    bench = await coder(tmp_path, "bubblewrap", python_megabytes=400)
    assert told in await bench.run(f"import os, subprocess, time\n{code}\ntime.sleep(20)")


async def test_a_process_left_in_the_background_does_not_hold_up_the_result(tmp_path):
    bench = await coder(tmp_path, "bubblewrap", python_seconds=20)
    assert await bench.run("import subprocess\nsubprocess.Popen(['sleep', '50'])\nprint('done')") == "done"


async def all_end(family):
    assert family
    await eventually(lambda: not any(is_running(member.pid) for member in family), 10)


@pytest.mark.parametrize("kind", EVERY)
async def test_cancelling_ends_the_code(tmp_path, kind):
    bench, before = await coder(tmp_path, kind), set(psutil.Process().children(recursive=True))
    running = asyncio.create_task(bench.run(SPIN))
    await eventually((bench.folder / "started").exists)
    family = set(psutil.Process().children(recursive=True)) - before
    running.cancel()
    await asyncio.wait([running])
    await all_end(family)


@pytest.mark.parametrize("kind", EVERY)
async def test_killing_the_replica_ends_the_code(tmp_path, kind):
    need(kind)
    replica = psutil.Popen([sys.executable, "-c", REPLICA, tmp_path, kind, SPIN], cwd=os.path.dirname(__file__))
    await eventually(lambda: list(tmp_path.rglob("started")))
    family = replica.children(recursive=True)
    replica.kill()
    replica.wait()
    await all_end(family)


async def test_only_a_few_sandboxes_run_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(python, "AT_ONCE", 1)
    bench = await coder(tmp_path, "none")
    code = f"import os, time\nos.mkdir('turn')\ntime.sleep({process.WATCH_SECONDS})\nos.rmdir('turn')\n'alone'"
    assert await asyncio.gather(bench.run(code), bench.run(code)) == ["alone", "alone"]


async def test_without_bubblewrap_monty_serves_and_says_how_to_get_more(tmp_path, monkeypatch):
    monkeypatch.setattr(kinds, "bubblewrap_problem", lambda: "bubblewrap is not installed")
    bench = await Bench(tmp_path, tools=["run_python"]).open()
    assert "subset of Python" in bench.tools["run_python"].spec.description
    assert "Monty" in bench.site.notes[0] and "apt install bubblewrap" in bench.site.notes[0]
    with pytest.raises(ConfigError, match="not installed"):
        await Bench(tmp_path, tools=["run_python"], sandbox="bubblewrap").open()
