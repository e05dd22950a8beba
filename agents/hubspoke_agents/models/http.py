"""The HTTP client that we hand to the SDK: aiohttp directly, without httpx's cookies, redirects and auth flows.

It keeps what matters to a model call: streaming, timeouts, proxies from the environment and the system's certificates.
"""

import contextlib
import functools
import urllib.request
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp
import httpx2

CONNECT_SECONDS = 4
READ_SECONDS = 600


class LeanClient(httpx2.AsyncClient):
    def __init__(self, base_url: str) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self.own_headers: dict[str, str] = {}
        self._endpoint = httpx2.URL(base_url)
        proxies = {} if urllib.request.proxy_bypass(self._endpoint.host) else urllib.request.getproxies()
        self._proxy = proxies.get(self._endpoint.scheme) or proxies.get("all")

    @functools.cached_property
    def _session(self) -> aiohttp.ClientSession:
        secure = self._endpoint.scheme == "https"
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=httpx2.create_ssl_context() if secure else True),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS),
            proxy=self._proxy,
        )

    def build_request(self, method: str, url: Any, **parts: Any) -> httpx2.Request:
        """Without the SDK's headers: ours are sent instead."""
        return httpx2.Request(method, url, content=parts["content"])

    async def send(self, request: httpx2.Request, *, stream: bool = False, **_: Any) -> httpx2.Response:
        with _as_httpx_errors():
            response = await self._session.request(
                request.method,
                str(request.url),
                headers=self.own_headers,  # not on the session, whose headers a proxy gets too
                data=request.content,
                allow_redirects=False,
            )
            headers = [pair for pair in response.raw_headers if pair[0].lower().startswith(b"retry-after")]
            if stream:
                return httpx2.Response(response.status, headers=headers, stream=_Body(response), request=request)
            return httpx2.Response(response.status, headers=headers, content=await response.read(), request=request)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            async for piece in self._response.content.iter_any():
                yield piece

    async def aclose(self) -> None:
        self._response.release()


@contextlib.contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
        raise httpx2.ConnectError(str(error)) from error
    except (aiohttp.ClientError, TimeoutError) as error:
        raise httpx2.ReadError(str(error) or type(error).__name__) from error
