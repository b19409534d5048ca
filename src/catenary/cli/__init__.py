"""The command line."""

from catenary.cli.commands import main

__all__ = ["main"]
