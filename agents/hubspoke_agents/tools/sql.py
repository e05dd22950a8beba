"""Read-only SQL on a worker's SQLite and CSV files."""

import contextlib
import csv
import io
import sqlite3
from pathlib import Path

from hubspoke_agents.schema import Refusal
from hubspoke_agents.tools.base import Site, Tool
from hubspoke_agents.tools.functions import function_tool

MAX_ROWS = 200


def list_tables(site: Site) -> Tool:
    def list_tables() -> str:
        """List the tables and their columns."""
        return _query(
            site,
            "select table_name, column_name, data_type from information_schema.columns",
            "select sql from sqlite_master where type = 'table'",
        )

    return function_tool(list_tables, repeatable=True)


def run_sql(site: Site) -> Tool:
    def run_sql(sql: str) -> str:
        """Run one read-only SQL query."""
        return _query(site, sql, sql)

    return function_tool(run_sql, repeatable=True)


def _query(site: Site, on_tables: str, on_sqlite: str) -> str:
    import duckdb

    paths = [Path(site.root, name) for name in site.worker.data]
    try:
        if paths[0].suffix != ".csv":
            with contextlib.closing(sqlite3.connect(f"{paths[0].resolve().as_uri()}?mode=ro", uri=True)) as database:
                database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
                cursor = database.execute(on_sqlite)
                return _table([column[0] for column in cursor.description], cursor.fetchmany(MAX_ROWS + 1))
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as tables:
            for path in paths:
                tables.read_csv(str(path), na_values=["", "NA"]).to_table(f'"{path.stem}"')
            tables.execute("set enable_external_access = false; set lock_configuration = true").execute(on_tables)
            return _table([column[0] for column in tables.description], tables.fetchmany(MAX_ROWS + 1))
    except (sqlite3.Error, duckdb.Error) as error:
        raise Refusal(f"{error}. Call list_tables to see the tables.") from None


def _table(columns: list[str], rows: list[tuple[object, ...]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *rows[:MAX_ROWS]])
    return text.getvalue().rstrip() + (f"\n[Cut after {MAX_ROWS} rows]" if len(rows) > MAX_ROWS else "")
