"""Robust standard errors against their definitions, on every route, and at their edges."""

import os
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exact import Exact, root
from scipy import sparse, stats

import gramian as gr
from gramian.estimators.saved import merge_files
from gramian.inference.covariance import robust
from gramian.io.files.file_source import FileSource
from gramian.rows.encoder import Encoder

X8 = np.arange(1.0, 9)
Y8 = np.array([2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4])
KINDS = [
    {"se": "hc0"},
    {"se": "hc1"},
    {"se": "hc2"},
    {"se": "hc3"},
    {"cluster": "firm"},
    {"cluster": ["firm", "year"]},
    {"se": "hac", "lags": 5},
    {"se": "hac", "lags": 2, "by": "firm", "time": "t", "step": "row"},
]
every_kind = pytest.mark.parametrize("errors", KINDS, ids=str)


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    a, b, firm = rng.normal(size=rows), rng.normal(size=rows), rng.integers(0, 40, rows)
    y = 1 + a - b + rng.normal(size=rows) * (1 + np.abs(a)) + np.sin(firm)
    groups = {"firm": firm, "year": rng.integers(1990, 2025, rows), "t": np.arange(rows)}
    return pl.DataFrame({"y": y, "a": a, "b": b, "w": rng.uniform(0.5, 2, rows), **groups})


def textbook(data, weights, se=None, cluster=None, lags=0, by=None, time=None, step=None):
    """The covariance of y ~ a + b, formed directly."""
    n, roots = data.height, np.sqrt(data[weights].to_numpy() if weights else np.ones(data.height))
    X, y = np.c_[np.ones(n), data["a"], data["b"]] * roots[:, None], data["y"].to_numpy() * roots
    bread = np.linalg.inv(X.T @ X)
    scores = X * (y - X @ (bread @ (X.T @ y)))[:, None]
    rest = 1 - ((X @ bread) * X).sum(axis=1)

    def clustered(*names):
        keys = sum(data[name].to_numpy() * 10_000**i for i, name in enumerate(names))
        codes = np.unique(keys, return_inverse=True)[1]
        sums = np.stack([np.bincount(codes, column) for column in scores.T])
        return sums @ sums.T * sums.shape[1] / (sums.shape[1] - 1) * (n - 1) / (n - 3)

    if isinstance(cluster, str):
        meat = clustered(cluster)
    elif cluster:
        meat = clustered(cluster[0]) + clustered(cluster[1]) - clustered(*cluster)
    elif se == "hac":
        meat, units = scores.T @ scores, data[by].to_numpy() if by else np.zeros(n)
        for own in (scores[units == unit] for unit in np.unique(units)):
            for lag in range(1, lags + 1):
                lagged = own[lag:].T @ own[:-lag]
                meat += (1 - lag / (lags + 1)) * (lagged + lagged.T)
    else:
        factor = {"hc0": 1, "hc1": n / (n - 3), "hc2": 1 / rest, "hc3": 1 / rest**2}[se]
        meat = scores.T * factor @ scores
    return bread @ meat @ bread


@every_kind
@pytest.mark.parametrize("weights", [None, "w"])
def test_many_chunks_match_the_definition_on_any_threads(errors, weights):
    data = sample(160_000)
    fit = gr.fit("y ~ a + b", data, weights=weights, threads=3, **errors)
    np.testing.assert_allclose(fit.vcov, textbook(data, weights, **errors), rtol=1e-8)
    alone = gr.fit("y ~ a + b", data, weights=weights, threads=1, **errors)
    assert np.array_equal(alone.vcov, fit.vcov)


@every_kind
def test_files_and_uneven_pieces_agree_with_one_table(errors, tmp_path):
    data = sample(500)
    data[:200].write_csv(tmp_path / "a.csv")
    data[200:].write_parquet(tmp_path / "b.parquet")
    pieces = [data[:0], data[:3], data[3:4].to_pandas(), data[4:]]
    for source in ([tmp_path / "a.csv", tmp_path / "b.parquet"], pieces, data.lazy()):
        fit = gr.fit("y ~ a + b", source, **errors)
        np.testing.assert_allclose(fit.vcov, textbook(data, None, **errors), rtol=1e-9)


