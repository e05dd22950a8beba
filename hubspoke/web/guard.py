"""Who may reach the server: someone with the token, at a loopback name, from no other site."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # any port, for tunnels
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


def problem(status: int, message: str) -> Response:
    """In the shape that OpenAI's clients read too."""
    return JSONResponse({"error": {"message": message}}, status)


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
        if not LOOPBACK.fullmatch(host):
            return problem(403, "This server answers only as 127.0.0.1 or localhost.")
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return problem(403, "This server answers no other site.")
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = bearer.strip() if scheme.lower() == "bearer" else request.query_params.get("token", "")
        if path.startswith("/static/") or secrets.compare_digest(given.encode(), self._token.encode()):
            return None
        if path == "/":
            return self._locked_page
        return problem(401, "Send the token that `hubspoke web` printed, as `Authorization: Bearer TOKEN`.")
