"""Another system's factors or scores, as a model."""

import logging
from typing import Any, ClassVar, Unpack

import numpy as np
import polars as pl
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Array, Floats
from evenhand.data.dataset import DataOptions, Dataset, separated
from evenhand.data.ids import Ids
from evenhand.data.pairs import code_pairs
from evenhand.data.update import DatasetUpdate
from evenhand.errors import InputError
from evenhand.io.readers.event_rule import EventRule
from evenhand.io.readers.factors import Factors, is_bare
from evenhand.io.readers.logs import read_log
from evenhand.io.readers.tables import read_factors, read_scores
from evenhand.io.sources import Side, Source
from evenhand.models.factor_fit import require_fit
from evenhand.models.trainer import Trainer
from evenhand.ranking.fold_in import fold_in_weights, folded_in
from evenhand.ranking.scorers import FactorScorer, Scorer, TableScorer, dot_product
from evenhand.serving.model import Model

_log = logging.getLogger("evenhand")


class Imported(Trainer):
    name = "import"
    purpose = "Factors or scores from another system."
    source = "The caller"

    _example: ClassVar[str] = ""

    biases: tuple[Side, ...] = Field(
        (), description="The sides that came with a bias, for which the factors are wider."
    )

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        raise InputError("An imported model cannot be trained again here. Import its new factors or scores.")

    def extend(self, model: Model, update: DatasetUpdate) -> Model:
        if model.scorer.table is not None:
            if update.vectors:
                raise InputError("This model was imported as scores, so it cannot take factors.")
            return self.model(update.after, TableScorer(update.carry_pairs(model.scorer.table)))
        scorer = dot_product(super().extend(model, update).scorer)
        for side, given in update.vectors.items():
            if (given.bias is not None) != (side in self.biases):
                raise InputError(f"Give the later {side}s a bias if, and only if, the imported ones had one.")
            ids, vectors = given.ids, given.widened(side) if self.biases else given.vectors
            factors = scorer.vectors[side == "item"]
            if vectors.shape[1] != factors.shape[1]:
                raise InputError(
                    f"The {side} factors have {vectors.shape[1]} dimensions; the model, {factors.shape[1]}."
                )
            factors[(update.after.items if side == "item" else update.after.users).codes(ids)] = vectors
        return self.model(update.after, FactorScorer(*scorer.vectors))


def import_model(
    *,
    train: Source,
    user_factors: Any = None,
    item_factors: Any = None,
    scores: Source | None = None,
    check_fit: bool = True,
    **options: Unpack[DataOptions],
) -> Model:
    """Make a model of another system's factors or scores.

    Args:
        train: The interactions that it was trained on.
        user_factors: A table of `user, factors`, or an array. A `bias` column is added to the score. A user who has no
            factors gets some from their history.
        item_factors: The same of items. One that has none scores 0.
        scores: In place of factors, a table of `user, item, score`. Only those pairs are ever ranked.
        check_fit: Refuse factors that do not fit the training pairs, as when their rows are in another order.
        **options: The tables `users` and `items` with their columns `user_group` and `item_group` (see `SideTables`),
            and what counts as a positive (see `EventRule`).

    Returns:
        The `Model`.

    Example:
        >>> eh.import_model(train=split.train, scores=model.recommend(k=20)).methods
        ['import']
    """
    tables, rule = separated(options)
    if (scores is None) == (user_factors is None) or (user_factors is None) != (item_factors is None):
        raise InputError("Give either both `user_factors` and `item_factors`, or `scores`.")
    log, biases = read_log(train, EventRule.of(train, **rule), "the training data"), tuple[Side, ...]()
    if scores is None:
        sides: dict[Side, Factors] = {
            "user": read_factors(user_factors, "user"),
            "item": read_factors(item_factors, "item"),
        }
        biases = tuple(side for side, given in sides.items() if given.bias is not None)
        user_ids, item_ids = (given.ids for given in sides.values())
        user_vectors, item_vectors = (given.widened(side) if biases else given.vectors for side, given in sides.items())
    else:
        table = read_scores(scores, real_items=[log.positives["item"]])
        user_ids, item_ids = table["user"], table["item"]
    data = Dataset.read(
        log,
        more_users=[user_ids],
        more_items=[item_ids],
        **tables,
    )
    _check_overlap(data, user_ids, item_ids, "the factors" if scores is None else "the scores")
    scorer: Scorer
    if scores is None:
        if is_bare(user_factors, "user"):
            _check_numbering("user", data.users, data.user_counts, user_ids)
        if is_bare(item_factors, "item"):
            _check_numbering("item", data.items, data.item_counts, item_ids)
        scorer = FactorScorer(_placed(data.users, user_ids, user_vectors), _placed(data.items, item_ids, item_vectors))
        if check_fit:
            require_fit(scorer, data, *(np.asarray(side.any(axis=1)) for side in scorer.vectors))
        _fill_gaps(scorer, data, user_ids, item_ids)
    else:
        scorer = TableScorer(code_pairs(table, data.users, data.items, "score"))
    return Model(data.anonymous(), (scorer,), Imported(biases=biases).recipe)


def _check_overlap(data: Dataset, user_ids: pl.Series, item_ids: pl.Series, what: str) -> None:
    """New items alone, or other users alone, are fine; neither side matching is a mistake."""
    users, items = (
        Ids(ids.take(np.flatnonzero(counts)))
        for ids, counts in ((data.users, data.user_counts), (data.items, data.item_counts))
    )
    if not (items.codes(item_ids) >= 0).any():
        users.require_overlap(user_ids, what, "the training data")
        _log.warning(f"No item of {what} is in the training data, so all of them count as new.")
    elif not (users.codes(user_ids) >= 0).any():
        _log.warning(f"No user of {what} is in the training data, so nothing counts as seen by them.")


def _check_numbering(side: str, ids: Ids, counts: Array, rows: pl.Series) -> None:
    """Refuse an array whose rows look like the training ids in their order, or from 1, and not like ids from 0."""
    without_row, trained = counts > 0, np.count_nonzero(counts)
    has_zero = without_row[(codes := ids.codes(rows))[0]]
    without_row[codes] = False
    if without_row.any() and (trained == len(rows) or (trained < len(rows) and not has_zero)):
        raise InputError(
            f"The {side} factors are an array, so their rows would be the {side}s 0 to {len(rows) - 1}; but the "
            f"training data has {trained:,} {side}s, among them {ids.take(np.flatnonzero(without_row))[0]!r}. "
            f"Say which row is whose: give a table with the columns {side} and factors."
        )


def _placed(ids: Ids, given: pl.Series, vectors: Floats) -> Floats:
    placed = np.zeros((len(ids), vectors.shape[1]), np.float32)
    placed[ids.codes(given)] = vectors
    return placed


def _fill_gaps(scorer: FactorScorer, data: Dataset, user_ids: pl.Series, item_ids: pl.Series) -> None:
    users, items = scorer.vectors
    if len(item_ids) < len(items):
        _log.warning(f"{len(items) - len(item_ids):,} of {len(items):,} items have no factors; they score 0.")
    given = data.users.codes(user_ids)
    missing = np.setdiff1d(np.arange(len(users)), given)
    if len(missing):
        _log.warning(
            f"{len(missing):,} of {len(users):,} users have no factors; they get some from their history, "
            "or the average user's."
        )
        users[missing] = folded_in(fold_in_weights(users, data.train, items), data.train[missing], items)
        users[missing[~users[missing].any(axis=1)]] = users[given].mean(axis=0)
