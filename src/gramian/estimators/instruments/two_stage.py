"""Two-stage least squares as an `Estimate`, from one Gram of regressors and instruments.

The regressors and the response are written in an orthonormal basis of the instruments, which
include the controls. Least squares on those coordinates gives the coefficients.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError, counted, listed
from gramian.estimators.ols import LeastSquares
from gramian.formula.algebra import term_identity
from gramian.formula.nodes import column
from gramian.formula.terms import Term, term_label
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import (
    EXACT_FROM_INFLATION,
    directions,
    on_functions,
)
from gramian.gram.projection.whitening import Whitening, on_rows_of, whitening_of
from gramian.gram.solutions.solution import Solution, solve, solve_projected
from gramian.inference.sandwich import Sandwich
from gramian.linalg.matrices import Floats, product, transposed, widened
from gramian.rows.encoder import Encoder
from gramian.threads import Threads


class FirstStage(NamedTuple):
    solution: Solution
    functions: Floats
    """Its Gram's functions, in terms of those of all that was summed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TwoStage(LeastSquares):
    """Its `gram` and `solution` are those of the structural equation."""

    whole: Gram
    ordinary: Solution
    """Least squares for the structural equation."""
    reduced: Solution
    """Least squares for the response on the controls and instruments."""
    basis: Floats
    """The whitened controls and instruments, as rows that combine the functions of `whole`."""
    coordinates: Floats
    """The working columns in that basis, a row for each."""

    @property
    def summed(self) -> Gram:
        return self.whole

    @property
    def unprojected(self) -> Solution:
        return self.ordinary

    @property
    def explained(self) -> float:
        return self.ordinary.explained + self.ordinary.sse - self.sse

    def in_basis(self, solution: Solution, columns: np.ndarray | list[int]) -> Floats:
        """The coordinates of some columns of a structural solution's inverse factor."""
        return product(transposed(solution.factor.inverse[:, :, columns]), self.coordinates)

    @cached_property
    def projected(self) -> Floats:
        """The whitened regressors' projections, as rows that combine the functions of `whole`."""
        return product(self.in_basis(self.solution, self.solution.factor.kept), self.basis)

    def whitening(self, encoder: Encoder) -> Whitening:
        exact = self.exact or self.reduced.inflation > EXACT_FROM_INFLATION
        own = whitening_of(self.solution, encoder, exact)
        own = on_rows_of(self.whole, self.whole.functions_of(self.gram), own)
        own = replace(own, regressors=own.combinations[:, 1:], instruments=self.basis)
        return own.along(self.projected)

    def on(self, gram: Gram, threads: Threads) -> TwoStage:
        return two_stage(gram, self.sandwich, self.rank_tol, self.exact, threads)

    @cached_property
    def first_stages(self) -> dict[str, FirstStage]:
        """For each endogenous column that is not aliased."""
        formula, design, found = self.whole.formula, self.gram.design, {}
        endogenous = set(map(term_identity, formula.endogenous))
        terms = {
            term_label(t): t for t in self.gram.formula.terms if term_identity(t) in endogenous
        }
        shift, functions = int(formula.absorbs_constant), self.whole.functions_of(self.gram)
        for number, (name, label) in enumerate(zip(design.names, design.terms, strict=True)):
            if label in terms and self.kept[number]:
                first, *others = terms[label]
                is_input = first.is_plain and not others and name == label
                text = (first.input if is_input else column(name)).text
                gram, own = self.whole.with_column_as_response(
                    formula.regression_on((*formula.exogenous, *formula.instruments), text),
                    product(self.gram.model_columns([number + shift]), functions)[:, 0],
                    int(design.exponents[number]),
                )
                found[name] = FirstStage(solve(gram, self.rank_tol, self.exact, Threads()), own)
        return found

    def regression_on(self, terms: tuple[Term, ...]) -> Solution:
        return _regression(self.whole, terms, self.rank_tol, self.exact, Threads())

    def cautions(self) -> list[str]:
        reduced, cautions = self.reduced, LeastSquares(self.gram, None, self.ordinary).cautions()
        instruments = set(map(term_identity, self.whole.formula.instruments))
        terms = {
            term_label(t) for t in reduced.gram.formula.terms if term_identity(t) in instruments
        }
        design = reduced.gram.design
        if spare := [design.names[j] for j in reduced.aliased if design.terms[j] in terms]:
            cautions.append(
                f"Collinear instruments: the other columns explain {listed(spare)}, which adds "
                "nothing and is left out."
            )
        return cautions


def _regression(
    gram: Gram, terms: tuple[Term, ...], rank_tol: float | None, exact: bool, threads: Threads
) -> Solution:
    return solve(gram.reduced_to(gram.formula.regression_on(terms)), rank_tol, exact, threads)


def _require_identified(found: TwoStage) -> None:
    formula, reduced = found.whole.formula, found.reduced
    if reduced.rank == reduced.size and found.rank == found.ordinary.rank:
        return
    controls = found.regression_on(formula.exogenous).rank
    idle = [
        term_label(term)
        for term in formula.instruments
        if found.regression_on((*formula.exogenous, term)).rank == controls
    ]
    if idle:
        others = "absorbed effects and the controls" if formula.effects else "controls"
        raise GramianError(
            f"The {others} explain all of {listed(idle)}, which therefore cannot be an instrument. "
            "Take it out, or take out what explains it."
        )
    if found.rank < found.ordinary.rank:
        wanted, given = found.ordinary.rank - controls, reduced.rank - controls
        names = [
            listed(map(term_label, terms)) for terms in (formula.endogenous, formula.instruments)
        ]
        problem = "Too few instruments" if given < wanted else "The instruments do not suffice"
        raise GramianError(
            f"{problem}: {counted(wanted, 'endogenous column')} ({names[0]}) and "
            f"{counted(given, 'instrument')} ({names[1]}). Each such column needs an instrument of "
            "its own, which moves it in a way that the other instruments and columns do not."
        )


def two_stage(
    gram: Gram, sandwich: Sandwich | None, rank_tol: float | None, exact: bool, threads: Threads
) -> TwoStage:
    formula, structural = gram.formula, gram.reduced_to(gram.formula.structural)
    ordinary = solve(structural, rank_tol, exact, threads)
    reduced = _regression(gram, (*formula.exogenous, *formula.instruments), rank_tol, True, threads)
    basis = product(directions(reduced, reduced.factor.kept), gram.functions_of(reduced.gram))
    working = on_functions(structural, widened(np.eye(ordinary.size + 1)))
    working = product(working, gram.functions_of(structural))
    coordinates = product(product(working, gram.moments), transposed(basis))
    solution = solve_projected(ordinary, product(coordinates, transposed(coordinates)), threads)
    found = TwoStage(
        structural,
        sandwich,
        solution,
        rank_tol,
        exact,
        whole=gram,
        ordinary=ordinary,
        reduced=reduced,
        basis=basis,
        coordinates=coordinates,
    )
    _require_identified(found)
    return found
