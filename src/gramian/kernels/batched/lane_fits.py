"""Least squares from running sums, one fit to a lane, by the rules of a single fit.

A *term* says that model column `OWNER` holds `MULTIPLE` times monomial `POWER` of the origins times
`PART`: a function if the term is the working column's own, or else an earlier working column. A
response with offsets takes the scale of the largest, and its terms name their variable in `UNIT`.

Tables here have a pair of lanes, high and low, for each item.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import (
    Operand,
    Pair,
    add_product,
    divide,
    multiply,
    renormalize,
    squared,
)
from gramian.kernels.arithmetic.lanes import WIDTH, at, larger_magnitude, load, splat, sqrt, store
from gramian.kernels.arithmetic.lanes import where_positive as where
from gramian.kernels.batched.running_sums import (
    NOBS,
    ORIGIN_LOWS,
    ORIGINS,
    ROUNDINGS,
    ROWS,
    SCALES,
    Shape,
    part,
    place,
)
from gramian.kernels.compiler import Pointer, helper
from gramian.kernels.rowwise.addresses import transpose_float64
from gramian.kernels.rowwise.maps import GRAM_ROUNDING, SOURCE, TARGET, VARIABLE

OWNER, PART, POWER, MULTIPLE, UNIT = range(5)
R2, DF_RESID = -2, -1
"""The last rows of a result, after those of the coefficients and, if wanted, their errors."""


class LanePlan(NamedTuple):
    """How working columns come from the functions, and the model's columns from those."""

    own: NDArray[np.int64]
    own_starts: NDArray[np.int64]
    removed: NDArray[np.int64]
    monomials: NDArray[np.int64]
    """Of each predictor."""
    intercept: bool
    rank_tol: float
    """Negative for the rule of rounding."""
    perfect_fit: float


class _Tables(NamedTuple):
    state: Pointer
    matrix: Pointer
    dependencies: Pointer
    powers: Pointer
    """The monomials of the scaled origins."""
    units: Pointer
    """For each monomial, what turns a scaled coefficient into the user's."""
    function_noise: Pointer
    """From the moments, and from the inputs."""
    rules: Pointer
    """Each working column's noise, and its sum of squares about its mean."""
    verdicts: Pointer
    """1 over the pivot, or 0 if the column is left out; and the threshold."""
    levels: Pointer
    """Without an intercept: each column's multiple of the constant, and the sum of its rest."""


@helper
def _get(table: Pointer, item: int) -> Pair:
    return load(table, 2 * item * WIDTH), load(table, (2 * item + 1) * WIDTH)


@helper
def _set(table: Pointer, item: int, pair: Pair) -> None:
    store(table, 2 * item * WIDTH, pair[0])
    store(table, (2 * item + 1) * WIDTH, pair[1])


@helper
def _times(a: Pair, b: Pair) -> Pair:
    high, low = multiply(a[0], a[1], b[0], b[1])
    return renormalize(high, low)


@helper
def _add_to(table: Pointer, item: int, a: Pair, b: Pair) -> None:
    high, low = _get(table, item)
    _set(table, item, add_product(high, low, a[0], a[1], b[0], b[1]))


@helper
def _scaled(pair: Pair, factor: Operand) -> Pair:
    return pair[0] * factor, pair[1] * factor


@helper
def _size(value: Operand) -> Operand:
    return larger_magnitude(splat(0.0), value)


@helper
def _framed(shape: Shape, t: _Tables, which: int, variable: int) -> Operand:
    return load(t.state, (part(shape, which) + variable) * WIDTH)


@helper
def _moment(shape: Shape, t: _Tables, i: int, j: int) -> Pair:
    index = place(shape, i, j)
    return load(t.state, index * WIDTH), load(t.state, (index + shape.low) * WIDTH)


@helper
def solving_size(shape: Shape, plan: LanePlan) -> int:
    columns = len(plan.monomials) + 1
    return WIDTH * (shape.length + 2 * (2 * columns * columns + 3 * shape.size + 4 * columns))


@helper
def _tables(shape: Shape, columns: int, work: Pointer) -> _Tables:
    square, functions = 2 * WIDTH * columns * columns, 2 * WIDTH * shape.size
    matrix = at(work, shape.length * WIDTH)
    powers = at(matrix, 2 * square)
    rules = at(powers, 3 * functions)
    units, noise = at(powers, functions), at(powers, 2 * functions)
    verdicts = at(rules, 2 * WIDTH * columns)
    levels = at(verdicts, 2 * WIDTH * columns)
    return _Tables(work, matrix, at(matrix, square), powers, units, noise, rules, verdicts, levels)


