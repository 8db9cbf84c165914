"""Kernels compile once, say so, and agree with their NumPy form."""

import numpy as np

from evenhand.kernels.hashing import scramble, scrambled


def test_compiling_is_said_once_and_only_when_it_happens(python, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = """
import logging, sys
from evenhand.kernels.hashing import uniform  # It calls a second kernel.
logging.basicConfig(stream=sys.stdout)
uniform(1, 2, 3)
"""
    assert [python(code).count("Compiling") for _ in range(2)] == [1, 0]


def test_scrambling_an_array_is_scrambling_each_number():
    keys = np.array([-(2**62), -1, 0, 7, 2**62])
    assert scrambled(5, keys, 9).tolist() == [scramble(5, key, 9) for key in keys]


def test_parallel_work_can_nest_fail_and_go_on_in_a_forked_process(python, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    code = """
import os
from evenhand.kernels.threads import in_parallel
def total():
    return sum(in_parallel(lambda n: sum(in_parallel(lambda m: n * m, range(5), "")), range(5), ""))
try:
    in_parallel(lambda n: 1 / n, range(50), "")
except ZeroDivisionError:
    print(total(), flush=True)
if os.fork() == 0:
    print(total(), flush=True)
    os._exit(0)
os.wait()
"""
    assert python(code).split() == ["100", "100"]
