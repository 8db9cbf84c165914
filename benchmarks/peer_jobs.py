"""The peers' side of `everything`, run by a Python that has the peer: LIBRARY FEATURE FOLDER call|process.

Each job is a short script that does the same work with that library. `call` prints the seconds of a warm call;
`process` does the job once and writes its result, as a command would.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

K = 10
Job = Callable[[], Any]
FEATURES = {
    "implicit": ["read", "train als", "train bpr", "recommend"],
    "faiss": ["recommend"],
    "rectools": ["read", "split", "train random", "train popular", "audit values", "audit"],
    "lenskit": ["read", "split", "train popular", "train als"],
    "fairdiverse": ["lists of fairrec", "lists of cpfair", "lists of p-mmf", "lists of elasticrank"],
}


def table(folder: Path, name: str) -> Any:
    import pandas as pd

    frame = pd.read_csv(folder / "log.csv") if name == "log" else pd.read_parquet(folder / f"{name}.parquet")
    return frame.rename(columns={"user": "user_id", "item": "item_id"})


def factors(folder: Path) -> tuple[Any, Any, Any]:
    import numpy as np
    from scipy.sparse import load_npz

    stored = np.load(folder / "factors.npz")
    return stored["users"], stored["items"], load_npz(folder / "seen.npz")


def implicit(feature: str, folder: Path) -> Job:
    import numpy as np
    from implicit.cpu.als import AlternatingLeastSquares
    from implicit.cpu.bpr import BayesianPersonalizedRanking
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")  # As it asks.

    def matrix(name: str) -> Any:
        pairs = table(folder, name)
        return csr_matrix((np.ones(len(pairs), np.float32), [pairs[side].factorize()[0] for side in pairs.columns[:2]]))

    def trained(model: Any) -> Any:
        model.fit(matrix("train"), show_progress=False)
        return model.user_factors, model.item_factors

    if feature == "recommend":
        model = AlternatingLeastSquares()
        model.user_factors, model.item_factors, seen = factors(folder)
        return lambda: model.recommend(np.arange(seen.shape[0]), seen, K)
    return {
        "read": lambda: matrix("log"),
        "train als": lambda: trained(AlternatingLeastSquares(64, 30, 10, iterations=10)),
        "train bpr": lambda: trained(BayesianPersonalizedRanking(63, iterations=50)),  # It adds a bias.
    }[feature]


def faiss(_: str, folder: Path) -> Job:
    from faiss import IndexFlatIP

    users, items, _ = factors(folder)
    index = IndexFlatIP(users.shape[1])
    index.add(items)
    return lambda: index.search(users, K)  # It cannot leave out seen items, so it has less to do.


def rectools(feature: str, folder: Path) -> Job:
    if feature.startswith("audit"):
        from rectools import metrics as m

        def measured() -> Any:
            lists, test, train = (table(folder, name) for name in ("lists", "test", "train"))
            six = m.Precision, m.Recall, m.NDCG, m.HitRate, m.AvgRecPopularity, m.CatalogCoverage
            return m.calc_metrics({str(kind): kind(K) for kind in six}, lists, test, train, train["item_id"].unique())

        return measured
    from rectools.dataset import Dataset

    def dataset(name: str) -> Any:
        return Dataset.construct(table(folder, name).rename(columns={"timestamp": "datetime"}).assign(weight=1))

    def split() -> Any:
        from rectools.model_selection import RandomSplitter

        pairs = dataset("log").interactions
        return [pairs.df.iloc[rows] for rows in next(RandomSplitter(0.2, 1, 0, False, False, False).split(pairs))[:2]]

    def trained() -> Any:
        from rectools.models import PopularModel, RandomModel

        return (PopularModel if feature == "train popular" else RandomModel)().fit(dataset("train"))

    return {"read": lambda: dataset("log"), "split": split}.get(feature, trained)


def lenskit(feature: str, folder: Path) -> Job:
    from lenskit.data import from_interactions_df

    def dataset(name: str) -> Any:
        return from_interactions_df(table(folder, name).drop_duplicates(["user_id", "item_id"]))

    def split() -> Any:
        from lenskit.splitting import sample_records

        whole = dataset("log")
        return sample_records(whole, whole.interaction_count // 5)

    def trained() -> None:
        from lenskit.als import ImplicitMFScorer
        from lenskit.basic import PopScorer

        als = {"embedding_size": 64, "epochs": 10, "regularization": 30, "weight": 10}
        (PopScorer() if feature == "train popular" else ImplicitMFScorer(**als)).train(dataset("train"))

    return {"read": lambda: dataset("log"), "split": split}.get(feature, trained)


def fairdiverse(feature: str, folder: Path) -> Job:
    import numpy as np
    from fairdiverse_peer import METHODS, ranker

    users, items, seen = factors(folder)
    method = ranker(*METHODS[feature.split()[-1]], np.load(folder / "factors.npz")["groups"])

    def lists() -> Any:
        scores = 1 / (1 + np.exp(-users @ items.T))
        scores[seen.nonzero()] = 0
        listed = method.rerank(scores, K)
        return [np.array([listed[user] for user in range(len(users))])]

    return lists


def write(result: Any, path: Path) -> None:
    """Arrays and tables. A library's own objects are left unsaved, in its favour."""
    import numpy as np

    for number, part in enumerate(result if isinstance(result, tuple | list) else []):
        name = f"{path}{number}"
        part.to_parquet(name) if hasattr(part, "to_parquet") else np.save(name, part)


def best_call(job: Job) -> float:
    """Seconds, for the peers and for us alike."""
    seconds: list[float] = []
    while len(seconds) < 4 and sum(seconds) < 3:
        started = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


if __name__ == "__main__":
    library, feature, folder, mode = sys.argv[1:]
    job = globals()[library](feature, Path(folder))
    if mode == "process":
        write(job(), Path(folder, "peer"))
    else:
        print(best_call(job))
