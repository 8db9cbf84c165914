"""One seed of a comparison: each model alone and with each repair, chosen on validation data, graded on test data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from evenhand.data.ids import Ids
from evenhand.evaluation.result import Audit
from evenhand.experiments.result_cache import ResultCache, digest, failure
from evenhand.experiments.setup import EvaluationSetup
from evenhand.models.trainer import Trainer
from evenhand.progress import track
from evenhand.repairs.budget.evaluator import BudgetEvaluator
from evenhand.repairs.budget.margin import SAFETY, lasting
from evenhand.repairs.budget.search import Validation
from evenhand.repairs.context import RepairResult
from evenhand.repairs.repair import Repair
from evenhand.serving.model import Model


class Measured(NamedTuple):
    """A method's result for one seed, or why it has none."""

    model: str
    repair: str | None
    seed: int
    result: dict[str, Any] | None
    error: str | None = None


@dataclass(frozen=True, eq=False)
class FittedCandidate:
    """A fitted model. What is costly is worked out only if some result is not in the result cache."""

    label: str
    key: str
    model: Model
    """The one that is graded on the test data."""
    of_windows: Sequence[Model]
    setup: EvaluationSetup

    @cached_property
    def validation(self) -> Validation:
        windows = self.setup.validations(self.of_windows)
        return Validation([BudgetEvaluator.of(*window) for window in windows], all(valid.later for _, valid in windows))

    @cached_property
    def audit(self) -> Audit:
        return self.setup.audit(self.setup.lists(self.model), references=False)


@dataclass(frozen=True, eq=False)
class Round:
    setup: EvaluationSetup
    seed: int
    strengths: Sequence[float]
    result_cache: ResultCache

    def measure(self, models: Mapping[str, Trainer | Model], repairs: Mapping[str, Repair]) -> Iterator[Measured]:
        """Losses are against the first model that can be fitted and graded."""
        data_key, reference = digest(self.setup), None
        for label, model in models.items():
            try:
                candidate = self._fitted(label, model, data_key)
                against = reference or candidate
                alone = self.result_cache.result(
                    digest(candidate.key, against.key), partial(self._alone, candidate, against)
                )
            except Exception as error:  # Whatever one method raises, the others go on.
                reason = failure(label, error)
                yield from (Measured(label, name, self.seed, None, reason) for name in (None, *repairs))
                continue
            reference = against
            yield Measured(label, None, self.seed, alone | {"reference": reference.label})
            for name in track(repairs, f"Repairing {label}, seed {self.seed}"):
                repair = repairs[name].with_settings(seed=self.seed)
                try:
                    key = digest(candidate.key, reference.key, repair, self.strengths)
                    result = self.result_cache.result(key, partial(self._repaired, candidate, reference, repair))
                except Exception as error:
                    yield Measured(label, name, self.seed, None, failure(f"{label} + {name}", error))
                else:
                    yield Measured(label, name, self.seed, result | {"reference": reference.label})

    def _fitted(self, label: str, model: Trainer | Model, data_key: str) -> FittedCandidate:
        setup = self.setup
        if isinstance(model, Model):
            adopted = setup.adopt(model)
            return FittedCandidate(label, digest(data_key, model), adopted, [adopted], setup)
        trainer = model.with_settings(seed=self.seed)
        key, trained = digest(data_key, trainer), cache(partial(setup.trained, trainer))

        def of_window(n: int) -> Model:
            return self.result_cache.model(digest(key, n), lambda: trained()[n])

        of_windows = [of_window(n) for n in range(len(setup.windows))]
        graded = (
            self.result_cache.model(key, partial(setup.graded_base, of_windows)) if setup.is_rolling else of_windows[-1]
        )
        return FittedCandidate(label, key, graded, of_windows, setup)

    def _alone(self, candidate: FittedCandidate, reference: FittedCandidate) -> dict[str, Any]:
        return {
            "settings": candidate.model.recipe.settings,
            "strength": None,
            "validation": _validated(None, candidate, reference),
            "test": _tested(candidate.audit, reference.audit),
            "curve": [],
        }

    def _repaired(self, candidate: FittedCandidate, reference: FittedCandidate, repair: Repair) -> dict[str, Any]:
        context = self.setup.context(candidate.model)

        def tested(model: Model) -> dict[str, Any]:
            return _tested(self.setup.audit(self.setup.lists(model), references=False), reference.audit)

        chosen = self.setup.repaired(repair, candidate.of_windows, candidate.model)
        assert chosen.repair is not None
        tuned: Repair = chosen.recipe.build()
        prepare = tuned.prepare(context) if self.strengths else None
        trial = next(trial for trial in chosen.repair.curve if trial.strength == chosen.repair.strength)
        validation: dict[str, Any] = {"loss": trial.loss, "bound": trial.bound, "metrics": trial.metrics}
        if candidate is not reference:
            validation = _validated(chosen, candidate, reference)
            # What the search added to the plain bound counts against this budget too.
            validation["bound"] += max(trial.bound - trial.loss - SAFETY * trial.error, 0)
        return {
            "settings": chosen.recipe.settings,
            "strength": chosen.repair.strength,
            "validation": validation,
            "test": tested(chosen),
            "curve": [
                {"strength": strength, "test": tested(tuned.apply(context, strength, result=prepare(strength)))}
                for strength in self.strengths
                if prepare is not None
            ],
        }


def _validated(repaired: Model | None, candidate: FittedCandidate, reference: FittedCandidate) -> dict[str, Any]:
    """The metrics on validation data of the candidate or its repair, and its loss against the reference, by user id."""
    after = []
    for evaluator, theirs in zip(candidate.validation.evaluators, reference.validation.evaluators, strict=True):
        result = RepairResult(evaluator.context.model.scorer)
        if repaired is not None and repaired.repair is not None:
            model = repaired  # Unless it is of another window or another pool than this judge's.
            if evaluator.context.cold or evaluator.context.model is not candidate.model:
                model = repaired.recipe.build().apply(evaluator.context, repaired.repair.strength)
            result = RepairResult(model.scorer, model.policy, model.repairs[-1].stage)
        lists, users = evaluator.lists(result), Ids.of(evaluator.user_ids)
        by_user = np.zeros(len(users) + 1)  # The last is for those whom only the reference grades.
        by_user[users.codes(evaluator.user_ids)] = evaluator.accuracy(lists, result)
        after.append(by_user[users.codes(theirs.user_ids)])
    paired = reference.validation.paired(after)
    bound = lasting(paired.by_window) + SAFETY * paired.loss.error
    return {"loss": paired.loss.value, "bound": bound, "metrics": evaluator.known.values(lists)}


def _tested(audit: Audit, reference: Audit) -> dict[str, Any]:
    """Every metric, and `loss`: the share of the reference's NDCG that is lost, with a paired interval."""
    audit = replace(audit, unlisted_by_bucket=reference.unlisted_by_bucket)  # Both were asked for the same users.
    return {name: asdict(found) for name, found in {"loss": audit.loss(reference), **audit.metrics}.items()}
