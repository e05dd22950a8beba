"""The team and its model. A task is ten model calls, one `look` and two `pay`s, over three levels."""

import asyncio
import itertools
import random
import re
import shutil
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from tests.mock_model import Http, MockModel, Request, call, echo
from tests.stage import Stage

WORKERS = {
    "clerk": {"tools": ["tools:look"], "repeatable": ["look"]},
    "lead": {"workers": ["teller"]},
    "teller": {"tools": ["tools:pay"]},
}
DELEGATES = {"supervisor": ["lead", "clerk"], "lead": ["teller", "teller"]}
TOOL = {"clerk": "look", "teller": "pay"}
ROLES = ["supervisor", *WORKERS]
MODEL_CALLS = 10
MARK = re.compile(r"<(\w+) ([\d_-]*)>")


class Attempt(NamedTuple):
    """One call, as the model or the tool saw it."""

    time: float
    replica: str  # each has an API key of its own
    receipt: str  # what the call gave back, by which its stored result is known


def write_team(stage: Stage, takeover: float) -> None:
    shutil.copy(Path(__file__).with_name("tools.py"), stage.folder)
    stage.team(WORKERS, takeover_seconds=takeover, budget={"tokens": 10**12})


def instruction(task: str, path: str = "") -> str:
    return f"Do your part of <{task} {path}>"


class Model:
    """Every reply has a serial number, which it gives as its count of output tokens."""

    def __init__(self, mock: MockModel, seed: int) -> None:
        self.attempts: dict[tuple[str, str, int], list[Attempt]] = defaultdict(list)  # by task, path and turn
        self.let_down: set[str] = set()  # the tasks that met a failure
        self.failing_until = 0.0
        self._mock, self._serials, self._random = mock, itertools.count(1), random.Random(seed)
        for role in ROLES:
            mock.on(role, self._answer)

    async def _answer(self, request: Request) -> object:
        self._mock.requests.clear()
        task, path = MARK.search(request.task).groups()
        if time.time() < self.failing_until and self._random.random() < 0.3:
            self.let_down.add(task)
            return self._random.choice([Http(503, {}), Http(429, {}), Http(body=None), Http(400, {})])
        serial, replica = next(self._serials), request.headers["Authorization"].removeprefix("Bearer ")
        self.attempts[task, path, request.turn].append(Attempt(time.time(), replica, str(serial)))
        await asyncio.sleep(self._random.uniform(0, 0.2))
        self._mock.usage = {"prompt_tokens": 100, "completion_tokens": serial}
        if request.turn:
            return echo
        if request.model in TOOL:
            return call(TOOL[request.model])
        return [
            call(role, instruction=instruction(task, f"{path}_0-{index}".lstrip("_")))
            for index, role in enumerate(DELEGATES[request.model])
        ]
