"""Test items among sampled others, for evaluation on candidates."""

import numpy as np
import polars as pl

from evenhand.data.dataset import each
from evenhand.data.ids import Ids
from evenhand.data.pairs import code_pairs, union
from evenhand.data.sampling import fill_at_random
from evenhand.io.readers.event_rule import EventRule
from evenhand.io.readers.logs import read_more
from evenhand.io.readers.tables import read_pairs
from evenhand.io.sources import Source


def sample_candidates(
    test: Source, *, avoid: Source | list[Source], negatives: int = 10, seed: int = 0
) -> pl.DataFrame:
    """Draw the pairs for an evaluation on sampled candidates.

    Args:
        test: The held-out interactions.
        avoid: More interactions whose items are never drawn for their user, such as the training data.
        negatives: How many items to draw for each test user.
        seed: Of the draws.

    Returns:
        A table of `user, item`: each test user's test items, and the drawn ones.

    Example:
        >>> pairs = eh.sample_candidates(split.test, avoid=[split.train], negatives=5)
        >>> len(pairs) == len(split.test) + 5 * split.test["user"].n_unique()
        True
    """
    tables = [read_more(test, EventRule.of(test), "the test data", times=False).positives]
    tables += [read_pairs(source) for source in each(avoid)]
    users, items = (Ids.of(*(table[side] for table in tables)) for side in ("user", "item"))
    tested, *others = (code_pairs(table, users, items) for table in tables)
    graded = np.flatnonzero(np.diff(tested.indptr))
    drawn = np.full((len(graded), min(negatives, len(items))), -1, np.int32)
    fill_at_random(drawn, np.arange(len(items), dtype=np.int32), union(tested, *others)[graded], seed, graded)
    rows, columns = tested.nonzero()
    codes = np.concatenate([rows, graded[np.nonzero(drawn >= 0)[0]]]), np.concatenate([columns, drawn[drawn >= 0]])
    return pl.DataFrame({"user": users.take(codes[0]), "item": items.take(codes[1])}).sort("user", "item")
