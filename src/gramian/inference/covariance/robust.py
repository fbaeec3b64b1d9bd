"""From a fit and its rows to a sandwich.

The small-sample factors are those of R's `sandwich`; with effects or instruments, those of fixest.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from gramian.errors import GramianError, listed
from gramian.execution.rows import Rows
from gramian.gram.gram import Gram
from gramian.gram.projection.whitening import SMALL_ROWS, Whitening
from gramian.gram.projection.within_rows import WithinWhitening, can_whiten, space_of
from gramian.inference.covariance.clustered import cluster_sums, require_clusters
from gramian.inference.covariance.driscoll_kraay import driscoll_kraay
from gramian.inference.covariance.heteroskedastic import Meat, meat_by_levels, meat_by_rows
from gramian.inference.covariance.jackknife import jackknife
from gramian.inference.covariance.newey_west import serial_meat, usual_lags
from gramian.inference.panel import Panel
from gramian.inference.sandwich import ErrorKind, Sandwich
from gramian.linalg.cholesky import certifies
from gramian.linalg.cross_products import cross_products, root_of
from gramian.threads import ONE_THREAD

_MOST_LAGS = 10_000
"""Across gaps, a lag may reach further than there are rows."""


def _clustered(
    gram: Gram, rows: Rows, whitening: Whitening, errors: ErrorKind, corrected: bool
) -> Sandwich:
    """G / (G - 1) times (n - 1) / (n - K), where K does not count levels nested in clusters."""
    found, formula = cluster_sums(rows, whitening, errors.cluster), gram.formula
    ways = found.by_way()
    counts, rank = require_clusters(errors.cluster, ways), whitening.rank + gram.absorbed_rank
    nested = sorted({e for e, _ in found.nesting.nested() if formula.effects[e].intercept})
    if nested:
        rank -= gram.absorption.joint_rank(nested) - 1
    roots, in_fixest = [], bool(formula.effects or formula.instruments)
    for sums in ways:
        clusters = min(counts) if in_fixest else len(sums)
        factor = clusters / (clusters - 1) * (gram.nobs - 1) / max(gram.nobs - rank, 1)
        roots.append(root_of(cross_products(sums.T)) * math.sqrt(factor if corrected else 1))
    nothing = np.zeros((whitening.rank, 0))
    overlap = roots[2] if len(roots) > 1 else nothing
    return Sandwich(errors._replace(counts=counts), np.hstack(roots[:2]), overlap, nothing)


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


def _with_leverage(whitening: WithinWhitening, gram: Gram, kind: str) -> Whitening:
    absorption = gram.absorption
    if not can_whiten(absorption, absorption.leading):
        raise GramianError(
            f"{kind.upper()} needs each row's leverage, and with so many levels of "
            f"{listed(effect.label for effect in gram.formula.effects)} that would take too long. "
            'Use se="hc1" (--se hc1), or clusters.'
        )
    return replace(whitening, space=space_of(absorption, absorption.leading))


def _serial(gram: Gram, whitening: Whitening, errors: ErrorKind) -> tuple[Whitening, ErrorKind]:
    if whitening.counted:
        raise GramianError("Rows with frequency weights have no order, so se='hac' cannot apply.")
    count = gram.nobs + gram.singletons
    if gram.singletons:  # their scores are zero, but they keep their places in a series
        expected = whitening.expected._replace(rows=count)
        whitening = replace(cast(WithinWhitening, whitening), alive=(), expected=expected)
    if errors.lags is None:
        return whitening, errors._replace(lags=usual_lags(count))
    if errors.lags >= (count if errors.time is None else max(count, _MOST_LAGS)):
        raise GramianError(f"lags is {errors.lags:,}, but there are only {count:,} rows.")
    return whitening, errors


def sandwich_of(
    gram: Gram,
    whitening: Whitening,
    rows: Rows,
    errors: ErrorKind,
    exact: bool,
    corrected: bool = True,
) -> Sandwich:
    """`rows` are the Gram's own, with the columns that `errors` names.

    Unless `corrected`, there are no small-sample factors and no allowance for leverage.
    """
    count, rank, sse = gram.nobs, whitening.rank, whitening.expected.sse
    rows, df = rows._replace(encoder=whitening.encoder), count - gram.absorbed_rank - rank
    kind, factor = errors.kind, 1.0
    if kind == "hac":
        whitening, errors = _serial(gram, whitening, errors)
    elif kind.startswith("hc") and not corrected:
        errors = errors._replace(kind="hc0")
    elif kind in ("hc2", "hc3") and isinstance(whitening, WithinWhitening):
        whitening = _with_leverage(whitening, gram, kind)
    if kind == "cr3" and corrected:
        found = jackknife(gram, rows, whitening, errors)
    elif errors.cluster:
        found = _clustered(gram, rows, whitening, errors, corrected)
    elif kind == "dk":
        found = driscoll_kraay(rows, whitening, errors)
        periods = found.errors.counts[0]
        factor = periods / (periods - 1) * (count - 1) / max(df, 1)
    else:
        found = _unclustered(rows, whitening, errors, exact or count < SMALL_ROWS)
        factor = count / max(df, 1) if kind == "hc1" else 1.0
    if not sse or df <= 0:  # σ is zero or undefined, and so is any multiple of it
        nothing = np.zeros((rank, 0))
        return Sandwich(found.errors, np.eye(rank), nothing, nothing)
    scale = math.sqrt((factor if corrected else 1.0) * df / sse)
    return replace(found, root=found.root * scale, overlap=found.overlap * scale)
