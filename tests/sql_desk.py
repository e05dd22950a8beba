"""The SQL tools of one worker, called directly."""

import csv
import io
import sqlite3
from contextlib import closing

import openpyxl
import pytest

from hubspoke_agents.roles import Worker
from hubspoke_agents.schema import Refusal
from hubspoke_agents.tools import sql
from hubspoke_agents.tools.base import Context, Site


class Desk:
    """`data` is the worker's folder, and `folder` the assignment's."""

    def __init__(self, root, *urls):
        self.data, self.cache = root / "data", root / "home" / "cache"
        self.data.mkdir(exist_ok=True)
        self._root = root
        site = Site(Worker("database", "", data=["data", *urls]), root, root / "home", self.cache)
        self.tools = {"list": sql.list_tables(site), "run": sql.run_sql(site)}
        self.assign("first")

    def assign(self, name):
        self.context = Context({})
        self.folder = self.context.folder = self._root / "scratch" / name
        self.folder.mkdir(parents=True, exist_ok=True)

    def write(self, name, text, encoding="utf-8"):
        (self.data / name).write_bytes(text.encode(encoding))

    def sqlite(self, name, script):
        with closing(sqlite3.connect(self.data / name)) as database:
            database.executescript(script)

    def workbook(self, name, merge=None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
        book.save(self.data / name)

    async def tables(self, **arguments):
        return await self.tools["list"].run(arguments, self.context)

    async def run(self, query, **arguments):
        return await self.tools["run"].run({"sql": query, **arguments}, self.context)

    async def rows(self, query, **arguments):
        """Without the notes and the header."""
        lines = (await self.run(query, **arguments)).splitlines(keepends=True)
        return list(csv.reader(io.StringIO("".join(line for line in lines if not line.startswith("Note on")))))[1:]

    async def refusal(self, query):
        with pytest.raises(Refusal) as refused:
            await self.run(query)
        return str(refused.value)
