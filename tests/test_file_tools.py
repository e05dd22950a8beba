"""list_files, read_file and write_file: the formats, and the walls."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubspoke_agents.documents import pages as documents
from hubspoke_agents.documents.pages import MAX_BYTES, pieces
from hubspoke_agents.tools.catalog import pager
from toolbench import Bench, docx, pdf

LETTER = (
    "Sehr geehrte Damen und Herren,\n\ndie Rückerstattung für Ihre Bestellung beträgt 12,50 €.\n"
    "Wir bitten um Verständnis, dass die Überweisung fünf Tage dauert.\n\nMit freundlichen Grüßen\n"
)


@pytest.fixture
async def bench(tmp_path):
    (tmp_path / "project").mkdir()
    return await Bench(tmp_path / "project", tools=["list_files", "read_file", "write_file"], data=["."]).open()


async def read(bench, name, content, **arguments):
    bench.write(name, content)
    return await bench("read_file", path=f"project/{name}", **arguments)


async def test_a_written_file_is_listed_and_read_back_unchanged(bench):
    await bench("write_file", path="./notes/ü $(x).md", content=LETTER)
    assert await bench("read_file", path="notes/ü $(x).md") == LETTER
    assert await bench("list_files") == f"notes/ü $(x).md ({len(LETTER.encode())} bytes)"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_text_saved_on_windows_reads_as_clean_text(bench, encoding):
    assert await read(bench, "letter.TXT", LETTER.replace("\n", "\r\n").encode(encoding)) == LETTER


async def test_html_gives_what_a_reader_sees(bench):
    html = """<?xml version="1.0" encoding="utf-8"?><title>Prices</title><script>track()</script><!-- draft -->
    <p>Caf&eacute; <b>au</b>
    lait</p><table><tr><td>1</td><td>2</td></tr></table><pre>a\n  b</pre>"""
    assert await read(bench, "a.html", html) == "Prices\nCafé au lait\n1 | 2 |\na\n  b"


async def test_a_word_file_gives_its_tables_and_its_accepted_changes(bench):
    changes = (
        "<w:del><w:r><w:delText>14</w:delText></w:r></w:del><w:ins><w:r><w:t>30</w:t></w:r></w:ins>"
        '<w:r><w:t xml:space="preserve"> </w:t></w:r><w:r><w:t>days</w:t></w:r>'
    )
    file = docx("Refunds take ", [["Item", "Price"], ["Tea", "3"]], changes)
    assert await read(bench, "a.docx", file) == "Refunds take 30 days\nItem | Price |\nTea | 3 |"


async def test_html_keeps_numbers_apart_and_under_their_headings(bench):
    html = """<p>10<sup>6</sup> at <s>40</s>30</p><table><tr><th>Item<th>2023<th>2024
    <tr><td rowspan=2><p>Tea</p><td><div>1</div><td>2<tr><td>4<td>5<tr><td colspan=2>New<td>7</table>"""
    first, *rows = (await read(bench, "a.html", html)).replace(" ", "").splitlines()
    assert (first, rows) == ("10^6at~~40~~30", ["Item|2023|2024|", "Tea|1|2|", "|4|5|", "New||7|"])


async def test_a_word_file_keeps_numbers_apart_and_under_their_headings(bench):
    raised = '<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>1</w:t></w:r>'
    picture = "<w:r><w:drawing><w:pctWidth>0</w:pctWidth></w:drawing></w:r>"
    merged = '<w:tc><w:tcPr><w:gridSpan w:val="2"/></w:tcPr><w:p><w:r><w:t>New</w:t></w:r></w:p></w:tc>'
    assert await read(bench, "a.docx", docx("Sales 120", xml=picture + raised + merged)) == "Sales 120^1New | |"

    def run(style, text):
        return f"<w:r><w:rPr>{style}</w:rPr><w:t>{text}</w:t></w:r>"

    fee = run("<w:strike/>", 10) + run("<w:strike/>", 0) + run('<w:strike w:val="0"/>', 80) + run("<w:vanish/>", 9)
    assert await read(bench, "b.docx", docx("Fee ", xml=fee + "<w:r><w:cr/><w:t>5</w:t></w:r>")) == "Fee ~~100~~80\n5"
    late = f'<w:tr><w:trPr><w:gridBefore w:val="1"/></w:trPr><w:tc><w:p>{run("", 7)}</w:p></w:tc></w:tr>'
    assert await read(bench, "c.docx", docx("", [["1\n200"]], late)) == " | 7 |\n1; 200 |"
    cell = '<table><tr><td><span style="display: none">7000</span>1<br>200</td></tr></table>'
    assert await read(bench, "d.html", cell) == "1; 200 |"


async def test_a_pdf_keeps_a_value_under_its_heading(bench):
    page = "Item) Tj 144 0 Td (Out) Tj 144 0 Td (In) Tj -288 -14 Td (Refund) Tj 288 0 Td (20"
    headings, row = (await read(bench, "a.pdf", pdf(page))).splitlines()
    assert abs(row.index("20") - headings.index("In")) <= 1


async def test_a_pdf_keeps_its_page_numbers(bench):
    text = await read(bench, "a.pdf", pdf("one", "", "three"), page=2)
    assert re.fullmatch(r"\[.*page 2 of 3\]\n\[This page has no text.*\n\[.*page 3 of 3\]\nthree", text)
    assert "pages 1 to 3" in await bench("read_file", path="project/a.pdf", page=4)


async def test_paging_through_a_long_file_loses_nothing(bench):
    lines = [f"line {number}" for number in range(6000)]
    pages = [await read(bench, "long.txt", "\n".join(lines))]
    while more := re.search(r"page=(\d+)\]$", pages[-1]):
        pages.append(await bench("read_file", path="project/long.txt", page=int(more[1])))
    assert len(pages) > 2
    assert re.findall(r"line \d+", "\n".join(pages)) == lines


@given(st.text("ab .\n"), st.integers(1, 20))
def test_pieces_are_bounded_and_make_up_the_text(text, size):
    assert "".join(pieces(text, size)) == text
    assert all(0 < len(piece) <= size for piece in pieces(text, size))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", lambda: pdf("x")[:200], "damaged"),
        ("a.pdf", lambda: pdf("x", password="p"), "password"),
        ("a.pdf", lambda: pdf(""), "OCR"),
        ("a.docx", lambda: b"plain", "damaged"),
        ("a.xlsx", lambda: b"PK", "run_sql"),
        ("a.png", lambda: b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 8, "not a"),
    ],
)
async def test_an_unreadable_file_is_refused_with_the_cause(bench, name, content, cause):
    assert re.match(f"Error: Cannot read .*{cause}", await read(bench, name, content()))


async def test_a_file_over_the_limit_is_refused(bench):
    os.truncate(bench.write("big.txt", ""), MAX_BYTES + 1)
    assert "the limit is" in await bench("read_file", path="project/big.txt")


async def test_a_small_file_that_unpacks_to_too_much_is_refused(bench, monkeypatch):
    monkeypatch.setattr(documents, "MAX_BYTES", 100_000)
    monkeypatch.setattr(documents, "MAX_PDF_PAGES", 1)
    assert "unpacks to more" in await read(bench, "a.docx", docx("x" * 200_000))
    assert "2 pages, and the limit" in await read(bench, "a.pdf", pdf("one", "two"))


async def test_dotfiles_homes_links_and_outside_files_are_invisible(bench):
    hidden = [".env", ".git/config", "state/credentials.json", "other/launcher.lock", "other/key", "../outside.txt"]
    hidden += ["prod.env", "team.toml"]
    paths = [bench.write(name, "secret") for name in hidden]
    bench.write("open.txt", "public")
    (bench.root / "link.txt").symlink_to(paths[0])
    (bench.root / "up").symlink_to(bench.root.parent)
    (bench.folder / "mine.txt").symlink_to(paths[0])
    assert await bench("list_files") == "project/open.txt (6 bytes)"
    tried = [f"project/{name}" for name in [*hidden, "link.txt", "up/outside.txt"]]
    for path in [*tried, *map(str, paths), "mine.txt", "../../credentials.json", "a\0b"]:
        assert (await bench("read_file", path=path)).startswith("Error: There is no file")


async def test_a_team_file_is_invisible_under_any_name_and_other_toml_is_not(bench):
    team = '[workers.database]\ndata = ["postgresql://reader:secret@db/shop"]\n'
    for name in ("staging.toml", "old/team.toml.bak", "team.toml~"):
        bench.write(name, team)
    (bench.root / "windows.toml").write_bytes(team.encode("utf-16"))
    bench.write("server.toml", "workers = 4\n")
    assert await bench("list_files") == "project/server.toml (12 bytes)"


async def test_writing_stays_in_the_folder_and_off_the_data(bench):
    original = bench.write("open.txt", "public")
    (bench.folder / "out").symlink_to(bench.root)
    for path in ["../x", str(original), "out/open.txt", "project/open.txt", "", ".", "a\0b", "x" * 300, "_long/a"]:
        assert (await bench("write_file", path=path, content="changed")).startswith("Error"), path
    assert original.read_text() == "public"
    assert not (bench.folder.parent / "x").exists()


async def test_the_pager_sees_the_folder_and_not_the_data(bench):
    bench.write("open.txt", "public")
    (bench.folder / "long.txt").write_text("mine")
    bench.tools["read_file"] = pager(bench.site)
    assert await bench("read_file", path="long.txt") == "mine"
    assert "no file" in await bench("read_file", path="project/open.txt")


async def test_a_long_listing_says_that_it_was_cut_and_can_be_narrowed(bench):
    for number in range(250):
        bench.write(f"n{number}.txt", "")
    assert "Cut after 200 of 250" in await bench("list_files")
    assert await bench("list_files", containing="N99.") == "project/n99.txt (0 bytes)"
