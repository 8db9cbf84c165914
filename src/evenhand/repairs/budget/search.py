"""The search that all repairs share: the strongest setting whose loss on validation data is within the budget."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenhand.arrays import Array, Doubles, Mask
from evenhand.data.ids import Ids
from evenhand.errors import InputError
from evenhand.progress import track
from evenhand.repairs.budget.evaluator import BudgetEvaluator
from evenhand.repairs.budget.margin import SAFETY, Paired, between_windows, excess, group_between_windows, lasting
from evenhand.repairs.context import RepairResult
from evenhand.serving.pipeline import Trial

_GRID, _HALVINGS = 8, 4
SURVEYED_BUDGETS = 0.005, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1
_WEAKEST = 1 / 512
"""Where a few items take nearly all slots, even this much spreads many of them."""


@dataclass(frozen=True, eq=False)
class Validation:
    """The windows that a repair is judged on, the latest last. Unless they are rolling, there is one."""

    evaluators: Sequence[BudgetEvaluator]
    later: bool
    """Whether each window's pairs happened after its model's."""

    @property
    def last(self) -> BudgetEvaluator:
        return self.evaluators[-1]

    @property
    def is_rolling(self) -> bool:
        return len(self.evaluators) > 1

    @property
    def has_hits(self) -> bool:
        return any(evaluator.base_accuracy.any() for evaluator in self.evaluators)

    def rows(self, users: Callable[[BudgetEvaluator], Mask]) -> Mask:
        """A mask of each window's users as one of the rows of `paired`."""
        return np.concatenate([evaluator.rows_of(users(evaluator)) for evaluator in self.evaluators])

    def paired(self, after: Sequence[Doubles], before: Sequence[Doubles] | None = None) -> Paired:
        """From each window's accuracies. Rows past the end of one are the base model's."""
        base = [evaluator.base_accuracy for evaluator in self.evaluators]
        old, new = (
            np.concatenate([np.r_[own, whole[len(own) :]] for own, whole in zip(side, base, strict=True)])
            for side in (before or base, after)
        )
        return Paired(old, new, self._users, np.repeat(np.arange(len(base)), list(map(len, base))))

    def trial(
        self,
        strength: float,
        results: Sequence[RepairResult] | None = None,
        protected: Sequence[Mask] = (),
        budget: float | None = None,
    ) -> Trial:
        """Of an result for each window, or else of the models as they are.

        Each `protected` mask of rows is a group that must keep the budget by itself. Past a `budget`, the bound may
        leave out what could only raise it.
        """
        results = results or [RepairResult(evaluator.context.model.scorer) for evaluator in self.evaluators]
        lists = list(map(BudgetEvaluator.lists, self.evaluators, results, strict=True))
        after = list(map(BudgetEvaluator.accuracy, self.evaluators, lists, results, strict=True))
        paired, result = self.paired(after), results[-1]
        loss, losses = paired.loss, paired.by_window
        if result.least_loss is not None:
            losses = np.maximum(losses, result.least_loss)
        if strength and self._frees_places and (budget is None or loss.value + SAFETY * loss.error <= budget):
            losses = np.maximum(losses, self._loss_later(result, after[-1]))
        groups = [paired[rows] for rows in protected]
        losses = losses + max([0.0, *(excess(loss, group.loss) for group in groups)])
        # One later window cannot show that a gain lasts.
        expected = max(float(losses[0]), 0) if self.later and not self.is_rolling else lasting(losses)
        windows = tuple(paired.by_window.tolist()) if self.is_rolling else ()
        metrics = self.last.known.values(lists[-1])
        error = max(loss.error, between_windows(losses), *(group_between_windows(paired, group) for group in groups))
        if strength and self.last.context.cold:
            error = max(error, self.last.error_over_items(lists[-1]))
        return Trial(strength, loss.value, loss.error, expected + SAFETY * error, metrics, windows)

    @property
    def _frees_places(self) -> bool:
        """Whether this very model is served with the validation items left out. Rolling windows have their own."""
        context = self.last.context
        return not (self.is_rolling or context.cold or context.data.rule.repeats)

    def _loss_later(self, result: RepairResult, now: Doubles) -> float:
        evaluator = self.last
        if result.policy is None or result.policy.only_reorders:
            later = evaluator.accuracy_later(result)
            return self.paired([np.r_[later, now[len(later) :]]], [evaluator.base_accuracy_later]).loss.value
        # A policy has no score to rank a pair by. Taking out half of the items shows half of the effect.
        halved = evaluator.accuracy_by_halves(result)
        half_way = self.paired([np.r_[halved, now[len(halved) :]]], [evaluator.base_accuracy_by_halves])
        return 2 * half_way.loss.value - self.paired([now]).loss.value

    @cached_property
    def _users(self) -> Array:
        if not self.is_rolling:
            return np.arange(len(self.last.base_accuracy))
        ids = Ids.of(*(evaluator.user_ids for evaluator in self.evaluators))
        return np.concatenate([ids.codes(evaluator.user_ids) for evaluator in self.evaluators])