@every_kind
def test_unused_rows_count_for_nothing(errors):
    data, row = sample(300), pl.col("t")
    holed = data.with_columns(
        a=pl.when(row % 31 != 3).then("a"),
        w=pl.when(row % 7 == 0).then(0).otherwise("w"),
        firm=pl.when(row % 7 != 0).then("firm"),
    )
    fit = gr.fit("y ~ a + b", holed, weights="w", where="t > 20", **errors)
    used = data.filter(row % 31 != 3, row % 7 != 0, row > 20)
    np.testing.assert_allclose(fit.vcov, textbook(used, "w", **errors), rtol=1e-9)


@pytest.mark.parametrize("errors", KINDS[:6], ids=str)
def test_frequency_weights_stand_for_repeated_rows(errors):
    data = sample(200).with_columns(k=pl.col("t") % 4 * 9)
    repeated = data[np.repeat(np.arange(200), data["k"])]
    fit = gr.fit("y ~ a + b", data, weights="k", weight_kind="frequency", **errors)
    np.testing.assert_allclose(fit.vcov, textbook(repeated, None, **errors), rtol=1e-9)


def test_arrays_take_their_clusters_as_arrays():
    data = sample(400)
    X, y, firm = data.select("a", "b").to_numpy(), data["y"].to_numpy(), data["firm"].to_numpy()
    for matrix in (X, np.c_[np.ones(400), X], sparse.csr_array(X), pd.DataFrame(X)):
        fit = gr.fit(matrix, y, cluster=[f"firm {each}" for each in firm])
        np.testing.assert_allclose(fit.vcov, textbook(data, None, cluster="firm"), rtol=1e-9)
    for both in ((firm, data["year"]), data.select("firm", "year").to_numpy()):
        expected = textbook(data, None, cluster=["firm", "year"])
        np.testing.assert_allclose(gr.fit(X, y, cluster=both).vcov, expected, rtol=1e-9)
    with pytest.raises(gr.GramianError, match="400 rows, but .* has 399"):
        gr.fit(X, y, cluster=firm[1:])


def test_dot_leaves_out_the_cluster_column():
    fit = gr.fit("y ~ .", sample(200).select("y", "a", "firm"), cluster="firm")
    assert fit.names == ("Intercept", "a")


@pytest.mark.parametrize(
    ("origin", "scale", "noise"),
    [(1.75e12, 1e6, 1.0), (0, 1e-150, 1.0), (0, 1e150, 1.0), (0, 1, 1e-8)],
)
@pytest.mark.parametrize("rows", [40, 5000])
def test_nine_digits_at_any_origin_scale_and_closeness(origin, scale, noise, rows):
    rng = np.random.default_rng(rows)
    u, v = rng.normal(size=(2, rows))
    X, y = np.c_[origin + scale * u, u + 1e-5 * v], u + noise * rng.normal(size=rows)
    exact, variances = Exact(X, y), [0, 0, 0]
    for x, response in zip(X, y, strict=True):
        row = exact._row(x)
        residual = Fraction(response) - sum(
            a * b for a, b in zip(row, exact.fractions, strict=True)
        )
        for j, inverse in enumerate(exact.inverse):
            pull = sum(a * b for a, b in zip(row, inverse, strict=True))
            variances[j] += Fraction(float(pull) * float(residual)) ** 2
    np.testing.assert_allclose(gr.fit(X, y, se="hc0").stderr, list(map(root, variances)), rtol=1e-9)


