"""Ridge and its path without a Gram."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from gramian.errors import warn
from gramian.estimators.matrix.conjugate import iterated_slopes
from gramian.estimators.matrix.progress import DeclinedError, Progress
from gramian.estimators.matrix.routes import ByRows
from gramian.estimators.matrix.splits import ridge_errors
from gramian.estimators.penalties import require_room_for_path
from gramian.estimators.ridge.criteria import default_penalties, gcv_of, penalty_by_gcv
from gramian.estimators.slopes import per_slope
from gramian.estimators.wide.model import convergence_cautions
from gramian.estimators.wide.problem import Folding, Problem
from gramian.linalg.matrices import Floats

_FOLD_TOLERANCE = 1e-3


class RidgeFit(NamedTuple):
    slopes: Floats
    progress: Progress
    penalties: Floats
    chosen: float | None
    effective_df: Callable[[], float]


def about_mean(problem: Problem, mean: object) -> tuple[Floats, Floats]:
    """The prior's mean, and the response less that mean's fit."""
    route, slopes = problem.route, per_slope("prior_mean", 0.0 if mean is None else mean, problem)
    return slopes, route.y[0] - route.Z.fitted(slopes) if slopes.any() else route.y[0]


def penalties_to_try(problem: Problem, standardize: bool, count: int | None = None) -> Floats:
    """Without a spectrum, they lie about the rows' mean square."""
    solver = problem.route.solver(standardize)
    if solver.has_spectrum:
        return default_penalties(solver.spectrum(problem.route.y[0], problem.outline.nobs), count)
    mean = float(solver.Z.squares @ solver.scales**2) / solver.side or 1.0
    return np.geomspace(1e3 * mean, 1e-3 * mean, count or 19)


def _by_folds(problem: Problem, y: Floats, standardize: bool) -> float:
    route, grid = problem.route, penalties_to_try(problem, standardize)
    _, weights, pairs = problem.splits(Folding(None, None))
    stop = replace(route.stop, tolerance=_FOLD_TOLERANCE)
    rough = ByRows(problem.data._replace(y=y / route.Z.roots), stop, problem.limit)
    return float(
        f"{grid[(ridge_errors(rough, pairs, standardize, grid, 2) @ weights).argmin()]:.6g}"
    )


def ridge_on_rows(
    problem: Problem, penalty: object, prior_mean: object, standardize: bool
) -> RidgeFit:
    route, (mean, y), chosen = problem.route, about_mean(problem, prior_mean), None
    solver = route.solver(standardize)
    if penalty is None and solver.has_spectrum:
        penalty = chosen = penalty_by_gcv(solver.spectrum(y, problem.outline.nobs))
    elif penalty is None:
        penalty = chosen = _by_folds(problem, y, standardize)
    each = per_slope("penalty", penalty, problem)
    raw, largest = each / solver.scales**2, float(each.max())
    if not each.all():  # which of the free columns stay at zero is for the Gram to say
        if problem.summarize:
            raise DeclinedError
        slopes, progress = iterated_slopes(route.Z, y, raw, route.stop)
        return RidgeFit(mean + slopes, progress, raw, chosen, lambda: math.nan)
    if each.min() < largest:
        solver = route.solver_for(largest / raw)
    slopes, progress, _ = solver.solve(y[:, None], largest)
    return RidgeFit(mean + slopes[:, 0], progress, raw, chosen, solver.effective_df(largest))


def path_on_rows(
    problem: Problem, grid: Floats | None, count: int | None, prior_mean: object, standardize: bool
) -> tuple[Floats, ...]:
    """The penalties, coefficients, effective degrees of freedom, SSE and GCV."""
    require_room_for_path((count or 0) if grid is None else len(grid), problem.size)
    route, (mean, y) = problem.route, about_mean(problem, prior_mean)
    grid, solver = (
        penalties_to_try(problem, standardize, count) if grid is None else grid,
        route.solver(standardize),
    )
    if solver.has_spectrum:
        spectrum = solver.spectrum(y, problem.outline.nobs)
        coef = route.Z.coef(mean + spectrum.slopes(grid), route.y_means[0])
        return (
            grid,
            coef,
            spectrum.effective_df(grid),
            spectrum.sse(grid),
            gcv_of(spectrum, grid)[0],
        )
    found = [solver.solve(y[:, None], penalty) for penalty in grid.tolist()]
    for caution in convergence_cautions(reduce(Progress.joined, (each[1] for each in found))):
        warn(caution)
    slopes, unknown = np.stack([each[0][:, 0] for each in found]), np.full(len(grid), np.nan)
    sse = np.array([np.square(y - route.Z.fitted(each)).sum() for each in slopes])
    return grid, route.Z.coef(mean + slopes, route.y_means[0]), unknown, sse, unknown
