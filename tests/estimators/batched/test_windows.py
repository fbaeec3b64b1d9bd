import io

import numpy as np
import polars as pl
import pytest
from exact import Exact
from fresh import FORMULAS, HARD, assert_exact, fresh, hard_rows, simulated, with_gaps
from polars.testing import assert_frame_equal

import gramian as gr
from gramian import cli

TABLE = simulated(400)


def assert_row_matches(result, row, fit):
    assert tuple(result.columns) == (*fit.names, *(f"{name}_std_error" for name in fit.names))
    np.testing.assert_allclose(result.row(row), [*fit.coef, *fit.stderr], rtol=1e-9)


def test_an_outlier_leaves_nothing_behind():
    y = [2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4, 17.8, 20.3]
    result = gr.rolling("y ~ x", {"x": [1, 1e9, *range(3, 11)], "y": y}, window=4)
    assert result.columns == ["Intercept", "x"]
    assert result["x"].is_null().to_list() == [True] * 3 + [False] * 7
    np.testing.assert_allclose(result["x"][5:], [2.2, 1.84, 2.12, 1.87, 2.15], rtol=1e-13)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"weights": "n", "weight_kind": "frequency"}]
)
def test_each_window_matches_a_fresh_fit(formula, options):
    table = with_gaps(TABLE)
    moving = gr.rolling(formula, table, 90, stderr=True, **options)
    expanding = gr.rolling(formula, table, "expanding", stderr=True, **options)
    assert moving.null_count().row(0) == (89,) * moving.width
    for row in (89, 90, 133, 179, 180, 399):
        assert_row_matches(moving, row, fresh(formula, table[row - 89 : row + 1], **options))
        assert_row_matches(expanding, row, fresh(formula, table[: row + 1], **options))


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(("window", "rows", "step"), [(25, 120, 1), (700, 1700, 111)])
def test_hard_windows_match_exact_arithmetic(kind, window, rows, step):
    columns = hard_rows(kind, rows, np.random.default_rng(2))
    result = gr.rolling("y ~ x + z", columns, window, weights="w", stderr=True).to_numpy()
    for stop in range(window, rows + 1, step):
        x, z, y, w = (column[stop - window : stop] for column in columns.values())
        assert_exact(Exact([x, z], y, w), result[stop - 1, :3], result[stop - 1, 3:])


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("factor", [0.5, 0.97, 1])
def test_forgetting_is_a_fit_with_fading_weights(kind, factor):
    columns = hard_rows(kind, 300, np.random.default_rng(3))
    options = {"forgetting": factor, "weights": "w", "stderr": True}
    result = gr.rolling("y ~ x + z", columns, **options).to_numpy()
    for stop in (30, 151, 300):
        x, z, y, w = (column[:stop] for column in columns.values())
        fading = float(factor) ** np.arange(stop)[::-1]
        exact, df = Exact([x, z], y, w * fading), fading.sum() - 3
        if df > 0:
            stderr = result[stop - 1, 3:] * np.sqrt(df / exact.df)
        else:
            assert np.isnan(result[stop - 1, 3:]).all()
            stderr = exact.stderr
        assert_exact(exact, result[stop - 1, :3], stderr)


def test_forgetting_outlasts_a_vast_outlier_and_a_long_gap():
    table = simulated(9000).select("x", "y", "w").to_dict(as_series=False)
    table["x"][0], table["w"][3000:8000] = 1e150, [0.0] * 5000
    result = gr.rolling("y ~ x", table, forgetting=0.5, weights="w")
    for row, last in ((2999, 2999), (7999, 2999), (8100, 8100)):
        x, y, w = (np.array(column[last - 99 : last + 1]) for column in table.values())
        exact = Exact([x], y, w * 0.5 ** np.arange(100)[::-1])
        np.testing.assert_allclose(result.row(row), exact.coef, rtol=1e-11)


@pytest.mark.parametrize("kind", [{"window": 20}, {"window": "expanding"}, {"forgetting": 0.9}])
def test_each_series_of_a_panel_has_its_own_windows(kind):
    table = TABLE.with_row_index().with_columns(g=pl.when(pl.col("index") != 50).then("g"))
    options = {**kind, "keep": "index", "stderr": True}
    result = gr.rolling("y ~ x + h", table.iter_slices(13), by="g", time="day", **options)
    assert result["index"].to_list() == list(range(400))
    assert result.row(50) == (50, *[None] * 6)
    for key in range(3):
        alone = gr.rolling("y ~ x + h", table.filter(g=key), **options)
        assert_frame_equal(result.filter(table["g"] == key), alone, check_exact=True)


