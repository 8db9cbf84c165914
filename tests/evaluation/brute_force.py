"""Every metric from its definition, with sets and loops. It shares no code with the product."""

import math
from collections import Counter
from itertools import combinations
from statistics import fmean, median, pstdev


def mean(values):
    values = list(values)
    return fmean(values) if values else None


def top_twentieth(ids, counts):
    return set(sorted(ids, key=lambda one: (-counts[one], one))[: max(1, len(ids) // 20)])


def spread(rates):
    return pstdev(rates) / fmean(rates) if len(rates) > 1 and any(rates) else None


def user_accuracy(listed, wanted, k):
    ranks = [rank for rank, item in enumerate(listed, 1) if item in wanted]
    best = sum(1 / math.log2(1 + rank) for rank in range(1, min(k, len(wanted)) + 1))
    return {
        "precision": len(ranks) / k,
        "recall": len(ranks) / len(wanted),
        "hit_rate": float(bool(ranks)),
        "ndcg": sum(1 / math.log2(1 + rank) for rank in ranks) / best,
    }


def popularity_deviation(history, listed, items, counts):
    band, before, total = {}, 0, sum(counts.values())
    for item in sorted(items, key=lambda one: (-counts[one], one)):
        band[item] = "head" if 5 * before < total else "mid" if 5 * before < 4 * total else "tail"
        before += counts[item]
    mixes = [{name: n / len(own) for name, n in Counter(map(band.get, own)).items()} for own in (history, listed)]
    middle = {name: fmean(mix.get(name, 0) for mix in mixes) for name in ("head", "mid", "tail")}
    return fmean(sum(share * math.log2(share / middle[name]) for name, share in mix.items()) for mix in mixes)


def by_label(labels, among):
    names = {name for own in labels.values() for name in own}
    return {name: {one for one in among if name in labels.get(one, ())} for name in names}


def audit(lists, train, test, k, depth, exclude, pool, candidates, user_labels, item_labels):
    """`lists` maps a user to their items, the labels map an id to its groups, and the rest are sets or None."""
    pairs = train | test | exclude | {(user, item) for user in lists for item in lists[user]}
    users = {user for user, _ in pairs} | set(user_labels or ())
    items = {item for _, item in pairs} | set(item_labels or ()) | (pool or set())
    catalogue = pool or items
    activity, counts = (Counter(pair[side] for pair in train) for side in (0, 1))
    active, head = top_twentieth(users, activity), top_twentieth(catalogue, counts)
    user_groups = by_label(user_labels, users) if user_labels else {"active": active, "rest": users - active}
    item_groups = by_label(item_labels, catalogue) if item_labels else {"head": head, "tail": catalogue - head}
    test = {(user, item) for user, item in test if item in catalogue}
    shown = {(user, item) for user in lists for item in lists[user][:k] if item in catalogue}
    slots = Counter(item for _, item in shown)

    graded = {
        user: user_accuracy(lists.get(user, [])[:k], {item for owner, item in test if owner == user}, k)
        for user, _ in test
    }
    found, of_groups = {}, {name: {} for name in user_groups | item_groups}
    for metric in ("precision", "recall", "hit_rate", "ndcg"):
        found[metric] = mean(own[metric] for own in graded.values())
        for name, members in user_groups.items():
            inside, rest = (mean(graded[u][metric] for u in graded if (u in members) == side) for side in (True, False))
            of_groups[name] |= {metric: inside, f"{metric}_gap": None if None in (inside, rest) else inside - rest}
        means = [of_groups[name][metric] for name in user_groups if of_groups[name][metric] is not None]
        gaps = [abs(one - other) for one, other in combinations(means, 2)]
        if metric != "hit_rate":
            found |= {f"ugf_{metric}": mean(gaps), f"ugf_{metric}_max": max(gaps, default=None)}

    typical = median([activity[user] for user in graded if activity[user]] or [0])
    found["light_ndcg"] = mean(own["ndcg"] for user, own in graded.items() if 0 < activity[user] <= typical)
    found["cold_ndcg"] = mean(own["ndcg"] for user, own in graded.items() if not activity[user])

    if candidates is None:
        candidates = {(user, item) for user in lists for item in catalogue} - train - exclude
    candidates = {(user, item) for user, item in candidates if user in users}
    for metric, rate_name, taken, possible in (
        ("rsp", "exposure", shown, candidates),
        ("reo", "opportunity", shown & test, test),
    ):

        def rate(members, taken=taken, possible=possible):
            chances = sum(item in members for _, item in possible)
            return sum(item in members for _, item in taken) / chances if chances else None

        for name, members in item_groups.items():
            inside, rest = rate(members), rate(catalogue - members)
            gap = None if None in (inside, rest) else inside - rest
            of_groups[name] |= {rate_name: inside, f"{rate_name}_gap": gap}
        found[metric] = spread([rate(members) for members in item_groups.values() if rate(members) is not None])

    differences = sum(abs(slots[one] - slots[other]) for one, other in combinations(catalogue, 2))
    found["gini"] = differences / (len(catalogue) * len(shown)) if shown else None
    exposure = {
        item: sum(1 / math.log2(2 + lists[user].index(item)) for user, listed in shown if listed == item)
        for item in catalogue
    }
    differences = sum(abs(one - other) for one, other in combinations(exposure.values(), 2))
    found["gini_weighted"] = differences / (len(catalogue) * sum(exposure.values())) if shown else None
    top_fifth = sorted(catalogue, key=lambda item: (-counts[item], item))[: max(len(catalogue) // 5, 1)]
    found["bottom80_recall"] = mean(pair in shown for pair in test if pair[1] not in top_fifth)
    found["hit_coverage"] = len({item for _, item in shown & test}) / len(catalogue)
    found["coverage"] = len(+slots) / len(catalogue)
    found["head_share"] = mean(item in head for _, item in shown)
    found["new_share"] = mean(not counts[item] for _, item in shown)
    found["avg_popularity"] = mean(counts[item] for _, item in shown)
    found["upd"] = mean(
        popularity_deviation([item for owner, item in train if owner == user], lists[user][:k], items, counts)
        for user in lists
        if activity[user]
    )

    def gain(user, item):
        deep = lists.get(user, [])[:depth]
        return 1 / math.log2(2 + deep.index(item)) if item in deep else 0

    mdg = sorted(mean(gain(*pair) for pair in test if pair[1] == item) for item in {item for _, item in test})
    found["mdg_min10"], found["mdg_min20"] = mean(mdg[: len(mdg) // 10]), mean(mdg[: len(mdg) // 5])
    found["mdg_max10"] = mean(mdg[::-1][: len(mdg) // 10])
    return found, of_groups
