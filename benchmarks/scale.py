"""How the default `run` grows: python -m benchmarks.scale [SIZE ...], of small, large (ten times that) and million."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import in_new_process, print_table

SIZES = {
    "small": (17_000, 9_000, 450_000),
    "large": (170_000, 90_000, 4_500_000),
    "million": (1_000_000, 100_000, 25_000_000),
}
_WRITE = "import sys, evenhand as eh; eh.marketplace(*map(int, sys.argv[2:])).interactions.write_parquet(sys.argv[1])"
_RUN = """
import json, sys, time, evenhand as eh
done = eh.run(sys.argv[1], out=sys.argv[2])
print(json.dumps([time.process_time(), done.losses["loss"].value, done.base["gini"], done.repaired["gini"]]))
"""


def measured(size: tuple[int, int, int]) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        in_new_process("-c", _WRITE, log := Path(folder, "log.parquet"), *size)
        done = in_new_process("-c", _RUN, log, Path(folder, "out"))
    cpu, loss, before, after = json.loads(done.output)
    times = f"{done.seconds:,.0f}", f"{cpu:,.0f}", f"{done.peak_gb:.1f}"
    return [*(f"{count:,}" for count in size), *times, f"{loss:.1%}", f"{before:.3f} to {after:.3f}"]


if __name__ == "__main__":
    measured((1_500, 800, 40_000))  # So that no time below is that of compiling.
    rows = [measured(SIZES[name]) for name in sys.argv[1:] or ("small", "large")]
    print_table(["Users", "Items", "Rows", "Seconds", "CPU seconds", "Peak GB", "NDCG lost", "Gini"], rows)
