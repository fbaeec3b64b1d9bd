"""Absorbed effects give what least squares with dummies does."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from panel_cases import BY_R, CORE, ROWS, dummies, in_our_order, linked, quietly

import gramian as gr
from gramian.gram.absorbed import conjugate_gradients, level_sums

HARD = (
    *("collinear_survives", "small_units_dropped", "false_convergence", "components_df"),
    *("three_way_df", "slope_on_timestamp", "constant_slope_df", "label_collision"),
    "singleton_chain",
)


def assert_as_with_dummies(absorbed, explicit, rtol=1e-9):
    places = [explicit.names.index(name) for name in absorbed.names]
    assert absorbed.df_resid == explicit.df_resid
    assert_allclose(absorbed.coef, explicit.coef[places], rtol, atol=1e-11)
    assert_allclose(absorbed.stderr, explicit.stderr[places], rtol)


@pytest.mark.parametrize("name", HARD)
def test_cases_that_other_packages_get_wrong(shared_data, name):
    case = json.loads((shared_data / "absorbed" / "expected.json").read_text())[name]
    fit = quietly(gr.fit, case["formula"], shared_data / "absorbed" / f"{name}.csv")
    expected = np.array([list(case["terms"][term].values()) for term in fit.names], float)
    assert fit.df_resid == case["df_resid"]
    assert_allclose(np.c_[fit.coef, fit.stderr], expected, rtol=1e-9)


@pytest.mark.parametrize("case", BY_R["fixest"], ids=lambda case: case["formula"])
def test_fits_match_fixest(case):
    fit = gr.fit(case["formula"], ROWS, weights="w" if case["weighted"] else None)
    assert (fit.nobs, fit.singletons) == (case["nobs"], len(ROWS) - case["nobs"])
    assert_allclose(fit.coef, in_our_order(case["coef"], fit), rtol=1e-8)
    if not fit.first_stage:
        assert_allclose([fit.r2, fit.r2_adj, fit.r2_within], case["r2"], rtol=1e-8)


EFFECTS = {
    "worker": "C(worker)",
    "worker + firm": "C(worker) + C(firm)",
    "year + firm + worker": "C(worker) + C(firm) + C(year)",
    "worker + firm + year + part": "C(worker) + C(firm) + C(year) + C(part)",
    "worker + part^year": "C(worker) + C(part):C(year)",
    "firm[t] + year": "C(firm) + C(firm):t + C(year)",
    "worker + firm[t]": "C(worker) + C(firm) + C(firm):t",
    "worker[[t]] + firm": "C(firm) + C(worker):t",
    "firm[year, t] + part": "C(firm) + C(firm):year + C(firm):t + C(part)",
    "firm[[t]]": "C(firm):t",
}


@pytest.mark.parametrize("seed", range(60))
def test_random_sparse_graphs_against_dummies(seed):
    rng = np.random.default_rng(seed)
    sizes = {"workers": rng.integers(30, 130), "firms": rng.choice([8, 40, 90])}
    rows = linked(seed, **sizes, years=rng.integers(3, 7), moves=rng.choice([0.02, 0.2, 0.9]))
    rows = rows.with_columns(part=pl.col("firm") % 3).sample(fraction=1, shuffle=seed > 29, seed=0)
    effects, terms = list(EFFECTS.items())[seed % len(EFFECTS)]
    options = {"weights": "w" if rng.random() < 0.5 else None}
    explicit = quietly(gr.fit, f"y ~ x + z + {terms}", rows, **options)
    fit = gr.fit(f"y ~ x + z | {effects}", rows, **options)
    assert_as_with_dummies(fit, explicit)
    means, expected = fit.predict(rows), explicit.predict(rows)
    assert np.isnan(means).sum() == fit.singletons
    assert_allclose(means[~np.isnan(means)], expected[~np.isnan(means)], atol=1e-7)


@pytest.mark.parametrize(
    "terms", ["poly(x, 3) + g", "g * x + offset(z1)", "g:x + log(w)", "scale(x):z1 + I(z2^2)", "1"]
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_any_terms_go_with_effects(terms, weights):
    fit = gr.fit(f"y ~ {terms} | worker + year", CORE, weights=weights)
    explicit = gr.fit(f"y ~ {terms} + C(worker) + C(year)", CORE, weights=weights)
    assert_as_with_dummies(fit, explicit)
    assert_allclose(fit.predict(CORE), explicit.predict(CORE), atol=1e-10)
    for name in ("sigma", "r2", "r2_adj", "loglik", "aic", "bic"):
        assert getattr(fit, name) == pytest.approx(getattr(explicit, name), rel=1e-10)


@pytest.mark.parametrize("firms", [20, 300])
def test_units_origins_and_huge_effects_change_nothing(firms):
    """The values are multiples of 2⁻¹⁰, so every sum below is exact."""
    rows = linked(1, 900, firms).with_columns((pl.col("x", "y", "z") * 1024).round() / 1024)
    huge = 2.0**22 * ((pl.col("firm") * 37) % 101 + (pl.col("worker") * 11) % 53 - pl.col("year"))
    moved = rows.with_columns(
        y=pl.col("y") + huge, x=(pl.col("x") - huge) * 2.0**-200, z=pl.col("z") + 2.0**36
    )
    fit, other = (gr.fit("y ~ x + z | worker + firm + year", each) for each in (rows, moved))
    assert_allclose(other.coef, fit.coef * [2.0**200, 1], rtol=1e-10)
    assert_allclose(other.stderr, fit.stderr * [2.0**200, 1], rtol=1e-10)


@pytest.mark.parametrize("firms", [20, 300])
def test_nearly_collinear_columns_keep_their_digits(firms):
    rows = linked(2, 900, firms).with_columns((pl.col("x", "z") * 1024).round() / 1024)
    close = rows.with_columns(near=pl.col("x") + pl.col("z") * 2.0**-18 + pl.col("firm") % 7)
    fit = gr.fit("y ~ x + z | worker + firm", rows)
    other = gr.fit("y ~ x + near | worker + firm", close)
    assert other.coef[1] == pytest.approx(fit.coef[1] * 2.0**18, rel=1e-10)


def test_a_long_chain_of_firms_is_solved():
    """Each worker joins two neighbouring firms, so the contrasts within workers are known."""
    firms, rng = 20_000, np.random.default_rng(0)
    worker = np.arange(4 * firms) // 2
    firm = worker // 2 + np.arange(4 * firms) % 2
    x = rng.normal(size=4 * firms) + 50 * np.sin(firm / 3000)
    y = x + rng.normal(size=4 * firms) + firm
    fit = gr.fit("y ~ x | worker + firm", {"y": y, "x": x, "worker": worker, "firm": firm})
    dx, dy = (values.reshape(-1, 4) @ [1, -1, -1, 1] for values in (x, y))
    assert fit.df_resid == firms - 1
    assert fit.coef[0] == pytest.approx(dx @ dy / (dx @ dx), rel=1e-10)


def test_two_dense_halves_joined_by_one_light_row():
    halves = [linked(seed, 150, 60, moves=1.0) for seed in (0, 1)]
    far = halves[1].with_columns(pl.col("worker", "firm") + 1000, pl.col("x", "y") + 1e4)
    bridge = halves[0].head(2).with_columns(firm=pl.lit(1000, pl.Int64), w=1e-7)
    rows = pl.concat([halves[0], far, bridge])
    fit = gr.fit("y ~ x | worker + firm", rows, weights="w")
    assert_as_with_dummies(fit, quietly(gr.fit, "y ~ x + C(worker) + C(firm)", rows, weights="w"))


@pytest.mark.parametrize("firms", [20, 300])
def test_a_column_that_the_effects_explain_is_aliased_and_named(firms):
    rows = linked(3, 900, firms).with_columns(
        size=pl.col("firm").sqrt(),
        age=pl.col("year") * 0.1 + pl.col("worker").log1p(),
        both=pl.col("x") - pl.col("firm").sin(),
    )
    with pytest.warns(gr.GramianWarning, match="size is explained by the absorbed effects"):
        fit = gr.fit("y ~ size + x + age + both | worker + firm + year", rows)
    plain = gr.fit("y ~ x | worker + firm + year", rows)
    assert fit.aliased == {"size": (), "age": (), "both": ("x",)}
    assert (fit.coef[1], fit.stderr[1]) == pytest.approx((plain.coef[0], plain.stderr[0]), 1e-10)
    assert_allclose(fit.predict(rows), plain.predict(rows), atol=1e-7)
    with pytest.warns(gr.GramianWarning, match="cannot determine"):
        assert np.isnan(fit.predict(rows.with_columns(pl.col("size") + 1))).all()


def test_the_rank_is_exact_where_pairs_of_effects_do_not_show_it():
    """Age is the year less a worker's cohort, so a linear trend is redundant among the three."""
    rows = linked(4, 500, 100).with_columns(age=pl.col("year") + pl.col("worker") % 9)
    fit = gr.fit("y ~ x | worker + firm + year + age", rows)
    effects = np.hstack([dummies(rows, key) for key in ("worker", "firm", "year", "age")])
    assert fit.df_resid == len(rows) - 1 - np.linalg.matrix_rank(effects)
    assert not fit.notes
    assert np.isnan(fit.predict(rows)).sum() == fit.singletons
    older = rows.with_columns(pl.col("age") + 1)
    assert np.isnan(fit.predict(older, unseen="nan")).all()


