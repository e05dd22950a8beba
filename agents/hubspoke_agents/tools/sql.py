"""Read-only SQL on a worker's data and on an assignment's files."""

import asyncio
import shutil
from collections.abc import Callable
from pathlib import Path

from hubspoke_agents.tables.base import in_thread
from hubspoke_agents.tables.cache import Cache
from hubspoke_agents.tables.catalog import Catalog, File
from hubspoke_agents.tables.load import may_hold_tables
from hubspoke_agents.tables.servers import Server
from hubspoke_agents.tools.base import Context, Site, Tool
from hubspoke_agents.tools.functions import function_tool
from hubspoke_agents.tools.sources import data_files, folder_files

SWEEP_SECONDS = 1.0


def list_tables(site: Site) -> Tool:
    sources = Sources(site)

    async def list_tables(context: Context, name: str | None = None) -> str:
        """List the tables that run_sql can query, with their columns, types and first rows.

        Args:
            name: Only the tables whose name holds this. Leave it out to see all.
        """
        return await sources.use(context.folder, lambda catalog: catalog.describe(name or ""))

    return function_tool(list_tables, repeatable=True, files="read")


def run_sql(site: Site) -> Tool:
    sources = Sources(site)

    async def run_sql(context: Context, sql: str, database: str | None = None) -> str:
        """Run one SELECT query on the tables of list_tables. Gives at most 200 rows, as CSV, so aggregate in SQL.

        Args:
            database: Which database to ask, if several have a table of this name.
        """
        return await sources.use(context.folder, lambda catalog: catalog.run(sql, database or ""))

    tool = function_tool(run_sql, repeatable=True, files="read")
    if len(sources.servers) < 2:
        del tool.spec.parameters["properties"]["database"]
    return tool


class Sources:
    def __init__(self, site: Site) -> None:
        self._site, self._sweeping = site, set[Path]()
        self.servers = [Server(listed) for listed in map(str, site.worker.data) if "://" in listed]
        labels = [server.label for server in self.servers]
        for number, server in enumerate(self.servers, 1):
            server.label += f"_{number}" if labels.count(server.label) > 1 else ""

    async def use(self, folder: Path, work: Callable[[Catalog], str]) -> str:
        # Beside the assignment's folder, so that its copies are its own, and go with the scratch of a dead process.
        copies = folder.with_name(f"{folder.name}.tables")
        if copies not in self._sweeping:
            self._sweeping.add(copies)
            self._sweep(folder, copies)
        return await in_thread(lambda stop: work(Catalog(self.servers, self._files(folder, copies), stop)))

    def _files(self, folder: Path, copies: Path) -> list[File]:
        files = []
        for found, place in ((data_files(self._site), self._site.cache / "tables"), (folder_files(folder), copies)):
            paths = {label: path for label, path in found.items() if may_hold_tables(label)}
            cache = Cache(place, paths.values())
            files += [File(label, path, cache) for label, path in paths.items()]
        return files

    def _sweep(self, folder: Path, copies: Path) -> None:
        if folder.exists():
            asyncio.get_running_loop().call_later(SWEEP_SECONDS, self._sweep, folder, copies)
        else:
            self._sweeping.discard(copies)
            shutil.rmtree(copies, ignore_errors=True)
