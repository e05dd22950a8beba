"""Tables as people save them give the answers of a clean one, or a message that names the cause."""

import csv
import datetime
import io
import json

import duckdb
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hubspoke_agents.tables import duck, load, rows
from hubspoke_agents.tables.layout import Layout
from hubspoke_agents.text import decode_text, read_toml
from hubspoke_bus.errors import ConfigError
from sql_desk import Desk

CLEAN = "day,city,amount\n2024-01-31,Köln,1234.5\n2024-02-03,Zürich,-20\n2024-03-04,Málaga,\n"
ANSWER = [["2024-01-31", "Köln", "1234.5"], ["2024-02-03", "Zürich", "-20"], ["2024-03-04", "Málaga", "NULL"]]
TYPED = "select day + 0, city, amount + 0 from sales"
GERMAN = "day;city;amount\r\n31.01.2024;Köln;1.234,50\r\n03.02.2024;Zürich;-20,00\r\n04.03.2024;Málaga;\r\n"
SPELLINGS = {
    "semicolons and decimal commas": GERMAN,
    "padded title and footer": f"Sales 2024;;\r\n;;\r\n{GERMAN};;\r\nSource: the ledger;;\r\n",
    "commas in title and footer": f"Sales, 2024\n{GERMAN}Source: ledger, May\n",
    "export details": f"Exported,2024-05-01\nBy,accounts\n\n{CLEAN}",
    "total": f"{CLEAN}Total,,1214.5\n(3 rows)\n",
    "total with no label": f"{CLEAN},,1214.5\n",
    "total and average": f"{CLEAN}Total,,1214.5\nAverage,,607.25\n",
    "declared separator": "sep=|\n" + CLEAN.replace(",", "|"),
    "tabs and old line ends": CLEAN.replace(",", "\t").replace("\n", "\r"),
    "empty rows and spaces": CLEAN.replace("\n", "\n\n  \n,,\n").replace(",", " , "),
    "units row": CLEAN.replace("amount\n", "amount\n,,EUR\n"),
    "repeated header": CLEAN.replace("-20\n", "-20\nday,city,amount\n"),
    "accountant": 'day,city,amount\n1/31/24,Köln,"$1,234.50"\n2/3/24,Zürich,($20.00)\n3/4/24,Málaga,NA\n',
    "french": "day;city;amount\n31/01/2024;Köln;1\u202f234,5 €\n03/02/2024;Zürich;\u221220 €\n04/03/2024;Málaga;-\n",
    "mixed dates": CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-03-04", "4 Mar 2024"),
    "currency codes": GERMAN.replace("1.234,50", "+1.234,50 EUR").replace("-20,00", "EUR \u201320"),
    "a currency on the total alone": f"{CLEAN}Total for May,,$1214.50\n",
    "signs apart from their numbers": GERMAN.replace("1.234,50", "+ 1.234,50").replace("-20", "- 20"),
    "a starred total and statistics": f"{CLEAN}** TOTAL **,,1214.5\nAverage,,607.25\nMax,,1234.5\n",
    "a title on each page": "Sales\n" + CLEAN.replace("-20\n", "-20\n\nSales\nday,city,amount\n"),
    "many comments": "# made by a program\n" * 12 + CLEAN,
    "swedish total": f"{GERMAN}Summa;;1.214,50\r\n",
    "month names": "day,city,amount\n31 Jan 2024,Köln,1.2345E+3\n3-Feb-24,Zürich,20-\n4 March 2024,Málaga,#N/A\n",
}


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.mark.parametrize("spelling", SPELLINGS)
async def test_a_messy_csv_gives_the_clean_answer(desk, spelling):
    desk.write("sales.csv", SPELLINGS[spelling])
    assert await desk.rows(TYPED) == ANSWER


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_text_is_read_in_the_encodings_that_windows_saves(encoding):
    text = GERMAN + "Preis: 12 €, £10\r\n"
    assert decode_text(text.encode(encoding)) == text


LOOKALIKES = ["é", "😀", "£", "\n", "BM", "~{", "~}", "+AGE-", "\x1b(B", "<meta charset=latin1>", "# coding: cp1252\n"]


@given(st.lists(st.sampled_from(LOOKALIKES) | st.characters(codec="utf-8", exclude_categories=["C"])).map("".join))
def test_valid_utf8_always_comes_out_right(text):
    assert decode_text(text.encode()) == text


def test_a_picture_is_not_text_but_a_coloured_log_is():
    assert decode_text(b"\x1b[32mok\x1b[0m") == "\x1b[32mok\x1b[0m"
    with pytest.raises(ValueError, match="not a text file"):
        decode_text(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("b = \u201cx\u201d", "curly"),
        ("b =\u00a01", "no-break"),
        ("```", "code fence"),
        (r'b = "C:\data"', "backslash"),
    ],
)
def test_a_slip_in_pasted_toml_is_named(tmp_path, line, cause):
    (path := tmp_path / "team.toml").write_bytes(f"a = 1\r{line}\r".encode("utf-16"))
    with pytest.raises(ConfigError, match=f"line 2.*{cause}"):
        read_toml(path)


