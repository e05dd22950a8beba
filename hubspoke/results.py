"""What a task gives back."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from hubspoke_bus.messages import Cause, File, Report, Status, Usage

EXIT_STATUS = {"done": 0, "failed": 1, "cancelled": 1, "partial": 3}


class ResultFile(Struct):
    name: str
    size: int
    sha256: str
    path: str | None = None  # once it is saved


class WorkerReport(Struct):
    id: str
    role: str
    status: Status
    reason: str | None
    summary: str
    output: str
    citations: list[str]
    unverified: list[str]
    confidence: float | None
    next_step_suggestion: str
    task_complete: bool
    files: list[File]
    tool_calls: int
    failed_calls: int
    usage: Usage


class Result(Struct):
    task: str
    status: Status
    reason: str | None
    cause: Cause | None
    answer: str
    output: Any  # the typed answer, if the supervisor has an output_type
    confidence: float | None
    citations: list[str]
    unverified: list[str]
    files: list[ResultFile]
    reports: list[WorkerReport]
    usage: Usage

    def __str__(self) -> str:
        return self.answer

    def _repr_html_(self) -> str:
        from hubspoke.python.notebook import as_html

        return as_html(self, {})


class TaskSummary(Struct):
    task: str
    status: str  # until it has a report: "open", or "waiting" for a person
    instruction: str
    labels: dict[str, str]
    submitted: datetime
    seconds: float | None  # from submission to report
    usage: Usage | None


def result_of(task: str, report: Report) -> Result:
    return Result(
        task,
        report.status,
        report.reason,
        report.cause,
        report.output,
        msgspec.json.decode(report.output) if report.typed else None,
        report.confidence,
        report.citations,
        report.unverified,
        [ResultFile(file.name, file.size, file.sha256) for file in report.files],
        msgspec.convert(report.reports, list[WorkerReport], from_attributes=True),
        report.usage,
    )
