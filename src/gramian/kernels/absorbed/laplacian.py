"""The graph that movers make among an effect's levels, and its approximate Cholesky factor.

Once the leading effect is eliminated, another's block of the Schur complement is a Laplacian.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.absorbed.tables import Table
from gramian.kernels.arithmetic.lanes import (
    QUAD,
    at,
    keep_alive,
    load_quad,
    multiply_add,
    splat_quad,
    store_quad,
)
from gramian.kernels.arithmetic.prefetch import prefetch
from gramian.kernels.compiler import helper, kernel, kernel_with
from gramian.kernels.interpreter.budget import heavier

Codes = NDArray[np.int32]
Whole = NDArray[np.int64]
_AHEAD = 8


@kernel_with(work=heavier(3))
def movers_of(
    starts: Whole, codes: Codes, weights: Table, levels: int
) -> tuple[Whole, Codes, Table]:
    """For each leading level that meets several of these: which, and how much.

    The amounts are scaled so that the product of two is what the mover adds to their edge.
    """
    ends, met = np.zeros(len(starts), np.int64), np.empty(len(codes), np.int32)
    amounts, place = np.empty(len(codes)), np.full(levels, -1)
    used = movers = 0
    given, places, sums, weighted = at(codes, 0), at(place, 0), at(amounts, 0), len(weights) > 0
    for level in range(len(starts) - 1):
        begin, finish, first, total, moves = starts[level], starts[level + 1], used, 0.0, False
        for i in range(begin + 1, finish):
            moves |= given[i] != given[i - 1]
        if not moves:
            continue
        for i in range(begin, finish):
            code, weight = given[i], at(weights, 0)[i] if weighted else 1.0
            if places[code] < first:
                places[code], at(met, 0)[used], sums[used] = used, code, 0.0
                used += 1
            sums[places[code]] += weight
            total += weight
        scale = 1 / math.sqrt(total)
        for k in range(first, used):
            sums[k] *= scale
        movers += 1
        ends[movers] = used
    keep_alive(place)
    return ends[: movers + 1], met[:used], amounts[:used]


@kernel
def find_edges(
    ends: Whole, met: Codes, amounts: Table, start: int, stop: int, pairs: Codes, weights: Table
) -> int:
    """Write the edges from levels `start:stop` to earlier ones; their count, or -1 if too many.

    Each mover is visited once for each of its levels.
    """
    size = stop
    for k in range(len(met)):
        size = max(size, met[k] + 1)
    counts, sums, reached = (
        np.zeros(size + 2, np.int64),
        np.zeros(size),
        np.empty(size + 1, np.int32),
    )
    levels, parts, firsts, totals = at(met, 0), at(amounts, 0), at(counts, 0), at(sums, 0)
    for k in range(len(met)):
        firsts[levels[k] + 2] += 1
    firsts[start + 1] = 0
    for level in range(start, stop):
        firsts[level + 2] += firsts[level + 1]
    visitors, used = np.empty(firsts[stop + 1], np.int32), 0
    for mover in range(len(ends) - 1):
        for k in range(ends[mover], ends[mover + 1]):
            if start <= levels[k] < stop:
                at(visitors, 0)[firsts[levels[k] + 1]] = mover
                firsts[levels[k] + 1] += 1
    firsts[start] = 0
    for level in range(start, stop):
        found = 0
        for visit in range(firsts[level], firsts[level + 1]):
            span, share = at(ends, visitors[visit]), 0.0
            if visit + _AHEAD < len(visitors):
                coming = ends[visitors[visit + _AHEAD]]
                prefetch(at(levels, coming), 1)
                prefetch(at(parts, coming), 1)
            for k in range(span[0], span[1]):
                if levels[k] == level:
                    share = parts[k]
                    break
            for k in range(span[0], span[1]):
                if totals[levels[k]] == 0.0:
                    reached[min(found, size)], found = levels[k], found + 1
                totals[levels[k]] += share * parts[k]
        for other in reached[: min(found, size)]:
            if other < level and totals[other] > 0.0:
                if used == len(weights):
                    return -1
                pairs[used, 0], pairs[used, 1], weights[used] = level, other, totals[other]
                used += 1
            totals[other] = 0.0
    keep_alive((counts, sums))
    return used


@kernel
def multiply_laplacian(pairs: Codes, weights: Table, x: Table, out: Table) -> None:
    width = x.shape[1]
    for c in range(0, width, QUAD):
        source, target = at(x, c), at(out, c)
        for e in range(len(weights)):
            a, b = pairs[e, 0] * width, pairs[e, 1] * width
            flow = splat_quad(weights[e]) * (load_quad(source, a) - load_quad(source, b))
            store_quad(target, a, load_quad(target, a) + flow)
            store_quad(target, b, load_quad(target, b) - flow)


@helper
def _sort_by_weight(star: Codes, count: int, weights: Table) -> None:
    """Shell's sort, which is quick to compile."""
    gap = count
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for i in range(gap, count):
            edge, j = star[i], i
            while j >= gap and weights[star[j - gap]] > weights[edge]:
                star[j], j = star[j - gap], j - gap
            star[j] = edge


