"""web_search, through SearXNG, Brave or Tavily."""

import html
import os
import re
from typing import Any

import aiohttp
import msgspec
from msgspec import Struct

from hubspoke_agents.roles import WebSearch
from hubspoke_agents.schema import Refusal
from hubspoke_agents.tools.base import Site, Tool
from hubspoke_agents.tools.fetch import HEADERS, MAX_SECONDS, read_body
from hubspoke_agents.tools.functions import function_tool
from hubspoke_bus.errors import ConfigError

MAX_RESULTS = 8
SNIPPET_CHARS = 1000
VARIABLES = {"searxng": "SEARXNG_URL", "brave": "BRAVE_API_KEY", "tavily": "TAVILY_API_KEY"}
URLS = {"brave": "https://api.search.brave.com", "tavily": "https://api.tavily.com"}


class Result(Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None
    description: str | None = None  # Brave's name for the content


class Answer(Struct):
    results: list[Result] = []
    web: "Answer | None" = None  # where Brave puts its results
    unresponsive_engines: list[Any] = []  # SearXNG's


def web_search(site: Site) -> Tool | None:
    if not (service := site.worker.web_search or _from_environment()):
        site.notes.append(f"web_search is not offered. To offer it, set one of {', '.join(VARIABLES.values())}.")
        return None
    url, key = _url(service), _key(service)

    async def web_search(query: str) -> str:
        """Search the web. Gives titles, URLs and snippets."""
        try:
            answer = await _ask(service.provider, _request(service.provider, url, key, query))
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            # Not the error's own text, which may hold the service's URL and its password.
            raise Refusal(f"The {service.provider} search failed ({type(error).__name__}). Report this.") from None
        results = [result for result in (answer.web or answer).results if result.url][:MAX_RESULTS]
        if answer.unresponsive_engines and not results:
            raise Refusal(f"Nothing was found, and some engines did not answer: {answer.unresponsive_engines}")
        return "\n\n".join(map(_shown, results)) or "Nothing was found. Try other words."

    tool = function_tool(web_search, repeatable=True)
    tool.note = f"web_search uses {service.provider}."
    return tool


def _from_environment() -> WebSearch | None:
    chosen = (msgspec.convert({"provider": name}, WebSearch) for name, key in VARIABLES.items() if os.environ.get(key))
    return next(chosen, None)


def _url(service: WebSearch) -> str:
    url = service.url or URLS.get(service.provider) or os.environ.get(VARIABLES["searxng"], "")
    if not url.startswith(("http://", "https://")):
        raise ConfigError("web_search needs a URL that starts with http:// or https://. Set its `url`, or SEARXNG_URL.")
    return url.rstrip("/").removesuffix("/search")


def _key(service: WebSearch) -> str:
    if service.provider == "searxng":
        return ""
    variable = service.api_key_env or VARIABLES[service.provider]
    if not (key := os.environ.get(variable, "").strip()):
        raise ConfigError(f"web_search needs a {service.provider} key. Set {variable} where this role runs.")
    return key


def _request(provider: str, url: str, key: str, query: str) -> dict[str, Any]:
    if provider == "brave":
        params, headers = {"q": query, "count": MAX_RESULTS}, {"X-Subscription-Token": key}
        return {"method": "GET", "url": f"{url}/res/v1/web/search", "params": params, "headers": headers}
    if provider == "tavily":
        body, headers = {"query": query, "max_results": MAX_RESULTS}, {"Authorization": f"Bearer {key}"}
        return {"method": "POST", "url": f"{url}/search", "json": body, "headers": headers}
    return {"method": "GET", "url": f"{url}/search", "params": {"q": query, "format": "json"}}


async def _ask(provider: str, request: dict[str, Any]) -> Answer:
    headers, timeout = HEADERS | {"Accept": "application/json"}, aiohttp.ClientTimeout(MAX_SECONDS)
    async with (
        aiohttp.ClientSession(headers=headers, timeout=timeout, trust_env=True) as session,
        session.request(**request, allow_redirects=False) as response,  # a redirect could carry the key away
    ):
        if response.status != 200:
            raise Refusal(f"The {provider} search answered {response.status}. {_advice(provider, response.status)}")
        return msgspec.json.decode(await read_body(response), type=Answer)


def _advice(provider: str, status: int) -> str:
    if provider == "searxng" and status == 403:
        return "Report that json must be added to search.formats in its settings.yml."
    if status in (401, 403):
        return "Report that its key was refused."
    return "Its rate limit was reached: search once at a time." if status == 429 else "Try once more, then report this."


def _shown(result: Result) -> str:
    snippet = result.content or html.unescape(re.sub("</?strong>", "", result.description or ""))
    return f"{result.title or ''}\n{result.url}\n{snippet[:SNIPPET_CHARS]}".strip()
