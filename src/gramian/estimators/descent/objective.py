"""The least-squares problem itself: hypothesis, cost, gradient and likelihood at any θ."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from gramian.errors import GramianError, listed, warn
from gramian.estimators.descent.convexity import Convexity, convexity_of
from gramian.estimators.inputs import gram_of, refuse_parts
from gramian.estimators.new_rows import new_rows
from gramian.estimators.slopes import numbers
from gramian.execution.open_data import executor_of
from gramian.execution.rows import Rows
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import Predictions, Predictor, predictor_of
from gramian.gram.solutions.quadratic import Quadratic
from gramian.gram.solutions.solution import solve
from gramian.io.chunk import Chunk
from gramian.io.memory.arrays import WEIGHTS
from gramian.linalg.matrices import Floats, frozen, rescaled
from gramian.options import (
    Data,
    Keywords,
    SourceKeywords,
    WeightedKeywords,
    documented,
    options_of,
    real,
)
from gramian.pickles import portable
from gramian.rows.encoder import Encoder
from gramian.threads import Threads


def coefficient_rows(name: str, value: object, names: tuple[str, ...]) -> tuple[Floats, bool]:
    """A vector, a column or a stack of rows as a stack, and whether it was one."""
    array, size = numbers(name, value), len(names)
    if array.shape in ((size,), (size, 1)) or (size == 1 and array.ndim == 0):
        return array.reshape(1, size), False
    if array.ndim != 2 or array.shape[1] != size:
        raise GramianError(
            f"{name} must have {size} entries ({listed(names)}), but has shape {array.shape}."
        )
    return array, True


class Hessian(np.ndarray):
    """A matrix that is also a constant function of θ, as SciPy's `hess=` must be."""

    def __call__(self, *_: object) -> Floats:
        return np.array(self)

    def __eq__(self, other: object) -> Any:
        """SciPy compares `hess` with the names of its difference schemes."""
        return not isinstance(other, str) and super().__eq__(other)

    def __array_wrap__(
        self, array: np.ndarray, context: object = None, return_scalar: bool = False
    ) -> Any:
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _apply_each(
    predictors: list[Predictor], residuals: bool, encoder: Encoder, chunk: Chunk
) -> Predictions:
    parts = [p.apply(encoder, p.residual if residuals else p.mean, chunk) for p in predictors]
    values = np.reshape([part.values[0] for part in parts], (len(parts), chunk.rows))
    return Predictions(values, 0, parts[0].weights if parts else None)


def _values(
    rows: Rows, predictors: list[Predictor], residuals: bool
) -> tuple[Floats, Floats | float]:
    """A row of means or of scaled residuals for each predictor, and the rows' weights."""
    parts = list(rows.map(partial(_apply_each, predictors, residuals, rows.encoder)))
    values = np.concatenate([np.empty((len(predictors), 0)), *(p.values for p in parts)], axis=1)
    weights = [part.weights for part in parts if part.weights is not None]
    return values, np.concatenate(weights) if weights else 1.0


