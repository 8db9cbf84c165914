"""How much of the groups is left in embeddings: what fresh classifiers find, and what t-SNE shows."""

from typing import Any

import numpy as np

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.dataset import Dataset
from evenhand.experiments.reproductions.fair.experiment import Vectors

_FOLDS = 5
_PROBED, _DRAWN = 1500, 400
"""The most members of each group that a classifier gets, and that a picture shows."""


def examine(data: Dataset, before: Vectors, after: Vectors, seed: int, *, draw: bool) -> dict[str, Any]:
    """For users and items with training data, before and after the filters."""
    scores, clouds = {}, {}
    sides = (("users", data.user_groups, data.user_counts), ("items", data.item_groups, data.item_counts))
    for place, (side, groups, counts) in enumerate(sides):
        labels = np.where(counts > 0, groups.labels, -1)
        probed, drawn = _some_of_each(labels, _PROBED, seed), _some_of_each(labels, _DRAWN, seed)
        for stage, vectors in (("before", before[place]), ("after", after[place])):
            scores[f"{side} {stage}"] = recovery(vectors[probed], labels[probed], seed)
            if draw:
                points = _tsne(vectors[drawn], seed)
                clouds[f"{side} {stage}"] = {
                    name: points[labels[drawn] == group].T.tolist() for group, name in enumerate(groups.names)
                }
    return {"scores": scores, "clouds": clouds}


def recovery(vectors: Floats, labels: Codes, seed: int) -> dict[str, float | None]:
    """Cross-validated AUC of a linear and of a non-linear classifier. 0.5 is chance."""
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    classifiers = {
        "linear": make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000)),
        "forest": ExtraTreesClassifier(100, random_state=seed),
    }
    sizes = np.unique(labels, return_counts=True)[1]
    if len(sizes) < 2 or sizes.min() < _FOLDS:
        return dict.fromkeys(classifiers)
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=seed)
    return {
        name: float(cross_val_score(classifier, vectors, labels, cv=folds, scoring="roc_auc_ovo").mean())
        for name, classifier in classifiers.items()
    }


def _some_of_each(labels: Array, most: int, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    return np.concatenate(
        [rng.permutation(np.flatnonzero(labels == group))[:most] for group in range(labels.max() + 1)]
    )


def _tsne(vectors: Floats, seed: int) -> Array:
    from sklearn.manifold import TSNE

    points = TSNE(perplexity=min(30, len(vectors) / 4), max_iter=500, random_state=seed).fit_transform(vectors)
    return np.asarray(points, np.float64).round(2)
