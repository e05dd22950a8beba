"""Copying tasks out."""

from hubspoke.cli.options import Commands

COMMANDS: Commands = []
