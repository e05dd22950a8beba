"""One NATS connection whose requests outlive the broker's restarts."""

import asyncio
import contextlib
import itertools
import logging
import math
import secrets
import ssl
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Struct

from hubspoke_bus.accounts import ADMIN, API, HUB_API
from hubspoke_bus.deferral import deferred
from hubspoke_bus.errors import Denied, Unavailable

with deferred("aiohttp"):  # nats-py wants it for WebSockets alone, and it would be a third of a command's time
    from nats import errors
    from nats.aio.client import Client
    from nats.aio.msg import Msg
    from nats.aio.subscription import Subscription

log = logging.getLogger("hubspoke")
T = TypeVar("T", bound="Answer")

REQUEST_SECONDS = 3
RETRY_SECONDS = 0.1
NOT_READY = 10008  # JetStream is starting or choosing a leader


class Credentials(Struct, omit_defaults=True):
    url: str
    user: str
    password: str
    inbox_prefix: str
    servers: list[str] = []  # the other nodes of a cluster
    ca: str = ""  # PEM of the certificate to trust, when it is a generated one


class ApiError(Struct):
    code: int = 0
    err_code: int = 0
    description: str = ""


class Answer(Struct, kw_only=True):
    error: ApiError | None = None


class _Tolerant(Client):
    """nats-py stops reading for good at a subject or header that it cannot decode, and any sender can store one."""

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        try:
            await super()._process_msg(sid, subject, reply, data, headers)
        except (UnicodeDecodeError, IndexError):
            await super()._process_msg(sid, subject.decode(errors="replace").encode(), reply, data, b"")


class Connection:
    """`patience` is how long the broker may be away before a request gives up; actors never do."""

    def __init__(self, credentials: Credentials, patience: float = math.inf) -> None:
        self.credentials = credentials
        self.patience = patience
        self.on_gap: list[Callable[[], None]] = []  # called when pushed messages may have been missed
        self.epoch = 0  # counts those gaps
        self._nats = _Tolerant()
        self._api = HUB_API if credentials.user == ADMIN else API
        self._inbox = self.new_inbox()
        self._numbers = itertools.count()
        self._pending: dict[str, tuple[str, asyncio.Future[bytes | None]]] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._opening: asyncio.Timeout | None = None
        self._last_error: Exception | None = None
        self._refusals = 0
        self.publish = self._nats.publish
        self.flush = self._nats.flush

    @property
    def connected(self) -> bool:
        return self._nats.is_connected

    @property
    def closed(self) -> bool:
        return self._nats.is_closed

    async def open(self, seconds: float = 3) -> Self:
        credentials = self.credentials
        if credentials.url.startswith("tls:"):
            logging.getLogger("asyncio").addFilter(_not_about_tls_eof)
        try:
            async with asyncio.timeout(seconds) as self._opening:
                await self._nats.connect(
                    [credentials.url, *credentials.servers],
                    user=credentials.user,
                    password=credentials.password,
                    inbox_prefix=credentials.inbox_prefix,
                    tls=ssl.create_default_context(cadata=credentials.ca) if credentials.ca else None,
                    no_echo=True,
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=RETRY_SECONDS,  # type: ignore[arg-type]
                    ping_interval=5,
                    error_cb=self._failed,
                    reconnected_cb=self._reconnected,
                    skip_subject_validation=True,  # subjects are built from checked parts
                )
        except TimeoutError:
            await self.close()
            raise self._cannot_connect() from None
        finally:
            self._opening = None
        await self.subscribe(f"{self._inbox}.*", self._answered)
        return self

    async def close(self) -> None:
        for task in self._background:
            task.cancel()
        with contextlib.suppress(errors.Error, OSError):
            await self._nats.close()

    def new_inbox(self) -> str:
        return f"{self.credentials.inbox_prefix}.{secrets.token_hex(8)}"

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` until it ends or the connection is closed."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def subscribe(self, subject: str, callback: Callable[[Msg], Awaitable[None]]) -> Subscription:
        return await self._nats.subscribe(subject, cb=callback)

    async def tell(self, subject: str, data: bytes = b"", reply: str = "") -> None:
        """Publish what is worthless if it is late."""
        if self._nats.is_connected:
            await self._nats.publish(subject, data, reply)

    async def ask(self, subject: str, data: bytes, seconds: float = REQUEST_SECONDS) -> bytes | None:
        """One request. None when nobody answers."""
        loop = asyncio.get_running_loop()
        reply, answer = f"{self._inbox}.{next(self._numbers)}", loop.create_future()
        self._pending[reply] = subject, answer
        timer = loop.call_later(seconds, _settle, answer, None)
        try:
            if not self._nats.is_connected:
                return None
            await self._nats.publish(subject, data, reply)
            return await answer  # type: ignore[no-any-return]
        finally:
            timer.cancel()
            del self._pending[reply]

    async def request(self, subject: str, data: bytes, kind: type[T]) -> T:
        """Ask JetStream until it answers. Every request that we make is safe to repeat."""
        give_up = time.monotonic() + self.patience
        while True:
            if raw := await self.ask(subject, data):
                answer = msgspec.json.decode(raw, type=kind)
                if not answer.error or (answer.error.err_code != NOT_READY and answer.error.code != 429):
                    return answer
            if self.closed or time.monotonic() > give_up:
                raise Unavailable(
                    f"The broker at {self.credentials.url} does not answer. "
                    "Check that it is running, and that its disk has room."
                )
            await asyncio.sleep(RETRY_SECONDS)

    async def api(self, call: str, body: object, kind: type[T]) -> T:
        return await self.request(self._api + call, msgspec.json.encode(body), kind)

    def note_gap(self) -> None:
        self.epoch += 1
        for callback in self.on_gap:
            callback()

    async def _answered(self, message: Msg) -> None:
        if pending := self._pending.get(message.subject):
            _settle(pending[1], message.data or None)

    async def _reconnected(self) -> None:
        for _, answer in self._pending.values():
            _settle(answer, None)
        self.note_gap()

    async def _failed(self, error: Exception) -> None:
        self._last_error = error
        text = str(error).lower()
        if isinstance(error, errors.SlowConsumerError):
            self.note_gap()
        elif "permissions violation" in text:
            for subject, answer in self._pending.values():
                if f'"{subject.lower()}"' in text and not answer.done():
                    answer.set_exception(Denied(f"The {self.credentials.user} credentials may not use {subject}."))
        elif self._opening and not self._opening.expired() and _is_refusal(error):
            self._refusals += 1
            if self._refusals > len(self.credentials.servers):  # nodes take up a new password one after another
                self._opening.reschedule(0)
        log.debug("bus: %r", error)

    def _cannot_connect(self) -> Exception:
        url, user, error = self.credentials.url, self.credentials.user, self._last_error
        if error and _is_refusal(error):
            return Denied(
                f"Cannot log in to {url} as {user}: {error}. Get new credentials: hubspoke credentials {user}"
            )
        return Unavailable(f"No broker answers at {url}. Start one with `hubspoke up` or `hubspoke broker`.")


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, ssl.SSLError) or "authorization" in str(error).lower()


def _not_about_tls_eof(record: logging.LogRecord) -> bool:
    """asyncio warns of this harmless thing whenever a stream that was upgraded to TLS is closed."""
    return "eof_received" not in record.getMessage()


def _settle(answer: "asyncio.Future[bytes | None]", value: bytes | None) -> None:
    if not answer.done():
        answer.set_result(value)
