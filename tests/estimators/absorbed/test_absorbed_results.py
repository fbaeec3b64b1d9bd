"""What a model with absorbed effects can do once fitted, and the sources it can be fitted to."""

import base64
import copy
import datetime
import json
import pickle

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from panel_cases import CORE, ROWS, dummies, linked, quietly

import gramian as gr
from gramian.cli import run
from gramian.gram.absorbed import level_sums
from gramian.gram.model_file import checksum

MODEL = "y ~ x + z1 | worker + firm + year"
EXPLICIT = "y ~ x + z1 + C(worker) + C(firm) + C(year)"
APART = pl.DataFrame(
    {
        "worker": list("aabbccdd"),
        "firm": [1, 2, 1, 2, 3, 4, 3, 4],
        "x": [1.0, 4, 2, 2, 0, 3, 5, 1],
    }
).with_columns(y=2 * pl.col("x") + pl.Series([10, 11, 20, 21, 30, 35, 40, 45]))


def assert_same(fit, expected):
    assert (fit.nobs, fit.df_resid, fit.absorbed) == (
        expected.nobs,
        expected.df_resid,
        expected.absorbed,
    )
    assert_allclose(
        [*fit.coef, *fit.stderr, fit.r2], [*expected.coef, *expected.stderr, expected.r2], 1e-9
    )


def test_effects_are_normalised_in_each_component():
    effects = gr.fit("y ~ x | worker + firm", APART.reverse()).effects()
    assert effects.columns == ["factor", "level", "estimate", "component"]
    assert effects["level"].to_list() == list("abcd1234")
    assert effects["component"].to_list() == [1, 1, 2, 2, 1, 1, 2, 2]
    assert_allclose(effects["estimate"], [10, 20, 30, 40, 0, 1, 0, 5], atol=1e-12)


@pytest.mark.parametrize("terms", ["x", "poly(x, 2) + g + offset(u)"])
def test_effects_and_coefficients_add_up_to_the_prediction(terms):
    rows = CORE.with_columns(pl.col("t") + 100, pl.col("x") + 50)
    fit = gr.fit(f"y ~ {terms} | year[[z1]] + firm[t] + town^g", rows) if "g" not in terms else None
    fit = fit or gr.fit(f"y ~ {terms} | year[[z1]] + firm[t] + town", rows)
    value = {(f, level): estimate for f, level, estimate, _ in fit.effects().iter_rows()}
    means = gr.design_matrix(f"y ~ {terms}", rows).to_numpy()[:, 1:] @ fit.coef
    for mean, row, expected in zip(means, rows.to_dicts(), fit.predict(rows), strict=True):
        mean += value["year[[z1]]", str(row["year"])] * row["z1"] + value["firm", str(row["firm"])]
        mean += value["firm[[t]]", str(row["firm"])] * row["t"]
        if "g" in terms:
            mean += value["town", str(row["town"])] + row["u"]
        else:
            mean += value.get(("town^g", f"{row['town']}^{row['g']}"), np.nan)
        assert mean == pytest.approx(expected, abs=1e-9, nan_ok=True)


def test_new_and_unlinked_levels_never_give_a_number():
    fit = gr.fit("y ~ x | worker + firm", APART)
    new = pl.DataFrame({"worker": ["a", "a", "e", None], "firm": [2, 3, 1, 1], "x": [0.0] * 4})
    assert_allclose(fit.predict(new, unseen="nan"), [11, np.nan, np.nan, np.nan])
    with pytest.raises(gr.GramianError, match="worker is 'a' and firm is '3' at .*row 1, but"):
        fit.predict(new[:2])
    with pytest.raises(gr.GramianError, match="worker is 'e' at .*row 2, a level that"):
        fit.predict(new)


def test_a_slope_that_a_level_does_not_determine_is_not_guessed():
    rows = CORE.with_columns(t=pl.when(pl.col("firm") == 0).then(0.1).otherwise("t"))
    fit, new = gr.fit("y ~ x | firm[t]", rows), {"firm": [0, 0, 1], "t": [0.1, 2, 2], "x": [0] * 3}
    assert np.isnan(fit.predict(new, unseen="nan")).tolist() == [False, True, False]


