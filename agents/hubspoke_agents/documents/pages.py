"""From a document to its pages: a PDF's own, or for any other format pieces of a fixed size."""

import io
import logging
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from textwrap import dedent
from typing import Any

from hubspoke_agents.schema import to_text
from hubspoke_agents.text import Unreadable, decode_text

PAGE_CHARS = 20_000
MAX_BYTES = 64 * 1024 * 1024
MAX_PDF_PAGES = 5000
HTML = {".html", ".htm", ".xhtml"}
TABLES = {".xlsx", ".xls", ".ods", ".parquet", ".sqlite", ".sqlite3", ".db"}
HTML_BLOCKS = "p div br hr li dt dd tr pre title h1 h2 h3 h4 h5 h6 section article header footer nav blockquote table"
# Without these, digits would join the number beside them.
MARKS = {"sup": ("^", ""), **dict.fromkeys(["s", "del", "strike", "dstrike"], ("~~", "~~"))}
CELL_BREAK = "\ufdd0"  # no character of any text
WORD_GAPS = {**dict.fromkeys(["p", "br", "cr", "tr"], "\n"), "tab": "\t", "ptab": "\t", "noBreakHyphen": "-"}
WORD_PARTS = re.compile(r"word/(document|footnotes|endnotes|header|footer)\d*\.xml")


def stamp(path: Path) -> str:
    """Changes when the file does."""
    state = path.stat()
    return f"{state.st_size} {state.st_mtime_ns} {state.st_ino} {state.st_mode}"


