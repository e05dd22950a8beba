"""A team: the same Structs whether they come from a team file or from Python."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from hubspoke_agents.models.base import Model
from hubspoke_agents.roles import Count, Seconds, Supervisor, Worker
from hubspoke_bus.accounts import Topology
from hubspoke_bus.subjects import ROOT


class Budget(Struct, kw_only=True, forbid_unknown_fields=True):
    """For each task, over the whole tree."""

    tokens: Count = 2_000_000
    usd: Annotated[float, Meta(gt=0)] | None = None
    seconds: Seconds = 3600


class Broker(Struct, kw_only=True, forbid_unknown_fields=True):
    listen: str = ""


class Team(Struct, kw_only=True, forbid_unknown_fields=True):
    workers: list[Worker]
    model: Any = None  # the default for every role: a key of `models`, a plain name or a Model
    models: dict[str, Model] = {}
    supervisor: Supervisor = field(default_factory=Supervisor)
    budget: Budget = field(default_factory=Budget)
    broker: Broker = field(default_factory=Broker)
    takeover_seconds: Annotated[float, Meta(ge=0.5)] = 10
    root: str = "."  # paths and modules are relative to it

    @property
    def roles(self) -> dict[str, Supervisor]:
        return {ROOT: self.supervisor, **{worker.name: worker for worker in self.workers}}

    @property
    def topology(self) -> Topology:
        claimed = {name: lead.name for lead in self.workers for name in lead.workers}
        bosses = {worker.name: claimed.get(worker.name, ROOT) for worker in self.workers}
        return Topology(bosses, takeover_seconds=self.takeover_seconds)

    def below(self, role: str) -> list[Worker]:
        names = self.topology.below(role)
        return [worker for worker in self.workers if worker.name in names]
