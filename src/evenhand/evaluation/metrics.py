"""The one formula of each metric. Each works on every row of a `Sums` at once, and gives NaN where undefined."""

from collections.abc import Sequence

import numpy as np

from evenhand.arrays import Array, Doubles
from evenhand.evaluation.sums import ACCURACY, FIRST_SLOT, Catalogue, Sums

GAP_METRICS = ("precision", "recall", "ndcg")


def ratio(top: Array, bottom: Array) -> Doubles:
    quotient = np.full(np.broadcast_shapes(np.shape(top), np.shape(bottom)), np.nan)
    np.divide(top, bottom, out=quotient, where=bottom > 0)
    return quotient


def measure(sums: Sums, catalogue: Catalogue, mdg_shares: Sequence[float] = ()) -> dict[str, Doubles]:
    """Every metric by name. Each of `mdg_shares` adds an `mdg_min` and an `mdg_max` to the standard three."""
    means = {name: ratio(sums.of_users(name), sums.of_users("graded")) for name in ACCURACY}
    values = {name: mean[:, -1] for name, mean in means.items()}
    for who in ("light", "cold"):
        values[f"{who}_ndcg"] = ratio(sums.of_users(f"{who}_ndcg"), sums.of_users(who))[:, -1]
    if catalogue.valued:
        values["hit_value"] = ratio(sums.of_users("hit_value"), sums.of_users("graded"))[:, -1]
    for name in GAP_METRICS:
        values[f"ugf_{name}"], values[f"ugf_{name}_max"] = pairwise_gaps(means[name][:, :-1])
    slots, offered, hits, tests = (
        by_item_group(table, catalogue)[:, :-1] for table in (sums.slots, sums.offered, sums.hits, sums.tests)
    )
    values["rsp"], values["reo"] = relative_spread(ratio(slots, offered)), relative_spread(ratio(hits, tests))
    shown, counts = sums.slots.compress(catalogue.inside, axis=1), catalogue.counts[catalogue.inside]
    values["gini"] = gini(shown)
    values["gini_weighted"] = gini(sums.exposure.compress(catalogue.inside, axis=1) / FIRST_SLOT)
    values["coverage"] = np.count_nonzero(shown, axis=1) / shown.shape[1]
    values["hit_coverage"] = np.count_nonzero(sums.hits, axis=1) / shown.shape[1]
    values["bottom80_recall"] = ratio(
        *(table.sum(axis=1, where=catalogue.bottom80) for table in (sums.hits, sums.tests))
    )
    features = {"head_share": catalogue.head[catalogue.inside], "new_share": counts == 0, "avg_popularity": counts}
    values |= {name: ratio(shown @ feature.astype(np.int64), shown.sum(axis=1)) for name, feature in features.items()}
    values["upd"] = ratio(sums.of_users("upd")[:, -1], sums.of_users("with_upd")[:, -1])
    return values | mdg_ends(item_mdg(sums), mdg_shares)


def measure_groups(sums: Sums, catalogue: Catalogue) -> tuple[dict[str, Doubles], dict[str, Doubles]]:
    """[row, group] rates of the user groups and of the item groups. A `_gap` is a group's less everyone else's."""
    users, items = {}, {}
    for name in ACCURACY:
        users[name], users[f"{name}_gap"] = _rate_and_gap(sums.of_users(name), sums.of_users("graded"))
    slots, offered, hits, tests = (
        by_item_group(table, catalogue) for table in (sums.slots, sums.offered, sums.hits, sums.tests)
    )
    items["exposure"], items["exposure_gap"] = _rate_and_gap(slots, offered)
    items["opportunity"], items["opportunity_gap"] = _rate_and_gap(hits, tests)
    items["slot_share"], items["hit_share"] = (ratio(table[:, :-1], table[:, -1:]) for table in (slots, hits))
    return users, items


def by_item_group(table: Array, catalogue: Catalogue) -> Doubles:
    """[row, item] summed to [row, item group or (last) the whole catalogue]."""
    return np.asarray(catalogue.members @ np.ascontiguousarray(table.T, np.float64)).T


