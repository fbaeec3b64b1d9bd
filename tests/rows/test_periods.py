"""Lags count in time."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from line import X, Y

import gramian as gr

PERIODS = np.array([1, 2, 3, 7, 8, 9, 15, 16])
ERRORS = [0.16455358, 0.03343328]
MONTHS = pd.period_range("2019-10", periods=17, freq="M")[PERIODS]
TIMES = {
    "1": PERIODS,
    "5": 1990 + 5 * PERIODS,
    "0.1": PERIODS / 10,
    "1/12": (2000 + PERIODS / 12).round(3),
    "1 month": MONTHS.to_timestamp(),
    "1 month, ends": MONTHS.to_timestamp(how="end").normalize(),
    "1 month, codes": np.array(MONTHS.strftime("%Y%m"), int),
    "1 quarter": pd.date_range("2000", periods=17, freq="QS")[PERIODS],
    "1 year": pd.date_range("1900", periods=17, freq="YE")[PERIODS],
    "1 week": pd.date_range("2020", periods=17, freq="W")[PERIODS],
    "1 day": pd.date_range("2019-12-31", periods=17)[PERIODS],
    "1 day, codes": np.array(
        pd.date_range("2020-01-25", periods=17)[PERIODS].strftime("%Y%m%d"), int
    ),
    "1 day, summer time": pd.date_range("2021-03-10", periods=17, tz="America/New_York")[PERIODS],
    "15 minutes": pd.date_range("2020", periods=17, freq="15min")[PERIODS],
}


def newey_west(times, **options):
    return gr.fit("y ~ x", {"x": X, "y": Y, "t": times}, se="hac", lags=2, time="t", **options)


@pytest.mark.parametrize("step", TIMES)
def test_gaps_are_gaps(step):
    fit = newey_west(TIMES[step])
    assert fit.stderr == pytest.approx(ERRORS, rel=1e-7)
    assert f"steps of {step.partition(',')[0]} of t" in str(fit)


def test_the_step_can_be_given():
    closed = gr.fit(X, Y, se="hac", lags=2).stderr
    assert newey_west(PERIODS, step="row").stderr == pytest.approx(closed)
    assert newey_west(pd.bdate_range("2021-01-06", periods=8)).stderr == pytest.approx(closed)
    assert newey_west(3 * PERIODS, step=1).stderr == pytest.approx(gr.fit(X, Y, se="hc0").stderr)
    for times, step, message in (
        (PERIODS, 5, "repeats the period"),
        (PERIODS, "1 month", "cannot be counted"),
        (PERIODS, -1, "step must be"),
        (np.sqrt(PERIODS), None, "no common step"),
    ):
        with pytest.raises(gr.GramianError, match=message):
            newey_west(times, step=step)


@pytest.mark.parametrize("seed", range(6))
def test_panels_match_the_definition_in_any_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"u": np.tile(np.arange(5), 30), "t": np.repeat(np.arange(30), 5)})
    frame = frame.assign(x=rng.normal(size=150), y=rng.normal(size=150))[rng.random(150) < 0.6]
    design, (unit, time) = np.c_[np.ones(len(frame)), frame.x], frame[["u", "t"]].to_numpy().T
    residuals = frame.y.to_numpy() - design @ np.linalg.lstsq(design, frame.y)[0]
    apart, same = np.abs(time - time[:, None]), unit == unit[:, None]
    scores = np.linalg.solve(design.T @ design, design.T * residuals)
    expected = scores @ (same * np.maximum(1 - apart / (seed + 1), 0)) @ scores.T
    statistic = (same * (apart == 1) * (residuals - residuals[:, None]) ** 2).sum() / 2
    options = {"se": "hac", "lags": seed, "time": "t", "by": "u"}
    shuffled = frame.sample(frac=1, random_state=seed)
    for source in (frame, shuffled, [frame[:40], frame[40:]]):
        fit = gr.fit("y ~ x", source, **options)
        np.testing.assert_allclose(fit.vcov, expected, rtol=1e-9)
        assert fit.diagnose(source).durbin_watson.statistic == pytest.approx(statistic / fit.sse)
    shuffled.to_csv(tmp_path / "a.csv")
    with pytest.raises(gr.GramianError, match="not in order of time: t at .*line"):
        gr.fit("y ~ x", tmp_path / "a.csv", **options)


def test_lags_that_reach_no_row_draw_a_warning():
    rng = np.random.default_rng(0)
    times = np.arange(60) * 86_400 + rng.integers(0, 9, 60)
    rows = {"t": times.astype("M8[s]"), "x": rng.normal(size=60), "y": rng.normal(size=60)}
    with pytest.warns(gr.GramianWarning, match="step="):
        gr.fit("y ~ x", rows, se="hac", lags=3, time="t")
    daily = gr.fit("y ~ x", rows, se="hac", lags=3, time="t", step="1 day")
    np.testing.assert_allclose(daily.stderr, gr.fit("y ~ x", rows, se="hac", lags=3).stderr)


def test_a_small_panel_s_exact_durbin_watson_pairs_rows_only_within_units():
    rng = np.random.default_rng(0)
    rows = {"x": rng.normal(size=60), "y": rng.normal(size=60), "u": np.arange(60) // 5}
    test = gr.fit("y ~ x", rows).diagnose(rows, by="u").durbin_watson
    residual_space = np.linalg.qr(np.c_[np.ones(60), rows["x"]], "complete")[0][:, 2:]
    noise = (residual_space @ rng.normal(size=(58, 200_000))).reshape(12, 5, -1)
    drawn = (np.diff(noise, axis=1) ** 2).sum(axis=(0, 1)) / (noise**2).sum(axis=(0, 1))
    assert test.p == pytest.approx((drawn < test.statistic).mean(), abs=0.005)


@pytest.mark.parametrize("name", ["rows.parq", "000000_0"])
def test_text_keys_of_a_typed_file_stay_text_whatever_its_name(tmp_path, name):
    rows = pl.DataFrame({"g": list("111222"), "x": range(6), "y": [1.0, 3, 2, 5, 4, 7]})
    rows.write_parquet(tmp_path / name)
    assert gr.fit_groups("y ~ x", tmp_path / name, by="g")["g"].to_list() == list("1122")


@pytest.mark.parametrize("model", ["y ~ x + C(t)", "y ~ x | t"])
@pytest.mark.parametrize("spelling", ["{}", "{:02}", "01/15/20{:02}"])
def test_a_text_files_time_may_also_be_a_factor(tmp_path, model, spelling):
    x, y = np.random.default_rng(0).normal(size=(2, 24))
    rows = pl.DataFrame({"x": x, "y": y, "t": np.tile(PERIODS, 3), "u": np.arange(24) // 8})
    rows.with_columns(t=pl.Series(map(spelling.format, rows["t"]))).write_csv(tmp_path / "a.csv")
    options = {"se": "hac", "time": "t", "by": "u", "lags": 2}
    fits = [gr.fit(model, source, **options) for source in (rows, tmp_path / "a.csv")]
    assert fits[0].test("x").f == pytest.approx(fits[1].test("x").f, rel=1e-12)


def test_newey_west_reads_dates_that_are_text():
    days, (x, y) = np.arange(0, 40, 2).astype("M8[D]"), np.random.default_rng(0).random((2, 20))
    dated, spelled = (
        gr.fit("y ~ x", {"x": x, "y": y, "t": t}, se="hac", time="t").stderr
        for t in (days, days.astype(str).tolist())
    )
    np.testing.assert_array_equal(spelled, dated)
