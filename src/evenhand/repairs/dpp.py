"""Fast greedy MAP inference for a determinantal point process: each list is made of items unlike each other."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evenhand.arrays import Codes, Floats, summing_kernel
from evenhand.data.dataset import Dataset
from evenhand.ranking.engine import Ranked
from evenhand.ranking.scorers import Embeddings
from evenhand.repairs.listwise.policies import Reordering, relevance
from evenhand.repairs.listwise.scale import Depth, odds, shortlist_depth
from evenhand.repairs.repair import Repair
from evenhand.repairs.scene import Dial, Outcome, Scene
from evenhand.storage import stored

_SPANNED = 1e-5
"""A remaining variance under this is float32 rounding: the list already spans the item."""
_SVD_RANK = 32


class DPP(Repair):
    """The strength takes the paper's θ from 1 (scores alone) to 0 (diversity alone)."""

    name: ClassVar[str] = "dpp"
    purpose: ClassVar[str] = "Makes each list diverse with a determinantal point process (FaX in the FAiR paper)."
    source: ClassVar[str] = "Chen, Zhang and Zhou, NeurIPS 2018"
    exportable: ClassVar[bool] = False

    depth: Depth = None
    similarity: Literal["model", "interactions"] = Field(
        "model", description="Compare items by the model's vectors (where it has any) or by who chose them."
    )

    def dial(self, scene: Scene) -> Dial:
        base, depth = scene.model.scorer, shortlist_depth(self.depth, scene.k)
        vectors = base.vectors[1] if self.similarity == "model" and isinstance(base, Embeddings) else None
        if vectors is None or vectors.shape[1] < 2:
            vectors = self._from_interactions(scene.data)
        lengths = np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
        directions = (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)
        return lambda strength: Outcome(base, GreedyMap(depth, directions, 1 - odds(strength, 1)))

    def _from_interactions(self, data: Dataset) -> Floats:
        from sklearn.utils.extmath import randomized_svd

        users = randomized_svd(data.train, min(_SVD_RANK, *data.shape), n_iter=4, random_state=self.seed)[0]
        return np.asarray(data.train.T @ users)


@stored("dpp")
@dataclass(frozen=True, eq=False)
class GreedyMap(Reordering):
    directions: Floats
    """A unit vector for each item, or zeros. The kernel is (1 + cosine) / 2, with ones on its diagonal."""
    theta: float

    def pick(self, data: Dataset, shortlists: Ranked, places: Codes) -> None:
        _pick(shortlists.items, shortlists.scores, self.depth, self.directions, self.theta, places)


@summing_kernel
def _pick(items: Codes, scores: Floats, depth: int, directions: Floats, theta: float, places: Codes) -> None:
    """Incremental Cholesky. The gain θ × score + (1 − θ) × log variance is the paper's, and cannot overflow."""
    most = min(places.shape[1], depth, directions.shape[1] + 1)  # The kernel's rank allows no more picks.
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
