"""fetch: the public web only. The guard sits where sockets are made, so it judges the address really dialled."""

import asyncio
import ipaddress
import socket
from typing import Any

import aiohttp
from yarl import URL

from hubspoke_agents.documents.pages import html_text, pages_of
from hubspoke_agents.schema import Refusal
from hubspoke_agents.text import Unreadable, decode_text
from hubspoke_agents.tools.base import Site, Tool
from hubspoke_agents.tools.functions import function_tool
from hubspoke_bus.errors import ConfigError

MAX_BYTES = 10 * 1024 * 1024
MAX_SECONDS = 30
MAX_REDIRECTS = 10
REDIRECTS = {301, 302, 303, 307, 308}
HEADERS = {"User-Agent": "Hubspoke"}
WORD = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
NAT64 = ipaddress.ip_network("64:ff9b::/96")
UNICAST_6 = ipaddress.ip_network("2000::/3")
# Python calls these global: protocol assignments, and Azure's host service.
ALSO_PRIVATE = [ipaddress.ip_network(block) for block in ("192.0.0.0/24", "168.63.129.16/32")]


def fetch(site: Site) -> Tool:
    allowed = [_allowed_host(listed) for listed in site.worker.allow_hosts]

    async def fetch(url: str) -> str:
        """Get the main text of a web page or PDF."""
        try:
            async with asyncio.timeout(MAX_SECONDS):
                response, body = await _follow(URL(url.strip() if "://" in url else f"https://{url.strip()}"), allowed)
            text = await asyncio.to_thread(_text, response, body)
        except TimeoutError:
            raise Refusal(f"{url} took more than {MAX_SECONDS} seconds. Try another source.") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise Refusal(f"Cannot fetch {url}: {error}. Check the URL, or try another source.") from None
        return f"[{response.url}]\n{text.strip() or 'The page has no text. It may need JavaScript.'}"

    return function_tool(fetch, repeatable=True)


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if inner := ip.ipv4_mapped or ip.sixtofour or (ip in NAT64 and ipaddress.IPv4Address(ip.packed[-4:])):
            return is_public(str(inner))
        return ip in UNICAST_6 and ip.is_global
    return ip.is_global and not ip.is_multicast and not any(ip in block for block in ALSO_PRIVATE)


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    """The limit counts bytes after decompression."""
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if max(len(body), response.content_length or 0) > MAX_BYTES:
            raise Unreadable(f"it is larger than the limit of {MAX_BYTES:,} bytes")
    return bytes(body)


def _allowed_host(listed: str) -> URL:
    try:
        if (url := URL(f"//{listed}")).host and "/" not in listed and "*" not in listed:
            return url
    except ValueError:
        pass
    raise ConfigError(f'`allow_hosts` has {listed!r}. Write each as "host", "host:port" or "[IPv6 address]".')


async def _follow(url: URL, allowed: list[URL]) -> tuple[aiohttp.ClientResponse, bytes]:
    cookies = aiohttp.CookieJar()  # some sites redirect until a cookie is sent back
    for _ in range(MAX_REDIRECTS + 1):
        if url.scheme not in ("http", "https") or not url.host:
            raise Unreadable("only http and https URLs can be fetched")
        trusted = any(url.host == one.host and one.explicit_port in (None, url.port) for one in allowed)
        connector = aiohttp.TCPConnector(socket_factory=None if trusted else _public_socket)
        async with (
            aiohttp.ClientSession(connector=connector, headers=HEADERS, cookie_jar=cookies) as session,
            session.get(url, allow_redirects=False) as response,
        ):
            if response.status in REDIRECTS and "Location" in response.headers:
                url = url.join(URL(response.headers["Location"]))
            elif response.status >= 300:
                raise Unreadable(f"the server answered {response.status} {response.reason}")
            else:
                return response, await read_body(response)
    raise Unreadable(f"it redirects more than {MAX_REDIRECTS} times")


def _public_socket(target: Any) -> socket.socket:
    family, kind, protocol, _, address = target
    if not is_public(address[0]):
        raise PermissionError(0, "it is a private address, and the host is not in this worker's allow_hosts")
    return socket.socket(family, kind, protocol)


def _text(response: aiohttp.ClientResponse, body: bytes) -> str:
    if body.startswith(b"%PDF-") or response.content_type == "application/pdf":
        return "\n".join(f"[page {number}]\n{page}" for number, page in enumerate(pages_of(body, ".pdf"), 1))
    if response.content_type == WORD:
        return "".join(pages_of(body, ".docx"))
    if response.content_type.startswith(("image/", "audio/", "video/")):
        raise Unreadable(f"it is {response.content_type}, not text")
    # Servers say ISO-8859-1 when nobody has told them, whatever the page is in.
    declared = (response.charset or "").lower() not in ("", "iso-8859-1")
    text = body.decode(response.get_encoding(), errors="replace") if declared else decode_text(body)
    return _main_text(text, str(response.url)) if "html" in response.content_type else text


def _main_text(html: str, url: str) -> str:
    from trafilatura import extract

    return extract(html, url, output_format="markdown", include_links=True) or html_text(html)
