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
    add_paired_products,
    has_runs,
    load_pair,
    scaled_pair,
    store_pair,
)
from gramian.kernels.arithmetic.double_double import add, divide, two_sum
from gramian.kernels.arithmetic.lanes import (
    QUAD,
    at,
    keep_alive,
    load_quad,
    multiply_add,
    splat_quad,
    store_quad,
)
from gramian.kernels.compiler import Pointer, helper, kernel, kernel_with
from gramian.kernels.interpreter.budget import heavier

Whole = NDArray[np.int64]
EFFECT, FIRST, STEP, SLOPE = range(4)
"""A *term* is the unknown `FIRST + STEP * code` for the code of `EFFECT`, times the row `SLOPE` of
the multipliers, or times 1 if that is negative."""
VECTOR_UP_TO = 64
"""Up to this many dense unknowns, it pays to update whole rows."""
_BATCH = 256
_PAIR = 2 * QUAD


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
    while end < min(stop, level + _BATCH) and starts[end + 1] - starts[level] <= _BATCH:
        end += 1
    return end


@helper
def _longest(starts: Whole, start: int, stop: int) -> int:
    longest = _BATCH
    for level in range(start, stop):
        longest = max(longest, starts[level + 1] - starts[level])
    return longest


@helper
def _slopes(links: Grouped, slope: int) -> Pointer:
    """A term's multipliers, which only a term with a slope may read. The low parts follow."""
    return at(links.multipliers, 2 * slope * links.codes.shape[1])


@helper
def _codes(links: Grouped, term: int) -> Pointer:
    return at(links.codes, links.terms[term, EFFECT] * links.codes.shape[1])


@helper
def _scale(values: Pointer, factors: Pointer, first: int, last: int, out: Pointer) -> None:
    for i in range(first, last):
        store_quad(out, QUAD * i, load_quad(values, QUAD * i) * splat_quad(factors[i]))


@helper
def _scatter(values: Pointer, count: int, codes: Pointer, table: Pointer, step: int) -> None:
    if not has_runs(codes, count):
        for i in range(count):
            place = codes[i] * step
            store_quad(table, place, load_quad(table, place) + load_quad(values, QUAD * i))
        return
    total = splat_quad(0.0)
    for i in range(count):
        total = total + load_quad(values, QUAD * i)
        if i + 1 == count or codes[i + 1] != codes[i]:
            store_quad(table, codes[i] * step, load_quad(table, codes[i] * step) + total)
            total = splat_quad(0.0)


@kernel_with(work=heavier(2))
def multiply_schur(
    links: Grouped,
    start: int,
    stop: int,
    sources: tuple[int, int],
    x: Table,
    targets: tuple[int, int],
    out: Table,
    means: Table,
) -> None:
    """out += D'WMD x over some leading levels, from one range of terms to another.

    Unless `means` is empty, it loses those levels' coefficients for D x.
    """
    starts, terms, width, count = links.starts, links.terms, x.shape[1], len(links.leading_slopes)
    longest, weighted = _longest(starts, start, stop), len(links.weights) > 0
    buffer, weights, norms = np.empty(2 * QUAD * longest), at(links.weights, 0), at(links.norms, 0)
    while start < stop:
        end = _batch_end(starts, start, stop)
        first, last = starts[start], starts[end]
        values, scaled = at(buffer, -QUAD * first), at(buffer, QUAD * (longest - first))
        for c in range(0, width, QUAD):
            for t in range(sources[0], sources[1]):
                codes, source = _codes(links, t), at(x, terms[t, FIRST] * width + c)
                step, factors = terms[t, STEP] * width, _slopes(links, terms[t, SLOPE])
                sloped, adds = terms[t, SLOPE] >= 0, t > sources[0]
                for i in range(first, last):
                    value = load_quad(source, codes[i] * step)
                    value = value * splat_quad(factors[i]) if sloped else value
                    store_quad(
                        values, QUAD * i, value + load_quad(values, QUAD * i) if adds else value
                    )
            for a in range(count):
                sloped, factors = (
                    links.leading_slopes[a] >= 0,
                    _slopes(links, links.leading_slopes[a]),
                )
                pulls = scaled if weighted or sloped else values
                if weighted:
                    _scale(values, weights, first, last, scaled)
                if sloped:
                    _scale(scaled if weighted else values, factors, first, last, scaled)
                for level in range(start, end):
                    norm, mean = norms[2 * (level * count + a)], splat_quad(0.0)
                    begin, finish = starts[level], starts[level + 1]
                    for i in range(begin, finish):
                        mean = mean + load_quad(pulls, QUAD * i)
                    mean = mean * splat_quad(-1 / norm if norm else 0.0)
                    for i in range(begin, finish):
                        part = mean * splat_quad(factors[i]) if sloped else mean
                        store_quad(values, QUAD * i, load_quad(values, QUAD * i) + part)
                    if len(means):
                        target = at(means, (level * count + a) * width)
                        store_quad(target, c, load_quad(target, c) + mean)
            if weighted:
                _scale(values, weights, first, last, values)
            for t in range(targets[0], targets[1]):
                codes, target = _codes(links, t), at(out, terms[t, FIRST] * width + c)
                step, pulls = terms[t, STEP] * width, scaled if terms[t, SLOPE] >= 0 else values
                if terms[t, SLOPE] >= 0:
                    _scale(values, _slopes(links, terms[t, SLOPE]), first, last, scaled)
                _scatter(at(pulls, QUAD * first), last - first, at(codes, first), target, step)
        start = end
    keep_alive(buffer)


