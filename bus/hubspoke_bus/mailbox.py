"""The pull loop: takes as many of a role's assignments as there is room for, and holds them with heartbeats.

A broker that was killed forgets recent deliveries and hands them out again as new. So a delivery is suspect if it
is a redelivery or was stored before this connection came up; for those we first ask the role's other replicas.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable

from nats.aio.msg import Msg

from hubspoke_bus.accounts import API, CONSUMER
from hubspoke_bus.lease import HandOver, Lease, Overtaken, Seats
from hubspoke_bus.messages import encode
from hubspoke_bus.peers import GOODBYE, HELLO, Peers
from hubspoke_bus.store import Store

log = logging.getLogger("hubspoke")

MAX_OPEN = 10_000  # per replica, counting assignments that only wait
MAX_SUBJECT = 1024  # no answer could be addressed to a much longer one
ACK, AGAIN, WORKING = b"+ACK", b"-NAK", b"+WPI"


class Mailbox:
    def __init__(
        self, store: Store, role: str, handle: Callable[[Lease], Awaitable[None]], concurrency: int, takeover: float
    ) -> None:
        self._store, self._connection, self._role, self._handle = store, store.connection, role, handle
        self._takeover = takeover
        self._pull_seconds = min(takeover / 4, 1)  # short, since a paused replica's open pull still takes work
        self._wake = asyncio.Event()
        self._seats = Seats(concurrency, self._room_made)
        self.leases: dict[str, Lease] = {}
        self._peers = Peers(self._connection, self.leases, takeover)
        self._asked = 0  # how many deliveries the open pull may still bring
        self._suspect_up_to = math.inf
        self._last_beat = time.monotonic()
        self._inbox = self._connection.new_inbox()

    async def start(self) -> None:
        connection = self._connection
        await self._peers.start()
        self._deliveries = await connection.subscribe(self._inbox, self._delivered)
        connection.on_gap.append(self._after_gap)
        self._suspect_up_to = (await self._store.extent(self._role)).last_seq
        self._pulling = connection.spawn(self._pull())
        connection.spawn(self._beat())

    async def drain(self, seconds: float) -> None:
        """Let calls in flight finish and be stored, and hand on everything else."""
        self._pulling.cancel()
        self._connection.on_gap.remove(self._after_gap)
        if self._connection.connected:
            with contextlib.suppress(Exception):  # the broker may be going down with us
                await asyncio.wait_for(self._deliveries.drain(), 1)  # type: ignore[no-untyped-call]
        await asyncio.sleep(0)  # so that the last deliveries have started, and can hand themselves on
        tasks = [lease.task for lease in self.leases.values() if lease.task]
        for lease in list(self.leases.values()):
            lease.hand_over()
        if tasks:
            await asyncio.wait(tasks, timeout=seconds)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._peers.say(GOODBYE)

    def _era(self) -> int:
        """Changes whenever our heartbeats may have lapsed: we were cut off, paused or starved."""
        if time.monotonic() - self._last_beat > self._takeover * 0.7:
            self._last_beat = time.monotonic()
            self._connection.note_gap()
        return self._connection.epoch

    def _room_made(self) -> None:
        if not self._asked:
            self._wake.set()

    def _after_gap(self) -> None:
        self._suspect_up_to = math.inf
        self._pulling.cancel()
        self._pulling = self._connection.spawn(self._settle_then_pull())

    async def _settle_then_pull(self) -> None:
        await self._send_heartbeats()
        await self._peers.settle()
        self._suspect_up_to = (await self._store.extent(self._role)).last_seq
        await self._pull()

    async def _pull(self) -> None:
        subject = f"{API}CONSUMER.MSG.NEXT.{self._role}.{CONSUMER}"
        while True:
            self._wake.clear()
            self._asked = max(0, min(self._seats.free, MAX_OPEN - len(self.leases)))
            if self._asked:
                request = {"batch": self._asked, "expires": int(self._pull_seconds * 1e9)}
                await self._connection.tell(subject, encode(request), self._inbox)
            timer = asyncio.get_running_loop().call_later(self._pull_seconds + 1, self._wake.set)
            await self._wake.wait()
            timer.cancel()

    async def _beat(self) -> None:
        """A beat counts once the broker has answered: a node that hangs keeps our connection open."""
        pause = self._takeover / 4
        while True:
            due = time.monotonic() + pause
            await self._send_heartbeats()
            answered = await self._connection.ask(f"{API}STREAM.INFO.{self._role}", b"", pause)
            self._era()
            if answered:
                self._last_beat = time.monotonic()
            await asyncio.sleep(due - time.monotonic())

    async def _send_heartbeats(self) -> None:
        await self._peers.say(HELLO)
        for lease in list(self.leases.values()):
            await self._connection.tell(lease.ack, WORKING)

    async def _delivered(self, message: Msg) -> None:
        if not message.reply:  # a status; headers cannot tell, since senders may set them
            if (message.headers or {}).get("Status") == "408":
                self._wake.set()
            return
        if known := self.leases.get(message.subject):
            known.ack = message.reply
        elif len(message.subject) > MAX_SUBJECT:
            await self._connection.tell(message.reply, ACK)
        else:
            lease = self.leases[message.subject] = Lease(
                message.subject, message.data, message.reply, self._seats, self._era
            )
            lease.fresh = not lease.redelivered and lease.sequence > self._suspect_up_to
            lease.task = asyncio.create_task(self._hold(lease))
        self._asked = max(0, self._asked - 1)
        self._room_made()

    async def _hold(self, lease: Lease) -> None:
        verdict, offered_ack = None, lease.ack
        try:
            while lease.fresh or not await self._held_by_peer(lease, offered_ack):
                await lease.take()
                try:
                    await self._handle(lease)
                except Overtaken:
                    lease.fresh, offered_ack = False, ""
                else:
                    verdict = ACK
                    break
        except (HandOver, asyncio.CancelledError):
            verdict = AGAIN
        except Exception:
            log.exception("task %s: could not be answered, and will be delivered again", lease.address.task)
        finally:
            del self.leases[lease.subject]
            lease.stand_up()
            self._room_made()
        if verdict:
            await self._connection.tell(lease.ack, verdict)

    async def _held_by_peer(self, lease: Lease, ack: str) -> bool:
        """Silence says nothing unless the broker is answering."""
        while True:
            era = self._era()
            await self._peers.settle()
            await self._store.holds(self._role, lease.sequence)
            if await self._peers.hold(lease.subject, ack):
                return True
            if era == self._era():
                return False
