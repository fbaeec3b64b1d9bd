"""From a block of rows in memory to its sums."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from gramian.gram.cell_frames import packing_of, surveyed_by_cell
from gramian.gram.summation.driver import UNCERTAIN, Attempt, certified, may_be_plain
from gramian.gram.sums import Sums, square
from gramian.io.memory.cuts import WIDE
from gramian.kernels.arithmetic.lanes import LINE, round_up
from gramian.kernels.rowwise.frame import EXPONENT, NOT_FINITE, SOUND, survey
from gramian.kernels.rowwise.moments import block_rows, settle, slot_size, sweep
from gramian.kernels.rowwise.packing import COUNT, WEIGHT_SUM
from gramian.linalg.cholesky import certifies
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Block
from gramian.threads import Threads

_SURVEY_ROWS = 32
_PROBE_RUN = 16
_SLAB_BYTES = 16 * 2**20
_NO_SLOTS = np.zeros((0, 0))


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


def _probed(block: Block, frame: Floats, threads: Threads) -> int:
    """Whether plain sums are worth trying. Rare dummies can be collinear in a small probe alone."""
    layout, state = block.functions[0], SOUND
    few = max(16, 4 * len(layout.monomials) // _PROBE_RUN)
    for runs, least_step in ((few, 64 * _PROBE_RUN), (16 * few, 12 * _PROBE_RUN)):
        if (step := block.rows // runs) < least_step:
            break
        probed, moments, _ = _sweep(block, frame, False, threads, step)
        if probed == NOT_FINITE:
            return probed
        if certifies(moments, layout.trailing_responses, threads):
            return SOUND
        state = UNCERTAIN
    return state


def _surveyed_and_swept(block: Block, threads: Threads, exact: bool, thorough: bool) -> Attempt:
    rows, frame = block.rows, np.zeros((4, len(block.table)))
    state = survey(block.table, rows, 1 if thorough else max(rows // _SURVEY_ROWS, 1), exact, frame)
    if state == SOUND and not exact:
        state = _probed(block, frame, threads)
    if state != SOUND:
        return Attempt(state, frame)
    state, moments, tally = _sweep(block, frame, exact, threads)
    return Attempt(state, frame, moments, tally)


def sums_of(block: Block, exact: bool, threads: Threads) -> tuple[Sums | None, Floats]:
    """A block's sums, or None if it has no weight, and its tally."""
    layout = block.layout
    assert layout is not None
    # The certificate cannot see a column that a factor nearly explains.
    plain = not (exact or layout.factors) and may_be_plain(block.rows, len(layout.monomials))
    backend = partial(_surveyed_and_swept, block, threads)
    _, frame, moments, tally = certified(backend, layout, plain, block.screened, threads)
    if not tally[COUNT]:
        return None, tally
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
