"""Run by `benchmarks.rerankers` with the Python that has FairDiverse: time one of its re-rankers on a score matrix."""

import importlib
import importlib.util
import json
import os
import sys
import time
import types
from pathlib import Path

import numpy as np

PACKAGE = "fairdiverse.recommendation"


def reranker(name: str, providers: np.ndarray) -> type | None:
    """Its class, without the package's own start-up, which needs PyTorch, Gurobi and a prepared data folder."""
    spec = importlib.util.find_spec("fairdiverse")
    assert spec is not None
    assert spec.origin is not None
    for module in ("fairdiverse", PACKAGE, f"{PACKAGE}.rerank_model", f"{PACKAGE}.utils"):
        sys.modules[module] = types.ModuleType(module)
        sys.modules[module].__path__ = [str(Path(spec.origin).parents[1].joinpath(*module.split(".")))]
    # Its own matrix holds integers, which it would convert again for every user. Floats are its best case.
    members = np.eye(providers.max() + 1)[providers]
    vars(sys.modules[f"{PACKAGE}.utils"])["Build_Adjecent_Matrix"] = lambda _: (members, dict(enumerate(providers)))
    module = f"{PACKAGE}.rerank_model.{name}"
    return getattr(importlib.import_module(module), name) if importlib.util.find_spec(module) else None


def main() -> None:
    os.environ["TQDM_DISABLE"] = "1"
    name, settings, arrays = sys.argv[1], json.loads(sys.argv[2]), np.load(sys.argv[3])
    scores, providers = arrays["scores"], arrays["providers"]
    method = reranker(name, providers)
    if method is None:
        print("null")
        return
    ranker = method({"item_num": len(providers), "group_num": providers.max() + 1, **settings})
    seconds: list[float] = []
    while len(seconds) < 5 and sum(seconds) < 2:
        started = time.process_time()
        lists = ranker.rerank(scores, 10)
        seconds.append(time.process_time() - started)
    print(json.dumps({"seconds": min(seconds), "lists": [list(map(int, lists[user])) for user in range(len(scores))]}))


if __name__ == "__main__":
    main()
