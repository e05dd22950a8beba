"""Holds what the bus stored against the model's and the tools' own records."""

import itertools
import json
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.chaos.faults import Fault
from benchmarks.chaos.workload import MODEL_CALLS, Attempt, Model
from hubspoke.results import Result
from hubspoke_bus.messages import Outcome, Reply, Report
from hubspoke_bus.subjects import ROOT
from hubspoke_bus.tap import Record

TRANSIT_SECONDS = 1  # from a replica's last look at the journal to the model
NEVER = float("inf")


class Audit:
    def __init__(self, model: Model, ledger: Path, faults: list[Fault]) -> None:
        self.counts: Counter[str] = Counter()
        self.violations: list[str] = []
        self.repeats: list[str] = []  # the excused ones
        self._model, self._faults = model, faults
        self._tool_runs: dict[str, list[Attempt]] = defaultdict(list)  # by idempotency key
        for key, *attempt in map(json.loads, ledger.read_text().splitlines()):
            self._tool_runs[key].append(Attempt(*attempt))
        self._replies: dict[tuple[str, str, int], tuple[float, str]] = {}  # when it was stored, and its receipt
        self._outcomes: dict[str, tuple[float, Outcome]] = {}
        self._takeovers: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._turns: Counter[tuple[str, str]] = Counter()
        self._spent: dict[str, list[int]] = defaultdict(list)
        self._endings: dict[str, list[Report]] = defaultdict(list)
        self._unanswered: Counter[tuple[str, str]] = Counter()

    def add(self, record: Record) -> None:
        (role, task, path), message = record.address, record.message
        self._unanswered[task, path] += (record.kind == "assign") - (record.kind == "report")
        reply = message.last_reply if isinstance(message, Report) else message
        if isinstance(reply, Reply):
            turn = self._turns[task, path]
            self._turns[task, path] += 1
            self._replies[task, path, turn] = record.time.timestamp(), str(reply.usage.output_tokens)
            self._spent[task].append(reply.usage.output_tokens)
        if record.slot.startswith("takeover"):
            self._takeovers[task, path].append(record.time.timestamp())
        if isinstance(message, Outcome) and role in ("clerk", "teller"):
            self._outcomes[f"{task}.{path}_0-0"] = record.time.timestamp(), message
        if isinstance(message, Report) and role == ROOT:
            self._endings[task].append(message)

    def finish(self, results: dict[str, Result | None]) -> None:
        for task, result in results.items():
            self._check_task(task, result)
        for assignment, unanswered in self._unanswered.items():
            self._require(not unanswered, f"assignment {assignment} has no report")
        for key in self._model.attempts.keys() | self._replies.keys():
            self._check_attempts("model calls", key, self._model.attempts[key], *self._replies.get(key, (NEVER, "")))
        for key in self._tool_runs.keys() | self._outcomes.keys():
            (stored_at, outcome), runs = self._outcomes.get(key, (NEVER, None)), self._tool_runs[key]
            receipt = outcome.text if outcome and not outcome.failed else ""
            if key.count("-") == 3:  # a teller's
                self.counts["side effects"] += len(runs)
                self._require(len(runs) <= 1, f"the side effect {key} ran twice: {runs}")
                self._require(bool(receipt or not runs or (outcome and outcome.unknown)), f"{key} was not owned up to")
            self._check_attempts("tool calls", (*key.removesuffix("_0-0").split("."), 0), runs, stored_at, receipt)

    def _check_task(self, task: str, result: Result | None) -> None:
        endings, spent = self._endings[task], self._spent[task]
        if not result or [report.output for report in endings] != [result.answer]:
            self.violations.append(f"task {task} is lost: its client got {result}, and it ended {len(endings)} times")
            return
        usage, let_down = result.usage, task in self._model.let_down
        self._require((usage.model_calls, usage.output_tokens) == (len(spent), sum(spent)), f"usage of {task}: {usage}")
        outcomes = [self._outcomes.get(f"{task}.{path}_0-0") for path in ("0-0_0-0", "0-0_0-1", "0-1")]
        if any(found and found[1].unknown for found in outcomes):
            ending, right = "with an interrupted side effect", result.status != "done"
        elif result.status == "done" and len(spent) == MODEL_CALLS:
            ending, right = "done", all(found and found[1].text in result.answer for found in outcomes)
        else:
            ending, right = "short of a part because the model failed", let_down
        self.counts[f"tasks {ending}"] += 1
        self._require(right, f"task {task} ended {result.status}: {result.reason or result.answer}")

    def _check_attempts(
        self, what: str, key: tuple[str, str, int], attempts: list[Attempt], stored_at: float, receipt: str
    ) -> None:
        self.counts[what] += len(attempts)
        self._require(receipt in ("", *(one.receipt for one in attempts)), f"{key} has a result that no call gave")
        for before, again in itertools.pairwise(sorted(attempts)):
            if why := self._excuse(before, again, stored_at, self._takeovers[key[:2]]):
                self.repeats.append(f"{key} {why}: {before}, {again}; {receipt} stored at {stored_at}")
                self.counts[f"{what} made again, {why}"] += 1
            else:
                self.violations.append(f"{key}, stored at {stored_at}, was made again: {attempts}")

    def _excuse(self, before: Attempt, again: Attempt, stored_at: float, takeovers: list[float]) -> str:
        """Why a call may have been made again: one of the two was in flight, and had no stored result."""
        # A killed process's last request may reach the model just after the kill.
        between = [fault for fault in self._faults if fault.began < again.time and before.time < fault.ended + 0.5]
        pauses = [fault for fault in between if (fault.kind, fault.victim) == ("pause", again.replica)]
        if any(pause.began < before.time and abs(again.time - pause.ended) < TRANSIT_SECONDS for pause in pauses):
            return "second one paused on its way out"
        own = [fault for fault in between if fault.victim == before.replica and fault.kind != "terminate"]
        cuts = [fault for fault in between if fault.victim == "broker"]
        if again.time < stored_at and (own or cuts):
            return f"first one {'killed or paused' if own else 'cut off from the broker'} in flight"
        crossed = any(fault.began < taken < stored_at for fault in own + cuts for taken in takeovers)
        return "first one stored after the takeover" if crossed and again.time - stored_at < TRANSIT_SECONDS else ""

    def _require(self, condition: bool, violation: str) -> None:
        if not condition:
            self.violations.append(violation)
