"""From a team's `[broker]` table to a nats-server configuration and everyone's credentials."""

import contextlib
import functools
import hashlib
import shutil
import socket
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hubspoke.home import Home, Reach
from hubspoke.launch.addresses import LOOPBACK, HostPort, free_port, host_port
from hubspoke.launch.keys import KEYS, Keys, keys_of
from hubspoke.launch.parts import expand
from hubspoke.team import Broker, Node, Team
from hubspoke_bus.accounts import ADMIN, PEOPLE, Topology, inbox_prefix
from hubspoke_bus.connection import Credentials
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.server import server_config

NATS_PORT = 4222
ROUTE_USER = "cluster.route"  # no role can have this name
DISK_SHARE = 0.75
TLS_SECONDS = 10  # the server's default of 2 is too short for a loaded host


class Placement(Struct, frozen=True):
    """What the command line adds to `[broker]`."""

    node: str = ""
    listen: str = ""
    advertise: str = ""


class Door(NamedTuple):
    listen: HostPort
    dial: HostPort


class Tls(Struct):
    server: dict[str, Any]
    trust: str  # the PEM for clients
    digest: str = ""  # of the user's certificate, so that a renewed one counts as a change


class Configuration(Struct):
    topology: Topology
    server: dict[str, Any]
    credentials: dict[str, Credentials]
    stream_replicas: int = 1
    reach: Reach = "local"
    certificate: str = ""
    is_detour: bool = False  # for readers alone: what the home says of its real broker must stay

    @property
    def file(self) -> str:
        return "readers.conf" if self.is_detour else "nats.conf"

    @property
    def text(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self.server))

    def save(self, home: Home) -> None:
        home.path.chmod(0o700)  # a restored copy may have lost it
        home.write(self.file, self.text)
        if self.is_detour:
            return
        for name, credentials in self.credentials.items():
            home.write(f"credentials/{name}.json", credentials)
        for name in self.topology.retired:
            (home.path / f"credentials/{name}.json").unlink(missing_ok=True)
        home.write("topology.json", self.topology)
        home.write("reach.json", self.reach)


def configure(home: Home, team: Team, placement: Placement, running: Configuration | None = None) -> Configuration:
    settings, topology = expand(team.broker, "the broker"), topology_of(home, team)
    _check_node(home, settings, placement.node)
    nodes = {
        name: _door(node.listen, node.advertise, f"[broker.nodes.{name}]") for name, node in settings.nodes.items()
    }
    own: Node | Broker = settings.nodes.get(placement.node, settings)
    listen = placement.listen or own.listen
    door = _door(listen or _usual_port(home, running), placement.advertise or own.advertise, "[broker]")
    keys, doors = keys_of(home), [door, *nodes.values()]
    exposed = not all(address.is_loopback for one in doors for address in one)
    tls = _tls(home, keys, settings, Path(team.root), door) if exposed or settings.tls or settings.tls_cert else None
    others = [other.dial for name, other in nodes.items() if name != placement.node]
    found = _assemble(home, topology, keys, door, others, tls)
    found.stream_replicas = settings.copies
    found.reach = "cluster" if nodes else "network" if listen or tls or door.dial != door.listen else "local"
    _cap(found, settings.max_store_mb * 2**20 if settings.max_store_mb else _default_cap(home.path))
    if nodes:
        routes = {name: nodes[name].dial._replace(port=node.route_port) for name, node in settings.nodes.items()}
        route = door.listen._replace(port=routes.pop(placement.node).port)
        found.server |= {"server_name": placement.node, "cluster": _cluster(route, [*routes.values()], keys, tls)}
    return found


def configure_for_readers(home: Home, running: Configuration | None = None) -> Configuration:
    """On loopback, whatever `[broker]` was: the replicas of other hosts must not find it and resume their tasks."""
    if home.reach() == "cluster":
        raise ConfigError(
            f"{home.path} is one node of a cluster, and cannot be read alone. Start most of the nodes with "
            "`hubspoke broker --node NAME`, and ask again."
        )
    is_detour = home.reach() != "local"
    port = str(free_port(0)) if is_detour and not running else _usual_port(home, running)
    found = _assemble(home, home.topology(), keys_of(home), _door(port, "", ""), [], None)
    _cap(found, _default_cap(home.path))
    return replace(found, is_detour=is_detour)


def topology_of(home: Home, team: Team) -> Topology:
    now, before = team.topology, home.topology()
    now.retired = {role: boss for role, boss in (before.retired | before.bosses).items() if role not in now.bosses}
    return now


def _assemble(
    home: Home, topology: Topology, keys: Keys, door: Door, others: list[HostPort], tls: Tls | None
) -> Configuration:
    passwords = {name: keys.password(name) for name in (*topology.roles, *PEOPLE)}
    url, *servers = (f"{'tls' if tls else 'nats'}://{address}" for address in (door.dial, *others))
    credentials = {
        name: Credentials(url, name, password, inbox_prefix(name), servers, tls.trust if tls else "")
        for name, password in passwords.items()
    }
    server = server_config(topology, passwords, str(door.listen), home.store) | ({"tls": tls.server} if tls else {})
    return Configuration(topology, server, credentials, certificate=tls.digest if tls else "")


