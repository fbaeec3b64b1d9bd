"""An effect's terms: the level and the slopes, made orthogonal within each level."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gramian.formula.parts import Effect
from gramian.gram.absorbed.level_sums import variables_of
from gramian.gram.sums import Sums
from gramian.kernels.absorbed.level_sums import evaluate_term, orthogonalize
from gramian.kernels.absorbed.tables import over_norms, paired_products
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN, ROUNDING
from gramian.kernels.rowwise.maps import GRAM_ROUNDING
from gramian.linalg.matrices import Floats
from gramian.linalg.tall import tall
from gramian.rows.keys import Codes
from gramian.threads import Threads


class SlopeBases(NamedTuple):
    """How a row's values give its level's terms."""

    bases: Floats
    """Shaped (levels, terms, 2, 1 + slopes): each term from 1 and the shifted variables."""
    frame: Floats
    """Each variable's origin, in two parts, and its scale."""

    def evaluate(self, term: int, codes: Codes, values: Floats) -> Floats:
        """A term in double-double, from the variables' values, shaped (slopes, 2, rows)."""
        out = np.empty((2, len(codes)))
        evaluate_term(self.bases, term, codes, np.ascontiguousarray(values), self.frame, out)
        return out


class EffectTerms(NamedTuple):
    """Its tables have a row for each term of each level."""

    effect: Effect
    sums: Floats
    """Paired: each term's products with the functions."""
    norms: Floats
    """Each term's sum of squares in two parts; 0 where a level's rows do not determine it."""
    slopes: SlopeBases | None
    rounding: float = GRAM_ROUNDING
    """What the rounding of the slopes' variables may be of a typical term's norm."""

    @property
    def levels(self) -> int:
        return len(self.norms) // self.effect.terms

    def explained(self) -> Floats:
        """The products of the terms' fits to the functions: a paired table's upper triangle."""
        sums = np.ascontiguousarray(self.sums)
        return np.asarray(paired_products(over_norms(sums, self.norms), sums))

    @property
    def determined(self) -> np.ndarray:
        """Shaped (levels, terms)."""
        return np.asarray(self.norms[:, 0] > 0).reshape(self.levels, -1)


def terms_of(effect: Effect, table: Floats, total: Sums, threads: Threads) -> EffectTerms:
    if not effect.slopes:
        norms = tall((len(table), 2), zeros=False)
        norms[:, 0], norms[:, 1] = table[:, 0, :, 0].T
        return EffectTerms(effect, table[:, 0], norms, None)
    variables = variables_of(total.layout, effect)
    frame = total.frame[:, variables].copy()
    frame[EXPONENT] = np.exp2(-frame[EXPONENT])
    origins = frame[:EXPONENT] * frame[EXPONENT]
    first = np.zeros((len(variables), 2, len(variables)))
    first[:, 0] = np.eye(len(variables))
    if not effect.intercept:  # with no level to take it up, a slope keeps its origin
        first[:, :, 0] = origins.T
    rounding = frame[ROUNDING] * (variables > 0)
    # A change of frame leaves rounding in proportion to a variable's spread in all the rows.
    squares, weight = (
        total.moments[0, variables, variables] * (variables > 0),
        total.moments[0, 0, 0],
    )
    shared = rounding * np.abs(origins[ORIGIN]) + GRAM_ROUNDING * np.sqrt(squares / weight)
    noise = np.stack([GRAM_ROUNDING + rounding, shared])
    first, shape = first[-effect.terms :], (len(table), effect.terms, 2)
    bases, sums = (np.empty((*shape, size)) for size in (len(variables), table.shape[3]))
    norms = np.zeros(shape)

    def some(own: slice) -> None:
        orthogonalize(table[own], variables, noise, first, bases[own], norms[own], sums[own])

    threads.each(some, (slice(start, start + 2**15) for start in range(0, len(table), 2**15)))
    slopes = SlopeBases(bases, frame[:ROUNDING, 1:].copy())
    lengths = np.sqrt(norms[:, int(effect.intercept) :, 0].sum(axis=0) / weight)
    share = float(np.max(shared[1:] / np.where(lengths > 0, lengths, np.inf) + noise[0, 1:]))
    sums = sums.reshape(-1, *table.shape[2:])
    return EffectTerms(effect, sums, norms.reshape(-1, 2), slopes, share)
