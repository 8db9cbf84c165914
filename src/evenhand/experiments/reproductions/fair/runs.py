"""Runs of methods on one data set, each kept in the study's result cache when it ends."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from evenhand import registry
from evenhand.experiments.reproductions.fair.corpora import Corpus
from evenhand.experiments.reproductions.fair.experiment import Experiment
from evenhand.experiments.reproductions.fair.probes import examine
from evenhand.experiments.result_cache import ResultCache, digest, failure
from evenhand.io.readers.logs import read_log
from evenhand.io.readers.tables import read_side_table
from evenhand.method import Method
from evenhand.models.neural.fair import FAiR
from evenhand.progress import track

Record = dict[str, Any]
OPTIMAL, PAPER = "optimal", "fair-paper"
"""Rows that are not registered methods: the perfect ranker, and FAiR with the paper's preset for the data set."""


class Runs:
    def __init__(
        self, corpus: Corpus, folder: Path, result_cache: ResultCache, seeds: range, fair: dict[str, Any]
    ) -> None:
        """`fair` holds settings for every run of FAiR."""
        self.corpus, self.seeds, self.failures = corpus, seeds, dict[str, str]()
        self.pairs = read_log(folder / corpus.interactions).positives
        self.users = None if corpus.users is None else read_side_table(folder / corpus.users, "user")
        self._journal, self.fair_settings = result_cache, fair
        self._data_key = digest(corpus, self.pairs, self.users)
        self._benches: dict[int, Experiment] = {}

    def experiment(self, seed: int) -> Experiment:
        if seed not in self._benches:
            self._benches[seed] = Experiment.of(self.corpus, self.pairs, self.users, seed)
        return self._benches[seed]

    def graded(
        self, name: str, seeds: range | None = None, *, choose_epoch: bool = True, **variant: Any
    ) -> list[Record]:
        """`Experiment.grade` of each run that did not fail. `variant` changes FAiR's settings."""

        def work(experiment: Experiment, method: Any) -> Record:
            keep = name in ("fair", "als") and not variant
            return experiment.grade(method and experiment.train(method, keep=keep, choose_epoch=choose_epoch))

        return self._each("graded" if choose_epoch else "last-epoch", name, variant, seeds or self.seeds, work)

    def examined(self, seeds: range, *, draw: bool) -> list[Record]:
        """`examine` of FAiR's embeddings."""

        def work(experiment: Experiment, method: FAiR) -> Record:
            scorer = experiment.train(method, keep=True).scorer.embeddings
            assert scorer is not None
            return examine(experiment.data, experiment.inputs(method), scorer.vectors, experiment.seed, draw=draw)

        return self._each("drawn" if draw else "probed", "fair", {}, seeds, work)

    def method(self, name: str, seed: int, **variant: Any) -> Method | None:
        if name not in ("fair", PAPER):
            return None if name == OPTIMAL else registry.method_class(name, registry.METHODS)(seed=seed)
        preset = {"preset": self.corpus.in_paper} if name == PAPER else {}
        settings = {"user_to_user": self.corpus.user_to_user, **preset, **self.fair_settings, **variant, "seed": seed}
        return FAiR(**settings)

    def _each(
        self, kind: str, name: str, variant: dict[str, Any], seeds: range, work: Callable[[Experiment, Any], Record]
    ) -> list[Record]:
        records = []
        for seed in track(seeds, f"{name} on {self.corpus.name}"):
            label = " ".join([name, *(f"{setting}={value}" for setting, value in variant.items()), f"(seed {seed})"])
            if label in self.failures:
                continue
            try:
                records.append(self._run(kind, self.method(name, seed, **variant), seed, work))
            except Exception as error:  # Whatever one method raises, the others go on.
                self.failures[label] = failure(f"{label} on {self.corpus.name}", error)
        return records

    def _run(self, kind: str, method: Method | None, seed: int, work: Callable[[Experiment, Any], Record]) -> Record:
        return self._journal.result(
            digest(self._data_key, kind, method, seed), lambda: work(self.experiment(seed), method)
        )
