"""Tall tables with a short row for each level, which is handled a quad at a time.

A table's width is a multiple of `QUAD`. A *paired* table is shaped (rows, 2, width), so that a
row's high and low parts share a cache line.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import Pair, add, divide, multiply, two_sum
from gramian.kernels.arithmetic.lanes import (
    DOUBLE,
    QUAD,
    at,
    doubles,
    emit_shuffle,
    emit_slot,
    load_quad,
    multiply_add,
    splat_quad,
    store_quad,
)
from gramian.kernels.compiler import Intrinsic, Pointer, Values, helper, intrinsic, kernel

Table = NDArray[np.float64]
_RUN = 64
"""Rows whose low parts may add up before the sum is renormalised."""


@intrinsic
def transpose_quads(
    _: object, source: types.Type, stride: types.Type, target: types.Type, step: types.Type
) -> Intrinsic:
    """Four quads that lie `stride` apart become four that lie `step` apart, transposed."""

    def emit(c: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        def slot(first: int, number: int) -> ir.Value:
            offset = builder.mul(args[first + 1], cgutils.intp_t(number))
            return emit_slot(builder, args[first], offset, ir.VectorType(DOUBLE, QUAD))

        rows = [builder.load(slot(0, number), align=8) for number in range(QUAD)]
        for j in range(QUAD):
            top, bottom = (emit_shuffle(builder, rows[i], rows[i + 1], [j, 4 + j]) for i in (0, 2))
            builder.store(emit_shuffle(builder, top, bottom, [0, 1, 2, 3]), slot(2, j), align=8)

    return types.void(doubles, types.intp, doubles, types.intp), emit


@helper
def load_pair(row: Pointer, width: int) -> Pair:
    return load_quad(row, 0), load_quad(row, width)


@helper
def store_pair(row: Pointer, width: int, value: Pair) -> None:
    store_quad(row, 0, value[0])
    store_quad(row, width, value[1])


@helper
def add_pair(row: Pointer, width: int, value: Pair) -> None:
    store_pair(row, width, add(load_quad(row, 0), load_quad(row, width), value[0], value[1]))


@helper
def scaled_pair(value: Pair, factor: float, factor_low: float) -> Pair:
    return multiply(value[0], value[1], splat_quad(factor), splat_quad(factor_low))


@helper
def accumulated(total: Pair, value: Pair) -> Pair:
    """The sum, not renormalised, so that each addition waits for only one before it."""
    high, error = two_sum(total[0], value[0])
    return high, total[1] + (error + value[1])


@helper
def has_runs(codes: Pointer, count: int) -> bool:
    """Whether most codes repeat the one before, so that a sum in memory would keep waiting."""
    repeats = 0
    for r in range(count - 1):
        repeats += codes[r] == codes[r + 1]
    return 2 * repeats >= count


@helper
def add_by_level(
    rows: Pointer, count: int, width: int, codes: Pointer, table: Pointer, stride: int, low: int
) -> None:
    """Add a quad of each paired row to the table's row for its code, unless that is negative."""
    total, zero = (splat_quad(0.0), splat_quad(0.0)), splat_quad(0.0)
    if not has_runs(codes, count):
        for r in range(count):
            if codes[r] >= 0:
                add_pair(
                    at(table, codes[r] * stride), low, load_pair(at(rows, 2 * width * r), width)
                )
        return
    for r in range(count):  # a run of one code adds up in registers
        total = accumulated(total, load_pair(at(rows, 2 * width * r), width))
        if r + 1 == count or codes[r + 1] != codes[r] or r % _RUN == _RUN - 1:
            if codes[r] >= 0:
                add_pair(at(table, codes[r] * stride), low, total)
            total = zero, zero


@helper
def add_paired_products(left: Pointer, right: Pointer, rows: int, width: int, out: Pointer) -> None:
    """out += left' right for paired tables; right on and above the diagonal."""
    for start in range(0, rows, _RUN):
        for j in range(width):
            for c in range(j - j % QUAD, width, QUAD):
                total = splat_quad(0.0), splat_quad(0.0)
                for i in range(start, min(start + _RUN, rows)):
                    factor, row = at(left, 2 * width * i + j), at(right, 2 * width * i + c)
                    term = scaled_pair(load_pair(row, width), factor[0], factor[width])
                    total = accumulated(total, term)
                add_pair(at(out, 2 * width * j + c), width, total)


