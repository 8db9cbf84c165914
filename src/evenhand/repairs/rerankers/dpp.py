"""Fast greedy MAP inference for a determinantal point process: each list is made of items unlike each other."""

import logging
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from evenhand.arrays import Codes, Floats
from evenhand.data.dataset import Dataset
from evenhand.errors import InputError
from evenhand.io.storage import stored
from evenhand.kernels.decorators import summing_kernel
from evenhand.limits import check_memory
from evenhand.ranking.engine import Ranked
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.repair import Repair
from evenhand.repairs.rerankers.policies import Reordering, relevance
from evenhand.repairs.rerankers.score_scales import Depth, odds, shortlist_depth

_SPANNED = 1e-5
"""A remaining variance under this is float32 rounding: the list already spans the item."""
_SVD_RANK = 32


class DPP(Repair):
    """The strength takes the paper's θ from 1 (scores alone) to 0 (diversity alone)."""

    name = "dpp"
    purpose = "Makes each list diverse with a determinantal point process (FaX in the FAiR paper)."
    source = "Chen, Zhang and Zhou, NeurIPS 2018"
    exportable = False

    depth: Depth = None
    similarity: Literal["interactions", "model"] | None = Field(
        None, description="Compare items by who chose them, or by the model's vectors. Default: the first, unless new."
    )

    def prepare(self, context: RepairContext) -> PreparedRepair:
        base, data, depth = context.model.scorer, context.data, shortlist_depth(self.depth, context.k)
        check_memory(8 * context.k * min(depth, len(data.items)), f"dpp for lists of {context.k:,}")
        if base.embeddings is not None and (self.similarity == "model" or (self.similarity is None and context.cold)):
            vectors = base.embeddings.vectors[1]
            lengths = np.linalg.norm(vectors.astype(np.float64), axis=1)
        elif self.similarity == "model":
            raise InputError("This model has no item vectors for dpp to compare. Use similarity=interactions.")
        else:
            vectors, lengths = self._leading_parts(data), np.sqrt(data.item_counts)
        if not lengths[context.request.items].any() and len(context.request.items):
            logging.getLogger("evenhand").warning("dpp knows nothing that makes these items alike, so changes no list.")
        directions = (vectors / np.where(lengths > 0, lengths, 1)[:, None]).astype(np.float32, order="C")
        return lambda strength: RepairResult(base, GreedyMap(depth, directions, 1 - odds(strength, 1)))

    def _leading_parts(self, data: Dataset) -> Floats:
        """Each item's column of users along the leading singular vectors. The rest of it is taken as its own."""
        from sklearn.utils.extmath import randomized_svd

        users = randomized_svd(data.train, min(_SVD_RANK, *data.shape), n_iter=4, random_state=self.seed)[0]
        return np.asarray(data.train.T @ users)


@stored("dpp")
@dataclass(frozen=True, eq=False)
class GreedyMap(Reordering):
    directions: Floats
    """None is longer than 1. The kernel is (1 + their dot product) / 2, with ones on its diagonal."""
    theta: float

    def pick(self, data: Dataset, shortlists: Ranked, places: Codes) -> None:
        _pick(shortlists.items, shortlists.scores, self.depth, self.directions, self.theta, places)


@summing_kernel
def _pick(items: Codes, scores: Floats, depth: int, directions: Floats, theta: float, places: Codes) -> None:
    """Incremental Cholesky. The gain θ × score + (1 − θ) × log variance is the paper's, and cannot overflow."""
    most = min(places.shape[1], depth)
    cholesky = np.empty((most, min(depth, items.shape[1])))
    for row in range(len(items)):
        quality = theta * relevance(scores[row], depth)
        size = len(quality)
        variance = np.ones(size)
        for step in range(most):
            best, best_gain = -1, -np.inf
            for place in range(size):
                if quality[place] <= best_gain:  # No variance exceeds 1, so no later item can win.
                    break
                if variance[place] > _SPANNED:
                    gain = quality[place] + (1 - theta) * np.log(variance[place])
                    if gain > best_gain:
                        best, best_gain = place, gain
            if best < 0:
                break
            places[row, step] = best
            if step + 1 == most:
                break
            picked, column = directions[items[row, best]], cholesky[step]
            for place in range(size):
                other, cosine = directions[items[row, place]], np.float32(0)
                for dimension in range(len(picked)):
                    cosine += picked[dimension] * other[dimension]
                column[place] = (1 + cosine) / 2
            for earlier in range(step):
                overlap = cholesky[earlier, best]
                for place in range(size):
                    column[place] -= overlap * cholesky[earlier, place]
            scale = 1 / np.sqrt(variance[best])
            for place in range(size):
                column[place] *= scale
                variance[place] -= column[place] ** 2
            variance[best] = 0
