"""Tail areas and quantiles. An infinite number of degrees of freedom gives the normal."""

import math
from typing import Any

import numpy as np

from gramian.errors import GramianError
from gramian.linalg.matrices import Floats


def two_sided_p(statistic: Any, df: Floats | float) -> Any:
    from scipy import special

    return 2 * special.stdtr(df, -np.abs(statistic))


def f_tail(statistic: Any, df: Any, df_resid: float) -> Any:
    from scipy import special

    return special.fdtrc(df, df_resid, statistic)


def critical_value(level: float, df: float) -> float:
    """The half-width, in standard errors, of a central interval."""
    from scipy import special

    if (
        isinstance(level, bool)
        or not isinstance(level, int | float | np.number)
        or not 0 < level < 1
    ):
        raise GramianError(f"level must lie between 0 and 1, as 0.95 does; it is {level!r}.")
    return -float(special.stdtrit(df, (1 - level) / 2)) if df > 0 else math.nan


def critical_values(level: float, df: Floats | float) -> Floats | float:
    """The same for each of several degrees of freedom."""
    from scipy import special

    if not isinstance(df, np.ndarray):
        return critical_value(level, df)
    critical_value(level, 1.0)  # which checks the level
    return np.asarray(-special.stdtrit(df, (1 - level) / 2))


def student(mean: Any, scale: Any, df: Floats | float) -> Any:
    from scipy import stats

    return stats.norm(mean, scale) if np.isinf(df).all() else stats.t(df, mean, scale)
