import pickle
from fractions import Fraction

import numpy as np
import pytest
from exact import Exact
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gramian as gr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 3)) * [1, 3, 0.5] + [2, -1, 0]
Y = X @ [1, -2, 3] + 4 + RNG.normal(size=50)
A = np.column_stack([np.ones(50), X])
THETAS = RNG.normal(size=(5, 4)) * 0.1 + [4, 1, -2, 3]


@pytest.mark.parametrize("weights", [np.ones(50), RNG.uniform(1, 30, 50)])
def test_the_definitions(weights):
    objective, errors = gr.objective(X, Y, weights=weights), THETAS @ A.T - Y
    assert objective.names == ("Intercept", "x1", "x2", "x3")
    assert_allclose(objective.cost(THETAS), errors**2 @ weights / 100, rtol=1e-12)
    assert_allclose(objective.gradient(THETAS), errors * weights @ A / 50, rtol=1e-11)
    assert_allclose(objective.hessian, A.T * weights @ A / 50, rtol=1e-13)
    assert_allclose(objective.hypothesis(THETAS, X), THETAS @ A.T, rtol=1e-12)
    densities = stats.norm.pdf(errors, 0, np.sqrt(9 / weights))
    assert_allclose(objective.density(THETAS, 9, X, Y, weights=weights), densities, rtol=1e-11)
    assert_allclose(objective.loglik(THETAS, 9), np.log(densities).sum(1), rtol=1e-12)
    assert_allclose(objective.likelihood(THETAS, 9), densities.prod(1), rtol=1e-10)


def test_a_vector_a_column_and_a_stack():
    objective, theta = pickle.loads(pickle.dumps(gr.objective(gr.summarize(X, Y)))), THETAS[0]
    assert objective.cost(theta) == objective(theta[:, None]) == objective.cost(theta[None])[0]
    assert objective.gradient(theta[:, None]).shape == (4, 1)
    assert objective.hypothesis(list(theta), X).shape == (50,)
    assert isinstance(objective.likelihood(theta, 1), float)
    assert objective.cost([1e300] * 4) == np.inf


def test_formulas_with_factors_offsets_and_missing_values():
    group = np.arange(50) % 2
    table = {
        "x": np.append(np.nan, X[1:, 0]),
        "g": np.array(["a", "b"])[group],
        "z": X[:, 1],
        "y": Y,
    }
    objective, theta = gr.objective("y ~ x * g + offset(z)", table), THETAS[0]
    means = np.column_stack([A[:, 0], table["x"], group, table["x"] * group]) @ theta + table["z"]
    assert_allclose(objective.hypothesis(theta, table), means, rtol=1e-12)
    assert_allclose(objective.density(theta, 50, table), stats.norm.pdf(Y, means, 50**0.5))
    assert_allclose(objective.cost(theta), np.nanmean((Y - means) ** 2) / 2, rtol=1e-12)


def test_digits_survive_at_the_minimum_on_timestamps():
    time = 1_750_000_000 + np.arange(50)
    y = 3.0 * np.arange(50) + 1e-6 * Y
    theta, objective = Exact([time], y).coef, gr.objective(time, y)
    pairs = zip(time.tolist(), y, strict=True)
    errors = np.array([Fraction(theta[0]) + Fraction(theta[1]) * t - Fraction(v) for t, v in pairs])
    assert_allclose(objective.cost(theta), float(errors @ errors / 100), rtol=1e-11)
    gradient = [float(errors.sum() / 50), float(errors @ time.astype(object) / 50)]
    assert_allclose(objective.gradient(theta), gradient, rtol=1e-11)


def test_an_underflowing_likelihood_points_to_loglik():
    objective = gr.objective(np.tile(X, (20, 1)), np.tile(Y, 20))
    with pytest.warns(gr.GramianWarning, match="underflows a double. Use loglik"):
        assert objective.likelihood(THETAS[0], 1) == 0


def test_convexity():
    shape, values = gr.objective(X, Y).convexity(), np.linalg.eigvalsh(A.T @ A / 50)
    assert (shape.unique, shape.flat_directions) == (True, ())
    assert_allclose([shape.smallest, shape.largest, 2 / shape.max_rate], values[[0, -1, -1]])
    # For [1, t] the eigenvalues multiply to var(t), and the small one is far below rounding.
    shape = gr.objective(1_750_000_000 + np.arange(50), Y).convexity()
    assert_allclose(shape.smallest * shape.largest, np.arange(50).var(), rtol=1e-10)


def test_flat_directions_are_named():
    objective = gr.objective(
        "y ~ a + b + c", {"a": X[:, 0], "b": X[:, 1], "c": 5 - 2 * X[:, 0], "y": Y}
    )
    shape = objective.convexity()
    assert (shape.unique, shape.smallest) == (False, 0)
    assert shape.flat_directions == (pytest.approx({"Intercept": -5, "a": 2, "c": 1}),)
    assert_allclose(objective.cost(np.add(THETAS, [-5, 2, 0, 1])), objective.cost(THETAS))


@pytest.mark.parametrize("method", ["BFGS", "Newton-CG", "trust-exact"])
def test_scipy_finds_the_least_squares_answer(method):
    objective = gr.objective(X, Y)
    second = {} if method == "BFGS" else {"hess": objective.hessian}
    found = optimize.minimize(
        objective, np.zeros(4), jac=objective.gradient, method=method, **second
    )
    assert_allclose(found.x, Exact(X, Y).coef, rtol=1e-4)


def test_bad_input():
    objective = gr.objective(X, Y)
    with pytest.raises(gr.GramianError, match=r"4 entries \(Intercept, x1, x2, x3\).*\(3,\)"):
        objective.cost([1, 2, 3])
    with pytest.raises(gr.GramianError, match="theta must be finite"):
        objective.gradient([1, 2, 3, np.nan])
    with pytest.raises(gr.GramianError, match="sigma2 must be a finite number above 0"):
        objective.loglik(THETAS, 0)