@helper
def _pulls(
    links: Grouped, slope: int, values: Pointer, first: int, last: int, out: Pointer
) -> Pointer:
    """Paired values times the links' weights and multipliers, in `out` unless both are 1."""
    weights, factors, low = at(links.weights, 0), _slopes(links, slope), links.codes.shape[1]
    if len(links.weights):
        for i in range(first, last):
            value = scaled_pair(load_pair(at(values, _PAIR * i), QUAD), weights[i], 0.0)
            store_pair(at(out, _PAIR * i), QUAD, value)
        values = out
    if slope >= 0:
        for i in range(first, last):
            value = scaled_pair(
                load_pair(at(values, _PAIR * i), QUAD), factors[i], factors[low + i]
            )
            store_pair(at(out, _PAIR * i), QUAD, value)
        values = out
    return values


@kernel_with(work=heavier(5))
def fit_leading(
    links: Grouped, start: int, stop: int, sums: Table, x: Table, coef: Table, out: Table
) -> None:
    """In double-double: some leading levels' best `coef`, given the others' `x` (0 if empty).

    It adds D'W times the fitted values to `out`, and to that table's last rows the products of
    the coefficients with `sums`. All but `coef`, which is rounded, are paired.
    """
    starts, terms, width, low = links.starts, links.terms, sums.shape[2], links.codes.shape[1]
    longest, count, given = _longest(starts, start, stop), len(links.leading_slopes), len(x) > 0
    buffer, zero = np.empty(2 * _PAIR * longest), (splat_quad(0.0), splat_quad(0.0))
    batch, explained = np.empty(2 * width * count * _BATCH), at(out, (len(out) - width) * 2 * width)
    while start < stop:
        end = _batch_end(starts, start, stop)
        first, last, exact = starts[start], starts[end], at(batch, -2 * width * count * start)
        values, scaled = at(buffer, -_PAIR * first), at(buffer, _PAIR * (longest - first))
        for c in range(0, width, QUAD):
            for i in range(first, last if given else 0):
                store_pair(at(values, _PAIR * i), QUAD, zero)
            for t in range(len(terms) if given else 0):
                codes, source = _codes(links, t), at(x, terms[t, FIRST] * 2 * width + c)
                step, factors = terms[t, STEP] * 2 * width, _slopes(links, terms[t, SLOPE])
                sloped = terms[t, SLOPE] >= 0
                for i in range(first, last):
                    value = load_pair(at(source, codes[i] * step), width)
                    value = scaled_pair(value, factors[i], factors[low + i]) if sloped else value
                    add_pair(at(values, _PAIR * i), QUAD, value)
            for a in range(count):
                slope, adds = links.leading_slopes[a], given or a > 0
                pulls = _pulls(links, slope, values, first, last, scaled) if given else values
                factors = _slopes(links, slope)
                for level in range(start, end):
                    row, begin, finish = level * count + a, starts[level], starts[level + 1]
                    own, norm = (
                        load_pair(at(sums, row * 2 * width + c), width),
                        at(links.norms, 2 * row),
                    )
                    for i in range(begin, finish if given else 0):
                        value = load_pair(at(pulls, _PAIR * i), QUAD)
                        own = add(own[0], own[1], zero[0] - value[0], zero[1] - value[1])
                    by = divide(1.0, 0.0, norm[0], norm[1]) if norm[0] else (0.0, 0.0)
                    own = scaled_pair(own, by[0], by[1])
                    store_pair(at(exact, row * 2 * width + c), width, own)
                    store_quad(at(coef, row * width), c, own[0] + own[1])
                    for i in range(begin, finish):
                        value = (
                            scaled_pair(own, factors[i], factors[low + i]) if slope >= 0 else own
                        )
                        if adds:
                            value = accumulated(load_pair(at(values, _PAIR * i), QUAD), value)
                        store_pair(at(values, _PAIR * i), QUAD, value)
            for t in range(len(terms)):
                pulls = at(
                    _pulls(links, terms[t, SLOPE], values, first, last, scaled), _PAIR * first
                )
                codes, step = at(_codes(links, t), first), terms[t, STEP] * 2 * width
                target = at(out, terms[t, FIRST] * 2 * width + c)
                add_by_level(pulls, last - first, QUAD, codes, target, step, width)
        own_sums = at(sums, 2 * width * count * start)
        add_paired_products(at(batch, 0), own_sums, (end - start) * count, width, explained)
        start = end
    keep_alive((buffer, batch))


