"""A mixed model's deviance and its gradient, with the coefficients and the noise profiled out.

A level's effects have the covariance σ² Λ Λ', for its grouping's *root* Λ. So the rows have σ² V,
V = I + Z Λ Λ' Z'. With C the orthonormal predictors and residual, all follows from M = C' V⁻¹ C:

    deviance = log |V| + ν log r² (+ log |M of the predictors| for REML) + a constant,

where r² is M's last pivot. In a leading level's basis Q, V⁻¹ is (I + R Λ Λ' R')⁻¹ with R = Q'Z, and
outside Q it is I. So that grouping only adds positive parts, however large its variance.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramian.estimators.mixed.blocks import Bands, band_times, shifted
from gramian.estimators.mixed.crossing import Crossing
from gramian.gram.grouped import Grouped
from gramian.linalg.matrices import Floats

Roots = Sequence[Floats]

_STIFF = 1e3
"""From this ratio of variances on, a solution by the inverse needs refining."""


def whiten(matrices: Floats, sides: Floats) -> tuple[Floats, Floats]:
    """L⁻¹ sides and L's diagonal, for each level's I + A A' = L L'. Levels are the last axis."""
    squares, size = np.einsum("iul,jul->ijl", matrices, matrices), len(matrices)
    out, pivots = np.empty_like(sides), np.empty((size, sides.shape[2]))
    for a in range(size):
        np.sqrt(squares[a, a] + 1.0, out=pivots[a])
        row = squares[a, a + 1 :]
        row /= pivots[a]
        squares[a + 1 :, a + 1 :] -= row[:, None] * row
        earlier = np.einsum("il,ikl->kl", squares[:a, a], out[:a]) if a else None
        own = sides[a] if earlier is None else np.subtract(sides[a], earlier, out=earlier)
        np.divide(own, pivots[a], out=out[a])
    return out, pivots


class Rest(NamedTuple):
    """The other groupings, solved for."""

    values: Floats
    """The crossing's, whitened."""
    covariance: Floats
    """Of their effects given the coefficients, over σ². The next evaluation overwrites it."""
    effects: Floats
    """Those that each of the columns would have as a response."""
    spherical: Floats
    """The same, before the roots are applied."""
    pulls: Floats
    """Z' V⁻¹ C."""
    traces: Bands
    """Half the gradient of their part of log |V|."""


class Point(NamedTuple):
    deviance: float
    gradients: list[Floats]
    """With respect to each root."""
    factor: Floats
    """M's lower Cholesky factor."""
    log_volume: float
    """log |V|."""
    roots: Floats
    """The leading R, whitened."""
    residuals: Floats
    """The leading Q'C, less the other groupings' effects, whitened."""
    rest: Rest | None


