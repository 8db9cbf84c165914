"""The inner loop of the factor scan, as vector instructions that LLVM fits to the processor at hand.

Numba does not keep a block of sums in registers by itself, and BLAS has no 16-bit product and writes every score to
memory. This multiplies twice as many numbers per instruction as float32 does, and mostly writes nothing.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from evenhand.kernels.dots import ABREAST, PANEL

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


def _products(context: Any, builder: Any, signature: Any, arguments: Any) -> list[list[Any]]:
    """[panel][row]: the product of each user of `rows` with each item of the `ABREAST` panels from `panel` on.

    Those are the first four arguments. `users` is [user, word] and `panels` is [panel, word, item], both C-ordered
    int32; `rows` is up to four int64.
    """
    users, panels = (context.make_array(signature.args[n])(context, builder, arguments[n]) for n in (0, 2))
    words = builder.extract_value(users.shape, 1)
    starts = [builder.gep(users.data, [builder.mul(row, words)]) for row in cgutils.unpack_tuple(builder, arguments[1])]
    first = builder.bitcast(panels.data, _SUMS.as_pointer())
    items = [builder.gep(first, [builder.mul(builder.add(arguments[3], words.type(n)), words)]) for n in range(ABREAST)]
    sums = [[cgutils.alloca_once_value(builder, ir.Constant(_SUMS, None)) for _ in starts] for _ in items]
    # Eight sums at once keep both multipliers busy, but only AVX-512 has the registers for them.
    together = ABREAST if "+avx512bw" in context.codegen().magic_tuple()[2] or len(starts) == 1 else 1
    for group in range(0, ABREAST, together):
        with cgutils.for_range(builder, words) as loop:
            user_words = [_repeated(builder, builder.load(builder.gep(start, [loop.index]))) for start in starts]
            for n in range(group, group + together):
                item_words = builder.load(builder.gep(items[n], [loop.index]), align=4)
                for word, total in zip(user_words, sums[n], strict=True):
                    builder.store(builder.add(builder.load(total), _pair_products(builder, word, item_words)), total)
    return [[builder.load(total) for total in of_panel] for of_panel in sums]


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
    """A mask for each panel: bit PANEL × r + j is set where users[rows[r]] · (its item j) exceeds cuts[r]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products, cuts = _products(context, builder, signature, arguments), cgutils.unpack_tuple(builder, arguments[4])
        return context.make_tuple(builder, signature.return_type, [_above(builder, some, cuts) for some in products])

    return types.UniTuple(types.int64, ABREAST)(users, rows, panels, types.int64, cuts), generate


@intrinsic  # type: ignore[untyped-decorator]
def write_products(_context: Any, users: Any, rows: Any, panels: Any, panel: Any, table: Any) -> Any:
    """Set table[r, PANEL × p + j], in C-ordered int32, to users[rows[r]] · (item j of panels[p]) for each panel."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for n, of_panel in enumerate(_products(context, builder, signature, arguments)):
            for row, products in enumerate(of_panel):
                first = _panel_at(context, builder, signature.args[4], arguments[4], ir.IntType(64)(row), arguments[3])
                builder.store(products, builder.gep(first, [_WORD(n)]), align=4)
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
def stripe_maxima(_context: Any, table: Any, row: Any, first: Any, step: Any, maxima: Any) -> Any:
    """Set four panels of `maxima[0]`, from panel `first`, to the largest of those of table[row] every `step` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, row, first, step, maxima = arguments
        columns = builder.extract_value(context.make_array(signature.args[0])(context, builder, table).shape, 1)
        largest = [cgutils.alloca_once_value(builder, ir.Constant(_SUMS, -(2**31))) for _ in range(4)]
        with cgutils.for_range_slice(builder, first, builder.sdiv(columns, row.type(PANEL)), step) as (panel, _):
            start = _panel_at(context, builder, signature.args[0], table, row, panel)
            for n, kept in enumerate(largest):
                old, new = builder.load(kept), builder.load(builder.gep(start, [_WORD(n)]), align=4)
                builder.store(builder.select(builder.icmp_signed(">", new, old), new, old), kept)
        start = _panel_at(context, builder, signature.args[4], maxima, row.type(0), first)
        for n, kept in enumerate(largest):
            builder.store(builder.load(kept), builder.gep(start, [_WORD(n)]), align=4)
        return context.get_dummy_value()

    return types.void(table, types.int64, types.int64, types.int64, maxima), generate


@intrinsic  # type: ignore[untyped-decorator]
def bit_count(_context: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(_context: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))
