"""Tools from MCP servers: both transports, restarts, failures, and names that must not be mistyped."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mcp.types import Tool

from hubspoke_agents.roles import McpServer
from hubspoke_agents.tools import mcp
from hubspoke_agents.tools.base import Interrupted
from hubspoke_bus.errors import ConfigError
from mock_model import call, echo
from stage import eventually, is_running
from toolbench import Bench

COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


async def test_a_stdio_server_serves_fails_and_comes_back(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    bench = await Bench(tmp_path, mcp=[McpServer(command=COMMAND, env={"TOKEN": "given"})], repeatable=["pid"]).open()
    assert [name for name, tool in bench.tools.items() if tool.repeatable] == ["pid"]
    assert bench.tools["shop_add"].spec.description == "Add two numbers."
    assert await bench("shop_add", a=1, b=2) == "3"
    assert await bench("secrets") == "None given None"
    first = await bench("pid")
    assert (await bench("refuse")).startswith("Error") and await bench("pid") == first

    os.kill(int(first), signal.SIGKILL)
    await eventually(lambda: not is_running(first))
    assert int(await bench("pid")) != int(first)

    with pytest.raises(Interrupted):
        await bench("crash")
    assert (tmp_path / "crashes").read_text() == "x"


async def test_an_http_server_may_restart_between_calls(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def start():
            return subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()], cwd=tmp_path)

        url, server = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", start()
        try:
            bench = await Bench(tmp_path, mcp=[McpServer(url=url, headers={"X-Token": "given"})]).open()
            assert (await bench("secrets")).endswith("given")
            server.kill()
            server.wait()
            server = start()
            assert await bench("pid") == str(server.pid)
            with pytest.raises(Interrupted):
                await bench("crash")
        finally:
            server.kill()
            server.wait()


async def test_failing_servers_are_named_and_stop_no_one(stage, mock):
    workers = {
        "clerk": {"mcp": [{"command": COMMAND, "allow": ["refuse"]}]},
        "other": {"mcp": [{"name": "warehouse", "command": COMMAND, "env": {"BROKEN": "1"}}]},
    }
    stage.team(workers)
    mock.on("supervisor", [call("clerk", instruction="order"), call("other", instruction="help")], echo)
    mock.on("clerk", call("refuse"), echo)
    mock.on("other", "helped")
    up = stage.up()
    result = await stage.run()
    assert result.status == "done" and "out of stock" in result.answer and "helped" in result.answer
    assert mock.seen("clerk")[0].tools == ["refuse", "report"]
    logs = [up.log, *stage.home.rglob("*.log")]
    assert any("MCP server warehouse did not list" in log.read_text() for log in logs)


@pytest.fixture
def listed(monkeypatch):
    """Listings with no process: the server named `down` fails."""

    async def list_tools(server):
        if server.name == "down":
            raise ExceptionGroup("", [OSError(f"no answer from {server.settings.url}")])
        return [Tool(name=name, input_schema={"type": "object"}) for name in ("pay", "look")]

    monkeypatch.setattr(mcp.Server, "list_tools", list_tools)


def named(name, **keys):
    return McpServer(name=name, url="http://127.0.0.1/hunter2", **keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"mcp": [named("up")], "approve": ["pya"]},
        {"mcp": [named("up")], "repeatable": ["pya"]},
        {"mcp": [named("up", allow=["pya"])]},
        {"mcp": [named("up"), named("down", allow=["ship"])], "approve": ["pya"]},
    ],
)
async def test_a_mistyped_tool_is_an_error(tmp_path, listed, keys):
    with pytest.raises(ConfigError, match=r"'pya'.*Use: pay, look"):
        await Bench(tmp_path, **keys).open()


async def test_two_tools_of_one_name_are_an_error(tmp_path, listed):
    with pytest.raises(ConfigError, match="taken"):
        await Bench(tmp_path, mcp=[named("up"), named("too")]).open()


async def test_a_failed_listing_is_noted_without_its_url(tmp_path, listed):
    bench = await Bench(tmp_path, mcp=[named("up"), named("down", allow=["ship"])], approve=["ship"]).open()
    assert list(bench.tools) == ["pay", "look"]
    (note,) = bench.site.notes
    assert note.startswith("unhealthy: the MCP server down") and "hunter2" not in note


async def test_an_approval_that_cannot_be_checked_withholds_the_tools(tmp_path, listed):
    bench = await Bench(tmp_path, mcp=[named("up"), named("down")], approve=["pya"]).open()
    assert not bench.tools
    assert "'pya'" in bench.site.notes[-1]
