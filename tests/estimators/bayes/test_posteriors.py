import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

import gramian as gr

X8 = np.arange(1.0, 9)
Y8 = np.array([2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4])
TABLE = {"x": X8, "y": Y8, "g": np.array(list("aabbbccc")), "w": np.arange(8) % 3 + 1}
KNOWN = gr.GaussianPrior(variance=1, noise_variance=0.25)
UNKNOWN = gr.NormalInverseGamma(mean=1, variance=0.5, shape=3, scale=2)
PRIORS = [None, "flat", KNOWN, UNKNOWN]


def test_predictions_include_the_intercepts_uncertainty():
    predictive = gr.bayes(X8[:5] + 100, Y8[:5], prior=KNOWN).distribution([103, 110])
    assert_allclose(predictive.mean(), [6.02, 19.06390244], rtol=1e-9)
    assert_allclose(predictive.std(), [0.5477225575, 1.222751795], rtol=1e-9)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e6), (1e-140, 1e10), (1e150, 1e150)])
def test_units_change_nothing_by_default(x_unit, y_unit):
    base, scaled = gr.bayes(X8, Y8), gr.bayes(X8 * x_unit, Y8 * y_unit)
    units = np.array([y_unit, y_unit / x_unit])
    assert_allclose(scaled.coef / units, base.coef, rtol=1e-10)
    assert_allclose(scaled.conf_int() / units[:, None], base.conf_int(), rtol=1e-10)
    assert_allclose(scaled.interval([9 * x_unit]) / y_unit, base.interval([9]), rtol=1e-10)


def test_a_timestamp_changes_no_prediction():
    time = 1_750_000_000_000_000_000 + np.arange(1, 9)
    assert_allclose(gr.bayes(time, Y8).interval(time), gr.bayes(X8, Y8).interval(X8), rtol=1e-12)


@pytest.mark.parametrize("weights", [np.ones(8), TABLE["w"] * 10.0])
@pytest.mark.parametrize("prior", [KNOWN, UNKNOWN, None])
def test_against_numerical_integration(prior, weights):
    posterior = gr.bayes(X8, Y8, prior=prior, weights=weights)
    centre = np.average(X8, weights=weights)
    # The grid is in the level at the mean of x, the slope, and log σ²; sinh reaches far tails.
    steps = np.linspace(-5, 5, 81)
    level, slope = 9 + 0.2 * np.sinh(steps)[:, None, None], 2 + 0.1 * np.sinh(steps)[:, None]
    log_cell = np.log(0.02 * np.outer(np.cosh(steps), np.cosh(steps)) / 64)[:, :, None]
    if prior is KNOWN:
        variance, log_prior = np.array([0.25]), stats.norm.logpdf(slope)
    else:
        variance = np.exp(np.arange(-5, 9, 0.25))
        if prior is None:
            penalty = posterior.chosen_penalty * np.cov(X8, aweights=weights, ddof=0)
            log_prior = stats.norm.logpdf(slope, 0, np.sqrt(variance / penalty))
        else:
            log_prior = stats.norm.logpdf(slope, 1, np.sqrt(0.5 * variance))
            log_prior += stats.invgamma.logpdf(variance, 3, scale=2) + np.log(variance)
        log_prior += np.log(0.25)
    log_mass = log_cell + log_prior
    for x, y, weight in zip(X8, Y8, weights, strict=True):
        mean = level + slope * (x - centre)
        log_mass = log_mass + stats.norm.logpdf(y, mean, np.sqrt(variance / weight))
    assert_allclose(posterior.log_evidence, logsumexp(log_mass), atol=1e-4)

    mass = np.exp(log_mass - logsumexp(log_mass))
    thetas = np.reshape(np.broadcast_arrays(level - slope * centre, slope, mass)[:2], (2, -1))
    assert_allclose(posterior.coef, thetas @ mass.ravel(), atol=1e-4)
    assert_allclose(posterior.vcov, np.cov(thetas, aweights=mass.ravel(), ddof=0), rtol=2e-3)
    below = stats.norm.cdf(
        posterior.interval([9])[0, 1], level + slope * (9 - centre), variance**0.5
    )
    assert_allclose((mass * below).sum(), 0.975, atol=1e-4)


