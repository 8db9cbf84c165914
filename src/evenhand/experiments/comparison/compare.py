"""Which method is best on this data: models and repairs over their strengths and several seeds, on one protocol."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Unpack

from evenhand import registry
from evenhand.data.dataset import DataOptions, separated
from evenhand.data.splitting.parts import Split
from evenhand.data.splitting.splits import By, split
from evenhand.errors import InputError
from evenhand.experiments.comparison.result import OUTPUTS, Comparison, Entry
from evenhand.experiments.comparison.round import Measured, Round
from evenhand.experiments.result_cache import ResultCache
from evenhand.experiments.run import default_model, named_model
from evenhand.experiments.setup import EvaluationSetup, is_split, require_split
from evenhand.io.command_line import command_line
from evenhand.io.output.atomic import check_folder, require_other_than
from evenhand.io.readers.event_rule import EventRule
from evenhand.io.readers.logs import read_log
from evenhand.io.sources import Source, table_name, table_names
from evenhand.method import Method
from evenhand.models.trainer import Trainer
from evenhand.repairs.repair import DEFAULT_MAX_LOSS, Repair
from evenhand.serving.model import Model

STRENGTHS = (0.125, 0.25, 0.375, 0.5, 0.75, 1.0)
NEW_ITEM_REPAIRS = ("balance", "noise", "scale", "gen", "magnitude", "fairrec", "elasticrank")
CATALOGUE_REPAIRS = tuple(name for name in registry.REPAIRS if name not in ("noise", "scale", "gen"))
METRICS = (
    *("gini", "coverage", "head_share", "avg_popularity", "rsp", "reo", "upd", "mdg_min10", "mdg_min20"),
    *("gini_weighted", "hit_coverage", "bottom80_recall"),
    *("ugf_precision", "ugf_recall", "ugf_ndcg", "precision", "recall", "hit_rate", "ndcg"),
)

type _Model = str | os.PathLike[str] | Trainer | Model


def compare(
    interactions: Source | Split,
    *,
    models: _Model | Sequence[_Model] | None = None,
    repairs: str | Repair | Sequence[str | Repair] | None = None,
    max_loss: float = DEFAULT_MAX_LOSS,
    metric: str | None = None,
    strengths: Sequence[float] = STRENGTHS,
    seeds: int | Sequence[int] = 3,
    by: By | None = None,
    test_from: str | date | None = None,
    k: int = 10,
    mdg_depth: int | None = None,
    content: Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Unpack[DataOptions],
) -> Comparison:
    """Measure each model alone and with each repair, and name the fairest within a budget.

    Args:
        interactions: A log, or a `Split` or its folder.
        models: Names, methods or, with a split, fitted models. Losses are against the first.
        repairs: Names or methods. By default all that suit the split; `[]` is none.
        max_loss: The budget.
        metric: What decides the best. By default `gini`; `rsp` with an item group; `mdg_min10` for new items.
        strengths: Those of the trade-off curves.
        seeds: How many, or which. Each splits a log anew and seeds every method.
        by, test_from, k, mdg_depth, content: As in `run`.
        out: A folder for the result and for each finished step, so that the same call goes on where it stopped.
        **options: The tables `users` and `items` with their columns `user_group` and `item_group` (see `SideTables`),
            and what counts as a positive (see `EventRule`).

    Returns:
        The `Comparison`.

    Example:
        >>> found = eh.compare(split, models=model, repairs="magnitude", strengths=[], seeds=1)
        >>> [entry.name for entry in found.entries]
        ['als', 'als + magnitude']
    """
    tables, rule = separated(options)
    chosen_seeds = list(range(seeds) if isinstance(seeds, int) else dict.fromkeys(seeds))
    _check(max_loss, metric, strengths, chosen_seeds)
    grid = sorted({float(strength) for strength in strengths} - {0})
    if out is not None:
        check_folder(out, OUTPUTS)
        require_other_than(
            (Path(out, name) for name in OUTPUTS), (interactions, tables.get("users"), tables.get("items"))
        )
        check_folder(Path(out, "progress"))
    starts = [named_model(model, 0) for model in _several(models)]
    methods = [_budgeted(repair, max_loss) for repair in _several(repairs)]
    require_split(interactions, *starts)
    log = (
        None
        if isinstance(interactions, Split) or is_split(interactions)
        else read_log(interactions, EventRule.of(interactions, **rule))
    )
    setup = EvaluationSetup.read(
        interactions if log is None else log,
        by=by,
        test_from=test_from,
        rule=rule,
        seed=chosen_seeds[0],
        content=content,
        k=k,
        mdg_depth=mdg_depth,
        tables=tables,
    )
    if setup.split.valid.is_empty():
        raise InputError("The split has no validation rows, and the best method is chosen on those.")
    if any(isinstance(start, Model) for start in starts):  # All models then learn from the training part alone.
        setup = replace(setup, refits=False)
    for fitted in (start for start in starts if isinstance(start, Model)):
        with suppress(InputError):  # The round reports it as that model's failure.
            setup = setup.grouped_like(setup.adopt(fitted))
    cold = setup.pool is not None
    starts = starts or [default_model(setup, 0)]
    if repairs is None:
        methods = [_budgeted(name, max_loss) for name in (NEW_ITEM_REPAIRS if cold else CATALOGUE_REPAIRS)]
    contenders = _labelled(starts), _labelled(methods)

    result_cache = ResultCache(None if out is None else Path(out, "progress").expanduser())
    measured: dict[tuple[str, str | None], list[Measured]] = defaultdict(list)
    for seed in chosen_seeds:
        if log is not None and seed != chosen_seeds[0]:
            setup = replace(setup, split=split(log, by, test_from=test_from, seed=seed))
        for one in Round(setup, seed, grid, result_cache).measure(*contenders):
            measured[one.model, one.repair].append(one)
    entries = [Entry.of(each) for each in measured.values()]
    if not any(entry.test for entry in entries):
        raise InputError(f"No method could be measured. {entries[0].name}: {entries[0].error}")

    given = [one for one in (*starts, *_several(repairs)) if isinstance(one, Method)]
    named = {
        "model": ",".join(one.name if isinstance(one, Method) else "MODEL" for one in starts),
        "repair": None if repairs is None else ",".join(one.name for one in methods) or "none",
        "set": {name: value for one in given for name, value in one.given(f"{one.name}.").items()},
    }
    chosen = {"max_loss": max_loss, "metric": metric, "by": by, "test_from": test_from, "k": k, "mdg_depth": mdg_depth}
    runs = {"strengths": ",".join(map(str, grid)) or "none", "seeds": len(chosen_seeds), "seed": chosen_seeds[0]}
    settings = {
        "command": command_line(
            "compare", interactions, **options, **named, **chosen, **runs, content=content, out="out"
        ),
        "data": table_name(interactions),
        **table_names(users=tables.get("users"), items=tables.get("items")),
        **setup.described(given=log is None),
        "new_items": cold,
        "k": setup.k,
        "mdg_depth": setup.mdg_depth,
        "seeds": chosen_seeds,
        "strengths": grid,
    }
    metric = metric or ("mdg_min10" if cold else "rsp" if setup.tables["item_group"] else "gini")
    result = Comparison(entries, metric, max_loss, settings)
    if out is not None:
        result.save(out)
    return result


def _check(max_loss: float, metric: str | None, strengths: Sequence[float], seeds: Sequence[int]) -> None:
    if not 0 <= max_loss <= 1:
        raise InputError(f"The budget is a share of NDCG from 0 to 1, such as 0.03, not {max_loss}.")
    if metric is not None and metric not in METRICS:
        raise InputError(f"The best method cannot be chosen by {metric!r}. Choose from: {', '.join(METRICS)}.")
    if not all(0 <= strength <= 1 for strength in strengths):
        raise InputError(f"Each strength must be from 0 to 1, not {list(strengths)}.")
    if not seeds or not all(isinstance(seed, int) and 0 <= seed < 2**31 for seed in seeds):
        raise InputError("Give at least one seed, each a whole number from 0 to 2,147,483,647.")


def _several(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _budgeted(repair: str | Repair, max_loss: float) -> Repair:
    """One that comes with a strength or a budget of its own keeps it."""
    method = registry.method_class(repair, registry.REPAIRS)() if isinstance(repair, str) else repair
    if not isinstance(method, Repair):
        raise InputError(f"A repair is a name or a method such as evenhand.FairRec(), not {type(repair).__name__}.")
    return method.with_settings(max_loss=max_loss) if method.strength is method.max_loss is None else method


def _labelled[Contender: Method | Model](contenders: Sequence[Contender]) -> dict[str, Contender]:
    """Each by its name, and where several share one, by the settings that tell them apart."""
    names = [" + ".join(one.methods) if isinstance(one, Model) else one.name for one in contenders]
    labelled: dict[str, Contender] = {}
    repeats = Counter[str]()
    for name, one in zip(names, contenders, strict=True):
        peers = [other.recipe.settings for same, other in zip(names, contenders, strict=True) if same == name]
        own = [
            f"{setting}={value}"
            for setting, value in one.recipe.settings.items()
            if value is not None and any(peer.get(setting) != value for peer in peers)
        ]
        label = f"{name} ({', '.join(own)})" if own else name
        repeats[label] += 1
        labelled[label if repeats[label] == 1 else f"{label} #{repeats[label]}"] = one
    return labelled
