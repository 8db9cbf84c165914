"""One split of one data set: trains any method on it, and grades the model in every way that a table needs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.dataset import Dataset
from evenhand.data.groups import Groups, most_popular
from evenhand.data.pairs import pair_matrix, union
from evenhand.data.splitting.held_out import HeldOut
from evenhand.data.splitting.splits import split
from evenhand.evaluation.evaluator import Evaluator, reference_lists
from evenhand.evaluation.metrics import measure_groups
from evenhand.experiments.reproductions.fair.corpora import Corpus
from evenhand.models.factorization.als import ALS
from evenhand.models.neural.fair import FAiR
from evenhand.models.neural.fair.protocol import sampled_grader, sampled_metrics
from evenhand.models.trainer import Trainer
from evenhand.ranking.engine import Ranked
from evenhand.repairs.context import RepairContext
from evenhand.repairs.repair import Repair
from evenhand.serving.model import Model

Vectors = tuple[Floats, Floats]
_PRETRAINING = {"pretrained", "pretraining", "factors", "als_regularization", "als_alpha", "batch_size"}


@dataclass(frozen=True, eq=False)
class Experiment:
    data: Dataset
    valid: csr_array
    sampled: Evaluator
    """Of the test data, on the paper's protocol."""
    whole: Evaluator
    """Of the test data, on the whole catalogue less training and validation items."""
    seed: int
    _pretrained: dict[str, Vectors] = field(default_factory=dict)
    _models: dict[str, Model] = field(default_factory=dict)

    @classmethod
    def of(cls, corpus: Corpus, pairs: pl.DataFrame, users: pl.DataFrame | None, seed: int) -> Self:
        parts = split(pairs.drop("timestamp", strict=False), "random", seed=seed)
        data = Dataset.read(
            parts.train,
            users=users,
            user_group=corpus.user_group,
            more_users=[pairs["user"]],
            more_items=[pairs["item"]],
        )
        valid, test = (data.known_pairs(part, "the held-out pairs") for part in (parts.valid, parts.test))
        seen = union(data.train, valid)
        if corpus.user_to_user:
            themselves = data.items.codes(data.users.labels)
            seen = union(seen, pair_matrix(np.arange(len(themselves)), themselves, data.shape))
        # Another seed than the validation candidates', or the two would hold the same negatives.
        return cls(
            data, valid, sampled_grader(data, test, seen, seed + 2**20), Evaluator.of(data, test, seen=seen), seed
        )

    def inputs(self, method: FAiR) -> Vectors:
        """FAiR's pre-trained embeddings, which its variants share."""
        method = method.suited_to(self.data)
        key = method.model_dump_json(include=_PRETRAINING)
        if key not in self._pretrained:
            self._pretrained[key] = method.pretrain(self.data, self.valid)[1]
        return self._pretrained[key]

    def train(self, method: Trainer | Repair, *, keep: bool = False, choose_epoch: bool = True) -> Model:
        """A repair is of ALS. With `keep`, the same method is not trained a second time."""
        if (key := repr((method, choose_epoch))) in self._models:
            return self._models[key]
        if isinstance(method, FAiR):
            valid = self.valid if choose_epoch else None
            model = method.suited_to(self.data).learn_filters(self.data, valid, self.inputs(method))
        elif isinstance(method, Repair):
            model = method.learn(RepairContext(self.train(ALS(seed=self.seed), keep=True)), HeldOut(self.valid))
        else:
            model = method.learn(self.data, self.valid)
        if keep:
            self._models[key] = model
        return model

    def grade(self, model: Model | None) -> dict[str, Any]:
        """None is the perfect ranker."""
        sampled, whole = (
            reference_lists("optimal", evaluator.shard, evaluator.catalogue)
            if model is None
            else model.rank(evaluator.request)
            for evaluator in (self.sampled, self.whole)
        )
        sampled_thirds, whole_thirds = (
            _regrouped(evaluator, *self._thirds) for evaluator in (self.sampled, self.whole)
        )
        return {
            "main": _metrics(self.sampled, self.whole, sampled, whole),
            "regrouped": _metrics(sampled_thirds, whole_thirds, sampled, whole),
            "top_one": self._top_one(self.sampled, sampled, "") | self._top_one(self.whole, whole, "whole_"),
            "history": [] if model is None else model.history,
        }

    @cached_property
    def _thirds(self) -> tuple[Groups, Groups]:
        """The top 5% by training count, the next 35% and the other 60%."""

        def bands(counts: Array) -> Groups:
            labels = 2 - most_popular(counts, 0.4).astype(np.int32) - most_popular(counts, 0.05)
            return Groups.of_labels(labels, ("top", "middle", "rest"))

        return bands(self.data.user_counts), bands(self.data.item_counts)

    def _top_one(self, evaluator: Evaluator, lists: Ranked | Codes, prefix: str) -> dict[str, float | None]:
        """The case study's measures of each list's first item, for active users and the rest."""
        evaluator = _regrouped(evaluator, Groups.by_popularity(self.data.user_counts, "user"), self.data.item_groups)
        evaluator = replace(evaluator, catalogue=replace(evaluator.catalogue, k=1))
        users, items = measure_groups(evaluator.sums(lists), evaluator.catalogue)
        values = {f"head_{name}": items[name][0, 0] for name in ("slot_share", "hit_share")}
        for place, group in enumerate(("active", "rest")):
            values |= {f"{group}_{name}": users[name][0, place] for name in ("precision", "recall")}
        return {prefix + name: None if np.isnan(value) else float(value) for name, value in values.items()}


def _regrouped(evaluator: Evaluator, users: Groups, items: Groups) -> Evaluator:
    return replace(
        evaluator, shard=replace(evaluator.shard, groups=users), catalogue=replace(evaluator.catalogue, groups=items)
    )


def _metrics(
    sampled: Evaluator, whole: Evaluator, of_sampled: Ranked | Codes, of_whole: Ranked | Codes
) -> dict[str, Any]:
    values = whole.values(of_whole)
    names = ("ndcg", "ugf_ndcg", "rsp", "reo", "head_share", "gini")
    return sampled_metrics(sampled, of_sampled) | {f"whole_{name}": values[name] for name in names}