@helper
def _read_frames(shape: Shape, plan: LanePlan, t: _Tables) -> None:
    """The powers, the units, and the functions' noise as `maps.rounding_norms` finds it."""
    zero, one, steps = splat(0.0), splat(1.0), shape.steps
    unit = one / _framed(shape, t, SCALES, shape.variables - 1)
    for term in range(plan.own_starts[-2], len(plan.own)):
        if plan.own[term, UNIT]:
            unit = larger_magnitude(unit, one / _framed(shape, t, SCALES, plan.own[term, UNIT]))
    _set(t.powers, 0, (one, zero))
    _set(t.units, 0, (unit, zero))
    for v in range(1, shape.variables):
        scale = _framed(shape, t, SCALES, v)
        origin = _framed(shape, t, ORIGINS, v), _framed(shape, t, ORIGIN_LOWS, v)
        _set(t.powers, v, _scaled(origin, scale))
        _set(t.units, v, (unit * scale, zero))
    for j in range(len(shape.parents)):
        first, v, to = shape.parents[j, 0], shape.parents[j, 1], shape.variables + j
        _set(t.powers, to, _times(_get(t.powers, first), _get(t.powers, v)))
        _set(t.units, to, _scaled(_get(t.units, first), _framed(shape, t, SCALES, v)))
    for j in range(shape.size):
        _set(t.function_noise, j, (sqrt(_size(_moment(shape, t, j, j)[0])), zero))
    for step in range(len(steps)):
        v = steps[step, VARIABLE]
        norm, inputs = _get(t.function_noise, steps[step, TARGET])
        moved = _get(t.powers, v)[0] * _get(t.function_noise, steps[step, SOURCE])[0]
        inputs = inputs + _framed(shape, t, ROUNDINGS, v) * sqrt(moved * moved + norm * norm)
        _set(t.function_noise, steps[step, TARGET], (norm, inputs))


@helper
def _factor_of(t: _Tables, terms: NDArray[np.int64], term: int) -> Pair:
    factor = _get(t.powers, terms[term, POWER])
    if terms[term, MULTIPLE] != 1:
        factor = _times(factor, (splat(float(terms[term, MULTIPLE])), splat(0.0)))
    if terms[term, UNIT]:
        return _scaled(factor, splat(1.0) / _get(t.units, terms[term, UNIT])[0])
    return factor


@helper
def _form_matrix(shape: Shape, plan: LanePlan, t: _Tables) -> None:
    """The working columns' cross-products and rules."""
    zero, own, starts, columns = splat(0.0), plan.own, plan.own_starts, len(plan.monomials) + 1
    for i in range(columns):
        for j in range(i + 1):
            item = i * columns + j
            _set(t.dependencies, item, (splat(1.0) if i == j else zero, zero))
            if starts[i + 1] - starts[i] == 1 and starts[j + 1] - starts[j] == 1:
                _set(t.matrix, item, _moment(shape, t, own[starts[i], PART], own[starts[j], PART]))
                continue
            _set(t.matrix, item, (zero, zero))
            for a in range(starts[i], starts[i + 1]):
                for b in range(starts[j], starts[j + 1]):
                    if plan.intercept or own[a, PART] * own[b, PART]:
                        both = _times(_factor_of(t, own, a), _factor_of(t, own, b))
                        _add_to(t.matrix, item, both, _moment(shape, t, own[a, PART], own[b, PART]))
        moments = inputs = zero
        for a in range(starts[i], starts[i + 1]):
            norm, carried = _get(t.function_noise, own[a, PART])
            factor = _size(_factor_of(t, own, a)[0])
            factor = factor if plan.intercept or own[a, PART] else zero
            moments, inputs = moments + factor * norm, inputs + factor * carried
        moments = moments * splat(GRAM_ROUNDING)
        noise = moments if plan.rank_tol >= 0 else sqrt(moments * moments + inputs * inputs)
        squares = _get(t.matrix, i * columns + i)[0]
        if plan.intercept:
            total = _get(t.matrix, i * columns)[0]
            squares = _size(squares - total * total / _get(t.matrix, 0)[0]) if i else zero
        _set(t.rules, i, (noise, squares))


