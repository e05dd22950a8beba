"""Who may reach the server: someone with the token, at a loopback name, from no other site."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # any port, for tunnels
# A container's names for its host. Nobody can register a name under .internal, so no site can rebind one.
CONTAINER_HOST = re.compile(r"host\.(docker|containers)\.internal(:\d+)?", re.IGNORECASE)
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
TASK_FAILED = 424  # no 5xx, which every SDK sends again
HEADERS = {
    "Content-Security-Policy": POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


def error_body(status: int, message: str, code: str | None = None) -> dict[str, object]:
    """In the shape that OpenAI's clients read."""
    kind = "server_error" if status >= 500 or status == TASK_FAILED else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def problem(status: int, message: str, code: str | None = None) -> Response:
    """A retry would be a new task, and paid for anew."""
    return JSONResponse(error_body(status, message, code), status, {"X-Should-Retry": "false"})


class Guard:
    """The token is never a cookie, because a browser sends cookies to every port of a host."""

    def __init__(self, app: ASGIApp, token: str, locked_page: Response) -> None:
        self._app, self._token, self._locked_page = app, token, locked_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._refusal(HTTPConnection(scope)) or self._app)(scope, receive, with_headers)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        host, path = request.headers.get("host", ""), request.scope["path"]
        if not (LOOPBACK.fullmatch(host) or (path.startswith("/v1/") and CONTAINER_HOST.fullmatch(host))):
            return problem(403, "This server answers only as 127.0.0.1 or localhost.")
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return problem(403, "This server answers no other site.")
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = bearer.strip() if scheme.lower() == "bearer" else request.query_params.get("token", "")
        if path.startswith("/static/") or secrets.compare_digest(given.encode(), self._token.encode()):
            return None
        if path == "/":
            return self._locked_page
        return problem(
            401, "Send the token that `hubspoke web` printed, as `Authorization: Bearer TOKEN`.", "invalid_api_key"
        )
