"""The home: a private folder with the broker's store, the credentials and the launcher's state."""

import contextlib
import fcntl
import os
import signal
import socket
from pathlib import Path
from typing import IO, Literal, TypeVar, cast
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hubspoke_bus.accounts import ADMIN, AUDITOR, Topology
from hubspoke_bus.connection import Credentials
from hubspoke_bus.errors import ConfigError, Unavailable

T = TypeVar("T")

FORMAT = 1
# up and broker run until they are stopped; run and read end when their last client has left.
Mode = Literal["up", "broker", "run", "read"]
# The home's broker: ours on a free loopback port, ours at a chosen address, a node, or one that the user runs.
Reach = Literal["local", "network", "cluster", "outside"]
PROBE_SECONDS = 2
READ_TEAM, READ_KEYS = signal.SIGUSR1, signal.SIGUSR2  # what a running launcher can be asked to do again


class Launch(Struct):
    """What the launcher says of itself."""

    pid: int
    mode: Mode
    team: str = ""  # a fingerprint
    broker_pid: int = 0
    ready: bool = False
    error: str = ""
    misconfigured: bool = False
    detour: str = ""  # the URL of a broker for readers, when it is not the one in the credentials
    changes: int = 0  # how many requests to reload have been answered
    outcome: str = ""  # of the last one
    refused: bool = False


class Home:
    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or os.environ.get("HUBSPOKE_HOME") or ".hubspoke").resolve()
        self.store = self.path / "store"
        self.log = self.path / "launcher.log"

    def exists(self) -> bool:
        """Raises if it is of a newer format."""
        found = self.read("format", int)
        if found and found > FORMAT:
            raise ConfigError(
                f"{self.path} has format {found}, and this Hubspoke reads up to {FORMAT}. Upgrade Hubspoke."
            )
        return found is not None

    def create(self) -> None:
        if self.exists():
            return
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if (self.path / ".git").exists() or self.path in (Path.cwd(), *Path.cwd().parents):
                raise ConfigError(f"{self.path} holds your own work. Set HUBSPOKE_HOME to a folder of its own.")
            self.path.chmod(0o700)
            self.write(".gitignore", b"*\n")
            self.write("format", FORMAT)
        except OSError as error:
            raise ConfigError(
                f"Cannot create {self.path}: {error.strerror}. Set HUBSPOKE_HOME to a writable folder."
            ) from None

    def read(self, name: str, kind: type[T]) -> T | None:
        try:
            return msgspec.json.decode((self.path / name).read_bytes(), type=kind)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot read {self.path / name}: {error}. Restore it from a backup.") from None

    def write(self, name: str, value: object) -> None:
        """Whole or not at all, and for this user alone."""
        path, data = self.path / name, value if isinstance(value, bytes) else msgspec.json.encode(value)
        if path.exists() and path.read_bytes() == data:
            return
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with open(draft, "wb", opener=private) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            raise Unavailable(
                f"Cannot write {path}: {error.strerror}. Check that its disk has room and that you may write there."
            ) from None

    def topology(self) -> Topology:
        return self.read("topology.json", Topology) or Topology()

    def credentials(self, name: str) -> Credentials:
        """From HUBSPOKE_CREDENTIALS if it is set: the file for `name`, or else its first."""
        if files := remote_credentials():
            return next((found for found in files if found.user == name), files[0])
        found, running = self.issued(name), self.launcher()
        return replace(found, url=running.detour, servers=[], ca="") if running and running.detour else found

    def credentials_of(self, name: str) -> Credentials:
        """Nobody else's will do."""
        if (found := self.credentials(name)).user != name:
            raise ConfigError(f"These are the credentials of {found.user}. Use: hubspoke credentials {name} --json")
        return found

    def sees_all(self) -> bool:
        """Other credentials than the auditor's read a stream or two, and would take that part for the whole."""
        return self.credentials(AUDITOR).user in (AUDITOR, ADMIN)

    def issued(self, name: str) -> Credentials:
        if found := self.read(f"credentials/{name}.json", Credentials):
            return found
        raise ConfigError(
            f"{self.path} has no credentials for {name}. Start the team with `hubspoke up` or `hubspoke broker`, "
            "or on another host set HUBSPOKE_CREDENTIALS."
        )

    def reach(self) -> Reach:
        return cast(Reach, self.read("reach.json", str) or "local")

    def is_remote(self) -> bool:
        """Whether our broker is one that no launcher here looks after."""
        return bool(remote_credentials()) or (not self.launcher() and self.answers_elsewhere())

    def answers_elsewhere(self) -> bool:
        if self.reach() in ("cluster", "outside"):
            known = self.issued(ADMIN)
            for url in map(urlsplit, (known.url, *known.servers)):
                with contextlib.suppress(OSError), socket.create_connection((url.hostname, url.port), PROBE_SECONDS):
                    return True
        return False

    def lock(self, name: str, shared: bool = False, wait: bool = True) -> IO[bytes]:
        """Held until the file is closed or its process dies. Raises BlockingIOError if we may not wait for it."""
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(open(self.path / f"{name}.lock", "ab", opener=private))
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            on_failure.pop_all()
        return file

    def is_free(self, name: str, shared: bool = False) -> bool:
        with contextlib.suppress(BlockingIOError), self.lock(name, shared, wait=False):
            return True
        return False

    def launcher(self) -> Launch | None:
        """The one that is running."""
        if not self.exists() or self.is_free("launcher", shared=True):
            return None
        return self.read("launcher.json", Launch)


def private(name: str, flags: int) -> int:
    """An opener of files for this user alone."""
    return os.open(name, flags, 0o600)


def how_to_get(name: str) -> str:
    return f"Add the file that `hubspoke credentials {name} --json` writes to HUBSPOKE_CREDENTIALS."


def remote_credentials() -> list[Credentials]:
    found = []
    for path in filter(None, os.environ.get("HUBSPOKE_CREDENTIALS", "").split(os.pathsep)):
        try:
            found.append(msgspec.json.decode(Path(path).read_bytes(), type=Credentials))
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"HUBSPOKE_CREDENTIALS names {path}, which cannot be read: {error}. "
                "Write it with `hubspoke credentials NAME --json`."
            ) from None
    return found
