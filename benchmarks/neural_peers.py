"""CPU seconds of training until NCF and LightGCN reach a validation NDCG@10, beside RecBole's and LensKit's.

OMP_NUM_THREADS=1 python -m benchmarks.neural_peers PEER_PYTHON

PEER_PYTHON has torch, lenskit and recbole. The same code grades everyone after every epoch, and only the epochs are
timed. A peer runs at its defaults, and again with the sizes and rate that evenhand uses. LensKit has no NCF.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness import DATA, print_table, timed
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import row_codes
from evenhand.evaluation.evaluator import Evaluator
from evenhand.models.neural.training import torch_session
from evenhand.registry import method_class

TARGETS = {"lightgcn": 0.25, "ncf": 0.22}
"""About the validation NDCG that goes with a test NDCG of 0.30 and 0.26."""
PEERS: dict[str, list[tuple[str, str, dict[str, Any]]]] = {
    "lightgcn": [
        ("RecBole", "LightGCN", {}),
        ("RecBole", "LightGCN", {"n_layers": 3, "train_batch_size": 8000, "learning_rate": 0.025, "reg_weight": 5e-4}),
        ("LensKit", "LightGCN", {}),
        ("LensKit", "LightGCN", {"learning_rate": 0.025}),
    ],
    "ncf": [
        ("RecBole", "NeuMF", {}),
        (
            "RecBole",
            "NeuMF",
            {
                "mlp_embedding_size": 32,
                "mlp_hidden_size": [32, 16, 8],
                "dropout_prob": 0.0,
                "train_neg_sample_args": {"distribution": "uniform", "sample_num": 4},
                "train_batch_size": 20_000,
                "learning_rate": 0.007,
            },
        ),
    ],
}
Curve = Iterator[tuple[float, float]]
"""The CPU seconds so far and the NDCG, after each epoch."""


def ours(name: str, evaluator: Evaluator) -> Curve:
    trainer, seconds = method_class(name)(device="cpu"), 0.0
    trainer.with_settings(epochs=1).learn(evaluator.data, None)  # So that compilation is not timed.
    with torch_session(trainer) as device:
        network = trainer.network(evaluator.data, device)
        while True:
            seconds += timed(lambda: list(network.epoch())).cpu_seconds
            yield seconds, evaluator.ndcg(network.scorer())


def theirs(python: str, library: str, model: str, settings: dict[str, Any], train: Path, evaluator: Evaluator) -> Curve:
    command = [python, Path(__file__).with_name("neural_peer_epochs.py"), library, model, json.dumps(settings), train]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        assert peer.stdout is not None
        while True:
            print(file=peer.stdin, flush=True)
            if not (line := peer.stdout.readline()):
                raise SystemExit(f"{library} stopped.")
            seconds, lists = json.loads(line)
            yield seconds, float(evaluator.accuracy(np.array(lists, np.int32))[evaluator.graded].mean())


def race(curve: Curve, target: float, limit: float) -> tuple[int, float, float]:
    """The epochs, seconds and best NDCG at the target or the time limit, whichever comes first."""
    epochs, seconds, best = 0, 0.0, 0.0
    while best < target and seconds < limit:
        seconds, ndcg = next(curve)
        epochs, best = epochs + 1, max(best, ndcg)
    return epochs, seconds, best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("models", nargs="*", default=list(TARGETS))
    parser.add_argument("--limit", type=float, default=20, help="CPU seconds after which a contender is stopped")
    options = parser.parse_args()
    folder = DATA / "yardstick" / "ml-100k"
    data = Dataset.read(folder / "train.parquet")
    evaluator = Evaluator.of(data, data.known_pairs(folder / "valid.parquet", "the held-out pairs"))
    with tempfile.TemporaryDirectory() as scratch:
        train = Path(scratch) / "train.csv"
        pl.DataFrame({"user": row_codes(data.train), "item": data.train.indices}).write_csv(train)
        for name in options.models:
            target = TARGETS[name]
            results = {"evenhand": race(ours(name, evaluator), target, options.limit)}
            for library, model, settings in PEERS[name]:
                curve = theirs(options.python, library, model, settings, train, evaluator)
                results[f"{library}, {'our settings' if settings else 'defaults'}"] = race(curve, target, options.limit)
            rows = [
                [label, epochs, seconds, best, f"{'> ' * (best < target)}{seconds / results['evenhand'][1]:.1f}"]
                for label, (epochs, seconds, best) in results.items()
            ]
            print_table([f"{name} to {target}", "epochs", "CPU s", "NDCG reached", "× evenhand"], rows)


if __name__ == "__main__":
    main()
