"""Each level's sums of a row's functions, in double-double, and each level's own slopes."""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.absorbed.tables import (
    Table,
    accumulated,
    add_by_level,
    add_pair,
    load_pair,
    scaled_pair,
    store_pair,
    transpose_quads,
)
from gramian.kernels.arithmetic.double_double import add, add_multiple, add_product, divide, two_sum
from gramian.kernels.arithmetic.lanes import (
    LINE,
    QUAD,
    aligned,
    at,
    keep_alive,
    round_up,
    splat_quad,
)
from gramian.kernels.arithmetic.prefetch import prefetch
from gramian.kernels.compiler import Pointer, helper, kernel, kernel_with
from gramian.kernels.rowwise.addresses import doubles_at, value_at
from gramian.kernels.rowwise.moments import COLUMN, FIRST, TABLE, scales_of
from gramian.kernels.rowwise.packing import pack

Whole = NDArray[np.int64]
EFFECT, VARIABLE, ADDRESS, STRIDE = range(4)
"""A *target* is a paired table at `ADDRESS`, with `STRIDE` doubles between the levels of `EFFECT`.
It sums the functions times the weight and `VARIABLE`, of which number 0 is the constant."""
_BLOCK = 128
_STRIDE = _BLOCK + LINE


@helper
def _scale_rows(
    source: Pointer, target: Pointer, rows: int, width: int, factors: Pointer, lows: Pointer
) -> None:
    for r in range(rows):
        for c in range(2 * width * r, 2 * width * r + width, QUAD):
            value = scaled_pair(load_pair(at(source, c), width), factors[r], lows[r])
            store_pair(at(target, c), width, value)


@helper
def _add_scattered(
    source: Pointer, rows: int, width: int, codes: Pointer, sums: Pointer, stride: int, left: int
) -> None:
    """Each row asks for a level that the next block needs. Asking for all at once would stall."""
    later = at(codes, min(_BLOCK, left - rows))
    for c in range(0, width, QUAD):
        for r in range(rows):
            prefetch(at(sums, later[r] * stride + 2 * c), 1)
            if codes[r] >= 0:
                row = load_pair(at(source, 2 * width * r + c), width)
                add_pair(at(sums, codes[r] * stride + c), width, row)


@kernel_with(work=lambda *given: 2 * given[7].shape[1] * len(given[8]) * given[9])
def sum_by_level(
    table: Whole,
    frame: Table,
    parents: Whole,
    entries: Whole,
    cells: NDArray[np.int32],
    places: Whole,
    weights: Table,
    codes: NDArray[np.int32],
    targets: Whole,
    width: int,
) -> None:
    """Add a block's rows to the targets. `places` has the column of each cell's function."""
    variables, columns, count = len(table), len(table) + len(parents), codes.shape[1]
    low, size = round_up(columns, QUAD) * _STRIDE, 2 * width * _BLOCK
    buffer, small = np.zeros(2 * low + 2 * size + _BLOCK + LINE), np.zeros(variables + 3)
    ahead, packed = np.empty(2 * variables, np.int64), aligned(at(buffer, 0))
    plain, sloped, zeros = (
        at(packed, 2 * low),
        at(packed, 2 * low + size),
        at(packed, 2 * low + 2 * size),
    )
    scales_of(frame, at(small, 3))
    for first in range(0, count, _BLOCK):
        rows = min(_BLOCK, count - first)
        pack(
            at(table, 0),
            variables,
            at(frame, 0),
            at(small, 3),
            at(parents, 0),
            columns,
            first,
            rows,
            packed,
            _STRIDE,
            low,
            True,
            at(small, 0),
            at(ahead, 0),
        )
        for i in range(size if len(entries) else 0):
            plain[i] = 0.0
        for j in range(0, columns, QUAD):
            for r in range(0, rows, QUAD):
                values, to = at(packed, j * _STRIDE + r), at(plain, 2 * width * r + j)
                transpose_quads(values, _STRIDE, to, 2 * width)
                transpose_quads(at(values, low), _STRIDE, at(to, width), 2 * width)
        for e in range(len(entries)):
            values = at(packed, entries[e, COLUMN] * _STRIDE)
            for r in range(rows):
                function = entries[e, FIRST] + cells[entries[e, TABLE], first + r]
                to = at(plain, 2 * width * r + places[function])
                to[0], to[width] = values[r], values[low + r]
        if len(weights):
            _scale_rows(plain, plain, rows, width, at(weights, first), zeros)
        for t in range(len(targets)):
            source, values = plain, at(packed, targets[t, VARIABLE] * _STRIDE)
            if targets[t, VARIABLE]:
                _scale_rows(plain, sloped, rows, width, values, at(values, low))
                source = sloped
            own = at(codes, targets[t, EFFECT] * count + first)
            sums, stride = doubles_at(targets[t, ADDRESS]), targets[t, STRIDE]
            if abs(own[rows - 1] - own[0]) > _BLOCK:  # the levels are out of order
                _add_scattered(source, rows, width, own, sums, stride, count - first)
                continue
            for c in range(0, width, QUAD):
                add_by_level(at(source, c), rows, width, own, at(sums, c), stride, width)
    keep_alive((buffer, small, ahead))


