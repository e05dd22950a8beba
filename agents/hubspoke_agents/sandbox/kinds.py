"""The sandboxes, as the commands that start the runner in them."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple

from hubspoke_bus.errors import ConfigError

Kind = Literal["bubblewrap", "monty", "none"]

# Not all of /usr: projects, with their secrets, often live in /usr/src or /usr/local.
SYSTEM = (
    "/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/local/lib /usr/share/fonts /usr/share/zoneinfo "
    "/etc/alternatives /etc/fonts /etc/ld.so.cache /etc/localtime"
)
GET_BUBBLEWRAP = "For full Python, install bubblewrap on Linux (apt install bubblewrap) and allow user namespaces."
PROBE_SECONDS = 30
# Libraries keep their own paths, which may begin with /work or /data.
FOLDER, DATA, PROGRAMS = "/sandbox/work", "/sandbox/data", "/sandbox/bin"


class Places(NamedTuple):
    folder: Path
    data: Path
    temporary: Path
    private: tuple[Path, ...] = ()  # hidden even if they lie among the libraries


def choose(wanted: Kind | Literal["auto"]) -> Kind:
    if wanted == "auto":
        return "monty" if bubblewrap_problem() else "bubblewrap"
    if wanted == "bubblewrap" and bubblewrap_problem():
        raise ConfigError(f'sandbox = "bubblewrap" cannot be used: {bubblewrap_problem()}. {GET_BUBBLEWRAP}')
    return wanted


@functools.cache
def bubblewrap_problem() -> str:
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    with tempfile.TemporaryDirectory() as name:
        places = Places(Path(name), Path(name), Path(name))
        try:
            arguments, variables = command("bubblewrap", places, ""), environment("bubblewrap", places)
            probe = subprocess.run(arguments, env=variables, capture_output=True, text=True, timeout=PROBE_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"bubblewrap does not start ({type(error).__name__})"
    return f"bubblewrap fails here ({probe.stderr.strip()[-200:]})" if probe.returncode else ""


def command(kind: Kind, places: Places, program: str) -> list[str]:
    options = ["-P", "-u", "-B", "-X", "utf8", "-c", program]  # -P: the runner must import nothing from the folder
    if kind != "bubblewrap":
        return [sys.executable, *options]
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    walls = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--new-session"]
    walls.append("--as-pid-1")  # so that bubblewrap ends only after every process inside has
    return [shutil.which("bwrap") or "bwrap", *walls, *_mounts(places, python), "--chdir", FOLDER, python, *options]


def environment(kind: Kind, places: Places) -> dict[str, str]:
    """None of the replica's own variables, which hold its keys."""
    temporary = "/tmp" if kind == "bubblewrap" else str(places.temporary)
    variables = {
        "PATH": f"{PROGRAMS}:{os.defpath}" if kind == "bubblewrap" else os.environ.get("PATH", os.defpath),
        "HOME": temporary,
        "TMPDIR": temporary,
        "PYTHONPATH": os.pathsep.join(_packages()),
        "PYTHONWARNINGS": "ignore::DeprecationWarning",
        "MPLBACKEND": "Agg",
        "OMP_NUM_THREADS": "1",
    }
    # With no /proc, a relocatable Python cannot find the libraries beside it.
    return variables | ({"LD_LIBRARY_PATH": _python_libraries()[0]} if kind == "bubblewrap" else {})


def _mounts(places: Places, python: str) -> list[str]:
    mounts = [("--dev", "/dev"), ("--bind", places.temporary, "/tmp"), ("--bind", places.temporary, "/dev/shm")]
    readable = [*SYSTEM.split(), python, *_python_libraries(), *_packages()]
    mounts += [("--ro-bind-try", path, path) for path in readable]
    for path in readable:
        for private in (private.resolve() for private in places.private if private.is_dir()):
            if private.is_relative_to(real := os.path.realpath(path)):
                hidden = Path(path, private.relative_to(real))
                mounts += [("--tmpfs", hidden), ("--remount-ro", hidden)]
    mounts += [("--bind", places.folder, FOLDER), ("--ro-bind", places.data, DATA)]
    mounts += [("--symlink", python, f"{PROGRAMS}/{name}") for name in ("python", "python3")]
    mounts += [("--remount-ro", "/dev"), ("--remount-ro", "/")]
    return [str(word) for mount in mounts for word in mount]


def _python_libraries() -> list[str]:
    return [os.path.join(os.path.realpath(sys.base_prefix), name) for name in ("lib", "lib64")]


def _packages() -> list[str]:
    return [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
