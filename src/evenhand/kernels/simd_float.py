"""Sixteen float32 numbers as one value in a kernel, with +, − and ×. LLVM fits it to the processor at hand.

Numba's own loops over a short vector spend more time on their set-up and remainder than on arithmetic.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from evenhand.arrays import Floats, aligned_zeros

LANES = 16
_VECTOR, _INDEX = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)


class SimdFloatType(types.Type):  # type: ignore[misc]
    pass


_LANES = SimdFloatType("lanes")
register_model(SimdFloatType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def padded(vectors: Floats) -> Floats:
    """A copy whose rows are whole lanes, filled up with zeros."""
    copy = aligned_zeros((len(vectors), -(-vectors.shape[1] // LANES) * LANES), vectors.dtype)
    copy[:, : vectors.shape[1]] = vectors
    return copy


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of `matrix[row, column]`, the first three arguments. The matrix is C-ordered."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    place = builder.add(builder.mul(arguments[1], builder.extract_value(matrix.shape, 1)), arguments[2])
    return builder.bitcast(builder.gep(matrix.data, [place]), _VECTOR.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load(_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _LANES(matrix, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_context: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.void(matrix, types.int64, types.int64, _LANES), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start to bring those lanes into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        to_write, nearest_cache, as_data = _INDEX(1), _INDEX(3), _INDEX(1)
        ask = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(ask, [address, to_write, nearest_cache, as_data])
        return context.get_dummy_value()

    return types.void(matrix, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def spread(_context: Any, number: Any) -> Any:
    """The number in every lane."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, None), arguments[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INDEX, LANES), None))

    return _LANES(types.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def total(_context: Any, lanes: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR.element, [_VECTOR.element, _VECTOR])
        add_up = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(add_up, [_VECTOR.element(-0.0), arguments[0]], fastmath=("reassoc",))

    return types.float32(_LANES), generate


def _define(operation: Any, instruction: str) -> None:
    @intrinsic  # type: ignore[untyped-decorator]
    def apply(_context: Any, left: Any, right: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=("contract",))

        return _LANES(_LANES, _LANES), generate

    overload(operation)(
        lambda left, right: (lambda left, right: apply(left, right)) if left == right == _LANES else None
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
