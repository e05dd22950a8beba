"""A short run of the fault harness. The long one is in docs/reliability.md."""

import json
import subprocess
import sys
from pathlib import Path


def test_under_every_kind_of_fault_nothing_is_lost_or_repeated(tmp_path):
    command = [sys.executable, "-m", "benchmarks.chaos", "--tasks", "80", "--faults", "10", "--folder", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = json.loads(done.stdout)
    assert (counts["tasks"], len(counts["faults"]), counts["violations"]) == (80, 6, [])
    assert counts["tasks done"] and counts["side effects"]
