"""Linear functions of a fit, in a form that can still be subtracted."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.formula.layout import Indices
from gramian.gram.projection.predictor import Predictor
from gramian.inference.estimate import Estimate
from gramian.inference.sandwich import net_variances
from gramian.inference.satterthwaite import degrees_along
from gramian.io.chunk import Mask
from gramian.linalg.matrices import Floats, plus, product, squares_of, times, transposed
from gramian.pickles import portable

MOST_ROWS = 10_000
_MOST_ENTRIES = 30_000_000


def require_room(count: int, functions: int, things: str, advice: str) -> None:
    if count > (most := min(MOST_ROWS, _MOST_ENTRIES // functions)):
        raise GramianError(
            f"That would be {count:,} {things} or more, past the limit of {most:,}. {advice}"
        )


@portable
class Loadings(NamedTuple):
    """Each array has a row for each function."""

    values: Floats
    """Double-double."""
    nulls: Floats
    """A function is determined if these are all under 1."""
    roots: tuple[Floats, ...]
    """On the whitened effects, and then on each of a sandwich's roots."""
    noise: float
    shared: float = 0.0
    """The variance, over the noise's, of a part that all the functions have in common."""
    variation: Floats | None = None
    """The estimate's."""

    def degrees(self, usual: Floats | float) -> Floats | float:
        if self.variation is None:
            return usual
        return np.where(self.undetermined, np.nan, degrees_along(self.variation, self.roots[0]))

    @property
    def undetermined(self) -> Mask:
        return np.asarray((np.abs(self.nulls) > 1).any(axis=1))

    @property
    def estimate(self) -> Floats:
        return np.where(self.undetermined, np.nan, self.values[0])

    @property
    def std_error(self) -> Floats:
        sizes = np.abs(self.roots[0]).max(axis=1, initial=0)  # a slope may be too large to square
        squares = [squares_of(root / np.where(sizes, sizes, 1)[:, None]) for root in self.roots]
        own = sizes * np.sqrt(net_variances(*squares) if squares[1:] else squares[0])
        errors = self.noise * np.hypot(own, math.sqrt(self.shared))
        return np.where(self.undetermined, np.nan, errors)

    def correlations(self) -> Floats:
        roots = [root / np.abs(self.roots[0]).max() for root in self.roots]
        products = [times(root, root.T) for root in (roots[1:3] or roots)]
        covariance = products[0] - sum(products[1:])
        return np.asarray(covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2)))

    def over(self, divisors: Floats) -> Loadings:
        roots = tuple(root / divisors[:, None] for root in self.roots)
        return self._replace(values=self.values / divisors, roots=roots)

    def differences(self, first: Indices, second: Indices) -> Loadings:
        a, b = self.nulls[first], self.nulls[second]
        return Loadings(
            plus(self.values[:, first], -self.values[:, second]),
            (a - b) / (1 + 1e-13 * (np.abs(a) + np.abs(b))),
            tuple(root[first] - root[second] for root in self.roots),
            self.noise,
            variation=self.variation,
        )


class Loader:
    """Turns totals of a fit's functions into `Loadings`. Absorbed effects stay at their mean."""

    predictor: Predictor

    def __init__(self, estimate: Estimate) -> None:
        self.estimate, (self.predictor, self._whitener) = estimate, estimate.classical_predictor()

    def levels(self, totals: Floats) -> Loadings:
        """For means. The effects' mean has the variance of the response's, if that is known."""
        gram, found = self.estimate.gram, self._loadings(totals, totals)
        if gram.within is None:
            return found
        known = self.estimate.sandwich is None and gram.formula.absorbs_constant
        return found._replace(shared=1 / gram.within.before.weight if known else math.nan)

    def changes(self, totals: Floats) -> Loadings:
        """For slopes. Whether one is determined must not depend on its unit."""
        exponents = np.frexp(np.abs(totals[0]).max(axis=1, keepdims=True))[1]
        return self._loadings(totals, np.ldexp(totals, -exponents))

    def _loadings(self, totals: Floats, scaled: Floats) -> Loadings:
        estimate, nulls = self.estimate, self.predictor.nulls
        roots = [product(totals, transposed(self._whitener))[0]]
        if (sandwich := estimate.sandwich) is not None:
            roots += [
                times(roots[0], m) for m in (sandwich.root, sandwich.overlap, sandwich.unknown)
            ]
        return Loadings(
            product(totals, transposed(self.predictor.mean))[:, :, 0],
            roots[0][:, :0] if nulls is None else product(scaled, transposed(nulls))[0],
            tuple(roots),
            estimate.raw(math.sqrt(estimate.variance), 1),
            variation=estimate.variation,
        )
