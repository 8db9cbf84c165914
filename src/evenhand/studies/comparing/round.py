"""One seed of a comparison: each model alone and with each repair, chosen on validation data, graded on test data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from evenhand.auditing.intervals import Estimate
from evenhand.auditing.result import Audit
from evenhand.models.model import Model
from evenhand.models.trainer import Trainer
from evenhand.progress import track
from evenhand.repairs.budget import Judge
from evenhand.repairs.repair import Repair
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
    protocol: Protocol

    @cached_property
    def valid(self) -> csr_array:
        valid = self.protocol.validation(self.model.data)
        assert valid is not None
        return valid

    @cached_property
    def judge(self) -> Judge:
        return Judge.of(self.protocol.scene(self.model), self.valid)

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
        if isinstance(model, Model):
            return Entrant(label, digest(data_key, model), self.protocol.adopt(model), self.protocol)
        trainer = model.with_settings(seed=self.seed)

        def train() -> Model:
            data = self.protocol.dataset()
            return trainer.learn(data, self.protocol.validation(data))

        key = digest(data_key, trainer)
        return Entrant(label, key, self.journal.model(key, train), self.protocol)

    def _alone(self, entrant: Entrant, reference: Entrant) -> dict[str, Any]:
        return {
            "settings": entrant.model.recipe.settings,
            "strength": None,
            "validation": _validated(entrant.model, entrant, reference),
            "test": _tested(entrant.audit, reference.audit),
            "curve": [],
        }

    def _repaired(self, entrant: Entrant, reference: Entrant, repair: Repair) -> dict[str, Any]:
        scene = self.protocol.scene(entrant.model)

        def tested(model: Model) -> dict[str, Any]:
            return _tested(self.protocol.audit(self.protocol.lists(model), references=False), reference.audit)

        chosen = repair.learn(scene, entrant.valid)
        assert chosen.repair is not None
        tuned: Repair = chosen.recipe.build()
        dial = tuned.dial(scene) if self.strengths else None
        trial = next(trial for trial in chosen.repair.curve if trial.strength == chosen.repair.strength)
        validation: dict[str, Any] = {"loss": trial.loss, "bound": trial.bound, "metrics": trial.metrics}
        if entrant is not reference:
            validation = _validated(chosen, entrant, reference)
            # What the search added to the plain bound counts against this budget too.
            validation["bound"] += max(trial.bound - entrant.judge.bound(trial.loss, trial.error), 0)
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


def _validated(model: Model, entrant: Entrant, reference: Entrant) -> dict[str, Any]:
    """Its metrics on validation data, and its loss against the reference, paired by user id."""
    judge = entrant.judge
    if judge.scene.cold and model.repair is not None and model is not entrant.model:
        model = model.recipe.build().apply(judge.scene, model.repair.strength)  # The validation items' own pool.
    lists = model.rank(judge.request)
    codes = model.data.users.codes(reference.model.data.users.labels)
    loss, error = reference.judge.loss(np.where(codes >= 0, judge.grader.accuracy(lists)[codes], 0))
    return {"loss": loss, "bound": reference.judge.bound(loss, error), "metrics": judge.grader.values(lists)}


def _tested(audit: Audit, reference: Audit) -> dict[str, Any]:
    """Every metric, and `loss`: the share of the reference's NDCG that is lost, with a paired interval."""
    before, change = reference["ndcg"], audit.difference(reference)["ndcg"]
    loss = Estimate(None, reason="The reference model has no hit on the test data.")
    if before:
        value, low, high = (None if x is None else 0 - x / before for x in (change.value, change.high, change.low))
        loss = Estimate(value, low, high)
    return {name: asdict(found) for name, found in {"loss": loss, **audit.metrics}.items()}
