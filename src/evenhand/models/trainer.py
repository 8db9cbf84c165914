"""What every model's method shares: reading the tables, and taking later users and items."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, Unpack

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Floats
from evenhand.data.dataset import DataOptions, Dataset, separated
from evenhand.data.splitting.held_out import HeldOut
from evenhand.data.update import DatasetUpdate
from evenhand.io.readers.event_rule import EventRule
from evenhand.io.sources import Source
from evenhand.method import Method
from evenhand.ranking.fold_in import average_for_blank, fold_in_weights, folded_in
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.serving.model import Model

type Fold = tuple[Dataset, csr_array]
"""Training data, and the pairs that are held out from it."""
type OpenFold = tuple[Dataset, csr_array | None]
"""One that may have no held-out pair."""


class Trainer(Method):
    _example: ClassVar[str] = """

Example:
    >>> {call}.fit(split.train, items=market.items).methods
    ['{name}']
"""

    def fit(
        self,
        train: Source,
        valid: Source | None = None,
        *,
        content: Sequence[str] | None = None,
        **options: Unpack[DataOptions],
    ) -> Model:
        """Train a model.

        Args:
            train: The interactions to learn from.
            valid: Held-out interactions, on which the settings left open and the number of epochs are chosen.
            content: The columns of `items` that content models read; by default all.
            **options: The tables `users` and `items` with their columns `user_group` and `item_group` (see
                `SideTables`), and what counts as a positive (see `EventRule`). The model knows every id in the tables,
                and remembers the rule.

        Returns:
            The `Model`.

        Example:
            >>> eh.ALS(factors=8).fit(split.train, split.valid).methods
            ['als']
        """
        tables, rule = separated(options)
        data = Dataset.read(
            train,
            rule=EventRule.of(train, **rule),
            content=content,
            **tables,
        )
        if valid is None:
            return self.learn(data, None)
        held_out = HeldOut.read(data, valid)
        return self.for_validation(later=held_out.later).learn(data, held_out.of_known_users)

    def for_validation(self, *, later: bool) -> Self:
        """The method to use where the held-out data is `later` than the training data, or else from among it."""
        return self

    def learn_in_turn(self, folds: Iterable[OpenFold]) -> Iterator[Model]:
        """`learn_folds` for the windows of a log, earliest first. To take one at a time saves memory."""
        every = list(folds)
        usable = [(data, valid) for data, valid in every if valid is not None]
        if len(usable) == len(every):
            return iter(self.learn_folds(usable))
        chosen = self.learn_folds(usable)[-1].recipe.build() if usable else self
        return (chosen.learn(data, None) for data, _ in every)

    def learn_folds(self, folds: Sequence[Fold]) -> list[Model]:
        """A model for each fold, all with the same settings. Here the last fold alone chooses those left open."""
        last = self.learn(*folds[-1])
        return [*(last.recipe.build().learn(data, None) for data, _ in folds[:-1]), last]

    @abstractmethod
    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        """`fit` in codes. End with `self.with_settings(**chosen).model(...)`, so that a refit repeats the choices."""

    def model(
        self, data: Dataset, scorer: Scorer, *, state: object = None, history: Sequence[dict[str, Any]] = ()
    ) -> Model:
        if scorer.factors is not None:
            users, items = scorer.factors.vectors
            scorer = FactorScorer(average_for_blank(users, data.user_counts), items)
        return Model(data.anonymous(), (scorer,), self.recipe, state, list(history))

    def score_histories(self, model: Model, users: Dataset) -> Scorer | None:
        """The scorer of users who are known only by their histories. One with an empty history is the average user."""
        if (embeddings := model.scorer.embeddings) is None:
            return model.scorer.for_histories(users.train)
        vectors = self.user_vectors(model, users.train)
        if (users.train.indptr[1:] == users.train.indptr[:-1]).any():
            vectors = np.where(users.user_counts[:, None] == 0, embeddings.average_user, vectors)
        return embeddings.with_users(vectors)

    def user_vectors(self, model: Model, history: csr_array) -> Floats:
        """The vectors of users who are known only by their rows of `history`."""
        assert model.scorer.embeddings is not None
        return folded_in(model.fold_in, history, model.scorer.embeddings.vectors[1])

    def extend(self, model: Model, update: DatasetUpdate) -> Model:
        """Take later users, items and interactions.

        Here a vector moves by as much as its fold-in does. An item that nobody has interacted with stays at zero.
        A model without vectors is trained again.
        """
        if (scorer := model.scorer.embeddings) is None:
            return self.learn(update.after, None)
        users, items = update.carry("user", scorer.vectors[0]), update.carry("item", scorer.vectors[1])
        before, after = update.carry_pairs(model.data.train), update.after.train
        for own, others, old, new in ((users, items, before, after), (items, users, before.T.tocsr(), after.T.tocsr())):
            rows = np.flatnonzero(np.diff(new.indptr) > np.diff(old.indptr))
            if len(rows):
                weights = fold_in_weights(own, old, others)
                own[rows[np.diff(old.indptr)[rows] == 0]] = 0
                own[rows] += folded_in(weights, new[rows], others) - folded_in(weights, old[rows], others)
        users = average_for_blank(users, update.after.user_counts)
        return self.model(
            update.after, scorer.with_vectors(users, items), state=model.trainer_state, history=model.history
        )