def read_pages(path: Path) -> list[str]:
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise Unreadable(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        return pages_of(path.read_bytes(), path.suffix.lower())
    except OSError as error:
        raise Unreadable(error.strerror) from None


def pages_of(data: bytes, suffix: str) -> list[str]:
    if suffix in TABLES:
        raise Unreadable("it holds tables, which run_sql or run_python can read")
    try:
        if suffix == ".pdf" or data.startswith(b"%PDF-"):
            return _pdf_pages(data)
        if suffix == ".docx":
            text = _word_text(data)
        else:
            text = html_text(decode_text(data)) if suffix in HTML else decode_text(data)
    except Unreadable:
        raise
    except Exception as error:  # parsers raise all kinds on damaged files
        raise Unreadable(f"it is damaged, protected or not a document ({error})") from None
    return list(pieces(re.sub("\r\n?", "\n", text), PAGE_CHARS)) or [""]


def pieces(text: str, size: int) -> Iterator[str]:
    """Cut at the end of a paragraph, line, sentence or word if there is one in a piece's second half."""
    start = 0
    while start < len(text):
        end = start + size
        for gap in ("\n\n", "\n", ". ", " ") if end < len(text) else ():
            if (found := text.rfind(gap, start + size // 2, end)) >= 0:
                end = found + len(gap)
                break
        yield text[start:end]
        start = end


def html_text(html: str) -> str:
    """All that a reader would see."""
    from lxml import etree

    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    if (root := etree.fromstring(html.encode(errors="replace"), parser)) is None:
        return ""
    for hidden in root.xpath("//span[@hidden or contains(translate(@style, ' ', ''), 'display:none')]"):
        hidden.tag = "template"  # such as a cell's sort key. A hidden block may be a tab, which a reader can open
    etree.strip_elements(root, "script", "style", "template", with_tail=False)
    for node in root.iter():
        if not node.xpath("boolean(ancestor-or-self::pre)"):
            node.text, node.tail = (re.sub(r"\s+", " ", text or "") for text in (node.text, node.tail))
    for node in root.iter(*HTML_BLOCKS.split(), *MARKS):
        in_cell = node.tag != "tr" and node.xpath("boolean(ancestor::td | ancestor::th)")
        before, after = MARKS.get(node.tag, (CELL_BREAK, CELL_BREAK) if in_cell else ("\n", "\n"))
        node.text, node.tail = before + (node.text or ""), after + (node.tail or "")
    for table in root.iter("table"):
        _mark_columns(table.xpath("tr | */tr"))
    return _without_blank_lines("".join(root.itertext())).strip()


def _mark_columns(rows: list[Any]) -> None:
    """One bar for each column, also where a merged cell covers it, so that no value slips under another heading."""
    covered: dict[int, int] = {}  # for each column, the first row that is free again
    for number, row in enumerate(rows):
        column = 0
        for cell in row.iterchildren("td", "th"):
            while covered.get(column, 0) > number:
                cell.text, column = f" | {cell.text or ''}", column + 1
            width = _span(cell.get("colspan"))
            covered |= dict.fromkeys(range(column, column + width), number + _span(cell.get("rowspan")))
            cell.tail, column = " | " * width, column + width


def _span(count: str | None) -> int:
    return int(count) if count and re.fullmatch("[1-9][0-9]{0,2}", count) else 1


def _pdf_pages(data: bytes) -> list[str]:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unreadable("it needs a password")
    if len(reader.pages) > MAX_PDF_PAGES:
        raise Unreadable(f"it has {len(reader.pages):,} pages, and the limit is {MAX_PDF_PAGES:,}")
    pages = [_pdf_text(page) for page in reader.pages]
    if not any(pages):
        raise Unreadable("it has no text, so it may be a scan that needs OCR")
    return [page or "[This page has no text. It may be a picture.]" for page in pages]


def _pdf_text(page: Any) -> str:
    """The layout keeps a table's values under their headings, but can leave text out, such as what is rotated."""
    if not (plain := page.extract_text()).strip():
        return ""
    laid_out = page.extract_text(extraction_mode="layout")
    complete = len("".join(laid_out.split())) >= len("".join(plain.split()))
    return to_text(_without_blank_lines(dedent(laid_out) if complete else plain))


def _word_text(data: bytes) -> str:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = [part for part in archive.infolist() if WORD_PARTS.fullmatch(part.filename)]
        if not parts:
            raise Unreadable("it is not a Word document")
        if sum(part.file_size for part in parts) > MAX_BYTES:
            raise Unreadable(f"it unpacks to more than the limit of {MAX_BYTES:,} bytes")
        return "\n".join(_word_part(archive.read(part)) for part in sorted(parts, key=lambda part: part.filename))


def _word_part(xml: bytes) -> str:
    """As it reads with all changes accepted. python-docx would skip insertions, form fields and text boxes."""
    from lxml import etree

    root = etree.fromstring(xml, etree.XMLParser(resolve_entities=False, remove_blank_text=True))
    etree.strip_elements(root, "{*}del", "{*}moveFrom", "{*}Fallback", "{*}pPr")
    for node in root.iter("{*}*"):
        node.text = node.text if node.tag.endswith("}t") else None  # the rest is field codes and picture positions
    for style in root.iterfind(".//{*}r/{*}rPr/*"):
        setting = "".join(style.values())
        if setting not in ("0", "false", "off"):
            _mark_run(
                style.getparent().getparent(), "sup" if setting == "superscript" else etree.QName(style).localname
            )
    for tag, text in WORD_GAPS.items():
        for node in root.iter(f"{{*}}{tag}"):
            node.tail = text
    for skipped in root.iter("{*}gridBefore"):
        skipped.text = " | " * _span("".join(skipped.values()))
    for cell in root.iter("{*}tc"):
        for line_end in cell.iter("{*}p", "{*}br", "{*}cr"):
            line_end.tail = CELL_BREAK
        span = cell.find("{*}tcPr/{*}gridSpan")
        cell.tail = "| " * (1 if span is None else _span("".join(span.values())))
    return _without_blank_lines("".join(root.itertext()).replace("~~~~", ""))


def _mark_run(run: Any, style: str) -> None:
    if style == "vanish":
        for text in run.iter("{*}t"):
            text.text = None
    elif style in MARKS:
        run.text, run.tail = MARKS[style]


def _without_blank_lines(text: str) -> str:
    """A table's row stays on one line, where 1 above 200 must not read as 1 200."""
    text = re.sub(rf"(?<=\d) *{CELL_BREAK}[ {CELL_BREAK}]*(?=\d)", "; ", text).replace(CELL_BREAK, " ")
    return "\n".join(line.rstrip() for line in text.splitlines() if line.strip())