@kernel
def sum_weights(cells: Whole, weights: Table, totals: Table) -> None:
    """Add each link's weight, or 1 if there are none, to its cell's double-double."""
    for link in range(len(cells)):
        cell, weight = cells[link], weights[link] if len(weights) else 1.0
        totals[0, cell], totals[1, cell] = add(totals[0, cell], totals[1, cell], weight, 0.0)


@kernel
def read_column(column: Whole, out: Table) -> None:
    """A column's high and low parts."""
    for r in range(out.shape[1]):
        out[0, r], out[1, r] = value_at(at(column, 0), r)


@helper
def _inner(
    sums: Pointer, width: int, variables: Pointer, count: int, first: Pointer, second: Pointer
) -> tuple[float, float]:
    """The weighted inner product, within a level, of two combinations of its variables."""
    total = total_low = 0.0
    for a in range(count):
        high = low = 0.0
        for b in range(count if first[a] else 0):
            entry = at(sums, 2 * width * a + variables[b])
            high, low = add_product(high, low, entry[0], entry[width], second[b], second[count + b])
        total, total_low = add_product(total, total_low, high, low, first[a], first[count + a])
    return total, total_low


@kernel
def orthogonalize(
    sums: Table,
    variables: Whole,
    noise: Table,
    first: Table,
    bases: Table,
    norms: Table,
    out: Table,
) -> None:
    """Gram-Schmidt in each level, from the terms `first`, which combine the level's variables.

    It writes the terms, their norms and their sums. A term that is only rounding keeps the norm 0.
    A variable's rounding is `noise[0]` times its own norm plus `noise[1]` times the constant's.
    """
    terms, count, width, numbers = len(first), len(variables), sums.shape[3], at(variables, 0)
    for level in range(len(sums)):
        own = at(sums, level * count * 2 * width)
        for a in range(terms):
            term, rounding = at(bases, (level * terms + a) * 2 * count), 0.0
            for i in range(2 * count):
                term[i] = at(first, a * 2 * count)[i]
            for b in range(a):
                earlier, norm = at(term, (b - a) * 2 * count), at(norms, 2 * (level * terms + b))
                if norm[0]:
                    high, low = _inner(own, width, numbers, count, earlier, term)
                    high, low = divide(-high, -low, norm[0], norm[1])
                    add_multiple(term, count, high, low, earlier, count, count)
            for c in range(0, width, QUAD):
                total = splat_quad(0.0), splat_quad(0.0)
                for i in range(count):
                    value = load_pair(at(own, 2 * width * i + c), width)
                    total = accumulated(total, scaled_pair(value, term[i], term[count + i]))
                target = at(out, (level * terms + a) * 2 * width + c)
                store_pair(target, width, two_sum(total[0], total[1]))
            for i in range(count):
                size = noise[0, i] * math.sqrt(abs(own[2 * width * i + numbers[i]]))
                rounding += abs(term[i]) * (size + noise[1, i] * math.sqrt(own[0]))
            high, low = _inner(own, width, numbers, count, term, term)
            if high > rounding * rounding:
                norms[level, a, 0], norms[level, a, 1] = high, low


@kernel
def evaluate_term(
    bases: Table, term: int, codes: NDArray[np.int32], slopes: Table, frame: Table, out: Table
) -> None:
    """An orthogonal term in each row. `frame` has each slope's origin, in two parts, and scale."""
    for r in range(len(codes)):
        level = max(codes[r], 0)
        high, low = bases[level, term, 0, 0], bases[level, term, 1, 0]
        for b in range(len(slopes)):
            value, value_low = add(slopes[b, 0, r], slopes[b, 1, r], -frame[0, b], -frame[1, b])
            high, low = add_product(
                high,
                low,
                bases[level, term, 0, b + 1],
                bases[level, term, 1, b + 1],
                value * frame[2, b],
                value_low * frame[2, b],
            )
        out[0, r], out[1, r] = high, low