def test_the_table_says_when_the_rank_is_only_a_bound():
    rows = linked(5, 8000, 1500, moves=0.8)
    rows = rows.with_columns(town=np.random.default_rng(0).integers(900, size=len(rows)))
    fit = gr.fit("y ~ x + z | worker + firm + town", rows)
    assert "rank is at most" in str(fit)
    residual = fit.influence(rows)["residual"]
    for key in ("worker", "firm", "town"):  # the normal equations
        assert np.abs(np.bincount(rows[key], residual.fill_null(0))).max() < 1e-6
    assert abs((residual * rows["x"]).sum()) < 1e-5


def test_a_redundant_effect_changes_nothing():
    fit, more = (
        gr.fit(f"y ~ x | {effects}", ROWS, cluster="town")
        for effects in ("worker + year", "worker + town + year")
    )
    assert (more.df_resid, *more.stderr) == pytest.approx((fit.df_resid, *fit.stderr), 1e-10)


@pytest.mark.parametrize("weights", [None, "w"])
def test_singletons_go_one_after_another(weights):
    tail = {"worker": [1, 90, 90, 91, 91], "firm": [80, 80, 81, 81, 82], "x": [1.0, 2, 3, 4, 5]}
    tail = pl.DataFrame(tail).with_columns(y=pl.col("x") * 1e6, w=pl.col("x") / 3)
    rows = pl.concat([tail, CORE.select(tail.columns)])
    fit, core = (gr.fit("y ~ x | worker + firm", each, weights=weights) for each in (rows, CORE))
    assert (fit.singletons, fit.excluded, fit.absorbed) == (5, 0, core.absorbed)
    assert "5 singletons dropped" in str(fit)
    for name in ("nobs", "df_resid", "r2", "r2_within", "loglik", "stderr"):
        assert getattr(fit, name) == pytest.approx(getattr(core, name), rel=1e-11)


