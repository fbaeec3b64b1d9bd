"""Conjugate gradients on the Schur complement, for all columns at once.

Its first unknowns, those of small effects, are eliminated as a dense block. If they are all, there
is nothing to iterate.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError, listed
from gramian.gram.absorbed.schur import DenseBlock, Schur
from gramian.kernels.absorbed import laplacian
from gramian.kernels.absorbed.tables import add_product, add_scaled, column_dots, products
from gramian.linalg.matrices import Floats
from gramian.linalg.tall import multiplied, tall
from gramian.rows.keys import Codes

_CRAWL = 0.1
"""A step that leaves more than this share of r'z calls for a better preconditioner."""
_REACH = 1e-24
"""The share of the first r'z under which a residual is only rounding."""
_MOST_STEPS = 10_000
_NO_STEPS = np.zeros((0, 2), np.int32)


class Edges(NamedTuple):
    pairs: Codes
    weights: Floats


class Correction(NamedTuple):
    x: Floats
    gain: Floats
    """What it takes from the columns' cross-products."""
    shortfall: Floats
    """For each column, a bound on what the exact solution would take beyond that."""


def _edges(schur: Schur, place: int, room: int) -> Edges | None:
    """The graph that movers make among the levels of another effect; None if it is too dense."""
    links, levels = schur.links, schur.terms[schur.others[place]].levels
    movers = laplacian.movers_of(links.starts, links.codes[place], links.weights, levels)

    def some(span: tuple[int, int]) -> Edges | None:
        pairs, weights = np.empty((room, 2), np.int32), np.empty(room)
        count = laplacian.find_edges(*movers, *span, pairs, weights)
        return Edges(pairs[:count], weights[:count]) if count >= 0 else None

    halves = schur.threads.each(some, pairwise((0, levels // 2, levels)))
    if halves[0] is None or halves[1] is None:
        return None
    return Edges(*(np.concatenate(pair) for pair in zip(*filter(None, halves), strict=True)))


def _factored(edges: Edges, levels: int) -> tuple[Codes, Floats, Floats]:
    degrees = np.bincount(edges.pairs.ravel(), minlength=levels)
    order = np.argsort(degrees + np.random.default_rng(0).random(levels), kind="stable")
    room, inverse = 4 * len(edges.weights) + 1, np.empty(levels)
    while True:
        steps, shares = np.empty((room, 2), np.int32), np.empty(room)
        weights = edges.weights.copy()
        count = laplacian.approximate_cholesky(edges.pairs, weights, order, steps, shares, inverse)
        if count >= 0:
            return steps[:count], shares[:count], inverse
        room *= 4


class Solver:
    def __init__(self, schur: Schur, dense: int, thinness: float) -> None:
        """`thinness` is 1 over the least eigenvalue that is allowed for."""
        self.schur, self.dense, self.thinness = schur, dense, thinness
        self.block: DenseBlock = schur.dense_block(dense)
        diagonal = schur.diagonal[dense:]
        self._inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
        self._steps, self._shares = _NO_STEPS, np.zeros(0)
        self._explicit: Edges | None = None
        # Another effect's intercepts make a Laplacian only if the leading effect has them too.
        terms = [schur.terms[effect].effect for effect in (schur.leading, *schur.others)]
        self._unfactored = [
            place
            for place, effect in enumerate(terms[1:])
            if schur.firsts[place] >= dense and effect.intercept and terms[0].intercept
        ]
        sparse = [e for place, e in enumerate(terms[1:]) if schur.firsts[place] >= dense]
        self._is_one_graph = len(sparse) == 1 and not (sparse[0].slopes or terms[0].slopes)

    def _factor_graphs(self, effort: int) -> bool:
        """Precondition by approximate Cholesky where that is affordable. Says if any is new."""
        schur, before = self.schur, len(self._unfactored)
        for place in list(self._unfactored):
            own = schur.terms[schur.others[place]]
            room = effort * (schur.links.codes.shape[1] // 8 + 8 * own.levels)
            if (edges := _edges(schur, place, room)) is None:
                continue
            steps, shares, inverse = _factored(edges, own.levels)
            first, stride = schur.firsts[place] - self.dense, own.effect.terms
            self._inverse[first : first + len(own.norms) : stride] = inverse
            self._steps = np.concatenate([self._steps, first + stride * steps])
            self._shares = np.concatenate([self._shares, shares])
            self._explicit = edges if self._is_one_graph else None
            self._unfactored.remove(place)
        return len(self._unfactored) < before

    def _multiply(self, direction: Floats, product: Floats) -> None:
        if self._explicit is None:
            sparse = range(self.dense, self.schur.size)
            product[:] = self.schur.times(direction, sparse, sparse)
        else:
            product[:] = 0.0
            laplacian.multiply_laplacian(*self._explicit, direction, product)
        add_product(product, self.block.coupling, -products(self.block.coupling, direction))

    def _iterate(
        self, residual: Floats, squares: Floats, share: float, floor: Floats
    ) -> tuple[Floats, Floats]:
        """The solution and the last r'z. It overwrites the residual."""
        (x, z, direction, product), effort = tall((4, *residual.shape)), 1
        last, stalled = np.full(len(floor), np.inf), np.zeros(len(floor), bool)
        for step in range(_MOST_STEPS):
            z[:] = residual
            laplacian.substitute(self._steps, self._shares, self._inverse, z)
            energy = column_dots(residual, z)
            live = (energy > np.maximum(share * squares / self.thinness, floor)) & ~stalled
            if not live.any():
                return x, energy
            if self._unfactored and step >= effort**2 and (energy > _CRAWL * last)[live].any():
                effort, factored = 4 * effort, self._factor_graphs(effort)
                if factored:
                    last[:] = np.inf
                    continue
            add_scaled(z, direction, live * energy / last)
            direction, z, last = z, direction, np.where(live, energy, np.inf)
            self._multiply(direction, product)
            curvature = column_dots(direction, product)
            # A flatter direction than any link allows is one in which the effects are redundant.
            stalled |= live & ~(curvature * self.thinness**2 > energy)
            length = np.divide(energy, curvature, out=np.zeros_like(energy), where=live & ~stalled)
            add_scaled(x, direction, length)
            add_scaled(residual, product, -length)
            squares = squares - length * energy
        raise unsolved(self.schur)

    def solve(self, sides: Floats, squares: Floats, share: float, floor: Floats) -> Correction:
        """Until each shortfall is under `floor`, or under `share` of what is left of `squares`."""
        (root, coupling, _), width = self.block, sides.shape[1]
        whitened = products(root, sides[: self.dense])
        gain, x, energy = products(whitened, whitened), np.zeros((0, width)), np.zeros(width)
        if self.dense < len(sides):
            inverse = 1 / np.where(self.schur.diagonal > 0, self.schur.diagonal, np.inf)
            reach = _REACH * column_dots(sides * inverse[:, None], sides)
            reduced = sides[self.dense :].copy()
            add_product(reduced, coupling, -whitened)
            residual, floor = reduced.copy(), np.maximum(floor / self.thinness, reach)
            x, energy = self._iterate(residual, squares - gain.diagonal(), share, floor)
            # With the residual's term, the error is quadratic in that of x.
            gain += products(x, reduced) + products(residual, x)
            whitened -= products(coupling, x)
        x = np.concatenate([multiplied(root, whitened), x])
        return Correction(x, gain, np.abs(energy) * self.thinness)


class UnsolvedError(GramianError):
    """The effects could not be solved for accurately."""


def unsolved(schur: Schur) -> UnsolvedError:
    names = listed(terms.effect.label for terms in schur.terms)
    causes = "their levels are linked too thinly, or the weights differ too much"
    if any(terms.slopes for terms in schur.terms):
        causes += ", or a slope's variable is nearly a constant or nearly another one"
    return UnsolvedError(
        f"The effects {names} could not be solved to 9 digits: {causes}. Absorb fewer of them, or "
        "coarser ones."
    )
