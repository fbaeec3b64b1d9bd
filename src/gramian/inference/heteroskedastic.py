"""The middle of the sandwich for independent rows of unequal variance: HC0 to HC3."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from gramian.gram.algebra import Floats
from gramian.inference.products import CrossProducts, plus
from gramian.inference.whitening import Seen, Whitening
from gramian.kernels.scores import fill_scores
from gramian.passes import Rows
from gramian.sources.chunk import Chunk

_LEVERAGE_POWERS = {"hc0": 0.0, "hc1": 0.0, "hc2": 0.5, "hc3": 1.0}


@dataclass(frozen=True)
class Meat:
    seen: Seen
    products: Floats
    """Σ s s' over the scores s = w e q."""
    unknown: Floats
    """Σ w q q' over the rows of leverage 1, whose scores would be 0/0."""

    @property
    def nbytes(self) -> int:
        return 2 * self.products.nbytes

    def __add__(self, other: Meat) -> Meat:
        products, unknown = plus(self.products, other.products), plus(self.unknown, other.unknown)
        return Meat(self.seen.plus(other.seen), products, unknown)


def _meat_of_chunk(whitening: Whitening, power: float, exact: bool, chunk: Chunk) -> Meat:
    seen = Seen()
    products, unknown = CrossProducts(whitening.rank, exact), CrossProducts(whitening.rank, True)
    for slab in whitening.slabs(chunk):
        seen, pulls = seen.with_rows(slab.values[0], slab.weights), slab.pulls
        if whitening.counted:  # each of a row's copies has a score of its own
            pulls = slab.values[0] * np.sqrt(slab.weights) * np.sqrt(whitening.unit)  # type: ignore[arg-type]
        whitened, weights = slab.values[1:], np.atleast_1d(whitening.row_weights(slab.weights))
        alone = fill_scores(whitened, pulls, weights, power, products.room(len(pulls)))
        products.add_placed(len(pulls))
        if alone.any():
            unknown.add(whitened[:, alone], np.sqrt(np.broadcast_to(weights, alone.shape)[alone]))
    return Meat(seen, products.total, unknown.total)


def independent_meat(rows: Rows, whitening: Whitening, kind: str, exact: bool) -> Meat:
    nothing = np.zeros((2, whitening.rank, whitening.rank))
    step = partial(_meat_of_chunk, whitening, _LEVERAGE_POWERS[kind], exact)
    return rows.reduce(step, Meat(Seen(), nothing, nothing))
