"""Combinations, means, slopes and residuals, against what is true by construction."""

import datetime as dt
import itertools
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gramian as gr
from gramian.inference.answers.multiplicity import tukey_tail

pytestmark = pytest.mark.filterwarnings("ignore:Collinear")


def table(seed=0, rows=300):
    rng = np.random.default_rng(seed)
    a, b = rng.choice(list("pqr"), rows, p=[0.5, 0.3, 0.2]), rng.choice(["no", "yes"], rows)
    x, z, noise = rng.normal(size=(3, rows))
    columns = {"a": a, "b": b, "x": x, "z": z, "firm": rng.integers(0, 20, rows)}
    columns |= {"y": x * (a == "q") + z + x * x + noise, "q": z + rng.normal(size=rows)}
    return pl.DataFrame(columns | {"w": rng.integers(1, 4, rows), "size": np.exp(x)})


ROWS = table()


def assert_same(ours, theirs, rtol=1e-9):
    assert_allclose(ours.estimate, theirs.estimate, rtol)
    assert_allclose(ours.std_error, theirs.std_error, rtol)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("I(x-12)", "I(x - 12)"),
        ("b[yes]:a[q]", "a[q]:b[yes]"),
        ("C(a)[T.r] : b[T.yes]", "a[r]:b[yes]"),
        ("np.log(size)", "log(size)"),
        ("b", "b[yes]"),
        ("poly(z,2)[2]", "poly(z, 2)[2]"),
        ("cut(q,c(-Inf,0,Inf))[(0,Inf]]", "cut(q, c(-Inf, 0, Inf))[(0,Inf]]"),
        ("lag(firm,1)", "lag(firm)"),
    ],
)
def test_a_coefficient_is_found_as_it_is_typed(typed, name):
    formula = (
        "y ~ a * b + I(x-12):z + I(x-12) + poly(z,2) + cut(q,c(-Inf,0,Inf)) + lag(firm) + log(size)"
    )
    fit = gr.fit(formula, ROWS.with_columns(size=pl.col("w") + 1.0), se="hc3")
    found, number = fit[typed], fit.names.index(name)
    assert (found.estimate, found.std_error, found.p) == (
        fit.coef[number],
        fit.stderr[number],
        fit.p[number],
    )
    assert_array_equal(found.conf_int(0.9), fit.conf_int(0.9)[number])
    assert fit.estimate(f"2 * {typed} - 1").std_error == pytest.approx(2 * found.std_error)
    assert fit.test(typed).p == pytest.approx(found.p)
    assert typed in fit and "nothing" not in fit


def test_what_is_not_a_coefficient():
    fit = gr.fit("y ~ a + x + I(2 * x) + z", ROWS)
    for name, message in (("a", "several coefficients"), ("zz", "Did you mean 'z'")):
        with pytest.raises(KeyError, match=message):
            fit[name]
    for text, message in (
        ("log(-z)", "no finite value"),
        ("z, x", "more than one"),
        ("3", "no coefficient"),
    ):
        with pytest.raises(gr.GramianError, match=message):
            fit.estimate(text)
    for text in ("x + z", "I(2*x)^2 + z"):
        found = fit.estimate(text)
        assert np.isnan([found.estimate, found.std_error]).all() and "aliased" in found.notes[0]
    assert_same(fit.estimate("x + 2 * I(2*x)"), gr.fit("y ~ a + x + z", ROWS)["x"])
    assert (
        float(gr.ridge("y ~ x", ROWS, penalty=1)["x"]) == gr.ridge("y ~ x", ROWS, penalty=1).coef[1]
    )


def test_a_column_may_have_a_functions_name():
    fit = gr.fit("y ~ exp + z", ROWS.rename({"x": "exp"}))
    assert fit.estimate("exp(z) * exp").estimate == pytest.approx(np.exp(fit.coef[2]) * fit.coef[1])


def test_a_file_without_sums_has_its_coefficients_by_name(tmp_path):
    fit = gr.fit("y ~ a * x", ROWS)
    fit.save(tmp_path / "model.json", sums=False)
    loaded = gr.load(tmp_path / "model.json")
    assert_same(loaded["x:a[q]"], fit["a[q]:x"])
    assert str(gr.side_by_side(loaded, keep="x:a")) == str(gr.side_by_side(fit, keep="x:a"))
    with pytest.raises(gr.GramianError, match="sums=True"):
        loaded.means("a")