async def test_other_formats_give_the_same_answer(desk):
    records = [(datetime.date.fromisoformat(d), c, None if a == "NULL" else float(a)) for d, c, a in ANSWER]
    header = ["day", "city", "amount"]
    desk.workbook("a.xlsx", Data=[[], [None, "Sales"], *([None, *row] for row in [header, *records])])
    desk.write("b.jsonl", "\n".join(json.dumps(dict(zip(header, row, strict=True)), default=str) for row in records))
    desk.write("clean.csv", CLEAN)
    duckdb.connect().read_csv(str(desk.data / "clean.csv")).to_parquet(str(desk.data / "c[1].parquet"))
    for table in ("a", "b", '"c[1]"'):
        assert await desk.rows(TYPED.replace("sales", table)) == ANSWER


async def test_each_sheet_is_a_table_and_a_merged_label_fills_its_rows(desk):
    costs = [["region", "cost"], ["North", 1.234], [None, 2.5], ["South", "#DIV/0!"]]
    desk.workbook("book.xlsx", merge="A2:A3", Notes=[["Read me"]], Costs=costs)
    assert await desk.rows("from Costs") == [["North", "1.234"], ["North", "2.5"], ["South", "NULL"]]
    assert "1 spreadsheet error(s), read as NULL; the first is on line 4" in await desk.run("from book_costs")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("k;x\na;1.234\nb;2.500\n", "ambiguous, so it is left as text: '1.234' on line 2"),
        ("k,x\na,03/04/2024\nb,05/06/2024\n", "ambiguous, so it is left as text: '03/04/2024' on line 2"),
        ("k,x\n" + "a,1\n" * 3000 + "b,about 5\n", "line 3002 has 'about 5'"),
        ("k;x\na;1,5\nb;2.25\nc;3,5\n", "left as text"),
        ("k,x\na,$5\nb,€6\n", "differ in form or unit"),
        ("k,x\na,50%\nb,0.5\nc,20%\n", "line 3 has '0.5'"),
        ("k\tx\na\t1.200\nb\t950\n", "ambiguous, so it is left as text: '1.200' on line 2"),
        ("k,x\na,$1.234\nb,$2.345\n", "ambiguous, so it is left as text: '$1.234' on line 2"),
        ("k,x\na,5€\nb,12€50\n", "line 3 has '12€50'"),
        ("k,x\na,5 h\nb,1 h 30\n", "line 3 has '1 h 30'"),
        ("k,x\na,5.00\nb,6.00 DR\nc,7.00\n", "differ in form or unit ('6.00 DR')"),
        ("k\tx\n\na\t1\n\nb\tTBD\n\nc\t3\n", "line 5 has 'TBD'"),
        ("k,x\na,₺5\nb,₺6\n", "differ in form or unit"),
        ('k,x\na,"Jan 1, 2024 1:02 AM PST"\n', "dates have an unknown form"),
    ],
    ids=lambda text: text[-20:],
)
async def test_a_doubtful_column_cannot_be_added_up_and_says_why(desk, text, cause):
    desk.write("t.csv", text)
    assert cause in await desk.refusal("select sum(x) from t")
    assert cause in await desk.run("select max(x) from t")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n1.234,a\n", [["1.234", "a"]]),
        ('x,y\n"1,234",a\n', [["1234", "a"]]),
        ("x;y\n1.234;2,5\n", [["1234", "2.5"]]),
        ("x\n12,5\n3,25\n", [["12.5"], ["3.25"]]),
        ("zip,id\n01234,12345678901234567890\n", [["01234", "12345678901234567890"]]),
        ("version\n3.9\n3.10\n3.11\n", [["3.9"], ["3.10"], ["3.11"]]),
        ("section\n1.1\n1.10\n", [["1.1"], ["1.10"]]),
        ("price\n2.10\n2.90\n", [["2.1"], ["2.9"]]),
        ("price\n2.1\n2.10\n2.05\n", [["2.1"], ["2.1"], ["2.05"]]),
        ("region,sex\nEU,male\nNA,NA\n", [["EU", "male"], ["NA", "NULL"]]),
        ("a,1\nb,2\n", [["a", "1"], ["b", "2"]]),
        ("land,2023,2024\nPeru,1,2\n", [["Peru", "1", "2"]]),
        ("name,age\nAnn,3\nBob,\n", [["Ann", "3"], ["Bob", "NULL"]]),
        ('title\tn\n"Weird" Al\t1\n', [['"Weird" Al', "1"]]),
        ('note,n\n"a\r\nb\nc",1\n', [["a\r\nb\nc", "1"]]),
        ("film,year\nGhost,1990\nTotal Recall,1990\n", [["Ghost", "1990"], ["Total Recall", "1990"]]),
        ("code,who,n\nA,x,1\n,y,1\n,z,2\n", [["A", "x", "1"], ["NULL", "y", "1"], ["NULL", "z", "2"]]),
        ("a,b,c,d,n\n1,x,x,x,5\n2,x,x,x,7\n,,,Total,12\n", [["1", *"xxx", "5"], ["2", *"xxx", "7"]]),
        ("x,p\n$ -,(4.0%)\n$(5),3%\n", [["0", "-4"], ["-5", "3"]]),
        ("r,p,n\nN,a,1\nN,Total,1\nS,a,4\nS,Total,4\n", [["N", "a", "1"], ["S", "a", "4"]]),
        ("firm,n\nShell,5\nBP,4\nTotal,7\n", [["Shell", "5"], ["BP", "4"], ["Total", "7"]]),
        ("k,n\na,1\nb,2\nSubtotal,3\nc,4\nSubtotal,4\nTotal,7\n", [["a", "1"], ["b", "2"], ["c", "4"]]),
    ],
)
async def test_data_that_looks_like_something_else_is_kept_as_it_is(desk, text, expected):
    desk.write("t.csv", text)
    assert await desk.rows("from t") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("k,n Total,6 a,1 b,2 c,3", "a,1 b,2 c,3"),
        ("k,n a,10.1 b,20.2 Overall,30.4", "a,10.1 b,20.2"),
        ("k,note,unit,n a,x,EUR,1 b,y,EUR,2 ,Total_due,EUR,3", "a,x,EUR,1 b,y,EUR,2"),
        ("day,shop,n Mo,BP,5 Tu,TOTAL,5 We,BP,4 Th,TOTAL,6", "Mo,BP,5 Tu,TOTAL,5 We,BP,4 Th,TOTAL,6"),
        ("k,n,,p,m a,1,,x,4 b,2,,y,5 Total,3,,z,6 ,,,Total,15", "a,1,x,4 b,2,y,5 NULL,NULL,z,6"),
        ("k,n,,p,m a,1,,x,4 b,2,,y,5 c,4,,Total,9", "a,1,x,4 b,2,y,5 c,4,NULL,NULL"),
        ("k,n,,p,m a,1,,x,4 b,2,,y,5 Subtotal,3,,,9 c,4,,z,7 Subtotal,4,,,7", "a,1,x,4 b,2,y,5 c,4,z,7"),
        (
            "r,c,p,n N,o,a,1 ,,b,2 ,o_Total,,3 N_Total,,,3 S,r,a,7 ,r_Total,,7 ,b,a,9 ,b_Total,,9 S_Total,,,16",
            "N,o,a,1 N,o,b,2 S,r,a,7 S,b,a,9",
        ),
        ("r,p,n N,a,1 ,b,2 N_Ergebnis,,3 S,a,4 ,b,5 Total_S,,9", "N,a,1 N,b,2 S,a,4 S,b,5"),
        ("k,n a,1 b,2 ,3 c,4 d,5 ,9 Total,12", "a,1 b,2 c,4 d,5"),
        ("k,n a,1 b,2 ,3 c,4 ,5 Total,15", "a,1 b,2 NULL,3 c,4 NULL,5"),
        ("k,n Jan,1 Feb,2 Q1,3 Apr,4 May,5 Q2,9", "Jan,1 Feb,2 Apr,4 May,5"),
        ("film,by,year A,x,1990 B,y, Total_Recall,,1990", "A,x,1990 B,y,NULL Total_Recall,NULL,1990"),
        ("k,n Q1,1 Q2,2 Q3,3 Q4,6 Total,12", "Q1,1 Q2,2 Q3,3 Q4,6"),
        ("a,b,c,d,n Mo,x,x,x,1 Tu,x,x,x,2 We,,,Total,3", "Mo,x,x,x,1 Tu,x,x,x,2"),
    ],
    ids=lambda text: text[-16:],
)
async def test_totals_go_and_nothing_else_does(desk, text, expected):
    desk.write("t.csv", text.replace(" ", "\n").replace("_", " "))
    assert await desk.rows("from t") == [row.replace("_", " ").split(",") for row in expected.split()]


