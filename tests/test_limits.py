"""Past a limit, or without the memory, a job is refused before it starts."""

from types import SimpleNamespace

import polars as pl
import psutil
import pytest

from evenhand import limits
from evenhand.errors import InputError
from evenhand.io.readers.tables import read_pairs

GIB = 2**30


@pytest.mark.parametrize("name", limits.LIMITS)
def test_a_limit_is_the_last_value_allowed(name):
    limit = limits.LIMITS[name]
    limits.check_limit(name, limit)
    with pytest.raises(InputError, match=f"{limit + 1:,} .* past the limit of {limit:,}"):
        limits.check_limit(name, limit + 1)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/pod/job", {"pod/memory.max": GIB, "pod/job/memory.max": "max"}),
        ("0::/", {"memory.max": GIB}),
        ("5:cpu:/\n4:memory:/not/mounted/here", {"memory/memory.limit_in_bytes": GIB}),
    ],
)
def test_a_container_limit_counts_less_what_is_already_held(tmp_path, monkeypatch, groups, files):
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GIB // 2, shared=GIB // 4))
    for name, content in {"cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_PROCESS", tmp_path)
    monkeypatch.setattr(limits, "_CONTROL_GROUPS", tmp_path)
    limits.check_memory(0.75 * GIB, "training")
    with pytest.raises(InputError, match=r"Training needs about 0\.9 GiB.*0\.8 GiB left"):
        limits.check_memory(0.9 * GIB, "training")


def test_no_machine_has_a_petabyte():
    with pytest.raises(InputError, match="GiB of memory"):
        limits.check_memory(2**50, "this job")


def test_a_parquet_file_with_too_many_rows_is_refused(tmp_path, monkeypatch):
    pl.DataFrame({"user": [1, 2, 3], "item": 1}).write_parquet(tmp_path / "long.parquet")
    monkeypatch.setitem(limits.LIMITS, "rows", 2)
    with pytest.raises(InputError, match=r"long\.parquet: 3 rows in one table is past the limit of 2"):
        read_pairs(tmp_path / "long.parquet")
