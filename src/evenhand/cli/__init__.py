"""The command line: a thin layer on the Python interface. Its modules import nothing heavy until a command runs."""

from evenhand.cli.app import main

__all__ = ["main"]
