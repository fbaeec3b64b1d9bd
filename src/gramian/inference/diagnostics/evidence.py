"""One pass that sums what the residual tests, the findings and the diagnostic plots need."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramian.execution.rows import Rows
from gramian.gram.projection.derived_columns import products_within
from gramian.gram.projection.probes import probes
from gramian.gram.projection.whitening import SMALL_ROWS, RowsSeen, Slab
from gramian.inference.diagnostics.clouds import NO_CLOUD, Cloud, Quantiles, largest
from gramian.inference.diagnostics.influence import (
    COOK,
    FITTED,
    LEVERAGE,
    RESIDUAL,
    STUDENTIZED,
    Influence,
)
from gramian.inference.estimate import Estimate
from gramian.io.chunk import Chunk
from gramian.linalg.cross_products import CrossProducts
from gramian.linalg.matrices import Floats, plus
from gramian.pickles import portable

NAMED_ROWS = 10
_USUAL_SIZE = math.sqrt(2 / math.pi)
_STANDARDIZED, _PEARSON, _POSITION = range(COOK + 1, COOK + 4)


@portable
class NotedRow(NamedTuple):
    """A row that stands out, and where it is in the source."""

    place: str
    fitted: float
    residual: float
    leverage: float
    studentized: float
    cooks_distance: float
    standardized: float


def _outstanding(values: Floats) -> list[int]:
    """Of columns laid out as `Influence` has them, those that are first in some respect."""
    keys = (values[COOK], np.abs(values[STUDENTIZED]), values[LEVERAGE])
    return sorted({int(i) for key in keys for i in largest(np.fmax(key, -1.0), NAMED_ROWS)})


@dataclass(frozen=True)
class Evidence:
    """Sums over rows. Below, u is the weighted residual over σ, and the *probes* are the
    standardized fitted value f and then the numeric variables."""

    seen: RowsSeen
    sums: Floats
    """Σ u^k for k from 0 to 4, and the weighted sum of squared leave-one-out errors."""
    spread: Floats
    """Unweighted cross-products of 1, q, the probes, their squares, centred |u|, and u² - 1."""
    shape: Floats
    """Weighted cross-products of q, f³, the probes' squares and e."""
    shape_scores: Floats
    """Those again, with each row weighted by its squared score."""
    noted: tuple[NotedRow, ...]
    clouds: tuple[Cloud, ...]
    """Residuals against fitted, scale against fitted, and residuals against leverage."""
    quantiles: Quantiles
    absorbed: int = 0
    """The rank of any absorbed effects."""

    @property
    def nbytes(self) -> int:
        return 3 * self.spread.nbytes

    def __add__(self, other: Evidence) -> Evidence:
        noted = self.noted + other.noted
        table = np.array([row[1:] for row in noted]).reshape(-1, _PEARSON).T
        return Evidence(
            self.seen.plus(other.seen),
            self.sums + other.sums,
            plus(self.spread, other.spread),
            plus(self.shape, other.shape),
            plus(self.shape_scores, other.shape_scores),
            tuple(noted[i] for i in _outstanding(table)),
            tuple(a + b for a, b in zip(self.clouds, other.clouds, strict=True)),
            self.quantiles + other.quantiles,
        )


def shape_columns(whitened: Floats, probes: Floats, residuals: Floats) -> Floats:
    return np.vstack([whitened, probes[0] * probes[0] * probes[0], probes * probes, residuals])


