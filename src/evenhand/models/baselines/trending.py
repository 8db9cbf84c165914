"""What is selling now: each item's events, counted less as they age."""

from collections.abc import Sequence

from pydantic import Field
from scipy.sparse import csr_array

from evenhand.data.dataset import Dataset
from evenhand.data.pairs import column_counts
from evenhand.data.trend import best_half_life, own_half_life, recent_counts
from evenhand.models.baselines.simple import SameForEveryone
from evenhand.models.trainer import Fold
from evenhand.serving.model import Model


class Trending(SameForEveryone):
    """An item's score is its number of users (with repeats, of events), each halved for every `half_life` days since.

    Left open, the half-life is the one that best foretells the validation data, or else the latest training events.
    Without times this is `popular`.
    """

    name = "trending"
    purpose = "Ranks by recent count, the same for everyone: what is selling now."
    source = "A common baseline"

    half_life: float | None = Field(None, gt=0, description="Days after which an event counts half.")

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        if valid is not None:
            return self.learn_folds([(data, valid)])[0]
        return self._counted(data, self.half_life or own_half_life(data))

    def learn_folds(self, folds: Sequence[Fold]) -> list[Model]:
        half_life = self.half_life or best_half_life([(data, column_counts(valid)) for data, valid in folds])
        return [self._counted(data, half_life) for data, _ in folds]

    def _counted(self, data: Dataset, half_life: float | None) -> Model:
        return self.with_settings(half_life=half_life).of_counts(data, recent_counts(data, half_life))