@pytest.mark.parametrize("origin", [1e9, 1.7e15])
def test_answers_keep_their_digits_far_from_the_origin(origin):
    near = ROWS.with_columns(x=(pl.col("x") * 100).round())
    far = near.with_columns(pl.col("x") + origin)
    fits = [gr.fit("y ~ a * (x + I(x^2))", rows) for rows in (near, far)]
    assert_same(fits[1].slopes("x", far, by="a"), fits[0].slopes("x", near, by="a"), 1e-11)
    means = [
        fit.means("a", at={"x": shift + 7}) for fit, shift in zip(fits, (0, origin), strict=True)
    ]
    assert_same(means[1].pairs(), means[0].pairs(), 1e-11)
    if origin < 1e10:
        assert_same(fits[1].estimate(f"x + 2 * {origin} * I(x^2)"), fits[0]["x"], 1e-11)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_slopes_follow_the_unit(unit):
    scaled = ROWS.with_columns(pl.col("x") * unit, twice=2 * pl.col("x") * unit)
    ours, theirs = (gr.fit("y ~ a * x", rows).slopes("x", rows) for rows in (scaled, ROWS))
    assert_allclose(
        [ours.estimate * unit, ours.std_error * unit], [theirs.estimate, theirs.std_error]
    )
    assert np.isnan(gr.fit("y ~ x + twice", scaled).slopes("x", scaled).estimate).all()


def test_slopes_where_each_level_has_its_own_scale():
    rows = ROWS.with_columns(
        x=pl.col("x") * pl.when(a="q").then(1e-12).otherwise(1)
        + pl.when(a="q").then(0).otherwise(1e6)
    )
    fit = gr.fit("y ~ a / x", rows)
    assert_allclose(fit.slopes("x", rows, by="a").estimate, fit.coef[3:], 1e-9)


def test_means_need_no_rows_however_the_summary_was_made(tmp_path):
    formula, rows = (
        "y ~ a * log(size) + dose + z",
        ROWS.with_columns(dose=5 + 10 * (pl.col("q") > 1)),
    )
    grid = pl.DataFrame(list(itertools.product("pqr", [5, 15])), ["a", "dose"], orient="row")
    grid = grid.with_columns(size=rows["size"].mean(), z=rows["z"].mean())
    expected = gr.fit(formula, rows, weights="w").predict(grid).reshape(3, 2).mean(axis=1)
    parts = rows.partition_by("dose")
    added = gr.fit(sum(gr.summarize(formula, part, weights="w") for part in parts))
    added.save(tmp_path / "model.json")
    for fit in (gr.fit(formula, iter(parts), weights="w"), added, gr.load(tmp_path / "model.json")):
        assert_allclose(fit.means("a").estimate, expected)


def test_frequency_weights_are_repeated_rows():
    repeated = ROWS[np.repeat(np.arange(len(ROWS)), ROWS["w"].to_numpy())]
    counted = gr.fit("y ~ a * sqrt(size) + z", ROWS, weights="w", weight_kind="frequency")
    plain = gr.fit("y ~ a * sqrt(size) + z", repeated)
    assert_same(counted.means("a"), plain.means("a"))
    assert_same(counted.slopes(None, ROWS, by="b"), plain.slopes(None, repeated, by="b"))


def test_many_dummies_are_averaged_without_their_product():
    rng = np.random.default_rng(0)
    X = (rng.random((500, 60)) < 0.3).astype(float)
    fit = gr.fit(X, rng.normal(size=500))
    others = fit.coef[0] + fit.coef[2:].sum() / 2
    assert_allclose(fit.means("x1").estimate, [others, others + fit.coef[1]])


def test_means_at_a_date_and_over_bins():
    rows = ROWS.with_columns(day=pl.date(2024, 1, 1) + pl.duration(days="firm"))
    fit = gr.fit("y ~ ns(day, 2) + cut(z, c(-9, 0, 9))", rows)
    expected = fit.predict({"day": [dt.date(2024, 1, 9)] * 2, "z": [-1, 1]})
    for day in ("2024-01-09", dt.date(2024, 1, 9)):
        assert_allclose(fit.means("z", at={"day": day}).estimate, expected)
    assert_allclose(fit.means(at={"day": day, "z": 1}).estimate, expected[1])
    assert "At day = 2024-01-10" in str(fit.means("z"))
    with pytest.raises(gr.GramianError, match="no value"):
        fit.means(at={"z": 10})


