"""The paper's protocol: each user ranks their held-out items among ten that they never touched."""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Codes
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import pair_matrix, union
from evenhand.data.sampling import fill_at_random
from evenhand.evaluation.evaluator import Evaluator
from evenhand.evaluation.metrics import pairwise_gaps, ratio
from evenhand.evaluation.summary import point_values
from evenhand.ranking.engine import Ranked

NEGATIVES = 10


def sampled_grader(data: Dataset, held_out: csr_array, seen: csr_array, seed: int) -> Evaluator:
    """Every user gets candidates, those with no held-out item too, as in the authors' program."""
    users, pool = np.arange(len(data.users)), np.arange(len(data.items), dtype=np.int32)
    drawn = fill_at_random(np.full((len(users), NEGATIVES), -1, np.int32), pool, union(seen, held_out), seed, users)
    negatives = pair_matrix(np.repeat(users, NEGATIVES), drawn.ravel(), data.shape)
    return Evaluator.of(data, held_out, seen=seen, candidates=union(held_out, negatives))


def sampled_metrics(evaluator: Evaluator, lists: Ranked | Codes) -> dict[str, float | None]:
    """`pooled_*` as the authors' program computes them; the others by the paper's equations.

    The program divides hits by all slots, or by all held-out pairs. It divides even a group's hits by all held-out
    pairs, so its recall gap is mostly the difference between the groups' sizes.
    """
    sums, k, n_pairs = evaluator.sums(lists), evaluator.catalogue.k, evaluator.shard.test.nnz
    values = point_values(sums, evaluator.catalogue)
    hits, slots = k * sums.of_users("precision"), k * sums.of_users("listed")
    pooled: dict[str, float | None] = {}
    for name, rates in (("precision", ratio(hits, slots)), ("recall", ratio(hits, n_pairs * (slots > 0)))):
        for prefix, value in (("pooled", rates[0, -1]), ("pooled_ugf", pairwise_gaps(rates[:, :-1])[0][0])):
            pooled[f"{prefix}_{name}"] = None if np.isnan(value) else float(value)
    return pooled | {
        name: values[name] for name in ("precision", "recall", "ugf_precision", "ugf_recall", "rsp", "reo")
    }