async def test_what_was_left_out_is_said_above_the_result(desk):
    desk.write("sales.csv", SPELLINGS["total"])
    *notes, header, last = (await desk.run("select sum(amount) as s from sales")).splitlines()
    assert (header, last) == ("s", "1214.5")
    assert "Note on sales: Left out 1 row(s) of totals, first line 5." in notes


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("k,x\na,5\nb,7\nc,1\nAll regions,13\n", "last row is the sum of the others"),
        ("k,x\nWorld,13\na,5\nb,7\nc,1\n", "first row is the sum of the others"),
        ("k\tx\na\t1.234\nb\t950\n", "was read with the style 1,234.5"),
        ("k,x\na,1.1\nb,1.10\n", "its 1.10 may be a version or section, and not the number 1.1."),
        ("k,x\na,15/03/55\n", "years of two digits"),
        ("k,x\na,2024-01-16 23:22:01 -0500\n", "another day than in the file.\nx\n2024-01-17 04:22:01+00:00"),
    ],
)
async def test_an_assumption_that_could_change_the_answer_is_stated(desk, text, note):
    desk.write("t.csv", text)
    assert note in await desk.run("select x from t")


async def test_a_date_or_year_that_is_merged_down_fills_its_rows(desk):
    desk.workbook("t.xlsx", merge="A2:A3", Days=[["day", "n"], [datetime.date(2024, 1, 2), 1], [None, 2]])
    assert await desk.rows("from t") == [["2024-01-02", "1"], ["2024-01-02", "2"]]
    desk.workbook("u.xlsx", merge="A2:A3", Days=[["year", "n"], [2024, datetime.timedelta(hours=26)], [None, "02:00"]])
    assert await desk.rows("from u") == [["2024", "26:00:00"], ["2024", "02:00"]]


