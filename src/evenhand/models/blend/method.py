"""The settings of `blend`, and how it is trained on labels that it sets aside."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self, cast

import numpy as np
from pydantic import Field, ValidationError
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Floats, Mask, evenly_spaced
from evenhand.data.content.features import Content, Encoder, Kinds
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import no_pairs, pair_matrix, positions, row_codes
from evenhand.data.update import DatasetUpdate
from evenhand.errors import InputError
from evenhand.evaluation.evaluator import Evaluator
from evenhand.io.storage import stored
from evenhand.kernels.threads import in_parallel, spans
from evenhand.models.blend.features import Features
from evenhand.models.blend.network import FEWEST_HITS, Network
from evenhand.models.blend.new_items import NewItemScorer, Odds
from evenhand.models.blend.other_model import OtherModel
from evenhand.models.blend.scorer import BlendScorer
from evenhand.models.blend.signals import Signals
from evenhand.models.factorization.als import ALS
from evenhand.models.trainer import OpenFold, Trainer
from evenhand.ranking.scorers import Scorer, dot_product
from evenhand.serving.model import Model, load

_HALF_LIVES = 1 / 4, 1 / 16, 1 / 64
"""Of the log's length."""
_ALS_HALF_LIFE = 1 / 8
_BASE_WEIGHTS = 0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0
_NEW_ITEM_RATES = 1.0, 1 / 4, 1 / 16, 1 / 256
_USUAL_CANDIDATES = 200
_LABELLED_USERS, _MISSES = 20_000, 400_000
"""The most that the network learns from."""
_ENOUGH_LABELS, _MOST_FOLDS = 50_000, 4
_USERS_AT_ONCE = 256


@stored("blend-state")
@dataclass(frozen=True, eq=False)
class BlendState:
    als: Model
    content: Content | None
    odds: Odds | None = None
    """Fitted when there is first a new item."""


class _Learned(NamedTuple):
    network: Network | None = None
    odds: Odds | None = None