@helper
def _add_constants(shape: Shape, plan: LanePlan, t: _Tables) -> None:
    """Without an intercept, put each column's constant part into the matrix.

    The first column that its constant dwarfs takes the constant out of the later ones, as a pivot
    of `gram.basis` does. Its multiples are kept above the diagonal of the dependencies.
    """
    zero, own, columns = splat(0.0), plan.own, len(plan.monomials) + 1
    weight = _moment(shape, t, 0, 0)
    for i in range(2 * columns):
        _set(t.levels, i, (zero, zero))
    for a in range(len(own)):
        total = _moment(shape, t, own[a, PART], 0) if own[a, PART] else (splat(1.0), zero)
        item = 2 * own[a, OWNER] + min(own[a, PART], 1)
        _add_to(t.levels, item, _factor_of(t, own, a), total)
    for j in range(columns - 1):
        level, level_low = _get(t.levels, 2 * j)
        far = level * level * weight[0] - splat(2.0**20) * _get(t.matrix, j * columns + j)[0]
        for i in range(j + 1, columns):
            high, low = _get(t.levels, 2 * i)
            _set(t.levels, 2 * i, (where(far, zero, high), where(far, zero, low)))
            high, low = divide(zero - high, zero - low, level, level_low)
            by = where(far, high, zero), where(far, low, zero)
            _set(t.dependencies, j * columns + i, by)
            _add_to(t.levels, 2 * i + 1, by, _get(t.levels, 2 * j + 1))
            _add_to(t.matrix, i * columns + i, by, _get(t.matrix, i * columns + j))
            for k in range(columns):
                if k != i:
                    other = _get(t.matrix, max(j, k) * columns + min(j, k))
                    _add_to(t.matrix, max(i, k) * columns + min(i, k), by, other)
            _add_to(t.matrix, i * columns + i, by, _get(t.matrix, i * columns + j))
            _set(t.rules, i, (_get(t.rules, i)[0] + _size(by[0]) * _get(t.rules, j)[0], zero))
    for i in range(columns):
        mine = _get(t.levels, 2 * i)
        for j in range(i + 1):
            other = _get(t.levels, 2 * j)
            _add_to(t.matrix, i * columns + j, mine, _get(t.levels, 2 * j + 1))
            _add_to(t.matrix, i * columns + j, other, _get(t.levels, 2 * i + 1))
            _add_to(t.matrix, i * columns + j, _times(mine, other), weight)
        noise = _get(t.rules, i)[0] + splat(GRAM_ROUNDING) * _size(mine[0]) * sqrt(weight[0])
        _set(t.rules, i, (noise, _size(_get(t.matrix, i * columns + i)[0])))


@helper
def _eliminate(plan: LanePlan, t: _Tables) -> Operand:
    """Factor as L D L', leaving out columns by the rule of `cholesky`. Gives the rank.

    Row j of the dependencies becomes the combination, with 1 on j, whose sum of squares is D[j].
    """
    zero, one, columns = splat(0.0), splat(1.0), len(plan.monomials) + 1
    rank, tolerance = zero, splat(squared(max(plan.rank_tol, 0.0)))
    for j in range(columns - 1):
        threshold = zero
        for i in range(j + 1):
            error = _get(t.dependencies, j * columns + i)[0] * _get(t.rules, i)[0]
            threshold = threshold + error * error
        threshold = larger_magnitude(threshold, tolerance * _get(t.rules, j)[1])
        pivot, pivot_low = _get(t.matrix, j * columns + j)
        kept = pivot - threshold
        by, by_low = divide(zero - one, zero, pivot, pivot_low)
        by, by_low = where(kept, by, zero), where(kept, by_low, zero)
        _set(t.verdicts, j, (zero - by, threshold))
        rank = rank + where(kept, one, zero)
        for i in range(j + 1, columns):
            factor = _times(_get(t.matrix, i * columns + j), (by, by_low))
            for c in range(j + 1, i + 1):
                _add_to(t.matrix, i * columns + c, factor, _get(t.matrix, c * columns + j))
            for c in range(j):
                dependency = _get(t.dependencies, j * columns + c)
                _add_to(t.dependencies, i * columns + c, factor, dependency)
            _set(t.dependencies, i * columns + j, factor)
    return rank