class Likelihood:
    def __init__(
        self, grouped: Grouped, crossing: Crossing | None, columns: Floats, restricted: bool
    ) -> None:
        self.grouped, self.crossing, self.columns = grouped, crossing, columns
        self.restricted = restricted
        self.leading = leading = grouped.leading(columns)
        count, (terms, _, levels) = columns.shape[1], leading.roots.shape
        self.divisor = grouped.gram.nobs - restricted * (count - 1)
        self._powers = np.append(np.full(count - 1, float(restricted)), self.divisor)
        sides = [leading.roots, leading.products]
        if crossing:
            sides.append(np.broadcast_to(np.eye(terms)[:, :, None], (terms, terms, levels)))
            self._cross = crossing.products_within(columns, leading.products)
            self._room = np.empty((3, crossing.blocks.entries))
        self._sides = np.ascontiguousarray(np.concatenate(sides, axis=1))

    @property
    def cost(self) -> float:
        """Of an evaluation, roughly in nanoseconds."""
        stacks = self.crossing.blocks.stacks if self.crossing else []
        return 10 * self._sides.size + sum(
            s.blocks * s.size**2 * (20 + s.size / 40) for s in stacks
        )

    def _rest(
        self, roots: Roots, whitener: Floats, own: Floats, products: Floats
    ) -> tuple[Rest, float]:
        """Takes their part off `products`, and their effects off `own`. Also their log |V|."""
        crossing = self.crossing
        assert crossing is not None
        blocks, (square, half, inverse) = crossing.blocks, self._room
        values = np.einsum("abe,be->ae", whitener.take(crossing.levels, axis=2), crossing.values)
        square[:], matrices = crossing.within, crossing.matrices(values)
        crossing.add_products(values, square)
        cross = self._cross + sum(m.T @ each.T for m, each in zip(matrices, own, strict=True))
        bands, turned = crossing.bands(roots), crossing.bands([root.T for root in roots])
        blocks.banded(turned, blocks.banded(turned, square, 2, half), 1, inverse)
        inverse[blocks.diagonal] += 1.0
        is_stiff = inverse[blocks.diagonal].max() > _STIFF
        log_volume = blocks.invert(inverse, half, self.grouped.threads)
        spherical, pulls = np.zeros_like(cross), cross
        for _ in range(1 + 2 * is_stiff):
            spherical += blocks.times(inverse, band_times(turned, pulls) - spherical)
            effects = band_times(bands, spherical)
            pulls = cross - blocks.times(square, effects)
        # In this form, an error in the effects enters only by its square.
        products += spherical.T @ spherical - cross.T @ effects - effects.T @ pulls
        for matrix, each in zip(matrices, own, strict=True):
            each -= (matrix @ effects).T
        blocks.banded(bands, inverse, 2, half)
        traces = {offset: blocks.row_dots(square, half, offset) for offset in bands}
        covariance = blocks.banded(bands, half, 1, inverse)
        return Rest(values, covariance, effects, spherical, pulls, traces), log_volume

    def _gradients_of(self, rest: Rest, dual: Floats) -> list[Floats]:
        assert self.crossing is not None
        pulls, spherical, bands = rest.pulls @ dual.T, rest.spherical @ dual.T, {}
        for offset, trace in rest.traces.items():
            own, theirs = shifted(offset, len(trace))
            bands[offset] = trace.copy()
            bands[offset][own] -= np.vecdot(pulls[own], spherical[theirs])
        numbers = range(len(self.grouped.others))
        return [2 * self.crossing.by_level(bands, number).sum(axis=2) for number in numbers]

    def at(self, roots: Roots) -> Point:
        """Raises `LinAlgError` where rounding leaves a matrix that is not positive."""
        from scipy.linalg import lapack

        lead, count = self.grouped.lead, len(self._powers)
        size, rest = len(root := roots[lead]), None
        sides, pivots = whiten(np.einsum("tu,itl->iul", root, self.leading.roots), self._sides)
        terms, own = sides[:, :size], sides[:, size : size + count]
        products = self.leading.within[0] + sum(each @ each.T for each in own)
        log_volume = 2 * float(np.log(pivots, out=pivots).sum())
        if self.crossing:
            others = [roots[number] for number in self.grouped.others]
            rest, further = self._rest(others, sides[:, size + count :], own, products)
            log_volume += further
        factor = np.linalg.cholesky(products)
        deviance = log_volume + 2 * float(self._powers @ np.log(factor.diagonal()))
        # The deviance's gradient in M is dual' dual.
        dual = (np.sqrt(self._powers)[:, None] * lapack.dtrtri(factor, True)[0])[self._powers > 0]
        pulls = np.einsum("itl,ikl->tkl", terms, dual @ own).reshape(size, -1)
        slope, gradients = sum(each @ each.T for each in terms) - pulls @ pulls.T, []
        if self.crossing and rest:
            shared = self.crossing.quadratic(rest.values, rest.covariance)
            slope -= np.einsum("itl,iul->tu", terms, np.einsum("ijl,jul->iul", shared, terms))
            gradients = self._gradients_of(rest, dual)
        gradients.insert(lead, 2 * slope @ root)
        return Point(deviance, gradients, factor, log_volume, terms, own, rest)