def test_frequency_weights_are_repeated_rows():
    rows = ROWS.with_columns(n=1 + pl.col("year") % 3)
    repeated = rows[np.arange(len(rows)).repeat(rows["n"])]
    for errors in ({}, {"se": "hc3"}, {"cluster": "firm"}, {"cluster": "town", "se": "cr3"}):
        options = {"weights": "n", "weight_kind": "frequency", **errors}
        fit = gr.fit("y ~ x | worker + year", rows, **options)
        expected = gr.fit("y ~ x | worker + year", repeated, **errors)
        assert (fit.nobs, fit.singletons) == (expected.nobs, 1)
        assert (fit.r2, *fit.stderr) == pytest.approx((expected.r2, *expected.stderr), 1e-10)


def test_rows_without_a_key_or_a_weight_are_accounted_for():
    rows = CORE.with_columns(
        firm=pl.when(pl.col("u") < 1.8).then(pl.col("firm") / 2),
        w=pl.when(pl.col("z1") < 1.5).then("w").otherwise(0.0),
    )
    options = {"weights": "w", "where": "z2 < 1.5", "se": "hc1"}
    fit = gr.fit("y ~ x | firm + year", rows, **options)
    explicit = gr.fit("y ~ x + C(firm) + C(year)", rows, **options)
    assert_as_with_dummies(fit, explicit)
    assert (fit.dropped_by, fit.excluded) == (explicit.dropped_by, explicit.excluded)


@pytest.mark.parametrize("errors", [{}, {"cluster": "firm"}])
def test_several_responses(errors):
    fits = gr.fit("cbind(y, d1) ~ x + g | worker + firm", ROWS, **errors)
    for number, name in enumerate(fits):
        one = gr.fit(f"{name} ~ x + g | worker + firm", ROWS, **errors)
        assert_allclose(fits.stderr[:, number], one.stderr, rtol=1e-10)
        assert fits.r2[number] == pytest.approx(one.r2, rel=1e-10)
        assert_allclose(fits.predict(ROWS)[:, number], one.predict(ROWS), atol=1e-9)


def test_the_bits_do_not_depend_on_the_threads():
    rows = linked(6, 60_000, 3000)
    fits = [
        gr.fit("y ~ x + z | worker + firm + year", rows, cluster="firm", threads=threads)
        for threads in (1, 2, 5)
    ]
    assert len({(fit.coef.tobytes(), fit.stderr.tobytes()) for fit in fits}) == 1


