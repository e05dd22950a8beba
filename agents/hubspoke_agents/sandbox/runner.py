"""The program that runs a model's code. It is passed as text, and cannot import Hubspoke."""

import ast
import contextlib
import json
import linecache
import os
import resource
import signal
import sys
import threading
import traceback
from typing import Any

SCRIPT = "<code>"
MAX_FILE_BYTES = 256 * 1024 * 1024


def main() -> None:
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=die_with_replica, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    (run_in_monty if job["kind"] == "monty" else run_in_cpython)(job)


def die_with_replica(pipe: int) -> None:
    """The replica holds the pipe's other end, and never writes again."""
    os.read(pipe, 1)
    os.killpg(0, signal.SIGKILL)
    os._exit(1)  # the first process of a namespace is deaf to its own signals


def run_in_cpython(job: dict[str, Any]) -> None:
    limits = {resource.RLIMIT_DATA: job["memory"], resource.RLIMIT_FSIZE: MAX_FILE_BYTES, resource.RLIMIT_CORE: 0}
    for limit, value in limits.items():
        with contextlib.suppress(ValueError, OSError):  # it is lower already, or this system has no such limit
            resource.setrlimit(limit, (value, value))
    sys.path.insert(0, "")
    linecache.cache[SCRIPT] = 0, None, job["code"].splitlines(keepends=True), SCRIPT
    script = sys.modules["__main__"] = type(sys)("__main__")
    script.__file__ = os.path.abspath("main.py")  # scripts often look for files beside themselves
    try:
        module = compile(job["code"], SCRIPT, "exec", ast.PyCF_ONLY_AST)
        assert isinstance(module, ast.Module)
        last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
        exec(compile(module, SCRIPT, "exec"), vars(script))
        if isinstance(last, ast.Expr):
            show(eval(compile(ast.Expression(last.value), SCRIPT, "eval"), vars(script)))
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        sys.exit(1)


def run_in_monty(job: dict[str, Any]) -> None:
    from pydantic_monty import Monty, MontyError, MountDir

    mounts = [
        MountDir(host_path=os.getcwd(), virtual_path="/work", mode="read-write", write_bytes_limit=MAX_FILE_BYTES),
        MountDir(host_path=job["data"], virtual_path="/data", mode="read-only"),
    ]
    try:
        with Monty() as pool, pool.checkout(limits={"max_memory": job["memory"], "max_suspensions": 10**9}) as session:
            show(session.feed_run(job["code"], mount=mounts, print_callback=lambda _, text: print(text, end="")))
    except MontyError as error:
        sys.exit(error.display() if hasattr(error, "display") else str(error))


def show(value: object) -> None:
    if value is not None:
        print(value)


if __name__ == "__main__":
    main()
