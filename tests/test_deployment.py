"""In a container, behind a server that forks, after an upgrade, and beside other processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import evenhand as eh
from evenhand.io.output import atomic as output

FORKED = """
import os, signal, sys, warnings
import numpy as np, pandas as pd, polars as pl
import evenhand as eh
warnings.simplefilter("ignore")
model = eh.load(sys.argv[1])
user, items = model.data.users.labels[3], model.data.items.labels.to_list()
stranger, odd = (type(user)(10**7),) * 2
scores = {"user": [user] * 6000, "item": items[:6000], "score": np.linspace(0, 1, 6000)}
requests = {
    "plain": lambda: model.recommend(user),
    "longer": lambda: model.recommend(user, 30),
    "exclude": lambda: model.recommend(user, exclude=[*items[:200], odd]),
    "exclude a table": lambda: model.recommend(user, exclude=pl.DataFrame(scores)),
    "candidates": lambda: model.recommend(user, candidates=items[:300]),
    "many candidates": lambda: model.recommend(user, candidates=items),
    "pool": lambda: model.recommend(user, pool=items[::2]),
    "pool as a table": lambda: model.recommend(user, pool=pl.DataFrame({"item": items[1:]})),
    "history": lambda: model.recommend(stranger, history=items[:5]),
    "long history": lambda: model.recommend(stranger, history=[*items[:5500], odd]),
    "history as a table": lambda: model.recommend(history={"user": [stranger] * 60, "item": items[:60]}),
    "cold": lambda: model.recommend(stranger),
    "several": lambda: model.recommend([user, stranger]),
    "rerank": lambda: model.rerank(pl.DataFrame(scores)),
    "rerank pandas": lambda: model.rerank(pd.DataFrame(scores)[:100]),
    "rerank a visitor": lambda: model.rerank(scores | {"user": [stranger] * 6000}, exclude=items[:3]),
}
for name, request in requests.items():
    expected = request().rows()
    if os.fork() == 0:
        signal.alarm(5)
        os._exit(request().rows() != expected)
    if os.wait()[1]:
        print(name, end=", ")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system does not fork.")
@pytest.mark.parametrize(("spelled", "trainer"), [(pl.Int64, eh.ALS), (pl.String, eh.ALS), (pl.String, eh.Blend)])
def test_every_kind_of_request_works_in_a_forked_child(python, tmp_path, spelled, trainer):
    market = eh.marketplace(300, 7000, 20_000)
    log = market.interactions.cast({"user": spelled, "item": spelled}).with_columns(
        quantity=pl.col("timestamp") % 50 - 1
    )
    parts = eh.split(log, "random")
    base = trainer().fit(
        log.join(parts.valid, on=["user", "item"], how="anti"), items=market.items.cast({"item": spelled})
    )
    fair = eh.Balance(max_loss=0.5).fit(base, parts.valid)
    assert fair.repair.strength > 0
    fair.save(tmp_path / "model")
    assert python(FORKED, tmp_path / "model") == ""


@pytest.fixture
def installed(tmp_path):
    """Runs code with a copy of the package, whose folder and environment a test may change."""
    shutil.copytree(Path(eh.__file__).parent, tmp_path / "evenhand", ignore=shutil.ignore_patterns("__pycache__"))

    def call(code, **environment):
        own = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        own |= {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1", **environment}
        return subprocess.run([sys.executable, "-c", code], env=own, capture_output=True, text=True, check=True)

    return call


def test_a_change_to_one_kernel_reaches_those_in_other_files_that_call_it(installed, tmp_path):
    code = (
        "import numpy as np; from evenhand.repairs.balance.stage import directions; print(directions(1, np.arange(1)))"
    )
    before, source = installed(code).stdout, tmp_path / "evenhand/kernels/hashing.py"
    assert "Compiling" not in installed(code).stderr
    source.write_text(source.read_text().replace("0xD1342543DE82EF95", "0xD1342543DE82EF97"))
    assert installed(code).stdout != before


def test_kernels_run_where_nothing_can_be_written(installed, tmp_path):
    for name in ("evenhand/__pycache__", "home"):  # Unlike permissions, a file in a folder's place stops root too.
        (tmp_path / name).touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    done = installed("from evenhand.kernels.hashing import uniform; print(0 < uniform(1, 2, 3) < 1)", **nowhere)
    assert done.stdout == "True\n"
    assert "NUMBA_CACHE_DIR" in done.stderr


def test_no_command_writes_over_its_own_input(cli, base, parts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts.save("out/split")
    base.save("out/model")
    Path("link").symlink_to("out/split/valid.parquet")
    before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    for line in (
        "recommend out/model --exclude out/split/valid.parquet --out link",
        "split out/split/train.parquet --out out/split",
        "run out/split/train.parquet --out out",
        "run out/split --out out",
    ):
        finished = cli(*line.split())
        assert (finished.status, "an input of this job" in finished.err) == (2, True), line
    assert all(path.read_bytes() == content for path, content in before.items())


def test_of_two_updates_in_place_at_once_neither_is_lost(base, tmp_path):
    base.save(tmp_path / "model")
    jobs = []
    for user in (9001, 9002, 9003):
        (tmp_path / f"{user}.csv").write_text(f"user,item\n{user},5\n")
        line = f"-m evenhand update model --interactions {user}.csv --out model"
        jobs.append(subprocess.Popen([sys.executable, *line.split()], cwd=tmp_path))
    assert [job.wait() for job in jobs] == [0, 0, 0]
    assert eh.load(tmp_path / "model").data.users.labels[-3:].to_list() == [9001, 9002, 9003]


@pytest.mark.parametrize("moved", range(7))
def test_an_interrupt_among_the_last_renames_leaves_the_earlier_run_whole(parts, tmp_path, monkeypatch, moved):
    def contents():
        return {
            path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and ".partial" not in str(path)
        }

    eh.run(parts, model="popular", strength=0, out=tmp_path)
    before, later, move, done = contents(), eh.run(parts, model="popular", strength=0.2), output._move, []

    def interrupted(staged, target):
        if ".partial" not in str(target):
            if len(done) == moved:
                # A kill would leave this state: a new audit only beside the new model, and no old one beside it.
                now = contents()
                if (audit := now.get(tmp_path / "audit.json")) is not None:
                    assert (audit == before[tmp_path / "audit.json"]) == (
                        now[tmp_path / "model"] == before[tmp_path / "model"]
                    )
                raise KeyboardInterrupt
            done.append(target)
        move(staged, target)

    monkeypatch.setattr(output, "_move", interrupted)
    with pytest.raises(KeyboardInterrupt):
        later.save(tmp_path)
    assert contents() == before
