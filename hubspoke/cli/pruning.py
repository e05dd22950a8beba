"""Deleting tasks."""

from hubspoke.cli.options import Commands

COMMANDS: Commands = []
