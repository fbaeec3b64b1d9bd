"""Which columns explain which, and how near the design is to singular."""

from __future__ import annotations

import numpy as np

from gramian.gram.solutions.solution import Solution
from gramian.kernels.solvers.panels import KEPT, PIVOT, THRESHOLD

NEAR_DEPENDENCY = 1e-7
"""R drops a column when earlier ones leave less than this share of its norm."""


def explaining(solution: Solution, columns: list[int]) -> dict[int, list[int]]:
    """For each column, the earlier ones with a share in it beyond what its remainder could give."""
    verdict, root = solution.factor.verdict, solution.root[0]
    reach = np.cumsum(root * root * verdict[KEPT], axis=1)
    found = {}
    for column in columns:
        shares = root[:column, column] / root[column, column]
        remainder = 4 * abs(verdict[PIVOT, column])
        if not verdict[KEPT, column]:
            remainder = max(remainder, verdict[THRESHOLD, column])
        found[column] = np.flatnonzero(shares**2 > remainder * reach[:column, column - 1]).tolist()
    return found


def nearly_explained(solution: Solution) -> list[int]:
    """Kept columns of which earlier ones leave very little. Distance from zero does not count."""
    if solution.least_share >= NEAR_DEPENDENCY**2:
        return []
    verdict = solution.factor.verdict
    near = (verdict[KEPT] == 1) & (verdict[PIVOT] < (NEAR_DEPENDENCY * solution.spreads) ** 2)
    return [int(column) for column in np.flatnonzero(near)]


def condition_number(solution: Solution) -> float:
    """Of the kept columns, centred if there is an intercept, and scaled to equal norms."""
    kept = np.flatnonzero(solution.factor.kept)[int(solution.gram.formula.intercept) :]
    if len(kept) < 2:
        return 1.0
    lower, inverse = (m[0][np.ix_(kept, kept)] for m in (solution.lower, solution.root))
    norms = np.linalg.norm(lower, axis=1, keepdims=True)
    # Each largest singular value keeps its digits, which the smallest would not. LAPACK's last
    # bits depend on its threads, so they are rounded away.
    condition = np.linalg.norm(lower / norms, 2) * np.linalg.norm(inverse * norms, 2)
    return float(f"{condition:.11g}")
