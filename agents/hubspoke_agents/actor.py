"""A replica: one process that serves one role, until it is told to stop."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from hubspoke_agents.journal import Journal
from hubspoke_agents.loop import Job, explain
from hubspoke_agents.models.base import ModelClient
from hubspoke_agents.rules import Offer, Rules
from hubspoke_bus.connection import Connection
from hubspoke_bus.errors import HubspokeError
from hubspoke_bus.feed import Feed
from hubspoke_bus.lease import HandOver, Lease
from hubspoke_bus.mailbox import Mailbox
from hubspoke_bus.messages import Assignment, Report, Tombstone
from hubspoke_bus.presence import Roster, announce
from hubspoke_bus.store import Store, expect
from hubspoke_bus.subjects import TASK_ID, Address

log = logging.getLogger("hubspoke")

DRAIN_SECONDS = 25  # under the 30 s that container platforms allow
MAX_REMEMBERED = 100_000


class Actor:
    def __init__(
        self,
        name: str,
        rules: Rules,
        new_job: Callable[["Actor", Lease, Assignment], Job],
        models: list[ModelClient],
        connection: Connection,
    ) -> None:
        """`models` is the role's own, then the one to escalate to, if any."""
        self.name, self.rules, self._new_job, self._models = name, rules, new_job, models
        self.store = Store(connection)
        self.feed = Feed(self.store, self._unheard)
        self.roster = Roster(connection)
        self.quarantine = asyncio.Lock()
        self._controlled: set[Address] = set()  # their control slots were written before we took them
        self._recorded: set[str] = set()

    async def start(self, subordinates: list[str], concurrency: int, takeover_seconds: float) -> None:
        reports = [f"tap.{role}.{kind}.>" for role in subordinates for kind in ("report", "approval")]
        await self.feed.start([f"tap.{self.name}.control.>", *reports])
        await self.roster.start(subordinates)
        self.mailbox = Mailbox(self.store, self.name, self._handle, concurrency, takeover_seconds)
        await self.mailbox.start()
        connection = self.store.connection
        connection.spawn(announce(connection, self.name, lambda: len(self.mailbox.leases)))

    async def stop(self) -> None:
        await self.mailbox.drain(DRAIN_SECONDS)
        await self.store.connection.close()

    def model_for(self, journal: Journal) -> ModelClient:
        return self._models[-1 if journal.strikes else 0]

    async def record_setup(self, offer: Offer, model: ModelClient) -> str:
        digest, setup = offer.setup(model.label)
        if digest not in self._recorded:
            await self.store.write(Address(self.name, digest), "setup", setup)
            self._recorded.add(digest)
        return digest

    async def _handle(self, lease: Lease) -> None:
        address = lease.address
        if not lease.fresh:
            if await self.store.get(address.subject("report")):
                return
            if not await self.store.holds(self.name, lease.sequence):
                raise HandOver  # it was finished and pruned while we were away
        try:
            message = await self.store.unpack(lease.subject, lease.data)
            if isinstance(message, Tombstone):
                return
            if not TASK_ID.fullmatch(address.task):
                raise HubspokeError(f"a task id must match {TASK_ID.pattern}")
            report = await self._carry_out(lease, expect(message, Assignment))
            await self.store.write(address, "report", report)
        except Exception as error:
            report = Report("failed", cause="error", reason=explain(address, error))
            await self.store.write(address, "report", report)
        if report.status == "failed":
            log.warning("task %s: %s", address.task, report.reason)

    async def _carry_out(self, lease: Lease, assignment: Assignment) -> Report:
        address = lease.address
        with contextlib.closing(self._new_job(self, lease, assignment)) as job:
            self.feed.listen(address, "control", job.control.hear)
            try:
                if not lease.fresh or address in self._controlled:
                    self._controlled.discard(address)
                    await self.feed.catch_up(address, "control")
                return await job.run()
            finally:
                self.feed.forget(address, "control", job.control.hear)

    def _unheard(self, address: Address, kind: str) -> None:
        if kind == "control":
            if len(self._controlled) >= MAX_REMEMBERED:
                self._controlled.clear()
                self.store.connection.note_gap()
            self._controlled.add(address)
