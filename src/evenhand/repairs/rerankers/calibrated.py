"""Calibrated popularity: each list's mix of head, mid and tail items follows that of the user's own history."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.dataset import Dataset
from evenhand.data.groups import popularity_bands
from evenhand.io.storage import stored
from evenhand.kernels.decorators import kernel
from evenhand.kernels.heap import key_of
from evenhand.ranking.engine import Ranked, Request
from evenhand.ranking.scorers import Scorer
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.repair import Repair
from evenhand.repairs.rerankers.policies import Reordering
from evenhand.repairs.rerankers.provider_candidates import best_of_each
from evenhand.repairs.rerankers.score_scales import odds

_BANDS = 3


class Calibrated(Repair):
    """The strength takes the paper's λ from 0 to 1, fastest at first, since the useful ones lie near 1."""

    name = "calibrated"
    purpose = "Matches each list's mix of popular and niche items to the user's own."
    source = "Abdollahpouri, Mansoury, Burke, Mobasher and Malthouse, UMAP 2021"
    exportable = False

    def prepare(self, context: RepairContext) -> PreparedRepair:
        bands = popularity_bands(context.data.item_counts)
        if len(np.unique(bands[context.request.items])) == 1:
            logging.getLogger("evenhand").warning("All the items to rank are in one band, so calibrated has no choice.")
        return lambda strength: RepairResult(
            context.model.scorer, OwnMix(context.k, bands, odds(strength, context.k / 5))
        )


@stored("calibrated")
@dataclass(frozen=True, eq=False)
class OwnMix(Reordering):
    """Only a band's best remaining item can win, so a shortlist is the top of each band, side by side."""

    bands: Codes
    weight: float

    def shortlists(self, scorer: Scorer, request: Request) -> Ranked:
        parts = best_of_each(scorer, replace(request, k=max(request.k, self.depth)), self.bands, _BANDS)
        shape = len(request.users), _BANDS, max(part.items.shape[1] for part in parts)
        items, scores = np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)
        for band, part in enumerate(parts):
            items[:, band, : part.items.shape[1]], scores[:, band, : part.items.shape[1]] = part.items, part.scores
        return Ranked(request.users, items.reshape(len(items), -1), scores.reshape(len(items), -1))

    def pick(self, data: Dataset, shortlists: Ranked, places: Codes) -> None:
        history, shape = data.train[shortlists.users], (len(places), _BANDS, -1)
        items, scores = shortlists.items.reshape(shape), shortlists.scores.reshape(shape)
        _pick(items, scores, self.depth, self.weight, history.indptr, self.bands[history.indices], places)


@kernel
def _divergence(first: Array, second: Array) -> float:
    """Jensen-Shannon divergence, in bits, between two sets of counts."""
    total, first_sum, second_sum = 0.0, first.sum(), second.sum()
    for band in range(len(first)):
        shares = first[band] / first_sum, second[band] / second_sum
        for share in shares:
            if share > 0:
                total += share * np.log2(2 * share / (shares[0] + shares[1])) / 2
    return max(total, 0.0)


@kernel
def _pick(items: Codes, scores: Floats, depth: int, weight: float, indptr: Array, liked: Codes, places: Codes) -> None:
    own, listed, width = np.empty(_BANDS), np.empty(_BANDS), items.shape[2]
    for row in range(len(items)):
        own[:], listed[:] = 0, 0
        for band in liked[indptr[row] : indptr[row + 1]]:
            own[band] += 1
        top, bottom = -np.inf, np.inf
        for score in scores[row, :, :depth].ravel():
            if score > -np.inf:
                top, bottom = max(top, float(score)), min(bottom, float(score))
        per_score = (1 - weight) / (top - bottom) if top > bottom else 0.0
        for step in range(places.shape[1]):
            best, best_gain, best_key = -1, -np.inf, 0
            for band in range(_BANDS):
                place = int(listed[band])
                if place == width or items[row, band, place] < 0:
                    continue
                gain = per_score * (scores[row, band, place] - bottom)
                if indptr[row] < indptr[row + 1]:
                    listed[band] += 1
                    gain -= weight * _divergence(own, listed)
                    listed[band] -= 1
                key = key_of(scores[row, band, place], items[row, band, place])
                if gain > best_gain + 1e-12 or (gain > best_gain - 1e-12 and key > best_key):
                    best, best_gain, best_key = band, gain, key
            if best < 0:
                break
            places[row, step] = best * width + int(listed[best])
            listed[best] += 1
