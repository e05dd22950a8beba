"""Commands that try a role alone, and run or score many tasks."""

from hubspoke.cli.options import Commands

COMMANDS: Commands = []