def test_a_quiet_group_keeps_its_digits_beside_a_loud_one():
    rng = np.random.default_rng(1)
    group = np.arange(6000) % 2
    y = rng.normal(size=6000) * np.where(group, 1, 1e-6)
    fit = gr.fit("y ~ g", {"y": y, "g": group}, se="hc0")
    assert fit.stderr[0] == pytest.approx(y[group == 0].std() / np.sqrt(3000), rel=1e-8)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_pitfall_leverage_one_under_hc3(order):
    data = {"y": Y8[order], "x": X8[order], "d": (X8 == 8).astype(int)[order]}
    fit = gr.fit("y ~ x + d", data, se="hc3")
    np.testing.assert_allclose(fit.stderr, [0.3033641404, 0.08998270219, np.nan], rtol=1e-9)
    assert np.isnan([fit.f, fit.test("d = 0").p]).all()
    assert fit.test("x = 0").p == pytest.approx(fit.p[1])
    assert np.isnan(fit.interval({"x": [2, 2], "d": [0, 1]})[:, 0]).tolist() == [False, True]
    assert "leverage 1" in str(fit)


def test_pitfall_cluster_labels_stay_in_step_with_dropped_rows():
    y = [3.3, 4.1, 7.1, 7.2, 8.9, 10.7, 15.4, 17.3, 17.1, 19.4]
    labels = [1, 1, 1, 2, 2, 2, 3, 3, 4, 4]
    data = {"y": y, "x": [1, None, *range(3, 11)], "c": labels}
    for cluster in ("c", labels):
        fit = gr.fit("y ~ x", data, cluster=cluster)
        np.testing.assert_allclose(fit.stderr, [1.12795775, 0.1466875358], rtol=1e-9)
    np.testing.assert_allclose(fit.p, 2 * stats.t.sf(np.abs(fit.t), 3))


def test_a_variance_of_nothing_but_rounding_is_undefined():
    fit = gr.fit("y ~ C(firm)", sample(400), cluster="firm")
    assert np.isnan(fit.stderr).all() and np.isnan(fit.f)
    assert "is undefined" in str(fit)


def test_too_few_clusters_leave_only_the_joint_test_undefined():
    fit = gr.fit("y ~ a + b", sample(100).with_columns(half=pl.col("t") % 2), cluster="half")
    assert np.isfinite(fit.stderr).all() and np.isnan(fit.f)
    assert "too few clusters" in str(fit)


@pytest.mark.parametrize("errors", [KINDS[3], KINDS[5]], ids=str)
def test_intervals_use_the_chosen_covariance(errors):
    data = sample(600)
    fit, vcov, x = gr.fit("y ~ a + b", data, **errors), textbook(data, None, **errors), [1, 2, -1]
    critical = stats.t.ppf(0.975, 34 if "cluster" in errors else 597)
    for kind, noise in (("confidence", 0), ("prediction", fit.sigma**2)):
        low, high = fit.interval({"a": 2, "b": -1}, kind=kind)[0]
        assert (high - low) / 2 == pytest.approx(critical * np.sqrt(x @ vcov @ x + noise))
    np.testing.assert_allclose(np.diff(fit.conf_int())[:, 0], 2 * critical * fit.stderr)


