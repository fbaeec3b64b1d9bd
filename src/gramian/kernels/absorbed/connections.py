"""How levels are linked: components, cycles, and singletons. None of it depends on weights."""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.absorbed.tables import Table, add_pair, load_pair, scaled_pair
from gramian.kernels.arithmetic.lanes import QUAD, at
from gramian.kernels.compiler import helper, kernel

Codes = NDArray[np.int32]
Whole = NDArray[np.int64]


@helper
def _root(parents: Codes, level: int) -> int:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level


@kernel
def join(through: Codes, codes: Codes, met: Codes, parents: Codes, sets: int) -> int:
    """Unite the levels that meet one level of another effect. Returns how many sets are left.

    `met` has, for each of that effect's levels, one of these that it meets, or -1.
    """
    for r in range(len(codes)):
        if sets <= 1:
            break
        seen, own = at(met, at(through, 0)[r]), at(codes, 0)[r]
        other, seen[0] = seen[0], own
        if other >= 0 and at(parents, 0)[other] != at(parents, 0)[own]:
            a, b = _root(parents, other), _root(parents, own)
            parents[max(a, b)], sets = min(a, b), sets - (a != b)
    return sets


@kernel
def flatten(parents: Codes) -> None:
    """Point each level at its root. A parent never comes after its child."""
    for level in range(len(parents)):
        parents[level] = parents[parents[level]]


@helper
def _add_path(parents: Codes, potentials: Table, level: int, sign: float, out: Table) -> int:
    while parents[level] != level:
        for j in range(len(out)):
            out[j] += sign * potentials[level, j]
        level = parents[level]
    return level


@kernel
def add_cycles(
    codes: Codes,
    firsts: Whole,
    earlier: Codes,
    parents: Codes,
    sizes: Codes,
    potentials: Table,
    products: Table,
) -> None:
    """What cycles through the two largest effects say of the others' levels.

    If effects add up to zero in every row, then along a spanning forest each level of the second
    is its parent plus a combination of the small effects: its potential. A link that closes a cycle
    constrains those, and adds the constraint's cross-products. `earlier` has the codes of each
    leading level's first link, and `firsts` each small effect's first column.
    """
    gap, nonzero = np.empty(len(products)), np.empty(len(products), np.int64)
    for link in range(codes.shape[1]):
        level = codes[0, link]
        if earlier[0, level] < 0:
            for effect in range(len(codes)):
                earlier[effect, level] = codes[effect, link]
            continue
        for j in range(len(gap)):
            gap[j] = 0.0
        for effect in range(len(firsts)):
            gap[firsts[effect] + codes[2 + effect, link]] += 1.0
            gap[firsts[effect] + earlier[2 + effect, level]] -= 1.0
        a = b = codes[1, link]
        if earlier[1, level] != a:
            a = _add_path(parents, potentials, a, 1.0, gap)
            b = _add_path(parents, potentials, earlier[1, level], -1.0, gap)
        if a != b:  # now root a - root b + gap = 0
            sign = -1.0 if sizes[a] < sizes[b] else 1.0
            child, parent = (a, b) if sizes[a] < sizes[b] else (b, a)
            parents[child], sizes[parent] = parent, sizes[a] + sizes[b]
            for j in range(len(gap)):
                potentials[child, j] = sign * gap[j]
            continue
        count = 0
        for j in range(len(gap)):
            nonzero[count] = j
            count += gap[j] != 0.0
        for i in range(count):
            for j in range(count):
                products[nonzero[i], nonzero[j]] += gap[nonzero[i]] * gap[nonzero[j]]


@kernel
def peel(codes: Codes, firsts: Whole, peelable: Whole, counts: Whole) -> tuple[Whole, Whole]:
    """Drop each link that is alone in a level, until none is; which links, and by which levels.

    The effects' levels are numbered in one run, each effect's from its entry of `firsts`.
    """
    links, queue = np.zeros(len(counts), np.int64), np.empty(len(counts), np.int64)
    dropped, waiting, done = np.empty(len(counts), np.int64), 0, 0
    for effect in peelable:
        for link in range(codes.shape[1]):
            links[firsts[effect] + codes[effect, link]] ^= link  # the last one left stays
        for level in range(firsts[effect], firsts[effect + 1]):
            if counts[level] == 1:
                queue[waiting], waiting = level, waiting + 1
    position = 0
    while position < waiting:
        level, position = queue[position], position + 1
        if counts[level] == 1:
            link = links[level]
            dropped[done], queue[done], done = link, level, done + 1
            for effect in range(len(codes)):
                counts[firsts[effect] + codes[effect, link]] -= 1
            for effect in peelable:
                other = firsts[effect] + codes[effect, link]
                links[other] ^= link
                if counts[other] == 1:
                    queue[waiting], waiting = other, waiting + 1
    return dropped[:done], queue[:done]


@kernel
def isolate_rows(sums: Table, later: Whole) -> None:
    """From the paired sums of the levels that were peeled, in order, to their last rows.

    `later` has, for each effect, the position of the level in which each row also lies.
    """
    width = sums.shape[2]
    for row in range(len(sums)):
        for effect in range(len(later)):
            if later[effect, row] > row:
                for c in range(0, width, QUAD):
                    value = scaled_pair(load_pair(at(sums, 2 * width * row + c), width), -1.0, 0.0)
                    add_pair(at(sums, 2 * width * later[effect, row] + c), width, value)