def test_repeated_names_take_the_group_above_them():
    table = Layout(rows.csv_rows("Shop,Plan,,Actual,\n,Q1,Q2,Q1,Q2\nA,1,2,3,4\nB,1,2,3,4\n"))
    assert table.names == ["Shop", "Plan Q1", "Plan Q2", "Actual Q1", "Actual Q2"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("bad.csv", "name,n\na,1\nb,2\nSmith, J,3\n", "line 4 has 3 values under 2 column names"),
        ("bad.csv", 'name,n\na,1\n"b,2\nc,3\n', "line 3 has a stray or unclosed quotation mark"),
        ("bad.csv", "sales,2023\na,1\nb,2\nc,3\n\ncosts,2023\na,1\n", "a second table begins on line 6"),
        ("bad.csv", "k,n\na,1\nb,2\n\nStaff\nwho,age\nAnn,30\n", "a second table begins on line 6"),
        ("bad.csv", "Plan\nk,n\na,1\nb,2\n\nActual\nk,n\na,3\n", "a second table begins on line 7"),
        ("bad.csv", "EU,2023,2024\na,1,2\nUS,2023,2024\nb,3,4\n", "a second table begins on line 3"),
        ("bad.csv", "k,n\nN,3\na,1\nb,2\nS,5\na,5\nGrand Total,8\n", "lists groups among their own parts"),
        ("bad.csv", "", "it is empty"),
        ("bad.jsonl", '{"a": 1}\n[2]\n', "line 2 is not one JSON object"),
        ("bad.xlsx", "text", "is no XLSX workbook"),
        ("bad.xls", "text", "Save it as XLSX"),
        ("bad.parquet", "some text, no Parquet", "cannot be read as Parquet"),
        ("bad.sqlite", "some text, no database", "not a database"),
    ],
)
async def test_an_unreadable_file_is_explained_and_hides_no_other(desk, name, text, cause):
    desk.write(name, text)
    desk.write("good.csv", "n\n1\n")
    listing = await desk.tables()
    assert cause in listing and "Table good: 1 rows" in listing
    assert cause in await desk.refusal("from bad")


async def test_a_file_over_a_limit_is_refused_unread(desk):
    with (desk.data / "huge.csv").open("wb") as file:
        file.truncate((load.MAX_MEGABYTES["CSV"] + 1) * 10**6)
    desk.workbook("stray.xlsx", Data=[["a"], *[[]] * 5000, {"XFD": 1}])
    assert "the limit for CSV is 500 MB" in await desk.refusal("from huge")
    assert "Delete any stray cells" in await desk.refusal("from stray")


async def test_a_wide_table_loads_in_little_memory(desk, monkeypatch):
    monkeypatch.setattr(duck, "MEMORY", "200MB")
    desk.write("wide.csv", ",".join(f"q{n}" for n in range(100)) + "\n" + "1,x," * 50 + "\n")
    assert await desk.rows("select q98 + 1 from wide") == [["2"]]


CELLS = st.text('ab ,;\t"\né1', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=5), st.sampled_from(",;\t|"))
@example([["1", "1;", "a"]], ",")
def test_rows_come_back_as_they_were_written(body, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(table := [["x", "y", "z"], *body])
    assert [cells for _, cells in rows.csv_rows(text.getvalue())] == table