@every_kind
def test_saving_and_pickling_keep_every_bit(errors, tmp_path):
    fit = gr.fit("y ~ a + b", sample(300), **errors)
    fit.save(tmp_path / "model.json")
    for copy in (gr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert np.array_equal(copy.vcov, fit.vcov)
        assert str(copy) == str(fit) and "Standard errors: " in str(copy)


def test_several_responses_each_get_their_own(tmp_path):
    data = sample(300).with_columns(z=pl.when(pl.col("t") > 4).then(pl.col("y") ** 2))
    gr.fit("cbind(y, z) ~ a + b", data, se="hc3").save(tmp_path / "model.json")
    for name, fit in gr.load(tmp_path / "model.json").items():
        expected = textbook(data[5:].with_columns(y=name), None, se="hc3")
        np.testing.assert_allclose(fit.vcov, expected, rtol=1e-9)


def test_sampling_weights_imply_hc1():
    data, options = sample(100), {"weights": "w", "weight_kind": "sampling"}
    fit = gr.fit("y ~ a + b", data, **options)
    np.testing.assert_allclose(fit.vcov, textbook(data, "w", se="hc1"), rtol=1e-9)
    with pytest.raises(gr.GramianError, match="a Gram holds none"):
        gr.fit(fit.gram)
    assert gr.fit(fit.gram, se="classical").se == "classical"


def test_merging_never_passes_off_classical_errors(tmp_path):
    paths = [tmp_path / f"{number}.json" for number in range(3)]
    for seed, se in enumerate(("hc1", "hc1", None)):
        gr.fit("y ~ a", sample(50, seed), se=se).save(paths[seed])
    with pytest.raises(gr.GramianError, match="cannot be merged"):
        merge_files(paths[:2])
    with pytest.raises(gr.GramianError, match="classical.*hc1"):
        merge_files(paths[:0:-1])


@pytest.mark.parametrize(("most", "reads"), [(40_000, 1), (39_999, 2)])
def test_only_a_small_file_is_held_between_the_passes(most, reads, tmp_path, monkeypatch):
    (data := sample(20_000)).write_parquet(path := tmp_path / "data.parquet")
    asked, partitions = [], FileSource.partitions
    monkeypatch.setattr(FileSource, "partitions", lambda *a: asked.append(a) or partitions(*a))
    monkeypatch.setattr("gramian.io.replay._MOST_VALUES", most)
    fit = gr.fit("y ~ a", path, se="hc0")
    X = np.c_[np.ones(len(data)), data["a"]]
    pulls = np.linalg.pinv(X) * (data["y"].to_numpy() - X @ np.linalg.lstsq(X, data["y"])[0])
    np.testing.assert_allclose(fit.stderr, np.linalg.norm(pulls, axis=1), 1e-9)
    assert len(asked) == reads


@pytest.mark.parametrize("change", ["y", "a", "firm", "rows"])
def test_a_file_that_changes_between_the_passes(change, tmp_path, monkeypatch):
    data, path = sample(20_000), tmp_path / "data.parquet"
    data.write_parquet(path)

    def after_a_change(*arguments):
        edited = data[1:]
        if change != "rows":
            edited = data.with_columns(pl.col(change) + (pl.col("t") == 7))
        edited.write_parquet(path)
        os.utime(path, (0, 0))
        return robust.sandwiches_of(*arguments)

    monkeypatch.setattr("gramian.estimators.least_squares.result.sandwiches_of", after_a_change)
    with pytest.raises(gr.GramianError, match="changed between the two passes"):
        gr.fit("y ~ a", path, cluster="firm")


def test_nanosecond_times_are_told_apart():
    ticks = 1_750_000_000_000_000_000 + np.arange(8)
    for times in (ticks, ticks.astype("datetime64[ns]")):
        fit = gr.fit("y ~ x", {"y": Y8, "x": X8, "t": times}, se="hac", lags=0, time="t")
        np.testing.assert_allclose(fit.stderr, gr.fit(X8, Y8, se="hc0").stderr)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "one"}, "one cluster of one"),
        ({"cluster": "holed"}, "holed is missing at .*row 5"),
        ({"cluster": ["firm", "year", "t"]}, "one column or two"),
        ({"cluster": "frim"}, "Did you mean 'firm'"),
        ({"cluster": "firm", "se": "hc3"}, "cannot go with"),
        ({"se": "hc4"}, "se must be one of"),
        ({"lags": 2}, 'needs se="hac"'),
        ({"se": "hac", "lags": -1}, "lags must be a whole number"),
        ({"se": "hac", "lags": 50}, "only 50 rows"),
        ({"se": "hac", "time": "year"}, "not in order of time: year at .*row"),
        ({"se": "hac", "time": "one"}, "name its units with by="),
        ({"se": "hac", "time": "holed"}, "holed is missing"),
        ({"se": "hac", "weights": "one", "weight_kind": "frequency"}, "have no order"),
    ],
)
def test_refusals(options, message):
    data = sample(50).with_columns(one=1, holed=pl.when(pl.col("t") != 5).then("t"))
    with pytest.raises(gr.GramianError, match=message):
        gr.fit("y ~ a", data, **options)


def test_rows_that_cannot_be_read_twice_are_refused():
    with pytest.raises(gr.GramianError, match="can be read only once"):
        gr.fit("y ~ a", iter([sample(50)]), se="hc1")
    with pytest.raises(gr.GramianError, match="a Gram holds none"):
        gr.fit(gr.summarize("y ~ a", sample(50)), se="hc1")


