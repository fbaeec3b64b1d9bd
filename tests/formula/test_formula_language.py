import contextlib
import datetime as dt
import random

import numpy as np
import polars as pl
import pytest

import gramian as gr

ROWS = {
    "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4],
    "x": [1, 2, 3, 4, 5, 6, 7, 8],
    "z": [3.0, None, 4.0, 1.0, 5.0, 9.0, 2.0, 6.0],
    "g": list("aabbbccc"),
    "net sales": [1.5, 0.0, 2.5, 1.0, 3.0, 2.0, 8.0, 4.0],
}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\^2\).*poly\(x, 2\)"),
        ("y ~ x**2", r"I\(x\^2\)"),
        ("y ~ log(scale(x))", r"One pass .* log\(scale\(x\)\)"),
        ("y ~ I(center(x)^2)", "One pass"),
        ("y ~ x + (1 | g)", "Use mixed"),
        ("y ~ x > 2", r"I\(x > 2\)"),
        ("y ~ 2*x", r"2 names no column"),
        ("y ~ __import__('os')", "no function __import__"),
        ("y ~ np.load(x)", r"no function np\.load"),
        ("y ~ net sales", "backticks"),
        ("y ~ x +", "ends too soon"),
        ("y x", "Cannot read"),
        ("y + x", "has no ~"),
        ("~ x", "no response"),
        ("y ~ x + y", "response itself"),
        ("y ~ poly(x, 8)", "more than 8 distinct"),
        ("y ~ poly(x, 1.5)", "degree from 1"),
        ("y ~ poly(x, 2, fast=TRUE)", "takes: x, degree, raw"),
        ("y ~ C(g, ref='d')", "no level 'd'"),
        ("y ~ log(g)", "arithmetic on text"),
        ("g ~ x", "g must hold numbers.*'a'.*row 0"),
        ("y ~ x:offset(z)", "offset cannot"),
        ("y ~ log(`net sales`)", r"log\(`net sales`\) is -inf at the table, row 1"),
        ("y ~ sqrt(3 - x)", "is nan at the table, row 3"),
        ("y ~ C(x > 0)", "only the level 'TRUE'"),
        ("y ~ xx", "Did you mean 'x'"),
    ],
)
def test_refusals_name_the_cause(formula, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.fit(formula, ROWS)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("(" * 5000 + "x" + ")" * 5000, "nested more than 50"),
        ("-" * 5000 + "x", "nested more than 50"),
        (" + ".join(["x"] * 100_000), "longer than"),
        ("*".join(f"I(x + {i})" for i in range(40)), "too many terms"),
        ("(" + "+".join(f"I(x + {i})" for i in range(60)) + ")^30", "too many terms"),
        (":".join(f"I(x + {i})" for i in range(40)), "past the limit of 10,000"),
    ],
    ids=["parentheses", "signs", "length", "product", "power", "interaction"],
)
def test_absurd_formulas_are_refused(right, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.fit(f"y ~ {right}", ROWS)


def test_an_id_taken_as_a_category_is_refused_by_name():
    rows = {"y": np.arange(60_000.0), "x": np.ones(60_000), "id": np.arange(60_000)}
    with pytest.raises(gr.GramianError, match=r"With C\(id\) .* 60,000 levels"):
        gr.fit("y ~ x + C(id)", rows)


@pytest.mark.filterwarnings("ignore::gramian.GramianWarning")
def test_random_text_raises_only_our_error():
    pieces = "x z g y . 0 1 2 1e400 + - : * / ^ ( ) ( ) , = == < & ! ~ ` ' I( C( log( poly( ref raw"
    pieces = [*pieces.split(), "TRUE", "'a'", "offset(", "scale(", "cbind(", "x)", "+ x", "+ g"]
    rng, fitted = random.Random(0), 0
    for _ in range(6000):
        text = " ".join(rng.choices(pieces, k=rng.randint(1, 6)))
        for formula, where in ((f"y ~ {text}", None), (f"y ~ I({text})", None), ("y ~ x", text)):
            with contextlib.suppress(gr.GramianError):
                fitted += bool(str(gr.fit(formula, ROWS, where=where)))
    assert fitted > 300


def test_reference_level_and_backticks():
    fit = gr.fit("y ~ C(g, ref='b') + `net sales`", ROWS)
    assert fit.names == ("Intercept", "C(g)[a]", "C(g)[c]", "net sales")
    means = gr.fit("y ~ factor(g, ref=c)", ROWS).coef
    np.testing.assert_allclose(means, [42.5 / 3, 3.2 - 42.5 / 3, 7.9 - 42.5 / 3])


def test_the_dot_leaves_out_the_weights():
    rows = {name: ROWS[name] for name in ("y", "x", "net sales")}
    assert gr.fit("y ~ .", rows, weights="net sales").names == ("Intercept", "x")


def test_integers_neither_overflow_nor_lose_bits():
    big = 1_750_000_000_000_000_000 + np.array(ROWS["x"])
    rows = {"t": big, "small": np.array(ROWS["x"], np.int8) * 15}
    matrix = gr.design_matrix(
        "~ 0 + I(t - 1750000000000000000) + I(t * t) + I(small * small)", rows
    )
    assert matrix[:, 0].to_list() == ROWS["x"]
    np.testing.assert_allclose(matrix[:, 1], 1.75e18**2)
    assert matrix[:, 2].to_list() == [(15 * x) ** 2 for x in ROWS["x"]]


@pytest.mark.filterwarnings("ignore:.*rows were dropped")
@pytest.mark.parametrize(
    ("where", "kept", "dropped"),
    [
        ("x > 2 & g != 'c'", [2, 3, 4], 0),
        ("not (g == 'b') and x^2 < 50", [0, 1, 5, 6], 0),
        ("z >= 4", [2, 4, 5, 7], 1),
        ("z >= 5 | x < 3", [0, 1, 4, 5, 7], 0),
        ("`net sales` > 0", [0, 2, 3, 4, 5, 6, 7], 0),
    ],
)
def test_where_keeps_the_rows_that_r_would(where, kept, dropped):
    fit = gr.fit("y ~ x", ROWS, where=where)
    x, y = (np.array(ROWS[name])[kept] for name in "xy")
    np.testing.assert_allclose(fit.coef, np.polyfit(x, y, 1)[::-1])
    assert (fit.nobs, fit.dropped) == (len(kept), dropped)


def test_a_transform_may_fail_in_rows_that_are_not_used():
    assert gr.fit("y ~ log(`net sales`)", ROWS, where="`net sales` > 0").nobs == 7


def test_levels_keep_their_declared_order_and_unused_ones_vanish():
    frame = pl.DataFrame(ROWS).with_columns(pl.col("g").cast(pl.Enum(["c", "unused", "a", "b"])))
    assert gr.fit("y ~ g", frame).names == ("Intercept", "g[a]", "g[b]")
    assert gr.fit("y ~ g", [frame[:2], frame[2:5], frame[5:]]).names == (
        "Intercept",
        "g[a]",
        "g[b]",
    )
    assert gr.fit("y ~ g", ROWS, where="x > 2").names == ("Intercept", "g[c]")


@pytest.mark.parametrize("unit", ["D", "s", "ms", "ns"])
def test_dates_count_days_however_they_are_stored(unit):
    days = (np.datetime64("2020-01-01") + np.array(ROWS["x"])).astype(f"M8[{unit}]")
    fit = gr.fit("y ~ day", {"y": ROWS["y"], "day": days})
    assert fit.coef[1] == pytest.approx(2.002380952)
    assert fit.predict({"day": [dt.date(2020, 1, 1)]})[0] == pytest.approx(0.06428571429)
    assert gr.fit("y ~ day", {"y": ROWS["y"], "day": days}, where="day > '2020-01-04'").nobs == 5
    with pytest.raises(gr.GramianError, match="fitted as a date"):
        fit.predict({"day": [3.0]})


def test_nanosecond_instants_keep_every_bit():
    instants = np.datetime64("2025-06-15T12:00", "ns") + np.array(ROWS["x"])
    fit = gr.fit("y ~ t", {"y": ROWS["y"], "t": instants})
    assert fit.coef[1] / 86_400e9 == pytest.approx(2.002380952381, rel=1e-11)
