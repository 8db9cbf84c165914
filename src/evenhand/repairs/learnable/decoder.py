"""The autoencoder's output layer, trained without ever forming an item's scores for all users.

The layer has a row of weights `w` and of momentum `m` for every user. One SGD step does two things to them: it
applies a linear map that is the same for all users, and it pushes the few users who trained on the batch's items.
So each user keeps a `state` row, and `w = state @ to_weights`, `m = state @ to_momentum`. The shared map goes into
those two small matrices, and only the pushes touch the states. Sums over all users, which the loss and its gradient
need, come from the states' Gram matrix. The steps are those of the dense layer, up to rounding, at a cost that
follows the batch's interactions instead of the number of users.
"""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Floats, summing_kernel
from evenhand.repairs.learnable.layers import MOMENTUM
from evenhand.threads import spans

_STEPS_PER_REBASE = 40  # Pushes grow as MOMENTUM ** -steps; this keeps them well within float32.
_LEAST_SQUARE = 1e-6  # A distance has no gradient at zero.
_LANES = 32
_USERS_PER_BLOCK = 8192


class Decoder:
    """Maps items' hidden vectors to scores, and learns to match the targets `coordinates @ basis.T`.

    A step is `start`, then one of the `learn` methods, which return the gradient at the hidden vectors. The loss is
    the mean over items of the Euclidean distance from the target. Sparse arguments are items × users.
    """

    def __init__(self, weights: Floats, basis: Floats, l2: float) -> None:
        users, self._hidden = weights.shape
        self._l2 = l2
        self._moving = 2 * self._hidden
        self._basis = slice(self._moving, self._moving + basis.shape[1])
        self._states = _aligned_rows(users, self._basis.stop)
        self._states[:, : self._hidden] = weights
        self._states[:, self._basis] = basis
        self._restart()

    def weights(self) -> Floats:
        return self._states @ self._to_weights

    def start(self, hidden: Floats, coordinates: Floats) -> None:
        self._input = hidden
        self._error = hidden @ self._to_weights.T  # An item's errors for all users are `states @ error`.
        self._error[:, self._basis] -= coordinates

    def errors(self, pairs: csr_array) -> Floats:
        """Output minus target at the stored pairs."""
        return _dot_pairs(self._error, self._states, pairs.indptr, pairs.indices)

    def learn(self, rate: float, pair_gradient: csr_array | None = None) -> Floats:
        """Descend the loss, plus any further term whose gradient at the outputs is `pair_gradient`."""
        return self._step(rate, pair_gradient, boosted=False)

    def learn_boosted(self, rate: float, boosts: csr_array) -> Floats:
        """Descend the loss with `boosts` added to the targets."""
        return self._step(rate, boosts, boosted=True)

    def _step(self, rate: float, pairs: csr_array | None, *, boosted: bool) -> Floats:
        error = self._error
        at_states = error @ self._gram
        squares = np.einsum("ij,ij->i", at_states, error)
        pushed = np.float32(0) if pairs is None else self._push(pairs, squares, boosted)
        pull = 1 / (len(error) * np.sqrt(np.maximum(squares, _LEAST_SQUARE)))[:, None]
        at_hidden: Floats = (at_states * pull + pushed) @ self._to_weights

        self._to_momentum *= MOMENTUM
        self._to_momentum += error.T @ (self._input * pull)
        self._to_momentum += 2 * self._l2 * self._to_weights
        self._to_weights -= rate * self._to_momentum
        self._steps += 1
        if self._steps == _STEPS_PER_REBASE:
            self._rebase()
        return at_hidden

    def _push(self, pairs: csr_array, squares: Floats, boosted: bool) -> Floats:
        """Add each pair's gradient times its item's hidden vector to its user's momentum."""
        hidden, moving = self._hidden, self._moving
        # The change of state that moves the momentum alone needs the inverse of the shared map. A momentum step on
        # a quadratic is conformally symplectic, so that inverse is a rearranged transpose, which `start` applied.
        directions = _aligned_rows(len(self._error), moving)
        directions[:, :hidden] = -self._error[:, hidden:moving]
        directions[:, hidden:moving] = self._error[:, :hidden]
        directions /= MOMENTUM ** (self._steps + 1)
        sums, midway = (_aligned_rows(*self._error.shape) for _ in range(2))
        sparse = pairs.indptr, pairs.indices, pairs.data
        _push_pairs(self._states, directions, *sparse, boosted, self._error, squares, sums, midway)
        change = directions.T @ midway
        self._gram[: len(change)] += change
        self._gram[:, : len(change)] += change.T
        return sums

    def _rebase(self) -> None:
        shared_map = np.hstack([self._to_weights, self._to_momentum])
        for rows in spans(len(self._states), _USERS_PER_BLOCK):
            self._states[rows, : self._moving] = self._states[rows] @ shared_map
        self._restart()

    def _restart(self) -> None:
        width = self._states.shape[1]
        self._to_weights = np.eye(width, self._hidden, dtype=np.float32)
        self._to_momentum = np.eye(width, self._hidden, -self._hidden, dtype=np.float32)
        self._gram = self._states.T @ self._states
        self._steps = 0


def _aligned_rows(rows: int, width: int) -> Floats:
    """Zeros whose rows are padded to whole SIMD loops and start on cache lines, which saves a quarter of the time."""
    width = -(-width // _LANES) * _LANES
    memory = np.zeros(rows * width + 16, np.float32)
    first = -memory.ctypes.data % 64 // memory.itemsize
    return memory[first : first + rows * width].reshape(rows, width)


@summing_kernel
def _dot_pairs(rows: Floats, states: Floats, starts: Array, users: Array) -> Floats:
    products = np.empty(len(users), np.float32)
    for item in range(len(rows)):
        row = rows[item]
        for pair in range(starts[item], starts[item + 1]):
            state = states[users[pair]]
            total = np.float32(0)
            for column in range(len(row)):
                total += row[column] * state[column]
            products[pair] = total
    return products


@summing_kernel
def _push_pairs(
    states: Floats,
    directions: Floats,
    starts: Array,
    users: Array,
    values: Floats,
    boosted: bool,
    errors: Floats,
    squares: Floats,
    sums: Floats,
    midway: Floats,
) -> None:
    """Move the states item by item, and fill in each item's gradient-weighted sum of states before and halfway.

    The values are the gradients, or else boosts. A boost's gradient depends on the item's distance from its boosted
    target, whose square is found on the way and left in `squares`.
    """
    for item in range(len(directions)):
        direction, total = directions[item], sums[item]
        own_squares = np.float32(0)
        for pair in range(starts[item], starts[item + 1]):
            value, state = values[pair], states[users[pair]]
            if value != 0:
                own_squares += value * value
                for column in range(len(total)):
                    total[column] += value * state[column]
        factor = np.float32(1)
        if boosted:
            squares[item] += own_squares - 2 * (errors[item] * total).sum()
            factor = np.float32(-1 / (len(directions) * np.sqrt(max(squares[item], _LEAST_SQUARE))))
        for pair in range(starts[item], starts[item + 1]):
            push, state = factor * values[pair], states[users[pair]]
            if push != 0:
                for column in range(len(direction)):
                    state[column] += push * direction[column]
        for column in range(len(total)):
            total[column] *= factor
            midway[item, column] = total[column]
        for column in range(len(direction)):
            midway[item, column] += factor * factor * own_squares / 2 * direction[column]
