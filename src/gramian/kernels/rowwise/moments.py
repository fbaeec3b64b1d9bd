"""The pass over rows: sums of products of the packed columns, and their sums by category."""

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import add_product, two_sum
from gramian.kernels.arithmetic.lanes import (
    LINE,
    WIDTH,
    address_of,
    aligned,
    at,
    keep_alive,
    load,
    round_up,
    splat,
    store,
)
from gramian.kernels.arithmetic.products import DEPTH, SLACK, add_products, measure
from gramian.kernels.arithmetic.tiles import PLAIN
from gramian.kernels.compiler import Pointer, helper, kernel_with
from gramian.kernels.rowwise.addresses import transpose_float64
from gramian.kernels.rowwise.exchanges import choose_exchanges, exchange_columns, exchange_products
from gramian.kernels.rowwise.frame import EXPONENT, ROUNDING, judge, power_of_two
from gramian.kernels.rowwise.packing import pack

TABLE, COLUMN, FIRST = range(3)
"""An *entry* multiplies packed column `COLUMN` by each indicator of the cells in row `TABLE` of the
cell codes. The products are numbered from `FIRST`."""


@helper
def block_rows(columns: int) -> int:
    return 256 if columns <= 48 else DEPTH


@helper
def slot_size(columns: int) -> int:
    """Doubles that hold one packed block with its low parts."""
    return 2 * round_up(columns + SLACK, 4) * (block_rows(columns) + LINE)


@helper
def scales_of(frame: NDArray[np.float64], scales: Pointer) -> None:
    for j in range(frame.shape[1]):
        scales[j] = power_of_two(-frame[EXPONENT, j])


@helper
def _add_by_cell(
    packed: Pointer,
    layout: tuple[int, int, int],
    columns: int,
    rows: int,
    entries: NDArray[np.int64],
    cells: Pointer,
    cell_stride: int,
    by_row: Pointer,
    out: tuple[Pointer, int, int],
) -> None:
    """Add each row's products to the totals of the cells it lies in: no dummy column is formed."""
    stride, low, _ = layout
    totals, total_stride, total_low = out
    width = round_up(columns, WIDTH)
    for part in range(2):
        for j in range(0, width, WIDTH):
            for r in range(0, rows, 4):
                source = address_of(at(packed, j * stride + part * low + r))
                target = at(by_row, (2 * r + part) * width + j)
                transpose_float64(source, 8 * stride, target, 2 * width)
    for e in range(len(entries)):
        first, own = at(totals, entries[e, FIRST] * total_stride), entries[e, COLUMN]
        codes = at(cells, entries[e, TABLE] * cell_stride)
        for r in range(rows):
            row, to = at(by_row, 2 * r * width), at(first, codes[r] * total_stride)
            value, value_low, j = splat(row[own]), splat(row[width + own]), 0
            while j < width and row[0] != 0.0:
                high, rest = add_product(
                    load(to, j),
                    load(to, total_low + j),
                    value,
                    value_low,
                    load(row, j),
                    load(row, width + j),
                )
                store(to, j, high)
                store(to, total_low + j, rest)
                j += WIDTH
        for f in range(e):
            others, j = at(cells, entries[f, TABLE] * cell_stride), entries[f, COLUMN]
            corner = at(first, entries[f, FIRST])
            for r in range(rows if entries[f, TABLE] != entries[e, TABLE] else 0):
                row, to = at(by_row, 2 * r * width), at(corner, codes[r] * total_stride + others[r])
                if row[0] != 0.0:
                    to[0], to[total_low] = add_product(
                        to[0], to[total_low], row[own], row[width + own], row[j], row[width + j]
                    )


@helper
def _fill_within_cells(entries: NDArray[np.int64], totals: NDArray[np.float64]) -> None:
    """An indicator is its own square, so two entries of one table have their product already."""
    for e in range(len(entries)):
        stop = entries[e + 1, FIRST] if e + 1 < len(entries) else totals.shape[1]
        for f in range(e + 1):
            for i in range(
                entries[e, FIRST], stop if entries[f, TABLE] == entries[e, TABLE] else 0
            ):
                for part in range(2):
                    twin = i - entries[e, FIRST] + entries[f, FIRST]
                    totals[part, i, twin] = totals[part, i, entries[f, COLUMN]]


def _work(table: Sized, _: object, parents: Sized, entries: Sized, *others: Any) -> float:
    (start, stop, step, run), columns = others[2], len(table) + len(parents)
    return columns * ((stop - start) * run / step * (0.5 + len(entries) + columns / 200) + columns)


