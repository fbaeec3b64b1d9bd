"""Solve the small Grams of groups and windows, several to a vector of lanes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gramian.formula.layout import Indices
from gramian.gram.batched.series import Batch
from gramian.gram.batched.states import FEW_GROUPS, States, empty_states, share_rows, share_runs
from gramian.kernels.batched.lane_fits import DF_RESID, R2, LanePlan
from gramian.kernels.batched.loops import expand, slide, solve_states
from gramian.kernels.batched.running_sums import NOBS
from gramian.linalg.matrices import Floats
from gramian.threads import Threads


def slide_windows(
    states: States, plan: LanePlan, window: int, batch: Batch, out: Floats, threads: Threads
) -> None:
    def work(start: int, stop: int) -> None:
        shape, (records, _, _, positions, targets) = states.shape, batch
        queue = empty_states(shape, 1)
        slide(shape, plan, records, positions, targets, (start, stop), window, queue, out)

    share_rows(threads, work, 0, len(batch.targets))


def expand_windows(
    states: States, plan: LanePlan, factor: float, batch: Batch, out: Floats, threads: Threads
) -> None:
    def work(series: Indices, bounds: Indices) -> None:
        shape, records, targets = states.shape, batch.records, batch.targets
        queue = empty_states(shape, 1)
        expand(shape, plan, states.values, records, series, bounds, targets, factor, queue, out)

    states.reserve(int(batch.series.max(initial=0)) + 1)
    share_runs(threads, work, batch.series, batch.bounds)


class GroupFits(NamedTuple):
    """A column for each group. What a group does not determine is NaN."""

    coef: Floats
    stderr: Floats
    r2: Floats
    df_resid: Floats
    nobs: Indices


def solve_groups(states: States, plan: LanePlan, order: Indices, threads: Threads) -> GroupFits:
    """The fits of the groups whose numbers are in `order`. The states are freed."""
    count, terms = len(order), len(plan.monomials)
    targets, fits = np.empty(count, np.int64), np.empty((2 * terms + 2, count))
    targets[order] = np.arange(count)
    states.reserve(count)

    def solve(start: int, stop: int) -> None:
        solve_states(states.shape, plan, states.values[start:], targets[start:stop], fits)

    share_rows(threads, solve, 0, count, FEW_GROUPS)
    nobs = states.values[order, NOBS].astype(np.int64)
    states.values = states.values[:0].copy()
    return GroupFits(fits[:terms], fits[terms : 2 * terms], fits[R2], fits[DF_RESID], nobs)
