"""What the page asks for and does, as JSON."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from hubspoke import history
from hubspoke.audit import transcript
from hubspoke.client import Client
from hubspoke.home import how_to_get, remote_credentials
from hubspoke.tree import Tree
from hubspoke.web import markdown, timeline
from hubspoke.web.index import Index
from hubspoke.wording import sources
from hubspoke_bus.accounts import AUDITOR
from hubspoke_bus.backlog import backlog
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Approval, Report, encode
from hubspoke_bus.store import shelf
from hubspoke_bus.subjects import ROOT, TASK_ID, Address
from hubspoke_bus.tap import Tap

S = TypeVar("S", bound=Struct)
Handler = Callable[[Request], Awaitable[object]]

OPEN_TREES = 32
METERED = 10  # running tasks in a list whose spending so far is read


class Search(Struct):
    q: str = ""
    status: str = ""
    limit: Annotated[int, Meta(ge=1, le=5000)] = 50


class Upload(Struct):
    name: str
    data: bytes


class Submission(Struct, forbid_unknown_fields=True):
    text: str
    files: list[Upload] = []
    after: str | None = None


class Verdict(Struct, forbid_unknown_fields=True):
    id: str
    decision: Literal["approve", "deny"]
    note: str = ""


class Api:
    def __init__(self, client: Client, index: Index) -> None:
        self._client, self._index, self._setups = client, index, transcript.Setups()
        self._trees: dict[str, tuple[Tree, Tap]] = {}  # those looked at last
        self._reading = asyncio.Lock()

    def routes(self) -> list[Route]:
        handlers: list[tuple[str, str, Handler]] = [
            ("GET", "/status", self.status),
            ("GET", "/tasks", self.tasks),
            ("POST", "/tasks", self.submit),
            ("GET", "/tasks/{task}", self.task),
            ("GET", "/tasks/{task}/answer", self.answer),
            ("GET", "/tasks/{task}/step", self.step),
            ("GET", "/tasks/{task}/file", self.file),
            ("POST", "/tasks/{task}/cancel", self.cancel),
            ("POST", "/approvals", self.decide),
            ("GET", "/team", self.team),
        ]
        return [Route(path, functools.partial(_respond, handler), methods=[verb]) for verb, path, handler in handlers]

    async def status(self, request: Request) -> object:
        running, notice = self._client.home.launcher(), ""
        if not (await self._client.store(AUDITOR)).connection.connected:
            notice = "The broker cannot be reached. If the team was stopped, start it with `hubspoke up`."
        elif running and running.mode == "read":
            notice = "No team is running. You can read and decide; new tasks wait for `hubspoke up`."
        elif not self._client.home.sees_all():
            notice = f"The workers' steps and their spending so far are missing. {how_to_get(AUDITOR)}"
        return {"notice": notice, "approvals": [_shown(approval) for approval in self._index.approvals.values()]}

    async def tasks(self, request: Request) -> object:
        search = _checked(lambda: msgspec.convert(dict(request.query_params), Search, strict=False))
        listing = self._index.find(search.q, search.status, search.limit)
        running = [one for one in listing.tasks if one.seconds is None and TASK_ID.fullmatch(one.task)]
        for summary in running[:METERED]:
            summary.usage = (await self._tree(summary.task)).root.usage
        return listing

    async def submit(self, request: Request) -> object:
        given = await read_body(request, Submission)
        files = [(file.name, file.data) for file in given.files]
        return {"task": await self._client.submit(given.text, files=files, after=given.after)}

    async def task(self, request: Request) -> object:
        tree = await self._tree(request.path_params["task"])
        root, rows = tree.root, [moment.row for moment in timeline.moments(tree).values()]
        return {
            "instruction": root.assignment.instruction[:2000] if root.assignment else "",
            "status": root.status,
            "submitted": root.started,
            "ended": root.ended,
            "usage": root.usage,
            "lanes": timeline.lanes(tree),
            "rows": rows,
        }

    async def answer(self, request: Request) -> object:
        report = (await self._tree(request.path_params["task"])).root.report or Report("failed")
        text = f"```\n{msgspec.json.format(report.output)}\n```" if report.typed else report.output
        elements = await asyncio.to_thread(markdown.render, text, {file.name for file in report.files})
        facts = {"reason": report.reason, "sources": sources(report), "files": report.files}
        return facts | {"text": report.output, "elements": elements}

    async def step(self, request: Request) -> object:
        tree, moment = await self._moment(request)
        prompt, model = None, ""
        if isinstance(turn := moment.about, transcript.Round):
            setup = await self._setups.of(await self._client.store(AUDITOR), moment.node.role, turn.reply)
            prompt, model = transcript.prompt(tree, moment.node, turn, setup) if setup.model else None, setup.model
        return {"model": model, "sections": timeline.sections(moment, prompt), "files": timeline.files(moment)}

    async def file(self, request: Request) -> Response:
        """Always as bytes to save. The page shows a picture from them in an <img>, where nothing runs or loads."""
        tree, moment = await self._moment(request)
        for file in timeline.files(moment):
            if file.sha256 == request.query_params.get("sha256"):
                place = shelf(Address(moment.node.role, tree.task), moment.row.kind)
                data = await (await self._client.store(AUDITOR)).read_bytes(place, file)
                return Response(data, 200, {"Content-Disposition": "attachment"}, "application/octet-stream")
        raise ConfigError("This step has no such file.")

    async def cancel(self, request: Request) -> object:
        return {"cancelled": await self._client.cancel(request.path_params["task"])}

    async def decide(self, request: Request) -> object:
        verdict = await read_body(request, Verdict)
        await (self._client.approve if verdict.decision == "approve" else self._client.deny)(verdict.id, verdict.note)
        self._index.approvals.pop(verdict.id, None)
        return verdict

    async def team(self, request: Request) -> object:
        """On another host there is no topology to read, so every role is listed under the supervisor."""
        store, replicas = await self._client.store(AUDITOR), await self._client.replicas()
        flat = dict.fromkeys(set(await store.roles()) - {ROOT}, ROOT) if remote_credentials() else {}
        bosses = {ROOT: None, **(dict(sorted(flat.items())) or self._client.home.topology().bosses)}
        return [
            {
                "role": role,
                "boss": boss,
                "replicas": [replica for replica in replicas if replica.role == role],
                "backlog": await backlog(store, role),
            }
            for role, boss in bosses.items()
        ]

    async def _tree(self, task: str) -> Tree:
        """A page asks again and again, so only what is new is read."""
        store = await self._client.store(AUDITOR)
        if not (TASK_ID.fullmatch(task) and await history.summary(store, task)):
            return await self._client.tree(task)  # says why there is none
        async with self._reading:
            tree, tap = self._trees.pop(task, (Tree(task), Tap(store, task, chunks=False)))
            async for record in tap.read():
                tree.add(record)
            self._trees = dict([*self._trees.items(), (task, (tree, tap))][-OPEN_TREES:])
        return tree

    async def _moment(self, request: Request) -> tuple[Tree, timeline.Moment]:
        tree = await self._tree(request.path_params["task"])
        if not (moment := timeline.moments(tree).get(request.query_params.get("key", ""))):
            raise ConfigError(f"Task {tree.task} has no such step.")
        return tree, moment


async def _respond(handler: Handler, request: Request) -> Response:
    answer = await handler(request)
    return answer if isinstance(answer, Response) else Response(encode(answer), media_type="application/json")


async def read_body(request: Request, kind: type[S]) -> S:
    body = await request.body()
    return _checked(lambda: msgspec.json.decode(body, type=kind))


def _checked(read: Callable[[], S]) -> S:
    try:
        return read()
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The request is not valid: {error}.") from None


def _shown(approval: Approval) -> dict[str, object]:
    exact = {"arguments": timeline.exactly(approval.arguments), "context": timeline.exactly(approval.context)}
    return msgspec.structs.asdict(approval) | exact