@pytest.mark.parametrize("window", [5, 250, 30_000, "expanding"])
def test_bits_do_not_depend_on_threads_or_chunks(window):
    table = with_gaps(simulated(90_000).select("y", "x", "z", "w"))
    results = [gr.rolling("y ~ x + z", table, window, weights="w", threads=t) for t in (1, 2, 5)]
    results.append(gr.rolling("y ~ x + z", table.iter_slices(7000), window, weights="w"))
    assert all(result.equals(results[0]) for result in results[1:])
    last = fresh("y ~ x + z", table.tail(90_000 if window == "expanding" else window), weights="w")
    np.testing.assert_allclose(results[0].row(-1), last.coef, rtol=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_nulls_follow_the_rank_of_a_fresh_fit(seed):
    rng = np.random.default_rng(seed)
    window, kind = int(rng.integers(3, 9)), [np.float64, np.float32, np.int64][seed % 3]
    unit = 1 if kind is np.int64 else 0.1
    x = (rng.integers(0, 3, 40) * unit + 100 * (seed % 2)).astype(kind)
    z = np.where(rng.random(40) < 0.8, 3 * x + kind(7 * unit), x).astype(kind)
    table = pl.DataFrame({"x": x, "z": z, "y": rng.normal(size=40), "g": rng.integers(0, 2, 40)})
    result = gr.rolling("y ~ x + z", table, window, min_rows=1, by="g").to_numpy()
    for row, ours in enumerate(result):
        fit = fresh("y ~ x + z", table[: row + 1].filter(g=table["g"][row]).tail(window))
        undetermined = {*fit.aliased, *(name for names in fit.aliased.values() for name in names)}
        assert np.isnan(ours[1:]).tolist() == [name in undetermined for name in "xz"]
        known = ~np.isnan(ours)
        np.testing.assert_allclose(ours[known], fit.coef[known], rtol=1e-9, atol=1e-12)


def test_min_rows_gives_windows_that_are_not_yet_full():
    result = gr.rolling("y ~ x", TABLE, 1000, min_rows=10, stderr=True)
    assert result["x"].null_count() == 9
    assert_row_matches(result, 9, fresh("y ~ x", TABLE.head(10)))
    assert_row_matches(result, 399, fresh("y ~ x", TABLE))
    assert gr.rolling("y ~ x", TABLE, 10**30)["x"].null_count() == 400
    assert gr.rolling("y ~ x", TABLE, "expanding")["x"].null_count() == 1


def test_rows_that_fail_the_condition_are_in_no_window():
    result = gr.rolling("y ~ x", TABLE, 10, where="z > 0")
    met = TABLE["z"] > 0
    assert result.filter(met).equals(gr.rolling("y ~ x", TABLE.filter(met), 10))
    assert result.filter(~met)["x"].is_null().all()


def test_a_constant_stretch_is_null_until_it_ends():
    x = [0.1, 0.7, 0.3, 0.3, 0.3, 0.3, 0.9, 0.2]
    result = gr.rolling("y ~ x", {"x": x, "y": [1, 3, 2, 5, 4, 7, 6, 9]}, 3)
    assert result["x"].is_null().to_list() == [1, 1, 0, 0, 1, 1, 0, 0]
    assert result["Intercept"].is_null().equals(result["x"].is_null())


@pytest.mark.parametrize("wrap", [list, iter])
def test_chunks_may_be_all_missing_or_bring_new_levels(wrap):
    blank = pl.int_range(pl.len()).is_in([*range(6), *range(99, 108)])
    late = pl.when(pl.int_range(pl.len()) < 200).then(pl.col("f").replace("a", "b")).otherwise("f")
    table = TABLE.with_columns(x=pl.when(~blank).then("x"), f=late)
    result = gr.rolling("y ~ x + f", wrap(table.iter_slices(3)), 40, stderr=True)
    assert result.equals(gr.rolling("y ~ x + f", table, 40, stderr=True))
    assert_row_matches(result, 399, fresh("y ~ x + f", table.tail(40)))
    assert result["x"][110] == pytest.approx(fresh("y ~ x + f", table[71:111]).coef[1])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {}, "Give window="),
        (TABLE, {"window": 0}, "window must be a whole number"),
        (TABLE, {"window": 2.5}, "window must be a whole number"),
        (TABLE, {"window": "30d"}, "number of rows or .expanding., not '30d'"),
        (TABLE, {"window": 1}, "too short to fit 2 coefficients"),
        (TABLE, {"window": 9, "min_rows": 10}, "min_rows is 10"),
        (TABLE, {"window": 9, "forgetting": 0.9}, "no window with it"),
        (TABLE, {"forgetting": 1.5}, "at most 1"),
        (TABLE, {"forgetting": 0}, "above 0"),
        (TABLE, {"window": 9, "keep": "x"}, "two columns named 'x'"),
        (TABLE, {"window": 9, "time": "f"}, "f holds text"),
        (TABLE, {"window": 9, "time": "when"}, "no column 'when'"),
        (TABLE[[0, 1, 3, 2]], {"window": 3, "time": "day"}, "back in time at the table, row 3"),
        ([TABLE, TABLE], {"window": 3, "time": "day", "by": "g"}, "time at table 1, row 0"),
        (TABLE.with_columns(pl.col("day").shift()), {"window": 3, "time": "day"}, "day is missing"),
        (with_gaps(TABLE), {"window": 9, "missing": "error"}, "x is missing"),
        (TABLE.clear(), {"window": 9}, "no rows"),
    ],
)
def test_bad_input_is_refused_by_name(table, options, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.rolling("y ~ x", table, **options)


def test_the_command(tmp_path, capsys):
    path, out = str(tmp_path / "rows.csv"), str(tmp_path / "windows.parquet")
    TABLE.write_csv(path)
    command = ["rolling", "y ~ x", path, "--by", "g", "--time", "day", "--stderr"]
    assert cli.run([*command, "--window", "30", "--out", out]) == 0
    last = TABLE.filter(g=TABLE["g"][-1])
    assert_row_matches(pl.read_parquet(out), 399, fresh("y ~ x", last.tail(30)))
    assert cli.run([*command, "--window", "expanding", "--keep", "f"]) == 0
    printed = pl.read_csv(io.StringIO(capsys.readouterr().out))
    assert printed["f"].equals(TABLE["f"])
    assert_row_matches(printed.drop("f"), 399, fresh("y ~ x", last))
    assert cli.run([*command, "--window", "30", "--out", path]) == 1
    assert "also an input" in capsys.readouterr().err