def strongest_within(
    max_loss: float,
    validation: Validation,
    trial: Callable[[float], Trial],
    is_worthwhile: Callable[[Trial, Sequence[Trial]], bool] = lambda *_: True,
) -> tuple[float, list[Trial]]:
    """The strength, and the curve that was walked.

    It climbs until the budget is first broken and then narrows down, so a lucky dip further up is not taken. But
    a first step that fails by its margin alone says little of where the curve is going, so then it tries the second.
    """
    if not validation.has_hits:
        raise InputError(
            "The model has no hit on the validation data, so a share of its accuracy means nothing. "
            "Give more validation data, or choose a `strength`."
        )
    curve = [validation.trial(0.0)]
    within, beyond, halvings = 0.0, None, 0
    for _ in track(range(_GRID + _HALVINGS), "Searching within the budget"):
        strength = within + 1 / _GRID if beyond is None else (within + beyond) / 2
        halvings += beyond is not None
        curve.append(trial(strength))
        if len(curve) == 2 and curve[-1].loss <= max_loss < curve[-1].bound and not validation.later:
            curve.append(trial(2 * strength))
        weaker = [point for point in curve if point.strength <= within]
        if curve[-1].bound <= max_loss and is_worthwhile(curve[-1], weaker):
            within = curve[-1].strength
        else:
            beyond = strength
        if within == 1 or (halvings >= _HALVINGS and (within or strength <= _WEAKEST)):
            break
    if within == 0 and curve[-1].bound > max_loss:
        logging.getLogger("evenhand").warning(
            f"No strength is safely within a loss of {max_loss:.1%}, so the lists stay as they were. The weakest "
            f"tried lost {curve[-1].loss:.1%} ± {SAFETY * curve[-1].error:.1%} on validation data, and needs "
            f"`max_loss={least_budget(curve):g}`."
        )
    return within, sorted(curve, key=lambda point: point.strength)


def least_budget(curve: Sequence[Trial]) -> float:
    """The least, in tenths of a percent, at which a search would find a strength."""
    weakest = min((trial for trial in curve if trial.strength), key=lambda trial: trial.strength)
    return float(np.ceil(1000 * weakest.bound) / 1000)


def surveyed(curve: Sequence[Trial], trial: Callable[[float], Trial]) -> list[Trial]:
    """The curve with more strengths, so that it spans `SURVEYED_BUDGETS`. They have no say in the one chosen."""
    base, *tried = curve
    while tried[-1].strength < 1 and max(point.bound for point in tried) <= SURVEYED_BUDGETS[-1]:
        tried.append(trial(min(2 * tried[-1].strength, int(tried[-1].strength * _GRID + 1) / _GRID)))
    while tried[0].bound > SURVEYED_BUDGETS[0] and tried[0].strength > 4 * _WEAKEST:
        tried.insert(0, trial(tried[0].strength / 4))
    return [base, *tried]