def _cap(found: Configuration, size: int) -> None:
    found.server["jetstream"]["max_file_store"] = size
    # Clients, which leave room for running tasks, can see only an account's cap. That one counts every copy.
    found.server["accounts"][ADMIN]["jetstream"] = {"max_file": size * found.stream_replicas}


@functools.cache  # or every reload would find the broker changed
def _default_cap(home: Path) -> int:
    """NATS's own default is a share of the free space alone, which a large store is over as soon as it restarts."""
    stored = 0
    for file in home.glob("store/jetstream/*/streams/*/msgs/*.blk"):
        with contextlib.suppress(FileNotFoundError):  # a running broker has just compacted it
            stored += file.stat().st_size
    return stored + int(shutil.disk_usage(home).free * DISK_SHARE)


def _usual_port(home: Home, running: Configuration | None) -> str:
    """The last one if it is free, so that clients and replicas find the broker again."""
    if running:
        return str(urlsplit(running.credentials[ADMIN].url).port)
    last = home.read(f"credentials/{ADMIN}.json", Credentials)
    port = (urlsplit(last.url).port or 0) if last else 0
    return str(port if home.answers_elsewhere() else free_port(port))


def _door(listen: str, advertise: str, where: str) -> Door:
    bound = host_port(listen, f"`listen` in {where}", NATS_PORT)
    if not bound.port:
        raise ConfigError(f"`listen` in {where} has port 0. Name a port, or leave `listen` out for a free one.")
    if advertise:
        return Door(bound, host_port(advertise, f"`advertise` in {where}", bound.port))
    if bound.is_wildcard and where != "[broker]":
        raise ConfigError(f"{where} listens on every network, so it needs `advertise`: the name that others dial.")
    return Door(bound, bound._replace(host=socket.gethostname()) if bound.is_wildcard else bound)


def _check_node(home: Home, settings: Broker, node: str) -> None:
    if node and not settings.nodes:
        raise ConfigError(f"There is no node {node!r}: the team has no [broker.nodes.NAME]. Leave out --node.")
    if settings.nodes and node not in settings.nodes:
        raise ConfigError(
            f"This team's broker is a cluster. Start each of its nodes ({', '.join(settings.nodes)}) with "
            "`hubspoke broker --node NAME`."
        )
    if node and node != (first := next(iter(settings.nodes))) and not (home.path / KEYS).exists():
        raise ConfigError(
            f"The nodes share their secrets. Run `hubspoke broker --node {first} --prepare` on that node, "
            f"and copy {KEYS} from its home to {home.path}."
        )
    if (home.store / "jetstream").exists() and bool(node) != (home.reach() == "cluster"):
        raise ConfigError(
            f"The store in {home.path} belongs to {'a single broker' if node else 'a cluster'}, and NATS cannot "
            "convert it. Set HUBSPOKE_HOME to a new folder."
        )


def _tls(home: Home, keys: Keys, settings: Broker, root: Path, door: Door) -> Tls:
    from hubspoke.launch import certificates

    digest = ""
    if settings.tls_cert:
        certificate, key = root / settings.tls_cert, root / settings.tls_key
        trust = certificates.trust_for(certificate, key, root / settings.tls_ca if settings.tls_ca else None)
        digest = hashlib.sha256(certificate.read_bytes()).hexdigest()
    else:
        if not keys.authority:
            keys.authority, keys.authority_key = certificates.new_authority()
            home.write(KEYS, keys)
        trust = keys.authority
        name = f"tls/{hashlib.sha256((trust + door.dial.host).encode()).hexdigest()[:16]}.pem"
        certificate = key = home.path / name
        if not certificate.exists():
            names = [door.dial, HostPort(LOOPBACK, 0), HostPort("localhost", 0)]
            home.write(name, certificates.issue(keys.authority_key, names))
    server = {"cert_file": str(certificate), "key_file": str(key), "timeout": TLS_SECONDS}
    if trust:
        home.write("tls/authority.pem", trust.encode())
        server["ca_file"] = str(home.path / "tls/authority.pem")
    return Tls(server, trust, digest)


def _cluster(listen: HostPort, peers: list[HostPort], keys: Keys, tls: Tls | None) -> dict[str, Any]:
    password = keys.password(ROUTE_USER)
    return {
        "name": "hubspoke",
        "listen": str(listen),
        "no_advertise": True,  # credentials list the nodes, by the names in their certificates
        "authorization": {"user": ROUTE_USER, "password": password},
        "routes": [f"nats://{ROUTE_USER}:{password}@{peer}" for peer in peers],
    } | ({"tls": tls.server} if tls else {})
