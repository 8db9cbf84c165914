"""The stated limits, and the check that a job fits in memory before it starts."""

import os

from evenhand.errors import InputError

LIMITS = {"rows": 2_000_000_000, "ids": 1_000_000_000, "k": 100_000, "factors": 16_384, "groups": 1_000}


def check_limit(name: str, value: int) -> None:
    """Refuse a `value` above the limit called `name`."""
    if value > LIMITS[name]:
        raise InputError(f"{name}: {value:,} is past the limit of {LIMITS[name]:,}.")


def check_memory(n_bytes: float, job: str) -> None:
    """Refuse a `job` that needs more memory than there is."""
    if n_bytes > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise InputError(f"{job} needs about {n_bytes / 2**30:,.1f} GiB of memory, more than this machine has.")
