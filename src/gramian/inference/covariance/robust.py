"""From a fit and its rows to a sandwich, with the small-sample factors of R's `sandwich`."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gramian.errors import GramianError
from gramian.execution.rows import Rows
from gramian.gram.projection.whitening import SMALL_ROWS, Whitening
from gramian.inference.covariance.clustered import cluster_sums
from gramian.inference.covariance.heteroskedastic import Meat, meat_by_levels, meat_by_rows
from gramian.inference.covariance.newey_west import serial_meat, usual_lags
from gramian.inference.estimate import Estimate
from gramian.inference.panel import Panel
from gramian.inference.sandwich import ErrorKind, Sandwich
from gramian.linalg.cholesky import certifies
from gramian.linalg.cross_products import cross_products, root_of
from gramian.threads import ONE_THREAD

_MOST_LAGS = 10_000
"""Across gaps, a lag may reach further than there are rows."""


def _clustered(rows: Rows, whitening: Whitening, errors: ErrorKind) -> Sandwich:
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
    errors = errors._replace(counts=tuple(map(len, ways[:2])))
    return Sandwich(errors, np.hstack(roots[:2]), overlap, nothing)


def _certified(
    rows: Rows, whitening: Whitening, errors: ErrorKind, panel: Panel | None, exact: bool
) -> Meat:
    """As with a Gram, plain products stand only if they are certified."""
    if panel is not None:
        meat = panel.read(
            partial(serial_meat, whitening.rank, errors.lags or 0, exact, panel.step_given)
        )
    else:
        meat = meat_by_rows(rows, whitening, errors.kind, exact)
    if exact or meat.products is None or certifies(meat.products, whitening.rank, ONE_THREAD):
        return meat
    return _certified(rows, whitening, errors, panel, True)


def _unclustered(rows: Rows, whitening: Whitening, errors: ErrorKind, exact: bool) -> Sandwich:
    panel = None
    if errors.kind == "hac":
        panel = Panel(rows, whitening, errors.order)
        errors = errors._replace(step=panel.step)
    if panel is None and whitening.by_levels:
        meat = meat_by_levels(rows, whitening, errors.kind)
    else:
        meat = _certified(rows, whitening, errors, panel, exact)
    whitening.require(meat.seen)
    nothing = np.zeros((whitening.rank, 0))
    root, unknown = (nothing if m is None else root_of(m) for m in (meat.products, meat.unknown))
    return Sandwich(errors, root, nothing, unknown)


def sandwich_of(estimate: Estimate, rows: Rows, errors: ErrorKind, exact: bool) -> Sandwich:
    """`rows` are the estimate's own, with the columns that `errors` names."""
    count, whitening = estimate.gram.nobs, estimate.whitening(rows.encoder)
    rows = rows._replace(encoder=whitening.encoder)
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
        found = _unclustered(rows, whitening, errors, exact or count < SMALL_ROWS)
    if not estimate.sse:  # σ is zero or undefined, and so is any multiple of it
        nothing = np.zeros((estimate.rank, 0))
        return Sandwich(found.errors, np.eye(estimate.rank), nothing, nothing)
    divisor = {"hc1": count, "cluster": count - 1}.get(errors.kind, estimate.df_resid)
    scale = math.sqrt(divisor / estimate.sse)
    return replace(found, root=found.root * scale, overlap=found.overlap * scale)
