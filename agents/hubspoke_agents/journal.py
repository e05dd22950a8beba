"""An assignment's steps so far, folded into what decisions need. No I/O and no clock."""

from msgspec import Struct

from hubspoke_bus.messages import Assignment, Call, File, Outcome, Reply, Report, Usage

MAX_STRIKES = 5


class Turn(Struct):
    reply: Reply
    outcomes: list[Outcome]  # in call order


class Exchange(Struct):
    """A turn as a model sees it: one result for each call, or one objection to a reply without calls."""

    reply: Reply
    results: list[str]


class Journal:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.turns: list[Turn] = []
        self.usage = Usage()  # of the whole subtree
        self.reports: dict[str, Report] = {}  # from subordinates, by id
        self.positions: dict[str, tuple[int, int]] = {}  # the turn and call that asked for each of them
        self.files: dict[str, File] = {}  # made by calls, and still there
        self.strikes = 0  # since the last progress: one for a fruitless turn, two for a repeated one
        self._seen: set[tuple[str, str, str]] = set()
        self._recent: set[tuple[str, str, str]] = set()

    def add(self, reply: Reply, outcomes: list[Outcome]) -> None:
        self.usage += reply.usage
        for index, outcome in enumerate(outcomes):
            if report := outcome.report:
                self.reports[report.id] = report
                self.positions[report.id] = len(self.turns), index
                self.usage += report.usage
            self.files |= {file.name: file for file in outcome.files}
            for name in outcome.removed:
                self.files.pop(name, None)
        self.turns.append(Turn(reply, outcomes))
        self._judge_progress(reply.calls, outcomes)

    def calls(self) -> list[tuple[Call, Outcome]]:
        """Those that were really made."""
        pairs = (pair for turn in self.turns for pair in zip(turn.reply.calls, turn.outcomes, strict=True))
        return [(call, outcome) for call, outcome in pairs if not call.refusal]

    def exchanges(self, notice: str = "") -> list[Exchange]:
        """Notices ride on the last result before them: some servers refuse a user message after a tool's."""
        exchanges = []
        notices = [turn.reply.notice for turn in self.turns[1:]] + [notice]
        for turn, following in zip(self.turns, notices, strict=False):
            results = [outcome.text for outcome in turn.outcomes] or [turn.reply.objection]
            if following:
                results[-1] += f"\n\nNote: {following}"
            exchanges.append(Exchange(turn.reply, results))
        return exchanges

    def _judge_progress(self, calls: list[Call], outcomes: list[Outcome]) -> None:
        progress, repeats = False, 0
        for call, outcome in zip(calls, outcomes, strict=True):
            key = call.name, call.arguments, outcome.text
            if call.repeat or key in self._recent:
                repeats += 1
            elif not outcome.failed:
                progress = True
                if key not in self._seen:  # something new happened, so looking again is no repeat
                    self._recent.clear()
            self._seen.add(key)
            self._recent.add(key)
        self.strikes = 0 if progress else self.strikes + (2 if calls and repeats == len(calls) else 1)
