"""Queries on loaded files. Each gets a new DuckDB that holds its tables and can open nothing else."""

from pathlib import Path
from typing import TYPE_CHECKING

from hubspoke_agents.schema import Refusal
from hubspoke_agents.tables.base import MAX_ROWS, QueryFailed, Result, Stop
from hubspoke_agents.tables.statement import READ_ONLY, literal, quoted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEMORY = "2GB"
LOCKS = "set enable_external_access = false; set lock_configuration = true"


def connect(spill: Path | None = None) -> "DuckDBPyConnection":
    import duckdb

    off = ["autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements"]
    database = duckdb.connect(
        config={"memory_limit": MEMORY, "temp_directory": str(spill or ""), **dict.fromkeys(off, False)}
    )
    return database.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")


def query(sql: str, tables: dict[str, Path], stop: Stop) -> Result:
    import duckdb

    try:
        with connect() as database, stop.interrupting(database.interrupt):
            files = list(dict.fromkeys(tables.values()))
            for number, file in enumerate(files):
                database.execute(f"attach {literal(file)} as _file{number} (read_only)")
            for name, file in tables.items():
                database.execute(f"create view {quoted(name)} as from _file{files.index(file)}.t")
            database.execute(LOCKS)
            _check_select(database, sql)
            database.execute(sql)
            return Result([column[0] for column in database.description], database.fetchmany(MAX_ROWS + 1))
    except duckdb.PermissionException:
        raise QueryFailed("A query cannot open files. Use a table's name, without quotes or file ending.") from None
    except duckdb.OutOfMemoryException:
        raise Refusal(f"The query needs more than {MEMORY} of memory. Check its joins, or filter more.") from None
    except duckdb.Error as error:
        raise QueryFailed(str(error)) from None


def _check_select(database: "DuckDBPyConnection", sql: str) -> None:
    """Of several statements, only one would give its result."""
    kinds = [statement.type.name for statement in database.extract_statements(sql)]
    if kinds != ["SELECT"] and not (kinds == ["MULTI"] and sql.lstrip().lower().startswith("pivot")):
        raise Refusal(READ_ONLY)
