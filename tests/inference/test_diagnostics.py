"""Influence, residual tests, findings and pictures."""

import io
import pickle

import numpy as np
import polars as pl
import pytest
from exact import Exact
from scipy import stats

import gramian as gr
from gramian.inference.diagnostics.clouds import EXTREMES, Cloud, Quantiles


def clean(rows, seed=0):
    rng = np.random.default_rng(seed)
    data = {"a": rng.normal(size=rows), "b": rng.uniform(0, 4, rows)}
    data["noise"], data["g"] = rng.normal(size=rows), rng.integers(0, 3, rows)
    return data | {"y": 2 + data["a"] - data["b"] + data["noise"]}


def kinds(data, formula="y ~ a + b", **options):
    return [found.kind for found in gr.fit(formula, data, **options).diagnose(data).findings]


def test_influence_is_what_leaving_each_row_out_does():
    data = pl.DataFrame(clean(25)).with_columns(w=pl.col("b") + 0.1)
    formula = "y ~ a + C(g) + offset(b)"
    fit = gr.fit(formula, data, weights="w")
    frame, weights, errors = fit.influence(data), data["w"].to_numpy(), []
    np.testing.assert_allclose(frame["fitted"] + frame["residual"], data["y"])
    for i, (fitted, residual, leverage, studentized, cook) in enumerate(frame.rows()):
        without = gr.fit(formula, data.filter(pl.int_range(25) != i), weights="w")
        moved = without.predict(data) - fit.predict(data)
        errors.append(data["y"][i] - fitted - moved[i])
        assert errors[-1] == pytest.approx(residual / (1 - leverage))
        assert cook == pytest.approx(weights @ moved**2 / fit.rank / fit.sigma**2)
        scale = without.sigma * np.sqrt((1 - leverage) / weights[i])
        assert studentized == pytest.approx(residual / scale)
    expected = np.sqrt(np.average(np.square(errors), weights=weights))
    assert fit.diagnose(data).loo_rmse == pytest.approx(expected)


