"""One function for each of the paper's tables and figures."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from evenhand.data.dataset import Dataset
from evenhand.experiments.reproductions.fair import published
from evenhand.experiments.reproductions.fair.results import Finding, Row, Table
from evenhand.experiments.reproductions.fair.runs import PAPER, Runs
from evenhand.progress import track

ABLATIONS: dict[str, dict[str, Any]] = {
    "FAiR": {},
    "centring alone, no training": {"epochs": 1, "learning_rate": 1e-30},  # Too small a step to change a weight.
    "user side only": {"lambda_item": 0, "lambda_scale": 0},
    "item side only": {"lambda_user": 0},
    "explicit only": {"lambda_scale": 0},
    "implicit only": {"lambda_user": 0, "lambda_item": 0},
    "no FiLM": {"film": "none"},
    "FiLM by Eq. 13-14": {"film": "matrix"},
    "no centring": {"centring": 0},
    "no anchors": {"user_anchor": 0, "item_anchor": 0},
}
LAMBDAS = (0.01, 0.1, 1.0, 10.0)
_SWEEP_EPOCHS = 10
_LABELS = {"autodebias": "autodebias (pseudo-uniform)"}


def statistics(runs: Runs, _: Sequence[str]) -> Finding:
    data = Dataset.read(runs.pairs, users=runs.users, user_group=runs.corpus.user_group)
    values: dict[str, float] = {"users": data.shape[0], "items": data.shape[1], "pairs": data.train.nnz}
    columns = {name: name.capitalize() for name in values}
    sides = ("user", data.user_groups, data.user_counts), ("item", data.item_groups, data.item_counts)
    for side, groups, counts in sides:
        first = 0 if groups.column is None else int(groups.sizes.argmax())  # The paper's group 1.
        values[f"{side}_share"] = float(groups.sizes[first] / len(counts))
        values[f"{side}_pairs"] = float((counts @ groups.members)[first] / data.train.nnz)
        columns |= {
            f"{side}_share": f"{groups.names[first]}: of {side}s",
            f"{side}_pairs": f"{groups.names[first]}: of pairs",
        }
    row = Row.of(runs.corpus.name, [values], published.TABLE_2[runs.corpus.in_paper])
    return Finding([Table("Table 2: the data", [row], columns)])


def case_study(runs: Runs, methods: Sequence[str]) -> Finding:
    names = [name for name in ("als", "ncf") if name in methods] or methods
    rows = [Row.of(name, [run["top_one"] for run in runs.graded(name)]) for name in names]
    columns = {
        f"{group}_{name}": f"{name.capitalize()}@1, {group} users"
        for name, group in product(("precision", "recall"), ("active", "rest"))
    } | {"head_slot_share": "Head's share of lists", "head_hit_share": "Head's share of hits"}
    whole = {f"whole_{name}": heading for name, heading in columns.items()}
    data = runs.experiment(runs.seeds[0]).data
    head = data.item_groups.labels == 0
    popularity = {
        side: np.sort(runs.pairs[side].value_counts()["count"].to_numpy())[::-1][:1000].tolist()
        for side in ("user", "item")
    }
    return Finding(
        [Table("Figs. 3-4: the top item", rows, columns), Table("Figs. 3-4 on all items", rows, whole)],
        {
            "popularity": popularity,
            "head": {
                "items": float(head.mean()),
                "training pairs": float(data.item_counts[head].sum() / data.train.nnz),
            },
        },
    )


def comparison(runs: Runs, methods: Sequence[str]) -> Finding:
    rows = _rows(runs, methods, "main", published.TABLE_3[runs.corpus.in_paper])
    return Finding([Table("Table 3: FAiR and the baselines", rows)])


def regrouped(runs: Runs, methods: Sequence[str]) -> Finding:
    rows = _rows(runs, methods, "regrouped", published.TABLE_5.get(runs.corpus.in_paper, {}))
    return Finding([Table("Table 5: the same models on groups of 5%, 35% and 60% by popularity", rows)])


def ablations(runs: Runs, _: Sequence[str]) -> Finding:
    measured = {
        label: [run["main"] for run in runs.graded("fair", **variant)]
        for label, variant in track(ABLATIONS.items(), "Ablations")
        if not (runs.corpus.user_to_user and "side" in label)  # One filter serves both sides there.
    }
    tables = [Table("Figs. 6-7: ablations", [Row.of(label, values) for label, values in measured.items()])]
    if len(measured["FAiR"]) == len(measured["no FiLM"]) == len(runs.seeds):
        changes = [
            {name: None if None in (value, without[name]) else without[name] - value for name, value in full.items()}
            for full, without in zip(measured["FAiR"], measured["no FiLM"], strict=True)
        ]
        row = Row.of("change", changes, published.TABLE_4[runs.corpus.in_paper])
        tables.append(Table("Table 4: removing FiLM", [row]))
    return Finding(tables)


def curves(runs: Runs, methods: Sequence[str]) -> Finding:
    names = ["fair", *([PAPER] if PAPER in methods else [])]
    return Finding([], {name: run["history"] for name in names for run in runs.graded(name, runs.seeds[:1])})


def embeddings(runs: Runs, _: Sequence[str]) -> Finding:
    first = runs.examined(runs.seeds[:1], draw=True)
    every = first + runs.examined(runs.seeds[1:], draw=False)
    stages = [f"{side} {stage}" for side, stage in product(("users", "items"), ("before", "after"))]
    rows = [Row.of(f"{stage} the filter", [run["scores"][stage] for run in every]) for stage in stages]
    columns = {"linear": "AUC, logistic regression", "forest": "AUC, extra trees"}
    return Finding(
        [Table("Fig. 9: groups recovered by a fresh classifier", rows, columns)], first[0]["clouds"] if first else {}
    )


def sweep(runs: Runs, _: Sequence[str]) -> Finding:
    """One run of each. The λs are constant and the last epoch is kept, or the choice of an epoch would undo them."""
    epochs = runs.fair_settings.get("epochs", _SWEEP_EPOCHS)
    rows, points = [], []
    for scale, item, user in track(
        list(product(LAMBDAS, [0.0] if runs.corpus.user_to_user else LAMBDAS, LAMBDAS)), "λs"
    ):
        variant: dict[str, Any] = {"lambda_user": user, "lambda_item": item, "lambda_scale": scale}
        done = runs.graded("fair", runs.seeds[:1], choose_epoch=False, ramp_epochs=0, epochs=epochs, **variant)
        rows.append(Row.of(f"{user:g} / {item:g} / {scale:g}", [run["main"] for run in done]))
        points.append(variant | rows[-1].mean)
    return Finding([Table("Fig. 10: λ1 / λ2 / λ3", rows)], {"points": points})


def _rows(runs: Runs, methods: Sequence[str], groups: str, theirs: dict[str, published.Figures]) -> list[Row]:
    return [
        Row.of(
            _LABELS.get(name, name),
            [run[groups] for run in runs.graded(name)],
            theirs.get("fair" if name == PAPER else name),
        )
        for name in track(methods, "Methods")
    ]


PARTS: dict[str, Callable[[Runs, Sequence[str]], Finding]] = {
    "statistics": statistics,
    "case-study": case_study,
    "comparison": comparison,
    "ablations": ablations,
    "curves": curves,
    "embeddings": embeddings,
    "regrouped": regrouped,
    "sweep": sweep,
}
