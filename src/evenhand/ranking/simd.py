"""The inner loop of the factor scan, as vector instructions that LLVM fits to the processor at hand.

Numba does not keep a block of sums in registers by itself, and BLAS has no 16-bit product and writes every score to
memory. This multiplies twice as many numbers per instruction as float32 does, and mostly writes nothing.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from evenhand.ranking.dots import PANEL

_WORD = ir.IntType(32)
_SUMS = ir.VectorType(_WORD, PANEL)


def _lanes(indexes: range | list[int]) -> Any:
    return ir.Constant(ir.VectorType(_WORD, len(indexes)), list(indexes))


def _repeated(builder: Any, word: Any) -> Any:
    first = builder.insert_element(ir.Constant(_SUMS, ir.Undefined), word, _WORD(0))
    return builder.shuffle_vector(first, first, _lanes([0] * PANEL))


def _pair_products(builder: Any, left: Any, right: Any) -> Any:
    """Each word holds two 16-bit numbers: multiply them lane by lane and add neighbours (x86's PMADDWD)."""
    halves, wide = ir.VectorType(ir.IntType(16), 2 * PANEL), ir.VectorType(_WORD, 2 * PANEL)
    products = builder.mul(*(builder.sext(builder.bitcast(side, halves), wide) for side in (left, right)))
    return builder.add(
        *(builder.shuffle_vector(products, products, _lanes(range(start, 2 * PANEL, 2))) for start in (0, 1))
    )


def _products(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """For each of `rows`, that user's product with each item of `panels[panel]`: the first four arguments.

    `users` is [user, word] and `panels` is [panel, word, item], both C-ordered int32; `rows` is up to four int64.
    """
    users, panels = (context.make_array(signature.args[n])(context, builder, arguments[n]) for n in (0, 2))
    words = builder.extract_value(users.shape, 1)
    starts = [builder.gep(users.data, [builder.mul(row, words)]) for row in cgutils.unpack_tuple(builder, arguments[1])]
    items = builder.gep(builder.bitcast(panels.data, _SUMS.as_pointer()), [builder.mul(arguments[3], words)])
    sums = [cgutils.alloca_once_value(builder, ir.Constant(_SUMS, None)) for _ in starts]
    with cgutils.for_range(builder, words) as loop:
        item_words = builder.load(builder.gep(items, [loop.index]), align=4)
        for start, total in zip(starts, sums, strict=True):
            user_word = _repeated(builder, builder.load(builder.gep(start, [loop.index])))
            builder.store(builder.add(builder.load(total), _pair_products(builder, user_word, item_words)), total)
    return [builder.load(total) for total in sums]


def _above(builder: Any, vectors: list[Any], cuts: list[Any]) -> Any:
    mask = ir.IntType(64)(0)
    for n, (vector, cut) in enumerate(zip(vectors, cuts, strict=True)):
        above = builder.icmp_signed(">", vector, _repeated(builder, builder.trunc(cut, _WORD)))
        bits = builder.zext(builder.bitcast(above, ir.IntType(PANEL)), mask.type)
        mask = builder.or_(mask, builder.shl(bits, mask.type(PANEL * n)))
    return mask


def _panel_at(context: Any, builder: Any, table_type: Any, table: Any, row: Any, panel: Any) -> Any:
    array = context.make_array(table_type)(context, builder, table)
    start = builder.gep(array.data, [builder.mul(row, builder.extract_value(array.shape, 1))])
    return builder.gep(builder.bitcast(start, _SUMS.as_pointer()), [panel])


@intrinsic  # type: ignore[untyped-decorator]
def above_cuts(_context: Any, users: Any, rows: Any, panels: Any, panel: Any, cuts: Any) -> Any:
    """Bit PANEL × r + j is set where users[rows[r]] · (item j of panels[panel]) exceeds cuts[r]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products = _products(context, builder, signature, arguments)
        return _above(builder, products, cgutils.unpack_tuple(builder, arguments[4]))

    return types.int64(users, rows, panels, types.int64, cuts), generate


@intrinsic  # type: ignore[untyped-decorator]
def write_products(_context: Any, users: Any, rows: Any, panels: Any, panel: Any, table: Any) -> Any:
    """Set table[r, PANEL × panel + j], in C-ordered int32, to users[rows[r]] · (item j of panels[panel])."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for row, products in enumerate(_products(context, builder, signature, arguments)):
            place = _panel_at(context, builder, signature.args[4], arguments[4], ir.IntType(64)(row), arguments[3])
            builder.store(products, place, align=4)
        return context.get_dummy_value()

    return types.void(users, rows, panels, types.int64, table), generate


@intrinsic  # type: ignore[untyped-decorator]
def written_above(_context: Any, table: Any, row: Any, panel: Any, cut: Any) -> Any:
    """Bit j is set where table[row, PANEL × panel + j] exceeds `cut`, for four panels from this one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _panel_at(context, builder, signature.args[0], *arguments[:3])
        vectors = [builder.load(builder.gep(first, [_WORD(n)]), align=4) for n in range(4)]
        return _above(builder, vectors, [arguments[3]] * 4)

    return types.int64(table, types.int64, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(_context: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))
