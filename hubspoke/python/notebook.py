"""A result as HTML for a notebook. Nothing in it runs, or loads from elsewhere."""

import base64
import mimetypes
from collections.abc import Mapping
from html import escape

import msgspec

from hubspoke.results import Result
from hubspoke.web.markdown import Element, render
from hubspoke.wording import sources, spending

MAX_PICTURE_BYTES = 5_000_000
NO_MATHS = {"class": "tex2jax_ignore mathjax_ignore"}  # or two prices would make a formula


def as_html(result: Result, contents: Mapping[str, bytes]) -> str:
    text = result.answer if result.output is None else f"```\n{msgspec.json.format(result.answer)}\n```"
    parts = [_tag("p", _tag("b", result.status), f": {result.reason}")] if result.status != "done" else []
    parts += render(text, ())
    for name, data in contents.items():
        if (kind := mimetypes.guess_type(name)[0] or "").startswith("image/") and len(data) <= MAX_PICTURE_BYTES:
            parts.append(("img", {"alt": name, "src": f"data:{kind};base64,{base64.b64encode(data).decode()}"}, []))
    for label, items in (("Sources", sources(result)), ("Files", [file.name for file in result.files])):
        parts += [_tag("p", _tag("small", f"{label}: {'; '.join(items)}"))] if items else []
    reports = [_tag("li", _tag("b", one.id), f" {one.status}: {one.reason or one.summary}") for one in result.reports]
    summary = _tag("summary", f"Task {result.task}, {result.status}: {spending(result.usage)}")
    return _html(("div", NO_MATHS, [*parts, _tag("details", summary, _tag("ul", *reports))]))


def _tag(name: str, *children: Element) -> Element:
    return name, {}, list(children)


def _html(element: Element) -> str:
    if isinstance(element, str):
        return escape(element)
    name, attributes, children = element
    opening = "<" + " ".join([name, *(f'{key}="{escape(value)}"' for key, value in attributes.items())]) + ">"
    return opening if name in ("br", "hr", "img") else f"{opening}{''.join(map(_html, children))}</{name}>"