@helper
def _sums_of_squares(
    shape: Shape, plan: LanePlan, t: _Tables, rank: Operand
) -> tuple[Operand, Operand]:
    """What the terms explain, and what they leave: 0 if the fit is perfect but for rounding."""
    zero, last = splat(0.0), len(plan.monomials)
    columns, explained, scale = last + 1, zero, zero
    for j in range(int(plan.intercept), last):
        effect = _get(t.matrix, last * columns + j)[0]
        for term in range(0 if plan.intercept else len(plan.removed)):
            if plan.removed[term, OWNER] == last and plan.removed[term, PART] >= j:
                earlier = _get(t.matrix, plan.removed[term, PART] * columns + j)[0]
                effect = effect + _factor_of(t, plan.removed, term)[0] * earlier
        for k in range(last if plan.intercept else j, last):
            by = _get(t.dependencies, k * columns + last)[0]
            effect = effect - by * _get(t.matrix, k * columns + j)[0]
        explained = explained + effect * effect * _get(t.verdicts, j)[0]
    for j in range(columns):
        coefficient = _get(t.dependencies, last * columns + j)[0]
        scale = scale + _size(coefficient) * sqrt(_get(t.rules, j)[1])
    left, least = _get(t.matrix, last * columns + last)[0], scale * splat(plan.perfect_fit)
    left = where(left - least * least, left, zero)
    return explained, where(load(t.state, ROWS * WIDTH) - rank, left, zero)


@helper
def _map_back(shape: Shape, plan: LanePlan, t: _Tables) -> None:
    """Turn dependencies among the working columns into those among the model's."""
    columns, removed = len(plan.monomials) + 1, plan.removed
    for j in range(0 if plan.intercept else columns):
        for i in range(j + 1, columns):
            for row in range(i, columns):
                share = _get(t.dependencies, row * columns + i)
                _add_to(
                    t.dependencies, row * columns + j, _get(t.dependencies, j * columns + i), share
                )
    for term in range(len(removed) - 1, -1, -1):
        factor = _scaled(_factor_of(t, removed, term), splat(-1.0))
        for i in range(removed[term, OWNER], columns):
            dependency = _get(t.dependencies, i * columns + removed[term, OWNER])
            _add_to(t.dependencies, i * columns + removed[term, PART], factor, dependency)


@helper
def _write(values: Operand, out: Pointer, targets: Pointer, count: int, spare: Pointer) -> None:
    store(spare, 0, values)
    for lane in range(count):
        out[targets[lane]] = spare[lane]


@helper
def solve_lanes(
    shape: Shape,
    plan: LanePlan,
    address: int,
    targets: Pointer,
    count: int,
    work: Pointer,
    out: NDArray[np.float64],
) -> None:
    """Solve the `WIDTH` states at `address`, and write `count` of them to columns of `out`.

    A coefficient is NaN if its column is left out, or has a part in the dependency of one that is.
    """
    zero, nan, last, stride = splat(0.0), splat(math.nan), len(plan.monomials), out.shape[1]
    columns, t = last + 1, _tables(shape, last + 1, work)
    for i in range(0, shape.length, 4):
        transpose_float64(address + 8 * i, 8 * shape.length, at(work, i * WIDTH), WIDTH)
    _read_frames(shape, plan, t)
    _form_matrix(shape, plan, t)
    if not plan.intercept:
        _add_constants(shape, plan, t)
    rank = _eliminate(plan, t)
    explained, sse = _sums_of_squares(shape, plan, t, rank)
    _map_back(shape, plan, t)
    df = load(t.state, NOBS * WIDTH) - rank
    df, spare = where(df, df, nan), t.rules
    for j in range(last):
        variance = involved = zero
        for i in range(j, last):
            share, (by, threshold) = _get(t.dependencies, i * columns + j)[0], _get(t.verdicts, i)
            variance = variance + share * share * by
            # Rounding moves a share by at most the root of threshold times variance.
            involved = larger_magnitude(involved, where(by, zero, share * share / threshold))
        unit = where(_get(t.verdicts, j)[0], _get(t.units, plan.monomials[j])[0], nan)
        unit = where(involved - variance, nan, unit)
        coefficient = (zero - _get(t.dependencies, last * columns + j)[0]) * unit
        _write(coefficient, at(out, j * stride), targets, count, spare)
        if len(out) >= 2 * last:
            error = sqrt(variance) * sqrt(sse / df) * unit
            _write(error, at(out, (last + j) * stride), targets, count, spare)
    if len(out) == 2 * last + 2:
        too_few = splat(float(last)) - load(t.state, ROWS * WIDTH)
        r2 = where(too_few, nan, explained / (explained + sse))
        _write(r2, at(out, (len(out) + R2) * stride), targets, count, spare)
        _write(df, at(out, (len(out) + DF_RESID) * stride), targets, count, spare)
