"""Tiny data, ordinary and odd, and what any method's lists must be."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl

import evenhand as eh
from evenhand import registry

USERS, ITEMS, NEW_ITEMS = 24, 30, 4
SATED = 0
"""This user has seen every item that anyone has."""


@dataclass(frozen=True, eq=False)
class Case:
    train: pl.DataFrame
    valid: pl.DataFrame | None
    users: pl.DataFrame
    items: pl.DataFrame
    grouped: bool = False

    @property
    def tables(self):
        groups = {"user_group": "region", "item_group": "shelf"} if self.grouped else {}
        return {"users": self.users, "items": self.items, **groups}


def pairs(mask):
    users, items = np.nonzero(mask)
    return pl.DataFrame({"user": users, "item": items})


def _ordinary():
    random = np.random.default_rng(0)
    liking = np.where(np.arange(USERS)[:, None] % 3 == np.arange(ITEMS) % 3, 0.8, 0.15) * np.linspace(1, 0.4, ITEMS)
    liked, held_out = random.random((USERS, ITEMS)) < liking, random.random((USERS, ITEMS)) < 0.3
    liked[SATED], held_out[SATED] = True, False
    users = pl.DataFrame({"user": range(USERS), "region": ["north", "south"] * (USERS // 2)})
    items = pl.DataFrame({"item": range(ITEMS + NEW_ITEMS)}).with_columns(
        shelf=pl.format("shelf {}", pl.col("item") % 3),
        tags=pl.format("a{}|b{}", pl.col("item") % 2, pl.col("item") % 5),
    )
    return Case(pairs(liked & ~held_out), pairs(liked & held_out), users, items)


def _only(case, keep):
    parts = (
        None if part is None or part.filter(keep).is_empty() else part.filter(keep) for part in (case.train, case.valid)
    )
    train, valid = parts
    users, items = (
        table.filter(keep) if set(keep.meta.root_names()) <= set(table.columns) else table
        for table in (case.users, case.items)
    )
    return Case(train, valid, users, items)


def _with_an_empty_group(case):
    """Nobody of one region and nothing of one shelf has an interaction, and some have no label at all."""
    users = pl.concat([case.users[1:], pl.DataFrame({"user": [99], "region": ["east"]})])
    shelf = pl.when(pl.col("item") >= ITEMS).then(pl.lit("new")).when(pl.col("item") > 0).then("shelf")
    return replace(case, users=users, items=case.items.with_columns(shelf=shelf), grouped=True)


ORDINARY = _ordinary()
ODD = {
    "one user": _only(ORDINARY, pl.col("user") == 1),
    "one item": _only(ORDINARY, pl.col("item") == 1),
    "seen everything": _only(ORDINARY, pl.col("item") < ITEMS),
    "all seen by all": Case(pairs(np.ones((3, 3))), None, ORDINARY.users[:3], ORDINARY.items[:3]),
    "an empty group": _with_an_empty_group(ORDINARY),
    "one group": replace(
        ORDINARY,
        users=ORDINARY.users.with_columns(region=pl.lit("north")),
        items=ORDINARY.items.with_columns(shelf=pl.lit("all")),
        grouped=True,
    ),
}
_QUICK = {"epochs": 2, "bpr_epochs": 2, "min_steps": 1, "steps_per_epoch": 2, "adversary_steps": 1, "factors": 4}
_QUICK |= {"hidden": 4, "filter_width": 4, "widths": (4, 2), "predictor_widths": (4,), "adversary_widths": (4,)}


def quick(name, **settings):
    """The method of that name, with as little training as will do."""
    method = registry.method_class(name)
    return method(**{setting: value for setting, value in _QUICK.items() if setting in method.model_fields}, **settings)


def trained(name, case=ORDINARY, seed=0):
    return quick(name, seed=seed).fit(case.train, case.valid, **case.tables)


def imported(case=ORDINARY, *, scale=1.0, shift=0.0, table=False):
    """A base for repairs that knows the users' tastes and favours popular items, with scores scaled and shifted."""
    random, factors = np.random.default_rng(1), {}
    for side, described, size, last in (("user", case.users, scale, shift), ("item", case.items, 1, 1)):
        ids = np.union1d(described[side], case.train[side])
        tastes = (np.eye(3)[ids % 3] + 0.5 * random.random((len(ids), 3))) / (1 + ids[:, None] / 30)
        factors[f"{side}_factors"] = pl.DataFrame({side: ids, "factors": np.c_[size * tastes, np.full(len(ids), last)]})
    model = eh.import_model(train=case.train, **factors, **case.tables)
    return eh.import_model(train=case.train, scores=model.recommend(k=99), **case.tables) if table else model


def repaired(name, base, case=ORDINARY, **settings):
    return quick(name, **({"strength": 0.6} | settings)).fit(base, case.valid, k=5)


@cache
def fitted(name):
    """Any method's model of the ordinary case."""
    return trained(name) if name in registry.MODELS else repaired(name, imported())


def assert_sound(model, k, *, seen, pool=None, **options):
    """Everyone gets min(k, unseen items) distinct, unseen items, ranked from 1 with finite, falling scores."""
    lists = model.recommend(k=k, pool=None if pool is None else pl.DataFrame({"item": pool}), **options)
    assert lists.columns == ["user", "item", "rank", "score"]
    by_user, seen = lists.partition_by("user", as_dict=True), set(seen.select("user", "item").rows())
    for user in model.data.users.labels:
        allowed = {item for item in (model.data.items.labels if pool is None else pool) if (user, item) not in seen}
        own = by_user.get((user,), lists.clear())
        assert set(own["item"]) <= allowed
        assert own["item"].n_unique() == len(own) == min(k, len(allowed))
        assert own["rank"].to_list() == list(range(1, len(own) + 1))
        assert own["score"].is_finite().all()
        assert own["score"].is_sorted(descending=True)
    return lists
