"""Groups and windows: loops that add records to running sums, and solve those in lanes."""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import LINE, WIDTH, aligned, at, keep_alive
from gramian.kernels.arithmetic.prefetch import prefetch
from gramian.kernels.batched.accumulation import Records, add_records, prepare, work_size
from gramian.kernels.batched.lane_fits import LanePlan, solve_lanes, solving_size
from gramian.kernels.batched.running_sums import (
    Shape,
    clear,
    copy_state,
    empty_like,
    forget,
    merge,
    reframing_size,
)
from gramian.kernels.compiler import kernel, kernel_with
from gramian.kernels.interpreter.budget import heavier

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
_STRETCH_DOUBLES = 2**16


@kernel_with(work=heavier(8))
def add_runs(
    shape: Shape, states: Floats, records: Records, groups: Indices, bounds: Indices
) -> None:
    """Add each run of records to its group's state."""
    memory = np.zeros(work_size(shape) + LINE)
    work = aligned(at(memory, 0))
    prepare(work)
    for run, group in enumerate(groups):
        coming = groups[min(run + 2, len(groups) - 1)] * shape.length
        prefetch(at(states, coming), shape.length)
        state = at(states, group * shape.length)
        add_records(shape, state, records, bounds[run], bounds[run + 1], work)
    keep_alive(memory)


@kernel
def add_states(shape: Shape, states: Floats, groups: Indices, others: Floats) -> None:
    """Add each of the other states to its group's."""
    memory = np.zeros(2 * shape.length + reframing_size(shape))
    total, spare, work = at(memory, 0), at(memory, shape.length), at(memory, 2 * shape.length)
    for other, group in enumerate(groups):
        state = at(states, group * shape.length)
        merge(shape, total, state, at(others, other * shape.length), spare, work)
        copy_state(state, total, shape.length)
    keep_alive(memory)


@kernel_with(work=heavier(4))
def solve_states(
    shape: Shape, plan: LanePlan, states: Floats, targets: Indices, out: Floats
) -> None:
    """Solve each state into its target column. The states must be padded to whole lanes."""
    memory = np.empty(solving_size(shape, plan) + LINE)
    for first in range(0, len(targets), WIDTH):
        address, count = states[first:].ctypes.data, min(WIDTH, len(targets) - first)
        work = aligned(at(memory, 0))
        solve_lanes(shape, plan, np.intp(address), at(targets, first), count, work, out)
    keep_alive(memory)


@kernel_with(work=heavier(4))
def expand(
    shape: Shape,
    plan: LanePlan,
    states: Floats,
    records: Records,
    groups: Indices,
    bounds: Indices,
    targets: Indices,
    forgetting: float,
    queue: Floats,
    out: Floats,
) -> None:
    """As `add_runs`, and solve after each record that has a target. `queue` is `WIDTH` states."""
    memory, waiting = np.zeros(work_size(shape) + solving_size(shape, plan) + LINE), 0
    work, queued = aligned(at(memory, 0)), np.empty(WIDTH, np.int64)
    solving, address = at(work, work_size(shape)), np.intp(queue.ctypes.data)
    prepare(work)
    for run, group in enumerate(groups):
        state = at(states, group * shape.length)
        for row in range(bounds[run], bounds[run + 1]):
            forget(state, forgetting)
            add_records(shape, state, records, row, row + 1, work)
            if targets[row] >= 0:
                copy_state(at(queue, waiting * shape.length), state, shape.length)
                queued[waiting], waiting = targets[row], (waiting + 1) % WIDTH
                if not waiting:
                    solve_lanes(shape, plan, address, at(queued, 0), WIDTH, solving, out)
    solve_lanes(shape, plan, address, at(queued, 0), waiting, solving, out)
    keep_alive((memory, queued))


@kernel_with(work=heavier(5))
def slide(
    shape: Shape,
    plan: LanePlan,
    records: Records,
    positions: Indices,
    targets: Indices,
    span: tuple[int, int],
    window: int,
    queue: Floats,
    out: Floats,
) -> None:
    """Solve the window that ends at each record of `span` that has a target.

    `positions` count the records of each series. One in every `window` is a *pivot*, and a window
    is its pivot's *head*, the records from the pivot on, plus a *tail* of those before it. Nothing
    is ever subtracted. Tails are built backwards, and so are kept: a *stretch* of them at a time,
    from a mark left at the start of each stretch.
    """
    length, reach = shape.length, min(window, len(positions))
    stretch = min(reach, max(_STRETCH_DOUBLES // length, int(math.sqrt(reach))))
    small = work_size(shape) + solving_size(shape, plan)
    memory = np.zeros(small + (stretch + reach // stretch + 4) * length + LINE)
    work, queued, waiting = aligned(at(memory, 0)), np.empty(WIDTH, np.int64), 0
    solving, address = at(work, work_size(shape)), np.intp(queue.ctypes.data)
    head, spare, tails = at(work, small), at(work, small + length), at(work, small + 2 * length)
    marks = at(tails, stretch * length)
    prepare(work)
    row, stop = span
    while row < stop:
        if targets[row] < 0:
            row += 1
            continue
        pivot = row - positions[row] % window
        before = positions[pivot]
        clear(head, 0, length)
        add_records(shape, head, records, pivot, pivot + 1, work)
        empty_like(shape, marks, head)  # every window here holds the pivot, so may use its frame
        add_records(shape, head, records, pivot + 1, row, work)
        for mark in range(min(before, window - 1 - (row - pivot)) // stretch):
            tail = at(marks, (mark + 1) * length)
            copy_state(tail, at(marks, mark * length), length)
            for end in range(pivot - mark * stretch, pivot - (mark + 1) * stretch, -1):
                add_records(shape, tail, records, end - 1, end, work)
        ready = -1
        while row < stop and row - pivot < window and positions[row] == before + row - pivot:
            if row > pivot:
                add_records(shape, head, records, row, row + 1, work)
            mark, rest = divmod(min(before, window - 1 - (row - pivot)), stretch)
            if mark != ready:
                ready = mark
                copy_state(tails, at(marks, mark * length), length)
                for back in range(rest):
                    tail = at(tails, (back + 1) * length)
                    copy_state(tail, at(tails, back * length), length)
                    end = pivot - mark * stretch - back
                    add_records(shape, tail, records, end - 1, end, work)
            merge(
                shape, at(queue, waiting * length), head, at(tails, rest * length), spare, solving
            )
            queued[waiting], waiting = targets[row], (waiting + 1) % WIDTH
            if not waiting:
                solve_lanes(shape, plan, address, at(queued, 0), WIDTH, solving, out)
            row += 1
    solve_lanes(shape, plan, address, at(queued, 0), waiting, solving, out)
    keep_alive((memory, queued))
