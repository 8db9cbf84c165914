"""A new scorer and a new stage each take one file and one line of the registry. Here both are in this file."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.sparse import csr_array

import evenhand as eh
from evenhand import registry
from evenhand.data.pairs import positions
from evenhand.io.storage import stored
from evenhand.models.trainer import Trainer
from evenhand.ranking.scorers import Scorer
from evenhand.repairs.context import RepairResult
from evenhand.repairs.repair import Repair
from evenhand.serving.stages import Stage


@stored("next-item")
@dataclass(frozen=True, eq=False)
class NextItemScorer(Scorer):
    """1 for an item that follows one of the user's own, and else 0."""

    histories: csr_array

    @property
    def shape(self):
        return self.histories.shape

    def pairs(self, users, items):
        return (positions(self.histories, users, items - 1) >= 0).astype(np.float32)

    def for_histories(self, histories):
        return NextItemScorer(histories)


class NextItem(Trainer):
    name: ClassVar[str] = "next-item"
    purpose: ClassVar[str] = "Lists what follows a user's items."
    source: ClassVar[str] = "A test"

    def learn(self, data, valid):
        return self.model(data, NextItemScorer(data.train))


@stored("odd-bonus")
@dataclass(frozen=True, eq=False)
class OddBonusStage(Stage):
    bonus: float

    def rescore(self, scores, users, items):
        return scores + np.float32(self.bonus) * (items % 2 == 1)


class OddBonus(Repair):
    name: ClassVar[str] = "odd-bonus"
    purpose: ClassVar[str] = "Lifts every other item."
    source: ClassVar[str] = "A test"

    def prepare(self, context):
        return lambda strength: RepairResult.of(OddBonusStage(strength), context)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setitem(registry.MODELS, "next-item", f"{__name__}:NextItem")
    monkeypatch.setitem(registry.REPAIRS, "odd-bonus", f"{__name__}:OddBonus")
    log = pl.DataFrame({"user": [0, 0, 1], "item": [1, 4, 6]})
    once = OddBonus(strength=0.25).fit(NextItem().fit(log, items=pl.DataFrame({"item": range(10)})))
    return OddBonus(strength=0.125).fit(once)


def best(lists):
    return lists.select("item", "score").rows()


def test_they_serve_known_users_unknown_ones_and_given_scores(model):
    assert best(model.recommend(0, 3)) == [(5, 1.375), (2, 1), (3, 0.375)]
    assert best(model.recommend("new", 2, history=[3, 8])) == [(9, 1.375), (4, 1)]
    assert best(model.rerank({"user": [1, 1], "item": [2, 3], "score": [0.5, 0.25]})) == [(3, 0.625), (2, 0.5)]
    assert model.recommend("nobody", 3)["fallback"].all()


def test_they_take_an_update(model):
    updated = eh.update(model, interactions=pl.DataFrame({"user": [7], "item": [2]}))
    assert best(updated.recommend(7, 2)) == [(3, 1.375), (1, 0.375)]


def test_they_are_saved_and_loaded(model, tmp_path):
    model.save(tmp_path / "model")
    assert_frame_equal(eh.load(tmp_path / "model").recommend(), model.recommend())


def test_content_neighbours_serve_an_unknown_user_as_they_serve_a_known_one(market, parts):
    model = eh.ContentKNN(neighbours=20).fit(parts.train, items=market.items, content=["category", "tags"])
    user = parts.train["user"][0]
    history = parts.train.filter(user=user)["item"].to_list()
    assert best(model.recommend("new", history=history)) == best(model.recommend(user))