def test_a_solve_that_falls_short_is_an_error(monkeypatch):
    monkeypatch.setattr(conjugate_gradients, "_MOST_STEPS", 3)
    with pytest.raises(gr.GramianError, match="worker, firm could not be solved"):
        gr.fit("y ~ x | worker + firm", linked(0, 6000, 2500))


def test_too_many_levels_is_an_error_that_names_the_effect(monkeypatch):
    monkeypatch.setattr(level_sums, "memory_limit", lambda: 20_000)
    with pytest.raises(gr.GramianError, match="effect worker has 400 levels"):
        gr.fit("y ~ x | year + worker", linked(0))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | u^z1", "Every row is a singleton"),
        ("y ~ x | worker | year", "Cannot tell the parts"),
        ("y ~ x | worker * year", "cannot be absorbed"),
        ("y ~ x | worker - year", "cannot be absorbed"),
        ("y ~ x | 1", "cannot be absorbed"),
        ("y ~ x | wroker", "Did you mean 'worker'"),
        ("y ~ x | firm[g]", "g must hold numbers"),
        ("y ~ firm[t]", "goes after a |"),
        ("y ~ x + (1 | firm)", "Use mixed"),
        ("y ~ log(firm[t])", "no meaning as arithmetic"),
    ],
)
def test_mistakes_are_named(formula, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.fit(formula, ROWS)


def near_dependent(count=1500, levels=(100, 5)):
    rng = np.random.default_rng(1)
    a, c = (rng.integers(size, size=count) for size in levels)
    x, noise, s, t = rng.normal(size=(4, count))
    rows = {"a": a, "c": c, "x": x + s + c, "y": x + 5 * s + 3 * c + noise, "t": t}
    rows |= {"stamp": 1.7e9 + np.round(20 * s), "near": t + 1e-7 * s}
    return pl.DataFrame(rows | {"w": np.where(np.arange(count) < 5, 1e16, 1.0)})


@pytest.mark.parametrize(
    ("effects", "terms", "weights"),
    [
        ("a + c[[stamp]]", "C(a) + C(c):stamp", None),
        ("a[[stamp]] + c", "C(c) + C(a):stamp", None),
        ("a[t] + c[near]", "C(a) * t + C(c) * near", None),
        ("a + c", "C(a) + C(c)", "w"),
    ],
)
def test_effects_that_are_redundant_but_for_their_last_digits(effects, terms, weights):
    rows = near_dependent()
    fit = gr.fit(f"y ~ x | {effects}", rows, weights=weights)
    explicit = quietly(gr.fit, f"y ~ x + {terms}", rows, weights=weights, exact=True)
    assert_as_with_dummies(fit, explicit)
    assert_allclose(fit.predict(rows), explicit.predict(rows), atol=1e-5)


def test_many_nearly_redundant_slopes_are_solved_or_refused():
    rows = near_dependent(30_000, (3000, 2500)).with_columns(s=pl.col("stamp") - 1.7e9)
    far = rows.with_columns(stamp=1.7e9 + 1e5 * pl.col("s"))
    assert quietly(gr.fit, "y ~ x + s | a[[stamp]] + c", far).aliased == {"s": ()}
    with pytest.raises(gr.GramianError, match="nearly a constant"):
        gr.fit("y ~ x | a[[stamp]] + c", rows.with_columns(stamp=1.7e9 + (pl.col("s") > 0)))


@pytest.mark.parametrize("seed", range(20))
def test_rounding_makes_no_slope_and_stops_no_second_pass(seed):
    rng = np.random.default_rng(seed)
    a, (x, y) = rng.integers(20, size=60), rng.normal(size=(2, 60))
    rows = pl.DataFrame({"a": a, "t": 2000 + rng.permutation(60) % 3, "x": x, "y": y, "z": a**0.5})
    added = sum(gr.summarize("y ~ x | a[t]", part) for part in (rows[:25], rows[25:]))
    assert_as_with_dummies(gr.fit(added), quietly(gr.fit, "y ~ x + C(a) * t", rows))
    robust = quietly(gr.fit, "y ~ x + z | a", rows, se="hc1")
    assert robust.stderr[0] == pytest.approx(gr.fit("y ~ x | a", rows, se="hc1").stderr[0])


def test_a_bound_on_the_rank_leaves_no_negative_degrees_of_freedom():
    rng = np.random.default_rng(0)
    rows = {key: rng.permutation(6000) // 2 for key in "abc"} | {"y": rng.normal(size=6000)}
    assert gr.fit("y ~ 1 | a + b + c", rows).df_resid == 0