@portable
@dataclass(frozen=True, eq=False, repr=False)
class Objective:
    """J(θ) = SSE / 2m, as a function that can be called.

    θ follows `names`, so the intercept is first. It may be a vector, a column, or a stack of rows,
    which gives a result for each row. Only `hypothesis` and `density` read rows.
    """

    gram: Gram
    """The summary of the rows."""
    _threads: int | None = None

    @cached_property
    def _quadratic(self) -> Quadratic:
        return Quadratic(solve(self.gram, 0.0, True, Threads(self._threads)))

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names."""
        return self.gram.names

    @property
    def nobs(self) -> int:
        """m: the rows used; with frequency weights, the rows that they stand for."""
        return self.gram.nobs

    def _at(self, theta: ArrayLike) -> tuple[Floats, bool]:
        thetas, stacked = coefficient_rows("theta", theta, self.names)
        return self._quadratic.dependencies(thetas), stacked

    def cost(self, theta: ArrayLike) -> Any:
        """SSE / 2m.

        Parameters
        ----------
        theta
            The coefficients: a vector, a column, or a stack of rows.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.objective("y ~ x", rows).cost([[0, 2], [1, 1]]).round(2)
        array([0.06, 4.95])
        """
        dependencies, stacked = self._at(theta)
        costs = self._quadratic.costs(dependencies)
        return costs if stacked else float(costs[0])

    __call__ = cost

    def gradient(self, theta: ArrayLike) -> Floats:
        """X'(Xθ - y) / m, in the shape of θ.

        Parameters
        ----------
        theta
            The coefficients: a vector, a column, or a stack of rows.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.objective("y ~ x", rows).gradient([0, 2]).round(2)
        array([-0.1, -0.4])
        """
        return self._quadratic.gradients(self._at(theta)[0]).reshape(np.shape(theta))

    @cached_property
    def hessian(self) -> Floats:
        """X'X / m, the same at every θ. It can also be called, so `hess=` takes it as it is."""
        return frozen((self.gram.xtx / self.nobs).view(Hessian))

    def loglik(self, theta: ArrayLike, sigma2: float) -> Any:
        """The log-likelihood under Gaussian noise.

        Parameters
        ----------
        theta
            The coefficients: a vector, a column, or a stack of rows.
        sigma2
            The noise's variance.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.objective("y ~ x", rows).loglik([[0, 2]], 1).round(2)
        array([-5.89])
        """
        quadratic, (dependencies, stacked) = self._quadratic, self._at(theta)
        fraction, exponent = math.frexp(real("sigma2", sigma2, strictly=True))
        squares = quadratic.least_sse + quadratic.excess(dependencies)
        misfit = rescaled(squares / fraction, 2 * quadratic.gram.exponent - exponent)
        spread = self.nobs * (math.log(2 * math.pi) + math.log(sigma2))
        values = (self.gram.log_weights - spread - misfit) / 2
        return values if stacked else float(values[0])

    def likelihood(self, theta: ArrayLike, sigma2: float) -> Any:
        """The product of the rows' densities. It leaves a double's range on a few hundred rows.

        Parameters
        ----------
        theta
            The coefficients: a vector, a column, or a stack of rows.
        sigma2
            The noise's variance.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.objective("y ~ x", rows).likelihood([[0, 2]], 1).round(4)
        array([0.0028])
        """
        logs = self.loglik(theta, sigma2)
        with np.errstate(over="ignore"):
            values = np.exp(logs)
        if np.any(lost := (values < sys.float_info.min) | np.isinf(values)):
            log = np.extract(lost, logs)[0]
            warn(
                f"The likelihood, exp({log:.6g}), {'underflows' if log < 0 else 'overflows'} a "
                "double. Use loglik, which has its maximum at the same place."
            )
        return values if np.ndim(logs) else float(values)

    def _predictors(self, theta: ArrayLike) -> tuple[list[Predictor], bool]:
        dependencies, stacked = self._at(theta)
        return [predictor_of(self.gram, d, True) for d in dependencies.transpose(2, 0, 1)], stacked

    @documented
    def hypothesis(self, theta: ArrayLike, new: Data, **options: Unpack[SourceKeywords]) -> Floats:
        """θ'x for each row of `new`; NaN where a predictor is missing.

        Parameters
        ----------
        theta
            The coefficients: a vector, a column, or a stack of rows.
        new
            The rows.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.objective("y ~ x", rows).hypothesis([0, 2], {"x": [7, 8]})
        array([14., 16.])
        """
        rows = new_rows(self.gram, self.gram.fitted(), new, options_of(options, SourceKeywords))
        predictors, stacked = self._predictors(theta)
        means = _values(rows, predictors, False)[0]
        return means if stacked else means.reshape(-1)

    @documented
    def density(
        self,
        theta: ArrayLike,
        sigma2: float,
        rows: Data,
        y: Data = None,
        **options: Unpack[WeightedKeywords],
    ) -> Floats:
        """p(y | θ, x) for each row.

        A row's variance is `sigma2` over its weight, by default from the column of precisions.

        Parameters
        ----------
        theta
            The coefficients: a vector, a column, or a stack of rows.
        sigma2
            The noise's variance.
        rows, y
            A source with the response, or arrays X and y.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.objective("y ~ x", rows).density([0, 2], 1, rows).round(2)
        array([0.38, 0.4 , 0.37, 0.37, 0.38, 0.35])
        """
        parsed = options_of(options, WeightedKeywords)
        sigma = math.sqrt(real("sigma2", sigma2, strictly=True))
        (predictors, stacked), recipe = self._predictors(theta), self.gram.recipe
        if (
            parsed.weights is None
            and recipe.weights != WEIGHTS
            and recipe.weight_kind != "frequency"
        ):
            parsed = replace(parsed, weights=recipe.weights)
        opened = new_rows(self.gram, self.gram.fitted(), rows, parsed, y, True)
        residuals, precisions = _values(opened, predictors, True)
        sharpness = np.sqrt(precisions) / sigma
        with np.errstate(over="ignore"):
            scores = rescaled(residuals, int(self._quadratic.exponents[-1])) * sharpness
            densities: Floats = np.exp(-scores * scores / 2) * sharpness / math.sqrt(2 * math.pi)
        return densities if stacked else densities.reshape(-1)

    def convexity(self) -> Convexity:
        """The Hessian's extreme eigenvalues, the flat directions, and the largest stable rate."""
        return convexity_of(solve(self.gram, None, True, Threads()))

    def __repr__(self) -> str:
        rows = f"{self.nobs:,.12g} rows"
        return f"<Objective of {self.gram.formula.text!r}: {rows}, θ = {self.names!r}>"


@documented
def objective(data: Data, source: Data = None, /, **options: Unpack[Keywords]) -> Objective:
    """The cost and the likelihood, as functions of θ. Sums are `exact` by default.

    Parameters
    ----------
    data, source
        A formula and a source, arrays X and y, or a Gram alone.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> cost = gr.objective("y ~ x", rows)
    >>> round(cost([0, 2]), 3)
    0.063
    """
    # Near the minimum the gradient is a small difference, which only exact sums keep.
    parsed = options_of({"exact": True, **options})
    refuse_parts(data, "objective")
    gram = gram_of(data, source, parsed)
    gram.require_rows()
    return Objective(gram, executor_of(parsed).count)
