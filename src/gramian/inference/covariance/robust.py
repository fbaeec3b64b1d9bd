"""From a fit and its rows to a sandwich.

The small-sample factors are those of R's `sandwich`; with effects or instruments, those of fixest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple, cast

import numpy as np

from gramian.errors import GramianError, listed
from gramian.execution.rows import Rows
from gramian.gram.gram import Gram
from gramian.gram.projection.whitening import SMALL_ROWS, Whitening, stacked
from gramian.gram.projection.within_rows import (
    WithinWhitening,
    can_whiten,
    space_of,
    within_effects,
)
from gramian.inference.covariance.clustered import cluster_sums, require_clusters
from gramian.inference.covariance.driscoll_kraay import driscoll_kraay
from gramian.inference.covariance.heteroskedastic import Meat, meat_by_rows, roots_by_levels
from gramian.inference.covariance.jackknife import jackknife
from gramian.inference.covariance.newey_west import serial_meat, usual_lags
from gramian.inference.panel import Panel
from gramian.inference.sandwich import ErrorKind, RobustKind, Sandwich
from gramian.linalg.cholesky import certifies
from gramian.linalg.cross_products import cross_products, root_of
from gramian.threads import ONE_THREAD

_WITHOUT_LEVERAGE: dict[str, RobustKind] = {"hc2": "hc0", "hc3": "hc0", "cr3": "cluster"}
_MOST_LAGS = 10_000
"""Across gaps, a lag may reach further than there are rows."""


def _clustered(
    gram: Gram, rows: Rows, whitening: Whitening, errors: ErrorKind
) -> tuple[Sandwich, int]:
    """Also how many absorbed levels do not count as parameters, being nested in the clusters."""
    found, formula = cluster_sums(rows, whitening, errors.cluster), gram.formula
    ways = found.by_way()
    counts = require_clusters(errors.cluster, ways)
    roots = [root_of(cross_products(sums.T)) for sums in ways]
    if not (formula.effects or formula.instruments):  # each way has a factor G / (G - 1) of its own
        for root, sums in zip(roots, ways, strict=True):
            root *= math.sqrt((1 - 1 / min(counts)) / (1 - 1 / len(sums)))
    nested = sorted({e for e, _ in found.nesting.nested() if formula.effects[e].intercept})
    nothing = np.zeros((whitening.rank, 0))
    overlap = roots[2] if len(roots) > 1 else nothing
    sandwich = Sandwich(errors._replace(counts=counts), np.hstack(roots[:2]), overlap, nothing)
    return sandwich, gram.absorption.joint_rank(nested) - 1 if nested else 0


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
    nothing = np.zeros((whitening.rank, 0))
    if panel is None and whitening.by_levels:
        root, unknown = roots_by_levels(rows, whitening, errors.kind)
    else:
        meat = _certified(rows, whitening, errors, panel, exact)
        whitening.require(meat.seen)
        sums = meat.products, meat.unknown
        root, unknown = (nothing if each is None else root_of(each) for each in sums)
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


def _meat(
    gram: Gram, whitening: Whitening, rows: Rows, errors: ErrorKind, exact: bool
) -> tuple[Sandwich, int]:
    """The scores' covariance, before any small-sample factor; and the nested levels."""
    rows, whitening = rows._replace(encoder=whitening.encoder), within_effects(whitening, gram)
    if errors.kind == "cr3":
        return jackknife(gram, rows, whitening, errors), 0
    if errors.cluster:
        return _clustered(gram, rows, whitening, errors)
    if errors.kind == "dk":
        return driscoll_kraay(rows, whitening, errors), 0
    if errors.kind == "hac":
        whitening, errors = _serial(gram, whitening, errors)
    elif errors.kind in ("hc2", "hc3") and isinstance(whitening, WithinWhitening):
        whitening = _with_leverage(whitening, gram, errors.kind)
    return _unclustered(rows, whitening, errors, exact or gram.nobs < SMALL_ROWS), 0


class Regression(NamedTuple):
    whitening: Whitening
    """Before any effects are absorbed."""
    corrected: bool = True
    """If not, it gets no small-sample factor and no allowance for leverage."""

    def scaled(self, gram: Gram, meat: Sandwich, nested: int) -> Sandwich:
        """With its factor, and over the residual variance."""
        (kind, counts), count = (meat.errors.kind, meat.errors.counts), gram.nobs
        rank, sse = self.whitening.rank, self.whitening.expected.sse
        if (df := count - gram.absorbed_rank - rank) <= 0 or not sse:  # σ is zero or undefined
            return Sandwich(meat.errors, np.eye(rank), np.zeros((rank, 0)), np.zeros((rank, 0)))
        factor = 1.0
        if self.corrected and kind == "hc1":
            factor = count / df
        elif self.corrected and kind in ("cluster", "dk"):
            factor = min(counts) / (min(counts) - 1) * (count - 1) / (df + nested)
        scale = math.sqrt(factor * df / sse)
        return replace(meat, root=meat.root * scale, overlap=meat.overlap * scale)


def sandwiches_of(
    gram: Gram, regressions: Sequence[Regression], rows: Rows, errors: ErrorKind, exact: bool
) -> list[Sandwich]:
    """For regressions among a Gram's functions. `rows` are its own, with what `errors` names.

    They share one pass, unless each needs its own leverage.
    """
    if len(regressions) == 1 or errors.kind in _WITHOUT_LEVERAGE:
        plain = errors._replace(kind=_WITHOUT_LEVERAGE.get(errors.kind, errors.kind))
        return [
            each.scaled(
                gram, *_meat(gram, each.whitening, rows, errors if each.corrected else plain, exact)
            )
            for each in regressions
        ]
    whitening = stacked([each.whitening for each in regressions])
    meat, nested = _meat(gram, whitening, rows, errors, True)
    spans = (slice(*pair) for pair in pairwise(accumulate(whitening.ranks, initial=0)))
    parts = (Sandwich(meat.errors, meat.root[s], meat.overlap[s], meat.unknown[s]) for s in spans)
    return [each.scaled(gram, part, nested) for each, part in zip(regressions, parts, strict=True)]
