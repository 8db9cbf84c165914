"""The peer's side of `neural_peers`, run by the peer's Python: LIBRARY MODEL SETTINGS TRAIN.

TRAIN is a CSV of user and item codes. After each epoch this prints a JSON line with the CPU seconds of training so far
and every user's top 10, and waits for a line of input before it goes on.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch

Steps = tuple[Callable[[], Any], Callable[[], torch.Tensor]]
"""One trains an epoch; the other gives the users × items scores."""


def recbole(name: str, settings: dict[str, Any], train: pd.DataFrame) -> Steps:
    # RecBole 1.2.1 uses names that NumPy and SciPy have since dropped.
    vars(np).update(float_=np.float64, complex_=np.complex128, unicode_=np.str_)
    scipy.sparse.dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.trainer import Trainer
    from recbole.utils import get_model, init_seed

    Path("log").mkdir(exist_ok=True)
    train.to_csv("log/log.inter", sep="\t", index=False, header=["user_id:token", "item_id:token"])
    fixed = {"data_path": ".", "use_gpu": False, "eval_args": {"split": {"RS": [1, 0, 0]}}}
    config = Config(name, "log", config_dict=fixed | settings)
    init_seed(0, True)
    dataset = create_dataset(config)
    batches = data_preparation(config, dataset)[0]
    model = get_model(name)(config, batches.dataset)
    trainer = Trainer(config, model)
    users, items = (
        torch.as_tensor(dataset.token2id(f"{side}_id", np.unique(train[side]).astype(str))) for side in ("user", "item")
    )

    def scores() -> torch.Tensor:
        model.eval()
        if name == "NeuMF":
            return torch.stack([model(user.expand(len(items)), items) for user in users])
        user_vectors, item_vectors = model()
        return user_vectors[users] @ item_vectors[items].T

    return lambda: trainer._train_epoch(batches, 0), scores


def lenskit(name: str, settings: dict[str, Any], train: pd.DataFrame) -> Steps:
    from lenskit.data import from_interactions_df
    from lenskit.flexmf import FlexMFImplicitScorer
    from lenskit.training import TrainingOptions

    scorer = FlexMFImplicitScorer(preset=name.lower(), **settings)
    data = from_interactions_df(train, user_col="user", item_col="item")
    trainer = scorer.create_trainer(data, TrainingOptions(rng=0, device="cpu"))
    users, items = (
        torch.as_tensor(known.numbers(np.unique(train[side])))
        for known, side in ((data.users, "user"), (data.items, "item"))
    )

    def scores() -> torch.Tensor:
        return scorer.model.u_layers.sum(0)[users] @ scorer.model.i_layers.sum(0)[items].T

    return trainer.train_epoch, scores


def main() -> None:
    library, name, settings, path = sys.argv[1:]
    del sys.argv[1:]  # RecBole reads the command line too.
    train, lines = pd.read_csv(path), sys.stdout
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        prepare = {"RecBole": recbole, "LensKit": lenskit}[library]
        prepare(name, json.loads(settings), train)[0]()  # A throwaway epoch, so that compilation is not timed.
        (epoch, scores), seconds = prepare(name, json.loads(settings), train), 0.0
        while sys.stdin.readline():
            started = time.process_time()
            epoch()
            seconds += time.process_time() - started
            with torch.no_grad():
                table = scores()
            table[train["user"].tolist(), train["item"].tolist()] = -torch.inf
            print(json.dumps([seconds, table.topk(10).indices.tolist()]), file=lines, flush=True)


if __name__ == "__main__":
    main()
