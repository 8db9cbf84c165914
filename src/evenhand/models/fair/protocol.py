"""The paper's protocol: each user ranks their held-out items among ten that they never touched."""

from itertools import combinations
from statistics import fmean

import numpy as np
from scipy.sparse import csr_array

from evenhand.auditing.grader import Grader
from evenhand.auditing.result import point_values
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import pair_matrix, union
from evenhand.data.sampling import fill_at_random
from evenhand.ranking.engine import Ranked

NEGATIVES = 10


def sampled_grader(data: Dataset, held_out: csr_array, seen: csr_array, seed: int) -> Grader:
    """Every user gets candidates, those with no held-out item too, as in the authors' program."""
    users, pool = np.arange(len(data.users)), np.arange(len(data.items), dtype=np.int32)
    drawn = fill_at_random(np.full((len(users), NEGATIVES), -1, np.int32), pool, union(seen, held_out), seed, users)
    negatives = pair_matrix(np.repeat(users, NEGATIVES), drawn.ravel(), data.shape)
    return Grader.of(data, held_out, seen=seen, candidates=union(held_out, negatives))


def sampled_metrics(grader: Grader, lists: Ranked) -> dict[str, float | None]:
    """`pooled_*` as the authors' program computes them; the others by the paper's equations.

    The program divides hits by all slots, or by all held-out pairs. It divides even a group's hits by all held-out
    pairs, so its recall gap is mostly the difference between the groups' sizes.
    """
    sums, k, n_pairs = grader.sums(lists), grader.catalogue.k, max(grader.shard.test.nnz, 1)
    values = point_values(sums, grader.catalogue)
    listed = sums.of_users("listed")[0]
    hits, slots = k * sums.of_users("precision")[0][listed > 0], k * listed[listed > 0]
    pooled: dict[str, float | None] = {}
    for name, rates in (("precision", hits / slots), ("recall", hits / n_pairs)):
        gaps = [abs(first - second) for first, second in combinations(rates[:-1].tolist(), 2)]
        pooled[f"pooled_{name}"] = float(rates[-1]) if len(rates) else None
        pooled[f"pooled_ugf_{name}"] = fmean(gaps) if gaps else None
    return pooled | {
        name: values[name] for name in ("precision", "recall", "ugf_precision", "ugf_recall", "rsp", "reo")
    }
