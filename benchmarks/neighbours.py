"""`blend` and its parts beside irspack and RecTools: python -m benchmarks.neighbours PEER_PYTHON [DATA]

The peers need older libraries, so they have a Python of their own (3.11):
pip install irspack "rectools[catboost]" "pyarrow<21" "setuptools<80"

Each job fits on a yardstick's training part, and then ranks ten unseen items for every user.
"""

import json
import logging
import sys
import tempfile
from pathlib import Path

import evenhand as eh
from benchmarks.harness import DATA, in_new_process, print_table, timed

_PEER = """
import json, sys, time, warnings
import numpy as np, pandas as pd
from scipy.sparse import csr_matrix
warnings.simplefilter("ignore")
job, train = sys.argv[1], pd.read_parquet(sys.argv[2])
if job.startswith("irspack"):
    from irspack import recommenders as r
    from irspack.utils.id_mapping import retrieve_recommend_from_score
    (users, user_ids), (items, item_ids) = train["user"].factorize(), train["item"].factorize()
    seen, started = csr_matrix((np.ones(len(train)), (users, items))), time.perf_counter()
    if job.endswith("RP3beta"):
        model = r.RP3betaRecommender(seen, alpha=0.8, beta=0.3, top_k=100, normalize_weight=False).learn()
    else:
        model = r.SLIMRecommender(seen, alpha=250 / seen.shape[0], l1_ratio=0.002, n_iter=10, top_k=100).learn()
    fitted, rows = time.perf_counter(), []
    for start in range(0, seen.shape[0], 1024):
        scores = model.get_score_remove_seen_block(start, min(start + 1024, seen.shape[0]))
        for user, listed in enumerate(retrieve_recommend_from_score(scores, [], 10, 2), start):
            rows += [(user, item, rank) for rank, (item, _) in enumerate(listed, 1)]
    users, items, ranks = np.array(rows).T
    lists = pd.DataFrame({"user": user_ids[users], "item": item_ids[items], "rank": ranks})
else:
    from catboost import CatBoostClassifier
    from implicit.als import AlternatingLeastSquares
    from implicit.nearest_neighbours import CosineRecommender
    from rectools import models as m
    from rectools.dataset import Dataset
    from rectools.model_selection import RandomSplitter
    from rectools.models import ranking
    frame = train.rename(columns={"user": "user_id", "item": "item_id"}).assign(weight=1, datetime=0)
    data, model = Dataset.construct(frame), m.ImplicitItemKNNWrapperModel(CosineRecommender(100))
    if job.endswith("two-stage"):
        als = m.ImplicitALSWrapperModel(AlternatingLeastSquares(64, 30, 10, iterations=10))
        sources = (model, 100), (als, 80), (m.PopularModel(), 20)
        generators = [ranking.CandidateGenerator(one, n, True, True, 0, 1000) for one, n in sources]
        reranker = ranking.CatBoostReranker(CatBoostClassifier(verbose=False, allow_writing_files=False))
        model = ranking.CandidateRankingModel(generators, RandomSplitter(0.1, 1, 0), reranker)
    started = time.perf_counter()
    model.fit(data)
    fitted = time.perf_counter()
    lists = model.recommend(frame["user_id"].unique(), data, 10, True)[["user_id", "item_id", "rank"]]
print()
print(json.dumps([fitted - started, time.perf_counter() - fitted]))
lists.to_parquet(sys.argv[3])
"""
PAIRS = {
    "irspack RP3beta": eh.RP3beta(),
    "irspack SLIM": eh.SLIM(),
    "RecTools item KNN": eh.TurboCF(),
    "RecTools two-stage": eh.Blend(),
}


def main(python, name="amazon-grocery"):
    parts, rows = eh.Split.read(folder := DATA / "yardstick" / name), []

    def ndcg(lists):
        return f"{eh.audit(lists, train=parts.train, test=parts.test, intervals=False, references=False)['ndcg']:.4f}"

    for peer, method in PAIRS.items():
        method.fit(parts.train.head(20_000)).recommend()  # So that no time below is that of compiling.
        fit = timed(lambda method=method: method.fit(parts.train))
        ranked = timed(fit.result.recommend)
        with tempfile.TemporaryDirectory() as out:
            done = in_new_process(
                "-c", _PEER, peer, folder / "train.parquet", lists := Path(out, "lists"), python=python
            )
            theirs, accuracy = json.loads(done.output.splitlines()[-1]), ndcg(lists)
        times = (
            f"{own.seconds:.2f} / {other:.2f} ({other / own.seconds:.1f}×)"
            for own, other in zip((fit, ranked), theirs, strict=True)
        )
        rows.append([f"`{method.name}` / {peer}", *times, f"{ndcg(ranked.result)} / {accuracy}"])
    print_table([name, "Fit, s", "Rank, s", "NDCG@10"], rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main(*sys.argv[1:])