@kernel_with(work=_work)
def sweep(
    table: NDArray[np.int64],
    frame: NDArray[np.float64],
    parents: NDArray[np.int64],
    entries: NDArray[np.int64],
    cells: NDArray[np.int32],
    responses: int,
    span: tuple[int, int, int, int],
    exact: bool,
    slots: NDArray[np.float64],
    band: tuple[int, int],
    totals: NDArray[np.float64],
    tally: NDArray[np.float64],
) -> None:
    """Add the products of some rows to the lower triangle of `totals`, rows `band` only.

    `span` is (start, stop, step, run): `run` rows are taken every `step`, and packed and multiplied
    while in cache. For threads to share wide blocks, give `slots` a row for each block. A call
    with an empty `band` then only packs, and any other only multiplies. Otherwise `totals` must
    start at zero. Columns from `responses` on may be left unmultiplied by each other.
    """
    start, stop, step, run = span
    variables, columns = len(table), len(table) + len(parents)
    stride, low = block_rows(columns) + LINE, slot_size(columns) // 2
    shared = len(slots) > 0
    own = np.empty(0 if shared else 2 * low + LINE)
    by_row = np.zeros(2 * run * round_up(columns, WIDTH) if len(entries) else 0)
    small, ahead = np.zeros(variables + columns + SLACK), np.empty(3 * variables, np.int64)
    scales, norms = at(small, 0), at(small, variables)
    pairs, exchanges = at(ahead, 2 * variables), 0
    scales_of(frame, scales)
    out = (at(totals, 0), totals.shape[2], totals.shape[1] * totals.shape[2])
    for first in range(start, stop, step):
        rows = min(run, stop - first)
        slot = at(slots, (first - start) // step * slots.shape[1]) if shared else at(own, 0)
        packed, layout = aligned(slot), (stride, low, round_up(rows, WIDTH))
        if band[1] == 0 or not shared:
            if shared or first == start:
                for i in range(columns * stride, round_up(columns + SLACK, 4) * stride):
                    packed[i] = packed[low + i] = 0.0
            pack(
                at(table, 0),
                variables,
                at(frame, 0),
                scales,
                at(parents, 0),
                columns,
                first,
                rows,
                packed,
                stride,
                low,
                exact,
                at(tally, 0),
                at(ahead, 0),
            )
        if len(entries):
            codes = at(cells, first)
            _add_by_cell(
                packed, layout, columns, rows, entries, codes, cells.shape[1], at(by_row, 0), out
            )
        if exact & (not shared) & (stop - start > 4 * run):
            if first == start:
                # Responses that are not multiplied by each other must stay last.
                movable = variables if responses >= columns - 1 else responses
                exchanges = choose_exchanges(at(frame, ROUNDING * variables), movable, pairs)
            exchange_columns(packed, layout, pairs, exchanges)
        if band[1]:
            reach = min(round_up(band[1], 4), columns)
            mode, plain = measure(packed, reach, layout, norms) if exact else (PLAIN, band[1])
            plain = min(max(plain, band[0]), band[1])  # rows of the triangle from here are exact
            coming = 0 if shared or step != run else variables
            both, early = (packed, norms), coming * plain // band[1]
            for top, bottom, how, fetched, more in (
                (band[0], plain, PLAIN, 0, early),
                (plain, band[1], mode, early, coming - early),
            ):
                next_rows = at(ahead, 2 * fetched)
                add_products(
                    both, top, bottom, both, bottom, layout, out, how, responses, next_rows, more
                )
    exchange_products(totals, columns, pairs, exchanges)
    _fill_within_cells(entries, totals)
    keep_alive((own, by_row, small, ahead))


@kernel_with(work=lambda totals, *_: totals.size)
def settle(totals: NDArray[np.float64], size: int, variables: int) -> int:
    """Close up padded lower triangles, in place, into symmetric moments, and judge their frame."""
    high, stride = at(totals, 0), totals.shape[2]
    padded_low, low = totals.shape[1] * stride, size * size
    for i in range(size):
        row = at(high, i * stride)
        for j in range(i + 1):
            high[i * size + j], row[padded_low + j] = two_sum(row[j], row[padded_low + j])
    for i in range(size):
        for j in range(i + 1):
            high[low + i * size + j] = high[padded_low + i * stride + j]
    for plane in (high, at(high, low)):
        for corner in range(0, size, 64):
            for j in range(min(corner + 64, size)):
                for i in range(max(corner, j + 1), min(corner + 64, size)):
                    plane[j * size + i] = plane[i * size + j]
    return judge(high, size, variables)
