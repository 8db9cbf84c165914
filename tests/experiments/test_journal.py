import os
import time
from types import SimpleNamespace

import pytest

import evenhand as eh
from evenhand.experiments import result_cache as result_cache
from evenhand.experiments.result_cache import ResultCache, digest, failure


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A module that stands for the package's source, imported after it was written."""
    file = tmp_path / "package" / "method.py"
    file.parent.mkdir()
    file.write_text("RATE = 1")
    os.utime(file, (1000, 1000))
    monkeypatch.setattr(result_cache, "evenhand", SimpleNamespace(__file__=file, _IMPORTED_AT=2000))
    return file


def kept(folder, value):
    return ResultCache(folder).result("step", lambda: {"value": value})["value"]


def test_a_result_is_reused_only_by_the_same_code(source, tmp_path, monkeypatch):
    assert (kept(tmp_path, 1), kept(tmp_path, 2)) == (1, 1)
    source.write_text("RATE = 2")
    assert kept(tmp_path, "of the old code, still loaded") != 1
    result_cache.evenhand._IMPORTED_AT = time.time()  # A new process.
    assert (kept(tmp_path, 3), kept(tmp_path, 4)) == (3, 3)
    monkeypatch.setattr(result_cache, "distributions", lambda name: [SimpleNamespace(version="99")])
    assert kept(tmp_path, 5) == 5


def test_a_callers_own_class_is_never_taken_for_ours_or_for_itself():
    class Edited(eh.Popular):
        pass

    assert len({digest(method()) for method in (eh.Popular, eh.Popular, Edited, Edited)}) == 3


@pytest.mark.parametrize(("method", "setting"), [("AutoDebias", "uniform"), ("FAiR", "pretrained")])
def test_a_file_that_a_setting_names_counts_by_its_contents(method, setting, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    keys = []
    for text in "aab":
        (tmp_path / "file").write_text(text)
        keys.append(digest(getattr(eh, method)(**{setting: "~/file"})))
    assert keys[0] == keys[1] != keys[2]


def test_a_full_disk_ends_a_study_and_another_error_does_not():
    assert failure("als", KeyError("k")) == "KeyError: 'k'"
    with pytest.raises(OSError, match="No space"):
        failure("als", OSError("No space left"))
