"""Terms that need other rows than their own, however the rows are cut."""

import datetime as dt
import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

import gramian as gr
from gramian.rows import quantiles

pytestmark = pytest.mark.filterwarnings("ignore:.* rows were dropped")
GIVEN = "ns(x, knots=c(-0.5, 0.5), Boundary.knots=c(-4, 4))"


def cut_up(frame, rng, pieces=7):
    cuts = [0, *sorted(rng.integers(0, len(frame), pieces - 1)), len(frame)]
    return [frame[a:b] for a, b in pairwise(cuts)]


def panel(seed, order=("unit", "time")):
    """With gaps in time, and missing values."""
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({"unit": np.repeat(list("abcdef"), 40), "time": np.tile(range(40), 6) * 5})
    frame = frame.with_columns(x=rng.normal(size=240), y=rng.normal(size=240))
    frame = frame.with_columns(x=pl.when(pl.col("x") < 1.8).then("x"))
    return frame.filter(rng.random(240) > 0.1).sort(order), rng


def joined(frame, **backs):
    for name, back in backs.items():
        other = frame.select("unit", pl.col("time") + 5 * back, pl.col("x").alias(name))
        frame = frame.join(other, ["unit", "time"], "left", maintain_order="left")
    return frame


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("order", [("unit", "time"), ("time", "unit")])
@pytest.mark.parametrize("form", ["shuffled", "tables", "iterator", "csv", "parquet"])
def test_lags_are_a_join_on_the_period(seed, order, form, tmp_path):
    frame, rng = panel(seed, order)
    by_hand = joined(frame, one=1, three=3, ahead=-2)
    expected = gr.fit("y ~ three + ahead + I(x - one)", by_hand, where="time > 30")
    parts, options = cut_up(frame, rng), {"time": "time", "by": "unit", "where": "time > 30"}
    source = {"shuffled": frame.sample(fraction=1, shuffle=True, seed=seed), "tables": parts}
    source["iterator"] = iter(parts)
    if form in ("csv", "parquet"):
        for number, part in enumerate(part for part in parts if len(part)):
            getattr(part, f"write_{form}")(tmp_path / f"{number}.{form}")
    step = {"step": 5} if form == "iterator" else {}
    formula, source = "y ~ lag(x, 3) + lead(x, 2) + diff(x)", source.get(form, tmp_path)
    fit = gr.fit(formula, source, **options, **step)
    assert (fit.nobs, fit.dropped) == (expected.nobs, expected.dropped)
    assert_allclose(fit.coef, expected.coef, 1e-11)
    if form in ("tables", "csv"):
        fit.save(tmp_path.parent / "lagged.json")
        loaded = gr.load(tmp_path.parent / "lagged.json")
        assert_allclose(loaded.predict(source), expected.predict(by_hand), 1e-10)
        assert_allclose(loaded.residuals(source), expected.residuals(by_hand), 1e-9)


def test_without_time_lags_go_by_the_rows_and_say_so():
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    fit = gr.fit("diff(y) ~ lag(x, 2)", {"x": x, "y": y})
    assert_allclose(fit.coef, np.polyfit(x[:-2], np.diff(y)[1:], 1)[::-1])
    assert "Lags go by the rows' order, since no time= was given" in str(fit)


