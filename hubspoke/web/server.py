"""The server. To serve more, add routes in `create_app`: the guard covers them all."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from hubspoke.client import Client
from hubspoke.web.api import Api
from hubspoke.web.completions import Completions
from hubspoke.web.guard import Guard, problem
from hubspoke.web.index import Index
from hubspoke_bus.errors import ConfigError, Denied, HubspokeError, Unavailable

STATIC = Path(__file__).with_name("static")
MAX_BODY_BYTES = 140_000_000  # the page's 100 MB of files, in base64
STATUS = {ConfigError: 400, Denied: 403, Unavailable: 503}


def create_app(client: Client, index: Index, token: str) -> Starlette:
    page = (STATIC / "index.html").read_text()
    routes = [
        Route("/", lambda request: HTMLResponse(page)),
        Mount("/static", StaticFiles(directory=STATIC)),
        Mount("/api", routes=Api(client, index).routes()),
        Mount("/v1", routes=Completions(client).routes()),
    ]
    # The page holds no data. Locked, it uses the token that the browser kept, or asks for it.
    guard = Middleware(Guard, token=token, locked_page=HTMLResponse(page, 401))
    explained = {HubspokeError: _explain, HTTPException: _explain}
    return Starlette(False, routes, [guard], explained, max_body_size=MAX_BODY_BYTES)


def listen(port: int) -> socket.socket:
    if not 0 <= port < 65536:
        raise ConfigError(f"{port} is no port. Use 1 to 65535, or 0 for any free one.")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise ConfigError(f"Cannot listen on port {port}: {reason}. Choose another with --port.") from None
    # asyncio sets this only on sockets of its own. Without it each response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve(client: Client, listener: socket.socket, token: str, ready: Callable[[], None]) -> None:
    """Until SIGINT, SIGTERM or SIGHUP."""
    index = Index(client)
    app = create_app(client, index, token)
    server = _Server(uvicorn.Config(app, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=2))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, server.handle_exit, number, None)
    async with index.kept_live():
        ready()
        await server.serve([listener])


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would raise the signal again, and end the process before the team is stopped


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(error.status_code, f"{error.detail}: {request.method} {request.url.path}")
    return problem(next((status for kind, status in STATUS.items() if isinstance(error, kind)), 409), str(error))
