"""What can be done with a mixed model or a GLS fit: tests, tables, files, pictures and commands."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from correlated_designs import mixed_design, series_design
from numpy.testing import assert_allclose, assert_array_equal

import gramian as gr
from gramian.cli import run

ROWS, SERIES = mixed_design(6)[1], series_design(2)[1].sort("year")
FORMULA = "y ~ x + f + (1 + x | g) + (1 | h)"


@pytest.fixture(scope="module")
def fit():
    return gr.mixed(FORMULA, ROWS)


@pytest.fixture(scope="module")
def series():
    return gr.gls("y ~ x + f", SERIES, ar=1, time="year", by="unit")


def test_every_way_to_ask_for_one_slope_agrees(fit):
    slopes, test, table = fit.slopes("x", ROWS["x", "f"]), fit.test("x = 0"), fit.anova(2)
    found = [fit["x"], fit.estimate("2 * x")]
    assert_allclose(
        [*slopes.df, test.df_resid, table.df_resid[0], *(e.df for e in found)], fit.df[1]
    )
    assert_allclose([*slopes.p, test.p, table.p[0], *(each.p for each in found)], fit.p[1])
    for each in (
        slopes,
        test,
        table,
        found[0],
        fit.means("f").pairs("holm"),
        fit.means("f").pairs(control="a"),
    ):
        assert str(pickle.loads(pickle.dumps(each))) == str(each) and " df " in str(each)


def test_a_joint_test_does_not_depend_on_the_contrasts(fit):
    other = gr.mixed(FORMULA.replace("+ f", "+ C(f, Helmert)"), ROWS).anova(3)
    test = fit.test("f[b] = f[c], 1000 * f[c] = 0")
    assert_allclose([test.f, test.df_resid], [other.f[1], other.df_resid[1]], 1e-6)


def test_compare(fit):
    small, plain = gr.mixed(FORMULA.replace("+ f", ""), ROWS), gr.fit("y ~ x + f", ROWS)
    by_ml = [gr.mixed(each.formula, ROWS, method="ml").loglik for each in (small, fit)]
    found = gr.compare(fit, small)
    assert (found.method, found.df, found.lr) == ("ml", 2, pytest.approx(2 * np.ptp(by_ml)))
    fewer = gr.mixed("y ~ x + f + (x || g)", ROWS)
    found = gr.compare(fewer, fit)
    assert (found.method, found.df, found.loglik) == ("reml", 2, (fewer.loglik, fit.loglik))
    assert gr.compare(plain, fit).loglik == pytest.approx((plain.loglik, by_ml[1]))
    for other, cause in (
        (gr.mixed("y ~ z + (1 | g)", ROWS), "not within"),
        (gr.mixed("y ~ x + (1 | top)", ROWS), "not within"),
        (gr.mixed("y ~ x + (1 | g)", ROWS[1:]), "same rows"),
        (gr.mixed("y ~ x + (1 | g)", ROWS.with_columns(pl.col("x") * 24)), "same rows"),
        (gr.mixed("y ~ x + (1 | g)", ROWS.with_columns(pl.col("g") // 2)), "same rows"),
        (gr.fit("y ~ x", ROWS, se="hc1"), "classical errors"),
        (fit, "same model"),
    ):
        with pytest.raises(gr.GramianError, match=cause):
            gr.compare(other, fit)


@pytest.mark.parametrize(
    ("small", "large", "df", "is_on_a_boundary"),
    [
        ("x + (1 | g)", "poly(x, 2) + (1 | g)", 1, False),
        ("1 + (1 | g)", "0 + f + (1 | g)", 2, False),
        ("f + (1 | g/f)", "f + (0 + f | g)", 4, True),
        ("x + (x || g)", "x + (x | g)", 1, False),
    ],
)
def test_models_that_are_nested_by_their_spans(small, large, df, is_on_a_boundary):
    found = gr.compare(*(gr.mixed(f"y ~ {terms}", ROWS) for terms in (small, large)))
    assert found.df == df and ("too large" in str(found)) == is_on_a_boundary


def test_side_by_side(fit, series):
    text = str(gr.side_by_side(fit, gr.fit("y ~ x", ROWS), series, stars=True))
    assert all(
        part in text for part in ("Std. dev. of x by g", "AR(1) correlation", "An AIC by REML")
    )


@pytest.mark.parametrize("sums", [False, None, True])
def test_saving(fit, series, sums, tmp_path):
    for model, rows in ((fit, ROWS), (series, SERIES)):
        model.save(path := tmp_path / "model.json", sums=sums)
        for loaded in (gr.load(path), pickle.loads(pickle.dumps(gr.load(path)))):
            assert str(loaded) == str(model)
            assert_array_equal(loaded.predict(rows), model.predict(rows))
            assert model is series or loaded.random_effects().equals(fit.random_effects())
            if sums is not False:
                assert str(loaded.means("f").pairs()) == str(model.means("f").pairs())
                assert loaded.to_dict() == model.to_dict()
            if sums or (sums is None and model is series):
                assert_allclose(loaded.interval(rows), model.interval(rows), 1e-7)
            else:
                with pytest.raises(gr.GramianError, match="sums=True"):
                    loaded.interval(rows)


def test_pickles_and_summaries_that_add(fit):
    assert_allclose(pickle.loads(pickle.dumps(fit)).interval(ROWS), fit.interval(ROWS), 1e-7)
    both = gr.mixed(gr.summarize(FORMULA, ROWS[:70]) + gr.summarize(FORMULA, ROWS[70:]))
    assert_allclose([both.loglik, *both.predict(ROWS)], [fit.loglik, *fit.predict(ROWS)], 1e-7)


def test_the_threads_change_no_bit():
    rng = np.random.default_rng(0)
    g, h, x = (
        rng.integers(9000, size=300_000),
        rng.integers(90, size=300_000),
        rng.normal(size=300_000),
    )
    rows = {
        "y": np.sin(g) + np.cos(g) * x + np.sin(h) + rng.normal(size=len(g)),
        "g": g,
        "h": h,
        "x": x,
    }
    one, two = (gr.mixed("y ~ x + (x | g) + (1 | h)", rows, threads=n) for n in (1, 2))
    assert_array_equal([one.loglik, *one.stderr, *one.df], [two.loglik, *two.stderr, *two.df])


def test_missing_values_and_score(fit):
    new = {"x": [1, None, 1, 1], "f": ["a"] * 4, "g": [0, 0, None, -1], "h": [0, 0, 0, -1]}
    assert np.isnan(fit.interval(new)).all(axis=1).tolist() == [False, True, True, False]
    assert fit.predict(new)[3] == pytest.approx(fit.coef[:2].sum())
    assert fit.score(ROWS).rmse == pytest.approx(np.sqrt(np.mean(fit.residuals(ROWS) ** 2)))


def test_pictures_and_the_report(fit, series, tmp_path):
    assert [axes.get_title("left") for axes in fit.plot().axes] == [
        "Intercept by g",
        "x by g",
        "Intercept by h",
    ]
    drawn = fit.plot(ROWS).axes[0].collections[0].get_offsets()
    assert_allclose(drawn, np.c_[fit.fitted(ROWS), fit.residuals(ROWS)])
    with pytest.raises(gr.GramianError, match="not the rows"):
        fit.plot(ROWS[1:])
    for model, rows, pictures in ((fit, ROWS, 5), (series, SERIES, 4)):
        model.report(rows, tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text()
        assert page.count("<img") == pictures and "Nothing stands out" not in page


def test_the_commands(fit, series, tmp_path, capsys, monkeypatch):
    def shown(*arguments):
        assert not run([*arguments, "--json"])
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    for name, rows in (("a", ROWS[:90]), ("b", ROWS[90:]), ("series", SERIES)):
        rows.write_csv(f"{name}.csv")
    files = ["--effects", "effects.csv", "--plot", "plot.png", "--report", "page.html"]
    found = shown("mixed", FORMULA, "a.csv", "b.csv", "--anova", "3", "--means", "f", *files)
    assert_allclose([*found["df"], *found["anova"]["p"]], [*fit.df, *fit.anova(3).p], 1e-6)
    assert_allclose(pl.read_csv("effects.csv")["estimate"], fit.random_effects()["estimate"], 1e-6)
    for name in "ab":
        shown("mixed", FORMULA, f"{name}.csv", "--save", f"{name}.json", "--save-sums")
    assert shown("merge", "a.json", "b.json")["loglik"] == pytest.approx(fit.loglik)
    found = shown("gls", "y ~ x + f", "series.csv", "--ar", "1", "--time", "year", "--by", "unit")
    assert found["rho_interval"] == pytest.approx(series.rho_interval())
    np.save("S.npy", np.diag(1 / SERIES["w"]))
    found = shown("gls", "y ~ x", "series.csv", "--covariance", "S.npy")
    assert found["coef"] == pytest.approx(gr.fit("y ~ x", SERIES, weights="w").coef)


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_the_files_of_version_2_open(suffix):
    """Of the docstrings' examples. The mixed model's is balanced, and nlme gave the other's rho."""
    folder = Path(__file__).parents[2] / "reference" / "version-2-correlated"
    mixed, series = (
        gr.load(path) if suffix == "json" else pickle.loads(path.read_bytes())
        for path in (folder / f"mixed.{suffix}", folder / f"gls.{suffix}")
    )
    assert_allclose(
        [*mixed.coef, mixed.sigma**2, mixed.test("x = 0").df_resid], [4.75, 2.25, 11 / 24, 3], 1e-6
    )
    assert mixed.predict({"x": [1], "g": ["z"]}) == pytest.approx(7)
    assert_allclose(mixed.predict({"x": [0], "g": ["b"]}), 4.75 + 3.625 * (1 - 11 / 491), 1e-6)
    assert series.rho == pytest.approx(0.4549912, abs=1e-5) and series.anova().df_resid == [10]