@kernel
def approximate_cholesky(
    pairs: Codes, weights: Table, order: Whole, steps: Codes, shares: Table, inverse: Table
) -> int:
    """Eliminate the vertices in order. Each leaves a sampled tree in the place of a clique.

    This overwrites `weights`. It writes a step (vertex, neighbour) for each entry of the factor,
    and returns their count, or -1 if there is no room. A component's last vertex is held at zero.
    """
    size, edges = len(order), len(weights)
    rank, head, slot = np.empty(size, np.int32), np.full(size, -1), np.full(size, -1)
    after, far = np.empty(edges, np.int64), np.empty(edges, np.int32)
    star, sums, used, seed = np.empty(size, np.int32), np.empty(size), 0, 1
    for position in range(size):
        rank[order[position]] = position
    for e in range(edges):  # an edge waits on whichever end goes first
        a, b = pairs[e, 0], pairs[e, 1]
        a, b = (a, b) if rank[a] < rank[b] else (b, a)
        far[e], after[e], head[a] = b, head[a], e
    for vertex in order:
        e, count, total = head[vertex], 0, 0.0
        while e >= 0:
            if slot[far[e]] < 0:
                slot[far[e]], star[count], count = e, e, count + 1
            else:
                weights[slot[far[e]]] += weights[e]
            e = after[e]
        if used + count > len(shares):
            return -1
        _sort_by_weight(star, count, weights)
        for i in range(count):
            total += weights[star[i]]
            sums[i], slot[far[star[i]]] = total, -1
        inverse[vertex] = 1 / total if count else 0.0
        for i in range(count):
            e, rest = star[i], total - sums[i]
            steps[used, 0], steps[used, 1], shares[used] = vertex, far[e], weights[e] / total
            used += 1
            if i < count - 1:  # join it to a heavier neighbour, drawn by weight
                seed = seed * 48_271 % 2_147_483_647
                low, high, drawn = i + 1, count - 1, sums[i] + rest * seed / 2_147_483_647
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if sums[middle] < drawn else (low, middle)
                weights[e] *= rest / total
                a, b = far[e], far[star[low]]
                a, b = (a, b) if rank[a] < rank[b] else (b, a)
                far[e], after[e], head[a] = b, head[a], e
    return used


@kernel
def substitute(steps: Codes, shares: Table, inverse: Table, table: Table) -> None:
    """Solve with a factor, in place. One without steps is a diagonal."""
    width = table.shape[1]
    for c in range(0, width, QUAD):
        column = at(table, c)
        for e in range(len(shares)):
            a, b = steps[e, 0] * width, steps[e, 1] * width
            value = multiply_add(splat_quad(shares[e]), load_quad(column, a), load_quad(column, b))
            store_quad(column, b, value)
        for i in range(len(table)):
            store_quad(column, i * width, load_quad(column, i * width) * splat_quad(inverse[i]))
        for e in range(len(shares) - 1, -1, -1):
            a, b = steps[e, 0] * width, steps[e, 1] * width
            value = multiply_add(splat_quad(shares[e]), load_quad(column, b), load_quad(column, a))
            store_quad(column, a, value)
