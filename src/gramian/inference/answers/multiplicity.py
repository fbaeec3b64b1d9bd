"""P-values and intervals that hold for a whole family of comparisons at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from gramian.inference import distributions
from gramian.io.chunk import Mask
from gramian.linalg.matrices import Floats, squares_of, times
from gramian.pickles import portable

Adjustment = Literal["tukey", "holm", "bonferroni", "dunnett", "none"]

_WIDEST = 52.0
"""The chance of a wider range of normal values is under 1e-290."""
_NODES = np.linspace(0, 1, 600)


@lru_cache(maxsize=32)
def _log_range_tail(means: float) -> Callable[[Floats], Floats]:
    """The logarithm of the chance that so many standard normal values span more than a width."""
    from scipy import interpolate, special

    widths, (offsets, step) = np.linspace(0, _WIDEST, 2000), np.linspace(-9, 9, 181, retstep=True)
    largest = widths[:, None] / 2 + offsets
    below, far_below = special.log_ndtr(largest), special.log_ndtr(largest - widths[:, None])
    with np.errstate(divide="ignore"):
        some_far = -np.expm1((means - 1) * np.log1p(-np.exp(far_below - below)))
    density = means * np.exp((means - 1) * below - largest**2 / 2) / math.sqrt(2 * math.pi)
    spline = interpolate.CubicSpline(widths, np.log((density * some_far).sum(axis=1) * step))
    return lambda width: np.where(width < _WIDEST, spline(np.minimum(width, _WIDEST)), -np.inf)


def _over_noise(q: Floats, df: float, log_tail: Callable[[Floats], Floats]) -> Floats:
    """The trapezoid rule in the logarithm of the estimated deviation, with no constant factor."""
    reach, q = 9 / math.sqrt(2 * df), q[:, None]
    low = -np.log(np.hypot(1, q / math.sqrt(2 * df))) - max(reach, 30 / df)
    high = np.minimum(min(reach, 2.5), np.log(_WIDEST / np.maximum(q, 1e-9)))
    u = low + (span := np.maximum(high - low, 0)) * _NODES
    logs = df * (u - np.expm1(2 * u) / 2) + log_tail(q * np.exp(u))
    return np.asarray(np.exp(logs).sum(axis=1) * span[:, 0])


def tukey_tail(t: Floats, means: float, df: float) -> Floats:
    """That of the studentized range at √2 |t|. SciPy's takes 10 ms a value, and stops at 1e-11."""
    q, df = np.minimum(np.abs(t), 1e150) * math.sqrt(2), min(df, 1e12)
    parts = np.array_split(q, len(q) // 1000 + 1)
    tails = np.concatenate([_over_noise(part, df, _log_range_tail(means)) for part in parts])
    return np.asarray(tails / _over_noise(np.zeros(1), df, np.zeros_like))


def _histogram(squares: Floats) -> Floats:
    """The mean and the count in each of many bins."""
    bins = (np.sqrt(squares) * 2000).astype(int)
    counts, totals = np.bincount(bins), np.bincount(bins, squares)
    used = counts > 0
    return np.stack([totals[used] / counts[used], counts[used]])


def _reaches(correlations: Floats) -> tuple[Floats, Floats]:
    """In evenly spread unit directions, the largest statistic's square; and each statistic's."""
    from scipy import special
    from scipy.stats import qmc

    values, vectors = np.linalg.eigh(correlations)
    root = times(vectors * np.sqrt(np.abs(values)), vectors.T)
    points = qmc.Sobol(len(root), rng=0).random_base2(16 if len(root) <= 64 else 13)
    points = special.ndtri(points + 2.0**-31)
    squares = times(points, root) ** 2 / squares_of(points)[:, None]
    return _histogram(squares.max(axis=1)), _histogram(squares.ravel())


@portable
class Family(NamedTuple):
    """Comparisons that are adjusted together. Only those with a statistic count."""

    adjust: str
    size: int
    df: Floats | float
    """One for all, or each comparison's own."""
    reaches: tuple[Floats, ...] = ()

    @classmethod
    def of(
        cls, adjust: str, size: int, df: Floats | float, correlations: Callable[[], Floats]
    ) -> Family:
        if size < 2 or not np.any(df > 0):
            return cls("none", size, df)
        return cls(adjust, size, df, _reaches(correlations()) if adjust == "dunnett" else ())

    def _alike(self) -> Iterator[tuple[Family, Mask]]:
        """The comparisons whose degrees of freedom agree to about four digits, each as a family."""
        degrees = np.asarray(self.df)
        classes = np.round(np.log(degrees), 4)
        for each in np.unique(classes[~np.isnan(classes)]):
            yield self._replace(df=float(degrees[own := classes == each].mean())), own

    def _dunnett_share(self, t: Floats) -> Floats:
        """The chance that any statistic passes t, over the sum of their own chances.

        The statistics are a direction times an independent length, whose square is an F.
        """
        f = np.minimum(np.abs(t[:, None]), 1e100) ** 2 / self.size
        largest, each = (
            times(distributions.f_tail(f / squares, self.size, min(float(self.df), 1e12)), counts)
            for squares, counts in self.reaches
        )
        return np.asarray(np.divide(largest, each, np.ones_like(each), where=each > 1e-300))

    def _tail(self, t: Floats) -> Floats:
        """The chance that the family's largest statistic passes each of these."""
        single = distributions.two_sided_p(t, self.df)
        tail = bound = single * self.size
        if self.adjust == "tukey":
            tail = tukey_tail(t, (1 + math.sqrt(1 + 8 * self.size)) / 2, float(self.df))
        elif self.reaches:
            tail = bound * self._dunnett_share(t)
        return np.asarray(np.clip(tail, single, np.minimum(bound, 1.0)))

    def p(self, t: Floats) -> Floats:
        found, known = np.asarray(distributions.two_sided_p(t, self.df)), ~np.isnan(t)
        if self.adjust == "holm":
            order = np.argsort(found)[: self.size]
            stepped = np.maximum.accumulate(found[order] * np.arange(self.size, 0, -1))
            found[order] = np.minimum(stepped, 1.0)
        elif np.ndim(self.df):
            for family, own in self._alike():
                found[own] = family.p(t[own])
        elif self.adjust != "none":
            found[known] = self._tail(t[known])
        return found

    def critical_values(self, level: float) -> Floats:
        """Where each comparison has its own degrees of freedom."""
        found = np.full(np.shape(self.df), np.nan)
        for family, own in self._alike():
            found[own] = family.critical_value(level)
        return found

    def critical_value(self, level: float) -> float:
        """Holm's steps have no intervals of their own, so they get Bonferroni's."""
        least = distributions.critical_value(level, float(self.df))
        if self.adjust == "none":
            return least
        most = distributions.critical_value(1 - (1 - level) / self.size, float(self.df))
        if self.adjust in ("holm", "bonferroni"):
            return most
        from scipy import optimize

        def excess(t: float) -> float:
            return float(self._tail(np.array([t]))[0]) - (1 - level)

        return float(optimize.brentq(excess, 0.99 * least, 1.01 * most, xtol=1e-10))
