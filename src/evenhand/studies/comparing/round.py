"""One seed of a comparison: each model alone and with each repair, chosen on validation data, graded on test data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from evenhand.auditing.result import Audit
from evenhand.data.ids import Ids
from evenhand.models.model import Model
from evenhand.models.trainer import Trainer
from evenhand.progress import track
from evenhand.repairs.budget import Validation
from evenhand.repairs.judge import Judge
from evenhand.repairs.margin import lasting
from evenhand.repairs.repair import Repair
from evenhand.repairs.scene import Outcome
from evenhand.studies.journal import Journal, digest, failure
from evenhand.studies.protocol import Protocol


class Measured(NamedTuple):
    """A method's result for one seed, or why it has none."""

    model: str
    repair: str | None
    seed: int
    result: dict[str, Any] | None
    error: str | None = None


@dataclass(frozen=True, eq=False)
class Entrant:
    """A fitted model. What is costly is worked out only if some result is not in the journal."""

    label: str
    key: str
    model: Model
    """The one that is graded on the test data."""
    of_windows: Sequence[Model]
    protocol: Protocol

    @cached_property
    def validation(self) -> Validation:
        windows = self.protocol.validations(self.of_windows)
        return Validation([Judge.of(*window) for window in windows], all(valid.later for _, valid in windows))

    @cached_property
    def audit(self) -> Audit:
        return self.protocol.audit(self.protocol.lists(self.model), references=False)


@dataclass(frozen=True, eq=False)
class Round:
    protocol: Protocol
    seed: int
    strengths: Sequence[float]
    journal: Journal

    def measure(self, models: Mapping[str, Trainer | Model], repairs: Mapping[str, Repair]) -> Iterator[Measured]:
        """Losses are against the first model that can be fitted and graded."""
        data_key, reference = digest(self.protocol), None
        for label, model in models.items():
            try:
                entrant = self._fitted(label, model, data_key)
                against = reference or entrant
                alone = self.journal.result(digest(entrant.key, against.key), partial(self._alone, entrant, against))
            except Exception as error:  # Whatever one method raises, the others go on.
                reason = failure(label, error)
                yield from (Measured(label, name, self.seed, None, reason) for name in (None, *repairs))
                continue
            reference = against
            yield Measured(label, None, self.seed, alone | {"reference": reference.label})
            for name in track(repairs, f"Repairing {label}, seed {self.seed}"):
                repair = repairs[name].with_settings(seed=self.seed)
                try:
                    key = digest(entrant.key, reference.key, repair, self.strengths)
                    result = self.journal.result(key, partial(self._repaired, entrant, reference, repair))
                except Exception as error:
                    yield Measured(label, name, self.seed, None, failure(f"{label} + {name}", error))
                else:
                    yield Measured(label, name, self.seed, result | {"reference": reference.label})

    def _fitted(self, label: str, model: Trainer | Model, data_key: str) -> Entrant:
        protocol = self.protocol
        if isinstance(model, Model):
            adopted = protocol.adopt(model)
            return Entrant(label, digest(data_key, model), adopted, [adopted], protocol)
        trainer = model.with_settings(seed=self.seed)
        key, trained = digest(data_key, trainer), cache(partial(protocol.trained, trainer))

        def of_window(n: int) -> Model:
            return self.journal.model(digest(key, n), lambda: trained()[n])

        of_windows = [of_window(n) for n in range(len(protocol.windows))]
        graded = (
            self.journal.model(key, partial(protocol.graded_base, of_windows))
            if protocol.is_rolling
            else of_windows[-1]
        )
        return Entrant(label, key, graded, of_windows, protocol)

    def _alone(self, entrant: Entrant, reference: Entrant) -> dict[str, Any]:
        return {
            "settings": entrant.model.recipe.settings,
            "strength": None,
            "validation": _validated(None, entrant, reference),
            "test": _tested(entrant.audit, reference.audit),
            "curve": [],
        }

    def _repaired(self, entrant: Entrant, reference: Entrant, repair: Repair) -> dict[str, Any]:
        scene = self.protocol.scene(entrant.model)

        def tested(model: Model) -> dict[str, Any]:
            return _tested(self.protocol.audit(self.protocol.lists(model), references=False), reference.audit)

        chosen = self.protocol.repaired(repair, entrant.of_windows, entrant.model)
        assert chosen.repair is not None
        tuned: Repair = chosen.recipe.build()
        dial = tuned.dial(scene) if self.strengths else None
        trial = next(trial for trial in chosen.repair.curve if trial.strength == chosen.repair.strength)
        validation: dict[str, Any] = {"loss": trial.loss, "bound": trial.bound, "metrics": trial.metrics}
        if entrant is not reference:
            validation = _validated(chosen, entrant, reference)
            # What the search added to the plain bound counts against this budget too.
            validation["bound"] += max(trial.bound - entrant.validation.bound(trial.loss, trial.error), 0)
        return {
            "settings": chosen.recipe.settings,
            "strength": chosen.repair.strength,
            "validation": validation,
            "test": tested(chosen),
            "curve": [
                {"strength": strength, "test": tested(tuned.apply(scene, strength, outcome=dial(strength)))}
                for strength in self.strengths
                if dial is not None
            ],
        }


def _validated(repaired: Model | None, entrant: Entrant, reference: Entrant) -> dict[str, Any]:
    """The metrics on validation data of the entrant or its repair, and its loss against the reference, by user id."""
    after = []
    for judge, theirs in zip(entrant.validation.judges, reference.validation.judges, strict=True):
        outcome = Outcome(judge.scene.model.scorer)
        if repaired is not None and repaired.repair is not None:
            model = repaired  # Unless it is of another window or another pool than this judge's.
            if judge.scene.cold or judge.scene.model is not entrant.model:
                model = repaired.recipe.build().apply(judge.scene, repaired.repair.strength)
            outcome = Outcome(model.scorer, model.policy, model.state)
        lists, users = judge.lists(outcome), Ids.of(judge.user_ids)
        by_user = np.zeros(len(users) + 1)  # The last is for those whom only the reference grades.
        by_user[users.codes(judge.user_ids)] = judge.accuracy(lists, outcome)
        after.append(by_user[users.codes(theirs.user_ids)])
    paired = reference.validation.paired(after)
    bound = reference.validation.bound(lasting(paired.by_window), paired.loss.error)
    return {"loss": paired.loss.value, "bound": bound, "metrics": judge.grader.values(lists)}


def _tested(audit: Audit, reference: Audit) -> dict[str, Any]:
    """Every metric, and `loss`: the share of the reference's NDCG that is lost, with a paired interval."""
    return {name: asdict(found) for name, found in {"loss": audit.loss(reference), **audit.metrics}.items()}
