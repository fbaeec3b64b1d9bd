"""The middle of the sandwich for independent rows of unequal variance: HC0 to HC3."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from gramian.execution.rows import Rows
from gramian.gram.projection.whitening import LEVERAGE_ONE, RowsSeen, Slab, Whitening
from gramian.io.chunk import Chunk
from gramian.linalg.cross_products import CrossProducts, root_with_diagonal
from gramian.linalg.matrices import Floats, plus, product, transposed, widened

_LEVERAGE_POWERS = {"hc0": 0.0, "hc1": 0.0, "hc2": 0.5, "hc3": 1.0}


def _plus(first: Floats | None, second: Floats | None) -> Floats | None:
    return first if second is None else second if first is None else plus(first, second)


@dataclass(frozen=True)
class Meat:
    """Sums in double-double, or None where no row has added to them."""

    seen: RowsSeen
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


def _slabs(whitening: Whitening, power: float, chunk: Chunk) -> Iterator[Slab]:
    """With instruments, a row's leverage is its whitened regressors times their projection."""
    if not power or whitening.regressors is None:
        yield from whitening.slabs(chunk)
        return
    for slab in whitening.with_regressors.slabs(chunk):
        values, regressors = np.split(slab.values, [1 + whitening.rank])
        further = np.einsum("ij,ij->j", values[1:], regressors - values[1:])
        further += 0.0 if slab.further is None else slab.further
        yield slab._replace(values=values, further=further)


def _meat_of_whitened(whitening: Whitening, power: float, exact: bool, chunk: Chunk) -> Meat:
    seen, products, unknown = RowsSeen(), CrossProducts(whitening.rank, exact), None
    for slab in _slabs(whitening, power, chunk):
        values, count = slab.values, slab.values.shape[1]
        seen, alone = (
            seen.with_rows(values[0], slab.weights),
            whitening.scores(slab, power, products.room(count)),
        )
        products.add_placed(count)
        if alone.any():
            unknown = unknown or CrossProducts(whitening.rank, True)
            own = np.broadcast_to(whitening.row_weights(slab.weights), alone.shape)
            unknown.add(values[1:, alone], np.sqrt(own[alone]))
    return Meat(seen, products.total, None if unknown is None else unknown.total)


def _meat_of_functions(whitening: Whitening, power: float, chunk: Chunk) -> Meat:
    """Σ (w e)² x x' is a Gram, in which a factor costs one sum a row, whatever its levels."""
    block, weights = whitening.encode(chunk)
    if block.layout is None:
        return Meat(RowsSeen())
    values = np.zeros((2, block.rows))
    if power:
        whitening.squares_by_levels(block, values)
    else:
        whitening.along().project(block, 1, values)
    if weights is None:
        seen = RowsSeen().with_rows(values[0], None)
    else:
        values[:, ~(used := weights > 0)] = 0.0
        seen = RowsSeen().with_rows(values[0, used], weights[used])
    if not np.isfinite(seen.sse):  # these are not the fit's rows, as `require` will say
        return Meat(seen)
    own = whitening.row_weights(weights)
    alone = (rest := 1 - own * values[1]) < LEVERAGE_ONE
    squares = (whitening.pulls(values[0], weights) / np.where(alone, np.inf, rest) ** power) ** 2
    return Meat(seen, whitening.moments(block, squares), whitening.moments(block, alone * own))


def roots_by_levels(rows: Rows, whitening: Whitening, kind: str) -> list[Floats]:
    """The whitened roots of a `Meat`'s two sums."""
    step = partial(_meat_of_functions, whitening, _LEVERAGE_POWERS[kind])
    meat, roots = rows.reduce(step, Meat(RowsSeen())), []
    whitening.require(meat.seen)
    for sums in (meat.products, meat.unknown):
        if sums is None:
            roots.append(np.zeros((whitening.rank, 0)))
        else:
            root = root_with_diagonal(sums, whitening.largest_factor)
            roots.append(product(widened(root.T), transposed(whitening.combinations[:, 1:]))[0].T)
    return roots


def meat_by_rows(rows: Rows, whitening: Whitening, kind: str, exact: bool) -> Meat:
    step = partial(_meat_of_whitened, whitening, _LEVERAGE_POWERS[kind], exact)
    return rows.reduce(step, Meat(RowsSeen()))
