"""Dot products of a few vectors with four others, summed in registers.

Plain: one fused multiply-add per product. Exact: the sum starts at an offset that dwarfs every
partial sum, so `high - total` is exact and a second multiply-add recovers what the first rounded
away. Cauchy-Schwarz gives that offset from the vectors' norms.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from gramian.kernels.arithmetic.double_double import renormalize, two_sum
from gramian.kernels.arithmetic.lanes import (
    DOUBLE,
    INDEX,
    VECTOR,
    WIDTH,
    doubles,
    emit_call,
    emit_shuffle,
    emit_slot,
    emit_splat,
)
from gramian.kernels.compiler import Compiled, Values, intrinsic

PLAIN, EXACT, EXACT_WITH_LOW = range(3)
ACROSS = 4
# What 32 or 16 registers hold. The last rows of a plain product take a shorter tile.
PLAIN_DOWN, MIDDLE_DOWN, EXACT_DOWN = (6, 4, 2) if WIDTH == 8 else (3, 2, 1)
_WORD = cgutils.intp_t
_FOUR = ir.VectorType(DOUBLE, ACROSS)


@dataclass
class _Value:
    """An LLVM value with operators, so that the double-double helpers can emit code."""

    builder: ir.IRBuilder
    value: ir.Value

    def __add__(self, other: _Value) -> _Value:
        return _Value(self.builder, self.builder.fadd(self.value, other.value))

    def __sub__(self, other: _Value) -> _Value:
        return _Value(self.builder, self.builder.fsub(self.value, other.value))


def _emit_lane_sums(builder: ir.IRBuilder, vectors: list[ir.Value]) -> _Value:
    """Four vectors' sums over their lanes, as one vector of four."""

    def fold(a: ir.Value, b: ir.Value, keep: list[int], gap: int) -> ir.Value:
        moved = [index + gap for index in keep]
        return builder.fadd(emit_shuffle(builder, a, b, keep), emit_shuffle(builder, a, b, moved))

    ones = [at + side for at in range(0, WIDTH, 2) for side in (0, WIDTH)]
    twos = [at + side for at in range(0, WIDTH, 4) for side in (0, 1, WIDTH, WIDTH + 1)]
    sums = fold(fold(*vectors[:2], ones, 1), fold(*vectors[2:], ones, 1), twos, 2)  # type: ignore[call-arg]
    return _Value(builder, fold(sums, sums, [0, 1, 2, 3], 4) if WIDTH == 8 else sums)


def emit_prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INDEX, INDEX, INDEX])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [pointer, INDEX(0), INDEX(2), INDEX(1)])


def _tile(down: int, mode: int) -> Compiled:
    """Add a[:rows] @ b[:4].T to double-double totals; `rows` is at most `down`.

    `a` and `b` are (vectors, their norms), `layout` is (stride, offset of the low parts, length),
    `out` is (totals, stride, offset of the low parts), and `ahead` holds the address and item size
    of two stretches of memory to prefetch meanwhile.
    """
    # The shorter side's vectors stay in registers. The other way round, 16 would not be enough.
    pairs = sorted(product(range(down), range(ACROSS)), key=lambda pair: pair[down < ACROSS])

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        a, b, layout, out, ahead = (cgutils.unpack_tuple(builder, arg) for arg in args[:5])
        stride, low, depth = layout

        def vector(base: ir.Value, index: int, shift: ir.Value) -> ir.Value:
            place = builder.add(builder.mul(stride, _WORD(index)), shift)
            return builder.load(emit_slot(builder, base, place), align=8)

        def offset(i: int, j: int) -> ir.Value:
            if mode == PLAIN:
                return VECTOR(None)
            norms = [builder.load(builder.gep(v[1], [_WORD(n)])) for v, n in ((a, i), (b, j))]
            return emit_splat(builder, builder.fmul(builder.fmul(norms[0], DOUBLE(4)), norms[1]))

        highs = {pair: cgutils.alloca_once_value(builder, offset(*pair)) for pair in pairs}
        lows = {pair: cgutils.alloca_once_value(builder, VECTOR(None)) for pair in pairs}
        with cgutils.for_range_slice(builder, _WORD(0), depth, _WORD(WIDTH)) as (r, _):
            for address, size in (ahead[:2], ahead[2:]):
                emit_prefetch(builder, builder.add(address, builder.mul(r, size)))
            for i, j in pairs:
                x, y, high = vector(a[0], i, r), vector(b[0], j, r), builder.load(highs[i, j])
                total = emit_call(builder, "fmuladd" if mode == PLAIN else "fma", x, y, high)
                builder.store(total, highs[i, j])
                if mode == PLAIN:
                    continue
                lost = emit_call(builder, "fma", x, y, builder.fsub(high, total))
                if mode == EXACT_WITH_LOW:
                    below = builder.add(r, low)
                    lost = emit_call(builder, "fmuladd", x, vector(b[0], j, below), lost)
                    lost = emit_call(builder, "fmuladd", vector(a[0], i, below), y, lost)
                builder.store(builder.fadd(builder.load(lows[i, j]), lost), lows[i, j])

        for i in range(down):
            with builder.if_then(builder.icmp_signed("<", _WORD(i), args[5]), likely=True):
                place = builder.mul(out[1], _WORD(i))
                slots = [
                    emit_slot(builder, out[0], index, _FOUR)
                    for index in (place, builder.add(place, out[2]))
                ]
                old, old_low = (_Value(builder, builder.load(slot, align=8)) for slot in slots)
                # Less the offset, the lanes share one grid and a small range: their sum is exact.
                sums = [
                    builder.fsub(builder.load(highs[i, j]), offset(i, j)) for j in range(ACROSS)
                ]
                new, new_low = two_sum(old, _emit_lane_sums(builder, sums))
                if mode == PLAIN:
                    new_low += old_low
                else:
                    lost = _emit_lane_sums(builder, [builder.load(lows[i, j]) for j in range(4)])
                    new, new_low = renormalize(new, new_low + lost + old_low)
                builder.store(new.value, slots[0], align=8)
                builder.store(new_low.value, slots[1], align=8)

    word, operand = types.intp, types.UniTuple(doubles, 2)
    totals = types.Tuple([doubles, word, word])
    signature = types.void(
        operand, operand, types.UniTuple(word, 3), totals, types.UniTuple(word, 4), word
    )
    return intrinsic(lambda _, a, b, layout, out, ahead, rows: (signature, emit))


plain_tile = _tile(PLAIN_DOWN, PLAIN)
middle_plain_tile = _tile(MIDDLE_DOWN, PLAIN)
short_plain_tile = _tile(2, PLAIN)
exact_tile = _tile(EXACT_DOWN, EXACT)
exact_tile_with_low = _tile(EXACT_DOWN, EXACT_WITH_LOW)
