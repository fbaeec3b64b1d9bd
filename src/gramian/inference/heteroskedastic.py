"""The middle of the sandwich for independent rows of unequal variance: HC0 to HC3."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from gramian.design.encoding import Block
from gramian.gram.algebra import Floats, quadratic
from gramian.gram.filling import sums_of
from gramian.gram.sums import Sums
from gramian.inference.prediction import EXACT_FROM_INFLATION, combine
from gramian.inference.products import CrossProducts, plus
from gramian.inference.whitening import Seen, Whitening
from gramian.kernels.columns import entry
from gramian.kernels.frame import EXPONENT
from gramian.kernels.scores import LEVERAGE_ONE, fill_scores
from gramian.passes import Rows, Threads
from gramian.solvers.least_squares import Solution
from gramian.sources.chunk import Chunk

_LEVERAGE_POWERS = {"hc0": 0.0, "hc1": 0.0, "hc2": 0.5, "hc3": 1.0}


def _plus(first: Floats | None, second: Floats | None) -> Floats | None:
    return first if second is None else second if first is None else plus(first, second)


@dataclass(frozen=True)
class Meat:
    """Sums in double-double, or None where no row has added to them."""

    seen: Seen
    products: Floats | None = None
    """Σ s s' over the scores s = w e q."""
    unknown: Floats | None = None
    """Σ w q q' over the rows of leverage 1, whose scores would be 0/0."""

    @property
    def nbytes(self) -> int:
        return 0 if self.products is None else self.products.nbytes

    def __add__(self, other: Meat) -> Meat:
        products, unknown = _plus(self.products, other.products), _plus(self.unknown, other.unknown)
        return Meat(self.seen.plus(other.seen), products, unknown)


def _pulls(whitening: Whitening, residuals: Floats, weights: Floats | None) -> Floats:
    if weights is None:
        return residuals
    # With frequency weights, each of a row's copies has a score of its own.
    return residuals * (np.sqrt(weights) * whitening.unit**0.5 if whitening.counted else weights)


def _meat_of_whitened(whitening: Whitening, power: float, exact: bool, chunk: Chunk) -> Meat:
    seen, products, unknown = Seen(), CrossProducts(whitening.rank, exact), None
    for _, values, weights in whitening.slabs(chunk):
        seen, pulls = seen.with_rows(values[0], weights), _pulls(whitening, values[0], weights)
        own = np.atleast_1d(whitening.row_weights(weights))
        alone = fill_scores(values[1:], pulls, own, power, products.room(len(pulls)))
        products.add_placed(len(pulls))
        if alone.any():
            unknown = unknown or CrossProducts(whitening.rank, True)
            unknown.add(values[1:, alone], np.sqrt(np.broadcast_to(own, alone.shape)[alone]))
    return Meat(seen, products.total, None if unknown is None else unknown.total)


def _moments(block: Block, weights: Floats, fitted: Sums) -> Floats | None:
    """The block's Gram under other weights, about the fit's frame."""
    table = block.table.copy()
    table[0] = entry(weights, block.rows)
    if not weights.any() or not (sums := sums_of(block._replace(table=table), True, Threads(1))[0]):
        return None
    frame = fitted.frame.copy()
    frame[EXPONENT, 0] = 0
    sums.add_to(moved := fitted._replace(frame=frame).emptied())
    return moved.moments


def _meat_of_functions(whitening: Whitening, power: float, fitted: Sums, chunk: Chunk) -> Meat:
    """Σ (w e)² x x' is a Gram, in which a factor costs one sum a row, whatever its levels."""
    block, weights = whitening.encode(chunk)
    if block.layout is None:
        return Meat(Seen())
    values = np.zeros((2, block.rows))
    rows = whitening.combinations if power else whitening.combinations[:, :1].copy()
    combine(block, whitening.frame, rows, 1, whitening.exact, values)
    if weights is None:
        seen = Seen().with_rows(values[0], None)
    else:
        values[:, ~(used := weights > 0)] = 0.0
        seen = Seen().with_rows(values[0, used], weights[used])
    if not np.isfinite(seen.sse):  # these are not the fit's rows, as `require` will say
        return Meat(seen)
    own = whitening.row_weights(weights)
    alone = (rest := 1 - own * values[1]) < LEVERAGE_ONE
    squares = (_pulls(whitening, values[0], weights) / np.where(alone, np.inf, rest) ** power) ** 2
    return Meat(seen, _moments(block, squares, fitted), _moments(block, alone * own, fitted))


def is_mostly_levels(solution: Solution) -> bool:
    """Whether it pays to whiten the sum and not each row. That squares the condition number."""
    numeric, rank = len(solution.gram.filled.layout.monomials), solution.rank
    many = rank > 32 + 4 * numeric and solution.gram.counts.rows > 100 * rank
    return many and solution.inflation < EXACT_FROM_INFLATION


def meat_by_levels(rows: Rows, whitening: Whitening, kind: str, solution: Solution) -> Meat:
    fitted = solution.gram.filled._replace(moments=np.zeros((2, 0, 0)))
    step = partial(_meat_of_functions, whitening, _LEVERAGE_POWERS[kind], fitted)
    meat, whitener = rows.reduce(step, Meat(Seen())), whitening.combinations[:, 1:]
    parts = (None if m is None else quadratic(whitener, m) for m in (meat.products, meat.unknown))
    return Meat(meat.seen, *parts)


def meat_by_rows(rows: Rows, whitening: Whitening, kind: str, exact: bool) -> Meat:
    step = partial(_meat_of_whitened, whitening, _LEVERAGE_POWERS[kind], exact)
    return rows.reduce(step, Meat(Seen()))
