"""Run by `benchmarks.rerankers` with the Python that has FairDiverse: time one of its re-rankers on a score matrix."""

import importlib
import importlib.util
import json
import os
import sys
import time
import types
from pathlib import Path
from typing import Any

import numpy as np

PACKAGE = "fairdiverse.recommendation"
METHODS: dict[str, tuple[str, dict[str, float]]] = {
    "fairrec": ("FairRec", {"para": 0.25}),
    "cpfair": ("CPFair", {"lambda": 1}),
    "p-mmf": ("PMMF", {"lambda": 30, "learning_rate": 0.5, "gamma": 0.2}),
    "elasticrank": ("ElasticRank", {"lambda": 1, "t": 1.05, "anchor_rate": 0.1}),
}


def ranker(name: str, settings: dict[str, float], providers: np.ndarray) -> Any:
    """Made without the package's own start-up, which needs PyTorch, Gurobi and a prepared data folder."""
    os.environ["TQDM_DISABLE"] = "1"
    spec = importlib.util.find_spec("fairdiverse")
    assert spec is not None
    assert spec.origin is not None
    for module in ("fairdiverse", PACKAGE, f"{PACKAGE}.rerank_model", f"{PACKAGE}.utils"):
        sys.modules[module] = types.ModuleType(module)
        sys.modules[module].__path__ = [str(Path(spec.origin).parents[1].joinpath(*module.split(".")))]
    # Its own matrix holds integers, which it would convert again for every user. Floats are its best case.
    members = np.eye(providers.max() + 1)[providers]
    vars(sys.modules[f"{PACKAGE}.utils"])["Build_Adjecent_Matrix"] = lambda _: (members, dict(enumerate(providers)))
    method = getattr(importlib.import_module(f"{PACKAGE}.rerank_model.{name}"), name)
    return method({"item_num": len(providers), "group_num": providers.max() + 1, **settings})


def main() -> None:
    arrays = np.load(sys.argv[2])
    scores, method = arrays["scores"], ranker(*METHODS[sys.argv[1]], arrays["providers"])
    seconds: list[float] = []
    while len(seconds) < 5 and sum(seconds) < 2:
        started = time.process_time()
        lists = method.rerank(scores, 10)
        seconds.append(time.process_time() - started)
    print(json.dumps({"seconds": min(seconds), "lists": [list(map(int, lists[user])) for user in range(len(scores))]}))


if __name__ == "__main__":
    main()
