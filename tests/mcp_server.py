"""An MCP server for tests: over stdio, or over HTTP on the listening socket whose descriptor is given."""

import os
import socket
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError


class Server(MCPServer):
    async def list_tools(self):
        if os.environ.get("BROKEN"):
            raise RuntimeError("cannot list")
        return await super().list_tools()


server = Server("shop", log_level="CRITICAL")


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool(name="shop.add")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def refuse() -> str:
    raise ToolError("out of stock")


@server.tool()
def crash() -> str:
    with open("crashes", "a") as file:
        file.write("x")
    os._exit(1)


@server.tool()
def secrets(context: Context) -> str:
    return f"{os.environ.get('OPENAI_API_KEY')} {os.environ.get('TOKEN')} {(context.headers or {}).get('x-token')}"


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
