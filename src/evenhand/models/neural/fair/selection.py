"""The choice of an epoch on validation data."""

from dataclasses import replace
from math import hypot

import numpy as np
from scipy.sparse import csr_array

from evenhand.data.dataset import Dataset
from evenhand.data.pairs import keep_pairs, row_codes
from evenhand.evaluation.evaluator import Evaluator
from evenhand.models.neural.fair.protocol import sampled_grader, sampled_metrics
from evenhand.models.neural.fair.settings import FAiRSettings
from evenhand.ranking.engine import Ranked, top_k
from evenhand.ranking.scorers import Scorer

_MOST_USERS = 5000
_AUTHORS_SUM = ("pooled_ugf_precision", "pooled_ugf_recall", "rsp", "reo")


class Selection:
    """Measures a scorer on the paper's protocol and, unless only that counts, on the whole catalogue."""

    def __init__(self, settings: FAiRSettings, data: Dataset, valid: csr_array, pretrained: Scorer) -> None:
        self._rule = settings.selection
        self._users = np.arange(len(data.users), dtype=np.int32)
        graded = np.flatnonzero(np.diff(valid.indptr)).astype(np.int32)
        if len(graded) > _MOST_USERS:
            self._users = np.sort(np.random.default_rng(settings.seed).choice(graded, _MOST_USERS, replace=False))
        chosen = np.isin(np.arange(len(data.users)), self._users)

        def theirs(pairs: csr_array) -> csr_array:
            return keep_pairs(pairs, chosen[row_codes(pairs)])

        self._whole = Evaluator.of(data, theirs(valid))
        candidates = sampled_grader(data, valid, data.train, settings.seed).shard.candidates
        self._sampled = Evaluator.of(data, theirs(valid), candidates=theirs(candidates))
        self._first_ndcg = self._whole.ndcg(pretrained)

    def __call__(self, scorer: Scorer) -> dict[str, float | None]:
        """The metrics, and the `merit` that the kept epoch has most of. An undefined gap counts as none."""
        sampled = sampled_metrics(self._sampled, self._lists(scorer, self._sampled))
        row = {f"sampled_{name}": value for name, value in sampled.items()}
        if self._rule == "fairness":
            return row | {"merit": -sum(sampled[name] or 0 for name in _AUTHORS_SUM)}
        whole = self._whole.values(self._lists(scorer, self._whole))
        row |= {name: whole[name] for name in ("ndcg", "ugf_ndcg", "reo", "head_share")}
        merit = (whole["ndcg"] or 0) / (self._first_ndcg or 1)
        if self._rule == "balanced":
            merit -= 3 * hypot(sampled["rsp"] or 0, sampled["reo"] or 0)
            merit -= (whole["reo"] or 0) ** 2 / 2 + (whole["ugf_ndcg"] or 0)
        return row | {"merit": merit}

    def _lists(self, scorer: Scorer, evaluator: Evaluator) -> Ranked:
        return top_k(scorer, replace(evaluator.request, users=self._users))
