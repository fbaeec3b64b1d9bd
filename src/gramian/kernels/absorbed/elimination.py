"""Passes over the links, grouped by level of the *leading* effect, which they eliminate.

With D the other effects' columns and M the projection off the leading one's, the *Schur
complement* is D'WMD. A column of D is an *unknown*: one term of one level.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.absorbed.tables import (
    Table,
    accumulated,
    add_by_level,
    add_pair,
    load_pair,
    scaled_pair,
    store_pair,
)
from gramian.kernels.arithmetic.double_double import Pair, add, divide, two_sum
from gramian.kernels.arithmetic.lanes import (
    QUAD,
    at,
    keep_alive,
    load_quad,
    multiply_add,
    splat_quad,
    store_quad,
)
from gramian.kernels.compiler import Pointer, helper, kernel

Whole = NDArray[np.int64]
EFFECT, FIRST, STEP, SLOPE = range(4)
"""A *term* is the unknown `FIRST + STEP * code` for the code of `EFFECT`, times the row `SLOPE` of
the multipliers, or times 1 if that is negative."""
VECTOR_UP_TO = 64
"""Up to this many dense unknowns, it pays to update whole rows."""
_BATCH = 256


class Grouped(NamedTuple):
    starts: Whole
    """Where each leading level's links start, and where the last one's end."""
    codes: NDArray[np.int32]
    """A row for each other effect."""
    weights: Table
    """Empty if all are 1."""
    multipliers: Table
    """Shaped (slopes, 2, links)."""
    leading_slopes: Whole
    """The `SLOPE` of each leading term."""
    norms: Table
    """Shaped (leading levels * terms, 2): each term's sum of squares, or 0 if it is left out."""
    terms: Whole


@kernel
def count_codes(codes: NDArray[np.int32], counts: Whole) -> bool:
    """Add to the counts, and say whether the codes never fall."""
    start, rising = 0, True
    for r in range(1, len(codes) + 1):
        if r == len(codes) or codes[r] != codes[start]:
            counts[codes[start]] += r - start
            rising &= r == len(codes) or codes[r] > codes[start]
            start = r
    return rising


@kernel
def take_places(codes: NDArray[np.int32], free: Whole) -> Whole:
    """A step of a counting sort: each row takes the next place of its code."""
    places = np.empty(len(codes), np.int64)
    for r in range(len(codes)):
        code = np.uintp(codes[r])
        places[r] = free[code]
        free[code] += 1
    return places


@helper
def _batch_end(starts: Whole, level: int, stop: int) -> int:
    """Levels are taken a few at a time, so that the loops over links are long."""
    end = level + 1
    while end < stop and starts[end + 1] - starts[level] <= _BATCH:
        end += 1
    return end


@helper
def _longest(starts: Whole, start: int, stop: int) -> int:
    longest = _BATCH
    for level in range(start, stop):
        longest = max(longest, starts[level + 1] - starts[level])
    return longest


@helper
def _multiplier(links: Grouped, slope: int, link: int) -> float:
    return at(links.multipliers, 2 * slope * links.codes.shape[1])[link] if slope >= 0 else 1.0


@helper
def _weight(links: Grouped, link: int) -> float:
    return at(links.weights, 0)[link] if len(links.weights) else 1.0


@helper
def _codes(links: Grouped, term: int) -> Pointer:
    return at(links.codes, links.terms[term, EFFECT] * links.codes.shape[1])


