"""Models with fewer terms, worked out from a larger model's Gram."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.ols import LeastSquares
from gramian.formula.algebra import with_terms
from gramian.formula.factors import ByLevel, Contrasts
from gramian.formula.layout import Layout
from gramian.formula.names import Names
from gramian.formula.terms import Atom, Term, relatives, term_label
from gramian.gram.projection.predictor import located
from gramian.gram.solutions.collinearity import explaining
from gramian.gram.solutions.solution import Solution, solve
from gramian.inference.hypotheses.hypothesis import Hypothesis, along
from gramian.linalg.cross_products import complement, orthogonal_to, orthonormal
from gramian.linalg.matrices import Floats, product, squares_of, times, widened
from gramian.threads import Threads

_LARGE_TERM = 100
_OUTSIDE = 1e-5
"""A unit vector lies in a space unless this much of it is left over."""


def submodel(solution: Solution, terms: Iterable[Term], rank_tol: float | None) -> Solution:
    formula = solution.gram.formula
    reduced = solution.gram.reduced_to(with_terms(formula, terms, formula.intercept))
    return solve(reduced, rank_tol, False, Threads())


def nested(small: Solution, large: Solution) -> Hypothesis | None:
    """That the sub-model is enough; None if the large model does not contain it."""
    own = set(small.gram.names)
    extra = [column for column, name in enumerate(large.gram.names) if name not in own]
    offsets = [[node.text for node in each.gram.formula.offsets] for each in (small, large)]
    if extra and len(extra) + small.size == large.rank == large.size and offsets[0] == offsets[1]:
        # The sub-model only lacks some columns, so their coefficients are what is tested.
        return along(large.effects, orthonormal(large.root[:, extra, : large.size])[0])
    basis, residual = located(small, large)
    left_over = small.sse - large.sse - float((residual * residual).sum())
    if (squares_of(basis) < 1 - _OUTSIDE**2).any() or abs(left_over) > 1e-9 * small.sse + 1e-26:
        return None
    rest = complement(basis, np.eye(large.rank))
    return Hypothesis(rest, times(rest, residual))


def beyond(basis: Floats, large: Solution) -> Hypothesis:
    """That a model with these whitened columns, in terms of the large one's, is enough."""
    return along(large.effects, complement(basis, np.eye(large.rank)))


def each_last(solution: Solution, rank_tol: float | None) -> Iterator[tuple[str, Hypothesis]]:
    """Type II: for each term, that it adds nothing to all the terms that do not hold it."""
    terms = solution.gram.formula.terms
    column_terms = np.array(solution.gram.design.terms, object)
    dependencies = explaining(solution, solution.aliased.tolist())
    entangled = set(dependencies).union(*dependencies.values())
    for number, higher in enumerate(relatives(terms)):
        label = term_label(terms[number])
        above = np.flatnonzero(np.isin(column_terms, [term_label(terms[i]) for i in higher]))
        rows = np.append(above, np.flatnonzero(column_terms == label))
        if entangled.isdisjoint(rows.tolist()):
            # The coefficients' rows of the root are orthogonal to all the other columns.
            is_large = len(rows) - len(above) > max(solution.size // 2, _LARGE_TERM)
            basis, kept, _ = orthonormal(
                solution.root[:, above if is_large else rows][:, :, solution.factor.kept]
            )
            assumed, basis = np.split(basis, [np.count_nonzero(kept[: len(above)])])
            if is_large:  # it is quicker to find what the other columns leave
                others = np.setdiff1d(np.flatnonzero(solution.factor.kept), rows)
                span = orthonormal(solution.lower[:, others][:, :, solution.factor.kept])[0]
                basis = orthogonal_to(np.vstack([span, assumed]))
        else:
            inner, outer = (
                submodel(solution, (t for i, t in enumerate(terms) if i not in out), rank_tol)
                for out in (higher | {number}, higher)
            )
            span = located(outer, solution)[0]
            basis = complement(located(inner, solution)[0], span)
            assumed = complement(span, np.eye(solution.rank)) if higher else span[:0]
        yield (
            label,
            along(solution.effects, basis)._replace(assumed=along(solution.effects, assumed)),
        )


def _sum_coded(atom: Atom, layout: Layout) -> Atom:
    if isinstance(atom, ByLevel) or not layout.is_factor(atom.slots[0][0]):
        return atom
    return Contrasts(f"C({atom.input.text}, Sum)", atom.input)


def each_averaged(estimate: LeastSquares) -> Iterator[tuple[str, Hypothesis | None]]:
    """Type III: that a term's coefficients are zero when every factor's contrasts sum to zero.

    None where the data do not determine those coefficients.
    """
    solution, terms, layout = estimate.solution, estimate.gram.formula.terms, estimate.gram.layout
    coded = [tuple(_sum_coded(atom, layout) for atom in term) for term in terms]
    other = submodel(solution, coded, estimate.rank_tol)
    # Its coefficients, as combinations of this fit's effects. This holds with instruments too.
    whitened = widened(located(other, solution)[0])
    root = other.root[:, :, other.factor.kept]
    if other.rank != solution.rank or (squares_of(whitened[0]) < 1 - _OUTSIDE**2).any():
        raise GramianError(
            "With other contrasts this formula would be another model, so it has no type III "
            "tests. Add the terms that its interactions hold, as * does."
        )
    dependencies = explaining(other, other.aliased.tolist())
    entangled, last = set(dependencies).union(*dependencies.values()), {}
    if entangled and not estimate.summed.formula.instruments:
        last = dict(each_last(solution, estimate.rank_tol))
    names = Names(other.gram.formula, other.gram.names)
    for term, own, higher in zip(terms, coded, relatives(terms), strict=True):
        rows, label = names.find(term_label(own)), term_label(term)
        if entangled.isdisjoint(rows):
            basis = product(widened(orthonormal(root[:, rows])[0]), whitened)
            yield label, along(solution.effects, orthonormal(basis)[0])
        else:
            yield label, None if higher else last.get(label)
