"""Tiny models with known scores, for checking re-rankers against brute force."""

import numpy as np
import polars as pl

import evenhand as eh
from evenhand.data.pairs import no_pairs
from evenhand.ranking.engine import Request


def pairs(mask):
    users, items = np.nonzero(mask)
    return pl.DataFrame({"user": users, "item": items})


def model_of(scores, seen=None, *, table=False, sellers=None, teams=None):
    """A model with exactly these scores, trained on the pairs that `seen` marks (by default the first)."""
    scores = np.asarray(scores, np.float32)
    n_users, n_items = scores.shape
    if seen is None:
        seen = np.arange(scores.size).reshape(scores.shape) == 0
    if table:
        given = {"scores": pairs(np.ones_like(scores)).with_columns(score=scores.ravel())}
    else:
        given = {
            "user_factors": pl.DataFrame({"user": range(n_users), "factors": scores.tolist()}),
            "item_factors": pl.DataFrame({"item": range(n_items), "factors": np.eye(n_items).tolist()}),
        }
    model = eh.import_model(train=pairs(seen), **given)
    described = {}
    if sellers is not None:
        described |= {"items": pl.DataFrame({"item": range(n_items), "seller": sellers}), "item_group": "seller"}
    if teams is not None:
        described |= {"users": pl.DataFrame({"user": range(n_users), "team": teams}), "user_group": "team"}
    return eh.Model(model.data.described(**described), model.scorers, model.recipe)


def world(seed, n_users=30, n_items=24, density=0.25):
    """Scores, some negative, that favour the low items; and a history that does too."""
    random = np.random.default_rng(seed)
    appeal = np.linspace(1.5, 0.1, n_items)
    scores = (random.normal(size=(n_users, n_items)) + 2 * appeal - 2).astype(np.float32)
    seen = random.random((n_users, n_items)) < density * appeal
    seen[0, 0] = True
    return scores, seen


def lists_of(model, k, *, mask_seen=True):
    """Each user's list, as plain lists of codes."""
    seen = model.data.train if mask_seen else no_pairs(model.data.shape)
    return [[item for item in row if item >= 0] for row in model.rank(Request.everyone(seen, k)).items.tolist()]


def best(scores, allowed, k):
    return [int(item) for item in np.argsort(-scores, kind="stable") if allowed[item]][:k]
