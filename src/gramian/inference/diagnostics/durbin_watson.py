"""The Durbin-Watson test against positive autocorrelation, within a panel's units if it has any.

With D taking differences of successive rows and A = D'D, the statistic is e'Ae / e'e. Its null
distribution depends on the design through the eigenvalues of A among the residuals.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from gramian.execution.rows import Rows
from gramian.formula.layout import Indices
from gramian.gram.projection.whitening import RowsSeen, Slab, Whitening
from gramian.inference.diagnostics.residual_tests import Statistic
from gramian.inference.panel import Panel, Stretch
from gramian.linalg.cross_products import CrossProducts
from gramian.linalg.matrices import Floats
from gramian.rows.order import Earlier, Order
from gramian.rows.periods import BY_ROW

_EXACT_UNDER = 100
"""As in R's `dwtest`; from here on, a normal distribution with the exact mean and variance."""


class Serial(NamedTuple):
    test: Statistic = Statistic()
    correlation: float = math.nan
    """Of successive residuals. Unlike the statistic, it is not moved by rows with no neighbour."""
    step: str = BY_ROW
    chance: float = math.nan
    """The p-value; where that is unknown, a rough one from the correlation alone."""


class _Differences:
    """The state of the pass."""

    def __init__(self, whitening: Whitening, stretches: Iterable[Stretch]) -> None:
        self._exact, count = whitening.expected.rows < _EXACT_UNDER, whitening.rank + 1
        self._earlier, self._earlier_step = Earlier(count), Earlier(count)
        self.seen, self.products = RowsSeen(), CrossProducts(count, False)
        self.steps = self.adjacent_steps = 0
        self.adjacent_product = self.paired_squares = 0.0
        self.kept: list[Floats] = []
        for stretch in stretches:
            self._add(*stretch)

    def _add(self, slab: Slab, units: Indices, gaps: Indices) -> None:
        self.seen, values = self.seen.with_rows(slab.values[0], slab.weights), slab.values
        if slab.weights is not None:
            values *= np.sqrt(slab.weights)
        if self._exact and self.seen.rows < _EXACT_UNDER:
            self.kept.append(np.vstack([units, gaps, values[1:]]))
        earlier = self._earlier(values, units)
        earlier[:, gaps > 1] = np.nan  # a row after a gap has no neighbour
        steps = values - earlier
        self.paired_squares += float(np.nansum(values[0] ** 2 + earlier[0] ** 2))
        before = self._earlier_step(steps, units)
        first = np.isnan(steps[0])
        unpaired = first | np.isnan(before[0])
        steps[:, first] = before[:, unpaired] = 0.0
        self.steps += len(units) - int(first.sum())
        self.adjacent_steps += len(units) - int(unpaired.sum())
        self.adjacent_product += float(np.einsum("ij,ij", steps[1:], before[1:]))
        self.products.add(steps)


def _approximate_p(statistic: float, state: _Differences, df: int) -> float:
    inner = state.products.total[0, 1:, 1:]  # Q'AQ
    first = 2 * state.steps - inner.trace()
    second = 4 * state.steps + 2 * state.adjacent_steps + (inner * inner).sum()
    second -= 4 * (inner.trace() - state.adjacent_product)
    variance = 2 * (second - first**2 / df) / (df * (df + 2))
    return (
        math.erfc((first / df - statistic) / math.sqrt(2 * variance)) / 2
        if variance > 0
        else math.nan
    )


def _chance_of_negative(weights: Floats) -> float:
    """P(Σ wᵢ χ²₁ < 0), by inverting the moment function along a line through its saddle point."""
    from scipy import integrate, optimize

    if weights.min() > -1e-12 or weights.max() < 1e-12:
        return float(weights.min() <= -1e-12)

    def logarithm(s: complex) -> complex:
        return complex(-np.log(1 - 2 * s * weights).sum() / 2 - np.log(-s))

    pole = 1 / (2 * weights.min())
    share = optimize.minimize_scalar(lambda x: logarithm(pole * x).real, bounds=(1e-9, 1 - 1e-9)).x
    saddle, peak = pole * share, logarithm(pole * share)
    width = -pole * min(share, 1 - share)
    area = integrate.quad(
        lambda t: np.exp(logarithm(saddle + 1j * width * t) - peak).real,
        *(0, np.inf),
        epsabs=0,
        epsrel=1e-11,
        limit=500,
        full_output=True,
    )[0]
    return float(min(area * width * math.exp(peak.real) / math.pi, 1.0))


def _exact_p(statistic: float, state: _Differences, df: int) -> float:
    kept = np.hstack(state.kept)
    order = np.argsort(kept[0], kind="stable")
    units, gaps, whitened = kept[0, order], kept[1, order], kept[2:, order].T
    residual_space = np.linalg.qr(whitened, "complete")[0][:, -df:]
    neighbours = (np.diff(units) == 0) & (gaps[1:] == 1)
    steps = np.diff(residual_space, axis=0)[neighbours]
    return _chance_of_negative(np.linalg.eigvalsh(steps.T @ steps) - statistic)


def durbin_watson(rows: Rows, whitening: Whitening, order: Order, with_p: bool) -> Serial:
    """The p-value holds only where the whitened rows span all that was fitted."""
    panel = Panel(rows, whitening, order)
    state = panel.read(partial(_Differences, whitening))
    whitening.require(state.seen)
    if not state.paired_squares:
        return Serial()
    squares, df = float(state.products.total[0, 0, 0]), state.seen.rows - whitening.rank
    statistic, correlation = squares / state.seen.sse, 1 - squares / state.paired_squares
    if not with_p:
        rough = math.erfc(correlation * math.sqrt(state.steps / 2)) / 2
        return Serial(Statistic(statistic), correlation, panel.step, rough)
    chance = _exact_p if state.kept else _approximate_p
    p = chance(statistic, state, df) if df > 1 else math.nan
    return Serial(Statistic(statistic, p), correlation, panel.step, p)
