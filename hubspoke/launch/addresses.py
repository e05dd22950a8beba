"""Addresses to listen on, as people write them."""

import contextlib
import ipaddress
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from hubspoke_bus.errors import ConfigError

LOOPBACK = "127.0.0.1"


class HostPort(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(self.host)
        return None

    @property
    def is_loopback(self) -> bool:
        return self.ip.is_loopback if self.ip else self.host == "localhost"

    @property
    def is_wildcard(self) -> bool:
        return bool(self.ip and self.ip.is_unspecified)


def host_port(text: str, where: str, default_port: int) -> HostPort:
    """A port alone is one on loopback."""
    written = f"{LOOPBACK}:{text}" if text.isdigit() else text
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{written}")
        if parts.hostname and parts.netloc == written and not set(written) & set("@ "):
            return HostPort(parts.hostname, default_port if parts.port is None else parts.port)
    raise ConfigError(
        f"{where} is {text!r}. Write HOST:PORT, such as {LOOPBACK}:{default_port} for this host alone "
        f"or 0.0.0.0:{default_port} for every network."
    )


def free_port(preferred: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, preferred))
        except OSError:
            probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
