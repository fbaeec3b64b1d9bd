"""The ridge penalty that generalised cross-validation prefers, or the evidence does."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gramian.gram.solutions.spectrum import Shrinkage
from gramian.linalg.matrices import Floats

_BELOW, _ABOVE = 1e-12, 1e6
"""How far a search goes past the squared singular values; beyond that the fit no longer changes."""
_LUCK = 0.01
_STANDARD_ERRORS = 2

Criterion = Callable[[Floats], tuple[Floats, Floats]]
"""For each penalty, a value to minimise, and a number without units that has its slope's sign."""


def default_penalties(spectrum: Shrinkage, count: int | None) -> Floats:
    """From a nearly empty fit down to nearly least squares."""
    return np.geomspace(*spectrum.span(1e-3, 1e3)[::-1], count or 50)


def gcv_of(spectrum: Shrinkage, penalties: Floats) -> tuple[Floats, Floats]:
    """Generalised cross-validation, n SSE / (n - df)², as a `Criterion`."""
    (taken, left), sse = spectrum.shares(penalties), spectrum.sse(penalties)
    free = spectrum.spare_rows + taken.sum(axis=1)
    rise = ((taken * spectrum.effects) ** 2 * left).sum(axis=1) / np.maximum(sse, 1e-300)
    with np.errstate(divide="ignore", invalid="ignore"):
        return spectrum.nobs * sse / free**2, rise - (taken * left).sum(axis=1) / free


def _evidence_of(spectrum: Shrinkage, penalties: Floats) -> tuple[Floats, Floats]:
    """-2 log evidence, but for a constant, under p(σ²) ∝ 1/σ², as a `Criterion`."""
    (taken, left), degrees = spectrum.shares(penalties), spectrum.spare_rows + len(spectrum.squares)
    parts = taken * spectrum.effects**2
    minimum = np.maximum(spectrum.least_sse + parts.sum(axis=1), 1e-300)
    value = degrees * np.log(minimum) - np.log(taken).sum(axis=1)
    return value, degrees * (parts * left).sum(axis=1) / minimum - left.sum(axis=1)


def _minima(criterion: Criterion, least: float, most: float) -> Floats:
    """The penalties at each local minimum, to 6 digits; none if the criterion is flat."""
    low, high = math.log(least), math.log(most)
    coarse = np.linspace(low, high, max(round(4 * (high - low)), 2))
    rises, found = criterion(np.exp(coarse))[1], []
    if not np.abs(rises).max() > 1e-9:
        return np.zeros(0)
    # A criterion is too flat at its minimum to place it, so follow its derivative's sign.
    for turn in np.flatnonzero(np.diff(np.concatenate([[0], rises > 0, [1]])) == 1).tolist():
        low, high = coarse[max(turn - 1, 0)], coarse[min(turn, len(coarse) - 1)]
        for _ in range(6 * (low < high)):
            grid = low + (high - low) / 32 * np.arange(33)
            place = min(max(int((criterion(np.exp(grid))[1] <= 0).sum()), 1), 32)
            low, high = grid[place - 1], grid[place]
        found.append(_rounded(math.exp(low)))
    return np.array(found)


def _rounded(penalty: float) -> float:
    return float(f"{penalty:.6g}")


def penalty_by_gcv(spectrum: Shrinkage) -> float:
    """Of several local minima, the one whose score has the lowest upper confidence limit.

    With about as many columns as rows, the score near a penalty of 0 rests on a residual or two. It
    is then often lowest by luck, at a fit that predicts many times worse.
    """
    penalties = _minima(partial(gcv_of, spectrum), *spectrum.span(_BELOW, _ABOVE))
    if len(penalties) < 2:  # with none, as for two rows, the data prefer no penalty to another
        return float(penalties[0]) if len(penalties) else _rounded(spectrum.span(1, 1)[0])
    from scipy.special import chdtri

    parts, spare = spectrum.shares(penalties)[0] ** 2, spectrum.spare_rows
    degrees = (spare + parts.sum(axis=1)) ** 2 / (spare + (parts**2).sum(axis=1))  # Satterthwaite
    limits = gcv_of(spectrum, penalties)[0] * (degrees / chdtri(degrees, 1 - _LUCK))
    return float(penalties[limits.argmin()])


def penalty_by_evidence(spectrum: Shrinkage) -> float:
    """The best among the priors whose variance is two of its standard errors or more from 0.

    Under weak effects the evidence often peaks at no variance at all, which would give intervals of
    no width. There, the variance over σ² has the standard error √(2 / Σ s⁴).
    """
    criterion, least = partial(_evidence_of, spectrum), spectrum.span(_BELOW, 1)[0]
    most = (math.hypot(*spectrum.squares) or 1.0) / math.sqrt(2) / _STANDARD_ERRORS
    if not len(penalties := _minima(criterion, least, most)):
        return _rounded(most)
    return float(penalties[criterion(penalties)[0].argmin()])