def item_mdg(sums: Sums) -> Doubles:
    """An item's mean of 1 / log2(1 + rank) over the users who have it in the test data."""
    return ratio(np.maximum(sums.gains, 0), sums.tests)


def gini(amounts: Array) -> Doubles:
    """sum((2i − n − 1) x_i) / (n sum x), with x ascending.

    >>> gini(np.array([[0, 0, 0, 8], [2, 2, 2, 2]]))
    array([0.75, 0.  ])
    """
    n = amounts.shape[1]
    return ratio(np.sort(amounts, axis=1) @ np.arange(1 - n, n, 2), n * amounts.sum(axis=1, dtype=np.float64))


def relative_spread(rates: Doubles) -> Doubles:
    """Population standard deviation over mean, of two or more defined rates.

    >>> relative_spread(np.array([[0.75, 0.25, np.nan]]))
    array([0.5])
    """
    n = np.isfinite(rates).sum(axis=1)
    mean = ratio(np.nansum(rates, axis=1), n * (n > 1))
    return ratio(np.sqrt(ratio(np.nansum((rates - mean[:, None]) ** 2, axis=1), n)), mean)


def pairwise_gaps(means: Doubles) -> tuple[Doubles, Doubles]:
    """The mean and the largest absolute difference over all pairs of defined values.

    >>> pairwise_gaps(np.array([[1.0, 4.0, np.nan, 2.0]]))
    (array([2.]), array([3.]))
    """
    n = np.isfinite(means).sum(axis=1)
    below = np.arange(1, means.shape[1])
    steps = np.nan_to_num(np.diff(np.sort(means, axis=1), axis=1))
    pairs_across = below * (n[:, None] - below)
    return ratio((steps * pairs_across).sum(axis=1), n * (n - 1) / 2), np.where(n > 1, steps.sum(axis=1), np.nan)


def _rate_and_gap(top: Doubles, bottom: Doubles) -> tuple[Doubles, Doubles]:
    rate = ratio(top[:, :-1], bottom[:, :-1])
    return rate, rate - ratio(top[:, -1:] - top[:, :-1], bottom[:, -1:] - bottom[:, :-1])


def mdg_ends(mdg: Doubles, shares: Sequence[float]) -> dict[str, Doubles]:
    """The means of the lowest and of the highest of each row's defined values."""
    ends = [("min", 0.1), ("min", 0.2), ("max", 0.1), *((end, share) for share in shares for end in ("min", "max"))]
    rows, n = np.arange(len(mdg)), np.isfinite(mdg).sum(axis=1)
    sum_below = np.pad(np.cumsum(np.sort(mdg, axis=1), axis=1), ((0, 0), (1, 0)))
    values = {}
    for end, share in ends:
        size = (share * n + 1e-9).astype(np.int64)
        total = sum_below[rows, size] if end == "min" else sum_below[rows, n] - sum_below[rows, n - size]
        values[f"mdg_{end}{100 * share:g}"] = ratio(total, size)
    return values


def why_undefined(name: str, total: Sums) -> str:
    """The reason that a metric is NaN."""
    if name in ("gini", "gini_weighted", "head_share", "new_share", "avg_popularity", "rsp") and not total.slots.any():
        return "The lists are empty."
    if name in ("gini", "gini_weighted", "head_share", "new_share", "avg_popularity"):
        return "The lists hold no item of the catalogue."
    if name == "upd":
        return "No user has both training interactions and a list."
    if name == "rsp":
        return "It needs two item groups with candidate pairs, and a slot in one of them."
    if not total.tests.any():
        return "No user has a test item in the catalogue."
    if name in ("light_ndcg", "cold_ndcg"):
        return f"{'No' if name == 'light_ndcg' else 'Every'} user with a test item has a training interaction."
    if name == "bottom80_recall":
        return "No test pair is of an item outside the most popular 20%."
    if name == "reo":
        return "It needs two item groups with test pairs, and a hit in one of them."
    if name.startswith("ugf"):
        return "It needs two user groups with graded users."
    return f"That share of the {np.count_nonzero(total.tests):,} items with a test user is less than one item."
