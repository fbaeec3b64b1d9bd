"""Among the least-squares solutions of collinear columns, the one whose slopes are smallest."""

from __future__ import annotations

import numpy as np

from gramian.gram.solutions.centred import Centred
from gramian.gram.solutions.solution import Solution
from gramian.gram.solutions.spectrum import spectrum_of
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.solvers.panels import NOISE
from gramian.linalg.cholesky import ALWAYS_OUT, factorize, rules_of
from gramian.linalg.matrices import Floats, product, rescaled, transposed
from gramian.threads import Threads


def minimum_norm(solution: Solution, threads: Threads) -> Floats:
    """The coefficients, a column for each response. The intercept does not count in the norm.

    If the kept columns have the slopes b and make the aliased ones through Z, the solutions are the
    (u, c) with u + Z c = b. The shortest has (I + Z Z') u = b and c = Z'u.
    """
    if solution.rank == solution.size:
        alone = len(solution.squares) == solution.size + 1
        return solution.estimates[:1].T if alone else solution.every_response[0]
    size, aliased = solution.size, solution.aliased
    exponents = solution.gram.design.exponents.astype(int)
    first = int(solution.gram.formula.intercept)
    kept = np.flatnonzero(solution.factor.kept[first:size]) + first
    coef = rescaled(-solution.root[:, :size, size:], exponents[size:] - exponents[:size, None])
    if len(kept):
        made = rescaled(
            -solution.root[:, :size, aliased], exponents[aliased] - exponents[:size, None]
        )
        count, through = len(kept), made[:, kept]
        system, diagonal = np.zeros((2, *(count + coef.shape[2],) * 2)), np.arange(count)
        system[:, :count, :count] = product(through, transposed(through))
        system[:, diagonal, diagonal] = add(*system[:, diagonal, diagonal], 1.0, 0.0)
        system[:, :count, count:] = coef[:, kept]
        rules = rules_of(system.shape[1])
        rules[NOISE, count:] = ALWAYS_OUT
        coef[:, kept] = -factorize(system, rules, threads).inverse[:, :count, count:]
        coef[:, aliased] = product(transposed(through), coef[:, kept])
        if first:
            coef[:, :1] = add(*coef[:, :1], *-product(made[:, :1], coef[:, aliased]))
    shortest: Floats = coef[0] + 0.0
    return shortest


def singular_values(centred: Centred) -> Floats:
    """Those of the raw, centred, weighted columns, largest first."""
    values = np.zeros(centred.size)
    squares = spectrum_of(centred, standardize=False).squares
    values[: len(squares)] = np.sqrt(np.sort(squares)[::-1])
    return values[: centred.gram.counts.rows]
