"""CPU time and memory of the document tools. Usage: python benchmarks/documents.py COUNT"""

import asyncio
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

from hubspoke_agents.roles import Worker
from hubspoke_agents.tools.base import Context, Site
from hubspoke_agents.tools.catalog import open_tools

WORDS_PER_DOCUMENT = 1500
CALLS = {
    "first search": ("search", {"query": "word1 word4000"}),
    "next search": ("search", {"query": "word2 word5000"}),
    "list_files": ("list_files", {}),
    "read_file": ("read_file", {"path": "docs/7.md"}),
    "first run_python": ("run_python", {"code": "open('docs/7.md').read(9)"}),
    "next run_python": ("run_python", {"code": "open('docs/8.md').read(9)"}),
}


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


async def measure(root: Path, count: int) -> None:
    choose, words = random.Random(0).choices, [f"word{number}" for number in range(20_000)]
    (root / "docs").mkdir()
    for number in range(count):
        (root / f"docs/{number}.md").write_text(" ".join(choose(words, k=WORDS_PER_DOCUMENT)))
    worker = Worker("reader", "Reads", tools=sorted({tool for tool, _ in CALLS.values()}), data=["docs"])
    tools = await open_tools(Site(worker, root, root / "home", root / "home/cache"))
    context = Context({})
    context.folder = Path(tempfile.mkdtemp(dir=root))
    for label, (tool, arguments) in CALLS.items():
        before = cpu_seconds()
        await tools[tool].run(arguments, context)
        print(f"{label:18}{cpu_seconds() - before:7.3f} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{'peak memory':18}{peak:7.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder), int(sys.argv[1])))
