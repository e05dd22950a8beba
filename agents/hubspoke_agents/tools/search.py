"""Full-text search. The worker's `data` has one kept index; each assignment's own files have a private one."""

import functools
from pathlib import Path

from hubspoke_agents.documents.index import Index
from hubspoke_agents.documents.pages import HTML
from hubspoke_agents.schema import Refusal
from hubspoke_agents.tools.base import Context, Site, Tool
from hubspoke_agents.tools.functions import function_tool
from hubspoke_agents.tools.sources import data_files, folder_files

DOCUMENTS = {"", ".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".adoc", ".tex", ".log", ".pdf", ".docx", *HTML}
MAX_HITS = 6
MAX_DOCUMENTS = 100_000
MAX_NAMED = 5


def search(site: Site) -> Tool:
    @functools.cache
    def kept_index() -> Index:
        site.cache.mkdir(parents=True, exist_ok=True)
        return Index(site.cache / "search.sqlite")

    @functools.lru_cache(maxsize=64)
    def private_index(folder: Path) -> Index:
        return Index()

    def search(context: Context, query: str) -> str:
        """Search your documents by keywords. Gives the best passages, each with its source and page to cite."""
        own, data = folder_files(context.folder), data_files(site)
        if not (own or data):
            raise Refusal("You have no documents to search.")
        searched = [(private_index(context.folder), own), (kept_index(), data)]
        passages, skipped = [], dict.fromkeys(own | data, "not a kind of document")
        for index, files in searched:
            documents = _documents(files)
            hits, problems = index.search(documents, query, MAX_HITS)
            passages += [f"[{hit.name}, page {hit.page}]\n{hit.text}" for hit in hits]
            skipped = problems | {name: cause for name, cause in skipped.items() if name not in documents}
        return "\n\n".join([*(passages or ["Nothing matches. Try other words."]), *_not_searched(skipped)])

    return function_tool(search, repeatable=True, files="read")


def _documents(files: dict[str, Path]) -> dict[str, Path]:
    documents = {name: path for name, path in files.items() if path.suffix.lower() in DOCUMENTS}
    if len(documents) > MAX_DOCUMENTS:
        raise Refusal(f"There are {len(documents):,} documents, and search takes {MAX_DOCUMENTS:,}. Report this.")
    return documents


def _not_searched(skipped: dict[str, str]) -> list[str]:
    named = [f"{name} ({cause})" for name, cause in list(skipped.items())[:MAX_NAMED]]
    more = f" and {len(skipped) - MAX_NAMED:,} more" if len(skipped) > MAX_NAMED else ""
    return [f"[Not searched: {'; '.join(named)}{more}]"] if skipped else []
