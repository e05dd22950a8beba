"""Commands that serve the team to other programs."""

from hubspoke.cli.options import Commands

COMMANDS: Commands = []
