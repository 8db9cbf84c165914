"""Top 10 for all users, beside implicit and FAISS, with the same factors and threads.

    python -m benchmarks.ranking [--users 10000] [--rounds 3] [--cpu]

Set OMP_NUM_THREADS for fewer threads than cores.
"""

import argparse

import faiss
import numpy as np
import polars as pl

import evenhand as eh
from benchmarks.harness import DATA, implicit_top_k, print_table, side_by_side, yardstick
from evenhand.kernels.threads import spans, worker_count

K = 10


def random_factors(n_users: int, n_items: int, width: int) -> eh.Model:
    """Gaussian vectors, whose lengths are too alike to rule any item out, and 20 seen items for each user."""
    random = np.random.default_rng(0)
    user_factors, item_factors = (
        pl.DataFrame({side: np.arange(n), "factors": random.standard_normal((n, width), np.float32)})
        for side, n in (("user", n_users), ("item", n_items))
    )
    seen = pl.DataFrame({"user": np.arange(20 * n_users) // 20, "item": random.integers(n_items, size=20 * n_users)})
    return eh.import_model(train=seen.unique(), user_factors=user_factors, item_factors=item_factors)


def measure(name: str, model: eh.Model, rounds: int, clock: str) -> list[object]:
    users, items = model.scorer.vectors
    flat = faiss.IndexFlatIP(users.shape[1])
    flat.add(items)

    def bare_product() -> None:
        """In tiles that stay in the cache, which is BLAS at its fastest. No score is looked at."""
        scores = np.empty((512, 1024), np.float32)
        for rows in spans(len(users), 512):
            for columns in spans(len(items), 1024):
                np.matmul(users[rows], items[columns].T, out=scores[: len(users[rows]), : len(items[columns])])

    times = side_by_side(
        {
            "evenhand": lambda: model.recommend(k=K),
            "implicit": implicit_top_k(model, K),
            "faiss": lambda: flat.search(users, K),  # It cannot leave out seen items, so it has less to do.
            "product": bare_product,
        },
        rounds,
    )
    listed = model.data.items.codes(times["evenhand"].result["item"]).reshape(-1, K)
    same = (listed == times["implicit"].result[0]).all(axis=1).mean()
    ours, *theirs = (getattr(timing, clock) for timing in times.values())
    others = (f"{seconds:.3g} ({seconds / ours:.1f}×)" for seconds in theirs)
    return [name, f"{len(users):,} × {len(items):,} × {users.shape[1]}", f"{ours:.3g}", *others, f"{same:.2%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=10_000, help="Of the random factors.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="Give CPU seconds, for one thread on a busy machine.")
    asked = parser.parse_args()
    timing = asked.rounds, "cpu_seconds" if asked.cpu else "seconds"
    sizes = (50_000, 32), (50_000, 64), (200_000, 128)
    rows = [measure("random", random_factors(asked.users, *size), *timing) for size in sizes]
    if DATA.is_dir():
        rows += [measure(name, yardstick(name)[1], *timing) for name in ("gowalla", "amazon-grocery", "ml-1m")]
    print(f"{timing[1]}, threads: {worker_count()}. In brackets, how many times our time.\n")
    headers = ["factors", "users × items × width", "evenhand", "implicit", "FAISS flat", "bare product", "same lists"]
    print_table(headers, rows)
