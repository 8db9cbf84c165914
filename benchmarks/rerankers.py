"""The re-rankers' speed beside FairDiverse's, and their time and memory on a large catalogue.

    python -m venv PEER && PEER/bin/pip install cvxpy tqdm pandas pyarrow && PEER/bin/pip install --no-deps fairdiverse
    OMP_NUM_THREADS=1 python -m benchmarks.rerankers --peer PEER/bin/python

FairDiverse 1.0.0 lacks ElasticRank; install it from its repository.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

import evenhand as eh
from benchmarks.harness import in_new_process, peak_gb, print_table, timed, yardstick
from evenhand.ranking.engine import Request
from evenhand.registry import method_class

RERANKERS = ("fairrec", "dpp", "uof", "cpfair", "p-mmf", "elasticrank", "xquad", "calibrated", "magnitude")
MATCHES: list[tuple[str, str, Any]] = [
    ("ml-100k", "items", eh.FairRec(strength=0.25, whole_copies=True)),
    ("ml-100k", "groups", eh.PMMF(strength=1, providers="groups")),
    ("ml-100k", "items", eh.ElasticRank(strength=0.5)),
    *(
        (name, "groups", method)
        for method in (eh.ElasticRank(strength=0.5, providers="groups"), eh.CPFair(strength=0.5))
        for name in ("ml-100k", "ml-1m", "amazon-grocery")
    ),
]


def beside_fairdiverse(peer: Path, folder: Path) -> None:
    """FairDiverse starts from a finished matrix of scores. Our CPU time includes working the scores out."""
    rows = []
    for name, providers, method in MATCHES:
        model = yardstick(name)[1]
        request = Request.everyone(model.data.train, 10)
        scores = expit(model.scorer.block(request.users, request.items))  # It needs them positive, and seen ones 0.
        scores[model.data.train.nonzero()] = 0
        labels = request.items if providers == "items" else model.data.item_groups.labels
        np.savez(folder / "scores.npz", scores=scores, providers=labels)
        script = Path(__file__).with_name("fairdiverse_peer.py")
        done = in_new_process(script, method.name, folder / "scores.npz", python=peer)
        rank = partial(method.fit(model).rank, request)
        ours, theirs = min(timed(rank).cpu_seconds for _ in range(5)), json.loads(done.output)
        figures = round(1000 * theirs["seconds"]), theirs["seconds"] / ours
        plain = min(timed(partial(model.rank, request)).cpu_seconds for _ in range(5))
        rows.append([method.name, name, labels.max() + 1, 1000 * plain, 1000 * ours, *figures])
        if method.name == "fairrec":
            same = (rank().items[:, :, None] == np.array(theirs["lists"])[:, None, :]).any(axis=2).mean()
            print(f"FairRec: {same:.2%} of the slots hold the same item in both.\n")
    print_table(["Method", "Data", "Providers", "Plain top k, ms", "evenhand, ms", "FairDiverse, ms", "Ratio"], rows)


def alone(name: str, data: str) -> None:
    """Fit at strength ½ with validation data, then make everyone's lists."""
    split, model = yardstick(data)
    fitted = timed(lambda: method_class(name)(strength=0.5).fit(model, split.valid))
    served = timed(lambda: fitted.result.recommend(k=10))
    print(json.dumps([name, fitted.cpu_seconds, served.cpu_seconds, peak_gb()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", type=Path, help="The Python that has FairDiverse.")
    parser.add_argument("--large", default="gowalla", help="The yardstick for time and memory, or none.")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        alone(arguments.only, arguments.large)
        return
    if arguments.peer:
        with tempfile.TemporaryDirectory() as folder:
            beside_fairdiverse(arguments.peer, Path(folder))
    if arguments.large != "none":
        command = "-m", "benchmarks.rerankers", "--large", arguments.large, "--only"
        rows = [json.loads(in_new_process(*command, name).output) for name in RERANKERS]
        print_table([arguments.large, "Fit, CPU s", "Lists, CPU s", "Peak GB"], rows)


if __name__ == "__main__":
    main()
