"""Keep what was left out of a model from coming back through later working columns.

The working twin of `x^2` or `x:g` is that column less multiples of earlier ones. If one of those is
aliased, but is only nearly what the kept columns make, its remainder would stay in the model.
"""

from __future__ import annotations

import numpy as np

from gramian.gram.basis import Design
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.rowwise.maps import GRAM_ROUNDING
from gramian.kernels.solvers.panels import NOISE
from gramian.linalg.cholesky import Factor, factorize
from gramian.linalg.matrices import Floats, mapped, product, quadratic, transposed, widened
from gramian.threads import Threads


def without_remainders(
    design: Design, working: Floats, rules: Floats, factor: Factor, threads: Threads
) -> Factor:
    """The factor of working columns that hold each aliased column's projection in its place."""
    size, (starts, _, _) = working.shape[1], design.back
    aliased = np.flatnonzero(~factor.kept[: len(design.names)])
    held = aliased[np.diff(starts)[aliased] > 1]
    rounding = GRAM_ROUNDING**2 * (factor.inverse[0][:, held] ** 2).T * working[0].diagonal()
    inexact = held[factor.pivots[held] > rounding.sum(axis=1)]
    if not len(inexact):
        return factor
    identity, rules = widened(np.eye(size)), rules.copy()
    # The new columns in terms of the model's, and under that in terms of the old working ones.
    both = np.concatenate([mapped(design.back, identity), identity], axis=1)
    for column in inexact:
        dependency, later = factor.inverse[:, :, column : column + 1], both[:, :, column + 1 :]
        multiples, noise = later[:, column : column + 1].copy(), rules[NOISE]
        later[:] = add(*later, *-product(product(both, dependency), multiples))
        added = np.hypot.reduce(dependency[0, :, 0] * noise) * np.abs(multiples[0, 0])
        noise[column + 1 :] += np.where(noise[column + 1 :] < 0, 0.0, added)
    change = np.ascontiguousarray(both[:, size:])
    again = factorize(quadratic(transposed(change), working), rules, threads)
    again.inverse[:] = product(change, again.inverse)
    return again
