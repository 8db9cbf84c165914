"""What `blend` reaches, alone and repaired, with default settings.

python -m benchmarks.blend JOB [NAME ...]

Jobs: yardsticks | published | shops | new-items | peer (which needs `pip install irspack`)
"""

import logging
import sys

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix

import evenhand as eh
from benchmarks.backtest import LOGS
from benchmarks.balance import new_item_sets
from benchmarks.harness import DATA, print_table, timed
from evenhand.experiments.setup import EvaluationSetup

METRICS = ("ndcg", "light_ndcg", "gini", "gini_weighted", "bottom80_recall", "hit_coverage", "reo")
HEADERS = ("NDCG@10", "Light users", "Gini", "Gini by position", "Long-tail recall", "Hit coverage", "REO")


def figures(audit):
    return [f"{audit[metric]:.3f}" for metric in METRICS]


def yardsticks(*names):
    rows = []
    for name in names or ("ml-100k", "ml-1m", "amazon-grocery", "gowalla"):
        setup = EvaluationSetup(parts := eh.Split.read(DATA / "yardstick" / name))
        base = eh.Blend().fit(parts.train, parts.valid)
        fair = eh.Balance().fit(base, parts.valid)
        for label, model in {"blend": base, f"balance ({fair.repair.strength:.2f})": fair}.items():
            rows.append([name, label, *figures(setup.audit(setup.lists(model), references=False))])
    print_table(["Set", "Lists", *HEADERS], rows)


def published():
    """Gowalla's standard split. ALS is searched on a tenth of its training part, and then fitted on all of it."""
    train, test = (pl.read_parquet(DATA / "gowalla/published-split" / f"{part}.parquet") for part in ("train", "test"))
    inner, rows = eh.split(train, "random", test=0), []
    eh.Blend().fit(train.filter(pl.col("user") < 500))  # So that no time below is that of compiling.
    fits = {
        "als, searched": lambda: eh.ALS().fit(inner.train, inner.valid).recipe.build().fit(train),
        **{
            method.name: lambda method=method: method().fit(train)
            for method in (eh.RP3beta, eh.TurboCF, eh.SLIM, eh.Blend)
        },
    }
    for name, fit in fits.items():
        done = timed(fit)
        audit = eh.audit(done.result.recommend(k=20), train=train, test=test, k=20, references=False)
        rows.append([name, f"{audit['recall']:.4f}", f"{audit['ndcg']:.4f}", f"{done.seconds:.1f}"])
    print_table(["Model", "Recall@20", "NDCG@20", "Seconds to fit"], rows)


def shops(*names):
    """`run` on a whole log, split by time. A name that ends in + is run with repeats."""
    rows = []
    for name in names or ("online-retail", "online-retail+", "complete-journey+"):
        done = timed(lambda name=name: eh.run(LOGS[name.rstrip("+")][0], repeats=name.endswith("+")))
        run = done.result
        for label, audit in {"its ALS": run.als_alone, "blend": run.base, "balance": run.repaired}.items():
            rows.append([name, label, *figures(audit), f"{done.seconds:.0f}" * (label == "balance")])
    print_table(["Log", "Lists", *HEADERS, "Seconds"], rows)


def new_items(encoder=None):
    """ml1m-cold as published, and a re-split of citeulike-a."""
    sets, rows = new_item_sets(), []
    splits = {
        "ml1m-cold": eh.Split.read(DATA / "ml1m-cold"),
        "citeulike-a": eh.split(sets["citeulike-a"][0], "new-items"),
    }
    for (name, parts), k, choice in zip(splits.items(), (30, 20), (-1, 0), strict=True):
        setup = EvaluationSetup(parts, {"items": sets[name][1]}, sets[name][2][choice], k, 30)
        methods = {"deepmusic, linear": eh.DeepMusic(hidden=0), "blend": eh.Blend(encoder=encoder)}
        models = {label: method.learn(setup.dataset(), None) for label, method in methods.items()}
        models["blend + balance"] = eh.Balance().learn(*setup.validations([models["blend"]])[0])
        for label, model in models.items():
            audit = setup.audit(setup.lists(model), references=False)
            rows.append([f"{name}, k = {k}", label, f"{audit['ndcg']:.3f}", f"{audit['mdg_min20']:.4f}"])
    print_table(["Set", "Lists", "NDCG", "MDG-min20% at depth 30"], rows)


def peer(name="ml-100k"):
    """With every weight kept, since the two prune in different ways; and at alpha = 1, where they mean the same."""
    from irspack.recommenders import RP3betaRecommender, SLIMRecommender

    train = eh.Popular().fit(DATA / "yardstick" / name / "train.parquet").data.train
    theirs, n_items, rows = csr_matrix(train, dtype=np.float64), train.shape[1], []
    pairs = {
        "rp3beta": (
            lambda: eh.RP3beta(alpha=1, beta=0.4, neighbours=n_items).weights(train),
            lambda: RP3betaRecommender(theirs, alpha=1, beta=0.4, top_k=None, normalize_weight=False).learn().W,
        ),
        "slim": (
            lambda: eh.SLIM(l1=5, l2=95, user_power=0, neighbours=n_items, iterations=100).weights(train),
            lambda: SLIMRecommender(theirs, alpha=100 / train.shape[0], l1_ratio=0.05, n_iter=100, tol=1e-7).learn().W,
        ),
    }
    for model, fits in pairs.items():
        own, other = (fit().toarray() * (1 - np.eye(n_items)) for fit in fits)
        rows.append([model, f"{np.abs(own - other).max() / np.abs(other).max():.1e}"])
    print_table([name, "Largest difference from irspack's weights, over the largest weight"], rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    jobs = {job.__name__.replace("_", "-"): job for job in (yardsticks, published, shops, new_items, peer)}
    if not sys.argv[1:] or sys.argv[1] not in jobs:
        raise SystemExit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])
