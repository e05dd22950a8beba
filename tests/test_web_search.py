"""web_search, against a loopback server that answers as each provider does."""

import json

import pytest

from hubspoke_agents.roles import WebSearch
from hubspoke_agents.tools.websearch import VARIABLES
from hubspoke_bus.errors import ConfigError
from toolbench import Bench, WebServer

QUERY = 'tea & "milk"=1 #ü'
RESULT = {"title": "Tea", "url": "https://example.com/tea"}
SHOWN = "Tea\nhttps://example.com/tea\nTea & milk"


@pytest.fixture(autouse=True)
async def service(monkeypatch):
    for variable in VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("MY_KEY", "hunter2")
    async with WebServer().running() as server:
        yield server


async def ask(root, service, provider):
    bench = await Bench(root, tools=["web_search"], web_search=WebSearch(**settings(service, provider))).open()
    return await bench("web_search", query=QUERY)


def settings(service, provider):
    return {"provider": provider, "url": service.url, "api_key_env": "MY_KEY"}


async def test_it_is_offered_only_when_configured(tmp_path):
    bench = await Bench(tmp_path, tools=["web_search"]).open()
    assert not bench.tools
    assert "SEARXNG_URL" in bench.site.notes[0]


async def test_searxng_is_found_through_the_environment(tmp_path, service, monkeypatch):
    monkeypatch.setenv("SEARXNG_URL", f"{service.url}/")
    service.pages["/search"] = {"text": json.dumps({"results": [RESULT | {"content": "Tea & milk"}]})}
    bench = await Bench(tmp_path, tools=["web_search"]).open()
    assert await bench("web_search", query=QUERY) == SHOWN
    assert dict(service.requests[0][0].query) == {"q": QUERY, "format": "json"}


async def test_brave(tmp_path, service):
    results = [RESULT | {"description": "<strong>Tea</strong> &amp; milk"}]
    service.pages["/res/v1/web/search"] = {"text": json.dumps({"web": {"results": results}})}
    assert await ask(tmp_path, service, "brave") == SHOWN
    request, _ = service.requests[0]
    assert (request.method, request.query["q"], request.headers["X-Subscription-Token"]) == ("GET", QUERY, "hunter2")


async def test_tavily(tmp_path, service):
    service.pages["/search"] = {"text": json.dumps({"results": [RESULT | {"content": "Tea & milk", "score": 1}]})}
    assert await ask(tmp_path, service, "tavily") == SHOWN
    request, body = service.requests[0]
    assert (request.method, request.headers["Authorization"]) == ("POST", "Bearer hunter2")
    assert json.loads(body)["query"] == QUERY


@pytest.mark.parametrize(
    ("provider", "page", "told"),
    [
        ("searxng", {"status": 403}, "search.formats"),
        ("searxng", {"text": '{"results": [], "unresponsive_engines": [["x", "CAPTCHA"]]}'}, "CAPTCHA"),
        ("tavily", {"status": 401, "text": "bad key hunter2"}, "key was refused"),
        ("tavily", {"status": 307, "headers": {"Location": "/elsewhere"}}, "307"),
        ("tavily", {"text": "<html>"}, "failed"),
    ],
)
async def test_a_failure_is_explained_without_the_key(tmp_path, service, provider, page, told):
    service.pages["/search"] = page
    answer = await ask(tmp_path, service, provider)
    assert answer.startswith("Error") and told in answer and "hunter2" not in answer


async def test_a_provider_with_no_key_is_an_error(tmp_path, service):
    with pytest.raises(ConfigError, match="BRAVE_API_KEY"):
        await Bench(tmp_path, tools=["web_search"], web_search=WebSearch(provider="brave", url=service.url)).open()
