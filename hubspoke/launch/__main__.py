"""A launcher in the background, for a client that needs one. The team comes pickled on standard input."""

if __name__ == "__main__":
    import pickle
    import sys

    from hubspoke.launch.forks import start_fork_server

    home, mode, fingerprint, lock = sys.argv[1:]
    sys.path[:] = pickle.load(sys.stdin.buffer)
    if mode == "run":
        start_fork_server()

    from hubspoke.launch.launcher import run_in_background

    run_in_background(home, mode, fingerprint, int(lock))
