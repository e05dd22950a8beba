"""The `hubspoke` command. Every replica imports this module again, so it imports nothing at the top."""


def main() -> None:
    import sys

    if sys.argv[1:2] == ["up"]:  # its imports are the longest part of a start, so they begin before ours
        from hubspoke.launch.forks import start_fork_server

        start_fork_server()

    from hubspoke.cli import main

    main()


if __name__ == "__main__":
    main()