class _Gatherer:
    def __init__(self, influence: Influence, exact: bool) -> None:
        self._influence, self._rank = influence, influence.whitening.rank
        self._unabsorbed = self._rank * (influence.absorbed > 0)
        directions = influence.whitening.combinations.shape[1] - self._rank - 2 - self._unabsorbed
        self.seen, self.sums = RowsSeen(), np.zeros(6)
        self.spread = CrossProducts(self._rank + 2 * directions + 3, exact)
        self.shape, self.scores = (
            CrossProducts(self._rank + directions + 2, exact) for _ in range(2)
        )

    def add(self, slab: Slab) -> Floats:
        """Returns the rows' influence, their standardized residuals and their weighted ones."""
        influence, whitening = self._influence, self._influence.whitening
        residuals, whitened = slab.values[0], slab.values[1 : 1 + self._rank]
        last = len(slab.values) - self._unabsorbed
        directions = slab.values[2 + self._rank : last]
        predictors = slab.values[last:] if self._unabsorbed else whitened
        values = np.empty((_POSITION + 1, len(residuals)))
        values[FITTED], values[RESIDUAL] = slab.values[1 + self._rank], residuals
        values[LEVERAGE] = whitening.leverage(slab)
        values[_STANDARDIZED] = influence.complete(values[: COOK + 1], slab.weights)
        self.seen = self.seen.with_rows(residuals, slab.weights)

        weights = 1.0 if slab.weights is None else slab.weights
        copies = weights / whitening.unit if whitening.counted else 1.0
        values[_PEARSON] = residuals * np.sqrt(whitening.precisions(slab.weights))
        u = values[_PEARSON] / math.sqrt(influence.variance)
        power = np.broadcast_to(copies, u.shape)
        for k in range(5):
            self.sums[k] += power.sum()
            power = power * u
        left_out = residuals / np.where(values[LEVERAGE] < 1, 1 - values[LEVERAGE], np.nan)
        self.sums[5] += (weights * left_out * left_out).sum()

        # A row says the less of the noise, the more it sets its own fitted value.
        sizes = (np.abs(values[_STANDARDIZED]) - _USUAL_SIZE) * (1 - values[LEVERAGE])
        sizes[np.isnan(sizes)], squares = 0.0, directions * directions
        spread = np.vstack([np.ones_like(u), predictors, directions, squares, sizes, u * u - 1])
        self.spread.add(spread, np.sqrt(copies))
        shape = shape_columns(whitened, directions, residuals)
        self.shape.add(shape, np.sqrt(weights))
        self.scores.add(shape, slab.pulls / np.sqrt(copies))
        return values


def _evidence_of_chunk(influence: Influence, exact: bool, chunk: Chunk | None) -> Evidence:
    gatherer, parts = _Gatherer(influence, exact), []
    noted: tuple[NotedRow, ...] = ()
    clouds, standardized = (NO_CLOUD,) * 3, np.zeros(0)
    if chunk is not None:
        positions = np.arange(chunk.rows)
        for slab in influence.whitening.slabs(chunk):
            parts.append(gatherer.add(slab))
            parts[-1][_POSITION] = positions[slab.rows]
    if chunk is not None and parts:
        values = np.hstack(parts)
        influence.in_units(values)
        unit = influence.whitening.precisions(None)
        weighted = np.ldexp(values[_PEARSON], influence.whitening.exponent) / math.sqrt(unit)
        noted = tuple(
            NotedRow(chunk.place(int(values[_POSITION, i])), *values[:_PEARSON, i].tolist())
            for i in _outstanding(values)
        )
        standardized, size = values[_STANDARDIZED], np.abs(values[_STANDARDIZED])
        clouds = (
            Cloud.of(values[FITTED], weighted, np.abs(weighted)),
            Cloud.of(values[FITTED], np.sqrt(size), size),
            Cloud.of(values[LEVERAGE], standardized, values[COOK]),
        )
    products = (each.total for each in (gatherer.spread, gatherer.shape, gatherer.scores))
    spread, shape, scores = products
    quantiles = Quantiles.of(standardized)
    return Evidence(gatherer.seen, gatherer.sums, spread, shape, scores, noted, clouds, quantiles)


def gather_evidence(estimate: Estimate, rows: Rows, influence: Influence) -> Evidence:
    whitening = influence.whitening
    gram, whitened = estimate.summed, whitening.combinations[:, 1:]
    along = probes(gram, estimate.effects, whitened)
    # The noise may change with a predictor's whole value, and not only with what the effects leave.
    further = np.concatenate([along, whitened], axis=1) if influence.absorbed else along
    probing = replace(influence, whitening=whitening.with_probes(further))
    step = partial(_evidence_of_chunk, probing, estimate.gram.counts.rows < SMALL_ROWS)
    evidence = rows.reduce(step, step(None))
    whitening.require(evidence.seen)
    return replace(evidence, absorbed=influence.absorbed)


def with_shape_within(
    estimate: Estimate, rows: Rows, influence: Influence, found: Evidence
) -> Evidence:
    """A power of a predictor must lose its own effects too, which takes a further pass."""
    whitening = influence.whitening
    along = probes(estimate.summed, estimate.effects, whitening.combinations[:, 1:])
    derive = partial(_shape_of_slab, whitening.rank)
    count = found.shape.shape[1]
    return replace(found, shape=products_within(rows, whitening.with_probes(along), derive, count))


def _shape_of_slab(rank: int, slab: Slab) -> Floats:
    return shape_columns(slab.values[1 : 1 + rank], slab.values[2 + rank :], slab.values[0])
