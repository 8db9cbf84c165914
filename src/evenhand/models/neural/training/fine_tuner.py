"""Methods that start from BPR's factors and train on towards fairness."""

import math
from typing import ClassVar, Literal

from pydantic import Field
from scipy.sparse import csr_array

from evenhand.data.dataset import Dataset
from evenhand.evaluation.evaluator import Evaluator
from evenhand.models.factorization.bpr import BPR
from evenhand.models.neural.training.settings import Epochs, Factors, FairnessWeight, open_epochs
from evenhand.models.neural.training.trainer import NetworkTrainer, Validator
from evenhand.ranking.engine import top_k
from evenhand.ranking.scorers import FactorScorer, Scorer, dot_product


class FineTuner(NetworkTrainer):
    aim: ClassVar[Literal["rsp", "reo"] | None] = None
    """The audit's metric that shows the unfairness, if one does."""
    usual_epochs: ClassVar[int] = 15

    fairness_weight: FairnessWeight = 1.0
    factors: Factors = 64
    bpr_epochs: int = Field(60, ge=1, le=100_000, description="Epochs of plain BPR that come first.")
    epochs: Epochs | None = open_epochs(usual_epochs)

    def start(self, data: Dataset) -> FactorScorer:
        scorer = BPR(factors=self.factors, epochs=self.bpr_epochs, seed=self.seed).learn(data, None).scorer
        return dot_product(scorer)

    def warm_up(self) -> int:
        """The first epochs overshoot, and a refit on other data would not repeat their luck."""
        return 4

    def validator(self, data: Dataset, valid: csr_array) -> tuple[Validator, str]:
        """NDCG alone would choose the first epoch, before fairness has had any effect."""
        aim = self.aim
        if aim is None or not self.fairness_weight:
            return super().validator(data, valid)
        evaluator = Evaluator.of(data, valid)

        def measure(scorer: Scorer) -> dict[str, float | None]:
            values = evaluator.values(top_k(scorer, evaluator.request))
            fair_ndcg = (values["ndcg"] or 0) * math.exp(-(values[aim] or 0))
            return {"ndcg": values["ndcg"], aim: values[aim], "fair_ndcg": fair_ndcg}

        return measure, "fair_ndcg"
