"""A synthetic shop whose best-sellers change over time."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

START = datetime(2024, 1, 1)


def drifting_shop(n_users=500, n_items=200, n_rows=20_000, days=200, seed=0):
    """Each item is in season for some weeks, users have one of four tastes, and some first come late."""
    random = np.random.default_rng(seed)
    when = np.sort(random.uniform(0, days, n_rows))
    activity = random.lognormal(0, 0.8, n_users)
    users = random.choice(n_users, n_rows, p=activity / activity.sum())
    users = np.where((when > 0.5 * days) & (random.random(n_rows) < 0.1), n_users + (when * 2).astype(int), users)
    season, appeal = random.uniform(0, days, n_items), random.lognormal(0, 0.8, n_items)
    chance = appeal * (0.03 + np.exp(-(((when[:, None] - season) / 15) ** 2)))
    chance *= np.where(users[:, None] % 4 == np.arange(n_items) % 4, 5, 1)
    items = (np.log(chance) + random.gumbel(size=chance.shape)).argmax(axis=1)
    return pl.DataFrame({"user": users, "item": items, "timestamp": [START + timedelta(day) for day in when]})


def pairs(table):
    return set(table.select("user", "item").rows())