def test_a_full_prior_that_covers_the_intercept():
    rng = np.random.default_rng(0)
    X, y, root = rng.normal(size=(9, 3)) + 2, rng.normal(size=9), rng.normal(size=(4, 4))
    mean, covariance, A = rng.normal(size=4), root @ root.T, np.column_stack([np.ones(9), X])
    posterior = gr.bayes(
        X, y, prior=gr.GaussianPrior(mean=mean, variance=covariance, noise_variance=2)
    )
    marginal = A @ covariance @ A.T + 2 * np.eye(9)
    gain = covariance @ A.T @ np.linalg.inv(marginal)
    assert_allclose(posterior.coef, mean + gain @ (y - A @ mean), rtol=1e-9)
    assert_allclose(posterior.vcov, covariance - gain @ A @ covariance, rtol=1e-9)
    assert_allclose(posterior.log_evidence, stats.multivariate_normal.logpdf(y, A @ mean, marginal))
    variances = 2 + np.einsum("ij,jk,ik->i", A, posterior.vcov, A)
    assert_allclose(posterior.distribution(X).var(), variances, rtol=1e-10)


def test_the_default_strength_maximises_the_evidence():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30, 5)) * [1, 10, 100, 1e3, 1e-3]
    y = X @ (1 / X.std(0)) + 2 * rng.normal(size=30)
    best = gr.bayes(X, y)
    priors = [
        gr.NormalInverseGamma(variance=1 / (best.chosen_penalty * factor * X.var(0)))
        for factor in (1, 0.999, 1.001, 0.01, 100)
    ]
    same, *others = (gr.bayes(X, y, prior=prior).log_evidence for prior in priors)
    assert_allclose(best.log_evidence, same, rtol=1e-12)
    assert max(others) < same


def test_the_flat_prior_gives_the_least_squares_intervals():
    flat = gr.bayes(X8, Y8, prior="flat")
    half = stats.t.ppf(0.975, 6) * np.array([0.3235862325, 0.06407962262])
    assert_allclose(flat.conf_int()[:, 1], np.add([0.06428571429, 2.002380952], half), rtol=1e-9)
    flat, fit = (
        f("y ~ x + g", TABLE, weights="w", **o)
        for f, o in [(gr.bayes, {"prior": "flat"}), (gr.fit, {})]
    )
    assert_allclose(flat.conf_int(0.9), fit.conf_int(0.9), rtol=1e-12)
    assert_allclose(flat.interval(TABLE), fit.interval(TABLE), rtol=1e-12)
    with pytest.warns(gr.GramianWarning, match="explain x2"):
        aliased = gr.bayes(np.column_stack([X8, 2 * X8]), Y8, prior="flat")
    assert_allclose(aliased.stderr, [*(half / stats.t.ppf(0.975, 6) * 1.5**0.5), np.nan])


def test_the_mode_is_ridge_at_the_ratio_of_the_variances():
    posterior = gr.bayes(X8, Y8 + 100, prior=gr.GaussianPrior(variance=0.5, noise_variance=2))
    assert_allclose(posterior.coef, [100.8478261, 1.82826087], rtol=1e-9)


@pytest.mark.parametrize("prior", PRIORS)
def test_intervals_cover_95_percent(prior):
    rng, trials, hits = np.random.default_rng(2), 700, np.zeros(4)
    for _ in range(trials):
        sigma = 0.5 if prior is KNOWN else (2 / rng.gamma(3)) ** 0.5
        slopes = rng.normal(size=2) if prior is KNOWN else 1 + sigma * rng.normal(0, 0.5**0.5, 2)
        X = rng.normal(size=(31 if prior is None else 7, 2)) + 3
        y = 5 + X @ slopes + sigma * rng.normal(size=len(X))
        posterior = gr.bayes(X[1:], y[1:], prior=prior)
        low, high = np.vstack([posterior.conf_int(), posterior.interval(X[:1])]).T
        hits += (low < [5, *slopes, y[0]]) & (high > [5, *slopes, y[0]])
    assert_allclose(hits / trials, 0.95, atol=3.3 * (0.95 * 0.05 / trials) ** 0.5)


@pytest.mark.parametrize(("columns", "effect"), [(1, 0.15), (5, 0.1), (5, 0.25)])
def test_the_default_prior_covers_weak_effects_too(columns, effect):
    """The evidence alone often peaks at a prior of no width, and covers about half."""
    rng, hits = np.random.default_rng(6), []
    for _ in range(400):
        X, slopes = rng.normal(size=(50, columns)), effect * rng.normal(size=columns)
        low, high = gr.bayes(X, X @ slopes + rng.normal(size=50)).conf_int()[1:].T
        hits.append((low < slopes) & (slopes < high))
    assert 0.92 < np.mean(hits) < 0.99


