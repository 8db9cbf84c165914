"""Choose the form of the score on validation data, at one level of fairness, so that forms differ only in cost."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from evenhand.arrays import Doubles, Mask
from evenhand.auditing.metrics import ratio
from evenhand.progress import track
from evenhand.repairs.balance.catalogue import CatalogueSolver, Form
from evenhand.repairs.budget import Judge

_LADDERS = {
    "popularity": (0.0, 1.0, 2.0, 3.0),
    "item_power": (-0.2, 0.0, 0.2, 0.5),
    "user_power": (0.2, 0.5, 0.75, 0.9),
}
_REO_COST = 0.15
"""The share of NDCG that one unit of REO is worth: about what a group's price pays for it."""
_LEANS = (0.12, 0.24, 0.36)
_WIDER, _CLEARLY_NARROWER = 0.5, -2.0
_STRENGTHS, _TYPICAL_LOSS = (0.22, 0.34, 0.46), 0.015
"""Forms are compared at the first of these strengths that loses this much: near where a budget usually ends."""


class _Tried(NamedTuple):
    form: Form
    ndcg: Doubles
    reo: float
    cost: float


def tuned_form(
    form: Form, open_settings: list[str], solver: CatalogueSolver, judge: Judge, strength: float | None
) -> Form:
    """A step away from the defaults must gain 1.5 standard errors: noise would otherwise eat the budget."""
    judged = np.isin(np.arange(len(judge.base_ndcg)), solver.audience.users)
    base_reo = judge.grader.values(judge.base_lists)["reo"] or 0

    def tried(trial: Form) -> _Tried:
        lists = solver.preview(trial, at)
        ndcg, reo = judge.grader.accuracy(lists), judge.grader.values(lists)["reo"] or 0
        return _Tried(trial, ndcg, reo, judge.loss(ndcg, judged)[0] + _REO_COST * reo)

    for at in _STRENGTHS if strength is None else [strength]:
        solver.solve(form, at)
        best = tried(form)
        if judge.loss(best.ndcg, judged)[0] > _TYPICAL_LOSS:
            break
    for name in track([name for name in _LADDERS if name in open_settings], "Choosing the form"):
        ladder, start = _LADDERS[name], best
        place = ladder.index(getattr(form, name))
        for values in (ladder[place + 1 :], ladder[:place][::-1]):
            for value in values:
                step: dict[str, Any] = {name: value}
                trial = tried(replace(best.form, **step))
                error = np.sqrt(((trial.ndcg - best.ndcg)[judged] ** 2).sum()) / judge.base_ndcg[judged].sum()
                if trial.cost >= best.cost - 1.5 * error or trial.reo > max(best.reo, base_reo):
                    break
                best = trial
            if best is not start:
                break
    return _shared_fairly(best.form, solver, judge, at) if "user_weights" in open_settings else best.form


def _shared_fairly(form: Form, solver: CatalogueSolver, judge: Judge, strength: float) -> Form:
    """Move cost to the user groups that are ahead while the gap widens, or off them while it clearly closes."""
    (accuracy, lead), members, graded = _standing(judge), judge.scene.data.user_groups.members, judge.grader.graded
    if not lead.any():
        return form
    ahead = (members @ lead / np.maximum(members.sum(axis=1), 1))[graded]

    def leaning(lean: float) -> Form:
        weights = {name: float(np.exp(-lean * share)) for name, share in zip(accuracy, lead, strict=True) if share}
        return replace(form, user_weights=weights)

    def widening(trial: Form) -> float:
        """In standard errors. Heavy users have the most validation items to take out, so this takes them out."""
        later = judge.ndcg_later(solver.solve(trial, strength))
        change = (later - judge.base_ndcg_later)[graded]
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


def worst_served(judge: Judge) -> Mask | None:
    """The members of the user group with the lowest base NDCG."""
    accuracy, _ = _standing(judge)
    means = np.array(list(accuracy.values()))
    if np.isfinite(means).sum() < 2:
        return None
    return np.asarray(judge.scene.data.user_groups.members[:, [np.nanargmin(means)]].toarray()[:, 0] > 0)


def _standing(judge: Judge) -> tuple[dict[str, float], Doubles]:
    """Each user group's base NDCG, and its lead over the worst as a share of the largest lead."""
    groups, graded = judge.scene.data.user_groups, judge.grader.graded
    sizes = graded @ groups.members
    # Small groups are drawn towards the mean, or the worst-served one would only be the unluckiest.
    means = ratio(
        (judge.base_ndcg * graded) @ groups.members + 20 * judge.base_ndcg[graded].mean(), (sizes + 20) * (sizes > 0)
    )
    lead = np.nan_to_num(means - np.fmin.reduce(means))
    return dict(zip(groups.names, means.tolist(), strict=True)), lead / max(lead.max(), 1e-12)