@kernel
def paired_products(left: Table, right: Table) -> Table:
    out = np.zeros((left.shape[2], 2, left.shape[2]))
    add_paired_products(at(left, 0), at(right, 0), len(left), left.shape[2], at(out, 0))
    return out


@kernel
def products(left: Table, right: Table) -> Table:
    """left' right in doubles. `left` may have any width."""
    count, width = left.shape[1], right.shape[1]
    out = np.zeros((count, width))
    for start in range(0, len(left), _RUN):
        for j in range(count):
            for c in range(0, width, QUAD):
                total = splat_quad(0.0)
                for i in range(start, min(start + _RUN, len(left))):
                    row = load_quad(at(right, width * i), c)
                    total = multiply_add(splat_quad(left[i, j]), row, total)
                target = at(out, width * j)
                store_quad(target, c, load_quad(target, c) + total)
    return out


@kernel
def add_product(out: Table, left: Table, right: Table) -> None:
    """out += left[:, :len(right)] @ right in doubles."""
    width = out.shape[1]
    for i in range(len(out)):
        for c in range(0, width, QUAD):
            total = splat_quad(0.0)
            for j in range(len(right)):
                row = load_quad(at(right, width * j), c)
                total = multiply_add(splat_quad(left[i, j]), row, total)
            target = at(out, width * i)
            store_quad(target, c, load_quad(target, c) + total)


@kernel
def add_scaled(out: Table, table: Table, factors: Table) -> None:
    """out += table * factors, which has one for each column."""
    width = out.shape[1]
    for c in range(0, width, QUAD):
        factor = load_quad(at(factors, 0), c)
        for i in range(c, width * len(out), width):
            value = multiply_add(factor, load_quad(at(table, 0), i), load_quad(at(out, 0), i))
            store_quad(at(out, 0), i, value)


@kernel
def column_dots(left: Table, right: Table) -> Table:
    width = left.shape[1]
    out = np.zeros(width)
    for c in range(0, width, QUAD):
        total = splat_quad(0.0)
        for i in range(c, width * len(left), width):
            total = multiply_add(load_quad(at(left, 0), i), load_quad(at(right, 0), i), total)
        store_quad(at(out, 0), c, total)
    return out


@kernel
def add_by_row(
    out: Table, codes: NDArray[np.int32], multipliers: Table, table: Table, term: int
) -> None:
    """out[r] += multipliers[r] * table[codes[r], term], with 1 if there are no multipliers."""
    width, stride, sloped = out.shape[1], table.shape[1] * table.shape[2], len(multipliers) > 0
    for c in range(0, width, QUAD):
        source, target, given = at(table, term * table.shape[2] + c), at(out, c), at(codes, 0)
        for r in range(len(codes)):
            value = load_quad(source, max(given[r], 0) * stride)
            value = value * splat_quad(at(multipliers, 0)[r]) if sloped else value
            store_quad(target, r * width, load_quad(target, r * width) + value)


@kernel
def subtract_transposed(values: Table, table: Table) -> None:
    for start in range(0, len(table), _RUN):
        for j in range(len(values)):
            row, column = at(values, j * len(table)), at(table, j)
            for r in range(start, min(start + _RUN, len(table))):
                row[r] -= column[r * table.shape[1]]


@kernel
def add_paired(out: Table, table: Table, sign: float) -> None:
    width = out.shape[2]
    for i in range(0, 2 * width * len(out), 2 * width):
        for c in range(i, i + width, QUAD):
            add_pair(at(out, c), width, scaled_pair(load_pair(at(table, c), width), sign, 0.0))


@kernel
def over_norms(table: Table, norms: Table) -> Table:
    """Each row of a paired table, divided by its norm's two parts; 0 where that is 0."""
    out, width = np.empty_like(table), table.shape[2]
    for i in range(len(table)):
        by, by_low = divide(1.0, 0.0, norms[i, 0], norms[i, 1]) if norms[i, 0] else (0.0, 0.0)
        for c in range(2 * width * i, 2 * width * i + width, QUAD):
            store_pair(at(out, c), width, scaled_pair(load_pair(at(table, c), width), by, by_low))
    return out


def over_first_column(table: Table) -> Table:
    return over_norms(table, table[:, :, 0].copy())
