"""From a fit and its rows to a sandwich, with the small-sample factors of R's `sandwich`."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from gramian.errors import GramianError
from gramian.gram.factor import certifies
from gramian.inference.clustered import cluster_sums
from gramian.inference.heteroskedastic import Meat, is_mostly_levels, meat_by_levels, meat_by_rows
from gramian.inference.newey_west import serial_meat, usual_lags
from gramian.inference.panel import Panel
from gramian.inference.products import cross_products, root_of
from gramian.inference.sandwich import Errors, Sandwich
from gramian.inference.whitening import SMALL_ROWS, Whitening
from gramian.passes import Rows, Threads
from gramian.solvers.least_squares import Solution

_MOST_LAGS = 10_000
"""Across gaps, a lag may reach further than there are rows."""


def _clustered(rows: Rows, whitening: Whitening, errors: Errors) -> Sandwich:
    found = cluster_sums(rows, whitening, errors.cluster)
    whitening.require(found.seen)
    ways = found.by_way()
    for name, sums in zip(errors.cluster, ways, strict=False):
        if len(sums) < 2:
            raise GramianError(
                f"All the rows used lie in one cluster of {name}, and clustered standard errors "
                "need at least two. With fewer than about 30 they are unreliable."
            )
    roots = [root_of(cross_products(s.T)) * math.sqrt(len(s) / (len(s) - 1)) for s in ways]
    nothing = np.zeros((whitening.rank, 0))
    overlap = roots[2] if len(roots) > 1 else nothing
    return Sandwich(errors, np.hstack(roots[:2]), overlap, nothing, tuple(map(len, ways[:2])))


def _certified(
    rows: Rows, whitening: Whitening, errors: Errors, panel: Panel | None, exact: bool
) -> Meat:
    """As with a Gram, plain products stand only if they are certified."""
    if panel is not None:
        meat = panel.read(partial(serial_meat, whitening.rank, errors.lags or 0, exact))
    else:
        meat = meat_by_rows(rows, whitening, errors.kind, exact)
    if exact or meat.products is None or certifies(meat.products, whitening.rank, Threads(1)):
        return meat
    return _certified(rows, whitening, errors, panel, True)


def _unclustered(
    solution: Solution, rows: Rows, whitening: Whitening, errors: Errors, exact: bool
) -> Sandwich:
    panel = None
    if errors.kind == "hac":
        panel = Panel(rows, whitening, errors.order)
        errors = errors._replace(step=panel.step)
    if panel is None and is_mostly_levels(solution):
        meat = meat_by_levels(rows, whitening, errors.kind, solution)
    else:
        meat = _certified(rows, whitening, errors, panel, exact)
    whitening.require(meat.seen)
    nothing = np.zeros((whitening.rank, 0))
    root, unknown = (nothing if m is None else root_of(m) for m in (meat.products, meat.unknown))
    return Sandwich(errors, root, nothing, unknown)


def sandwich_of(
    solution: Solution, rows: Rows, whitening: Whitening, errors: Errors, exact: bool
) -> Sandwich:
    count, df = solution.gram.nobs, solution.gram.nobs - solution.rank
    if errors.kind == "hac":
        if whitening.counted:
            raise GramianError(
                "Rows with frequency weights have no order, so se='hac' cannot apply."
            )
        if errors.lags is None:
            errors = errors._replace(lags=usual_lags(count))
        elif errors.lags >= (count if errors.time is None else max(count, _MOST_LAGS)):
            raise GramianError(f"lags is {errors.lags:,}, but there are only {count:,} rows.")
    if errors.cluster:
        found = _clustered(rows, whitening, errors)
    else:
        found = _unclustered(solution, rows, whitening, errors, exact or count < SMALL_ROWS)
    if not solution.sse:  # σ is zero or undefined, and so is any multiple of it
        nothing = np.zeros((solution.rank, 0))
        return Sandwich(found.errors, np.eye(solution.rank), nothing, nothing, found.clusters)
    divisor = {"hc1": count, "cluster": count - 1}.get(errors.kind, df)
    scale = math.sqrt(divisor / solution.sse)
    return Sandwich(
        found.errors, found.root * scale, found.overlap * scale, found.unknown, found.clusters
    )
