"""Accuracy, fairness and training time of the models for warm items, at their defaults and as their own backbones.

python -m benchmarks.baselines [--data ml-100k] [--no-valid] [--backbones] [--seeds 1] [MODEL ...]
"""

import argparse
import logging
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import SVC

import evenhand as eh
from benchmarks.harness import DATA, print_table, timed
from evenhand.data.splitting.parts import Split
from evenhand.experiments.setup import EvaluationSetup
from evenhand.registry import method_class
from evenhand.serving.model import Model

BACKBONES: dict[str, dict[str, Any]] = {
    "cfc": {"fairness_weight": 0},
    "fultr": {"fairness_weight": 0},
    "dpr-rsp": {"fairness_weight": 0},
    "dpr-reo": {"fairness_weight": 0},
    "autodebias": {"meta_rate": 0},
    "macr": {"reference": 0},
}
MODELS = ("random", "popular", "als", "bpr", "ncf", "lightgcn", *BACKBONES)
METRICS = ("ndcg", "rsp", "reo", "head_share", "coverage")


def leakage(model: Model) -> float:
    """The best AUC with which fresh classifiers tell the group of held-out users from their vectors."""
    users = np.random.default_rng(0).permutation(len(model.data.users))[:3000]
    vectors, labels = model.scorer.vectors[0][users], model.data.user_groups.labels[users]
    probes = LogisticRegression(max_iter=1000), SVC(), RandomForestClassifier(50, min_samples_leaf=3, random_state=0)
    folds = StratifiedKFold(4)
    return max(cross_val_score(probe, vectors, labels, scoring="roc_auc", cv=folds).mean() for probe in probes)


def measured(setup: EvaluationSetup, trainer: Any, with_valid: bool) -> list[float]:
    parts = setup.split
    timing = timed(partial(trainer.fit, parts.train, parts.valid if with_valid else None))
    metrics = setup.audit(setup.lists(timing.result), references=False).metrics
    leak = leakage(timing.result) if trainer.name == "cfc" else np.nan
    return [*(metrics[name].value for name in METRICS), leak, timing.cpu_seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--data", default="ml-100k", help="the name of a fixed split")
    parser.add_argument("--no-valid", action="store_true", help="train without validation data")
    parser.add_argument("--backbones", action="store_true", help="also train each fair method with its fairness off")
    parser.add_argument("--seeds", type=int, default=1, help="report the mean of this many")
    options = parser.parse_args()
    logging.getLogger("evenhand").setLevel(logging.ERROR)
    setup, small = (
        EvaluationSetup(Split.read(DATA / "yardstick" / options.data)),
        eh.marketplace(50, 40, 400).interactions,
    )
    rows = []
    for name in options.models:
        method = method_class(name)
        method().fit(small)  # Imports and compilation are not timed.
        variants = {name: {}}
        if options.backbones and name in BACKBONES:
            variants[f"{name}, backbone"] = BACKBONES[name]
        for label, settings in variants.items():
            trainers = [method(seed=seed, **settings) for seed in range(options.seeds)]
            *values, seconds = np.mean([measured(setup, one, not options.no_valid) for one in trainers], axis=0)
            rows.append([label, *("" if np.isnan(value) else f"{value:.3f}" for value in values), f"{seconds:.1f}"])
    print_table(["model", *METRICS, "leakage", "CPU s"], rows)


if __name__ == "__main__":
    main()
