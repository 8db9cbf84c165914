"""Choose the score's shape on validation data, at one level of fairness, so that shapes differ only in cost."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from evenhand.arrays import Doubles, Mask
from evenhand.coordinate_search import along, coordinate_search
from evenhand.evaluation.metrics import ratio
from evenhand.repairs.balance.catalogue import CatalogueSolver, ScoreShape
from evenhand.repairs.budget.evaluator import BudgetEvaluator
from evenhand.repairs.budget.margin import Paired, excess, lasting
from evenhand.repairs.budget.search import Validation

_STEPS = {
    "popularity": along((0.0, 1.0, 2.0, 3.0)),
    "tail_weight": along((-1.5, -0.75, 0.0)),
    "item_power": along((-0.2, 0.0, 0.2, 0.5)),
    "user_power": along((0.25, 0.5, 0.75, 0.9)),
}
_LATER_STEPS = {
    "popularity": along((0.0, 0.5, 1.0)),
    "activity_power": along((0.0, 0.05, 0.15)),
    "user_power": along((0.5, 0.75, 0.9, 1.0)),
}
_FOR_LOG_ODDS: dict[str, Any] = {"popularity": 0.0, "item_power": 0.0, "user_power": 0.9, "tail_weight": -1.5}
"""A chance hardly changes with log odds that are low, so a tail item's score must count less. No single step from the
default shape shows that."""
_REO_COST = 0.15
"""The share of NDCG that one unit of REO is worth: about what a group's price pays for it."""
_CLEAR_GAIN = 1.5
"""Standard errors that a step away from the defaults must gain: noise would otherwise use up the budget."""
_STRENGTHS, _LATER_STRENGTHS, _TYPICAL_LOSS = (0.22, 0.34), (0.03, 0.125, 0.25), 0.015
"""Shapes are compared at the first of these strengths that loses this much: near where a budget usually ends."""
_LEADING_GROUP_WEIGHTS = 0.89, 0.79, 0.7
_WIDER_GAP = 0.5
"""In standard errors."""
_PRIOR_USERS = 20
"""A group's mean counts so many average users too, or the worst-served one would only be the unluckiest."""


class _Tried(NamedTuple):
    accuracy: Paired
    loss: float
    reo: float

    @property
    def cost(self) -> float:
        return self.loss + _REO_COST * self.reo


def tuned_shape(
    shape: ScoreShape,
    open_settings: list[str],
    solvers: Sequence[CatalogueSolver],
    validation: Validation,
    strength: float | None,
) -> ScoreShape:
    """There is a solver for each window. Cold users have no say, since a preview has no lists for them."""
    windows = list(zip(solvers, validation.evaluators, strict=True))
    sampled = np.concatenate([window.rows_of(solver.sample.mask) for solver, window in windows])
    light = validation.rows(lambda window: window.light_users)[sampled]
    base_reo = fmean(window.known.values(window.base_lists)["reo"] or 0 for window in validation.evaluators)

    def tried(trial: ScoreShape) -> _Tried:
        after, reos = [], []
        for solver, window in windows:
            lists = solver.preview(trial, at)
            after.append(window.known.accuracy(lists, window.metric)[window.known.graded])
            reos.append(window.known.values(lists)["reo"] or 0)
        paired = validation.paired(after)[sampled]
        on_light_users = max(excess(paired.loss, paired[light].loss), 0) if validation.later else 0
        return _Tried(paired, lasting(paired.by_window + on_light_users), fmean(reos))

    best: _Tried

    def improves(settings: dict[str, Any]) -> bool:
        nonlocal best
        trial = tried(replace(shape, **settings))
        changes = np.bincount(trial.accuracy.users, trial.accuracy.after - best.accuracy.after)
        error = np.linalg.norm(changes) / max(best.accuracy.before.sum(), 1e-12)
        if better := bool(trial.cost < best.cost - _CLEAR_GAIN * error and trial.reo <= max(best.reo, base_reo)):
            best = trial
        return better

    for at in [strength] if strength is not None else _LATER_STRENGTHS if validation.later else _STRENGTHS:  # noqa: B007
        if (best := tried(shape)).loss > _TYPICAL_LOSS:
            break
    steps = {name: way for name, way in (_LATER_STEPS if validation.later else _STEPS).items() if name in open_settings}
    if validation.last.context.model.scorer.gives_chances:  # The terms of items mend scores, and these need none.
        steps = {name: way for name, way in steps.items() if name in ("user_power", "activity_power")}
    elif not validation.later and _FOR_LOG_ODDS.keys() <= set(open_settings) and improves(_FOR_LOG_ODDS):
        shape = replace(shape, **_FOR_LOG_ODDS)
    shape = replace(shape, **coordinate_search(vars(shape), steps, improves))
    by_activity = validation.later and validation.last.context.data.user_group is None  # `activity_power` does that.
    if "user_weights" not in open_settings or by_activity:
        return shape
    return _without_a_wider_gap(shape, solvers, validation, round(at * 8) / 8 or at)


def _without_a_wider_gap(
    shape: ScoreShape, solvers: Sequence[CatalogueSolver], validation: Validation, strength: float
) -> ScoreShape:
    """Move cost to the user groups that are ahead, for as long as the repair widens their lead."""
    accuracy = _group_accuracy(validation)
    lead = np.array(list(accuracy.values())) - min(accuracy.values(), default=0)
    if not lead.any():
        return shape
    leads, parts = dict(zip(accuracy, lead / lead.max(), strict=True)), []
    for window in validation.evaluators:
        groups = window.context.data.user_groups
        of_groups = np.array([leads.get(name, 0.0) for name in groups.names])
        parts.append((groups.members @ of_groups / np.maximum(groups.members.sum(axis=1), 1))[window.known.graded])
    ahead = np.concatenate(parts)
    for weight in _LEADING_GROUP_WEIGHTS:
        # Heavy users have the most validation items to take out, so this takes them out.
        change = np.concatenate(
            [
                window.accuracy_later(solver.solve(shape, strength)[0]) - window.base_accuracy_later
                for solver, window in zip(solvers, validation.evaluators, strict=True)
            ]
        )
        products = (ahead - ahead.mean()) * (change - change.mean())
        if products.sum() <= _WIDER_GAP * np.linalg.norm(products):
            break
        shape = replace(shape, user_weights={name: float(weight**share) for name, share in leads.items() if share})
    return shape


def worst_served(validation: Validation) -> Mask | None:
    """The rows of the user group with the lowest base NDCG."""
    accuracy = _group_accuracy(validation)
    if len(accuracy) < 2:
        return None
    worst = min(accuracy, key=accuracy.__getitem__)

    def members(evaluator: BudgetEvaluator) -> Mask:
        groups = evaluator.context.data.user_groups
        return np.asarray(groups.members @ np.array([name == worst for name in groups.names], float) > 0)

    return validation.rows(members)


def _group_accuracy(validation: Validation) -> dict[str, float]:
    """The base NDCG of each user group that has graded users, over all windows."""
    totals: dict[str, Doubles] = {}
    everyone = np.zeros(2)
    for evaluator in validation.evaluators:
        groups, columns = (
            evaluator.context.data.user_groups,
            np.stack([evaluator.base_ndcg, evaluator.known.graded]),
        )
        everyone += columns.sum(axis=1)
        for name, theirs in zip(groups.names, (columns @ groups.members).T, strict=True):
            totals[name] = totals.get(name, 0) + theirs
    prior = _PRIOR_USERS * ratio(everyone[:1], everyone[1:])[0]
    return {name: float((total + prior) / (size + _PRIOR_USERS)) for name, (total, size) in totals.items() if size}
