"""Who may say and hear what.

Each role and each kind of person has a NATS account of its own, because permissions within one account do not
cover the reply-to field. JetStream lives in the hub account, and every export names its importers.
"""

from collections import defaultdict
from typing import Any

from msgspec import Struct

from hubspoke_bus.subjects import BOSS_KINDS, CANCEL, OWN_KINDS, PEERS, ROOT, WATCH, presence

CLIENT, APPROVER, AUDITOR, ADMIN = PEOPLE = ("client", "approver", "auditor", "admin")
CONSUMER = "work"
# Imported under its own name, `$JS.API` would be answered by the importing account, which has no JetStream.
API, HUB_API = "hub.", "$JS.API."


class Topology(Struct):
    """All that the broker knows of a team."""

    bosses: dict[str, str] = {}  # of every role but the root
    retired: dict[str, str] = {}  # removed roles, whose reports their last boss may still need
    takeover_seconds: float = 10

    @property
    def roles(self) -> list[str]:
        return [ROOT, *self.bosses]

    def below(self, role: str) -> list[str]:
        return [child for child, boss in self.bosses.items() if boss == role]


class Rights(Struct):
    writes: list[str] = []  # stored subjects and acks
    asks: list[str] = []  # JetStream API calls
    taps: list[str] = []  # republished subjects
    hears: list[str] = []  # unstored subjects of other roles


def rights(topology: Topology) -> dict[str, Rights]:
    reads_root = [f"STREAM.MSG.GET.{ROOT}", f"STREAM.INFO.{ROOT}"]
    root = f"hubspoke.{ROOT}"
    return {role: _role_rights(role, topology) for role in topology.roles} | {
        CLIENT: Rights(
            [f"{root}.assign.*", f"{root}.input.>", f"{root}.control.*.{CANCEL}", f"{root}.control.*.{WATCH}"],
            [*reads_root, "INFO", f"CONSUMER.INFO.{ROOT}.{CONSUMER}"],
            [f"tap.{ROOT}.>"],
            [f"live.{ROOT}.>"],
        ),
        APPROVER: Rights([f"{root}.control.*.decision.*"], reads_root, [f"tap.{ROOT}.>"]),
        AUDITOR: Rights(
            [],
            ["STREAM.NAMES", "STREAM.INFO.*", "STREAM.MSG.GET.*", f"CONSUMER.INFO.*.{CONSUMER}"],
            ["tap.>"],
            [f"live.{role}.>" for role in topology.roles],
        ),
    }


def _role_rights(role: str, topology: Topology) -> Rights:
    children = topology.below(role)
    former = [child for child, boss in topology.retired.items() if boss == role]
    return Rights(
        [f"hubspoke.{role}.{kind}.>" for kind in OWN_KINDS]
        + [f"hubspoke.{child}.{kind}.>" for child in children for kind in BOSS_KINDS]
        + [f"$JS.ACK.{role}.{CONSUMER}.>"],
        [f"CONSUMER.MSG.NEXT.{role}.{CONSUMER}", f"CONSUMER.INFO.{role}.{CONSUMER}", f"STREAM.INFO.{role}"]
        + [f"STREAM.MSG.GET.{stream}" for stream in (role, *children, *former)],
        [f"tap.{role}.control.>"] + [f"tap.{child}.{kind}.>" for child in children for kind in ("report", "approval")],
        [presence(child) for child in children],
    )


def inbox_prefix(name: str) -> str:
    return f"_INBOX_{name}"


def accounts_config(topology: Topology, passwords: dict[str, str]) -> dict[str, Any]:
    """The `accounts` block of a nats-server configuration. The admin's account is the hub."""
    accounts: dict[str, Any] = {ADMIN: {"jetstream": True, "users": [{"user": ADMIN, "password": passwords[ADMIN]}]}}
    importers: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for name, granted in rights(topology).items():
        imports = [("service", ADMIN, subject) for subject in granted.writes]
        imports += [("service", ADMIN, HUB_API + call) for call in granted.asks]
        imports += [("stream", ADMIN, subject) for subject in granted.taps]
        imports += [("stream", subject.split(".")[1], subject) for subject in granted.hears]
        for wanted in imports:
            importers[wanted].append(name)
        accounts[name] = {
            "users": [{"user": name, "password": passwords[name], "permissions": _permissions(name, granted)}],
            "imports": [_import(*wanted) for wanted in imports],
        }
    for (kind, owner, subject), names in importers.items():
        export: dict[str, Any] = {kind: subject, "accounts": names}
        if ".MSG.NEXT." in subject:
            export["response_type"] = "stream"
        accounts[owner].setdefault("exports", []).append(export)
    return accounts


def _import(kind: str, owner: str, subject: str) -> dict[str, Any]:
    renamed = {"to": API + subject.removeprefix(HUB_API)} if subject.startswith(HUB_API) else {}
    return {kind: {"account": owner, "subject": subject}, **renamed}


def _permissions(name: str, granted: Rights) -> dict[str, Any]:
    """The accounts already keep everyone apart. These add a second wall, and turn silence into an error."""
    inbox = f"{inbox_prefix(name)}.>"
    publish = granted.writes + [API + call for call in granted.asks]
    subscribe = [inbox, *granted.taps, *granted.hears]
    if name == AUDITOR:
        subscribe.append("live.>")
    if name not in PEOPLE:
        publish += [PEERS, inbox, f"live.{name}.>"]
        subscribe.append(PEERS)
    return {"publish": {"allow": publish}, "subscribe": {"allow": subscribe}}