@pytest.mark.parametrize("prior", [KNOWN, UNKNOWN])
def test_samples_follow_the_posterior(prior):
    posterior = gr.bayes(X8, Y8, prior=prior)
    draws = posterior.sample(100_000, seed=3, with_noise=True)
    assert_array_equal(draws[:, :2], posterior.sample(100_000, seed=3))
    assert_allclose(draws[:, :2].mean(0), posterior.coef, atol=0.01)
    assert_allclose(np.cov(draws[:, :2].T), posterior.vcov, rtol=0.03)
    assert_allclose(np.quantile(draws[:, 1], [0.025, 0.975]), posterior.conf_int()[1], rtol=2e-3)
    assert_allclose((1 / draws[:, 2]).mean(), posterior.sigma**-2, rtol=0.01)


@pytest.mark.parametrize("prior", PRIORS)
def test_an_update_is_one_fit_on_all_rows(prior):
    first, second = (
        {name: column[part] for name, column in TABLE.items()} for part in np.s_[:5, 5:]
    )
    options = {"prior": prior, "weights": "w", "where": "x != 7"}
    updated = gr.bayes("y ~ x + g", first, **options).update(second)
    whole = gr.bayes("y ~ x + g", TABLE, **options)
    assert (updated.names, updated.nobs) == (whole.names, 7)
    assert_allclose(updated.conf_int(), whole.conf_int(), rtol=1e-11)
    assert_allclose(updated.log_evidence, whole.log_evidence, rtol=1e-11)
    updated = gr.bayes(X8[:3], Y8[:3], prior=prior).update(X8[3:], Y8[3:])
    assert_allclose(updated.conf_int(), gr.bayes(X8, Y8, prior=prior).conf_int(), rtol=1e-11)


def test_frequency_weights_are_repeated_rows():
    counted = gr.bayes(X8, Y8, weights=TABLE["w"], weight_kind="frequency")
    repeated = gr.bayes(np.repeat(X8, TABLE["w"]), np.repeat(Y8, TABLE["w"]))
    assert_allclose(counted.conf_int(), repeated.conf_int(), rtol=1e-11)
    assert_allclose(counted.log_evidence, repeated.log_evidence, rtol=1e-11)


def test_degenerate_problems_have_plain_answers():
    assert_allclose(gr.bayes("y ~ 1", TABLE).conf_int(), gr.fit("y ~ 1", TABLE).conf_int())
    assert_allclose(gr.bayes(X8, np.full(8, 3.7)).conf_int(), [[3.7, 3.7], [0, 0]])
    assert_allclose(gr.bayes(X8, 1 + 2 * X8).coef, [1, 2])
    rng = np.random.default_rng(4)
    wide = gr.bayes(rng.normal(size=(6, 20)), rng.normal(size=6))
    assert (wide.stderr > 0).all()


@pytest.mark.parametrize("prior", [*PRIORS, gr.NormalInverseGamma(variance=np.eye(3) + 1)])
def test_saving_loading_and_printing(tmp_path, prior):
    posterior = gr.bayes("y ~ x + g", TABLE, prior=prior)
    posterior.save(tmp_path / "bayes.json")
    for copy in (gr.load(tmp_path / "bayes.json"), pickle.loads(pickle.dumps(posterior))):
        assert copy.to_dict() == posterior.to_dict()
        assert_array_equal(copy.interval(TABLE), posterior.interval(TABLE))
    assert "p_value" not in posterior.table().columns
    assert "Log evidence" in repr(posterior)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"variance": 0}, "variance must be above 0"),
        ({"noise_variance": -1}, "noise_variance must be a finite number above 0"),
        ({"variance": [1, 2, 3]}, r"for 3 coefficients, but the model needs 1 \(x1\)"),
        ({"variance": [1, 2], "mean": [0]}, r"mean has shape \(1,\) and its variance \(2,\)"),
        ({"variance": [[1, 2], [2, 1]]}, "not positive definite"),
        ({"variance": [[1, 1], [1, 1]]}, "not positive definite"),
        ({"variance": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({"mean": np.inf}, "mean must be finite"),
    ],
)
def test_bad_priors(fields, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.bayes(X8, Y8, prior=gr.GaussianPrior(**{"variance": 1, "noise_variance": 1, **fields}))


def test_other_bad_input():
    with pytest.raises(gr.GramianError, match="prior must be a GaussianPrior"):
        gr.bayes(X8, Y8, prior="wide")
    with pytest.raises(gr.GramianError, match="scale must be a finite number above 0"):
        gr.NormalInverseGamma(variance=1, shape=2, scale=0)
    with pytest.raises(gr.GramianError, match="both a shape and a scale"):
        gr.NormalInverseGamma(variance=1, shape=2)
    with pytest.raises(gr.GramianError, match="nothing is known of the noise"):
        gr.bayes(X8[:2], Y8[:2], prior="flat")
    with pytest.raises(gr.GramianError, match="Sampling weights have no likelihood"):
        gr.bayes(X8, Y8, weights=X8, weight_kind="sampling")
