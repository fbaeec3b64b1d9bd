"""A mixed model, from its Gram to its maximum, and what follows from that."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from gramian.errors import GramianError, counted
from gramian.estimators.correlated import Noise
from gramian.estimators.mixed.crossing import Crossing
from gramian.estimators.mixed.likelihood import Likelihood, Roots
from gramian.estimators.mixed.search import blocks_of, search
from gramian.gram.generalized import generalized_moments, orthonormal_columns
from gramian.gram.gram import Gram
from gramian.gram.grouped import Grouped
from gramian.gram.solutions.solution import PERFECT_FIT, solve
from gramian.linalg.cross_products import factor_of
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats, plus, product, times, transposed, widened
from gramian.threads import Threads

_SAMPLE = 4096
_CANCELLATION = 1e-3
"""A pivot's root under this share of its column's norm has lost six digits."""


@contextmanager
def solving() -> Iterator[None]:
    import scipy.linalg  # noqa: F401  (its BLAS must be limited too)

    with one_thread(), np.errstate(all="ignore"):
        yield


def _require_replication(gram: Gram) -> None:
    pairs = zip(gram.formula.groupings, gram.links().levels, strict=True)
    levels = {effect.key_texts: count for effect, count in pairs}
    for block in gram.formula.random:
        if (count := levels[block.key_texts]) == 1:
            raise GramianError(
                f"{block.group} has only one level in the rows used, so nothing shows how its "
                "levels vary. Take it out of the formula."
            )
        if count == gram.nobs and block.intercept:
            raise GramianError(
                f"{block.group} has a level for each of the {count:,} rows, so its effects cannot "
                "be told from the noise. Is it an ID of single rows? Group by what rows share."
            )
        if count * block.terms >= gram.nobs:
            raise GramianError(
                f"The {count:,} levels of {block.group} have {counted(block.terms, 'random term')} "
                f"each, but there are only {gram.nobs:,} rows, so those cannot be told from the "
                "noise. Take out a random slope."
            )


def _noise_within(likelihood: Likelihood) -> float:
    """The variance that is left if the leading grouping's effects are fixed ones."""
    grouped, leading = likelihood.grouped, likelihood.leading
    factor = factor_of(leading.within, 10 * PERFECT_FIT)
    spare = grouped.gram.nobs - leading.rank - np.count_nonzero(factor.kept[:-1])
    if spare <= 0:
        return 0.5 / grouped.gram.nobs
    if not factor.kept[-1]:
        raise GramianError(
            f"Within the levels of {grouped.groupings[grouped.lead].effect.group} the model fits "
            "every row exactly, so there is no noise. If the response does not vary within a "
            "level, keep one row of each and use fit."
        )
    return float(factor.pivots[-1] / spare)


def _start(likelihood: Likelihood) -> Roots:
    """Each term by moments: its product c with the residual in a level has E c² = σ² n + τ² n²."""
    grouped, noise, roots = likelihood.grouped, _noise_within(likelihood), []
    for number, grouping in enumerate(grouped.groupings):
        rows = np.concatenate([grouping.rows, likelihood.columns[:, -1:]], axis=1)
        products = grouped.products(number, rows, max(grouped.levels[number] // _SAMPLE, 1))
        sizes, pulls = np.abs(products[:, :-1].diagonal().T), products[:, -1]
        excess = np.divide(pulls**2 / noise - sizes, sizes, np.zeros_like(sizes), where=sizes > 0)
        ratios = np.maximum(excess.mean(axis=1), 0.3) * grouped.levels[number] / grouped.gram.nobs
        roots.append(np.diag(np.sqrt(ratios)))
    return roots


class Maximum:
    """Variances are relative to the noise's, and in the Gram's scaled units."""

    def __init__(self, gram: Gram, restricted: bool, threads: Threads) -> None:
        fixed = gram.reduced_to(gram.formula.fixed)
        self.plain = solve(fixed, None, True, threads)
        _require_replication(gram)
        self._columns = orthonormal_columns(self.plain)
        columns = product(self._columns, gram.functions_of(fixed))
        self.grouped, self._back = Grouped(gram, threads), widened(np.eye(columns.shape[1]))
        with solving():
            crossing = Crossing(self.grouped) if self.grouped.others else None
            self.likelihood = Likelihood(self.grouped, crossing, columns, restricted)
            self._rebase(start := _start(self.likelihood))
            self._optimum = search(self.likelihood, start)
            self.roots = self._optimum.axes.snapped()

    def _rebase(self, roots: Roots) -> None:
        """If the groups dwarf the noise, take columns that are nearly orthonormal under V⁻¹."""
        own, leading = self.likelihood, self.likelihood.leading
        share = self.grouped.levels[lead := self.grouped.lead] / self.grouped.gram.nobs
        if (between := share / (share + np.square(roots[lead]).max())) < _CANCELLATION**2:
            factor = factor_of(
                plus(leading.within, widened(between * np.eye(len(self._back[0])))), 0.0
            )
            self._back = np.ascontiguousarray(factor.lower)
            columns = product(transposed(factor.inverse), own.columns)
            self.likelihood = Likelihood(self.grouped, own.crossing, columns, own.restricted)

    @property
    def noise(self) -> Noise:
        probe = self._optimum.probe
        root = product(self._back, widened(probe.factor))
        moments = generalized_moments(self.plain, self._columns, root)
        return Noise(moments, probe.log_volume)

    @cached_property
    def is_noiseless(self) -> bool:
        with solving():
            return self._optimum.axes.is_noiseless(self._optimum.probe.deviance)

    @property
    def singular(self) -> bool:
        return self._optimum.axes.is_singular or self.is_noiseless

    @property
    def response_unit(self) -> float:
        """The scaled response is this times the last column, plus some of the others."""
        return math.sqrt(self.plain.sse) * float(self._back[0, -1, -1])

    @property
    def raw_roots(self) -> dict[str, Floats]:
        """Each block's root for its terms as they were written, by its label."""
        groupings = self.grouped.groupings
        blocks = (block for grouping in groupings for block in grouping.blocks)
        return {
            block.label: times(groupings[number].coding.to_raw, self.roots[number])[own, own]
            for block, (number, own) in zip(blocks, blocks_of(self.likelihood), strict=True)
        }

    @cached_property
    def _curvature(self) -> tuple[Floats, Floats, Floats]:
        """The Hessian's eigenvalues and vectors, and the derivatives of M's factor."""
        with solving():
            hessian, factors = self._optimum.derivatives or self._optimum.axes.derivatives()
            return *np.linalg.eigh(hessian), factors

    @property
    def is_flat(self) -> bool:
        """Whether some change of the variances leaves the likelihood as it is."""
        return not self.singular and bool(self._curvature[0][0] < 1e-6)

    @property
    def variation(self) -> Floats:
        """As `Estimate.variation`. The estimates of the roots have the covariance 2 H⁻¹."""
        values, vectors, factors = self._curvature
        root = vectors[:, values > 1e-6] * np.sqrt(2 / values[values > 1e-6])
        with solving():
            changes = np.linalg.solve(self._optimum.probe.factor, np.tensordot(root.T, factors, 1))
        identity, own = np.eye(changes.shape[1] - 1), changes[:, :-1, :-1]
        by_roots = 2 * changes[:, -1:, -1:] * identity - own - own.swapaxes(1, 2)
        return np.concatenate([by_roots, [math.sqrt(2 / self.likelihood.divisor) * identity]])
