"""Each base model with each repair, graded once on the test items. Every strength is set on the validation items."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from evenhand import registry
from evenhand.arrays import Codes
from evenhand.data.splitting.held_out import HeldOut
from evenhand.errors import InputError
from evenhand.evaluation.evaluator import REFERENCES, Evaluator, reference_lists
from evenhand.evaluation.result import write_json
from evenhand.experiments.reproductions.choices import among
from evenhand.experiments.reproductions.new_items.corpora import BASES, CORPORA, Corpus
from evenhand.experiments.reproductions.new_items.published import METRICS, PUBLISHED
from evenhand.progress import track
from evenhand.ranking.engine import Ranked
from evenhand.repairs.budget.evaluator import BudgetEvaluator
from evenhand.repairs.context import RepairContext, RepairResult
from evenhand.repairs.new_items.noise import Noise
from evenhand.reportable import Reportable
from evenhand.serving.model import Model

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
    """Repeat the experiments of Fairness among New Items (SIGIR 2021).

    Args:
        data: A folder with a folder for each data set.
        datasets: Which of them to use.
        models: The base models.
        repairs: The repairs to apply to each.
        seed: Of every random choice.

    Returns:
        The tables, beside the published figures.

    Example:
        >>> eh.reproduce_new_items("data").to_html("report.html")  # doctest: +SKIP
    """
    datasets, models = among(datasets, CORPORA, "data set"), among(models, BASES, "model")
    repairs = among(repairs, REPAIRS, "repair")
    corpora = {name: CORPORA[name](Path(data), seed) for name in datasets}  # A missing file is found before any work.
    findings = {
        name: Findings(corpus.about, corpus.setup.k, list(_rows(corpus, models, repairs, seed)))
        for name, corpus in corpora.items()
        if set(models) & set(corpus.bases)
    }
    if not findings:
        raise InputError("The authors' factors are of heater, dropoutnet and deepmusic; choose one with `model`.")
    return Reproduction(findings)


def _rows(corpus: Corpus, models: Sequence[str], repairs: Sequence[str], seed: int) -> Iterator[Row]:
    setup = corpus.setup

    def row(evaluator: Evaluator, lists: Ranked | Codes, base: str, repair: str | None = None, **more: Any) -> Row:
        audit, figures = evaluator.audit(lists, references=False), PUBLISHED.get((base, repair))
        published = dict(zip(METRICS, figures, strict=True)) if figures and corpus.published else None
        curve = audit.items["mdg"].fill_nan(None).drop_nulls().sort().round(5).to_list()
        return Row(base, repair, {name: audit[name] for name in METRICS}, published, curve, **more)

    for base in track([base for base in corpus.bases if base in models], "Base models"):
        started = time.perf_counter()
        model = corpus.bases[base]()
        seconds = time.perf_counter() - started
        context, test = setup.context(model), model.data.known_pairs(setup.split.test, "the test data")
        evaluator = Evaluator.of(model.data, test, k=context.k, mdg_depth=context.mdg_depth, pool=context.pool)
        yield row(evaluator, model.rank(evaluator.request), base, seconds=seconds)
        ((_, valid),) = setup.validations([model])
        for name, (repaired, seconds) in _repaired(context, valid, repairs, seed).items():
            record, lists = repaired.repair, repaired.rank(evaluator.request)
            assert record is not None
            yield row(evaluator, lists, base, name, strength=record.strength, max_loss=record.max_loss, seconds=seconds)
    for ranker in REFERENCES:
        yield row(evaluator, reference_lists(ranker, evaluator.shard, evaluator.catalogue, seed), ranker)


def _repaired(
    context: RepairContext, valid: HeldOut, names: Sequence[str], seed: int
) -> dict[str, tuple[Model, float]]:
    """Scale and Gen at their published settings; Noise as fair as Scale; Balance within what Gen costs."""
    fitted: dict[str, tuple[Model, float]] = {}

    def fit(name: str, **settings: float) -> Model:
        if name not in fitted:
            started = time.perf_counter()
            model = registry.method_class(name)(seed=seed, **settings).learn(context, valid)
            fitted[name] = model, time.perf_counter() - started
        return fitted[name][0]

    for name in names:
        if name == "noise":
            fit(name, strength=_noise_as_fair_as(fit("scale"), context, valid, seed))
        elif name == "balance":
            record = fit("gen").repair
            assert record is not None
            fit(name, max_loss=min(max(record.curve[-1].bound, _LEAST_BUDGET), 1))
        else:
            fit(name)
    return {name: fitted[name] for name in REPAIRS if name in names}


def _noise_as_fair_as(rival: Model, context: RepairContext, valid: HeldOut, seed: int) -> float:
    """The least strength that matches the rival's MDG-min10%; where none does, the fairest.

    The validation pool is smaller than the test pool, so the depth is cut in proportion.
    """
    evaluator = BudgetEvaluator.of(context, valid)
    depth = max(round(context.mdg_depth * len(evaluator.context.request.items) / len(context.request.items)), 1)
    evaluator = BudgetEvaluator.of(RepairContext(context.model, min(context.k, depth), depth, context.pool), valid)

    def fairness(result: RepairResult) -> float:
        return evaluator.known.values(evaluator.lists(result))["mdg_min10"] or 0.0

    prepare, wanted, tried = (
        Noise(seed=seed).prepare(context),
        fairness(RepairResult(rival.scorer)),
        dict[float, float](),
    )
    for strength in _NOISE_STRENGTHS:
        tried[strength] = fairness(prepare(strength))
        if tried[strength] >= wanted:
            break
    return max(tried, key=tried.__getitem__)
