"""Dot products of chosen rows, differentiable to any order.

Gathering both rows of every pair, and again for the gradient, is most of a factor model's step. On the CPU these
kernels read the rows in place.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from evenhand.arrays import Array
from evenhand.kernels.decorators import summing_kernel


def dots(left: Tensor, right: Tensor, rows: Array, columns: Array) -> Tensor:
    """left[rows] · right[columns], in the shape that the two arrays of codes broadcast to."""
    shape = np.broadcast_shapes(rows.shape, columns.shape)
    rows, columns = (np.broadcast_to(codes, shape).astype(np.int32, order="C").ravel() for codes in (rows, columns))
    if left.is_cpu:
        return _call(_Dots, left, right, rows, columns).view(shape)
    return (take(left, rows) * take(right, columns)).sum(1).view(shape)


def take(table: Tensor, codes: Array) -> Tensor:
    """table[codes], with a gradient that is the same on any number of threads."""
    picked = table.index_select(0, torch.as_tensor(codes.ravel(), device=table.device))
    return picked.view(*codes.shape, *table.shape[1:])


def _call(function: Any, *arguments: Any) -> Tensor:
    result: Tensor = function.apply(*arguments)
    return result


def _plain(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, rows: Array, columns: Array) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.codes = rows, columns
        return torch.from_numpy(_dots(_plain(left), _plain(right), rows, columns))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), (rows, columns) = ctx.saved_tensors, ctx.codes
        to_left = _call(_Spread, gradient, right, rows, columns, len(left))
        return to_left, _call(_Spread, gradient, left, columns, rows, len(right)), None, None


class _Spread(torch.autograd.Function):
    """Adds weights[n] × source[columns[n]] to row rows[n]. It and `_Dots` are each other's gradient."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, source: Tensor, rows: Array, columns: Array, length: int) -> Tensor:
        ctx.save_for_backward(weights, source)
        ctx.codes = rows, columns
        return torch.from_numpy(_spread(_plain(weights), _plain(source), rows, columns, length))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weights, source), (rows, columns) = ctx.saved_tensors, ctx.codes
        to_source = _call(_Spread, weights, gradient, columns, rows, len(source))
        return _call(_Dots, gradient, source, rows, columns), to_source, None, None, None


@summing_kernel
def _dots(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    products = np.zeros(len(rows), left.dtype)
    for pair in range(len(rows)):
        first, second, total = left[rows[pair]], right[columns[pair]], products[pair]
        for d in range(len(first)):
            total += first[d] * second[d]
        products[pair] = total
    return products


@summing_kernel
def _spread(weights: Array, source: Array, rows: Array, columns: Array, length: int) -> Array:
    sums = np.zeros((length, source.shape[1]), source.dtype)
    for pair in range(len(rows)):
        target, vector, weight = sums[rows[pair]], source[columns[pair]], weights[pair]
        for d in range(len(target)):
            target[d] += weight * vector[d]
    return sums