class Blend(Trainer):
    """It sets aside some training events as labels, fits its scorers on the rest, and learns from their values which
    candidates were hits. Then it fits the scorers on all events. No validation pair is a label."""

    name = "blend"
    purpose = "Factors, neighbours, trend, repeats and content, joined into a chance of a hit. The default."
    source = "evenhand"
    exportable = False

    labels: Literal["latest", "random"] | None = Field(
        None, description="Which events to set aside. If open: the latest, unless the split is random or has no times."
    )
    label_share: float = Field(0.1, gt=0, le=0.5, description="The share of the training events that is set aside.")
    base: Path | None = Field(None, description="A stored model, whose scores are one more input.")
    base_weight: float | None = Field(
        None, ge=0, le=100, description="In log odds. If open: chosen on validation data."
    )
    new_item_rate: float | None = Field(
        None,
        gt=0,
        le=1,
        description="How an unsold item sells beside a like older one: 1, or chosen on validation data.",
    )
    kinds: Kinds = None
    encoder: Encoder = None

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        of_als = {
            each["loc"][0] for each in error.errors() if each["type"] == "extra_forbidden"
        } & ALS.model_fields.keys()
        return super()._explain(error) + " For factors that a vector index can serve, use `model='als'`." * bool(of_als)

    def for_validation(self, *, later: bool) -> Self:
        return self if self.labels else self.with_settings(labels="latest" if later else "random")

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        return self._learned(data, valid, _Learned())

    def learn_in_turn(self, folds: Iterable[OpenFold]) -> Iterator[Model]:
        """The earliest window chooses the settings and trains the networks, which the later ones keep."""
        if self.base is not None:  # Only the last window holds pairs that the base model has not seen.
            return super().learn_in_turn(folds)
        method, learned = self, _Learned()

        def next_model(fold: OpenFold) -> Model:
            nonlocal method, learned
            model = method._learned(*fold, learned)
            method = model.recipe.build()
            learned = _Learned(cast(BlendScorer, model.scorer).network, model.state(BlendState).odds)
            return model

        return map(next_model, folds)

    def _learned(self, data: Dataset, valid: csr_array | None, earlier: _Learned) -> Model:
        method = self.with_settings(labels=(self.labels or "latest") if data.events.days else "random")
        days = data.events.days if method.labels == "latest" else 0
        half_lives = (None, *(float(f"{share * days:.3g}") for share in _HALF_LIVES if days))
        als, content = ALS(half_life=_ALS_HALF_LIFE * days or None, seed=self.seed), self._content(data)
        base, encoded = (
            None if self.base is None else OtherModel.of(load(self.base), data, valid),
            _encoded(content, data),
        )

        def features_of(some: Dataset) -> Features:
            return _features(some, Signals.fit(some, half_lives, encoded), als.learn(some, None))

        network = earlier.network or method._network(data, features_of)
        state, new = self._with_new_items(BlendState(als.learn(data, None), content, earlier.odds), encoded)
        scorer = BlendScorer(_features(data, Signals.fit(data, half_lives, encoded), state.als), network, base, new=new)
        if base is not None:
            weight = self.base_weight
            if weight is None:  # The base was trained on the labels, so only validation data can tell its worth.
                weight = _best({each: replace(scorer, base_weight=each) for each in _BASE_WEIGHTS}, data, valid)
            method, scorer = method.with_settings(base_weight=weight), replace(scorer, base_weight=weight)
        if new is not None and self.new_item_rate is None:  # An unsold item may be new, or may be dead stock.
            options = {
                each: replace(scorer, new=replace(new, rates=self._rates(data, each))) for each in _NEW_ITEM_RATES
            }
            rate = _best(options, data, valid)
            method, scorer = method.with_settings(new_item_rate=rate), options[rate]
        return method.model(data, scorer, state=state)

    def extend(self, model: Model, update: DatasetUpdate) -> Model:
        """The neighbours are fitted again and the factors updated. The network stays as it is."""
        if update.after.rule.repeats != model.data.rule.repeats:  # Its inputs are then others.
            return self.learn(update.after, None)
        scorer, state, data = cast(BlendScorer, model.scorer), model.state(BlendState), update.after
        als, content = (
            state.als.trainer.build().extend(state.als, update),
            state.content and state.content.knowing(data),
        )
        encoded = _encoded(content, data)
        state, new = self._with_new_items(BlendState(als, content, state.odds), encoded)
        features = _features(data, Signals.fit(data, scorer.features.signals.half_lives, encoded), als)
        base = scorer.base and scorer.base.moved(update)
        return self.model(data, replace(scorer, features=features, base=base, new=new), state=state)

    def score_histories(self, model: Model, users: Dataset) -> Scorer | None:
        """Without the `base` model, which does not know these users."""
        scorer, als = cast(BlendScorer, model.scorer), model.state(BlendState).als
        factors, signals = dot_product(als.trainer.build().score_histories(als, users)), scorer.features.signals
        features = Features(signals, factors, users.train, signals.amounts(users), users.blocked)
        new = scorer.new and scorer.new.with_users(factors.user_factors, users.train)
        return BlendScorer(features, scorer.network, new=new)

    def _content(self, data: Dataset) -> Content | None:
        """That of the columns named, or else whatever the items table has."""
        try:
            return Content.fit(data, self.kinds, details=True, encoder=self.encoder)
        except InputError:
            if data.content or self.kinds or self.encoder:
                raise
            return None

    def _with_new_items(self, state: BlendState, content: csr_array) -> tuple[BlendState, NewItemScorer | None]:
        data = state.als.data
        if not data.on_trial.any():
            return state, None
        odds = state.odds or Odds.fit(data, content, state.als.trainer.build())
        factors, rates = dot_product(state.als.scorer), self._rates(data, self.new_item_rate or 1)
        return replace(state, odds=odds), NewItemScorer.of(data, content, factors, odds, rates)

    def _rates(self, data: Dataset, of_unsold_items: float) -> Floats:
        """What never sold says nothing of an item that arrives later."""
        rates = self.label_share / (1 - self.label_share) * np.where(data.arrivals, 1, of_unsold_items)
        return rates.astype(np.float32)

    def _set_aside(self, data: Dataset, fold: int) -> tuple[Dataset, csr_array]:
        """The data that is left, and the labels."""
        events = data.events
        if self.labels == "latest" and events.times is not None:
            aside = events.times > np.quantile(events.times, 1 - self.label_share, method="lower")
        else:
            draws = np.random.default_rng(self.seed).random(len(events.items))
            if not data.rule.repeats:  # All the events of a pair go together.
                draws = draws[positions(data.train, events.users, events.items)]
            aside = draws // self.label_share == fold
        earlier = replace(data, events=events.only(~aside if not aside.all() else aside))
        return earlier, pair_matrix(events.users[aside], events.items[aside], data.shape)

    def _network(self, data: Dataset, features_of: Callable[[Dataset], Features]) -> Network:
        """A small log gives too few labels at once, so there other random events are set aside in turn."""
        wanted = _ENOUGH_LABELS // (self.label_share * data.train.nnz)
        folds = 1 if self.labels == "latest" else int(np.clip(wanted, 1, min(_MOST_FOLDS, 1 / self.label_share)))
        examples, share = [], 0.0
        for fold in range(folds):
            earlier, labels = self._set_aside(data, fold)
            usable = earlier.user_counts > 0
            if self.labels == "latest":  # Users come and go, and only those who come back are shown a list.
                usable &= np.diff(labels.indptr) > 0
            users = np.flatnonzero(usable)[evenly_spaced(int(usable.sum()), _LABELLED_USERS)].astype(np.int32)
            share = share or min(1, _MISSES / max(_USUAL_CANDIDATES * folds * len(users), 1))
            examples += self._examples(features := features_of(earlier), users, labels, share)
        if sum(hits.sum() for _, hits in examples) < FEWEST_HITS:
            return Network.summing(features.plain_weights)
        values, hits = map(np.concatenate, zip(*examples, strict=True))
        return Network.fit(values, hits, share, self.seed)

    def _examples(self, features: Features, users: Codes, labels: csr_array, share: float) -> list[tuple[Floats, Mask]]:
        """The features of the candidates that are hits, and of that share of the others; and which are hits."""

        def examples(part: slice) -> tuple[Floats, Mask]:
            pairs, values = features.of_candidates(users[part])
            hits = positions(labels, users[part][row_codes(pairs)], pairs.indices) >= 0
            kept = hits | (np.random.default_rng([self.seed, part.start]).random(len(hits)) < share)
            return values[kept], hits[kept]

        return in_parallel(examples, spans(len(users), _USERS_AT_ONCE), "Labelling candidates")


def _features(users: Dataset, signals: Signals, als: Model) -> Features:
    return Features(signals, dot_product(als.scorer), users.train, signals.amounts(users), users.blocked)


def _best(scorers: dict[float, BlendScorer], data: Dataset, valid: csr_array | None) -> float:
    """The setting whose scorer is best on validation data, or 1 without."""
    if valid is None:
        return 1.0
    evaluator = Evaluator.of(data, valid)
    return max(scorers, key=lambda setting: evaluator.ndcg(scorers[setting], most_users=5_000))


def _encoded(content: Content | None, data: Dataset) -> csr_array:
    return no_pairs((len(data.items), 0)) if content is None else content.encode(data)