@helper
def _add_to(entry: Pointer, width: int, value: float) -> None:
    entry[0], error = two_sum(entry[0], value)
    entry[width] += error


@helper
def _products(links: Grouped, slope: int, other: int, first: int, last: int, out: Pointer) -> None:
    """The links' weights times two terms' multipliers."""
    weights, weighted = at(links.weights, 0), len(links.weights) > 0
    for i in range(first, last):
        out[i] = weights[i] if weighted else 1.0
    for each in (slope, other):
        factors = _slopes(links, each)
        for i in range(first, last if each >= 0 else 0):
            out[i] *= factors[i]


@kernel_with(work=heavier(6))
def add_schur_block(links: Grouped, start: int, stop: int, dense: int, out: Table) -> None:
    """Add the first `dense` terms' block of the Schur complement to a paired table.

    The diagonal of D'WD is left out: within one effect, that is all there is of it.
    """
    starts, terms, width, count = links.starts, links.terms, out.shape[2], len(links.leading_slopes)
    longest, is_narrow = _longest(starts, start, stop), len(out) <= VECTOR_UP_TO
    buffer, totals, met = np.empty(dense * longest), np.zeros(width), np.empty(width + 1, np.int64)
    visited, recent = np.full(width, -1), np.zeros((len(out) * is_narrow, width))
    while start < stop:
        end = _batch_end(starts, start, stop)
        first, last = starts[start], starts[end]
        for s in range(dense):
            for t in range(dense):
                if terms[s, EFFECT] != terms[t, EFFECT]:
                    values, across, down = at(buffer, -first), _codes(links, s), _codes(links, t)
                    _products(links, terms[s, SLOPE], terms[t, SLOPE], first, last, values)
                    corner = at(out, terms[t, FIRST] * 2 * width + terms[s, FIRST])
                    stride, step = terms[s, STEP], terms[t, STEP] * 2 * width
                    for i in range(first, last):
                        _add_to(at(corner, down[i] * step + across[i] * stride), width, values[i])
        for a in range(count):
            for t in range(dense):
                values = at(buffer, t * longest - first)
                _products(links, links.leading_slopes[a], terms[t, SLOPE], first, last, values)
            for level in range(start, end):
                row, found = level * count + a, 0
                by, sums, seen = -1 / links.norms[row, 0], at(totals, 0), at(visited, 0)
                for t in range(dense if links.norms[row, 0] else 0):
                    codes, values = _codes(links, t), at(buffer, t * longest - first)
                    offset, step = terms[t, FIRST], terms[t, STEP]
                    for i in range(starts[level], starts[level + 1]):
                        unknown = offset + codes[i] * step
                        at(met, 0)[found], found = unknown, found + (seen[unknown] != row)
                        seen[unknown], sums[unknown] = row, sums[unknown] + values[i]
                if is_narrow:
                    for c in range(0, width, QUAD):
                        part = load_quad(sums, c) * splat_quad(by)
                        for k in range(found):
                            target = at(recent, met[k] * width)
                            value = multiply_add(
                                splat_quad(sums[met[k]]), part, load_quad(target, c)
                            )
                            store_quad(target, c, value)
                else:
                    for k in range(found):
                        target, factor = at(out, met[k] * 2 * width), sums[met[k]] * by
                        for j in range(found):
                            _add_to(at(target, met[j]), width, factor * sums[met[j]])
                for k in range(found):
                    sums[met[k]] = 0.0
        for k in range(len(recent)):  # plain sums of one batch lose nothing that matters
            for c in range(0, width, QUAD):
                value = load_quad(at(recent, k * width), c), splat_quad(0.0)
                add_pair(at(out, 2 * k * width + c), width, value)
                store_quad(at(recent, k * width), c, splat_quad(0.0))
        start = end
    keep_alive((buffer, totals, visited, met))
