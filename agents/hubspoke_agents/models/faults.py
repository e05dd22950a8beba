"""Whatever shape a server gives an error, what kind it is, and how long it is worth waiting for."""

import asyncio
import contextlib
import email.utils
import json
import math
import random
import re
import time
from collections.abc import Mapping
from typing import Any, Literal

Kind = Literal["busy", "transient", "unreachable", "slip", "overflow", "key", "quota", "model", "refused"]

FIRST_WAIT = 0.25
LONGEST_WAIT, LONGEST_BUSY_WAIT = 2.0, 20.0
TRANSIENT_SECONDS, UNREACHABLE_SECONDS = 8.0, 1.0
LEAST_TRIES = 3
MAX_SEARCHED = 20_000

SLIP = re.compile(r"tool_use_failed|json_validate_failed|output_parse_failed|failed_generation")
QUOTA = re.compile(r"insufficient.(quota|balance|credit|fund)|billing.hard.limit|credit balance")
DAILY = re.compile(r"per.?day|limit: 0\b")
OVERFLOW = re.compile(r"context.(length|window|size|limit)|request too large|max_model_len|maximum prompt length")
LARGE = re.compile(r"(?<!tokens is )too (long|large|big)|too many.{0,12} tokens|token.{0,40}exceed|exceed.{0,40}token")
KEY = re.compile(r"api.key.(is )?(not valid|invalid|expired)|(invalid|incorrect|valid).api.key|authentication_error")
MODEL = re.compile(r"model_not_found|(invalid|unknown|not a valid).model|model.{0,100}not.(found|exist)")
BUSY = re.compile(r"rate.?limit|too.many.requests|resource_exhausted")
RETRY_HINT = re.compile(r"(?:retry|try again) in (\d+(?:\.\d+)?)s\b")


class Fault(Exception):
    """One failed request. Its text may hold secrets."""

    def __init__(self, kind: Kind, said: str, details: str = "", wait: float = 0) -> None:
        self.kind, self.said, self.details, self.wait = kind, said, details, wait


def fault_in(body: bytes, status: int = 200, headers: Mapping[str, str] | None = None) -> Fault:
    error = _innermost(body)
    if status == 200 and re.fullmatch(r"[45]\d\d", code := str(error.get("code") or error.get("status"))):
        status = int(code)
    message = error.get("message") or error.get("detail") or error or "no reason given"
    # What a model generated is left out, lest its words be taken for the server's.
    details = str(error | {"failed_generation": ""} if "failed_generation" in error else error)[:MAX_SEARCHED].lower()
    hint = RETRY_HINT.search(details)
    wait = _retry_after(headers or {}) or (float(hint[1]) if hint else 0)
    return Fault(_kind(status, details), f"HTTP {status}: {message}" if status != 200 else str(message), details, wait)


def _innermost(body: bytes) -> dict[str, Any]:
    error: Any = body.decode(errors="replace")
    with contextlib.suppress(ValueError, RecursionError):
        error = json.loads(error)
    while True:
        if isinstance(error, list) and error:
            error = error[0]
        elif not isinstance(error, dict):
            return {"message": error} if error else {}
        elif isinstance(inner := error.get("error"), str) and "message" in error:
            return error
        elif inner := inner or error.get("response") or error.get("choices"):
            error = inner
        else:
            return error


def _kind(status: int, details: str) -> Kind:
    throttled = status == 429 or (status == 200 and BUSY.search(details))
    # Gemini words a limit per minute as OpenAI words an empty account.
    spent = "exceeded your current quota" in details and "resource_exhausted" not in details
    signs: list[tuple[Kind, object]] = [
        ("slip", SLIP.search(details)),
        ("quota", status == 402 or spent or QUOTA.search(details) or (throttled and DAILY.search(details))),
        ("overflow", status == 413 or OVERFLOW.search(details)),
        ("busy", throttled),
        ("key", status in (401, 403) or KEY.search(details)),
        ("transient", status >= 500 or status in (408, 409)),
        ("model", status in (404, 405) or 300 <= status < 400 or MODEL.search(details)),
        ("overflow", LARGE.search(details)),
        ("transient", status == 200 and "invalid" not in details),
    ]
    return next((kind for kind, seen in signs if seen), "refused")


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(email.utils.mktime_tz(date) - time.time(), 0) if date else 0


class Patience:
    """The one layer of retries, for one reply."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._failing_since = self._began
        self._failures = self._waits = 0

    async def wait_out(self, fault: Fault, has_answered: bool) -> bool:
        """False if another try is pointless. An endpoint that has answered before may be restarting."""
        now = time.monotonic()
        self._failures = 0 if fault.kind == "busy" else self._failures + 1
        if self._failures == 1:
            self._failing_since = now
        if fault.kind == "unreachable" and not has_answered:
            hopeful = now - self._began < UNREACHABLE_SECONDS
        elif fault.kind in ("transient", "unreachable"):
            hopeful = self._failures < LEAST_TRIES or now - self._failing_since < TRANSIENT_SECONDS
        else:
            hopeful = fault.kind == "busy" or (fault.kind == "slip" and self._failures < LEAST_TRIES)
        if hopeful:
            longest = LONGEST_BUSY_WAIT if fault.kind == "busy" and not fault.wait else LONGEST_WAIT
            await asyncio.sleep(fault.wait + min(FIRST_WAIT * 2**self._waits, longest) * random.uniform(0.5, 1))
            self._waits = min(self._waits + 1, 10)
        return hopeful
