"""The training loop: epochs, progress, history, and the choice of an epoch on validation data."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, SupportsFloat

from evenhand.errors import InputError
from evenhand.models.neural.training.settings import NeuralSettings
from evenhand.progress import track

Losses = Mapping[str, SupportsFloat]


@dataclass(frozen=True)
class Trained[Snapshot]:
    best: Snapshot
    epoch: int
    """The epoch that `best` is from, counted from 1. Training for that many without validation data gives it again."""
    history: list[dict[str, Any]]
    """For each epoch: its number, its mean losses, and its validation metrics where it was validated."""


def train_epochs[Snapshot](
    settings: NeuralSettings,
    run_epoch: Callable[[], Iterable[Losses]],
    snapshot: Callable[[], Snapshot],
    validate: Callable[[Snapshot], Mapping[str, float | None]] | None = None,
    *,
    maximise: str = "ndcg",
    warm_up: int = 0,
) -> Trained[Snapshot]:
    """Train for `settings.most_epochs`, or until the validation metric `maximise` has stopped rising.

    `run_epoch` takes the steps of one epoch and yields the detached losses of each, by name. `snapshot` copies what is
    to be kept (as a rule a `Scorer`) out of the network, and `validate` measures such a copy. Without `validate` the
    last epoch is kept. The first `warm_up` epochs are measured, but kept only if there are no others.
    """
    history: list[dict[str, Any]] = []
    kept: tuple[Snapshot, int] | None = None
    best_value, since_best = -math.inf, 0
    most = settings.most_epochs(validated=validate is not None)
    for epoch in track(range(1, most + 1), f"Training {settings.name}"):
        row: dict[str, Any] = {"epoch": epoch, **_mean_losses(run_epoch(), settings, epoch)}
        history.append(row)
        if validate is None or not (epoch == most or epoch % settings.validate_every == 0):
            continue
        candidate = snapshot()
        row.update(validate(candidate))
        if epoch <= warm_up or row[maximise] is None:
            continue
        if row[maximise] > best_value:
            kept, best_value, since_best = (candidate, epoch), row[maximise], 0
        elif (since_best := since_best + 1) >= settings.patience:
            break
    if kept is None:
        return Trained(snapshot(), len(history), history)
    logging.getLogger("evenhand").info(f"{settings.name}: kept epoch {kept[1]} of {len(history)}.")
    return Trained(*kept, history)


def _mean_losses(steps: Iterable[Losses], settings: NeuralSettings, epoch: int) -> dict[str, float]:
    values = defaultdict(list)
    for losses in steps:
        for name, loss in losses.items():
            values[name].append(float(loss))
            if not math.isfinite(values[name][-1]):
                raise InputError(
                    f"Training {settings.name} diverged in epoch {epoch}: its {name} is {values[name][-1]}. "
                    f"Set a learning_rate below {settings.learning_rate:g}."
                )
    return {name: fmean(series) for name, series in values.items()}
