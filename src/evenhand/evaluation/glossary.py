"""What each metric is called, what it means and which way is better."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from evenhand.evaluation.metrics import GAP_METRICS, mdg_ends


class Term(NamedTuple):
    title: str
    meaning: str
    better: Literal["higher", "lower"] | None
    highest: float = 1.0
    """No metric is negative."""


_TERMS = {
    "precision": Term("Precision", "The share of a list that the user went on to choose.", "higher"),
    "recall": Term("Recall", "The share of a user's later choices that their list held.", "higher"),
    "hit_rate": Term("Hit rate", "The share of users whose list held at least one later choice.", "higher"),
    "ndcg": Term("NDCG", "Accuracy: 1 when a user's later choices top their list, 0 when it has none.", "higher"),
    "light_ndcg": Term("Light users' NDCG", "That of the less active half of the users with a history.", "higher"),
    "cold_ndcg": Term("Cold users' NDCG", "That of the users with no history.", "higher"),
    "hit_value": Term("Value of hits", "What a user's hits are worth, by the log's weight column.", "higher", math.inf),
    "rsp": Term("RSP", "How unevenly the item groups are shown; 0 is evenly.", "lower", math.inf),
    "reo": Term("REO", "How unevenly the item groups reach the users who want them; 0 is evenly.", "lower", math.inf),
    "gini": Term("Gini", "How concentrated the slots are: 0 when all items get as many, near 1 when few do.", "lower"),
    "coverage": Term("Coverage", "The share of the catalogue that anyone is shown.", "higher"),
    "gini_weighted": Term("Gini by position", "Gini, with a slot counting less the lower it is in its list.", "lower"),
    "hit_coverage": Term("Hit coverage", "The share of the catalogue that reaches a user who wants it.", "higher"),
    "bottom80_recall": Term(
        "Long-tail recall", "The share of later choices outside the most popular 20% that the lists held.", "higher"
    ),
    "head_share": Term("Head share", "The share of slots that the most popular 5% of items take.", "lower"),
    "new_share": Term("New-item share", "The share of slots for items with no training interaction.", None),
    "avg_popularity": Term("Average popularity", "A listed item's mean training count.", "lower", math.inf),
    "upd": Term("UPD", "How far a list's mix of popular and niche items is from the user's own.", "lower"),
}


def metric_names(mdg_shares: Sequence[float] = ()) -> list[str]:
    """Those that an audit will give."""
    gaps = (f"ugf_{name}{end}" for name in GAP_METRICS for end in ("", "_max"))
    return [*_TERMS, *gaps, *mdg_ends(np.zeros((1, 1)), mdg_shares)]


def term(name: str) -> Term:
    """The entry of any metric that an audit gives."""
    if name.startswith("ugf_"):
        accuracy, largest = _TERMS[name.split("_")[1]].title, name.endswith("_max")
        which = "largest" if largest else "mean"
        title = f"{accuracy} gap" + (", largest" if largest else "")
        return Term(title, f"The {which} difference in {accuracy} between two user groups.", "lower")
    if name.startswith("mdg_"):
        end, percent = "worst" if name.startswith("mdg_min") else "best", name[len("mdg_min") :]
        meaning = f"How high the {end}-served {percent}% of items rank for the users who want them; 1 is first."
        return Term(f"MDG, {end} {percent}%", meaning, "higher" if end == "worst" else None)
    return _TERMS[name]
