"""A run's requirements: on its test audit, on what the repair loses, and on the exposure of the model that ships."""

from collections.abc import Sequence
from dataclasses import replace

from evenhand.data.pairs import no_pairs
from evenhand.evaluation.evaluator import Evaluator
from evenhand.evaluation.intervals import Estimate
from evenhand.evaluation.requirements import judge, metric_of
from evenhand.evaluation.result import Audit
from evenhand.serving.model import Model

LOSSES = ("loss", "light_loss")
_EXPOSURE = ("gini", "gini_weighted", "coverage", "head_share", "new_share", "avg_popularity", "rsp", "upd")
"""The metrics that need no test data."""


def losses(before: Audit, after: Audit, metric: str) -> dict[str, Estimate]:
    return {"loss": after.loss(before, metric), "light_loss": after.loss(before, "light_ndcg")}


def gated(
    before: Audit, after: Audit, requirements: Sequence[str], graded: Model, shipped: Model
) -> tuple[Audit, Audit]:
    """Both audits with their verdicts. The repaired one's end with those that the other has no counterpart of."""
    assert graded.repair is not None
    of_audit = [text for text in requirements if metric_of(text) not in LOSSES]
    before, after = before.require(*of_audit), after.require(*of_audit)
    lost = losses(before, after, graded.repair.metric)
    more = [judge(text, lost) for text in requirements if metric_of(text) in LOSSES]
    of_exposure = [text for text in requirements if metric_of(text) in _EXPOSURE]
    if of_exposure and shipped is not graded and (metrics := _exposure(shipped)) is not None:
        more += [replace(judge(text, metrics), shipped=True) for text in of_exposure]
    return before, replace(after, requirements=[*after.requirements, *more])


def _exposure(model: Model) -> dict[str, Estimate] | None:
    """Of everyone's lists. None for a model of new items, where none is new today."""
    record = model.repair
    assert record is not None
    if record.pool is not None and not len(record.pool):
        return None
    evaluator = Evaluator.of(model.data, no_pairs(model.data.shape), k=record.k, pool=record.pool)
    return evaluator.audit(model.rank(evaluator.request), references=False).metrics
