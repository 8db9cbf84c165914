"""Floors on simulated traffic over amazon-beauty: python -m benchmarks.traffic [floors | sellers] [REQUESTS] [SEED]

A request is a user's top 200 by ALS. Its cost is the discounted score that its list gives up.
"""

import logging
import sys
from typing import NamedTuple

import numpy as np
import polars as pl

import evenhand as eh
from benchmarks.harness import DATA, print_table
from evenhand.repairs.rerankers.p_mmf import project

K = 10
WEIGHTS = 1 / np.log2(2 + np.arange(K))


class Traffic(NamedTuple):
    items: np.ndarray
    scores: np.ndarray
    """Minus infinity where an item is out of stock."""
    scales: np.ndarray
    """What the ranker multiplies each request's scores by."""
    seen: int


def shop():
    """Each user's candidates and activity, and a table of items in which `size` is that of the seller."""
    log, items = (pl.read_parquet(DATA / "amazon-beauty" / f"{name}.parquet") for name in ("interactions", "items"))
    model = eh.ALS(factors=64, regularization=100, alpha=50).fit(log)
    lists, counted = model.recommend(k=200), items.join(log.group_by("item").len("sold"), on="item")
    brands = counted.drop_nulls("brand_inferred").group_by("brand_inferred").agg(pl.len(), pl.col("sold").mean())
    brands = brands.sort("sold", "brand_inferred").filter(pl.col("len").cum_sum() <= len(items) / 5)
    is_small = pl.col("brand_inferred").is_in(brands["brand_inferred"].implode())
    items = items.select(
        "item", "brand_inferred", size=pl.when(is_small).then(pl.lit("small")).otherwise(pl.lit("other"))
    )
    return *(lists[name].to_numpy().reshape(-1, 200) for name in ("item", "score")), model.data.user_counts, items


