"""One worker's tools, called directly, and small documents and web servers to use them on."""

import contextlib
import io
import tempfile
from pathlib import Path

from aiohttp import web

from hubspoke_agents.roles import Worker
from hubspoke_agents.schema import Refusal, to_text
from hubspoke_agents.tools.base import Context, Site
from hubspoke_agents.tools.catalog import open_tools


class Bench:
    """The home has a plain name and lies inside the root, so a `data` of "." must hide it by itself."""

    def __init__(self, root, **keys):
        self.root, self.home = root, root / "state"
        self.site = Site(Worker("worker", "Works", **keys), root, self.home, self.home / "cache")
        self.new_assignment()

    def new_assignment(self):
        (self.home / "scratch").mkdir(parents=True, exist_ok=True)
        self.context = Context({"customer": 42}, "key")
        self.folder = self.context.folder = Path(tempfile.mkdtemp(dir=self.home / "scratch")).resolve()

    async def open(self):
        self.tools = await open_tools(self.site)
        return self

    async def __call__(self, tool, /, **arguments):
        try:
            return to_text(await self.tools[tool].run(arguments, self.context))
        except Refusal as refusal:
            return f"Error: {refusal}"

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path


def pdf(*pages, password=None):
    from pypdf import PdfWriter
    from pypdf.generic import DictionaryObject, NameObject, StreamObject

    def table(**entries):
        named = {key: NameObject(value) if isinstance(value, str) else value for key, value in entries.items()}
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in named.items()})

    writer = PdfWriter()
    for text in pages:
        page, content = writer.add_blank_page(600, 800), StreamObject()
        page[NameObject("/Resources")] = table(Font=table(F=table(Type="/Font", Subtype="/Type1", BaseFont="/Courier")))
        content.set_data(f"BT /F 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def docx(text, rows=(), xml=None):
    from docx import Document
    from docx.oxml import parse_xml
    from docx.oxml.ns import nsdecls

    document = Document()
    paragraph = document.add_paragraph(text)
    if xml:
        paragraph._p.extend(list(parse_xml(f"<w:p {nsdecls('w')}>{xml}</w:p>")))
    if rows:
        for row, values in zip(document.add_table(len(rows), len(rows[0])).rows, rows, strict=True):
            for cell, value in zip(row.cells, values, strict=True):
                cell.text = value
    document.save(file := io.BytesIO())
    return file.getvalue()


class WebServer:
    """`pages` maps a path to the arguments of a response, or to a handler."""

    def __init__(self):
        self.pages, self.requests = {}, []

    @contextlib.asynccontextmanager
    async def running(self):
        runner = web.ServerRunner(web.Server(self._answer, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.port = runner.addresses[0][1]
        self.host, self.url = f"127.0.0.1:{self.port}", f"http://127.0.0.1:{self.port}"
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _answer(self, request):
        self.requests.append((request, await request.read()))
        page = self.pages.get(request.path, {"status": 404})
        return await page(request) if callable(page) else web.Response(**page)
