"""Robust covariances, held as roots in the whitened basis, where the classical one is I."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gramian.design.encoding import Encoder
from gramian.gram import storage
from gramian.gram.algebra import Floats, product, widened
from gramian.inference.panel import Order
from gramian.inference.prediction import Predictions, Predictor
from gramian.inference.products import cross_products, factor_of, plus, squares_of, times
from gramian.sources.chunk import Chunk

KINDS = ("hc0", "hc1", "hc2", "hc3", "cluster", "hac")
_VANISHING = 1e-9
"""A robust standard error under this share of the classical one is only rounding."""
_LEANING = 1e-6
"""An estimate with this share of its classical error from a row of leverage 1 rests on that row."""


class Errors(NamedTuple):
    """The kind of standard errors that was asked for."""

    kind: str
    cluster: tuple[str, ...] = ()
    lags: int | None = None
    time: str | None = None
    by: str | None = None
    step: str | None = None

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

    errors: Errors
    root: Floats
    overlap: Floats
    """O: what two ways of clustering both count."""
    unknown: Floats
    """Directions whose variance cannot be estimated: those of rows with leverage 1."""
    clusters: tuple[int, ...] = ()

    def variances(self, rows: Floats) -> Floats:
        """For each row a, the variance of a·effects over σ²; NaN where the rows cannot tell."""
        parts = [squares_of(times(rows, m)) for m in (self.root, self.overlap, self.unknown)]
        return _net(squares_of(rows), *parts)

    def covariance(self, rows: Floats) -> Floats:
        added, removed = (cross_products(times(rows, m))[0] for m in (self.root, self.overlap))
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
        added, removed = (cross_products(times(basis, m)) for m in (self.root, self.overlap))
        factor = factor_of(plus(added, -removed), _VANISHING + 1e-6 * removed[0].diagonal() ** 0.5)
        if not factor.kept.all():
            return math.nan
        return math.fsum(times(factor.inverse[0].T, distances)[skipped:] ** 2)

    def to_json(self) -> dict[str, Any]:
        roots = {name: storage.packed(getattr(self, name)) for name in _ROOTS}
        return {**self.errors._asdict(), "clusters": self.clusters, **roots}

    @classmethod
    def from_json(cls, saved: dict[str, Any], rank: int) -> Sandwich:
        errors = Errors(*(saved[name] for name in Errors._fields[:5]), saved.get("step"))
        errors = errors._replace(cluster=tuple(errors.cluster))
        clusters = tuple(map(int, saved["clusters"]))
        storage.require(errors.kind in KINDS, "an unknown kind of standard errors")
        storage.require(all(isinstance(name, str) for name in errors.columns), "expected names")
        storage.require(isinstance(errors.lags, int) == (errors.kind == "hac"), "wrong lags")
        right = len(clusters) == len(errors.cluster) and bool(clusters) == (
            errors.kind == "cluster"
        )
        storage.require(right and min(clusters, default=2) > 1, "wrong clusters")
        flat = [storage.unpacked(saved[name], -1) for name in _ROOTS]
        root, overlap, unknown = (v.reshape(rank, len(v) // max(rank, 1)) for v in flat)
        return cls(errors, root, overlap, unknown, clusters)


_ROOTS = ("root", "overlap", "unknown")


def _net(classical: Floats, added: Floats, removed: Any, unknown: Any) -> Floats:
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
            parts: list[Any] = [
                Predictor.apply(self, encoder, each, chunk).values[1] if each.shape[1] > 1 else 0.0
                for each in self.whiteners
            ]
            predictions.values[1] = _net(predictions.values[1], *parts)
        return predictions
