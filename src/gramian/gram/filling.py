"""From a block of rows to its sums: plainly where that can be certified, and exactly otherwise."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from gramian.design.encoding import Block
from gramian.design.packing import packing_of, surveyed_by_cell
from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.gram.factor import certifies
from gramian.gram.sums import Sums, square
from gramian.kernels.frame import EXPONENT, NOT_FINITE, SOUND, survey
from gramian.kernels.lanes import LINE, round_up
from gramian.kernels.moments import block_rows, settle, slot_size, sweep
from gramian.kernels.packing import COUNT, WEIGHT_SUM
from gramian.passes import Threads
from gramian.sources.cuts import WIDE

_SMALL_ROWS = 4096
_SURVEY_ROWS = 32
_PROBE_RUN = 16
_SLAB_BYTES = 16 * 2**20
_NO_SLOTS = np.zeros((0, 0))


class UnscreenedError(Exception):
    """A block holds a value that is not finite, or a negative weight: screen it and try again."""


def _sweep(
    block: Block, frame: Floats, exact: bool, threads: Threads, probe_step: int = 0
) -> tuple[int, Floats, Floats]:
    """The frame's verdict, the moments and the tally."""
    layout, packing = block.functions[0], packing_of(block, frame)
    size, columns = packing.size, len(packing.arguments[0]) + len(packing.arguments[2])
    totals, tally = np.zeros((2, size, round_up(size, LINE))), np.zeros(3)
    responses = layout.trailing_responses if packing.places is None else columns
    run, rows = partial(sweep, *packing.arguments, responses), block_rows(columns)
    if columns < WIDE or layout.factors or probe_step:
        span = (0, block.rows, probe_step or rows, _PROBE_RUN if probe_step else rows)
        run(span, exact, _NO_SLOTS, (0, columns), totals, tally)
    else:
        slab = max(_SLAB_BYTES, totals.nbytes // 2)  # each slab is one trip through the totals
        count = max(2, slab // (slot_size(columns) * (8 if exact else 4)))
        slots = np.empty((min(count, -(-block.rows // rows)), slot_size(columns) + LINE))
        tallies = np.zeros((len(slots), 3))
        height = 48 if columns < 1000 else 96
        bands = [(top, min(top + height, columns)) for top in range(0, columns, height)][::-1]

        def pack(start: int, slot: int) -> None:
            span = (start + slot * rows, min(start + (slot + 1) * rows, block.rows), rows, rows)
            run(span, exact, slots[slot:], (0, 0), totals, tallies[slot])

        for start in range(0, block.rows, len(slots) * rows):
            span = (start, min(start + len(slots) * rows, block.rows), rows, rows)
            threads.each(partial(pack, start), range(-(-(span[1] - start) // rows)))
            threads.each(lambda band, s=span: run(s, exact, slots, band, totals, tally), bands)  # type: ignore[misc]
        tally = tallies.sum(axis=0)
    state = settle(totals, size, len(block.table))
    if not block.screened and not tally[WEIGHT_SUM] < np.inf:
        state = NOT_FINITE
    moments = totals.reshape(-1)[: 2 * size * size].reshape(2, size, size)
    return state, moments if packing.places is None else square(moments, packing.places), tally


def sums_of(block: Block, exact: bool, threads: Threads) -> tuple[Sums | None, Floats]:
    """A block's sums, or None if it has no weight, and its tally.

    A sample of rows gives the frame. Where that proves a poor guess, all rows give it.
    """
    layout, table, rows = block.layout, block.table, block.rows
    assert layout is not None
    columns, sample_step = len(layout.monomials), max(rows // _SURVEY_ROWS, 1)
    predictors = layout.trailing_responses
    attempts = [(sample_step, True), (1, True)]
    # The certificate cannot see a column that a factor nearly explains.
    if not (exact or layout.factors or rows < max(_SMALL_ROWS, 4 * columns)):
        attempts.insert(0, (sample_step, False))
    for attempt, (step, exact) in enumerate(attempts, 1):
        last = attempt == len(attempts)
        frame, tally = np.zeros((4, len(table))), np.zeros(3)
        state = survey(table, rows, step, exact, frame)
        probe_runs = max(16, 4 * columns // _PROBE_RUN)
        if state == SOUND and not exact and rows >= 64 * _PROBE_RUN * probe_runs:
            probed, moments, _ = _sweep(block, frame, False, threads, rows // probe_runs)
            if probed == NOT_FINITE:
                state = probed
            elif not certifies(moments, predictors, threads):
                continue
        if state == SOUND:
            state, moments, tally = _sweep(block, frame, exact, threads)
        if state == NOT_FINITE and not block.screened:
            raise UnscreenedError
        if last and state == NOT_FINITE:
            raise GramianError(f"The products of the terms of {layout.formula} overflow.")
        if last and not tally[COUNT]:
            return None, tally
        if last or (state == SOUND and (exact or certifies(moments, predictors, threads))):
            break
    sums = Sums(layout, block.levels, block.declared, frame, moments, block.stored_as)
    if layout.factors:
        if sums.has_thin_cells:
            frame = surveyed_by_cell(block, frame)
            sums = sums._replace(frame=frame, moments=_sweep(block, frame, True, threads)[1])
        sums = sums._replace(cell_rows=_cell_rows(block, sums)).tidied()
    return sums, tally


def _cell_rows(block: Block, sums: Sums) -> Floats:
    """Without weights, a cell's sum of weights is its count."""
    (layout, numbering), weights = block.functions, block.held[0]
    counts = np.zeros(numbering.size)
    for codes, group in zip(block.cells, layout.groups, strict=True):
        first = numbering.firsts[group, ()]
        cells = slice(first, first + math.prod(len(block.levels[factor]) for factor in group))
        if weights is None or weights.dtype == bool:
            counts[cells] = np.ldexp(sums.moments[0, 0, cells], 2 * int(sums.frame[EXPONENT, 0]))
        else:
            counts[cells] = np.bincount(codes, weights > 0, cells.stop - first)
    return counts