@kernel
def multiply_schur(
    links: Grouped, start: int, stop: int, x: Table, out: Table, means: Table
) -> None:
    """out += D'WMD x over some leading levels, or means -= those levels' coefficients for D x."""
    starts, terms, width = links.starts, links.terms, x.shape[1]
    buffer, count = np.empty(QUAD * _longest(starts, start, stop)), len(links.leading_slopes)
    while start < stop:
        end = _batch_end(starts, start, stop)
        first, last = starts[start], starts[end]
        values = at(buffer, -QUAD * first)
        for c in range(0, width, QUAD):
            for t in range(len(terms)):
                codes, source = _codes(links, t), at(x, terms[t, FIRST] * width + c)
                step, slope = terms[t, STEP] * width, terms[t, SLOPE]
                for i in range(first, last):
                    value = load_quad(source, codes[i] * step)
                    value = value * splat_quad(_multiplier(links, slope, i))
                    store_quad(
                        values, QUAD * i, value + load_quad(values, QUAD * i) if t else value
                    )
            for a in range(count):
                slope = links.leading_slopes[a]
                for level in range(start, end):
                    norm, mean = links.norms[level * count + a, 0], splat_quad(0.0)
                    for i in range(starts[level], starts[level + 1]):
                        factor = splat_quad(_weight(links, i) * _multiplier(links, slope, i))
                        mean = multiply_add(factor, load_quad(values, QUAD * i), mean)
                    mean = mean * splat_quad(-1 / norm if norm else 0.0)
                    for i in range(starts[level], starts[level + 1]):
                        factor = splat_quad(_multiplier(links, slope, i))
                        value = multiply_add(factor, mean, load_quad(values, QUAD * i))
                        store_quad(values, QUAD * i, value)
                    if len(means):
                        target = at(means, (level * count + a) * width)
                        store_quad(target, c, load_quad(target, c) + mean)
            for t in range(len(terms) if len(out) else 0):
                codes, target = _codes(links, t), at(out, terms[t, FIRST] * width + c)
                step, slope = terms[t, STEP] * width, terms[t, SLOPE]
                for i in range(first, last):
                    factor = splat_quad(_weight(links, i) * _multiplier(links, slope, i))
                    value = load_quad(target, codes[i] * step)
                    value = multiply_add(factor, load_quad(values, QUAD * i), value)
                    store_quad(target, codes[i] * step, value)
        start = end
    keep_alive(buffer)


@helper
def _times_slope(links: Grouped, slope: int, link: int, value: Pair) -> Pair:
    if slope < 0:
        return value
    count = links.codes.shape[1]
    factor = at(links.multipliers, 2 * slope * count + link)
    return scaled_pair(value, factor[0], factor[count])


@helper
def _pull(links: Grouped, slope: int, link: int, value: Pair) -> Pair:
    """The value times the link's weight and multiplier."""
    if len(links.weights):
        value = scaled_pair(value, _weight(links, link), 0.0)
    return _times_slope(links, slope, link, value)


@kernel
def fit_leading(
    links: Grouped, start: int, stop: int, sums: Table, x: Table, coef: Table, out: Table
) -> None:
    """In double-double: some leading levels' best `coef`, given the others' `x` (0 if empty).

    It adds D'W times the fitted values to `out`. All four tables are paired.
    """
    starts, terms, width, pair = links.starts, links.terms, sums.shape[2], 2 * QUAD
    longest, count = _longest(starts, start, stop), len(links.leading_slopes)
    buffer, zero = np.empty(2 * pair * longest), (splat_quad(0.0), splat_quad(0.0))
    while start < stop:
        end = _batch_end(starts, start, stop)
        first, last = starts[start], starts[end]
        values, pulls = at(buffer, -pair * first), at(buffer, pair * (longest - first))
        for c in range(0, width, QUAD):
            for i in range(first, last):
                store_pair(at(values, pair * i), QUAD, zero)
            for t in range(len(terms) if len(x) else 0):
                codes, source = _codes(links, t), at(x, terms[t, FIRST] * 2 * width + c)
                for i in range(first, last):
                    value = load_pair(at(source, codes[i] * terms[t, STEP] * 2 * width), width)
                    value = _times_slope(links, terms[t, SLOPE], i, value)
                    add_pair(at(values, pair * i), QUAD, value)
            for a in range(count):
                slope = links.leading_slopes[a]
                for level in range(start, end):
                    row, taken = level * count + a, zero
                    for i in range(starts[level], starts[level + 1] if len(x) else 0):
                        value = _pull(links, slope, i, load_pair(at(values, pair * i), QUAD))
                        taken = add(taken[0], taken[1], value[0], value[1])
                    own, norm = load_pair(at(sums, row * 2 * width + c), width), links.norms[row, 0]
                    by = divide(1.0, 0.0, norm, links.norms[row, 1]) if norm else (0.0, 0.0)
                    own = add(own[0], own[1], zero[0] - taken[0], zero[1] - taken[1])
                    own = scaled_pair(own, by[0], by[1])
                    store_pair(at(coef, row * 2 * width + c), width, own)
                    for i in range(starts[level], starts[level + 1]):
                        value = _times_slope(links, slope, i, own)
                        if a or len(x):
                            value = accumulated(load_pair(at(values, pair * i), QUAD), value)
                        store_pair(at(values, pair * i), QUAD, value)
            for t in range(len(terms)):
                source, slope = values, terms[t, SLOPE]
                if slope >= 0 or len(links.weights):
                    for i in range(first, last):
                        value = _pull(links, slope, i, load_pair(at(values, pair * i), QUAD))
                        store_pair(at(pulls, pair * i), QUAD, value)
                    source = pulls
                add_by_level(
                    at(source, pair * first),
                    last - first,
                    QUAD,
                    at(_codes(links, t), first),
                    at(out, terms[t, FIRST] * 2 * width + c),
                    terms[t, STEP] * 2 * width,
                    width,
                )
        start = end
    keep_alive(buffer)


