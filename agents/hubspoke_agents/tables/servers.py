"""PostgreSQL and MySQL. Each call has a connection of its own, in a read-only transaction that is never committed."""

import contextlib
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hubspoke_agents.extras import require
from hubspoke_agents.schema import Refusal
from hubspoke_agents.tables import base
from hubspoke_agents.tables.base import MAX_ROWS, SAMPLE_ROWS, QueryFailed, Result, Shape, Stop
from hubspoke_agents.tables.render import sample_lines
from hubspoke_agents.text import Unreadable
from hubspoke_bus.errors import ConfigError

if TYPE_CHECKING:
    from sqlalchemy import Connection

POSTGRES, MYSQL = ("PostgreSQL", "postgresql", "psycopg"), ("MySQL", "mysql", "pymysql")
SCHEMES = {"postgresql": POSTGRES, "postgres": POSTGRES, "mysql": MYSQL, "mariadb": MYSQL}
CONNECT_SECONDS = 5
# What a read-only transaction allows a privileged account: files, other sessions, and SQL built from strings.
BEYOND_TABLES = re.compile(
    r"(?<![a-z_])(?:(?:outfile|dumpfile)\b|(?:load_file|set_config|query_to_xml\w*|ts_stat|ts_rewrite|dblink\w*|lo_(?:im|ex)port"
    r"|pg_(?:read|ls|file|terminate|cancel)_\w+|pg_stat_file)\b|u&\")",
    re.IGNORECASE,
)
UNPRIVILEGED = """select set_config('role', 'pg_read_all_data', true), set_config('row_security', 'off', true)
    from pg_roles where rolname = 'pg_read_all_data' and current_setting('is_superuser') = 'on'"""


class Server:
    def __init__(self, url: str) -> None:
        scheme = re.split("[+:]", url)[0].lower()
        if scheme not in SCHEMES:
            raise ConfigError(
                "a URL in `data` must start with postgresql:// or mysql://. List a SQLite file by its path."
            )
        self.dialect, backend, driver = SCHEMES[scheme]
        for module in ("sqlalchemy", driver):
            require(module, "sql", f"A {self.dialect} database")
        import sqlalchemy

        try:
            self._url = sqlalchemy.make_url(url).set(drivername=f"{backend}+{driver}")
            if "@" in f"{self._url.host}{self._url.database}":  # the rest of a password, which errors would show
                raise ValueError
            self._engine = sqlalchemy.create_engine(
                self._url, poolclass=sqlalchemy.NullPool, connect_args={"connect_timeout": CONNECT_SECONDS}
            )
        except (ValueError, sqlalchemy.exc.ArgumentError):
            raise ConfigError(
                f"its {self.dialect} URL is not valid. Write {backend}://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with %40 for any @ in the password."
            ) from None
        self.label = self._url.database or backend

    def tables(self) -> list[str]:
        from sqlalchemy import inspect

        with self._connect(Unreadable) as connection:
            found, names = inspect(connection), list[str]()
            listings, schemas = [found.get_table_names, found.get_view_names], list[str]()
            if self.dialect == "PostgreSQL":
                listings.append(found.get_materialized_view_names)
                schemas = sorted(set(found.get_schema_names()) - {"information_schema", found.default_schema_name})
            for schema in [None, *schemas]:
                names += sorted(f"{schema}.{name}" if schema else name for each in listings for name in each(schema))
            return names

    def shape(self, table: str, stop: Stop) -> Shape:
        import sqlalchemy

        schema, _, name = table.rpartition(".")
        with self._reading(Unreadable, stop) as connection:
            found = sqlalchemy.inspect(connection)
            columns = {
                column["name"]: str(column["type"]).split(" COLLATE")[0]
                for column in found.get_columns(name, schema or None)
            }
            for key in found.get_foreign_keys(name, schema or None):
                columns[key["constrained_columns"][0]] += f" REFERENCES {key['referred_table']}"
            rows = sqlalchemy.table(name, schema=schema or None)
            sample: Any = sqlalchemy.select(sqlalchemy.text("*")).select_from(rows).limit(SAMPLE_ROWS)
            return Shape(columns, sample_lines(connection.execute(sample)))

    def query(self, sql: str, stop: Stop) -> Result:
        if found := BEYOND_TABLES.search(sql):
            raise Refusal(f"A query may only read tables, so it cannot use {found[0]}.")
        with self._reading(QueryFailed, stop) as connection:
            # Streaming makes it a cursor, for which PostgreSQL takes one SELECT and nothing else.
            options = {"stream_results": True, "no_parameters": True}
            with connection.exec_driver_sql(sql, execution_options=options) as result:
                return Result(list(result.keys()), result.fetchmany(MAX_ROWS + 1))

    @contextlib.contextmanager
    def _reading(self, failure: type[Exception], stop: Stop) -> Iterator["Connection"]:
        with self._connect(failure) as connection:
            for statement in self._limits(connection):
                connection.exec_driver_sql(statement)
            driver: Any = connection.connection.driver_connection
            with stop.interrupting(lambda: self._interrupt(driver)):
                yield connection

    def _limits(self, connection: "Connection") -> list[str]:
        """The server has its own time limit, in case this process dies."""
        seconds = int(base.QUERY_SECONDS) + 5
        if self.dialect == "PostgreSQL":
            return ["set transaction read only", f"set local statement_timeout = '{seconds}s'", UNPRIVILEGED]
        mariadb = getattr(connection.dialect, "is_mariadb", False)
        limit = f"max_statement_time = {seconds}" if mariadb else f"max_execution_time = {seconds * 1000}"
        return ["set session transaction read only", f"set sql_select_limit = {MAX_ROWS + 1}, {limit}"]

    def _interrupt(self, driver: Any) -> None:
        if self.dialect == "PostgreSQL":
            driver.cancel_safe(timeout=CONNECT_SECONDS)
        else:
            with self._engine.connect() as other:
                other.exec_driver_sql(f"kill query {driver.thread_id()}")

    @contextlib.contextmanager
    def _connect(self, failure: type[Exception]) -> Iterator["Connection"]:
        from sqlalchemy.exc import SQLAlchemyError

        try:
            with self._engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            raise failure(str(getattr(error, "orig", error))) from None  # a driver's errors never hold the password
