"""A seeded, synthetic marketplace of any size: a long tail, heavy and light users, sellers, content and new items."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from evenhand.arrays import Array, Doubles
from evenhand.errors import InputError
from evenhand.limits import check_limit, check_memory

_CATEGORIES = ("Garden", "Kitchen", "Books", "Music", "Toys", "Sport", "Crafts", "Travel")
_WORDS = (
    "amber",
    "bold",
    "classic",
    "compact",
    "deluxe",
    "folding",
    "handmade",
    "light",
    "modern",
    "rustic",
    "vintage",
)
_FAVOURITE_WEIGHTS = np.array([0.5, 0.3, 0.2])
_SHELF_WEIGHTS = np.array([0.55, 0.25, 0.2])
"""How often a user shops in a favourite niche, in its category, and in the whole catalogue."""
_ITEMS_IN_A_NICHE = 50
_START, _YEAR = 1_700_000_000, 365 * 24 * 3600


@dataclass(frozen=True, eq=False)
class Marketplace:
    """Users and items are numbered from 0. `preference` is the truth that the tables only hint at."""

    interactions: pl.DataFrame
    """`user, item, timestamp`, with no pair twice."""
    users: pl.DataFrame
    """`user, region`."""
    items: pl.DataFrame
    """`item, title, category, tags, price, seller`. Those with no interaction are new."""
    favourites: Array
    """[user, 3] niches."""
    shelves: Array
    """[3, item]: each item's niche, its category, and 0 for the whole catalogue."""
    appeal: Doubles

    def preference(self, users: Array, items: Array) -> Doubles:
        """The chance that a user's next choice is that item, were every item on sale."""
        chance = np.zeros(len(users))
        for weight, shelf, theirs in zip(_SHELF_WEIGHTS, self.shelves, _shelves(self.favourites[users]), strict=True):
            share = self.appeal[items] / np.bincount(shelf, self.appeal)[shelf[items]]
            chance += weight * share * ((theirs == shelf[items, None]) @ _FAVOURITE_WEIGHTS)
        return chance

    def choices(self, users: Array, random: np.random.Generator) -> Array:
        """An item for each of `users`, drawn with the chances of `preference`."""
        return _choices(random, self.favourites, users, self.shelves, self.appeal)


def marketplace(
    users: int = 5_000, items: int = 2_000, interactions: int = 150_000, *, new_share: float = 0.05, seed: int = 0
) -> Marketplace:
    """Make a synthetic marketplace, with a long tail, heavy and light users, sellers, content and new items.

    Args:
        users: How many users.
        items: How many items.
        interactions: How many choices to draw. Repeats are dropped, so there are somewhat fewer rows.
        new_share: The share of the items that have no interactions yet.
        seed: Of every random choice.

    Returns:
        Its tables `interactions`, `users` and `items`.

    Example:
        >>> len(eh.marketplace(50, 40, 900).items)
        40
    """
    if min(users, items, interactions) < 1 or not 0 <= new_share < 1:
        raise InputError("A marketplace needs users, items and interactions, and a new_share under 1.")
    check_limit("rows", interactions)
    check_memory(80 * interactions + 200 * (users + items), "generating the marketplace")
    random = np.random.default_rng(seed)
    n_niches = max(1, min(items // _ITEMS_IN_A_NICHE, 400))
    on_sale = random.permutation(items) >= int(new_share * items)
    niches = random.integers(n_niches, size=items)
    appeal = random.lognormal(0, 1.3, items)
    niche_appeal = np.bincount(niches, appeal * on_sale, n_niches)
    favourites = random.choice(n_niches, (users, len(_FAVOURITE_WEIGHTS)), p=niche_appeal / niche_appeal.sum())
    activity = random.lognormal(0, 0.9, users)
    buyers = np.repeat(np.arange(users, dtype=np.int32), random.multinomial(interactions, activity / activity.sum()))
    shelves = _shelves(niches)
    bought = _choices(random, favourites, buyers, shelves, appeal * on_sale)
    log = pl.DataFrame({"user": buyers, "item": bought}).unique(maintain_order=True)
    regions = pl.Series(["north", "south", "east", "west"]).gather(random.choice(4, users, p=[0.4, 0.3, 0.2, 0.1]))
    return Marketplace(
        log.with_columns(timestamp=pl.Series(_START + random.integers(_YEAR, size=len(log)))),
        pl.DataFrame({"user": np.arange(users, dtype=np.int32), "region": regions}),
        _described(random, niches, n_niches, appeal),
        favourites,
        shelves,
        appeal,
    )


def _shelves(niches: Array) -> Array:
    return np.stack([niches, niches % len(_CATEGORIES), np.zeros_like(niches)])


def _choices(random: np.random.Generator, favourites: Array, buyers: Array, shelves: Array, appeal: Doubles) -> Array:
    wanted = favourites[buyers, random.choice(len(_FAVOURITE_WEIGHTS), len(buyers), p=_FAVOURITE_WEIGHTS)]
    breadth = random.choice(len(_SHELF_WEIGHTS), len(buyers), p=_SHELF_WEIGHTS)
    bought = np.empty(len(buyers), np.int32)
    for level, shelf in enumerate(shelves):
        rows = breadth == level
        bought[rows] = _draw(random, shelf, appeal, _shelves(wanted[rows])[level])
    return bought


def _draw(random: np.random.Generator, shelf: Array, appeal: Doubles, wanted: Array) -> Array:
    """One item from each wanted shelf, in proportion to appeal."""
    order = np.flatnonzero(appeal)
    order = order[np.argsort(shelf[order], kind="stable")]
    totals = np.bincount(shelf, appeal)
    targets = np.cumsum(totals)[wanted] - random.random(len(wanted)) * totals[wanted]
    return order[np.minimum(np.searchsorted(np.cumsum(appeal[order]), targets), len(order) - 1)]


def _described(random: np.random.Generator, niches: Array, n_niches: int, appeal: Doubles) -> pl.DataFrame:
    items = len(niches)
    n_sellers = max(2, min(items // 50, 500))
    # Large sellers stock the more appealing items, and one tag in five is wrong.
    standing = np.argsort(np.argsort(-appeal * random.lognormal(0, 1.5, items))) / items
    tagged = np.where(random.random((2, items)) < 0.8, niches, random.integers(n_niches, size=(2, items)))
    columns = {
        "item": np.arange(items, dtype=np.int32),
        "word": pl.Series(_WORDS).gather(random.integers(len(_WORDS), size=items)),
        "category": pl.Series(_CATEGORIES).gather(niches % len(_CATEGORIES)),
        "style": tagged[0],
        "line": tagged[1] // 2,
        "price": np.round(random.lognormal(2 + niches % 5 / 2, 0.5), 2),
        "seller": (standing**1.5 * n_sellers).astype(np.int32) + 1,
    }
    return pl.DataFrame(columns).select(
        "item",
        pl.format(
            "{} {} item {}", pl.col("word").str.to_titlecase(), pl.col("category").str.to_lowercase(), "item"
        ).alias("title"),
        "category",
        pl.format("style-{}|line-{}|{}", "style", "line", "word").alias("tags"),
        "price",
        pl.format("Shop {}", "seller").alias("seller"),
    )