def test_months_are_periods():
    days = [dt.date(2020 + m // 12, m % 12 + 1, 1) for m in range(30) if m != 7]
    x = np.array([m for m in range(30) if m != 7]) ** 2.0
    lags = gr.design_matrix("~ lag(x) - 1", {"x": x, "day": days}, time="day").to_series()
    assert lags.to_list() == [(m - 1) ** 2 for m in range(1, 30) if m not in (7, 8)]


def test_robust_errors_of_a_lagged_fit():
    frame, _ = panel(1)
    ours = gr.fit("y ~ lag(x) | unit", frame, time="time", by="unit", cluster="unit")
    theirs = gr.fit("y ~ one | unit", joined(frame, one=1), cluster="unit")
    assert_allclose(ours.stderr, theirs.stderr)


def test_lags_that_cannot_be_found_are_refused():
    frame, rng = panel(0)
    with pytest.raises(gr.GramianError, match="repeats the period.*by="):
        gr.fit("y ~ lag(x)", frame, time="time")
    with pytest.raises(gr.GramianError, match="not in order of time"):
        gr.fit("y ~ lag(x)", iter(cut_up(frame[::-1], rng)), time="time", by="unit", step=5)
    with pytest.raises(gr.GramianError, match="read only once.*step="):
        gr.fit("y ~ lag(x)", iter([frame]), time="time", by="unit")


@pytest.mark.parametrize("most", [64, 2**22])
@pytest.mark.parametrize("seed", range(6))
def test_knots_are_exact_quantiles_of_the_rows_used(seed, most, monkeypatch):
    monkeypatch.setattr(quantiles, "MOST_VALUES", most)
    rng = np.random.default_rng(seed)
    x = rng.gamma(2, size=900).round(1 if seed % 2 else 9)
    y, counts = np.where(rng.random(900) < 0.05, np.nan, np.sin(x)), rng.integers(0, 4, 900)
    frame = pl.DataFrame({"x": x, "y": y, "n": counts if seed > 2 else np.ones(900, int)})
    fit = gr.fit(
        "y ~ bs(x, df=7)", cut_up(frame, rng), where="x < 5", weights="n", weight_kind="frequency"
    )
    used = frame.filter(pl.col("x") < 5, pl.col("y").is_not_nan())
    x, y = (np.repeat(used[name].to_numpy(), used["n"].to_numpy()) for name in "xy")
    knots = np.quantile(x, [0, 0, 0, 0, 0.2, 0.4, 0.6, 0.8, 1, 1, 1, 1])
    basis = BSpline.design_matrix(x, knots, 3).toarray()
    assert_allclose(fit.coef, np.linalg.lstsq(np.c_[np.ones(len(x)), basis[:, 1:]], y)[0], 1e-9)


def test_knots_must_be_given_where_the_rows_cannot_give_them():
    frame = panel(0)[0].drop_nulls()
    first, second = frame[:100], frame[100:]
    for refused in (
        lambda term: gr.fit(f"y ~ {term}", iter([first, second])),
        lambda term: gr.summarize(f"y ~ {term}", first) + gr.summarize(f"y ~ {term}", second),
        lambda term: gr.cross_validate(f"y ~ {term}", frame),
        lambda term: gr.fit_groups(f"y ~ {term}", frame, "unit"),
        lambda term: gr.rolling(f"y ~ {term}", frame, 50),
    ):
        with pytest.raises(gr.GramianError, match="knots= and Boundary.knots="):
            refused("ns(x, df=3)")
        refused(GIVEN)
    added = gr.summarize(f"y ~ {GIVEN}", first) + gr.summarize(f"y ~ {GIVEN}", second)
    assert_allclose(gr.fit(added).coef, gr.fit(f"y ~ {GIVEN}", frame).coef)
    groups = gr.fit_groups(f"y ~ {GIVEN}", frame, "unit").filter(unit="b")
    assert_allclose(groups["estimate"], gr.fit(f"y ~ {GIVEN}", frame.filter(unit="b")).coef)


def test_a_line_is_nested_in_a_spline_and_smaller_models_keep_the_knots():
    frame = panel(0)[0].drop_nulls()
    line, curve = gr.fit("y ~ x + unit", frame), gr.fit("y ~ ns(x, 4) + unit", frame)
    assert gr.compare(line, curve).f == pytest.approx((line.sse - curve.sse) / 3 / curve.sigma**2)
    alone = pickle.loads(pickle.dumps(curve)).drop("unit")
    assert_allclose(alone.coef, gr.fit("y ~ ns(x, 4)", frame).coef)


def test_contrasts_keep_their_digits_on_timestamps():
    t, g = np.arange(60.0), np.tile(list("abc"), 20)
    y = np.select([g == "a", g == "b"], [3 * t, 5 * t], t) + np.cos(t)
    near, far = (gr.fit("y ~ C(g, Sum) * t", {"t": t + s, "g": g, "y": y}) for s in (0, 1.7e12))
    assert_allclose(far.coef[3:], near.coef[3:], 1e-12)


def test_calendar_parts_are_on_the_columns_clock():
    times = pd.Series(pd.date_range("2023-12-29 21:00", periods=99, freq="7h", tz="Asia/Tokyo"))
    found = gr.design_matrix("~ year(t) + month(t) + weekday(t) + hour(t) - 1", {"t": times})
    clock = times.dt
    assert_array_equal(
        found.to_numpy().T, [clock.year, clock.month, clock.day_of_week + 1, clock.hour]
    )


def test_rows_can_be_chosen_by_a_mask_a_flag_or_an_order():
    frame = panel(0)[0].drop_nulls()
    mask, order = frame["unit"].is_in(["f", "a", "e"]), pl.Enum(list("dcbfae"))
    frame = frame.with_columns(flag=mask.cast(pl.Int8), grade=pl.col("unit").cast(order))
    expected = gr.fit("y ~ x", frame.filter(mask)).coef
    for where in (mask, mask.to_numpy(), "flag", "grade >= 'f'", "unit %in% c('a', 'e', 'f')"):
        assert_allclose(gr.fit("y ~ x", frame, where=where).coef, expected)
    assert_allclose(gr.fit(frame["x"].to_numpy(), frame["y"], where=mask).coef, expected)
    for where, message in (
        ("time", "only 0 and 1"),
        ("unit > 'c'", "declared order"),
        (mask[1:], "rows"),
    ):
        with pytest.raises(gr.GramianError, match=message):
            gr.fit("y ~ x", frame, where=where)


@pytest.mark.parametrize(
    ("formula", "hint"),
    [
        ("y ~ L.x", r"write lag\(x\)"),
        ("y ~ x + contr.sum", r"C\(g, Sum\)"),
        ("y ~ cr(x, 3)", r"ns\(x, df=4\)"),
        ("y ~ cut(x, 3)", "two or more different numbers"),
        ("y ~ i(time, 30)", r"i\(time, ref = 30\)"),
        ("y ~ ns(x, knots=9)", "not inside the range"),
        ("y ~ year(x)", "needs a date"),
    ],
)
def test_a_hint_says_what_to_write(formula, hint):
    with pytest.raises(gr.GramianError, match=hint) as raised:
        gr.fit(formula, panel(0)[0])
    assert "Did you mean" not in str(raised.value)