@pytest.mark.parametrize("errors", [{}, {"se": "hc1"}])
def test_absorbed_fits_answer_as_dummies_do(errors):
    absorbed = gr.fit("y ~ a * b + a * x | firm", ROWS, **errors)
    dummies = gr.fit("y ~ a * b + a * x + C(firm)", ROWS, **errors)
    assert_same(absorbed.means("a", by="b").pairs(), dummies.means("a | b").pairs())
    assert_same(absorbed.slopes("x + a", ROWS), dummies.slopes(["x", "a"], ROWS))
    assert_same(absorbed.estimate("x / a[q]"), dummies.estimate("x / a[q]"))
    assert_allclose(absorbed.anova(3).f[:3], dummies.anova(3).f[:3])
    assert_allclose(absorbed.residuals(ROWS), dummies.residuals(ROWS), atol=1e-10)
    means, shares = (
        absorbed.means("x", at={"x": 0, "a": "p", "b": "no"}),
        ROWS["firm"].value_counts(),
    )
    level = dummies.estimate(
        " + ".join(["Intercept", *(f"{n} / 300 * C(firm)[{f}]" for f, n in shares.rows() if f)])
    )
    assert_allclose(means.estimate, level.estimate)
    assert_allclose(means.std_error, np.nan if errors else level.std_error)
    with pytest.raises(gr.GramianError, match="depend on firm"):
        absorbed.means("firm")


def test_instrumented_fits():
    fit = gr.fit("y ~ a * b | z ~ q", ROWS, se="hc1")
    assert_same(fit.slopes("z", ROWS), fit["z"])
    assert_same(fit.means("b").pairs(), fit.estimate("-b[yes] - (a[q]:b[yes] + a[r]:b[yes]) / 3"))
    coded = gr.fit("y ~ C(a, Sum) * C(b, Sum) | z ~ q", ROWS, se="hc1")
    assert_allclose(fit.anova(3).f[:2], [coded.test(term).f for term in ("a", "b")])
    assert_allclose((fit.residuals(ROWS) ** 2).sum(), fit.sse)


def test_type_three_does_not_depend_on_the_contrasts():
    forms = ("a * b", "C(a, Helmert) * C(b, ref='yes')", "C(a, Poly) * C(b, Sum)")
    first, *others = (gr.fit(f"y ~ {form} + x", ROWS).anova("III").f for form in forms)
    assert_allclose(others, [first] * 2)


def test_an_empty_cell_is_nan_with_a_note():
    fit = gr.fit("y ~ a * b + x", ROWS.filter((pl.col("a") != "r") | (pl.col("b") == "no")))
    means, anova = fit.means("a"), fit.anova(3)
    assert np.isnan(means.estimate).tolist() == [False, False, True] and "no rows" in means.notes[0]
    assert np.isnan(anova.f[:2]).all() and "type III test of a, b" in anova.notes[0]
    assert_allclose(anova.f[2:], fit.anova(2).f[2:])


def test_a_main_effects_test_names_its_cell():
    fit = gr.fit("y ~ a * b + x", ROWS)
    assert "reference cell" in fit.test("a").notes[0] and "anova(3)" in fit.test("a").notes[0]
    assert not (fit.test("x").notes or fit.test("b:a").notes or fit.test("a, b, a:b").notes)


@pytest.mark.parametrize("df", [1, 3, 30, 1e4, 1e9])
@pytest.mark.parametrize("means", [2, 3, 12, 200])
def test_tukeys_tail(means, df):
    t = np.array([0, 0.3, 2, 3.5, 5])
    if means == 2:
        t = np.r_[t, 12, 30]
        assert_allclose(tukey_tail(t, 2, df), 2 * stats.t.sf(t, df), 1e-7)
    else:
        expected = stats.studentized_range.sf(t * 2**0.5, means, df)
        assert_allclose(tukey_tail(t, means, df), expected, 1e-6, 1e-7)


def test_dunnetts_method():
    groups = [ROWS.filter(a=level)["y"].to_numpy() for level in "qrp"]
    theirs = stats.dunnett(*groups[:2], control=groups[2], rng=0)
    ours = gr.fit("y ~ a", ROWS).means("a").pairs(control="p")
    assert_allclose(ours.p, theirs.pvalue, atol=1e-3)
    assert_allclose(ours.conf_int().T, theirs.confidence_interval(), atol=5e-3)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).conf_int(), ours.conf_int())


def test_what_is_too_large_or_unknown_is_refused():
    rng = np.random.default_rng(0)
    rows = {name: np.char.add("k", rng.integers(0, 40, 4000).astype(str)) for name in "abc"}
    fit = gr.fit(
        "y ~ a + b + c + log(x)", rows | {"y": rng.normal(size=4000), "x": rng.random(4000)}
    )
    for ask, message in (
        (lambda: fit.means("a * b * c"), "64,000 means or more, past the limit of 10,000"),
        (lambda: fit.means("a:b").pairs(), "past the limit of 100,000"),
        (lambda: fit.means("log(x)"), "is made from: x"),
        (lambda: fit.means("a", at={"b": "99"}), "no level '99'"),
        (lambda: fit.means("a", at={"x": -1}), "finite"),
        (lambda: fit.means("a", at={"x": "big"}), "text"),
        (lambda: fit.means("a", at={"x": None}), "missing value"),
        (lambda: fit.means("x").pairs(), "only one mean"),
        (lambda: fit.means("a").pairs("tukey", control="k3"), "all pairs"),
        (lambda: fit.slopes("x"), "needs rows"),
    ):
        with pytest.raises(gr.GramianError, match=message):
            ask()


