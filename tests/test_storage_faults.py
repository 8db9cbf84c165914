"""A failed write leaves the earlier file whole, and a file that is not a sound model is refused."""

import pickle
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from safetensors.numpy import save_file

import evenhand as eh
from evenhand.errors import InputError
from evenhand.io import storage
from evenhand.io.output.atomic import write_table

# Past a file-size limit the kernel kills a process in mid-write, unless it ignores the signal, as Python does.
KILLED_WHILE_SAVING = """
import resource, signal, sys
import evenhand
model = evenhand.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
model.save(sys.argv[1])
"""


@pytest.fixture
def saved(base, tmp_path):
    base.save(tmp_path / "model")
    return tmp_path / "model"


@contextmanager
def full_disk(room=10_000):
    """Writes fail once a file has `room` bytes, as they do when a disk fills up."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_kill_during_a_write_leaves_the_earlier_model(base, saved):
    before = saved.read_bytes()
    killed = subprocess.run([sys.executable, "-B", "-c", KILLED_WHILE_SAVING, saved], capture_output=True)
    assert killed.returncode == -signal.SIGXFSZ
    assert saved.read_bytes() == before
    assert [path.suffix for path in saved.parent.iterdir() if path != saved] == [".partial"]
    base.save(saved)
    assert eh.load(saved).recommend().equals(base.recommend())


def test_a_full_disk_leaves_the_earlier_model_and_no_litter(base, saved):
    before = contents(saved.parent)
    with pytest.raises(OSError, match=r"model was not written: .*too large"), full_disk():
        base.save(saved)
    assert contents(saved.parent) == before


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".csv.gz", ".jsonl", ".json", ".arrow", ".xlsx"])
def test_a_full_disk_leaves_the_earlier_lists(base, tmp_path, suffix):
    lists, path = base.recommend(), tmp_path / f"lists{suffix}"
    write_table(lists[:1], path)
    before = contents(tmp_path)
    with pytest.raises(OSError, match="was not written"), full_disk():
        write_table(lists, path)
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_no_part_of_a_split(cli, market, tmp_path):
    market.interactions.write_parquet(tmp_path / "log.parquet")
    line = ["split", tmp_path / "log.parquet", "--valid-share", 0.05, "--test-share", 0.9, "--out"]
    assert cli(*line, tmp_path / "old").status == 0
    before = contents(tmp_path)
    room = len(before[tmp_path / "old/test.parquet"]) // 2  # Enough for the first two files.
    for folder in ("old", "new"):
        with full_disk(room):
            done = cli(*line, tmp_path / folder, "--seed", 1)
        assert done.status == 2
        assert f"{tmp_path / folder} was not written" in done.err
        assert ".partial" not in done.err
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


def test_a_model_saved_under_the_home_folder_opens_by_the_same_path(base, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    base.save("~/model")
    assert eh.load("~/model").recommend().equals(base.recommend())


def test_a_truncated_model_is_called_that(saved):
    whole = saved.read_bytes()
    for length in (100, len(whole) // 2, len(whole) - 1):
        saved.write_bytes(whole[:length])
        with pytest.raises(InputError, match="truncated"):
            eh.load(saved)


def test_a_flipped_bit_anywhere_is_refused(saved):
    whole = saved.read_bytes()
    header = 8 + int.from_bytes(whole[:8], "little")
    for place in (*range(0, header - 8, 7), *range(header, len(whole), 997)):
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(InputError):
            eh.load(saved)


def test_a_newer_format_says_to_upgrade(cli, base, tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        base.save(tmp_path / "model")
    done = cli("recommend", tmp_path / "model", "--out", tmp_path / "lists.csv")
    assert (done.status, "newer" in done.err, "Upgrade" in done.err) == (2, True, True)


def test_a_foreign_file_is_refused_runs_no_code_and_is_not_replaced(base, tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "pickle").write_bytes(pickle.dumps(Touches()))
    (tmp_path / "text").write_text("user,item\n1,2\n")
    save_file({"weights": np.zeros(3)}, tmp_path / "tensors", {"format": "pt"})
    before = contents(tmp_path)
    for path in before:
        with pytest.raises(InputError, match="not an evenhand model"):
            eh.load(path)
        with pytest.raises(InputError, match="did not write it"):
            base.save(path)
    assert contents(tmp_path) == before


def test_a_model_gets_the_permissions_of_any_new_file(saved):
    saved.with_name("other").touch()
    assert saved.stat().st_mode == saved.with_name("other").stat().st_mode
