"""Personalised xQuAD: a list gets items from each group that the user's history has and the list so far lacks."""

import logging
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.dataset import Dataset
from evenhand.data.groups import Groups
from evenhand.io.storage import stored
from evenhand.kernels.decorators import inner_kernel, kernel
from evenhand.ranking.engine import Ranked
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.repair import Repair
from evenhand.repairs.rerankers.policies import Reordering, relevance
from evenhand.repairs.rerankers.score_scales import Depth, odds, sampled_users, shortlist_depth


class XQuAD(Repair):
    """The strength takes the paper's λ from 0 to 1, sooner where there are many groups and each bonus is small."""

    name = "xquad"
    purpose = "Adds items of the groups that a user's history has and their list lacks."
    source = "Abdollahpouri, Burke and Mobasher, FLAIRS 2019"
    exportable = False

    depth: Depth = None
    variant: Literal["smooth", "binary"] = Field(
        "smooth", description="A group's bonus falls with its share of the list, or ends at its first item."
    )
    head_interactions: float | None = Field(
        None, gt=0, lt=1, description="Make the head the items with this share of interactions (the paper: 0.8)."
    )

    def prepare(self, context: RepairContext) -> PreparedRepair:
        groups, counts = context.data.item_groups, context.data.item_counts
        if self.head_interactions is not None:
            order, labels = np.argsort(-counts, kind="stable"), np.empty(len(counts), np.int32)
            labels[order] = np.cumsum(counts[order]) - counts[order] >= self.head_interactions * counts.sum()
            groups = Groups.of_labels(labels, ("head", "tail"))
        if len(np.unique(groups.members[context.request.items].indices)) == 1:
            logging.getLogger("evenhand").warning("All the items to rank are in one group, so xquad has no choice.")
        depth, binary = shortlist_depth(self.depth, context.k), self.variant == "binary"
        history = context.data.train[sampled_users(context)]
        liked, lengths = history @ groups.members, np.diff(history.indptr)
        # The mean bonus of an item of a user's own history. With a head and a tail it is about 0.6.
        usual = (liked.power(2).sum(axis=1) / np.maximum(lengths, 1) ** 2).sum() / max(np.count_nonzero(lengths), 1)
        weight = 0.6 / float(usual) if usual else 1
        return lambda strength: RepairResult(
            context.model.scorer, Aspects(depth, groups.members, odds(strength, weight), binary)
        )


@stored("xquad")
@dataclass(frozen=True, eq=False)
class Aspects(Reordering):
    members: csr_array
    weight: float
    binary: bool

    def pick(self, data: Dataset, shortlists: Ranked, places: Codes) -> None:
        history, members = data.train[shortlists.users], self.members
        _pick(
            (shortlists.items, shortlists.scores, self.depth, self.weight, self.binary),
            (history.indptr, history.indices, members.indptr, members.indices),
            members.shape[1],
            places,
        )


@kernel
def _pick(job: tuple[Codes, Floats, int, float, bool], pairs: tuple[Array, ...], n_groups: int, places: Codes) -> None:
    items, scores, depth, weight, binary = job
    history_indptr, history, indptr, groups = pairs
    liked, listed = np.zeros(n_groups), np.zeros(n_groups)
    for row in range(len(items)):
        theirs = history[history_indptr[row] : history_indptr[row + 1]]
        _tally(theirs, indptr, groups, liked, 1)
        gains = (1 - weight) * relevance(scores[row], depth)
        steps, per_liking = min(places.shape[1], len(gains)), weight / max(len(theirs), 1)
        for step in range(steps):
            best, best_gain = -1, -np.inf
            for place, gain in enumerate(gains):
                for member in range(indptr[items[row, place]], indptr[items[row, place] + 1]):
                    group = groups[member]
                    covered = min(listed[group], 1) if binary else listed[group] / max(step, 1)
                    gain += per_liking * liked[group] * (1 - covered)
                if gain > best_gain:
                    best, best_gain = place, gain
            places[row, step], gains[best] = best, -np.inf
            _tally(items[row, best : best + 1], indptr, groups, listed, 1)
        _tally(theirs, indptr, groups, liked, -1)  # Clearing all would cost as much as there are groups.
        _tally(items[row][places[row, :steps]], indptr, groups, listed, -1)


@inner_kernel
def _tally(items: Array, indptr: Array, groups: Array, counts: Array, change: int) -> None:
    for item in items:
        for member in range(indptr[item], indptr[item + 1]):
            counts[groups[member]] += change
