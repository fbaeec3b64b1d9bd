"""Mixed models against the dense likelihood, by construction, and by simulation."""

import numpy as np
import polars as pl
import pytest
from correlated_designs import mixed_design
from dense import likelihood, shared_covariance
from numpy.testing import assert_allclose
from scipy import stats

import gramian as gr


def matrix(fit, rows):
    return gr.design_matrix(fit.gram.formula.fixed.text, rows).to_numpy()


@pytest.mark.parametrize("seed", [*range(14), *range(42, 56)])
def test_the_dense_likelihood_effects_and_intervals(seed):
    formula, rows, options = mixed_design(seed, 14)
    fit, y = gr.mixed(formula, rows, **options), rows["y"].to_numpy()
    own = np.diag(fit.sigma**2 / (rows["w"] if options["weights"] else np.ones(len(y))))
    V, X = shared_covariance(fit, rows, rows) + own, matrix(fit, rows)
    loglik, coef, scale, stderr = likelihood(X, y, V, options["method"] == "reml")
    assert_allclose([fit.loglik, 1, *fit.stderr], [loglik, scale, *stderr], 1e-10)
    assert_allclose(fit.coef, coef, 1e-10, 1e-11)
    # Other pairings of the levels, with some new ones.
    new = rows.with_columns(
        pl.col("g").shift(1, fill_value=99), pl.col("h").shift(2, fill_value=99)
    )
    across = shared_covariance(fit, new, rows)
    gains = np.linalg.solve(V, across.T).T
    assert_allclose(fit.predict(new), X @ coef + gains @ (y - X @ coef), 1e-9, 1e-10)
    left, variance = X - gains @ X, (shared_covariance(fit, new, new) - gains @ across.T).diagonal()
    variance = variance + (left @ np.linalg.inv(X.T @ np.linalg.solve(V, X)) * left).sum(axis=1)
    for kind, noise in (("confidence", 0), ("prediction", fit.sigma**2)):
        ratios = np.ptp(fit.interval(new, kind=kind), axis=1) / 2 / np.sqrt(variance + noise)
        assert (ratios > 1.959).all() and (
            ratios < stats.t.ppf(0.975, min(fit.df.min(), 1.5))
        ).all()
    law = fit.distribution(new)
    assert_allclose(law.args[2] ** 2, variance + fit.sigma**2, 1e-8)
    assert_allclose(np.transpose(law.interval(0.95)), fit.interval(new))
    assert_allclose(fit.population_mean(rows.drop("g", "h")), X @ coef, 1e-9, 1e-10)
    assert_allclose(fit.residuals(rows), own @ np.linalg.solve(V, y - X @ coef), 1e-8, 1e-10)


def one_way(ratio, groups=12, size=6, seed=0):
    rng = np.random.default_rng(seed)
    y = ratio * rng.normal(size=(groups, 1)) + rng.normal(size=(groups, size))
    return y, {"y": y.ravel(), "g": np.repeat(np.arange(groups), size)}


@pytest.mark.parametrize("ratio", [1, 1e2, 1e4, 1e6, 1e9])
def test_a_balanced_design_has_the_analysis_of_variance_at_any_ratio(ratio):
    y, rows = one_way(ratio)
    within, fit = (y - y[:, :1]).var(axis=1, ddof=1).mean(), gr.mixed("y ~ (1 | g)", rows)
    between = y.mean(axis=1).var(ddof=1)
    assert_allclose(fit.variances()["variance"], [between - within / 6, within], 1e-7)
    assert_allclose([*fit.stderr, *fit.df], [np.sqrt(between / 12), 11], 1e-6)