def kinds(candidates, scores, activity, small, n, seed):
    random = np.random.default_rng(seed)

    def traffic(power=0, seen=K, stock_outs=False, scales=(1, 1)):
        users = random.choice(len(activity), n, p=activity**power / (activity**power).sum())
        gone = stock_outs & (random.random(len(small)) < np.where(small, 0.25, 0.1))
        return Traffic(
            candidates[users],
            np.where(gone[candidates[users]], -np.inf, scores[users]),
            np.repeat(scales, n // 2),
            seen,
        )

    return {
        "Users alike": traffic(),
        "By activity": traffic(1),
        "By activity squared": traffic(2),
        "Three places seen": traffic(seen=3),
        "Stock-outs": traffic(stock_outs=True),
        "Scores × 1.5": traffic(scales=(1.5, 1.5)),
        "Scores × 0.5": traffic(scales=(0.5, 0.5)),
        "Scores triple midway": traffic(scales=(1, 3)),
    }


def measured(traffic, places, small):
    """Each request's share for the small sellers, and the cost of all."""
    weights = WEIGHTS[: traffic.seen]
    items, scores = (np.take_along_axis(table, places[:, : traffic.seen], 1) for table in traffic[:2])
    best = -np.sort(-traffic.scores)[:, : traffic.seen]
    return small[items] @ weights / weights.sum(), ((best - scores) @ weights).sum()


def at_fixed_price(traffic, small, price):
    return measured(traffic, np.argsort(-traffic.scores - price * small[traffic.items], kind="stable"), small)


def hindsight_cost(traffic, small, floor):
    low, high = 0.0, 2.0
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if at_fixed_price(traffic, small, middle)[0].mean() < floor else (low, middle)
    return at_fixed_price(traffic, small, high)[1]


def paced(traffic, pacer):
    places = []
    for items, scores, scale in zip(*traffic[:3], strict=True):
        offered = items[scores > -np.inf].tolist()
        listed = pacer.rerank(offered, scale * scores[scores > -np.inf], K).items
        if traffic.seen < K:
            pacer.feedback(listed, seen=traffic.seen)
        places.append(list(map(items.tolist().index, listed)))
    return np.array(places)


def fairco(traffic, small, floor, step):
    """The price is `step` times the shortfall so far."""
    weights, owed, places = WEIGHTS[: traffic.seen], 0.0, []
    for items, scores, scale in zip(*traffic[:3], strict=True):
        places.append(np.argsort(-scale * scores - step * max(owed, 0) * small[items], kind="stable")[:K])
        owed += floor - small[items[places[-1][: traffic.seen]]] @ weights / weights.sum()
    return np.array(places)


def p_mmf(traffic, small, floor, step, horizon=256, momentum=0.1):
    """As in `repairs/rerankers/p_mmf.py`, with two providers whose budgets are the floor and the rest, by position."""
    weights, due, places = WEIGHTS[: traffic.seen] / WEIGHTS[: traffic.seen].sum(), np.array([1 - floor, floor]), []
    for n, (items, scores, scale) in enumerate(zip(*traffic[:3], strict=True)):
        if n % horizon == 0:
            weighted, gradient, budget = np.zeros(2), np.zeros(2), horizon * due
        prices = np.where(budget > 0, weighted / due, 1e6)
        places.append(np.argsort(prices[small[items].astype(int)] - scale * scores, kind="stable")[:K])
        got = np.bincount(small[items[places[-1][: traffic.seen]]], weights, 2)
        budget -= got
        gradient = momentum * (budget / (horizon - n % horizon) - got) + (1 - momentum) * gradient
        weighted -= step / horizon**0.5 * gradient / due
        project(weighted, 1.0)
    return np.array(places)


def floors(n="8000", seed="0"):
    candidates, scores, activity, items = shop()
    small = np.zeros(items["item"].max() + 1, bool)
    small[items.filter(size="small")["item"]] = True
    for floor in (3 * (small[candidates[:, :K]] @ WEIGHTS).mean() / WEIGHTS.sum(), 0.076):
        one_floor(floor, kinds(candidates, scores, activity, small, int(n), int(seed)), small, items)


def one_floor(floor, traffics, small, items):
    rows, steps = [], {}
    for name, traffic in traffics.items():
        best = hindsight_cost(traffic, small, floor)

        def figures(places, traffic=traffic, best=best):
            shares, cost = measured(traffic, places, small)
            return shares.mean() / floor, shares.reshape(8, -1).mean(axis=1).min() / floor, cost / best

        found = [figures(paced(traffic, eh.Pacer(items=items, item_group="size", floors={"small": floor})))]
        for peer, lowest in ((fairco, 0.001), (p_mmf, 0.0002)):
            if peer not in steps:  # On the first traffic: the cheapest step that gives 99% of the floor.
                tried = {step: figures(peer(traffic, small, floor, step)) for step in lowest * 2.0 ** np.arange(10)}
                steps[peer] = min(tried, key=lambda step: (tried[step][0] < 0.99, tried[step][2]))
            found.append(figures(peer(traffic, small, floor, steps[peer])))
        rows.append([name, *(f"{whole:.1%} / {worst:.0%} / {cost:.2f}" for whole, worst, cost in found)])
    print_table([f"Floor {floor:.1%}: whole run / worst eighth / cost", "evenhand", "FairCo", "P-MMF"], rows)


def sellers(n="40000", seed="0"):
    """One floor for each of the 435 brands."""
    candidates, scores, activity, items = shop()
    traffic = kinds(candidates, scores, activity, np.zeros(items["item"].max() + 1, bool), int(n), int(seed))[
        "By activity"
    ]
    rows, floor = [], 0.0002
    for label, bound in (("None", 0), (f"{floor:.2%}", floor)):
        pacer = eh.Pacer(items=items, item_group="brand_inferred", floors={"*": bound})
        places = paced(traffic, pacer)
        lost = (
            1
            - (np.take_along_axis(traffic.scores, places, 1) @ WEIGHTS).sum() / (traffic.scores[:, :K] @ WEIGHTS).sum()
        )
        shares = pacer.shares()
        absent, met = shares["status"] == "not among the candidates", shares["share"] / floor
        rows.append(
            [
                label,
                (met >= 0.99).sum(),
                (met >= 0.9).sum(),
                absent.sum(),
                f"{met.filter(~absent).min():.0%}",
                f"{lost:.2%}",
            ]
        )
    print_table(
        ["Floor", "At 99% of it", "At 90%", "Said not among the candidates", "Lowest of the rest", "Score lost"], rows
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    {"floors": floors, "sellers": sellers}[(sys.argv[1:] or ["floors"])[0]](*sys.argv[2:])
