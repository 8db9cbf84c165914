"""One request against implicit's, and how much of a repair survives a vector index: python -m benchmarks.serving"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import polars as pl
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import evenhand as eh
from benchmarks.harness import print_table, yardstick
from evenhand.arrays import Array
from evenhand.data.pairs import positions
from evenhand.evaluation.evaluator import Evaluator

K, REQUESTS, ROUNDS = 10, 300, 5
METRICS = ("ndcg", "gini", "coverage", "head_share")


def microseconds(contenders: dict[str, Callable[[int], Any]]) -> dict[str, float]:
    """The mean CPU time of a call in each one's best round. They take turns."""
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(ROUNDS + 1):
        for name, serve in contenders.items():
            started = time.thread_time()
            for request in range(REQUESTS):
                serve(request)
            best[name] = min(best[name], (time.thread_time() - started) / REQUESTS * 1e6)
    return best


def requests(fair: Any, split: Any) -> None:
    base, data, valid = fair.unrepaired, fair.data, split.valid
    blend = eh.Balance(strength=fair.repair.strength).fit(eh.Blend().fit(split.train))
    peer = AlternatingLeastSquares(base.scorer.user_factors.shape[1])
    peer.user_factors, peer.item_factors = base.scorer.vectors
    codes = np.random.default_rng(0).choice(len(data.users), REQUESTS).astype(np.int32)
    users, rows = data.users.take(codes).to_list(), [csr_matrix(data.train[[code]]) for code in codes]
    excluded = [valid.filter(user=user) for user in users]
    histories = [data.items.take(row.indices).to_list() for row in rows]
    shortlists = [base.recommend(user, 100) for user in users]
    offered = [data.items.codes(shortlist["item"]) for shortlist in shortlists]
    kinds: dict[str, tuple[Callable[[int], Any], Callable[[Any, int], Any]]] = {
        "A known user": (lambda n: peer.recommend(codes[n], rows[n], K), lambda model, n: model.recommend(users[n], K)),
        "With `exclude`": (
            lambda n: peer.recommend(codes[n], rows[n], K, filter_items=data.items.codes(excluded[n]["item"])),
            lambda model, n: model.recommend(users[n], K, exclude=excluded[n]),
        ),
        "From `history`": (
            lambda n: peer.recommend(0, rows[n], K, recalculate_user=True),
            lambda model, n: model.recommend("visitor", K, history=histories[n]),
        ),
        "`rerank` of 100": (
            lambda n: peer.recommend(codes[n], rows[n], K, items=offered[n]),
            lambda model, n: model.rerank(shortlists[n], K),
        ),
    }
    table = []
    for name, (theirs, ours) in kinds.items():
        taken = microseconds(
            {
                "implicit": theirs,
                "base": partial(ours, base),
                "fair": partial(ours, fair),
                "blend": partial(ours, blend),
            }
        )
        peers = taken.pop("implicit")
        table.append([name, round(peers), *(f"{us:.0f} ({peers / us:.1f}×)" for us in taken.values())])
    print_table(["One request, µs", "implicit", "Factors", "Factors, repaired", "`blend`, repaired"], table)


def searched(index: Any, users: Array, evaluator: Evaluator, depth: int) -> Array:
    """Each user's first k unseen items. As in a service, a query asks for k more than the user has seen."""
    seen, lists = evaluator.shard.seen, np.full((len(users), K), -1, np.int32)
    needed = np.maximum(depth, 2 ** np.ceil(np.log2(K + np.diff(seen.indptr)))).astype(int)
    for width in np.unique(needed).tolist():
        codes = np.flatnonzero(needed == width).astype(np.int32)
        options = faiss.SearchParametersHNSW(efSearch=width) if depth else None
        found = index.search(users[codes], width, params=options)[1].astype(np.int32)
        dropped = positions(seen, np.repeat(codes, width), found.ravel()).reshape(found.shape) >= 0
        lists[codes] = np.take_along_axis(found, np.argsort(dropped, axis=1, kind="stable")[:, :K], axis=1)
    return lists


def indexes(fair: Any, split: Any) -> None:
    data = fair.data
    evaluator = Evaluator.of(data, data.known_pairs(split.test, "the test data"), seen=data.seen(split.valid))
    with tempfile.TemporaryDirectory() as folder:
        fair.export(folder)
        exported = [
            np.array(pl.read_parquet(Path(folder, f"{side}_factors.parquet"))["factors"].to_list(), np.float32)
            for side in ("user", "item")
        ]
    ours = fair.rank(evaluator.request).items
    found = {"Unrepaired": fair.unrepaired.rank(evaluator.request).items, "Repaired, by `recommend`": ours}
    flat = faiss.IndexFlatIP(exported[1].shape[1])
    flat.add(exported[1])
    found["Flat index"] = searched(flat, exported[0], evaluator, 0)
    for name, (users, items) in {"the model's own vectors": fair.scorer.vectors, "exported": exported}.items():
        graph = faiss.IndexHNSWFlat(items.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
        graph.add(items)
        for depth in (32, 128):
            found[f"HNSW, {name}, efSearch {depth}"] = searched(graph, users, evaluator, depth)
    rows = []
    for name, lists in found.items():
        values, kept = evaluator.values(lists), (lists[:, :, None] == ours[:, None]).any(axis=2).mean()
        rows.append([name, f"{(lists == ours).mean():.2%}", f"{kept:.1%}", *(f"{values[m]:.4f}" for m in METRICS)])
    print_table(["Lists", "Same slot", "Same items", *METRICS], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["requests", "indexes"])
    parser.add_argument("--data", default="gowalla")
    parser.add_argument("--model", help="A stored repair of that data's factors, in place of fitting balance.")
    options = parser.parse_args()
    split, base = yardstick(options.data)
    fair = eh.load(options.model) if options.model else eh.Balance(max_loss=0.03).fit(base, split.valid)
    with threadpool_limits(1):
        if "requests" in options.parts:
            requests(fair, split)
        if "indexes" in options.parts:
            indexes(fair, split)


if __name__ == "__main__":
    main()
