"""What intervals add for events that are too rare for the sample to show.

Leaving users out cannot reveal what did not happen: ten users without a hit would get the interval 0 to 0. So each
rate also allows for three events more or fewer, the 95% bound on a count that was seen to be zero. The allowance is
added in quadrature, and so vanishes where events are many.
"""

from collections.abc import Sequence

import numpy as np

from evenhand.arrays import Array, Doubles
from evenhand.evaluation.metrics import GAP_METRICS, by_item_group, item_mdg, mdg_ends, ratio, relative_spread
from evenhand.evaluation.sums import ACCURACY, Catalogue, Sums

_EVENTS = 3


def allowances(total: Sums, catalogue: Catalogue, mdg_shares: Sequence[float]) -> list[dict[str, Array]]:
    """For the metrics, the user groups' rates and the item groups', by the names of `measure` and `measure_groups`."""
    metrics, users, items = _unserved_items(item_mdg(total)[0], mdg_shares), {}, {}
    graded, with_hit = total.of_users("graded")[0], total.of_users("hit_rate")[0, -1]
    for name in ACCURACY:
        worth = total.of_users(name)[0, -1] / with_hit if with_hit else 1.0  # The mean user with a hit.
        metrics[name] = of_rate(graded[-1], worth)
        users[name], users[f"{name}_gap"] = _of_rate_and_gap(graded, worth)
    for who in ("light", "cold"):
        metrics[f"{who}_ndcg"] = of_rate(total.of_users(who)[0, -1], worth)
    for name in GAP_METRICS:
        each = users[name][graded[:-1] > 0]
        metrics[f"ugf_{name}"] = 2 * np.sqrt(np.square(each).sum()) / max(len(each), 1)
        metrics[f"ugf_{name}_max"] = each.max(initial=0)
    slots, offered, hits, tests = (
        by_item_group(table, catalogue)[0] for table in (total.slots, total.offered, total.hits, total.tests)
    )
    items["exposure"], items["exposure_gap"] = _of_rate_and_gap(offered)
    items["opportunity"], items["opportunity_gap"] = _of_rate_and_gap(tests)
    items["slot_share"], items["hit_share"] = of_rate(slots[-1]), of_rate(hits[-1])
    metrics["bottom80_recall"] = of_rate(total.tests[0, catalogue.bottom80].sum())
    metrics["hit_coverage"] = of_rate(np.asarray(catalogue.inside.sum()))
    metrics["rsp"], metrics["reo"] = _of_spread(slots[:-1], offered[:-1]), _of_spread(hits[:-1], tests[:-1])
    return [metrics, users, items]


def of_rate(chances: Array, worth: float = 1.0) -> Doubles:
    return np.asarray(_EVENTS * worth / np.maximum(chances, 1))


def _of_rate_and_gap(chances: Array, worth: float = 1.0) -> tuple[Doubles, Doubles]:
    """`chances` ends in everyone's."""
    own = of_rate(chances[:-1], worth)
    return own, np.hypot(own, of_rate(chances[-1] - chances[:-1], worth))


def _of_spread(events: Doubles, chances: Doubles) -> Doubles:
    """How far the spread moves when the group with the fewest events gets more."""
    more = events.copy()
    fewest = np.lexsort((-chances, events, chances == 0))[0]
    more[fewest] = min(events[fewest] + _EVENTS, max(chances[fewest], events[fewest]))
    return np.asarray(np.nan_to_num(np.ptp(relative_spread(ratio(np.stack([events, more]), chances)))))


def _unserved_items(mdg: Doubles, shares: Sequence[float]) -> dict[str, Array]:
    """How far the lowest MDGs rise when the number of items at zero falls by two standard errors."""
    unserved, luckier = np.flatnonzero(mdg == 0), mdg.copy()
    error = np.sqrt(len(unserved) * (1 - len(unserved) / max(int(np.count_nonzero(mdg >= 0)), 1)))
    luckier[unserved[: int(np.ceil(2 * error))]] = 1
    ends = mdg_ends(np.stack([mdg, luckier]), shares)
    return {name: np.asarray(np.nan_to_num(np.ptp(both))) for name, both in ends.items() if name.startswith("mdg_min")}