def test_influence_and_tests_equal_those_with_dummies():
    fit, explicit = (gr.fit(formula, CORE, weights="w") for formula in (MODEL, EXPLICIT))
    assert_allclose(fit.influence(CORE), explicit.influence(CORE), atol=1e-9)
    assert fit.diagnose(CORE).loo_rmse == pytest.approx(explicit.diagnose(CORE).loo_rmse, 1e-9)
    assert fit.test("x = 2 * z1").p == pytest.approx(explicit.test("x = 2 * z1").p, rel=1e-8)
    assert fit.f == pytest.approx(explicit.test("x, z1").f, rel=1e-9)
    assert_allclose(fit.anova(2).f[:2], explicit.anova(2).f[:2], rtol=1e-9)
    assert gr.compare(gr.fit(MODEL.replace("+ z1", ""), CORE, weights="w"), fit).f == pytest.approx(
        explicit.test("z1").f, rel=1e-9
    )
    assert_allclose(fit.score(CORE[::2]), explicit.score(CORE[::2]), rtol=1e-9)


def test_smaller_models_keep_the_effects():
    fit = gr.fit("y ~ x + z1 + t | worker + year", ROWS, cluster="firm")
    expected = gr.fit("y ~ x + z1 | worker + year", ROWS, cluster="firm")
    for smaller in (fit.drop("t", source=ROWS), fit.stepwise("bic", source=ROWS)):
        assert_same(smaller, expected)
        assert_allclose(smaller.predict(ROWS), expected.predict(ROWS), atol=1e-9)


def test_findings_speak_of_what_the_effects_leave(tmp_path):
    rows = linked(0, 600, 30)
    assert not gr.fit("y ~ x + z | worker + firm + year", rows).diagnose(rows).findings
    bent = rows.with_columns(pl.col("y") + pl.col("z") ** 2)
    fit = gr.fit("y ~ x + z | worker + firm + year", bent)
    first = fit.report(bent, tmp_path / "page.html").findings[0]
    assert (first.kind, "curve in z" in first.detail) == ("curvature", True)
    assert "Absorbed: worker (" in (tmp_path / "page.html").read_text()


def test_the_line_runs_through_the_means():
    fit = gr.fit("y ~ x | worker + year", CORE)
    lines = fit.plot(CORE, kind="line").axes[0].lines
    x, y = max((line.get_xydata() for line in lines), key=len).T
    assert_allclose(y, CORE["y"].mean() + fit.coef[0] * (x - CORE["x"].mean()), atol=1e-10)
    assert len(fit.plot(CORE).axes) == 4


def test_penalised_and_bayesian_fits_are_those_of_the_within_columns():
    effects = np.hstack([dummies(CORE, key) for key in ("worker", "firm", "year")])
    values = CORE.select("x", "z1", "y").to_numpy()
    within = values - effects @ np.linalg.lstsq(effects, values)[0]
    X, y = within[:, :2], within[:, 2]
    for estimator, penalty in ((gr.ridge, 40.0), (gr.lasso, 0.3)):
        fit = estimator(MODEL, ROWS, penalty=penalty)
        assert_allclose(fit.coef, estimator(X, y, penalty=penalty, intercept=False).coef, 1e-9)
        assert_allclose(CORE["y"] - fit.predict(CORE), y - X @ fit.coef, atol=1e-9)
    assert_allclose(gr.bayes(MODEL, ROWS, prior="flat").conf_int(), gr.fit(MODEL, ROWS).conf_int())
    free = len(CORE) - np.linalg.matrix_rank(effects)
    assert gr.bayes(MODEL, ROWS).df == free
    assert gr.ridge(MODEL, ROWS, penalty=0).effective_df == pytest.approx(len(CORE) - free + 2)
    updated = gr.bayes(MODEL, ROWS[::2]).update(ROWS[1::2])
    assert_allclose(updated.conf_int(), gr.bayes(MODEL, ROWS).conf_int(), rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("descend", gr.descend),
        ("objective", gr.objective),
        ("design_matrix", gr.design_matrix),
        ("cross_validate", gr.cross_validate),
        ("lasso without a penalty", gr.lasso),
        ("fit_groups", lambda *data: gr.fit_groups(*data, by="g")),
        ("rolling", lambda *data: gr.rolling(*data, 50)),
        ("no intervals", lambda *data: gr.fit(*data).interval(ROWS)),
        ("no intervals", lambda *data: gr.bayes(*data).distribution(ROWS)),
        ("compare", lambda *data: gr.compare(gr.fit("y ~ x", ROWS), gr.fit(*data))),
    ],
)
def test_what_cannot_absorb_says_so_by_name(name, call):
    with pytest.raises(gr.GramianError, match=name):
        call(MODEL, ROWS)


