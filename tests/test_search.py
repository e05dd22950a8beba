"""search: ranking, citations, freshness, and who can find what."""

import asyncio
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubspoke_agents.documents import index
from toolbench import Bench, docx, pdf


async def searcher(root):
    return await Bench(root, tools=["search"], data=["docs"]).open()


@pytest.fixture
async def bench(tmp_path):
    return await searcher(tmp_path)


async def sources(bench, query):
    return re.findall(r"^\[(.*, page \d+)\]$", await bench("search", query=query), re.MULTILINE)


async def test_every_format_is_found_with_its_source_and_page(bench):
    bench.write("docs/a.pdf", pdf("cover", "the walrus rule"))
    bench.write("docs/b.docx", docx("the heron rule"))
    bench.write("docs/c.html", "<p>the otter rule</p><script>walrus</script>")
    bench.write("docs/d.md", "filler text\n" * 2000 + "the badger rule")
    found = [await sources(bench, animal) for animal in ("walrus", "heron", "otter", "badger")]
    assert found == [["docs/a.pdf, page 2"], ["docs/b.docx, page 1"], ["docs/c.html, page 1"], ["docs/d.md, page 2"]]


async def test_the_passage_that_answers_a_question_comes_first(bench):
    for number in range(20):
        bench.write(f"docs/{number}.md", f"What is the policy for the office number {number}? It is on the wall.")
    bench.write("docs/z.md", "Customers are refunded within 30 days.")
    assert (await sources(bench, "What is the customer's refund policy?"))[0] == "docs/z.md, page 1"


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("我们的退款政策是三十天内全额退款。", "退款政策"),
        ("返品は三十日以内です。", "返品の期限"),
        ("Le café de la Hauptstraße", "CAFE"),
        ("Le café de la Hauptstraße", "hauptstrasse"),
        ("The ofﬁce is on the ﬁrst ﬂoor", "office"),
        ("धनवापसी नीति तीस दिन", "नीति"),
        ("Invoice INV-2024-17 is due", "inv-2024-17"),
    ],
)
async def test_words_are_found_as_people_type_them(bench, text, query):
    bench.write("docs/a.txt", text)
    bench.write("docs/b.txt", "Something else 其他 अन्य")
    assert await bench("search", query=query) == f"[docs/a.txt, page 1]\n{text}"


@given(st.text() | st.text("\"'*^-+:(){} \0ANDORE"))
def test_no_query_is_syntax(query):
    assert index.Index().search({}, query, 1) == ([], {})


async def test_the_index_follows_changes_and_deletions(bench):
    bench.write("docs/a.md", "walrus")
    gone = bench.write("docs/b.md", "walrus")
    assert len(await sources(bench, "walrus")) == 2
    bench.write("docs/a.md", "heron")
    gone.unlink()
    assert await sources(bench, "walrus") == []
    assert await sources(bench, "heron") == ["docs/a.md, page 1"]


async def test_another_replica_reads_only_what_changed(bench, monkeypatch):
    bench.write("docs/a.md", "walrus")
    await sources(bench, "walrus")
    new, read, read_pages = bench.write("docs/b.md", "walrus"), [], index.read_pages
    monkeypatch.setattr(index, "read_pages", lambda path: read.append(path) or read_pages(path))
    assert len(await sources(await searcher(bench.root), "walrus")) == 2
    assert read == [new]


async def test_replicas_that_index_at_once_store_each_passage_once(bench):
    for number in range(250):
        bench.write(f"docs/{number}.md", f"word{number}")
    replicas = [await searcher(bench.root) for _ in range(4)]
    assert await asyncio.gather(*(sources(one, "word7") for one in replicas)) == [["docs/7.md, page 1"]] * 4


async def test_an_input_is_found_by_its_own_assignment_alone(bench):
    bench.write("docs/a.md", "public")
    (bench.folder / "contract.txt").write_text("walrus")
    assert await sources(bench, "walrus") == ["contract.txt, page 1"]
    assert not any(b"walrus" in path.read_bytes() for path in bench.site.cache.iterdir())
    bench.new_assignment()
    assert await sources(bench, "walrus") == []


async def test_dotfiles_are_not_searched_and_skipped_files_are_named(bench):
    bench.write("docs/.env", "walrus")
    bench.write("docs/scan.pdf", pdf(""))
    bench.write("docs/old.doc", "walrus")
    answer = await bench("search", query="walrus")
    assert re.fullmatch(r"Nothing matches.*\n\n\[Not searched: docs/scan.pdf .*OCR.*docs/old.doc .*", answer)
