"""AutoDebias: the weights of the training pairs are themselves learned, from a little unbiased data."""

import logging
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from evenhand.data.dataset import Dataset
from evenhand.data.pairs import code_pairs, keep_pairs, pair_matrix, row_codes
from evenhand.errors import InputError
from evenhand.io.readers.tables import read_ratings
from evenhand.models.neural.autodebias.settings import AutoDebiasSettings
from evenhand.models.neural.training import NegativeSampler
from evenhand.models.neural.training.flat_sample import flat_evaluator, flat_sample
from evenhand.models.neural.training.trainer import Device, Network, Validator


class AutoDebias(AutoDebiasSettings):
    """The paper's mode for implicit feedback. Every step is on all the pairs."""

    name = "autodebias"
    purpose = "Matrix factorisation whose pair weights are meta-learned from randomly shown items."
    source = "Chen, Dong, Qiu, He, Xin, Chen, Lin and Yang, SIGIR 2021"

    def network(self, data: Dataset, device: Device) -> Network:
        from evenhand.models.neural.autodebias.network import AutoDebiasNetwork

        if self.uniform is None:
            return AutoDebiasNetwork(self, *self._pseudo_uniform(data), device)
        return AutoDebiasNetwork(self, data.train, self._read_uniform(self.uniform, data), device)

    def warm_up(self) -> int:
        """Until the weights have learned for a while, the model is only its backbone."""
        return 2 * self.frozen_epochs

    def validator(self, data: Dataset, valid: csr_array) -> tuple[Validator, str]:
        evaluator = flat_evaluator(data, valid)
        return lambda scorer: {"flat_ndcg": evaluator.ndcg(scorer)}, "flat_ndcg"

    def _read_uniform(self, path: Path, data: Dataset) -> csr_array:
        table = read_ratings(path, "the uniform data")
        pairs = code_pairs(table, data.users, data.items, "rating")
        pairs = keep_pairs(pairs, (data.user_counts[row_codes(pairs)] > 0) & (data.item_counts[pairs.indices] > 0))
        liked = pairs.data >= self.liked_from
        if liked.all() or not liked.any():
            raise InputError(
                f"{path} must hold both liked and other items. Of its {pairs.nnz:,} pairs whose user and item are in "
                f"the training data, {liked.sum():,} are rated at least liked_from={self.liked_from:g}."
            )
        pairs.data = np.where(liked, np.float32(1), np.float32(-1))
        return pairs

    def _pseudo_uniform(self, data: Dataset) -> tuple[csr_array, csr_array]:
        """The pairs left to train on; and those held out as +1, each with unseen items of its user as −1."""
        logging.getLogger("evenhand").warning(
            "autodebias has no randomly shown items (set uniform=FILE), so this is its pseudo-uniform variant, which "
            "addresses popularity alone."
        )
        train, random, users = data.train, np.random.default_rng(self.seed), row_codes(data.train)
        held = flat_sample(train, self.held_out, random)
        for codes in (users, train.indices):  # Nobody loses all their pairs.
            held &= (np.bincount(codes, ~held) > 0)[codes]
        sampler = NegativeSampler(train, np.flatnonzero(data.item_counts).astype(np.int32))
        unseen = sampler.draw(users[held], self.negatives, random)
        disliked = pair_matrix(np.repeat(users[held], self.negatives), unseen.ravel(), data.shape)
        return keep_pairs(train, ~held), keep_pairs(train, held) - disliked
