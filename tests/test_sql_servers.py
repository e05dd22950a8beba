"""run_sql on a real PostgreSQL, as its superuser: the account against which the guards have most to do."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from hubspoke_agents.tables import base
from hubspoke_bus.errors import ConfigError
from sql_desk import Desk
from stage import eventually, wait_for

PASSWORD = "swordfish"
SCHEMA = """
    create table "Shops" (id int primary key, city text); insert into "Shops" values (1, 'Oslo');
    create schema books; create table books.sales (shop int references "Shops", amount numeric);
    insert into books.sales values (1, 0.10), (1, 0.20); create sequence tickets; grant all on tickets to public
"""


def ask(url, query):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.description and cursor.fetchall()


@pytest.fixture(scope="module")
def url():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    programs, user = Path(found[0]).resolve().parent, "nobody" if os.getuid() == 0 else None  # it refuses root
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        quiet = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        options = ["--no-sync", "--no-locale", "-Eutf8", "-Uadmin", "-Apassword", "--pwfile=password"]
        subprocess.run([programs / "initdb", *options, "db"], check=True, **quiet)
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
        probe.close()
        with subprocess.Popen(
            [programs / "postgres", "-Ddb", "-F", "-h127.0.0.1", "-k", "", "-p", port], **quiet
        ) as server:
            try:
                wait_for(lambda: not subprocess.run([programs / "pg_isready", "-qh127.0.0.1", "-p", port]).returncode)
                url = f"postgresql://admin:{PASSWORD}@127.0.0.1:{port}/postgres"
                ask(url, SCHEMA)
                yield url
            finally:
                server.terminate()


@pytest.fixture
def desk(tmp_path, url):
    return Desk(tmp_path, url)


async def test_a_server_is_listed_and_queried_beside_files(desk):
    desk.write("plans.csv", "n\n1\n")
    listing = await desk.tables()
    assert 'Table "Shops": from postgres (PostgreSQL SQL)\nColumns: id INTEGER, city TEXT\n1,Oslo' in listing
    assert "shop INTEGER REFERENCES Shops" in listing and PASSWORD not in listing
    query = """select city, sum(amount) from books.sales join "Shops" on shop = id where city like 'O%' group by 1;"""
    assert await desk.rows(query) == [["Oslo", "0.30"]]
    assert await desk.rows("select * from plans") == [["1"]]
    assert "cannot join" in await desk.refusal("select * from plans, books.sales")
    assert "Columns: shop" in await desk.refusal("select price from books.sales")


async def test_a_large_result_is_cut_without_being_fetched(desk):
    assert "[Cut after 200 rows" in await desk.run("select generate_series(1, 10000000000)")


@pytest.mark.parametrize(
    "query",
    [
        "with gone as (delete from books.sales returning 1) select * from gone",
        "select 1; commit; delete from books.sales; commit",
        "select nextval('tickets')",
        "select pg_read_file('PG_VERSION')",
        "select * from pg_hba_file_rules",
        "select set_config('role', 'admin', true)",
    ],
)
async def test_a_query_neither_writes_nor_opens_files(desk, url, query):
    await desk.refusal(query)
    assert ask(url, "select count(*), (select is_called from tickets) from books.sales") == [(2, False)]


async def test_a_slow_query_is_stopped(desk, monkeypatch):
    monkeypatch.setattr(base, "QUERY_SECONDS", 0.05)
    assert "stopped after" in await desk.refusal("select pg_sleep(100)")


async def test_cancelling_stops_the_query_on_the_server(desk, url):
    def sleeping():
        return ask(url, "select 1 from pg_stat_activity where wait_event = 'PgSleep'")

    query = asyncio.create_task(desk.run("select pg_sleep(100)"))
    await eventually(sleeping)
    query.cancel()
    await eventually(lambda: not sleeping(), seconds=30)


async def test_a_table_in_two_databases_needs_a_choice(tmp_path, url):
    desk = Desk(tmp_path, url, url)
    assert "one of: postgres_1, postgres_2" in await desk.refusal('select * from "Shops"')
    assert await desk.rows('select id from "Shops"', database="postgres_2") == [["1"]]


async def test_a_refused_login_hides_no_file_and_shows_no_password(tmp_path, url):
    desk = Desk(tmp_path, url.replace(PASSWORD, "marlin"))
    desk.write("plans.csv", "n\n1\n")
    listing = await desk.tables()
    assert "password authentication failed" in listing and "Table plans" in listing and "marlin" not in listing


@pytest.mark.parametrize("bad", ["oracle://a:marlin@db/x", "mysql://a:p@marlin@db/x", "postgres://a:marlin/x"])
def test_a_bad_url_fails_at_the_start_without_its_password(tmp_path, bad):
    with pytest.raises(ConfigError) as error:
        Desk(tmp_path, bad)
    assert "marlin" not in str(error.value)