@pytest.mark.parametrize("ratio", [1e2, 1e4])
@pytest.mark.parametrize("large", ["a", "b", "ab"])
def test_crossed_groups_that_dwarf_the_noise(large, ratio):
    rng = np.random.default_rng(1)
    a, b = (
        rng.normal(size=s) * (ratio if n in large else 2) for n, s in (("a", (15, 1)), ("b", 7))
    )
    y = a + b + rng.normal(size=(15, 7))
    noise = np.sum((y - y.mean(0) - y.mean(1)[:, None] + y.mean()) ** 2) / (14 * 6)
    rows = {"y": y.ravel(), "a": np.arange(105) // 7, "b": np.arange(105) % 7}
    expected = [y.mean(1).var(ddof=1) - noise / 7, y.mean(0).var(ddof=1) - noise / 15, noise]
    assert_allclose(gr.mixed("y ~ (1 | a) + (1 | b)", rows).variances()["variance"], expected, 1e-5)


@pytest.mark.parametrize("seed", [1, 4, 6, 7, 9, 15, 21])
@pytest.mark.parametrize(
    ("unit", "origin", "y_unit"), [(2.0**-200, 0, 2.0**300), (2.0**20, 2.0**55, 2.0**-40)]
)
def test_units_and_origins_change_nothing(seed, unit, origin, y_unit):
    _, rows, options = mixed_design(seed)
    rows = rows.with_columns((pl.col("x", "y") * 1024).round() / 1024)
    formula = "y ~ x + f + (" + mixed_design(seed)[0].split("+ (", 1)[1]
    moved = rows.with_columns(
        x=pl.col("x") * unit + origin, y=(pl.col("y") + 2.0**35) * y_unit, w=pl.col("w") * 1e40
    )
    fit, other = (gr.mixed(formula, each, **options) for each in (rows, moved))
    assert_allclose([*other.t[1:], *other.df[1:]], [*fit.t[1:], *fit.df[1:]], 1e-5)
    assert_allclose(other.residuals(moved) / y_unit, fit.residuals(rows), atol=1e-6)
    assert other.singular == fit.singular


@pytest.mark.parametrize("origin", [2000, 1e6])
def test_uncorrelated_terms_far_from_the_origin(origin):
    rows = mixed_design(2)[1].with_columns(pl.col("x") + origin)
    fit = gr.mixed("y ~ x + (1 + x || g)", rows)
    either = [gr.mixed(f"y ~ x + ({term} | g)", rows).loglik for term in ("1", "0 + x")]
    assert max(either) - 1e-6 < fit.loglik < gr.mixed("y ~ x + (x | g)", rows).loglik + 1e-6


def test_a_boundary_is_a_result_with_a_note():
    y, rows = one_way(0)
    rows["y"] = (y - 0.9 * y.mean(axis=1, keepdims=True)).ravel()
    fit, plain = gr.mixed("y ~ (1 | g)", rows), gr.fit("y ~ 1", rows)
    assert fit.singular and "variance of Intercept by g is zero" in fit.notes[0]
    assert_allclose([*fit.stderr, *fit.df, fit.sigma], [*plain.stderr, 71, plain.sigma])
    x, effects = np.tile(np.arange(6.0), 12), np.repeat(np.arange(12.0), 6)
    noise = np.tile([1, -2, 1, 1, -2, 1], 12)  # which no line fits
    fit = gr.mixed("y ~ x + (x | g)", rows | {"x": x, "y": effects * (1 - x) + noise})
    assert fit.singular and fit.variances()["correlation"][2] == pytest.approx(-1, abs=1e-15)
    assert "have a correlation of -1" in str(fit)


def test_variances_that_the_rows_do_not_determine_are_noted():
    rows = one_way(2)[1]
    fit = gr.mixed("y ~ (1 | g) + (1 | h)", rows | {"h": rows["g"] + 5})
    alone = gr.mixed("y ~ (1 | g)", rows)
    assert_allclose([fit.loglik, *fit.stderr, *fit.df], [alone.loglik, *alone.stderr, 11], 1e-6)
    assert "do not determine all" in fit.notes[0] and not alone.notes


def test_intervals_cover():
    rng, g, hits = np.random.default_rng(0), np.repeat(np.arange(10), np.arange(3, 13)), []
    for _ in range(400):
        x, u, effects = rng.normal(size=len(g)), rng.normal(size=10)[g], rng.normal(size=(2, 11))
        y = 1 + 2 * x + u + effects[0, g] + 0.7 * effects[1, g] * x + rng.normal(size=len(g))
        fit = gr.mixed("y ~ x + u + (1 + x | g)", {"y": y, "x": x, "u": u, "g": g})
        new = {"x": [1, 1], "u": [u[0], 0], "g": [0, 10]}
        truths = [
            1,
            2,
            1,
            *(3 + np.array(new["u"]) + [1, 0.7] @ effects[:, [0, 10]] + rng.normal(size=2)),
        ]
        low, high = np.vstack([fit.conf_int(), fit.interval(new)]).T
        hits.append((low < truths) & (truths < high))
    shares = np.mean(hits, axis=0)
    assert_allclose(shares, 0.95, atol=0.03)


def test_frequency_weights_are_repeated_rows():
    rows = mixed_design(6)[1].with_columns(n=pl.col("w").ceil().cast(int))
    repeated, formula = (
        rows[np.repeat(np.arange(len(rows)), rows["n"])],
        "y ~ x + (x | g) + (1 | h)",
    )
    fit, other = (
        gr.mixed(formula, rows, weights="n", weight_kind="frequency"),
        gr.mixed(formula, repeated),
    )
    assert_allclose(
        [fit.loglik, *fit.stderr, *fit.df], [other.loglik, *other.stderr, *other.df], 1e-6
    )


def test_an_aliased_column_and_an_offset():
    rows = mixed_design(1)[1].with_columns(twice=2 * pl.col("x"), less=pl.col("y") - pl.col("z"))
    with pytest.warns(gr.GramianWarning, match="twice is explained by x"):
        fit = gr.mixed("y ~ x + twice + f + offset(z) + (x | g)", rows)
    other = gr.mixed("less ~ x + f + (x | g)", rows)
    assert np.isnan([fit.coef[2], fit.df[2]]).all() and "aliased" in str(fit)
    assert_allclose(
        np.delete([fit.coef, fit.stderr, fit.df], 2, 1), [other.coef, other.stderr, other.df], 1e-6
    )
    assert_allclose([fit.loglik, *fit.anova(2).f[[2]]], [other.loglik, other.anova(2).f[1]], 1e-7)
    assert_allclose(fit.predict(rows) - rows["z"], other.predict(rows), atol=1e-7)


@pytest.mark.parametrize(
    ("given", "columns", "names"),
    [
        ("0 + f", "0 + a + b + c", ["f[a]", "f[b]", "f[c]"]),
        ("C(k)", "b + c", ["Intercept", "C(k)[1]", "C(k)[2]"]),
        ("flag", "b", ["Intercept", "flag[TRUE]"]),
        ("x:z", "xz", ["Intercept", "x:z"]),
    ],
)
@pytest.mark.parametrize("in_file", [False, True])
def test_slopes_on_factors_and_interactions(given, columns, names, in_file, tmp_path):
    dummies = {name: (pl.col("f") == name).cast(float) for name in "abc"}
    rows = mixed_design(11)[1].with_columns(**dummies, xz=pl.col("x") * pl.col("z"))
    rows = rows.with_columns(k=(pl.col("b") + 2 * pl.col("c")).cast(int), flag=pl.col("b") > 0)
    rows.write_csv(path := tmp_path / "rows.csv")
    fit = gr.mixed(f"y ~ f + ({given} | g)", source := path if in_file else rows)
    assert fit.formula == f"y ~ f + ({given} | g)"
    assert fit.random_effects()["term"].unique(maintain_order=True).to_list() == names
    other = gr.mixed(f"y ~ f + ({columns} | g)", rows)
    assert_allclose([fit.loglik, *fit.predict(source)], [other.loglik, *other.predict(rows)], 1e-6)


def test_many_nested_levels_need_no_large_matrix():
    rng, n = np.random.default_rng(0), 240_000
    rows = {"a": np.arange(n) // 4, "b": np.arange(n) // 2 % 2}
    y = (
        2 * rng.normal(size=(n // 4, 1, 1))
        + rng.normal(size=(n // 4, 2, 1))
        + rng.normal(size=(n // 4, 2, 2))
    )
    noise, inner = y.var(axis=2, ddof=1).mean(), y.mean(axis=2).var(axis=1, ddof=1).mean()
    expected = [y.mean(axis=(1, 2)).var(ddof=1) - inner / 2, inner - noise / 2, noise]
    fit = gr.mixed("y ~ (1 | a/b)", rows | {"y": y.ravel()})
    assert_allclose(fit.variances()["variance"], expected, 1e-6)
    assert fit.groups == {"a": 60_000, "a:b": 120_000}


def test_a_large_crossed_design_has_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(520, 1)) + rng.normal(size=500) / 2 + rng.normal(size=(520, 500))
    noise = np.sum((y - y.mean(0) - y.mean(1)[:, None] + y.mean()) ** 2) / (519 * 499)
    a, b = np.divmod(np.arange(y.size), 500)
    fit = gr.mixed("y ~ (1 | a) + (1 | b)", {"y": y.ravel(), "a": a, "b": b})
    expected = [y.mean(1).var(ddof=1) - noise / 500, y.mean(0).var(ddof=1) - noise / 520, noise]
    assert_allclose(fit.variances()["variance"], expected, 1e-5)


ROWS = mixed_design(0)[1].with_columns(one=1, id=pl.int_range(pl.len()), same=pl.col("g") ** 2.0)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x + (1 | one)", "only one level"),
        ("y ~ x + (1 | id)", "a level for each of the"),
        ("y ~ x + (x | I(id %/% 2))", "cannot be told from the noise"),
        ("y ~ x + (one | g)", "slope on one by g is constant"),
        ("same ~ x + (1 | g)", "fits every row exactly"),
        ("I(same + h) ~ (1 | g) + (1 | h)", "no maximum"),
        ("I(2 * x) ~ x + (1 | g)", "fit every row exactly"),
        ("y ~ x", "random term in brackets"),
        ("y ~ x | g", "random term in brackets"),
        ("y ~ (1 | g) | h", "cannot also have absorbed"),
        ("y ~ (1 | g) + (x | g)", "stands twice"),
        ("y ~ x + (. | g)", "cannot have a dot"),
        ("y ~ (0 | g)", "neither an intercept"),
        ("y ~ (1 | g + h)", "is no grouping"),
        ("y ~ (1 | h) + x:(1 | g)", "within a term"),
        ("y ~ (poly(x, 2) | g)", "cannot have a random slope"),
        ("y ~ (C(id) | g)", "over 30 random terms"),
        ("y ~ (1 | nothing)", "no column 'nothing'"),
        ("cbind(y, z) ~ (1 | g)", "one response"),
    ],
)
def test_what_cannot_be_fitted_says_why(formula, cause):
    with pytest.raises(gr.GramianError, match=cause):
        gr.mixed(formula, ROWS)


def test_a_vast_crossed_design_is_refused():
    rng = np.random.default_rng(0)
    rows = {
        "y": rng.normal(size=900_000),
        **dict(zip("ab", rng.integers(150_000, size=(2, 900_000)), strict=True)),
    }
    with pytest.raises(gr.GramianError, match=r"crossed, so that 1\d\d,\d{3} random effects"):
        gr.mixed("y ~ (1 | a) + (1 | b)", rows)


@pytest.mark.parametrize(
    "name", ["fit", "ridge", "lasso", "bayes", "descend", "lasso_path", "cross_validate", "gls"]
)
def test_other_estimators_point_here(name):
    formula = "y ~ x + (1 | g)"
    for data in ((formula, ROWS), (gr.summarize(formula, ROWS),)):
        with pytest.raises(gr.GramianError, match=r"\(1 \| g\) is a random effect.*Use mixed"):
            getattr(gr, name)(*data)


def test_a_known_levels_interval_does_not_suffer_from_few_groups():
    rows = one_way(3, groups=2, size=100)[1]
    fixed = gr.fit("y ~ C(g)", rows).interval({"g": [0]})
    assert_allclose(gr.mixed("y ~ (1 | g)", rows).interval({"g": [0]}), fixed, atol=0.01)


def test_an_unseen_level_of_a_slopes_factor_is_not_the_reference(tmp_path):
    gr.mixed("y ~ x + (f | g)", ROWS).save(tmp_path / "model.json")
    fit, new = gr.load(tmp_path / "model.json"), {"x": [1, 1], "f": ["a", "typo"], "g": [0, 0]}
    assert np.isnan(fit.predict(new, unseen="nan")).tolist() == [False, True]
    with pytest.raises(gr.GramianError, match="row 1 is a level that the fit never saw"):
        fit.predict(new)


def test_a_residual_variance_of_zero_is_a_boundary():
    """The first row's own variance is less than what it shares with the second."""
    before, change = np.random.default_rng(0).normal(size=(2, 30))
    rows = {
        "y": np.r_[before, 1.5 * before + change],
        "t": np.repeat([0, 1], 30),
        "g": np.arange(60) % 30,
    }
    fit = gr.mixed("y ~ t + (t || g)", rows)
    assert fit.singular and "residual variance is zero" in fit.notes[0]
    expected = [before.var(ddof=1), (0.5 * before + change).var(ddof=1), 0]
    assert_allclose(fit.variances()["variance"], expected, atol=1e-4)
