"""From what a worker lists to its tools."""

import re
from typing import Any

from hubspoke_agents.extras import require
from hubspoke_agents.tools.base import Site, Tool
from hubspoke_agents.tools.functions import call_function, function_tool, load
from hubspoke_bus.errors import ConfigError

# Each is a function from a Site to a Tool, or to None if it is not configured. A module loads only if it is listed.
BUILT_IN = {
    "search": "search",
    "web_search": "websearch",
    "fetch": "fetch",
    "list_files": "files",
    "read_file": "files",
    "write_file": "files",
    "run_python": "python",
    "list_tables": "sql",
    "run_sql": "sql",
}
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def tool_name(listed: Any) -> str:
    return listed.rpartition(":")[2] if isinstance(listed, str) else getattr(listed, "__name__", repr(listed))


def built_in(name: str, site: Site) -> Tool | None:
    tool: Tool | None = load(f"hubspoke_agents.tools.{BUILT_IN[name]}:{name}")(site)
    return tool


async def open_tools(site: Site) -> dict[str, Tool]:
    worker, tools = site.worker, {}
    for listed in worker.tools:
        name = tool_name(listed)
        if isinstance(listed, str) and listed in BUILT_IN:
            tool = built_in(name, site)
        else:
            if not callable(function := load(listed)):
                raise ConfigError(f"The tool {listed!r} is not a function.")
            tool = function_tool(function, repeatable=name in worker.repeatable, call=call_function)
            tool.spec.name = name
        if tool:
            tools[name] = tool
    if worker.mcp:
        require("mcp", "mcp", "An MCP server")
        from hubspoke_agents.tools.mcp import add_mcp_tools

        await add_mcp_tools(site, tools)
    site.notes += [tool.note for tool in tools.values() if tool.note]
    return tools


def pager(site: Site) -> Tool:
    """Reads the long texts in an assignment's folder, for a worker that does not list read_file."""
    from hubspoke_agents.tools.files import reader

    return reader(data=dict)
