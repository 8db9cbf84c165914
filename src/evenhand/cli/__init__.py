"""The command line: a thin layer on the Python interface. Its modules import nothing heavy until a command runs."""

import atexit
import gc

from evenhand.cli.app import main

__all__ = ["main", "program"]


def program() -> None:
    """`main` as a whole process. Collecting garbage during the imports and at exit took a quarter of a small job."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    main()
