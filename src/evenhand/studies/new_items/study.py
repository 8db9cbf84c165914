"""Each base model with each repair, graded once on the test items. Every strength is set on the validation items."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from evenhand import registry
from evenhand.arrays import Codes
from evenhand.auditing.grader import REFERENCES, Grader, reference_lists
from evenhand.auditing.result import write_json
from evenhand.data.held_out import HeldOut
from evenhand.errors import InputError
from evenhand.models.model import Model
from evenhand.progress import track
from evenhand.ranking.engine import Ranked
from evenhand.repairs.judge import Judge
from evenhand.repairs.noise import Noise
from evenhand.repairs.scene import Outcome, Scene
from evenhand.reportable import Reportable
from evenhand.studies.choices import among
from evenhand.studies.new_items.corpora import BASES, CORPORA, Corpus
from evenhand.studies.new_items.published import METRICS, PUBLISHED

REPAIRS = ("noise", "scale", "gen", "balance")
_NOISE_STRENGTHS = [step / 25 for step in range(1, 21)]
_LEAST_BUDGET = 0.01


@dataclass(frozen=True)
class Row:
    base: str
    repair: str | None
    metrics: dict[str, float | None]
    published: dict[str, float] | None
    mdg: list[float] = field(repr=False)
    """Each test item's, in rising order."""
    strength: float | None = None
    max_loss: float | None = None
    seconds: float | None = None
    """To train the base, or to fit the repair and measure it on validation data."""


@dataclass(frozen=True)
class Findings:
    about: str
    k: int
    rows: list[Row]

    @property
    def tables(self) -> dict[str, list[Row]]:
        """The talk's two, by title."""
        return {
            "The base models, with the optimal and the random ranker": [row for row in self.rows if not row.repair],
            "Each base model with each repair": [row for row in self.rows if row.base not in REFERENCES],
        }


@dataclass(frozen=True)
class Reproduction(Reportable):
    _page = "evenhand.report.new_items:new_items_page"

    findings: dict[str, Findings]

    def to_json(self, path: str | os.PathLike[str]) -> None:
        write_json(asdict(self), path)


def reproduce_new_items(
    data: str | os.PathLike[str],
    *,
    datasets: Sequence[str] = tuple(CORPORA),
    models: Sequence[str] = BASES,
    repairs: Sequence[str] = REPAIRS,
    seed: int = 0,
) -> Reproduction:
    """`data` is a folder with a folder for each data set."""
    datasets, models = among(datasets, CORPORA, "data set"), among(models, BASES, "model")
    repairs = among(repairs, REPAIRS, "repair")
    corpora = {name: CORPORA[name](Path(data), seed) for name in datasets}  # A missing file is found before any work.
    findings = {
        name: Findings(corpus.about, corpus.protocol.k, list(_rows(corpus, models, repairs, seed)))
        for name, corpus in corpora.items()
        if set(models) & set(corpus.bases)
    }
    if not findings:
        raise InputError("The authors' factors are of heater, dropoutnet and deepmusic; choose one with --model.")
    return Reproduction(findings)


def _rows(corpus: Corpus, models: Sequence[str], repairs: Sequence[str], seed: int) -> Iterator[Row]:
    protocol = corpus.protocol

    def row(grader: Grader, lists: Ranked | Codes, base: str, repair: str | None = None, **more: Any) -> Row:
        audit, figures = grader.audit(lists, references=False), PUBLISHED.get((base, repair))
        published = dict(zip(METRICS, figures, strict=True)) if figures and corpus.published else None
        curve = audit.items["mdg"].fill_nan(None).drop_nulls().sort().round(5).to_list()
        return Row(base, repair, {name: audit[name] for name in METRICS}, published, curve, **more)

    for base in track([base for base in corpus.bases if base in models], "Base models"):
        started = time.perf_counter()
        model = corpus.bases[base]()
        seconds = time.perf_counter() - started
        scene, test = protocol.scene(model), model.data.known_pairs(protocol.split.test, "the test data")
        grader = Grader.of(model.data, test, k=scene.k, mdg_depth=scene.mdg_depth, pool=scene.pool)
        yield row(grader, model.rank(grader.request), base, seconds=seconds)
        ((_, valid),) = protocol.validations([model])
        for name, (repaired, seconds) in _repaired(scene, valid, repairs, seed).items():
            record, lists = repaired.repair, repaired.rank(grader.request)
            assert record is not None
            yield row(grader, lists, base, name, strength=record.strength, max_loss=record.max_loss, seconds=seconds)
    for ranker in REFERENCES:
        yield row(grader, reference_lists(ranker, grader.shard, grader.catalogue, seed), ranker)


def _repaired(scene: Scene, valid: HeldOut, names: Sequence[str], seed: int) -> dict[str, tuple[Model, float]]:
    """Scale and Gen at their published settings; Noise as fair as Scale; Balance within what Gen costs."""
    fitted: dict[str, tuple[Model, float]] = {}

    def fit(name: str, **settings: float) -> Model:
        if name not in fitted:
            started = time.perf_counter()
            model = registry.method_class(name)(seed=seed, **settings).learn(scene, valid)
            fitted[name] = model, time.perf_counter() - started
        return fitted[name][0]

    for name in names:
        if name == "noise":
            fit(name, strength=_noise_as_fair_as(fit("scale"), scene, valid, seed))
        elif name == "balance":
            record = fit("gen").repair
            assert record is not None
            fit(name, max_loss=min(max(record.curve[-1].bound, _LEAST_BUDGET), 1))
        else:
            fit(name)
    return {name: fitted[name] for name in REPAIRS if name in names}


def _noise_as_fair_as(rival: Model, scene: Scene, valid: HeldOut, seed: int) -> float:
    """The least strength that matches the rival's MDG-min10%; where none does, the fairest.

    The validation pool is smaller than the test pool, so the depth is cut in proportion.
    """
    judge = Judge.of(scene, valid)
    depth = max(round(scene.mdg_depth * len(judge.scene.request.items) / len(scene.request.items)), 1)
    judge = Judge.of(Scene(scene.model, min(scene.k, depth), depth, scene.pool), valid)

    def fairness(outcome: Outcome) -> float:
        return judge.grader.values(judge.lists(outcome))["mdg_min10"] or 0.0

    dial, wanted, tried = Noise(seed=seed).dial(scene), fairness(Outcome(rival.scorer)), dict[float, float]()
    for strength in _NOISE_STRENGTHS:
        tried[strength] = fairness(dial(strength))
        if tried[strength] >= wanted:
            break
    return max(tried, key=tried.__getitem__)
