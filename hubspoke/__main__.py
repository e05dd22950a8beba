"""The `hubspoke` command. Every replica imports this module again, so it imports nothing at the top."""


def main() -> None:
    from hubspoke.cli import main

    main()


if __name__ == "__main__":
    main()
