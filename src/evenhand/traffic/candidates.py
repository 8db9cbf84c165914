"""A model's candidates for a pacer: its best items, and the best of the groups that have a price."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evenhand.arrays import Doubles
from evenhand.serving.model import Model

_FEWEST = 64


class Candidates(NamedTuple):
    items: list[Any]
    scores: Doubles
    n_own: int
    """The first so many are the model's own best, whose scores give the prices their unit."""


def recommended(
    model: Model, user: Any, k: int, history: Sequence[Any], exclude: Sequence[Any], more: list[Any]
) -> Candidates:
    """`more` are items that may be added. Their scores are kept under the others', and within as far again."""
    request: dict[str, Any] = {"history": list(history) or None, "exclude": list(exclude) or None}
    own = model.recommend(user, _depth(4 * k), **request)
    items, scores = own["item"].to_list(), own["score"].to_numpy().astype(np.float64)
    listed = set(items)
    if not items or not (more := [item for item in more if item not in listed]):
        return Candidates(items, scores, len(items))
    added = model.recommend(user, _depth(k), candidates=more, **request)
    theirs = added["score"].to_numpy().clip(2 * scores[-1] - scores[0], scores[-1])
    return Candidates(items + added["item"].to_list(), np.append(scores, theirs), len(items))


def repaired(model: Model, user: Any, items: list[Any], scores: Doubles) -> Candidates:
    """The model's repair reorders the items that it knows, among their own scores, and drops those that it never lists.

    So an item that is newer than the model keeps its place.
    """
    known = model.data.items.codes_of_list(items) >= 0
    if not model.repairs or not known.any():
        return Candidates(items, scores, len(items))
    places = {str(items[place]): place for place in np.flatnonzero(known)}
    table = {"user": [user] * len(places), "item": list(places), "score": scores[known]}
    order = np.array([places[str(item)] for item in model.rerank(table, _depth(len(places)))["item"]], np.int64)
    kept, scores = np.append(order, np.flatnonzero(~known)), np.append(np.sort(scores[order])[::-1], scores[~known])
    return Candidates([items[place] for place in kept], scores, len(kept))


def _depth(count: int) -> int:
    """A power of two, since a model works out its prices once for each length of list."""
    return max(_FEWEST, 1 << (count - 1).bit_length())
