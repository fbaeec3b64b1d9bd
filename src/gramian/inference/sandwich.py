"""Robust covariances, held as roots in the whitened basis, where the classical one is I."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from gramian.gram.projection.predictor import Predictions, Predictor
from gramian.io.chunk import Chunk
from gramian.io.codec import require
from gramian.linalg.cross_products import cross_products, factor_of, plain_factor
from gramian.linalg.matrices import Floats, plus, product, row_products, squares_of, times, widened
from gramian.rows.encoder import Encoder
from gramian.rows.order import Order
from gramian.threads import Threads

_VANISHING = 1e-9
"""A robust standard error under this share of the classical one is only rounding."""
_LEANING = 1e-6
"""An estimate with this share of its classical error from a row of leverage 1 rests on that row."""

RobustKind = Literal["hc0", "hc1", "hc2", "hc3", "hac", "dk", "cluster", "cr3"]


class ErrorKind(NamedTuple):
    """The kind of standard errors that was asked for."""

    kind: RobustKind
    cluster: tuple[str, ...] = ()
    lags: int | None = None
    time: str | None = None
    by: str | None = None
    step: str | None = None
    counts: tuple[int, ...] = ()
    """How many clusters each column of `cluster` proved to have; or how many periods, for "dk"."""

    @property
    def order(self) -> Order:
        return Order(self.time, self.by, self.step)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in (*self.cluster, self.time, self.by) if name is not None)

    @property
    def categories(self) -> frozenset[str]:
        return frozenset(self.columns) - {self.time}


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The covariance of the whitened effects, over σ², as R R' - O O'."""

    errors: ErrorKind
    root: Floats
    overlap: Floats
    """O: what two ways of clustering both count."""
    unknown: Floats
    """Directions whose variance cannot be estimated: those of rows with leverage 1."""

    def __post_init__(self) -> None:
        """A model file may be damaged."""
        roots, errors = (self.root, self.overlap, self.unknown), self.errors
        require(all(m.ndim == 2 and np.isfinite(m).all() for m in roots), "a wrong covariance")
        require(len({len(m) for m in roots}) == 1, "a wrong covariance")
        require(len(errors.counts) == len(errors.cluster) + (errors.kind == "dk"), "wrong clusters")
        require(min(errors.counts, default=2) > 1, "wrong clusters")

    def variances(self, rows: Floats) -> Floats:
        """For each row a, the variance of a·effects over σ²; NaN where the rows cannot tell."""
        parts = [squares_of(times(rows, m)) for m in (self.root, self.overlap, self.unknown)]
        return net_variances(squares_of(rows), *parts)

    def covariance(self, rows: Floats) -> Floats:
        added, removed = (
            row_products(times(rows, m), Threads()) for m in (self.root, self.overlap)
        )
        covariance: Floats = added - removed
        undefined = np.isnan(self.variances(rows))
        covariance[undefined] = covariance[:, undefined] = np.nan
        return covariance

    def wald(self, basis: Floats, distances: Floats, skipped: int = 0) -> float:
        """d' V⁻¹ d for orthonormal directions. NaN if V is singular, as with too few clusters.

        What the first `skipped` directions contribute is left out.
        """
        if (times(basis, self.unknown) ** 2).sum() > _LEANING**2:
            return math.nan
        roots = [times(basis, m) for m in (self.root, self.overlap)]
        factor = None if roots[1].size else plain_factor(roots[0], _VANISHING)
        if factor is None:
            added, removed = map(cross_products, roots)
            noise = _VANISHING + 1e-6 * removed[0].diagonal() ** 0.5
            factor = factor_of(plus(added, -removed), noise)
        if not factor.kept.all():
            return math.nan
        return math.fsum(times(factor.inverse[0].T, distances)[skipped:] ** 2)


_ROOTS = ("root", "overlap", "unknown")


def net_variances(
    classical: Floats, added: Floats | float, removed: Floats | float, unknown: Floats | float
) -> Floats:
    """From the squared lengths along a sandwich's roots."""
    variances = added - removed
    least = _VANISHING**2 * classical + 1e-12 * removed
    return np.where((variances < least) | (unknown > _LEANING**2 * classical), np.nan, variances)


@dataclass(frozen=True, eq=False)
class RobustPredictor(Predictor):
    """A predictor whose variances are a sandwich's: it is given the classical whitener."""

    whiteners: tuple[Floats, ...] = ()
    """The mean, and then the whitener times each of the sandwich's roots."""

    @classmethod
    def of(cls, plain: Predictor, sandwich: Sandwich, whitener: Floats) -> RobustPredictor:
        roots = (widened(getattr(sandwich, name).T) for name in _ROOTS)
        stacks = (np.concatenate([plain.mean, product(root, whitener)], 1) for root in roots)
        return cls(**vars(replace(plain)), whiteners=tuple(stacks))

    def apply(
        self, encoder: Encoder, rows: Floats, chunk: Chunk, out: Floats | None = None, at: int = 0
    ) -> Predictions:
        predictions = super().apply(encoder, rows, chunk, out, at)
        if rows.shape[1] > 1:
            parts: list[Floats | float] = [
                Predictor.apply(self, encoder, each, chunk).values[1] if each.shape[1] > 1 else 0.0
                for each in self.whiteners
            ]
            predictions.values[1] = net_variances(predictions.values[1], *parts)
        return predictions