KEYS = {
    "sparse": pl.col("worker") * 2**40 - 2**62,
    "past 2**53": pl.col("worker") + 2**60,
    "unsigned": pl.col("worker").cast(pl.UInt64) + 2**63,
    "fractions": pl.col("worker") / 7,
    "whole floats": pl.col("worker").cast(pl.Float32),
    "text": pl.format("w{}", "worker"),
    "categorical": pl.format("w{}", "worker").cast(pl.Categorical),
    "dates": pl.lit(datetime.date(2020, 1, 1)) + pl.duration(days="worker"),
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_of_any_type(kind, tmp_path):
    rows, expected = ROWS.with_columns(worker=KEYS[kind]), gr.fit(MODEL, ROWS)
    rows.write_csv(path := tmp_path / "rows.csv")
    for source in (rows, rows.to_pandas(), path, [rows[:100], rows[100:].to_arrow()]):
        fit = gr.fit(MODEL, source)
        assert_same(fit, expected)
        for new in (rows, path):
            assert_allclose(fit.predict(new), expected.predict(ROWS), atol=1e-9)


@pytest.mark.parametrize(
    "formula", [MODEL, "y ~ x * g + I(x^2) | firm[t] + town^year", "y ~ x | worker[t]"]
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_parts_in_any_form_give_the_fit_on_all_rows(formula, weights, tmp_path):
    """The parts differ in their levels, origins, scales and types of key."""
    rows = ROWS.sort("g").with_columns(pl.col("x", "t") * (1 + 1e3 * (pl.col("g") == "c")))
    parts = [rows[:3], rows[3:150].cast({"firm": pl.String}), rows[150:].cast({"firm": pl.Float64})]
    for number, part in enumerate(parts):
        part.write_parquet(tmp_path / f"{number}.parquet")
        gr.summarize(formula, part, weights=weights).save(tmp_path / f"{number}.json")
    expected = gr.fit(formula, rows, weights=weights)
    assert_same(gr.fit(sum(gr.load(tmp_path / f"{n}.json") for n in range(3))), expected)
    on_dask = dd.from_pandas(rows.to_pandas(), npartitions=4)
    for source in (iter(parts), tmp_path / "*.parquet", on_dask):
        assert_same(gr.fit(formula, source, weights=weights), expected)
    robust = gr.fit(formula, on_dask, weights=weights, cluster="town")
    assert_same(robust, gr.fit(formula, rows, weights=weights, cluster="town"))
    assert_allclose(np.asarray(robust.predict(on_dask)), expected.predict(rows), 1e-7, 1e-7)


@pytest.mark.parametrize("weights", [None, "w"])
def test_links_among_few_levels_do_not_grow_with_the_rows(monkeypatch, weights):
    rows = linked(0, 3000, 12).with_columns(size=pl.col("firm").sqrt() + pl.col("year"))
    rows = rows.with_columns(
        firm=pl.when(pl.col("x") < pl.col("x").max()).then("firm").otherwise(99)
    )
    expected = quietly(gr.fit, "y ~ x + size | firm + year", rows, weights=weights)
    monkeypatch.setattr(level_sums, "_MERGED_FROM", 100)
    gram = gr.summarize("y ~ x + size | firm + year", rows, weights=weights)
    assert gram.nbytes < 10_000
    assert_same(quietly(gr.fit, gram), expected)


@pytest.mark.parametrize("errors", [{}, {"cluster": "firm"}, {"se": "dk", "time": "year"}])
def test_a_saved_model_works_without_its_links(tmp_path, errors):
    fit = gr.fit("y ~ x + z1 | worker + firm[t] + g^year", ROWS, **errors)
    fit.save(path := tmp_path / "model.json")
    for other in (gr.load(path), pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        assert (str(other), other.to_dict()) == (str(fit), fit.to_dict())
        assert_allclose(other.predict(ROWS), fit.predict(ROWS), atol=1e-10)
        assert_allclose(other.effects()["estimate"], fit.effects()["estimate"], atol=1e-10)
        assert_allclose(other.influence(ROWS), fit.influence(ROWS), atol=1e-9)
        assert_same(other.drop("z1", source=ROWS), fit.drop("z1", source=ROWS))
    with pytest.raises(gr.GramianError, match="not the rows that were fitted"):
        gr.load(path).diagnose(ROWS.with_columns(pl.col("y") * 2))
    with pytest.raises(gr.GramianError, match="links.*sums=True"):
        gr.load(path).gram + fit.gram


def test_a_model_file_tells_neither_links_nor_a_singleton(tmp_path):
    gr.fit(MODEL, ROWS.sample(fraction=1, shuffle=True, seed=0)).save(path := tmp_path / "m.json")
    saved = json.loads(path.read_text())
    assert saved["gram"]["by_level"] is None
    for effect in saved["results"][0]["predictor"]["effects"]["effects"]:
        assert effect["keys"][0] == sorted(effect["keys"][0])
    assert np.isnan(gr.load(path).predict(ROWS[-3:])).all()


@pytest.mark.parametrize(
    "damage",
    [
        lambda effects: effects["effects"][0]["keys"][0].append(999),
        lambda effects: effects["effects"][1]["keys"].append([1]),
        lambda effects: effects["effects"].reverse(),
        lambda effects: effects["pairs"][0][0][1].pop(),
        lambda effects: effects["effects"].pop(),
    ],
)
def test_damaged_effects_are_refused(tmp_path, damage):
    gr.fit(MODEL, ROWS).save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text())
    damage(saved["results"][0]["predictor"]["effects"])
    path.write_text(json.dumps(saved | {"sha256": checksum(saved)}))
    with pytest.raises(gr.GramianError, match="damaged"):
        gr.load(path)


def test_the_command_fits_saves_merges_and_predicts(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, part in (("a", ROWS[::2]), ("b", ROWS[1::2])):
        part.write_csv(f"{name}.csv")
        assert run(["fit", MODEL, f"{name}.csv", "--save", f"{name}.json", "--save-sums"]) == 0
    capsys.readouterr()
    expected = gr.fit(MODEL, ROWS)
    assert run(["merge", "a.json", "b.json", "--json", "--save", "all.json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["absorbed"], printed["singletons"]) == (expected.absorbed, 3)
    assert printed["r2_within"] == pytest.approx(expected.r2_within)
    assert run(["predict", "all.json", "a.csv", "--out", "means.parquet"]) == 0
    assert_allclose(pl.read_parquet("means.parquet").to_series(), expected.predict(ROWS[::2]))
    options = ["--se", "dk", "--time", "year", "--diagnose", "--effects", "effects.parquet"]
    assert run(["fit", MODEL, "a.csv", "b.csv", *options]) == 0
    assert "Driscoll-Kraay, 1 lag" in capsys.readouterr().out
    assert_allclose(
        pl.read_parquet("effects.parquet")["estimate"], expected.effects()["estimate"], atol=1e-9
    )


def test_a_large_factor_suggests_absorbing():
    assert "y ~ x | worker" in str(gr.fit("y ~ x + C(worker)", linked(0, 250)))


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_many_text_keys_stay_apart(kind, tmp_path):
    """Some are prefixes of others, some are long, and some rows have none."""
    rows = linked(0, 9000, 300).sample(fraction=1, shuffle=True, seed=0)
    rows = rows.with_columns(worker=pl.when(pl.col("t") < 2.5).then("worker"))
    name = pl.format("é{}{}", pl.lit("_" * 40).str.head(pl.col("worker") % 41), "worker")
    named = rows.with_columns(worker=name.cast(kind), firm=pl.col("firm").cast(pl.String))
    named.write_parquet(path := tmp_path / "rows.parquet")
    frame = named.to_pandas().assign(firm=rows["firm"].to_numpy()).astype({"firm": "category"})
    for cluster in ("worker", "year"):
        expected = gr.fit("y ~ x | worker + firm^year", rows, cluster=cluster, where="z < 2")
        for source in (named, named.to_arrow(), frame, path):
            fit = gr.fit("y ~ x | worker + firm^year", source, cluster=cluster, where="z < 2")
            assert_same(fit, expected)
    means = expected.predict(rows, unseen="nan")
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(named, unseen="nan"), means, atol=1e-7)


def test_a_model_file_lacks_each_levels_value_of_an_aliased_column(tmp_path):
    rows = CORE.with_columns(secret=pl.col("worker").sin(), twice=2 * pl.col("x") + 1)
    fit = quietly(gr.fit, "y ~ x + secret + twice | worker + year", rows)
    fit.save(path := tmp_path / "model.json")
    table = json.loads(path.read_text())["results"][0]["predictor"]["effects"]["effects"][0][
        "table"
    ]
    columns = np.frombuffer(base64.b64decode(table["base64"])).reshape(45, -1).T
    assert all(np.ptp(column) < 1e-3 for column in columns[1:])
    with pytest.warns(gr.GramianWarning, match="sums=True"):
        assert_allclose(gr.load(path).predict(rows), fit.predict(rows), atol=1e-10)
    assert np.isnan(quietly(gr.load(path).predict, rows.with_columns(twice=-99.0))).all()


def test_the_sums_of_a_lone_singleton_are_left_out(tmp_path):
    with pytest.warns(gr.GramianWarning, match="spell out a single row"):
        gr.fit(MODEL, ROWS[:-2]).save(path := tmp_path / "model.json")
    assert json.loads(path.read_text())["gram"]["sums"] is None
    assert str(gr.load(path)) == str(gr.fit(MODEL, ROWS[:-2]))


@pytest.mark.parametrize("weights", [None, "w"])
def test_curvature_and_spread_show_through_large_effects(weights):
    rng = np.random.default_rng(0)
    unit = np.arange(600) // 2
    x, noise = rng.normal(size=600) + 3 * rng.normal(size=300)[unit], rng.normal(size=600)
    rows = {"unit": unit, "x": x, "bent": x * x + noise, "fanned": x + np.exp(x / 3) * noise}
    rows["w"] = rng.uniform(1, 2, 600)
    fit = gr.fit("bent ~ x | unit", rows, weights=weights)
    larger = gr.fit("bent ~ x + I(x^2) + I(x^3) | unit", rows, weights=weights)
    found = fit.diagnose(rows)
    assert found.reset.statistic == pytest.approx(gr.compare(fit, larger).f, rel=1e-8)
    assert "curvature" in [finding.kind for finding in found.findings]
    found = gr.fit("fanned ~ x | unit", rows, weights=weights).diagnose(rows)
    assert found.breusch_pagan.p < 1e-6
    assert "unequal_variance" in [finding.kind for finding in found.findings]


@pytest.mark.parametrize("formula", ["y ~ x | hour", "y ~ x + C(hour)"])
def test_levels_that_are_times_are_matched_by_instant(formula):
    hours = pl.datetime(2024, 1, 1, time_zone="America/New_York") + pl.duration(hours="firm")
    rows = CORE.with_columns(hour=hours)
    fit, moved = (
        gr.fit(formula, rows),
        rows.with_columns(pl.col("hour").dt.convert_time_zone("UTC")),
    )
    assert_allclose(fit.predict(moved), fit.predict(rows))
    with pytest.raises(gr.GramianError, match="one zone"):
        gr.fit(formula, [rows.to_arrow(), moved])
