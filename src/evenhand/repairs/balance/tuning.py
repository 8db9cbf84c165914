"""Choose the form of the score on validation data, at one level of fairness, so that forms differ only in cost."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from evenhand.arrays import Doubles, Mask
from evenhand.evaluation.metrics import ratio
from evenhand.progress import track
from evenhand.repairs.balance.catalogue import CatalogueSolver, Form
from evenhand.repairs.budget.evaluator import BudgetEvaluator
from evenhand.repairs.budget.margin import Paired, excess, lasting
from evenhand.repairs.budget.search import Validation

_LADDERS = {
    "popularity": (0.0, 1.0, 2.0, 3.0),
    "item_power": (-0.2, 0.0, 0.2, 0.5),
    "user_power": (0.2, 0.5, 0.75, 0.9),
}
_LATER_LADDERS = {"popularity": (0.0, 0.5, 1.0), "activity_power": (0.0, 0.05, 0.15), "user_power": (0.75, 0.9, 1.0)}
_REO_COST = 0.15
"""The share of NDCG that one unit of REO is worth: about what a group's price pays for it."""
_CLEAR_GAIN = 1.5
"""Standard errors that a step away from the defaults must gain: noise would otherwise eat the budget."""
_LEANS = (0.12, 0.24, 0.36)
_WIDER, _CLEARLY_NARROWER = 0.5, -2.0
_STRENGTHS, _LATER_STRENGTHS, _TYPICAL_LOSS = (0.22, 0.34, 0.46), (0.03, 0.125, 0.25), 0.015
"""Forms are compared at the first of these strengths that loses this much: near where a budget usually ends."""
_PRIOR_USERS = 20
"""A group's mean counts so many average users too, or the worst-served one would only be the unluckiest."""


class _Tried(NamedTuple):
    form: Form
    accuracy: Paired
    loss: float
    reo: float

    @property
    def cost(self) -> float:
        return self.loss + _REO_COST * self.reo


def tuned_form(
    form: Form,
    open_settings: list[str],
    solvers: Sequence[CatalogueSolver],
    validation: Validation,
    strength: float | None,
) -> Form:
    """There is a solver for each window. Cold users have no say, since a preview has no lists for them."""
    windows = list(zip(solvers, validation.evaluators, strict=True))
    judged = np.concatenate(
        [
            evaluator.rows_of(np.isin(np.arange(len(evaluator.base_ndcg)), solver.audience.users))
            for solver, evaluator in windows
        ]
    )
    light = validation.rows(lambda evaluator: evaluator.light_users)[judged]
    base_reo = fmean(evaluator.known.values(evaluator.base_lists)["reo"] or 0 for evaluator in validation.evaluators)

    def tried(trial: Form) -> _Tried:
        after, reos = [], []
        for solver, evaluator in windows:
            lists = solver.preview(trial, at)
            after.append(evaluator.known.accuracy(lists, evaluator.metric)[evaluator.known.graded])
            reos.append(evaluator.known.values(lists)["reo"] or 0)
        paired = validation.paired(after)[judged]
        on_light_users = max(excess(paired.loss, paired[light].loss), 0) if validation.later else 0
        return _Tried(trial, paired, lasting(paired.by_window + on_light_users), fmean(reos))

    for at in [strength] if strength is not None else _LATER_STRENGTHS if validation.later else _STRENGTHS:
        for solver in solvers:
            solver.solve(form, at)
        best = tried(form)
        if best.loss > _TYPICAL_LOSS:
            break
    ladders = _LATER_LADDERS if validation.later else _LADDERS
    for name in track([name for name in ladders if name in open_settings], "Choosing the form"):
        ladder, start = ladders[name], best
        place = ladder.index(getattr(form, name))
        for values in (ladder[place + 1 :], ladder[:place][::-1]):
            for value in values:
                step: dict[str, Any] = {name: value}
                trial = tried(replace(best.form, **step))
                changes = np.bincount(trial.accuracy.users, trial.accuracy.after - best.accuracy.after)
                error = np.linalg.norm(changes) / max(best.accuracy.before.sum(), 1e-12)
                if trial.cost >= best.cost - _CLEAR_GAIN * error or trial.reo > max(best.reo, base_reo):
                    break
                best = trial
            if best is not start:
                break
    by_activity = validation.later and validation.last.context.data.user_group is None  # `activity_power` does that.
    if "user_weights" not in open_settings or by_activity:
        return best.form
    return _shared_fairly(best.form, solvers, validation, at)


def _shared_fairly(form: Form, solvers: Sequence[CatalogueSolver], validation: Validation, strength: float) -> Form:
    """Move cost to the user groups that are ahead while the gap widens, or off them while it clearly closes."""
    accuracy = _group_accuracy(validation)
    lead = np.array(list(accuracy.values())) - min(accuracy.values(), default=0)
    if not lead.any():
        return form
    leads, parts = dict(zip(accuracy, lead / lead.max(), strict=True)), []
    for evaluator in validation.evaluators:
        groups = evaluator.context.data.user_groups
        of_groups = np.array([leads.get(name, 0.0) for name in groups.names])
        parts.append((groups.members @ of_groups / np.maximum(groups.members.sum(axis=1), 1))[evaluator.known.graded])
    ahead = np.concatenate(parts)

    def leaning(lean: float) -> Form:
        return replace(
            form, user_weights={name: float(np.exp(-lean * share)) for name, share in leads.items() if share}
        )

    def widening(trial: Form) -> float:
        """In standard errors. Heavy users have the most validation items to take out, so this takes them out."""
        change = np.concatenate(
            [
                evaluator.accuracy_later(solver.solve(trial, strength)) - evaluator.base_accuracy_later
                for solver, evaluator in zip(solvers, validation.evaluators, strict=True)
            ]
        )
        products = (ahead - ahead.mean()) * (change - change.mean())
        return float(products.sum() / max(np.linalg.norm(products), 1e-12))

    best, first = form, widening(form)
    for lean in _LEANS if first > _WIDER else ():
        if widening(best := leaning(lean)) <= _WIDER:
            break
    for lean in _LEANS if first < _CLEARLY_NARROWER else ():
        if widening(leaning(-lean)) > _CLEARLY_NARROWER / 2:
            break
        best = leaning(-lean)
    return best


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
