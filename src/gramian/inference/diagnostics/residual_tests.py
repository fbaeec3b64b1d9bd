"""Tests of a fit's assumptions, from the sums that `evidence` gathers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramian.inference import distributions
from gramian.inference.diagnostics.evidence import Evidence
from gramian.io.codec import Count
from gramian.linalg.cholesky import ALWAYS_OUT
from gramian.linalg.cross_products import factor_of
from gramian.linalg.matrices import Floats, times
from gramian.pickles import portable

_REDUNDANT = 1e-6
"""An auxiliary column counts only if the others leave this share of it."""
_ABSOLUTE, _SQUARED = -2, -1


@portable
class Statistic(NamedTuple):
    """A test's result. `df_resid` is given for an F test."""

    statistic: float = math.nan
    p: float = math.nan
    df: int | None = None
    df_resid: Count | None = None


def chi_squared(statistic: float, df: int) -> Statistic:
    from scipy import special

    if not df:
        return Statistic(df=0)
    return Statistic(statistic, float(special.chdtrc(df, statistic)), df)


class _Gain(NamedTuple):
    """What some columns explain of a target, beyond what the base does."""

    explained: float
    left: float
    directions: Floats
    """A row for each added column that counts: its whitened remainder, in terms of all columns."""
    effects: Floats


def _gain(products: Floats, base: int, added: Sequence[int], target: int = -1) -> _Gain:
    columns = np.array([*range(base), *added, target])
    part = products.take(columns, 1).take(columns, 2)
    noise = _REDUNDANT * np.sqrt(part[0].diagonal())
    noise[-1] = ALWAYS_OUT
    factor = factor_of(part, noise)
    counted = np.flatnonzero(factor.kept[base:]) + base
    directions = np.zeros((len(counted), products.shape[1]))
    directions[:, columns] = factor.inverse[0][:, counted].T
    effects = factor.lower[0, -1, counted]
    left = max(float(factor.pivots[-1]), 0.0)
    return _Gain(math.fsum(effects**2), left, directions, effects)


class Pattern(NamedTuple):
    """A pattern in the residuals: how sure it is, and how large."""

    test: Statistic
    size: float
    robust_p: float = math.nan


def _spread_pattern(evidence: Evidence, columns: Sequence[int], target: int) -> Pattern:
    """n R² from regressing the residuals' sizes. Its size is how far the fitted sizes vary."""
    gain, rows = _gain(evidence.spread, 1, columns, target), float(evidence.sums[0])
    total = gain.explained + gain.left
    statistic = rows * gain.explained / total if total > 1e-20 * rows else math.nan
    return Pattern(chi_squared(statistic, len(gain.effects)), math.sqrt(gain.explained / rows))


def breusch_pagan(evidence: Evidence, rank: int) -> Statistic:
    """In Koenker's studentized form."""
    return _spread_pattern(evidence, range(1, rank + 1), _SQUARED).test


def _glejser(evidence: Evidence, columns: Sequence[int], deflation: float) -> Pattern:
    """Absolute residuals give more power than squared ones, and outliers less sway."""
    found = _spread_pattern(evidence, columns, _ABSOLUTE)
    return found._replace(test=chi_squared(found.test.statistic * deflation, found.test.df or 0))


def _free_share(evidence: Evidence, rank: int) -> float:
    """Rows that share a coefficient have residuals of like size, and so count for fewer."""
    return 1 - (rank + evidence.absorbed) / float(evidence.sums[0])


def spread_with_all(evidence: Evidence, rank: int) -> Pattern:
    return _glejser(evidence, range(1, rank + 1), _free_share(evidence, rank) ** 3)


def spread_along(evidence: Evidence, rank: int, probe: int) -> Pattern:
    probes = (evidence.spread.shape[1] - rank - 3) // 2
    columns = [1 + rank + probe, 1 + rank + probes + probe]
    return _glejser(evidence, columns, _free_share(evidence, rank))


def _shape_pattern(evidence: Evidence, rank: int, df: int, columns: Sequence[int]) -> Pattern:
    """The F test of further columns. Its size is the share of the SSE that they take."""
    gain = _gain(evidence.shape, rank, columns)
    added = len(gain.effects)
    if not added or df <= added:
        return Pattern(Statistic(df=added, df_resid=max(df - added, 0)), math.nan)
    total = gain.explained + gain.left
    f = gain.explained / added / (max(gain.left, 1e-30 * total) / (df - added))
    test = Statistic(f, float(distributions.f_tail(f, added, df - added)), added, df - added)
    variances = times(times(gain.directions, evidence.shape_scores[0]), gain.directions.T)
    factor = factor_of(np.stack([variances, np.zeros_like(variances)]))
    score = math.fsum(times(factor.inverse[0][:, factor.kept].T, gain.effects) ** 2)
    return Pattern(test, gain.explained / total, chi_squared(score, added).p)


def reset(evidence: Evidence, rank: int, df: int) -> Pattern:
    """Ramsey's test, on the squares and cubes of the fitted values."""
    return _shape_pattern(evidence, rank, df, [rank + 1, rank])


def curvature_along(evidence: Evidence, rank: int, df: int, probe: int) -> Pattern:
    return _shape_pattern(evidence, rank, df, [rank + 1 + probe])


def skewness_and_kurtosis(evidence: Evidence) -> tuple[float, float]:
    mean, second, third, fourth = (evidence.sums[1:5] / evidence.sums[0]).tolist()
    variance = second - mean**2
    if not variance > 1e-20:
        return math.nan, math.nan
    central_third = third - 3 * mean * second + 2 * mean**3
    central_fourth = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    return central_third / variance**1.5, central_fourth / variance**2


def jarque_bera(evidence: Evidence) -> Statistic:
    skewness, kurtosis = skewness_and_kurtosis(evidence)
    return chi_squared(float(evidence.sums[0]) * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24), 2)
