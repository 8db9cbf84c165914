"""Whether the 95% intervals cover the truth 95% of the time.

    python -m benchmarks.intervals [--audits 400]

A synthetic population has fixed lists from two models. Each audit sees a new random sample of its users. The truth of
a rate, a share or a signed gap is its value in the whole population. The other metrics depend on the number of users
(coverage grows with it), so their truth is their mean over samples of that size.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

import evenhand as eh
from benchmarks.harness import print_table
from evenhand.arrays import Codes
from evenhand.evaluation.evaluator import Evaluator
from evenhand.evaluation.intervals import Estimate
from evenhand.evaluation.sums import Shard
from evenhand.ranking.adjusted import adjusted

DEPEND_ON_SIZE = ("hit_coverage", "gini", "coverage", "mdg", "ugf", "rsp", "reo")


@dataclass(frozen=True)
class Population:
    evaluator: Evaluator
    before: Codes
    after: Codes

    @classmethod
    def of(cls, n_users: int, n_items: int, *, item_group: str | None = None, mdg_depth: int = 10) -> Population:
        """ALS before and after a price on popularity."""
        market = eh.marketplace(n_users, n_items, 20 * n_users)
        parts = eh.split(market.interactions, "random", valid=0, test=0.2)
        groups = {} if item_group is None else {"user_group": "region", "item_group": item_group}
        trainer = eh.ALS(factors=16, regularization=30, alpha=5, iterations=4)
        model = trainer.fit(parts.train, users=market.users, items=market.items, **groups)
        evaluator = Evaluator.of(model.data, model.data.known_pairs(parts.test, "the test data"), mdg_depth=mdg_depth)
        repaired = replace(model, scorers=(adjusted(model.scorer, price=-0.08 * np.log1p(model.data.item_counts)),))
        return cls(evaluator, model.rank(evaluator.request).items, repaired.rank(evaluator.request).items)

    def audits(self, users: Codes, *, intervals: bool = True) -> tuple[eh.Audit, eh.Audit]:
        whole = self.evaluator.shard
        groups = replace(whole.groups, members=whole.groups.members[users])
        shard = Shard(np.arange(len(users)), whole.train[users], whole.seen[users], whole.test[users], None, groups)
        evaluator = replace(self.evaluator, shard=shard)
        before, after = (
            evaluator.audit(lists[users], intervals=intervals, references=False) for lists in (self.before, self.after)
        )
        return before, after


def estimates(before: eh.Audit, after: eh.Audit) -> Iterator[tuple[tuple[str, str, str], Estimate]]:
    """Each with its kind, its metric and its group."""
    for kind, found in (("before", before.metrics), ("after", after.metrics), ("change", after.difference(before))):
        yield from (((kind, name, ""), estimate) for name, estimate in found.items())
    for group in before.user_groups + before.item_groups:
        yield from ((("group", name, group.name), estimate) for name, estimate in group.metrics.items())


def coverage(population: Population, n_users: int, n_audits: int) -> dict[tuple[str, str], tuple[float, float]]:
    """For each kind and metric: the share of intervals that hold the truth, and the share of audits that give one.

    Each group's interval counts as one.
    """
    random, everyone = np.random.default_rng(n_users), np.arange(len(population.before), dtype=np.int32)
    whole = dict(estimates(*population.audits(everyone, intervals=False)))
    drawn = defaultdict(list)
    for _ in range(n_audits):
        for key, estimate in estimates(*population.audits(random.choice(everyone, n_users))):
            drawn[key].append((estimate.value, estimate.low, estimate.high))
    held, given = defaultdict(list), defaultdict(list)
    for key, rows in drawn.items():
        value, low, high = np.array(rows, float).T
        has_one = ~np.isnan(low)
        given[key[:2]].extend(has_one)
        if has_one.any():
            truth = np.nanmean(value) if key[1].startswith(DEPEND_ON_SIZE) else whole[key].value
            held[key[:2]].extend(((low - 1e-12 <= truth) & (truth <= high + 1e-12))[has_one])
    return {key: (float(np.mean(held[key])), float(np.mean(given[key]))) for key in held}


def _cell(shares: tuple[float, float] | None) -> str:
    if shares is None:
        return "none"
    return f"{100 * shares[0]:.0f}" + (f" ({100 * shares[1]:.0f}% given)" if shares[1] < 0.95 else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audits", type=int, default=400)
    n_audits = parser.parse_args().audits
    scenarios = {
        "A": (Population.of(50_000, 1_000), (200, 5_000)),
        "B": (Population.of(50_000, 200, item_group="category", mdg_depth=100), (200, 2_000)),
        "C": (Population.of(50_000, 5_000, item_group="seller"), (500,)),
    }
    columns = {
        f"{name}, {size:,}": coverage(population, size, n_audits)
        for name, (population, sizes) in scenarios.items()
        for size in sizes
    }
    print("A: 1,000 items, groups by popularity. B: 200 items, 4 user and 8 item groups, MDG to rank 100.")
    print("C: 5,000 items of 100 sellers, with few hits for each.")
    print("Percent of intervals that hold the truth, by users in the audit: before / after / paired change.\n")
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    for kinds in (("before", "after", "change"), ("group",)):
        names = dict.fromkeys(name for kind, name in keys if kind in kinds)
        rows = [
            [f"`{name}`", *(" / ".join(_cell(found.get((kind, name))) for kind in kinds) for found in columns.values())]
            for name in names
        ]
        print_table(["metric" if len(kinds) > 1 else "rate of a group", *columns], rows)
