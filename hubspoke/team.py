"""A team: the same Structs whether they come from a team file or from Python."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from hubspoke.python.api import Runnable
from hubspoke_agents.models.base import Model
from hubspoke_agents.roles import Count, Seconds, Supervisor, Worker
from hubspoke_bus.accounts import Topology
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.subjects import ROOT


class Budget(Struct, kw_only=True, forbid_unknown_fields=True):
    """For each task, over the whole tree."""

    tokens: Count = 2_000_000
    usd: Annotated[float, Meta(gt=0)] | None = None
    seconds: Seconds = 3600


class Node(Struct, kw_only=True, forbid_unknown_fields=True):
    """One broker of a cluster."""

    listen: str
    advertise: str = ""
    route_port: Annotated[int, Meta(ge=1, le=65535)] = 6222  # where the other nodes connect


class Broker(Struct, kw_only=True, forbid_unknown_fields=True):
    listen: str = ""  # by default a free port on loopback
    advertise: str = ""  # what others dial, if that is not `listen`
    tls: bool = False  # on loopback too; beyond it TLS is always on
    tls_cert: str = ""
    tls_key: str = ""
    tls_ca: str = ""
    max_store_mb: Count | None = None
    nodes: dict[str, Node] = {}
    stream_replicas: Annotated[int, Meta(ge=1, le=5)] | None = None

    def __post_init__(self) -> None:
        if any((self.tls_cert, self.tls_key, self.tls_ca)) and not (self.tls_cert and self.tls_key):
            raise ConfigError("[broker] needs both `tls_cert` and `tls_key`. With neither, a certificate is generated.")
        if self.nodes and (self.listen or self.advertise):
            raise ConfigError("[broker] has nodes, so `listen` and `advertise` belong in each [broker.nodes.NAME].")
        if self.nodes and len(self.nodes) < (needed := max(3, self.copies)):
            raise ConfigError(f"[broker] needs at least {needed} nodes to be a cluster. Add [broker.nodes.NAME].")

    @property
    def copies(self) -> int:
        return self.stream_replicas or (3 if self.nodes else 1)


class Team(Runnable, kw_only=True, forbid_unknown_fields=True):
    workers: list[Worker]
    model: Any = None  # the default for every role: a key of `models`, a plain name or a Model
    models: dict[str, Model] = {}
    supervisor: Supervisor = field(default_factory=Supervisor)
    budget: Budget = field(default_factory=Budget)
    broker: Broker = field(default_factory=Broker)
    takeover_seconds: Annotated[float, Meta(ge=0.5)] = 10
    root: str = "."  # paths and modules are relative to it
    home: str = ""  # in Python: where its state lives, if not in HUBSPOKE_HOME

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
