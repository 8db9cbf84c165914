"""Store a tiny model of each method, with its lists, for the test that later releases still open them.

    PYTHONPATH=tests python -m contract.store_models

It adds only what is missing. Once a format is released, its folder must not change.
"""

import json
from pathlib import Path

import polars as pl
from contract.cases import ITEMS, ORDINARY, fitted, imported, quick

from evenhand.io.storage import FORMAT_VERSION
from evenhand.registry import METHODS

STORED = Path(__file__).parent / "stored"


def for_new_items(name):
    """With the first items held out as new ones, to calibrate on."""
    new = pl.col("item") < 8
    base = quick("deepmusic").with_settings(hidden=0).fit(ORDINARY.train.filter(~new), **ORDINARY.tables)
    pool = ORDINARY.items.filter(pl.col("item") >= ITEMS)
    return quick(name, strength=0.6).fit(base, ORDINARY.train.filter(new), pool=pool, k=2)


KINDS = {name: lambda name=name: fitted(name) for name in METHODS} | {
    "imported-factors": imported,
    "imported-scores": lambda: imported(table=True),
    "balance-for-new-items": lambda: for_new_items("balance"),
    "head-penalty-on-ncf": lambda: quick("head-penalty", strength=0.6).fit(fitted("ncf")),
}


def lists_of(model):
    return model.recommend(k=3).select("user", "item", pl.col("score").cast(pl.Float64).round_sig_figs(6))


if __name__ == "__main__":
    folder = STORED / f"format-{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for kind, make in KINDS.items():
        if not (folder / kind).exists():
            model = make()
            model.save(folder / kind)
            (folder / f"{kind}.json").write_text(json.dumps(lists_of(model).to_dict(as_series=False)) + "\n")
