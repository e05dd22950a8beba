"""Markdown as a tree of plain elements. The page builds them one by one, so it never parses HTML."""

from collections.abc import Collection
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

Element = str | tuple[str, dict[str, str], list["Element"]]  # text, or a tag with attributes and children

MAX_CHARS = 200_000
PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def render(text: str, files: Collection[str]) -> list[Element]:
    """An image is shown only if it is one of `files`. A text that is too long or too deep stays plain."""
    try:
        if len(text) <= MAX_CHARS:
            return _inside(SyntaxTreeNode(PARSER.parse(text)), files)
    except RecursionError:
        pass
    return [("pre", {}, [text])]


def _inside(node: SyntaxTreeNode, files: Collection[str]) -> list[Element]:
    return [element for child in node.children for element in _elements(child, files)]


def _elements(node: SyntaxTreeNode, files: Collection[str]) -> list[Element]:
    inside = _inside(node, files)
    match node.type:
        case "fence" | "code_block":
            return [("pre", {}, [node.content])]
        case "code_inline":
            return [("code", {}, [node.content])]
        case "softbreak":
            return [("br", {}, [])]
        case "link" | "image":
            return _reference(node, inside, files)
    if not node.tag or node.hidden:
        return inside if node.children else [node.content]
    alignment = str(node.attrs.get("style", "")).removeprefix("text-align:")
    attributes = {"class": alignment, "start": str(node.attrs.get("start", ""))}
    return [(node.tag, {name: value for name, value in attributes.items() if value}, inside)]


def _reference(node: SyntaxTreeNode, inside: list[Element], files: Collection[str]) -> list[Element]:
    target = str(node.attrs.get("href") or node.attrs.get("src", ""))
    if (name := unquote(target).removeprefix("./")) in files:
        return [("picture" if node.type == "image" else "file", {"name": name}, inside)]
    if not target.lower().startswith(("http://", "https://", "mailto:")):
        return inside
    label: list[Element] = ["[image: ", *inside, "]"] if node.type == "image" else inside
    return [("a", {"href": target, "title": target, "rel": "noopener noreferrer", "target": "_blank"}, label)]
