"""The stated limits, and the check that a job fits in memory before it starts."""

from contextlib import suppress
from pathlib import Path

from evenhand.errors import InputError

LIMITS = {"rows": 2_000_000_000, "ids": 1_000_000_000, "k": 100_000, "factors": 16_384, "groups": 1_000_000}

_COUNTED = {
    "rows": "rows in one table",
    "ids": "distinct users or items",
    "k": "items in one list (k)",
    "factors": "factors in one vector",
    "groups": "groups in one column",
}
_ALWAYS_FITS = 1 << 26  # Small requests do not pay for asking the system.
_PROCESS = Path("/proc/self")
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


def check_limit(name: str, value: int, where: str | None = None) -> None:
    """Refuse a `value` above the limit called `name`."""
    if value > LIMITS[name]:
        start = f"{where}: " if where else ""
        raise InputError(f"{start}{value:,} {_COUNTED[name]} is past the limit of {LIMITS[name]:,}.")


def check_memory(n_bytes: float, job: str) -> None:
    """Refuse a `job` that needs more memory than this process can still get."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (room := memory_left()):
        raise InputError(
            f"{job[:1].upper()}{job[1:]} needs about {n_bytes / 2**30:,.1f} GiB of memory, and this machine or "
            f"container has {room / 2**30:,.1f} GiB left for it."
        )


def memory_left() -> float:
    """The memory of the machine, or of the container if that is less, without what this process already holds."""
    import psutil

    own = psutil.Process().memory_info()
    held = own.rss - getattr(own, "shared", 0)  # Pages of files can be given back.
    return float(max(0, min([psutil.virtual_memory().total, *_container_limits()]) - held))


def _container_limits() -> list[int]:
    """The memory limits of this process's control group and of those above it, in version 1 or 2."""
    limits = []
    with suppress(OSError):
        for line in (_PROCESS / "cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            root, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            below = Path(group.lstrip("/"))
            for level in (below, *below.parents):
                with suppress(OSError, ValueError):  # No limit is a missing file, or the word "max".
                    limits.append(int((_CONTROL_GROUPS / root / level / name).read_text()))
    return limits
