"""fetch, against servers on loopback. Other addresses are only classified, never dialled."""

import asyncio
import gzip
import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubspoke_agents.tools import fetch
from hubspoke_bus.errors import ConfigError
from toolbench import Bench, WebServer, pdf

PROSE = "Walruses live in the Arctic and feed on clams, which they find with their whiskers. " * 6
PRIVATE = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.100 224.0.0.1
255.255.255.255 :: ::1 fe80::1%eth0 fd00::1 fec0::1 ff0e::1 ::127.0.0.1 2001::1"""


@pytest.fixture
async def site():
    async with WebServer().running() as server:
        yield server


@pytest.fixture
async def bench(tmp_path, site):
    return await Bench(tmp_path, tools=["fetch"], allow_hosts=[site.host]).open()


def redirect(url):
    return {"status": 302, "headers": {"Location": url}}


async def test_a_page_gives_its_main_text_and_final_url(bench, site):
    html = f"<html><body><nav><a href='/in'>Log in</a></nav><article><p>{PROSE}</p></article></body></html>"
    site.pages = {"/old": redirect("new"), "/new": {"text": html, "content_type": "text/html"}}
    assert await bench("fetch", url=f"{site.url}/old") == f"[{site.url}/new]\n{PROSE.strip()}"


@pytest.mark.parametrize(
    ("page", "text"),
    [
        (lambda: {"body": pdf("one", "two")}, "[page 1]\none\n[page 2]\ntwo"),
        (lambda: {"text": '{"a": "<b>"}', "content_type": "application/json"}, '{"a": "<b>"}'),
        (lambda: {"text": "<p>Цена</p>", "content_type": "text/html", "charset": "koi8-r"}, "Цена"),
        (lambda: {"body": "Café".encode(), "content_type": "text/plain", "charset": "ISO-8859-1"}, "Café"),
    ],
)
async def test_other_kinds_of_page_are_read(bench, site, page, text):
    site.pages["/"] = page()
    assert await bench("fetch", url=f"{site.url}/") == f"[{site.url}/]\n{text}"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_loopback_is_refused_by_default(tmp_path, site, host):
    bench = await Bench(tmp_path, tools=["fetch"]).open()
    assert "private address" in await bench("fetch", url=f"http://{host}:{site.port}/")
    assert not site.requests


async def test_a_redirect_to_a_private_address_is_refused(bench, site):
    async with WebServer().running() as inner:
        site.pages["/"] = redirect(inner.url)
        assert "private address" in await bench("fetch", url=site.url)
    assert not inner.requests


async def test_a_host_with_no_port_is_allowed_on_any(tmp_path, site):
    site.pages["/"] = {"text": "hello"}
    bench = await Bench(tmp_path, tools=["fetch"], allow_hosts=["127.0.0.1"]).open()
    assert (await bench("fetch", url=site.url)).endswith("hello")


async def test_an_allowed_host_written_as_a_url_is_an_error(tmp_path, site):
    with pytest.raises(ConfigError, match="host:port"):
        await Bench(tmp_path, tools=["fetch"], allow_hosts=[site.url]).open()


@pytest.mark.parametrize("address", PRIVATE.split())
def test_special_addresses_are_not_public(address):
    assert not fetch.is_public(address)


def test_ordinary_addresses_are_public():
    assert fetch.is_public("93.184.215.14") and fetch.is_public("2606:2800:21f::1")


@given(st.ip_addresses(v=4))
def test_an_address_wrapped_in_ipv6_is_judged_as_itself(address):
    wrapped = [f"::ffff:{address}", f"64:ff9b::{address}", ipaddress.IPv6Address(0x2002 << 112 | int(address) << 80)]
    assert {fetch.is_public(str(one)) for one in wrapped} == {fetch.is_public(str(address))}


async def test_failures_name_their_cause(bench, site):
    site.pages = {
        "/loop": redirect("/loop"),
        "/file": redirect(bench.write("a.txt", "secret").as_uri()),
        "/packed": {"body": gzip.compress(b"a" * (fetch.MAX_BYTES + 1)), "headers": {"Content-Encoding": "gzip"}},
        "/picture": {"body": b"GIF", "content_type": "image/gif"},
    }
    causes = {"loop": "redirects", "file": "only http", "packed": "limit", "picture": "not text", "missing": "404"}
    for path, cause in causes.items():
        answer = await bench("fetch", url=f"{site.url}/{path}")
        assert answer.startswith("Error") and cause in answer[:300]


async def test_a_slow_page_is_given_up(bench, site, monkeypatch):
    monkeypatch.setattr(fetch, "MAX_SECONDS", 0.1)
    site.pages["/"] = lambda request: asyncio.sleep(20)
    assert "took more than" in await bench("fetch", url=site.url)
