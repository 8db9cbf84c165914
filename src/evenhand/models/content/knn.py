"""Score an item by how alike its content is to that of the user's items."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator
from scipy import sparse
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats, Mask
from evenhand.data.content.features import Content, Kinds, blank_rows
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import keep_pairs, no_pairs, pair_matrix, row_codes
from evenhand.data.update import DatasetUpdate
from evenhand.io.storage import stored
from evenhand.kernels.decorators import kernel
from evenhand.kernels.threads import spans
from evenhand.limits import check_limit, check_memory
from evenhand.models.content.ties import TIE_BREAK, tie_breakers, untied
from evenhand.models.trainer import Trainer
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.scorers import FactorScorer, Scorer, dot_product
from evenhand.serving.model import Model

_MOST_FACTORS = 1024
_FEW_FACTORS = 128
_USERS_PER_BLOCK = 128


class ContentKNN(Trainer):
    """score(u, i) is the sum of cosine(i, j) over the user's items j.

    Short or dense content gives a factor model. A large vocabulary stays sparse, unless `as_vectors` is set.
    """

    name = "content-knn"
    purpose = "New items by the likeness of their content to a user's history; no training."
    source = "Sedhain et al., RecSys 2014"
    export_needs = f"as_vectors=true, or content of at most {_FEW_FACTORS} terms and no neighbours"

    kinds: Kinds = None
    neighbours: int | None = Field(None, ge=1, le=10_000, description="Count only an item's nearest training items.")
    as_vectors: bool = Field(False, description="The same scores from a dimension for each term, to be exported.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.as_vectors and self.neighbours is not None:
            raise ValueError("with neighbours the score is no dot product of terms, so leave out as_vectors.")
        return self

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        return self._scoring(data, Content.fit(data, self.kinds))

    def extend(self, model: Model, update: DatasetUpdate) -> Model:
        return self._scoring(update.after, model.state(Content))

    def user_vectors(self, model: Model, history: csr_array) -> Floats:
        vectors: Floats = history @ dot_product(model.scorer).item_factors
        return vectors

    def _scoring(self, data: Dataset, content: Content) -> Model:
        features, warm = content.encode(data), data.item_counts > 0
        dense = features.shape[1] <= _MOST_FACTORS and 4 * features.nnz > np.prod(features.shape)
        if self.neighbours is None and (self.as_vectors or dense or features.shape[1] <= _FEW_FACTORS):
            check_limit("factors", features.shape[1], "content-knn with as_vectors")
            check_memory(8 * sum(data.shape) * features.shape[1], f"content-knn as vectors of {features.shape[1]:,}")
            items, blank = features.toarray(), blank_rows(features)
            items[blank] = items[warm & ~blank].mean(axis=0)
            items = untied(items, data.items, data.item_counts.astype(np.float32) @ items)
            return self.model(data, FactorScorer(data.train @ items, items), state=content)
        left = right = features
        if self.neighbours is not None:
            left, right = _identity(len(warm)), _nearest(features, warm, self.neighbours)
        stand_ins, left = _with_average(keep_pairs(_identity(len(warm)), ~blank_rows(features)), left, warm)
        history, left = _with_average(data.train @ stand_ins, left, data.user_counts > 0)
        right, transposed = _with_average(right, left.T.tocsr(), warm)
        terms = csr_array(TIE_BREAK**0.5 * tie_breakers(data.items))
        left = sparse.hstack([transposed.T, terms[np.arange(history.shape[1]) % len(warm)]], "csr")
        return self.model(
            data, ProfileScorer(history, left, sparse.hstack([right, terms], "csr"), stand_ins), state=content
        )


@stored("profile-scorer")
@dataclass(frozen=True, eq=False)
class ProfileScorer(Scorer):
    """`history @ left @ right.T`, all sparse. A user's profile, their row of `history @ left`, is made when needed."""

    history: csr_array
    left: csr_array
    right: csr_array
    stand_ins: csr_array | None = None
    """Each item's row of `left`, which for one without content is the average item's. By default its own."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.history.shape[0], self.right.shape[0]

    def for_histories(self, histories: csr_array) -> Scorer:
        stand_ins = _identity(self.shape[1]) if self.stand_ins is None else self.stand_ins
        rows = histories @ stand_ins
        rows.resize(rows.shape[0], self.left.shape[0])
        if (blank := blank_rows(rows)).any():
            rows = rows + csr_array(blank[:, None]) @ csr_array(self.history.mean(axis=0)[None])
        return replace(self, history=rows.astype(np.float32))

    def block(self, users: Codes, items: Codes) -> Floats:
        scores, right = np.empty((len(users), len(items)), np.float32), self.right[items]
        for rows in spans(len(users), _USERS_PER_BLOCK):
            scores[rows] = (right @ (self.history[users[rows]] @ self.left).T.toarray(order="C")).T
        return scores

    def pairs(self, users: Codes, items: Codes) -> Floats:
        history, left, right = (
            (part.indptr, part.indices, part.data) for part in (self.history, self.left, self.right)
        )
        return _pair_scores(history, left, right, self.left.shape[1], users, items, np.argsort(users, kind="stable"))


def _identity(size: int) -> csr_array:
    return sparse.eye_array(size, dtype=np.float32, format="csr")


def _nearest(features: csr_array, warm: Mask, count: int) -> csr_array:
    """Each item's cosines with its nearest warm items."""
    shape = len(warm), len(warm)
    request = Request.everyone(no_pairs(shape), count, np.flatnonzero(warm).astype(np.int32))
    near = top_k(ProfileScorer(_identity(len(warm)), features, features), request)
    alike = (near.items >= 0) & (near.scores != 0)
    return pair_matrix(np.nonzero(alike)[0], near.items[alike], shape, near.scores[alike])


def _with_average(first: csr_array, second: csr_array, among: Mask) -> tuple[csr_array, csr_array]:
    """The factors of `first @ second`, widened by one so that each empty row becomes the mean of the rows `among`."""
    blank = blank_rows(first)
    if not blank.any():
        return first, second
    counted = (among & ~blank)[row_codes(first)]
    mean = np.bincount(first.indices[counted], first.data[counted], first.shape[1]) / max((among & ~blank).sum(), 1)
    return (
        sparse.hstack([first, csr_array(blank[:, None])], format="csr", dtype=np.float32),
        sparse.vstack([second, csr_array((mean @ second)[None])], format="csr", dtype=np.float32),
    )


_Sparse = tuple[Array, Array, Array]


@kernel
def _pair_scores(
    history: _Sparse, left: _Sparse, right: _Sparse, width: int, users: Codes, items: Codes, order: Array
) -> Floats:
    scores, profile, current = np.empty(len(users), np.float32), np.zeros(width), -1
    for pair in order:
        if users[pair] != current:
            current = users[pair]
            profile[:] = 0
            for seen in range(history[0][current], history[0][current + 1]):
                item = history[1][seen]
                for term in range(left[0][item], left[0][item + 1]):
                    profile[left[1][term]] += history[2][seen] * left[2][term]
        total = 0.0
        for term in range(right[0][items[pair]], right[0][items[pair] + 1]):
            total += profile[right[1][term]] * right[2][term]
        scores[pair] = total
    return scores
