"""Every repair of a whole catalogue on the yardsticks, each at the strength that a 3% budget gives on validation data.

python -m benchmarks.repairs [--data ml-100k ...] [--repair balance ...] [--blend] [--keep DIR]
"""

import argparse
from pathlib import Path

import evenhand as eh
from benchmarks.harness import print_table, yardstick
from evenhand.evaluation.glossary import term
from evenhand.experiments.comparison.compare import CATALOGUE_REPAIRS
from evenhand.experiments.comparison.result import Comparison

YARDSTICKS = ("ml-100k", "ml-1m", "amazon-grocery", "gowalla")
METRICS = ("gini", "bottom80_recall", "reo", "coverage", "head_share", "upd", "ugf_ndcg")


def show(name: str, result: Comparison) -> None:
    measured = {entry.repair or "base": entry for entry in result.entries if entry.error is None}
    rows = [
        [
            label,
            "" if entry.strength is None else f"{entry.strength:.2f}",
            f"{entry.test['loss'].value:.1%}",
            *(f"{entry.test[metric].value:.3f}" for metric in METRICS),
        ]
        for label, entry in measured.items()
    ]
    print_table([name, "Strength", "NDCG lost", *(term(metric).title for metric in METRICS)], rows)
    if "balance" in measured:
        for metric in METRICS:
            sign = -1 if term(metric).better == "higher" else 1
            merit = {label: round(sign * (entry.test[metric].value or 0), 3) for label, entry in measured.items()}
            ahead = [label for label in sorted(merit, key=merit.__getitem__) if merit[label] < merit["balance"]]
            print(f"Ahead of balance on {metric}: {', '.join(ahead) or 'none'}")
        print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", nargs="+", default=YARDSTICKS)
    parser.add_argument("--repair", nargs="+", default=CATALOGUE_REPAIRS)
    parser.add_argument("--keep", type=Path, help="A folder for each comparison, so that a later run can resume.")
    parser.add_argument("--blend", action="store_true", help="Give every repair a blend base, in place of ALS.")
    arguments = parser.parse_args()
    for name in arguments.data:
        split, model = yardstick(name)
        model = eh.Blend().fit(split.train, split.valid) if arguments.blend else model
        out = arguments.keep and arguments.keep / name
        show(name, eh.compare(split, models=model, repairs=arguments.repair, strengths=[], seeds=1, out=out))


if __name__ == "__main__":
    main()
