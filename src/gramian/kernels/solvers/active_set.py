"""Least squares with absolute and squared penalties and with bounds, solved to the last digit.

The objective is b'Cb / 2 - c'b + Σ l1 |b| + Σ l2 b² / 2 for lower ≤ b ≤ upper, where `matrix` holds
C and, in its last row, c. A coefficient either *rests*, at zero or at a bound, or is *free*. With
the free ones and their signs known, the objective is quadratic and one solve minimises it.

Coordinate descent guesses the free set. Newton steps on it stop where a coefficient comes to rest,
and a resting one is freed if it breaks its optimality condition, until none does. The gradient is
always in double-double; the factor only once double precision has proved too little.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import add, add_multiple, add_product, squared
from gramian.kernels.arithmetic.lanes import at
from gramian.kernels.compiler import helper, kernel_with
from gramian.kernels.interpreter.budget import heavier
from gramian.kernels.rowwise.maps import GRAM_ROUNDING
from gramian.kernels.solvers.updates import Floats, append, delete, substitute

_COLD_SWEEPS, _WARM_SWEEPS, _SETTLED = 200, 8, 1e-5
_OPTIMAL = 1e-28
"""The gradient that counts as zero, beside the sizes of its terms."""
_DOUBTFUL_PIVOT = 1e-7
_PLAIN_REFINEMENTS = 6
RESTING, FREE, PASSED, CONSTANT = range(4)
"""A *passed* coefficient rests although its gradient asks otherwise, for the free ones explain its
column. A *constant* one has a column that is zero but for rounding."""


class _State(NamedTuple):
    matrix: Floats
    l1: Floats
    l2: Floats
    lower: Floats
    upper: Floats
    noise: Floats
    """The norm of the error that each column is taken to have."""
    norms: Floats
    coef: Floats
    signs: Floats
    pull: Floats
    """Minus the gradient of the smooth part."""
    status: NDArray[np.int64]
    order: NDArray[np.int64]
    """The free coefficients, as the factor has them."""
    factor: Floats
    step: Floats


@helper
def _find_pull(s: _State) -> float:
    """Return the norm of the response plus those of the fitted terms."""
    size = len(s.l1)
    low, scale = (size + 1) ** 2, s.norms[size]
    for j in range(size):
        s.pull[0, j], s.pull[1, j] = add_product(
            s.matrix[0, size, j], s.matrix[1, size, j], -s.l2[j], 0.0, s.coef[0, j], s.coef[1, j]
        )
    for j in range(size):
        if s.coef[0, j] != 0.0:
            column = at(s.matrix, j * (size + 1))
            add_multiple(at(s.pull, 0), size, -s.coef[0, j], -s.coef[1, j], column, low, size)
            scale += abs(s.coef[0, j]) * s.norms[j]
    return scale


@helper
def _descend(s: _State, sweeps: int) -> None:
    """Cyclic coordinate descent, in doubles."""
    size, pull, scale = len(s.l1), at(s.pull, 0), _find_pull(s)
    for _ in range(sweeps):
        largest = 0.0
        for j in range(size):
            old, curvature = s.coef[0, j], s.matrix[0, j, j] + s.l2[j]
            target = pull[j] + curvature * old
            new = math.copysign(max(abs(target) - s.l1[j], 0.0), target) / curvature
            new = min(max(new, s.lower[j]), s.upper[j]) + 0.0
            change = new - old
            if s.status[j] == CONSTANT or abs(change) * curvature <= 1e-14 * scale * s.norms[j]:
                continue
            s.coef[0, j], s.coef[1, j] = new, 0.0
            column = at(s.matrix, j * (size + 1))
            for i in range(size):
                pull[i] -= change * column[i]
            pull[j] -= change * s.l2[j]
            largest = max(largest, abs(change) * s.norms[j])
        if largest <= _SETTLED * scale:
            break


@helper
def _can_rest(s: _State, j: int) -> bool:
    value = s.coef[0, j]
    anchored = (value == 0.0) | (value == s.lower[j]) | (value == s.upper[j])
    return bool(anchored & (s.coef[1, j] == 0.0))


@helper
def _reset(s: _State, status: int) -> None:
    for j in range(len(s.status)):
        if s.status[j] == status:
            s.status[j] = RESTING


@helper
def _remove(s: _State, count: int, place: int, exact: bool) -> int:
    delete(s.factor, count, place, exact)
    s.status[s.order[place]] = RESTING
    for i in range(place, count - 1):
        s.order[i] = s.order[i + 1]
    return count - 1


@helper
def _stop(s: _State, j: int, direction: float, at_zero: bool) -> float:
    """Where a moving coefficient would come to rest."""
    at_zero = (at_zero | (s.l1[j] > 0.0)) & (direction * s.signs[j] < 0.0)
    if direction > 0.0:
        return min(s.upper[j], 0.0) if at_zero else s.upper[j]
    return max(s.lower[j], 0.0) if at_zero else s.lower[j]


@helper
def _advance(s: _State, count: int, flat: bool) -> tuple[int, float]:
    """Take the step, or if `flat` any multiple of it, until a coefficient comes to rest.

    Return that one's place, or -1, and the length of the move.
    """
    length, blocked = math.inf if flat else 1.0, -1
    for i in range(count):
        j, direction = s.order[i], s.step[0, i]
        if direction != 0.0:
            stop = _stop(s, j, direction, flat & (i == count - 1))
            room = max((stop - s.coef[0, j] - s.coef[1, j]) / direction, 0.0)
            if room < length:
                length, blocked = room, i
    for i in range(count if length < math.inf else 0):
        j, direction = s.order[i], s.step[0, i]
        stop = _stop(s, j, direction, flat & (i == count - 1))
        high, low = add_product(s.coef[0, j], s.coef[1, j], length, 0.0, direction, s.step[1, i])
        if i == blocked or (stop - high - low) * direction < 0.0:
            high, low = stop, 0.0
        s.coef[0, j], s.coef[1, j] = high, low
    return blocked, length


@helper
def _trade(s: _State, count: int, way: float, rounding: float, willing: bool) -> int:
    """Shift weight between the last column and the free ones that explain it, given in `step`.

    The fit stays the same, so only the penalty decides. In a tie the last one goes to rest.
    """
    last = s.order[count]
    s.step[0, count], s.step[1, count] = -1.0, 0.0
    slope = total = 0.0
    for i in range(count + 1):
        j = s.order[i]
        if i < count and abs(s.step[0, i]) * s.norms[j] <= rounding:
            s.step[0, i] = s.step[1, i] = 0.0
        slope -= s.l1[j] * s.signs[j] * s.step[0, i]
        total += s.l1[j] * abs(s.step[0, i])
    downhill = 0.0 if abs(slope) <= 1e-12 * total else -math.copysign(1.0, slope)
    blocked = -1
    if way == 0.0 or (willing and way == downhill):
        way = downhill if downhill != 0.0 else -s.signs[last]
        for i in range(count + 1):
            s.step[0, i], s.step[1, i] = -way * s.step[0, i], -way * s.step[1, i]
        blocked, _ = _advance(s, count + 1, True)
    if blocked < 0:
        s.status[last] = PASSED
    elif blocked < count:
        _reset(s, PASSED)
        return _remove(s, count, blocked, True)
    return count


@helper
def _enter(s: _State, count: int, j: int, way: float, exact: bool, willing: bool) -> int:
    """Free a coefficient that rests but would go `way`, or (`way` 0) one that does not rest.

    Return the new count, or -1 if the factor must be made again in double-double.
    """
    s.order[count] = j
    s.signs[j] = way if s.coef[0, j] == 0.0 else math.copysign(1.0, s.coef[0, j])
    for i in range(count):
        s.step[0, i], s.step[1, i] = s.matrix[0, j, s.order[i]], s.matrix[1, j, s.order[i]]
    substitute(s.factor, count, s.step, False, exact)
    square, square_low = add(s.matrix[0, j, j], s.matrix[1, j, j], s.l2[j], 0.0)
    pivot, threshold = append(s.factor, count, s.step, square, square_low), squared(s.noise[j])
    if pivot <= _DOUBTFUL_PIVOT * square + threshold:
        if not exact:
            return -1
        substitute(s.factor, count, s.step, True, exact)
        for i in range(count):
            threshold += squared(s.step[0, i] * s.noise[s.order[i]])
        if pivot <= threshold:
            return _trade(s, count, way, math.sqrt(threshold), willing)
    s.status[j] = FREE
    return count + 1


@helper
def _find_step(s: _State, count: int, tolerance: float, exact: bool) -> bool:
    """The Newton step for the free coefficients, unless they are optimal already."""
    needed = False
    for i in range(count):
        j = s.order[i]
        s.step[0, i], s.step[1, i] = add(s.pull[0, j], s.pull[1, j], -s.l1[j] * s.signs[j], 0.0)
        needed |= not abs(s.step[0, i]) <= tolerance * s.norms[j]
    if needed:
        substitute(s.factor, count, s.step, False, exact)
        substitute(s.factor, count, s.step, True, exact)
    return needed


@helper
def _worst_resting(s: _State, tolerance: float) -> tuple[int, float]:
    """The resting coefficient that breaks its condition most, or -1, and the way it would go."""
    worst, worst_way = -1, 0.0
    for j in range(len(s.l1)):
        for way in (1.0, -1.0):
            value, bound = s.coef[0, j], s.upper[j] if way > 0.0 else s.lower[j]
            if s.status[j] == RESTING and value != bound:
                cost = s.l1[j] if value * way >= 0.0 else -s.l1[j]
                # The penalty is known only to its last bits.
                excess = way * s.pull[0, j] - cost + way * s.pull[1, j] - 2e-15 * s.l1[j]
                if excess > tolerance * s.norms[j]:
                    worst, worst_way, tolerance = j, way, excess / s.norms[j]
    return worst, worst_way


@helper
def _finish(s: _State, count: int, exact: bool) -> int:
    """Reach the optimum and return the count of free coefficients, or -1 on failure."""
    size, refinements, freed = len(s.l1), 0, -1
    for turn in range(200 * (size + 10)):
        j, way = 0, 0.0
        while j < size and (s.status[j] != RESTING or _can_rest(s, j)):
            j += 1
        if j == size:
            tolerance = _OPTIMAL * _find_pull(s)
            if _find_step(s, count, tolerance, exact):
                blocked, length = _advance(s, count, False)
                refinements += 1
                if blocked >= 0:
                    stopped, refinements = s.order[blocked], 0
                    count = _remove(s, count, blocked, exact)
                    if length > 0.0:
                        _reset(s, PASSED)
                    elif stopped == freed:  # which only rounding can cause
                        if not exact:
                            return -1
                        s.status[stopped] = PASSED
                elif refinements > _PLAIN_REFINEMENTS and not exact:
                    return -1
                continue
            j, way = _worst_resting(s, tolerance)
            if j < 0:
                return count
        # Trades that gain less than rounding can go round in circles, so in the end they stop.
        count = _enter(s, count, j, way, exact, turn < 50 * (size + 10))
        refinements, freed = 0, j if way else -1
        if count < 0:
            break
    return -1


@kernel_with(work=heavier(6))
def minimize_along(matrix: Floats, l1: Floats, l2: Floats, limits: Floats, out: Floats) -> bool:
    """Put in `out[:, i]` the minimum for row i of `l1` and `l2`, and say if all were found.

    `limits` has the rows lower, upper, noise and start. Each minimum is the next one's start.
    """
    size = l1.shape[1]
    rows, pairs = np.zeros((5, size + 1)), np.zeros((3, 2, size))
    marks, factor = np.zeros((2, size), np.int64), np.empty((2, size, size))
    s = _State(
        matrix, rows[0, :size], rows[1, :size], limits[0], limits[1], rows[4], rows[2],
        pairs[0], rows[3], pairs[1], marks[0], marks[1], factor, pairs[2],
    )  # fmt: skip
    for j in range(size + 1):
        s.norms[j] = math.sqrt(max(matrix[0, j, j], 0.0))
    for j in range(size):
        s.coef[0, j] = min(max(limits[3, j], s.lower[j]), s.upper[j])
        s.status[j] = CONSTANT if s.norms[j] <= limits[2, j] else RESTING
    count, exact = 0, False
    for number in range(len(l1)):
        for j in range(size):
            # A penalty determines its slope even where the inputs' rounding would not.
            penalised = l1[number, j] + l2[number, j] > 0.0
            noise = GRAM_ROUNDING * s.norms[j] if penalised else limits[2, j]
            if s.l2[j] != l2[number, j] or s.noise[j] != noise:
                count = 0
            s.l1[j], s.l2[j], s.noise[j] = l1[number, j], l2[number, j], noise
        if count == 0:
            _reset(s, FREE)
        _descend(s, _WARM_SWEEPS if number else _COLD_SWEEPS)
        for place in range(count - 1, -1, -1):
            j = s.order[place]
            s.signs[j] = math.copysign(1.0, s.coef[0, j])
            if _can_rest(s, j):
                count = _remove(s, count, place, exact)
        for _ in range(2):
            _reset(s, PASSED)
            count = _finish(s, count, exact)
            if count >= 0 or exact:
                break
            count, exact = 0, True
            _reset(s, FREE)
        if count < 0:
            return False
        for j in range(size):
            out[0, number, j], out[1, number, j] = s.coef[0, j], s.coef[1, j]
    return True
