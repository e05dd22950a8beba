"""run_sql and list_tables on files: what they answer, what they refuse, and what they keep."""

import asyncio
import shutil
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubspoke_agents.tables import base, cache, duck, statement
from hubspoke_agents.tools import sql
from hubspoke_agents.workspace import LONG_CHARS
from mock_model import call, echo
from sql_desk import Desk
from stage import eventually

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n, {}"


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    desk.write("sales.csv", "shop,amount\n1,0.1\n1,0.2\n2,5\n")
    desk.sqlite("crm.sqlite", "create table shops (id integer, city text); insert into shops values (1, 'Oslo')")
    return desk


@pytest.fixture
def loads(monkeypatch):
    loaded, load = [], cache.load
    monkeypatch.setattr(cache, "load", lambda path, *rest: loaded.append(path.name) or load(path, *rest))
    return loaded


def test_a_worker_queries_an_attached_file_and_its_own_data(stage, mock):
    stage.write("shops.csv", "id,city\n1,Oslo\n")
    stage.write("sales.csv", "shop;amount\n1;1.234,5\n1;0,25\n")
    stage.team({"database": {"tools": ["list_tables", "run_sql"], "data": ["shops.csv"]}})
    query = "select city, sum(amount) as sold from sales join shops on shop = id group by 1"
    mock.on(
        "supervisor", call("database", instruction="Add up", inputs=["sales.csv"]), call("finish", forward="database-1")
    )
    mock.on("database", call("run_sql", sql=query), echo)
    assert stage.json("run", "Add up", "--file", "sales.csv")["answer"] == "city,sold\nOslo,1234.75"


async def test_tables_are_listed_with_types_and_first_rows(desk):
    assert await desk.tables() == (
        "Table shops: from data/crm.sqlite (SQLite SQL)\nColumns: id INTEGER, city TEXT\n1,Oslo\n\n"
        "Table sales: 3 rows, from data/sales.csv (DuckDB SQL)\nColumns: shop BIGINT, amount DOUBLE\n1,0.1\n1,0.2\n2,5"
    )


async def test_a_long_list_gives_names_and_then_details_on_request(desk):
    desk.sqlite("wide.db", "".join(f"create table t{n} ({'c' * 200} text);" for n in range(100)))
    listing = await desk.tables()
    assert "t99" in listing and "Table t99" not in listing
    assert (await desk.tables(name="T99")).startswith("Table t99")


async def test_one_query_joins_sqlite_and_csv(desk):
    assert (
        await desk.run("select city, sum(amount) s from sales, Shops where shop = id group by 1") == "city,s\nOslo,0.3"
    )


async def test_two_tables_of_one_name_stay_apart_and_say_so(desk):
    (desk.folder / "sales.csv").write_text("amount\n7\n")
    assert await desk.rows("from sales_2") == [["7"]]
    assert "sales.csv has the table sales_2" in await desk.run("from sales")


@pytest.mark.parametrize(
    ("query", "help"),
    [
        ("select * from sale", "The tables are: shops, sales"),
        ("select price from sales", "Columns: shop BIGINT, amount DOUBLE"),
        ('select sum("citty") from shops', "Columns: id INTEGER, city TEXT"),
    ],
)
async def test_an_error_lists_the_real_names(desk, query, help):
    assert help in await desk.refusal(query)


async def test_a_cut_result_says_so_and_a_complete_one_does_not(desk):
    assert (await desk.run("from range(200)")).endswith("\n199")
    assert "\n199\n[Cut after 200 rows" in await desk.run("from range(10000000000)")
    long = await desk.run("select repeat('x', 20000) from range(10)")
    assert len(long) < LONG_CHARS and "…[cut]\n[Cut after 3 rows" in long
    assert await desk.run("select shop from sales where false") == "shop\n[No rows]"


@pytest.mark.parametrize(
    "query",
    [
        "select * from read_text('{secret}')",
        "select * from '{secret}'",
        "select * from glob('{secret}')",
        "copy sales to '{secret}'",
        "from sales; copy (select 1) to '{loaded}' (format csv, use_tmp_file false)",
        "with x as (select 1) delete from shops",
        "select 1 from shops; delete from shops",
        "with x as (select 1 from sales) delete from _file0.t",
        "from sales; create table other as from sales",
        "vacuum into '{secret}.new'",
    ],
)
async def test_a_query_neither_writes_nor_opens_files(desk, tmp_path, query):
    (secret := tmp_path / "secret.csv").write_text("key\nswordfish\n")
    await desk.run("from sales")
    [loaded] = desk.cache.rglob("*.duckdb")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert "swordfish" not in await desk.refusal(query.format(secret=secret, loaded=loaded))
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize("table", ["sales", "shops"])
async def test_a_slow_query_is_stopped(desk, monkeypatch, table):
    monkeypatch.setattr(base, "QUERY_SECONDS", 0.05)
    assert "stopped after 0.05 seconds" in await desk.refusal(ENDLESS.format(table))


async def test_a_hungry_query_is_stopped(desk, monkeypatch):
    monkeypatch.setattr(duck, "MEMORY", "20MB")
    assert "more than 20MB of memory" in await desk.refusal("select count(distinct range) from range(10000000)")


@pytest.mark.parametrize("table", ["sales", "shops"])
async def test_cancelling_interrupts_the_query(desk, monkeypatch, table):
    monkeypatch.setattr(base, "QUERY_SECONDS", 100)
    await desk.run(f"select * from {table}")

    def running():
        return any(thread.name == "query watch" for thread in threading.enumerate())

    query = asyncio.create_task(desk.run(ENDLESS.format(table)))
    await eventually(running)
    query.cancel()
    await eventually(lambda: not running(), seconds=30)


async def test_replicas_load_a_file_once_until_it_changes(desk, tmp_path, loads):
    desk.write("unused.csv", "n\n1\n")
    replicas = [desk, Desk(tmp_path), Desk(tmp_path)]
    assert await asyncio.gather(*(each.rows("select count(*) from sales") for each in replicas)) == [[["3"]]] * 3
    assert loads == ["sales.csv"]
    desk.write("sales.csv", "shop,amount\n1,0.1\n1,0.2\n2,6\n")
    assert await desk.rows("select max(amount) from sales") == [["6"]]
    assert len(list(desk.cache.rglob("*.duckdb"))) == 1


async def test_an_input_is_private_and_its_copy_goes_with_the_assignment(desk, tmp_path, loads, monkeypatch):
    monkeypatch.setattr(sql, "SWEEP_SECONDS", 0.01)
    (first := desk.folder).joinpath("pay.csv").write_text("salary\n987\n")
    assert await desk.rows("from pay") == await desk.rows("from pay") == [["987"]]
    assert loads == ["pay.csv"]
    desk.assign("second")
    assert "does not exist" in await desk.refusal("from pay")
    assert list(tmp_path.rglob("*.duckdb"))
    shutil.rmtree(first)
    await eventually(lambda: not list(tmp_path.rglob("*.duckdb")), seconds=20)


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("select a, b from t where c in (d, e) order by f, g", ["t"]),
        ("select 'from x' from s.\"My T\" a, u join [v w] on f(p, q), z -- from y", ["s.my t", "u", "v w", "z"]),
        ("select * from (select a, b from t) x, (u cross join v)", ["t", "u", "v"]),
        ("summarize t", ["t"]),
    ],
)
def test_tables_are_told_from_other_names(query, names):
    assert statement.table_names(query) == names


@given(st.text("aB é\"'.,-()", min_size=1))
def test_any_quoted_name_is_found(name):
    assert statement.table_names(f"select 1 from {statement.quoted(name)} x") == [name.lower()]
