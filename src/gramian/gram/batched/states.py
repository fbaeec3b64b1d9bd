"""A small Gram for each of many groups, each in a frame of its own."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from gramian.errors import GramianError
from gramian.formula.layout import Indices
from gramian.gram.batched.sorted_records import Functions
from gramian.kernels.arithmetic.lanes import WIDTH, round_up
from gramian.kernels.batched.running_sums import HEADER, ROUNDINGS, Shape
from gramian.linalg.matrices import Floats, aligned_zeros
from gramian.threads import Threads

_SHARED_FROM = 8192
FEW_GROUPS = 1024
"""Solving or testing fewer is not worth handing to a thread."""


def shape_of(functions: Functions) -> Shape:
    layout = functions.layout
    size, _, entries, steps, *_ = layout.numbering(tuple(map(len, functions.levels)))
    variables = len(layout.variables) + 1
    span = round_up(variables, WIDTH)
    first = HEADER + (ROUNDINGS + 1) * span
    *starts, end = accumulate((round_up(i + 1, WIDTH) for i in range(size)), initial=first)
    rows, low = np.array(starts, np.int64), end - first
    return Shape(variables, span, size, low, end + low, rows, layout.parents, entries, steps)


def empty_states(shape: Shape, count: int) -> Floats:
    """At least `count` states, in whole lanes and starting on a cache line."""
    try:
        return aligned_zeros(round_up(count, WIDTH), shape.length)
    except MemoryError:
        raise GramianError(
            f"Room for {count:,} groups of {shape.size:,} columns takes "
            f"{8e-9 * count * shape.length:,.1f} GB, which is not to be had. Use fewer of either."
        ) from None


def share_rows(
    threads: Threads,
    work: Callable[[int, int], object],
    start: int,
    stop: int,
    least: int = _SHARED_FROM,
) -> None:
    """Call `work` on ranges that cover these rows. Each starts whole lanes after `start`."""
    parts = max(1, min(4 * threads.count, (stop - start) // least))
    step = max(round_up(-(-(stop - start) // parts), WIDTH), 1)
    threads.each(lambda first: work(first, min(first + step, stop)), range(start, stop, step))


def share_runs(
    threads: Threads, work: Callable[[Indices, Indices], object], groups: Indices, bounds: Indices
) -> None:
    """Call `work` on the groups and bounds of some whole runs at a time."""
    parts = max(1, min(threads.count, int(bounds[-1]) // _SHARED_FROM))
    cuts = np.unique(np.searchsorted(bounds, np.linspace(0, bounds[-1], parts + 1))).tolist()
    threads.each(lambda cut: work(groups[slice(*cut)], bounds[cut[0] : cut[1] + 1]), pairwise(cuts))


class States:
    """The groups' running sums, which grow as groups and levels appear."""

    def __init__(self, functions: Functions) -> None:
        self.functions, self.shape = functions, shape_of(functions)
        self.values = empty_states(self.shape, 0)

    def reserve(self, groups: int) -> None:
        """Make room for this many groups. Unpickled states may be read-only, and are copied."""
        if (short := groups > len(self.values)) or not self.values.flags.writeable:
            larger = empty_states(self.shape, max(groups, (1 + short) * len(self.values)))
            for start in range(0, len(self.values), _SHARED_FROM):  # so that Ctrl-C is heard
                part = self.values[start : start + _SHARED_FROM]
                larger[start : start + len(part)] = part
            self.values = larger

    def widen(self, functions: Functions) -> None:
        """Make room for more levels, in whose cells all sums so far are zero."""
        before, old = self.functions, self.shape
        self.functions = functions
        if functions.levels == before.levels:
            return
        new = self.shape = shape_of(functions)
        places = before.layout.places(before.levels, functions.layout, functions.levels)
        i, j = np.tril_indices(old.size)
        source = old.starts[i] + j
        target = new.starts[np.maximum(places[i], places[j])] + np.minimum(places[i], places[j])
        wider = empty_states(new, len(self.values))
        wider[:, : old.starts[0]] = self.values[:, : old.starts[0]]
        wider[:, target] = self.values[:, source]
        wider[:, target + new.low] = self.values[:, source + old.low]
        self.values = wider