@helper
def _add_to(entry: Pointer, width: int, value: float) -> None:
    entry[0], error = two_sum(entry[0], value)
    entry[width] += error


@kernel
def add_schur_columns(links: Grouped, start: int, stop: int, dense: int, out: Table) -> None:
    """Add the Schur complement's columns for the first `dense` unknowns to a paired table."""
    starts, terms, width, count = links.starts, links.terms, out.shape[2], len(links.leading_slopes)
    for s in range(len(terms)):
        if terms[s, FIRST] < dense:
            across, column, stride = _codes(links, s), at(out, terms[s, FIRST]), terms[s, STEP]
            for t in range(len(terms)):
                codes, target = _codes(links, t), at(column, terms[t, FIRST] * 2 * width)
                step, first, second = terms[t, STEP] * 2 * width, terms[s, SLOPE], terms[t, SLOPE]
                for i in range(starts[start], starts[stop]):
                    value = _multiplier(links, first, i) * _multiplier(links, second, i)
                    entry = at(target, codes[i] * step + across[i] * stride)
                    _add_to(entry, width, value * _weight(links, i))
    totals, met = np.zeros(len(out) + QUAD), np.empty(len(out) + 1, np.uint32)
    visited, row_of = np.full(len(out), -1), np.zeros(width)
    for row in range(start * count, stop * count):
        level, found, inner = row // count, 0, 0
        if not links.norms[row, 0]:
            continue
        slope, by = links.leading_slopes[row - level * count], -1 / links.norms[row, 0]
        for t in range(len(terms)):  # the dense unknowns' terms come first
            codes, first, step, own = (
                _codes(links, t),
                terms[t, FIRST],
                terms[t, STEP],
                terms[t, SLOPE],
            )
            for i in range(starts[level], starts[level + 1]):
                unknown = np.uintp(first + codes[i] * step)
                met[found] = unknown
                found += visited[unknown] != row
                visited[unknown] = row
                value = _multiplier(links, slope, i) * _multiplier(links, own, i)
                totals[unknown] += value * _weight(links, i)
            inner = found if first < dense else inner
        for k in range(inner):
            row_of[met[k]] = totals[met[k]] * by
        for k in range(found):
            target, total = at(out, np.intp(met[k]) * 2 * width), totals[met[k]]
            totals[met[k]] = 0.0
            if dense <= VECTOR_UP_TO:
                for c in range(0, width, QUAD):
                    term = splat_quad(total) * load_quad(at(row_of, 0), c)
                    high, error = two_sum(load_quad(target, c), term)
                    store_pair(at(target, c), width, (high, load_quad(target, width + c) + error))
            else:
                for j in range(inner):
                    _add_to(at(target, np.intp(met[j])), width, total * row_of[met[j]])
        for k in range(inner):
            row_of[met[k]] = 0.0
