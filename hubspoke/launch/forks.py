"""Replicas are forked from one server that has imported the heavy libraries, so each starts at once and shares them."""

import multiprocessing.forkserver


def start_fork_server() -> None:
    """Returns at once, so call it early: the server imports while the launcher does."""
    multiprocessing.forkserver.set_forkserver_preload(["hubspoke.launch.preload"])
    multiprocessing.forkserver.ensure_running()
