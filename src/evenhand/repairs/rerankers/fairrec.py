"""FairRec: every item gets a floor of exposure, and users take turns to pick, so that nobody bears all of its cost."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from evenhand.arrays import Array, Codes, Mask
from evenhand.data.dataset import Dataset
from evenhand.data.groups import whole_share
from evenhand.io.storage import stored
from evenhand.kernels.decorators import kernel
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.scorers import Scorer
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.repair import Repair
from evenhand.repairs.rerankers.policies import AllocationPolicy
from evenhand.repairs.rerankers.provider_candidates import offered_items

_WISHES = 24
"""The best items with a copy left that are kept for each user. They are fetched again when they run out."""
_FEWEST_REFRESHED = 64


class FairRec(Repair):
    """The strength is the paper's α: the share of all slots that is guaranteed to the items, in equal parts."""

    name = "fairrec"
    purpose = "Guarantees every item a floor of exposure; users pick in turns."
    source = "Patro, Biswas, Ganguly, Gummadi and Chakraborty, WWW 2020"
    exportable = False
    serves_one_user = False

    whole_copies: bool = Field(
        False, description="Round each item's copies down, as the paper does. The effect then rises in steps."
    )

    def prepare(self, context: RepairContext) -> PreparedRepair:
        return lambda strength: RepairResult(context.model.scorer, RoundRobin(context.k, strength, self.whole_copies))


@stored("fairrec")
@dataclass(frozen=True, eq=False)
class RoundRobin(AllocationPolicy):
    alpha: float
    whole_copies: bool

    def allot(self, scorer: Scorer, data: Dataset, request: Request) -> Codes:
        best, items = top_k(scorer, request).items, offered_items(scorer, request)
        held = np.full(best.shape, -1, np.int32)
        floor, spare = divmod(whole_share(self.alpha, int((best >= 0).sum())), max(len(items), 1))
        if self.whole_copies and not floor:
            logging.getLogger("evenhand").warning(
                f"fairrec at strength {self.alpha:g} has less than one whole copy for each item, so it changes no list."
            )
        copies = np.full(len(data.items), -1, np.int64)
        copies[items] = floor
        _take_turns(scorer, request, copies, 0 if self.whole_copies else spare, held)
        _top_up(held, best, len(data.items))
        return held


def _take_turns(scorer: Scorer, request: Request, copies: Array, spare: int, held: Codes) -> None:
    """The first phase. An item whose `copies` are down to 0 can still take one of the `spare` ones, which makes −1."""
    n_users, turn, ahead = len(held), 0, len(held)
    wishes, next_wish = np.empty((n_users, _WISHES), np.int32), np.full(n_users, _WISHES, np.int32)
    while turn < held.size:
        left = copies >= (spare == 0)
        if not left.any():
            return
        rows = _running_out(wishes, next_wish, left, np.arange(turn, min(turn + ahead, held.size)) % n_users)
        depth = _WISHES + min((turn + ahead) // n_users, held.shape[1])  # Room for what they already hold.
        pool = np.flatnonzero(left).astype(np.int32)
        found = top_k(scorer, replace(request, k=depth, users=request.users[rows], pool=pool)).items
        _renew(wishes, next_wish, rows, found, held, len(copies))
        before = turn
        turn, spare = _pick(wishes, next_wish, copies, spare, held, turn)
        ahead = min(n_users, max(_FEWEST_REFRESHED, 2 * (turn - before), ahead // 2))


@kernel
def _pick(wishes: Codes, next_wish: Codes, copies: Array, spare: int, held: Codes, first: int) -> tuple[int, int]:
    """Go on until a user's wishes run out. A wish of −1 says that nothing is left for them, and they pass."""
    for turn in range(first, held.size):
        row = turn % len(held)
        while True:
            if next_wish[row] == _WISHES:
                return turn, spare
            item = wishes[row, next_wish[row]]
            if item < 0:
                break
            next_wish[row] += 1
            if copies[item] >= (spare == 0):
                spare -= copies[item] == 0
                copies[item] -= 1
                held[row, turn // len(held)] = item
                break
    return held.size, spare


@kernel
def _running_out(wishes: Codes, next_wish: Codes, left: Mask, rows: Array) -> Array:
    low = np.empty(len(rows), np.bool_)
    for n, row in enumerate(rows):
        live = 0
        for item in wishes[row, next_wish[row] :]:
            live += item < 0 or left[item]
        low[n] = live == 0 or (live < _WISHES // 4 and wishes[row, -1] >= 0)
    return rows[low]


@kernel
def _renew(wishes: Codes, next_wish: Codes, rows: Array, found: Codes, held: Codes, n_items: int) -> None:
    holder = np.full(n_items + 1, -1)
    for n, row in enumerate(rows):
        wishes[row], next_wish[row] = -1, 0
        _add_unheld(wishes[row], 0, found[n], held[row], holder, row)


@kernel
def _top_up(held: Codes, best: Codes, n_items: int) -> None:
    """The second phase: each user's own best items, with no limit on copies."""
    holder = np.full(n_items + 1, -1)
    for row in range(len(held)):
        _add_unheld(held[row], (held[row] >= 0).sum(), best[row], held[row], holder, row)


@kernel
def _add_unheld(target: Codes, filled: int, source: Codes, held: Codes, holder: Array, row: int) -> None:
    for item in held:
        holder[item] = row
    for item in source:
        if filled < len(target) and item >= 0 and holder[item] != row:
            target[filled] = item
            filled += 1
