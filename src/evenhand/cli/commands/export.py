"""`export`: a model as tables for a vector index or another ranker."""

import evenhand as eh
from evenhand.cli import options


def export(model: options.StoredModel, out: options.OutFolder) -> None:
    """Write a model as tables for a vector index or another ranker.

    They are factors with the repair folded in, and each item's scale and price.
    """
    written = eh.load(model).export(out)
    print(f"Wrote {out}: {', '.join(path.name for path in written)}.")
