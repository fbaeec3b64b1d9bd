"""A block as the arguments of a kernel, in a shared frame or in a frame by cell.

In `g/x`, one level's x may be tiny beside another's, and a shared origin would then round it away.
A *frame by cell* has a column for every function, and under the function that is a variable in one
cell, that cell's own origin and exponent. Kernels know only shared frames, so they get each cell's
shifted values as a further variable.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.formula.layout import Indices, Monomial, Numbering
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.batched.records import fill_records
from gramian.kernels.rowwise.addresses import ADDRESS, LOW, STRIDE, entry
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN, ORIGIN_LOW, ROUNDING
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Block


class Packing(NamedTuple):
    arguments: tuple[Indices, Floats, Indices, Indices, NDArray[np.int32]]
    """The table, frame, parents, entries and cells."""
    size: int
    """The number of the kernel's functions."""
    places: Indices | None = None
    """Where the layout's functions stand among those, if there are more."""
    held: object = None

    def spread(self, combinations: Floats) -> Floats:
        """Combinations of the layout's functions, along the last axis, as ones of the kernel's."""
        if self.places is None:
            return combinations
        spread = np.zeros((*combinations.shape[:-1], self.size))
        spread[..., self.places] = combinations
        return spread


def by_cell(frame: Floats, numbering: Numbering) -> Floats:
    """A frame by cell that says what this one does."""
    if frame.shape[1] == numbering.size:
        return frame
    wide = np.zeros((4, numbering.size))
    wide[:, : frame.shape[1]] = frame
    wide[:, numbering.by_cell[:, 0]] = frame[:, numbering.by_cell[:, 2]]
    return wide


def _values(block: Block, variable: int) -> Floats:
    """The weights, and a variable's high and low parts."""
    records, no_cells = np.empty((block.rows, 4)), np.zeros((0, 0), np.int32)
    fill_records(block.table[[0, variable]], no_cells, np.arange(block.rows), records)
    return records.T[[0, 1, 3]]


def surveyed_by_cell(block: Block, frame: Floats) -> Floats:
    """Each cell's origin is its mean, and its exponent that of its furthest row.

    The mean is found from the heaviest row, which as an origin would stand in model files.
    """
    layout, numbering = block.functions
    wide = by_cell(frame, numbering).copy()
    for codes, (group, monomials) in zip(block.cells, layout.groups.items(), strict=True):
        for monomial in (monomial for monomial in monomials if len(monomial) == 1):
            weights, high, low = _values(block, *monomial)
            rows = np.flatnonzero(weights > 0)
            rows = rows[np.argsort(weights[rows], kind="stable")]
            own, reach = numbering.firsts[group, monomial] + codes[rows], np.zeros(numbering.size)
            wide[ORIGIN, own], wide[ORIGIN_LOW, own] = high[rows], low[rows]
            offsets = (high[rows] / 2 - wide[ORIGIN, own] / 2) + (low[rows] - wide[ORIGIN_LOW, own])
            np.maximum.at(reach, own, np.abs(offsets))
            wide[EXPONENT, reach > 0] = np.frexp(reach[reach > 0])[1].clip(-1000, 1021) + 2
            shares = weights[rows] / np.bincount(own, weights[rows], numbering.size)[own]
            means = 2 * np.bincount(own, shares * offsets, numbering.size)
            wide[:EXPONENT, own] = np.array(add(*wide[:EXPONENT], means, 0.0))[:, own]
    return wide


def rows_of_block(block: Block, start: int, stop: int) -> Block:
    table = block.table.copy()
    table[:, ADDRESS] += start * table[:, STRIDE]
    table[:, LOW] += 8 * start * (table[:, LOW] != 0)
    return block._replace(rows=stop - start, table=table, cells=block.cells[:, start:stop].copy())


def packing_of(block: Block, frame: Floats) -> Packing:
    layout, numbering = block.functions
    variables = len(block.table)
    if frame.shape[1] == variables:
        arguments = (block.table, frame, layout.parents, numbering.entries, block.cells)
        return Packing(arguments, numbering.size)
    shifted, products = {}, []
    for table, (group, monomials) in enumerate(layout.groups.items()):
        products += [(table, m) for m in sorted(monomials, key=len) if len(m) > 1]
        for monomial in (monomial for monomial in monomials if len(monomial) == 1):
            own = frame[:, numbering.firsts[group, monomial] + block.cells[table]]
            with np.errstate(all="ignore"):
                offsets = add(*_values(block, *monomial)[1:], -own[ORIGIN], -own[ORIGIN_LOW])
                shifted[table, monomial] = np.ldexp(offsets, -own[EXPONENT].astype(int))
    # The kernel's order is the variables, the shifted ones, both kinds' products, and the cells.
    dense, more = len(layout.monomials), len(shifted) + len(products)
    places = np.arange(numbering.size)
    places[variables:dense] += len(shifted)
    places[dense:] += more
    numbers: dict[tuple[int, Monomial], int] = {k: variables + n for n, k in enumerate(shifted)}
    numbers |= {key: dense + len(shifted) + n for n, key in enumerate(products)}
    parents = [(numbers[table, m[:-1]], numbers[table, m[-1:]]) for table, m in products]
    entries = [
        (table, numbers.get((table, monomial), 0), places[numbering.firsts[group, monomial]])
        for table, (group, monomials) in enumerate(layout.groups.items())
        for monomial in monomials
    ]
    shared = np.hstack([frame[:, :variables], np.zeros((4, len(shifted)))])
    shared[ROUNDING, variables:] = 1.0  # it is known, so need not be looked for
    return Packing(
        (
            np.vstack(
                [block.table, *(entry(high, block.rows, low) for high, low in shifted.values())]
            ),
            shared,
            np.array([*places[layout.parents], *parents], np.int64).reshape(-1, 2),
            np.array(entries, np.int64),
            block.cells,
        ),
        numbering.size + more,
        places,
        shifted,
    )
