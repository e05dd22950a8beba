"""What a Team can do in Python. Every replica imports this, so the work is in `embedded`, loaded on use."""

import contextlib
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack, cast

from msgspec import Struct

from hubspoke.python import background
from hubspoke_bus.messages import Approval

if TYPE_CHECKING:
    from hubspoke.errand import Detail
    from hubspoke.python.embedded import LocalResult, Stay
    from hubspoke.results import Result
    from hubspoke.submission import Attachment
    from hubspoke.team import Team

Verdict = bool | str | None  # True alone approves. Text denies, and tells the model why


class Options(TypedDict, total=False):
    files: "Sequence[Attachment] | str"
    context: Mapping[str, Any]
    labels: Mapping[str, str]
    after: "Result | str | None"
    id: str
    approve: Callable[[Approval], Verdict | Awaitable[Verdict]]


class Event(Struct):
    kind: Literal["assign", "step", "report", "approval", "control", "text", "result"]
    role: str
    text: str  # what a person would read
    message: Any  # the message on the bus; for "result", the result


class Runnable(Struct):
    def run(self, task: str, /, **options: Unpack[Options]) -> "LocalResult":
        """One task to its result. Ctrl-C cancels it."""
        *_, last = self._events(task, "approvals", options)
        return cast("LocalResult", last.message)

    async def arun(self, task: str, /, **options: Unpack[Options]) -> "LocalResult":
        """As `run`. Cancelling the call cancels the task."""
        *_, last = [event async for event in self._aevents(task, "approvals", options)]
        return cast("LocalResult", last.message)

    def stream(self, task: str, /, **options: Unpack[Options]) -> Generator[Event, None, None]:
        """A task's events as they happen, and last its result. Closing the stream early cancels the task."""
        return self._events(task, "text", options)

    def astream(self, task: str, /, **options: Unpack[Options]) -> AsyncGenerator[Event, None]:
        """As `stream`."""
        return self._aevents(task, "text", options)

    def __enter__(self) -> Self:
        """The processes stay warm until the block ends."""
        background.wait(self._stay().enter())
        return self

    def __exit__(self, *error: object) -> None:
        background.wait(self._stay().leave())

    async def __aenter__(self) -> Self:
        await background.await_(self._stay().enter())
        return self

    async def __aexit__(self, *error: object) -> None:
        await background.await_(self._stay().leave())

    def _events(self, task: str, detail: "Detail", options: Options) -> Generator[Event, None, None]:
        stay, approve = self._stay(), options.get("approve")
        with contextlib.closing(background.iterate(stay.events(task, detail, options))) as events:
            for event in events:
                yield event
                if approve and event.kind == "approval":
                    verdict = approve(event.message)
                    verdict = background.wait(verdict) if inspect.isawaitable(verdict) else verdict
                    background.wait(stay.decide(event.message, verdict))

    async def _aevents(self, task: str, detail: "Detail", options: Options) -> AsyncGenerator[Event, None]:
        stay, approve = self._stay(), options.get("approve")
        async with contextlib.aclosing(background.aiterate(stay.events(task, detail, options))) as events:
            async for event in events:
                yield event
                if approve and event.kind == "approval":
                    verdict = approve(event.message)
                    verdict = await verdict if inspect.isawaitable(verdict) else verdict
                    await background.await_(stay.decide(event.message, verdict))

    def _stay(self) -> "Stay":
        from hubspoke.python.embedded import stay_of

        return stay_of(cast("Team", self))