def test_influence_stays_aligned_and_streams(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("id,x,y,w\n" + "".join(f"r{i},{i},{i * i % 7},1\n" for i in range(12)))
    path.write_text(path.read_text().replace("r2,2,", "r2,,").replace("r5,5,4,1", "r5,5,4,0"))
    fit = gr.fit("y ~ x", path, weights="w", where="id != 'r9'")
    frame = fit.influence(path, keep="id")
    assert frame.filter(pl.col("fitted").is_null())["id"].to_list() == ["r2", "r9"]
    assert frame.row(5)[3:] == (0.0, None, None)
    assert frame["leverage"].sum() == pytest.approx(2)
    fit.influence(path, keep="id", out=tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").equals(frame)
    with pytest.raises(gr.GramianError, match="also an input"):
        fit.influence(path, out=path)


def test_leverage_keeps_its_digits_on_timestamps():
    data = clean(6000)
    X = np.c_[1.75e12 + 1e6 * data["a"], data["a"] + 1e-5 * data["b"]]
    exact, frame = Exact(X, data["y"]), gr.fit(X, data["y"]).influence(X, data["y"])
    np.testing.assert_allclose(frame["leverage"][:20], list(map(exact.leverage, X[:20])), rtol=1e-9)


def test_a_row_of_leverage_one_has_no_influence_measures():
    data = clean(30) | {"d": np.arange(30) == 4}
    fit = gr.fit("y ~ a + b + d", data)
    assert fit.influence(data).row(4)[2:] == (1.0, None, None)
    found = fit.diagnose(data)
    assert np.isnan(found.loo_rmse) and [f.kind for f in found.findings] == ["leverage_one"]


def test_other_rows_are_refused(tmp_path):
    data = clean(100)
    fit = gr.fit("y ~ a", data)
    for other, message in ((clean(99), "99 of them"), (clean(100, 1), "residuals are not")):
        with pytest.raises(gr.GramianError, match=message):
            fit.influence(other, out=tmp_path / "out.csv")
        with pytest.raises(gr.GramianError, match=message):
            fit.diagnose(other)
    assert not list(tmp_path.iterdir())
    with pytest.raises(gr.GramianError, match="needs the rows"):
        fit.plot()
    with pytest.raises(gr.GramianError, match="Pass weights="):
        gr.fit("y ~ a", data, weights=data["b"]).influence(data)


def test_tests_over_many_chunks_match_their_definitions():
    data = clean(250_000)
    X, y = np.c_[data["a"], data["b"]], data["y"]
    fit = gr.fit(X, y)
    found, fitted = pickle.loads(pickle.dumps(fit.diagnose(X, y))), fit.predict(X)
    e = y - fitted
    assert found.breusch_pagan.statistic == pytest.approx(len(y) * gr.fit(X, e * e).r2, rel=1e-9)
    assert found.jarque_bera[:2] == pytest.approx(tuple(stats.jarque_bera(e)), rel=1e-9)
    assert found.durbin_watson.statistic == pytest.approx((np.diff(e) ** 2).sum() / fit.sse)
    assert found.reset.p == pytest.approx(
        gr.fit(np.c_[X, fitted**2, fitted**3], y).test("x3, x4").p
    )
    assert found.to_dict() == fit.diagnose((X, y), threads=1).to_dict()


def test_frequency_weights_are_diagnosed_as_repeated_rows():
    data = pl.DataFrame(clean(60)).with_columns(k=pl.col("g") * 8 + 1)
    repeated = data[rows := np.repeat(np.arange(60), data["k"])]
    counted, plain = (
        gr.fit("y ~ a", data, weights="k", weight_kind="frequency"),
        gr.fit("y ~ a", repeated),
    )
    np.testing.assert_allclose(counted.influence(data)[rows], plain.influence(repeated), rtol=1e-9)
    ours, theirs = counted.diagnose(data), plain.diagnose(repeated)
    for name in ("breusch_pagan", "reset", "jarque_bera", "loo_rmse"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name))


FAULTS = {
    "unequal_variance": lambda d: {"y": d["y"] + d["noise"] * d["b"] ** 1.5},
    "curvature": lambda d: {"y": d["y"] + (d["b"] - 2) ** 2},
    "collinearity": lambda d: {"b": d["a"] + 0.02 * d["b"], "y": d["noise"]},
    "influential_rows": lambda d: {"a": np.r_[len(d["a"]) ** 0.5, d["a"][1:]]},
    "outliers": lambda d: {"y": np.r_[d["y"][0] + 8, d["y"][1:]]},
    "serial_correlation": lambda d: {"y": d["y"] + np.roll(d["noise"], 1)},
    "non_normal": lambda d: {"y": d["y"] + np.exp(d["noise"]) * 2},
}


@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize("rows", [300, 30_000])
def test_each_planted_fault_is_found(kind, rows):
    data = clean(rows)
    assert kind in kinds(data | FAULTS[kind](data))


def test_unequal_variance_is_not_taken_for_curvature_and_weights_cure_it():
    data = clean(2000)
    data |= {"y": data["y"] + data["noise"] * np.exp(data["b"]), "w": (1 + np.exp(data["b"])) ** -2}
    assert "curvature" not in kinds(data)
    assert kinds(data, weights="w") == []


@pytest.mark.parametrize(("rows", "tries"), [(20, 40), (200, 40), (100_000, 2)])
def test_clean_data_rarely_raises_a_finding(rows, tries):
    alarms = sum(bool(kinds(clean(rows, seed), "y ~ a + b + C(g)")) for seed in range(tries))
    assert alarms <= tries // 20


def test_sampling_weights_are_not_taken_for_precisions():
    data = clean(3000)
    data["w"] = 1000 * np.exp(data["b"])
    assert kinds(data, weights="w", weight_kind="sampling") == []
    assert "unequal_variance" in kinds(data, weights="w")


@pytest.mark.parametrize("sizes", [[2] * 100, [2] * 50 + [300], [3, 20] * 20])
def test_small_groups_with_their_own_means_raise_nothing(sizes):
    groups = {"g": np.repeat(np.arange(len(sizes)), sizes)}
    found = [kinds(clean(sum(sizes), seed) | groups, "y ~ a + b + C(g)") for seed in range(10)]
    assert sum(map(bool, found)) <= 1


def test_serial_correlation_is_told_from_a_curve_and_from_a_wild_first_row():
    data = clean(2000)
    assert "serial_correlation" not in kinds(data | {"y": np.r_[1000, data["y"][1:]]})
    data["b"].sort()
    curve, drift = (data["b"] - 2) ** 2, np.convolve(data["noise"], np.ones(9), "same")
    assert "serial_correlation" not in kinds(data | {"y": curve + data["noise"]})
    data["b"] = clean(2000)["b"]
    both = kinds(data | {"y": (data["b"] - 2) ** 2 + drift})
    assert both[0] == "curvature" and "serial_correlation" in both


def test_a_trifle_is_no_finding_however_significant():
    data = clean(400_000)
    data["y"] += 0.03 * data["a"] ** 2 + 0.01 * data["noise"] * data["b"]
    found = gr.fit("y ~ a + b", data).diagnose(data)
    assert max(found.reset.p, found.breusch_pagan.p) < 1e-6 and not found.findings


def test_clouds_stay_small_and_keep_their_extremes():
    x, y = np.random.default_rng(0).normal(size=(2, 120_000))
    x[77], y[99_999] = 1e4, -300
    parts = [slice(start, start + 3000) for start in range(0, len(x), 3000)]
    first, *rest = (Cloud.of(x[part], y[part], np.abs(y[part])) for part in parts)
    cloud = sum(rest, first)
    assert cloud.points.shape[1] <= EXTREMES + 4 and cloud.grid.counts.size < 200**2
    assert 1e4 in cloud.points[0] and -300 in cloud.points[1]
    edges = [cloud.grid.edges(0), cloud.grid.edges(1)]
    assert np.array_equal(cloud.grid.counts, np.histogram2d(x, y, edges)[0])
    first, *rest = (Quantiles.of(y[part]) for part in parts)
    positions, values = sum(rest, first).ranked()
    assert len(values) < 2000
    np.testing.assert_allclose(values, np.quantile(y, positions, method="hazen"), atol=0.005)


def test_diagnostic_plots_show_the_residuals():
    data = clean(50)
    fit = gr.fit("y ~ a + b", data)
    figure, frame = fit.plot(data), fit.influence(data)
    assert len(figure.axes) == 4 and figure._repr_png_().startswith(b"\x89PNG")
    drawn = figure.axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(drawn, frame.select("fitted", "residual"))


def test_line_and_coefficient_plots_draw_the_fit():
    name = r"$\bad{$"
    data = clean(50) | {name: clean(50, 1)["a"]}
    fit = gr.fit(f"y ~ poly(b, 2) + `{name}`", data)
    axes = fit.plot(data, kind="line", at={name: 1}).axes[0]
    across, mean = axes.lines[0].get_data()
    adjusted = data["y"] + fit.coef[-1] * (1 - data[name])
    np.testing.assert_allclose(axes.collections[0].get_offsets(), np.c_[data["b"], adjusted])
    np.testing.assert_allclose(mean, fit.predict({"b": across, name: np.ones(len(across))}))
    figure = fit.plot(kind="coefficients")
    np.testing.assert_allclose(figure.axes[0].collections[1].get_offsets()[:, 0], fit.coef[1:])
    figure.savefig(io.BytesIO())  # the name is not valid mathematics
    with pytest.raises(gr.GramianError, match="Name one with x="):
        fit.plot(data, kind="line")


@pytest.mark.filterwarnings("ignore:Collinear")
@pytest.mark.parametrize(
    "formula", ["b ~ I(2*b)", "y ~ C(a)", "y ~ 0", "y ~ 1", "y ~ C(g)", "y ~ poly(a, 6)"]
)
def test_degenerate_fits_give_no_infinity(formula):
    data = clean(8)
    fit = gr.fit(formula, data)
    assert not np.isinf(fit.influence(data).to_numpy()).any()
    for result in (fit.diagnose(data), fit.anova(), fit.anova(2), fit.vif()):
        assert " inf " not in f"{result} ".replace("\n", " ")
    assert len(fit.plot(data).axes) == 4
