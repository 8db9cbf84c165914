"""`evenhand reproduce fair`: choose the data sets, the parts and the methods, and run them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evenhand import registry
from evenhand.errors import InputError
from evenhand.experiments.reproductions.choices import among
from evenhand.experiments.reproductions.fair.corpora import CORPORA, MOVIELENS_URL, locate
from evenhand.experiments.reproductions.fair.parts import PARTS
from evenhand.experiments.reproductions.fair.results import OUTPUTS, Reproduction
from evenhand.experiments.reproductions.fair.runs import OPTIMAL, PAPER, Runs
from evenhand.experiments.result_cache import ResultCache
from evenhand.io.output.atomic import check_folder
from evenhand.models.neural.fair import FAiR

_FOR_NEW_ITEMS = ("content-knn", "deepmusic", "dropoutnet", "heater", "noise", "scale", "gen")


def reproduce_fair(
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    *,
    datasets: Sequence[str] = ("ml-100k",),
    parts: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    runs: int = 5,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    url: str = MOVIELENS_URL,
) -> Reproduction:
    """Repeat the experiments of FAiR (TOIS 2023). Runs that finished in `out` before are not repeated.

    Args:
        out: The folder for `results.json` and `report.html`.
        data: A folder with a folder for each data set. Without it, MovieLens-100K is downloaded.
        datasets: Which of them to use.
        parts: Which of the paper's tables and figures to make.
        methods: By default every registered one that is not for new items.
        runs: How many repeats. Run n splits and trains with `seed` + n.
        seed: Of the first run.
        settings: FAiR's.
        url: Where MovieLens-100K is downloaded from.

    Returns:
        The tables and figures.

    Example:
        >>> eh.reproduce_fair("out", runs=1)  # doctest: +SKIP
    """
    if runs < 1 or seed < 0:
        raise InputError(f"The study needs at least one run and a seed of 0 or more, not {runs} and {seed}.")
    FAiR(**(settings or {}))
    usual = [*(name for name in registry.METHODS if name not in _FOR_NEW_ITEMS), OPTIMAL]
    methods = among(methods or usual, [*usual, PAPER], "method")
    parts, datasets = among(parts or list(PARTS), PARTS, "part"), among(datasets, CORPORA, "data set")
    out = Path(out).expanduser()
    check_folder(out, OUTPUTS)
    source = None if data is None else Path(data)
    folders = {name: locate(CORPORA[name], source, out / "data", url) for name in datasets}
    result, result_cache = Reproduction({}, {}), ResultCache(out / "runs")
    for name, folder in folders.items():
        done = Runs(CORPORA[name], folder, result_cache, range(seed, seed + runs), dict(settings or {}))
        result.findings[name] = {part: PARTS[part](done, methods) for part in parts}
        result.failures.update({f"{name}: {label}": error for label, error in done.failures.items()})
    result.save(out)
    return result
