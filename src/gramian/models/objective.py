"""The least-squares problem itself: hypothesis, cost, gradient and likelihood at any θ."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np

from gramian.errors import GramianError, listed, warn
from gramian.gram.algebra import Floats
from gramian.gram.gram import Gram, frozen
from gramian.inference.convexity import Convexity, convexity_of
from gramian.inference.posterior import log_weights
from gramian.inference.prediction import Predictions, Predictor, predictor_of
from gramian.models.centred import numbers
from gramian.models.inputs import gram_of, new_rows
from gramian.models.opening import executor_of
from gramian.models.options import Options, SourceOptions, check_options, real
from gramian.passes import Rows, Threads
from gramian.solvers.centred import rescaled
from gramian.solvers.least_squares import solve
from gramian.solvers.quadratic import Quadratic
from gramian.sources.arrays import WEIGHTS
from gramian.sources.chunk import Chunk


def coefficient_rows(name: str, value: Any, names: tuple[str, ...]) -> tuple[Floats, bool]:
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

    def __call__(self, *_: Any) -> Floats:
        return np.array(self)

    def __eq__(self, other: object) -> Any:
        """SciPy compares `hess` with the names of its difference schemes."""
        return not isinstance(other, str) and super().__eq__(other)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _apply_each(
    predictors: list[Predictor], residuals: bool, encoder: Any, chunk: Chunk
) -> Predictions:
    parts = [p.apply(encoder, p.residual if residuals else p.mean, chunk) for p in predictors]
    values = np.reshape([part.values[0] for part in parts], (len(parts), chunk.rows))
    return Predictions(values, 0, parts[0].weights if parts else None)


def _values(rows: Rows, predictors: list[Predictor], residuals: bool) -> tuple[Floats, Any]:
    """A row of means or of scaled residuals for each predictor, and the rows' weights."""
    parts = list(rows.map(partial(_apply_each, predictors, residuals, rows.encoder)))
    values = np.concatenate([np.empty((len(predictors), 0)), *(p.values for p in parts)], axis=1)
    weights = [part.weights for part in parts if part.weights is not None]
    return values, np.concatenate(weights) if weights else 1.0


@dataclass(frozen=True, eq=False, repr=False)
class Objective:
    """J(θ) = SSE / 2m, as a function that can be called.

    θ follows `names`, so the intercept is first. It may be a vector, a column, or a stack of rows,
    which gives a result for each row. Only `hypothesis` and `density` read rows.
    """

    _quadratic: Quadratic

    @property
    def gram(self) -> Gram:
        return self._quadratic.gram

    @property
    def names(self) -> tuple[str, ...]:
        return self.gram.names

    @property
    def nobs(self) -> int:
        """m: the rows used; with frequency weights, the rows that they stand for."""
        return self.gram.nobs

    def _at(self, theta: Any) -> tuple[Floats, bool]:
        thetas, stacked = coefficient_rows("theta", theta, self.names)
        return self._quadratic.dependencies(thetas), stacked

    def cost(self, theta: Any) -> Any:
        """SSE / 2m."""
        dependencies, stacked = self._at(theta)
        costs = self._quadratic.costs(dependencies)
        return costs if stacked else float(costs[0])

    __call__ = cost

    def gradient(self, theta: Any) -> Floats:
        """X'(Xθ - y) / m, in the shape of θ."""
        return self._quadratic.gradients(self._at(theta)[0]).reshape(np.shape(theta))

    @cached_property
    def hessian(self) -> Floats:
        """X'X / m, the same at every θ. It can also be called, so `hess=` takes it as it is."""
        return frozen((self.gram.xtx / self.nobs).view(Hessian))

    def loglik(self, theta: Any, sigma2: float) -> Any:
        """The log-likelihood under Gaussian noise of variance `sigma2`."""
        quadratic, (dependencies, stacked) = self._quadratic, self._at(theta)
        fraction, exponent = math.frexp(real("sigma2", sigma2, strictly=True))
        squares = quadratic.least_sse + quadratic.excess(dependencies)
        misfit = rescaled(squares / fraction, 2 * quadratic.exponent - exponent)
        spread = self.nobs * (math.log(2 * math.pi) + math.log(sigma2))
        values = (log_weights(self.gram) - spread - misfit) / 2
        return values if stacked else float(values[0])

    def likelihood(self, theta: Any, sigma2: float) -> Any:
        """The product of the rows' densities. It leaves a double's range on a few hundred rows."""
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

    def _predictors(self, theta: Any) -> tuple[list[Predictor], bool]:
        dependencies, stacked = self._at(theta)
        return [predictor_of(self.gram, d, True) for d in dependencies.transpose(2, 0, 1)], stacked

    def _open(self, new: Any, options: Any, y: Any = None, with_response: bool = False) -> Rows:
        known = self._predictors(np.zeros(len(self.names)))[0][0].known()
        return new_rows(self.gram, known, new, options, y, with_response)

    def hypothesis(self, theta: Any, new: Any, **options: Unpack[SourceOptions]) -> Floats:
        """θ'x for each row of `new`; NaN where a predictor is missing."""
        check_options(options, SourceOptions)
        predictors, stacked = self._predictors(theta)
        means = _values(self._open(new, options), predictors, False)[0]
        return means if stacked else means.reshape(-1)

    def density(
        self,
        theta: Any,
        sigma2: float,
        rows: Any,
        y: Any = None,
        *,
        weights: Any = None,
        **options: Unpack[SourceOptions],
    ) -> Floats:
        """p(y | θ, x) for each of `rows`: a source with the response, or arrays X and y.

        A row's variance is `sigma2` over its weight, by default from the column of precisions.
        """
        check_options(options, SourceOptions)
        sigma = math.sqrt(real("sigma2", sigma2, strictly=True))
        (predictors, stacked), recipe = self._predictors(theta), self.gram.recipe
        if weights is None and recipe.weights != WEIGHTS and recipe.weight_kind != "frequency":
            weights = recipe.weights
        opened = self._open(rows, {**options, "weights": weights}, y, True)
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
        return f"<Objective of {self.gram.formula.text!r}: {self.nobs:,} rows, θ = {self.names!r}>"


def objective(data: Any, source: Any = None, /, **options: Unpack[Options]) -> Objective:
    """The cost and likelihood of `(formula, source)`, `(X, y)` or `(gram)`, as functions of θ."""
    # Near the minimum the gradient is a small difference, which only exact sums keep.
    gram = gram_of(data, source, {"exact": True, **options})
    return Objective(Quadratic(solve(gram, 0.0, True, executor_of(options))))