@pytest.mark.filterwarnings("ignore:Collinear")
@pytest.mark.parametrize("errors", [{"se": "hc3"}, {"cluster": "c"}, {"se": "hac"}], ids=str)
@pytest.mark.parametrize(
    "formula", ["line ~ x", "y ~ C(x)", "y ~ 0", "y ~ 1", "y ~ 0 + nil", "nil ~ x"]
)
def test_degenerate_fits_give_no_infinity(formula, errors):
    data = {"y": Y8, "x": X8, "line": 2 * X8, "nil": 0 * X8, "c": X8 // 3}
    fit = gr.fit(formula, data, **errors)
    assert not np.isinf([*fit.stderr, *fit.t, *fit.vcov.ravel(), fit.f]).any()
    assert not np.isinf(fit.interval(data)).any()
    assert "Standard errors" in str(fit)


@pytest.mark.parametrize(
    "label",
    [
        pl.col("firm") * 10**17 - 2 * 10**18,
        pl.col("firm").cast(pl.UInt64) + 2**63,
        (pl.col("firm") * 6 - 120).cast(pl.Int8),
        pl.col("firm") * 1.0,
        pl.col("firm") / 8,
        pl.col("firm").cast(pl.Date),
        pl.col("firm").cast(str).cast(pl.Categorical),
    ],
    ids=["sparse", "unsigned", "small", "whole", "fractions", "dates", "text"],
)
def test_clusters_are_the_same_under_any_labels(label):
    data = sample(300).sort("firm")
    pieces = list(data.with_columns(firm=label).iter_slices(7))
    fit = gr.fit("y ~ a + b", pieces, cluster=["firm", "year"])
    np.testing.assert_allclose(fit.vcov, textbook(data, None, cluster=["firm", "year"]), rtol=1e-9)


def test_the_scale_of_sampling_weights_does_not_reach_intervals():
    data = sample(200).with_columns(w=pl.col("w") / pl.col("w").mean())
    usual = gr.fit("y ~ a", data, weights="w", se="hc1")
    fit = gr.fit("y ~ a", data, weights=data["w"] * 1000, weight_kind="sampling")
    for kind in ("prediction", "confidence"):
        np.testing.assert_allclose(fit.interval(data, kind=kind), usual.interval(data, kind=kind))


@pytest.mark.parametrize("se", ["hc1", "hc2", "hc3"])
@pytest.mark.parametrize("kind", [None, "precision", "frequency"])
def test_many_levels_give_the_errors_of_their_dummy_columns(se, kind):
    row, data = pl.col("t"), sample(12_000).sort("firm").with_columns(t=pl.int_range(12_000))
    data = data.with_columns(
        g=pl.when(row == 1).then(99).otherwise(pl.col("firm") * 2 + row % 2),  # one row is alone
        a=pl.when(row % 50 != 7).then(pl.col("a") + 1e9),
        y=pl.col("y") * pl.when(pl.col("firm") == 3).then(1e4).otherwise(1) * 1e100,
        w=row % 5 * 10**6 if kind == "precision" else row % 5,
    )
    options = {"se": se} | ({"weights": "w", "weight_kind": kind} if kind else {})
    dummies = data.select(
        "y", "a", "w", *((pl.col("g") == g).alias(f"g{g}") * 1 for g in [*range(1, 80), 99])
    )
    expected = gr.fit("y ~ . - w", dummies, **options).stderr
    fit = gr.fit("y ~ a + C(g)", list(data.iter_slices(5000)), **options)
    assert fit._solution.whitening(Encoder(fit.gram.formula)).by_levels
    assert np.isnan(fit.stderr[-1]) == (se != "hc1")
    np.testing.assert_allclose(fit.stderr, expected, rtol=1e-9)


def test_the_levels_of_the_clustering_column_draw_a_note():
    data = sample(4000)
    assert "C(firm)[" in gr.fit("y ~ a + C(firm)", data, cluster="firm").notes[-1]
    assert not gr.fit("y ~ a + C(year)", data, cluster="firm").notes[1:]