@pytest.mark.parametrize("effects", ["", " | firm"])
def test_residuals_stand_where_their_rows_do(effects, tmp_path):
    rows = ROWS.with_row_index("row").with_columns(
        y=pl.when(pl.col("row") != 3).then("y"),
        x=pl.when(pl.col("row") != 8).then("x"),
        firm=pl.when(row=20).then(99).otherwise("firm"),
    )
    fit = gr.fit(f"y ~ x + a{effects}", rows, where="z < 1")
    used = (rows["z"] < 1).to_numpy() & ~np.isin(range(300), [3, 8, *[20] * bool(effects)])
    means = np.where(used, fit.predict(rows), np.nan)
    rows.write_csv(tmp_path / "rows.csv")
    for source in (rows, rows.to_pandas(), tmp_path / "rows.csv", [rows[:99], rows[99:]]):
        assert_allclose(fit.fitted(source), means)
        assert_allclose(fit.residuals(source), rows["y"].to_numpy() - means, atol=1e-12)
        assert fit.slopes("x", source).rows == used.sum() == fit.nobs
    assert_allclose(fit.residuals(iter([rows])), fit.residuals(rows))
    assert_allclose(fit.fitted(rows.drop("y")), fit.predict(rows))
    with pytest.raises(gr.GramianError, match="need the response"):
        fit.residuals(rows.drop("y"))


def test_residuals_of_arrays_and_of_other_estimators():
    X, y = ROWS.select("x", "z").to_numpy(), ROWS["y"].to_numpy()
    for model in (gr.fit(X, y), gr.ridge(X, y, penalty=9), gr.bayes(X, y)):
        assert_allclose(model.residuals(X, y), y - model.coef[0] - X @ model.coef[1:], atol=1e-12)
        assert_allclose(model.fitted(X), model.fitted((X, y)))


def test_a_smaller_model_keeps_to_the_larger_ones_rows():
    rows = ROWS.with_columns(z=pl.when(pl.col("z") < 1.5).then("z"))
    small = gr.fit("y ~ x + z", rows).drop("z")
    assert_array_equal(np.isnan(small.residuals(rows)), rows["z"].is_null())


def test_other_libraries_names():
    fit = gr.fit(formula="y ~ x", data=ROWS)
    for theirs, ours in (
        ("params", "coef"),
        ("bse", "stderr"),
        ("pvalues", "p"),
        ("resid", "residuals"),
    ):
        with pytest.raises(AttributeError, match=f"Use {ours}"):
            getattr(fit, theirs)
    with pytest.raises(AttributeError, match=r"'pvalues'\.$"):
        _ = gr.ridge("y ~ x", ROWS).pvalues


def test_a_value_that_one_row_alone_has_is_not_saved(tmp_path):
    rows = ROWS.with_columns(dose=pl.when(pl.col("x") == pl.col("x").max()).then(17).otherwise(5))
    with pytest.warns(gr.GramianWarning, match="spell out a single row"):
        gr.fit("y ~ log(dose) + z", rows).save(tmp_path / "model.json")
    assert "17.0" not in (tmp_path / "model.json").read_text()


def test_what_has_no_slope_or_no_mean_of_its_own_is_refused():
    absorbed = gr.fit("y ~ x:a | a", ROWS)
    steps = gr.fit("y ~ x + I(x * (a == 'q')) + floor(z)", ROWS)
    for ask, message in (
        (lambda: absorbed.means("a"), "absorbed effects depend on a"),
        (lambda: absorbed.means("x", at={"a": "p"}), "absorbed effects depend on a"),
        (lambda: steps.slopes("a", ROWS), "no slope"),
        (lambda: steps.slopes("z", ROWS), "no slope"),
    ):
        with pytest.raises(gr.GramianError, match=message):
            ask()
    assert steps.slopes(ROWS).table()["term"].to_list() == ["x"]
    found = steps.means("a", at={"a": ["q", "p"], "x": 2}).pairs()
    assert_same(found, steps.estimate("2 * I(x * (a == 'q'))"))


def test_lags_that_cross_a_panels_units_get_a_warning():
    with pytest.warns(gr.GramianWarning, match="from one level of firm into the next"):
        gr.fit("y ~ lag(y) | firm", ROWS)
