"""Where things are said: `hubspoke.<role>.<kind>.<task>[.<path>][.<slot>]`.

A path starts with a digit and a slot with a letter. Both are made of positions, never of a model's words.
"""

import re
from typing import NamedTuple

ROOT = "supervisor"
TASK_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")

BOSS_KINDS = ("assign", "input", "control")
OWN_KINDS = ("step", "report", "approval", "blob", "setup")

CANCEL = "cancel"
WATCH = "watch"
INTENT = "-intent"  # added to the slot of a call
PEERS = "peers"  # never leaves a role's own account


class Address(NamedTuple):
    """One assignment. Its path has a `<turn>-<call>` for each delegation on the way from the root."""

    role: str
    task: str
    path: str = ""

    def subject(self, kind: str, slot: str = "") -> str:
        subject = f"hubspoke.{self.role}.{kind}.{self.task}"
        if self.path:
            subject = f"{subject}.{self.path}"
        return f"{subject}.{slot}" if slot else subject

    def position(self, turn: int, call: int) -> str:
        return f"{self.path}_{turn}-{call}" if self.path else f"{turn}-{call}"

    def child(self, role: str, turn: int, call: int) -> "Address":
        return Address(role, self.task, self.position(turn, call))

    @property
    def depth(self) -> int:
        return self.path.count("-")


def parse(subject: str) -> tuple[Address, str, str]:
    """The address, kind and slot of a stored or tapped subject."""
    _, role, kind, task, *rest = subject.split(".")
    path = rest.pop(0) if rest and rest[0][:1].isdigit() else ""
    return Address(role, task, path), kind, ".".join(rest)


def reply_slot(turn: int) -> str:
    return f"t{turn}"


def call_slot(turn: int, call: int) -> str:
    return f"t{turn}c{call}"


def approval_slot(approval_id: str) -> str:
    return "c" + approval_id.partition(".")[2]


def decision_slot(approval_id: str) -> str:
    return f"decision.{approval_slot(approval_id)}"


def live(address: Address) -> str:
    return f"live.{address.role}.text.{address.task}.{address.path or 'root'}"


def presence(role: str) -> str:
    return f"live.{role}.replica"
