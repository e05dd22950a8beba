"""Times Hubspoke beside other frameworks, on the same jobs and one stub model, in one run. Needs Linux and uv.

seq: the supervisor delegates to three workers in turn (7 model calls). fan: to eight at once (10 calls).
The number in a cell's name is how many tasks run at a time. CPU covers every process but the stub's.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "hubspoke-bench")
PACKAGES = {
    "autogen": "autogen-agentchat autogen-ext[openai]",
    "openai-agents": "openai-agents",
    "langgraph": "langchain langchain-openai langgraph langgraph-checkpoint-sqlite",
}
CONTENDERS = {  # name: environment, variant
    "autogen": ("autogen", ""),
    "openai-agents": ("openai-agents", ""),
    "openai-agents-wired": ("openai-agents", "wired"),
    "langgraph": ("langgraph", ""),
    "langgraph-durable": ("langgraph", "durable"),
    "hubspoke": ("hubspoke", ""),
}
ALL = [name for name in CONTENDERS if name != "openai-agents-wired"]
CELLS = {  # name: who runs it, how
    "seq1": (ALL, {"shape": "seq"}),
    "seq64": (ALL, {"shape": "seq", "concurrency": 64}),
    "fan1": (ALL, {"shape": "fan"}),
    "fan64": (ALL, {"shape": "fan", "concurrency": 64}),
    "slow1000": (["autogen", "hubspoke"], {"shape": "seq", "concurrency": 1000, "tasks": 1000, "latency_ms": 500}),
    "cold": (ALL, {"shape": "seq", "tasks": 1, "warmup": 0}),
    "relay": (list(CONTENDERS), {"shape": "relay", "tasks": 5}),
    "burst1000": (["hubspoke"], {"shape": "seq", "concurrency": 1000, "tasks": 1000}),
    "burst10000": (["hubspoke"], {"shape": "seq", "concurrency": 10_000, "tasks": 10_000}),
    "long20": (["hubspoke"], {"shape": "long", "steps": 20, "tasks": 50, "warmup": 1}),
    "long200": (["hubspoke"], {"shape": "long", "steps": 200, "tasks": 5, "warmup": 1}),
}
TARGETS = [  # Hubspoke's figure in a cell, over another's figure in that cell or its own in another
    *((cell, "tasks_per_s", "autogen", ">= 2") for cell in ("seq64", "fan64")),
    *((cell, "tasks_per_s", "langgraph-durable", ">= 8") for cell in ("seq64", "fan64")),
    *((cell, "cpu_ms", "autogen", "<= 0.65") for cell in ("seq64", "fan64")),
    ("seq1", "p50_ms", "autogen", "<= 1.25"),
    ("slow1000", "wall_s", "autogen", "<= 0.5"),
    ("slow1000", "memory_mb", "autogen", "<= 2.5"),
    ("cold", "first_answer_s", "autogen", "<= 1.25"),
    ("relay", "tokens", "autogen", "<= 0.5"),
    ("relay", "tokens", "openai-agents-wired", "<= 0.5"),
    ("burst10000", "cpu_ms", "burst1000", "<= 1.3"),
    ("long200", "cpu_ms", "long20", "<= 20"),
    ("long200", "stored_kb", "long20", "<= 20"),
]
QUIET = {"OTEL_SDK_DISABLED": "true", "AUTOGEN_DISABLE_RUNTIME_TRACING": "true", "LANGSMITH_TRACING": "false"}


def python_of(environment):
    """Each peer has an environment of its own."""
    if environment == "hubspoke":
        return sys.executable
    python, installed = CACHE / environment / "bin/python", CACHE / environment / "installed"
    if not installed.exists():
        uv = shutil.which("uv") or HERE.parents[1] / ".tools/bin/uv"
        subprocess.run([uv, "venv", "-q", "--clear", "-p", sys.executable, CACHE / environment], check=True)
        packages = [*PACKAGES[environment].split(), "openai[aiohttp]"]
        subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "-p", python, *packages], check=True)
        installed.touch()
    return python


@contextlib.contextmanager
def bench_folder():
    """An empty folder on a real disk, and an environment that points at a fresh stub."""
    CACHE.mkdir(parents=True, exist_ok=True)
    stub = subprocess.Popen([sys.executable, HERE / "stub.py"], stdout=subprocess.PIPE, text=True)
    with stub, tempfile.TemporaryDirectory(dir=CACHE) as folder:
        try:
            kept = {k: v for k, v in os.environ.items() if not k.upper().endswith("_PROXY") and "HUBSPOKE" not in k}
            yield (
                Path(folder),
                kept | QUIET | {"OPENAI_BASE_URL": stub.stdout.readline().strip(), "OPENAI_API_KEY": "stub"},
            )
        finally:
            stub.kill()


def measure(contender, cell):
    environment, variant = CONTENDERS[contender]
    command = [python_of(environment), HERE / f"peer_{environment.replace('-', '_')}.py"]
    with bench_folder() as (folder, env):
        settings = json.dumps(cell | {"variant": variant, "spawned": time.time()})
        ran = subprocess.run([*command, settings], cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    figures = json.loads(ran.stdout or "{}") or {"error": ran.stderr[-500:]}
    if "error" in figures:
        sys.exit(f"{contender} failed in {cell}: {figures['error']}")
    return figures


def run_cell(name, chosen, repeat):
    """The median of each figure. Contenders take turns, so that a slow minute costs them all alike."""
    able, cell = CELLS[name]
    repeat *= 3 if name == "cold" else 1  # a round is a single sample
    rounds = [{one: measure(one, cell) for one in able if one in chosen} for _ in range(repeat)]
    return {
        one: {figure: statistics.median(round_[one][figure] for round_ in rounds) for figure in figures}
        for one, figures in rounds[0].items()
    }


def print_cell(name, rows):
    for number, (contender, figures) in enumerate(rows.items()):
        if not number:
            print(f"\n{name:20}", *figures)
        print(
            f"{contender:20}",
            *(f"{value:>{len(key)}.{2 * (value < 100)}f}" for key, value in figures.items()),
            flush=True,
        )


def print_targets(table):
    print()
    for cell, figure, other, target in TARGETS:
        with contextlib.suppress(KeyError):  # not in this run
            base = table[other]["hubspoke"] if other in CELLS else table[cell][other]
            ratio, (sign, bound) = table[cell]["hubspoke"][figure] / base[figure], target.split()
            met = ratio >= float(bound) if sign == ">=" else ratio <= float(bound)
            print(f"{cell:11}{figure:15}{ratio:6.2f} x {other:20}target {target:8}{'met' if met else 'MISSED'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--contenders", default=",".join(CONTENDERS))
    parser.add_argument("--cells", default=",".join(CELLS))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="draw seq64 and fan64 to this file")
    options, table = parser.parse_args(), {}
    for name in options.cells.split(","):
        table[name] = run_cell(name, options.contenders.split(","), options.repeat)
        print_cell(name, table[name])
    print_targets(table)
    if options.chart:
        from chart import draw

        draw(table, options.chart)


if __name__ == "__main__":
    main()
