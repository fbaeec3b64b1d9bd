"""Money, dates, zones and keys mean what their writers meant."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from line import COEF, X, Y, is_the_line, text

import gramian as gr

ROWS = {"x": X, "y": Y}
PAIRED_ERRORS = [0.19445034, 0.03387564]
"""Clustered by the pairs of rows, to eight decimals."""


def column(saved, read, cells, **options):
    return read(saved("v\tn\n" + "".join(f"{cell}\t1\n" for cell in cells)), "v", **options)["v"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["US$1,000.00", "-US$2.50"], [1000, -2.5]),
        (["R$ 1.00", "R$ -2.00"], [1, -2]),
        (["₹10", "₹1,00,000"], [10, 100_000]),
        (
            ["$1.00 ", "(4.50)", "$-", " $ (2.00)", "($3.00)", "$ -  ", "NA"],
            [1, -4.5, 0, -2, -3, 0, None],
        ),
        (["12%", "0.7 %", "-100%", "(5%)"], [0.12, 0.007, -1, -0.05]),
        (["1.234,50 €", "2,25 €"], [1234.5, 2.25]),
        (["36:00:00", "-6:00:00", "12:00 AM"], [1.5, -0.25, 0]),
        (["1", "#DIV/0!"], [1, None]),
    ],
)
def test_what_the_spreadsheet_held(saved, read, cells, values):
    assert column(saved, read, cells) == values


def test_mixed_currencies(saved):
    with pytest.raises(gr.GramianError, match=r"line 9.*currencies \$ and €"):
        gr.fit("y ~ x", saved(text(row="{c}{x},{y}", c="$$$$$$$€")))
    with pytest.raises(gr.GramianError, match="currencies"):
        gr.fit("y ~ x", [saved(text(row=c + "{x},{y}"), f"{ord(c)}.csv") for c in "$£"])


def test_two_digit_years(saved, read):
    with pytest.raises(gr.GramianError, match="'21-01-14'.*--date-format"):
        column(saved, read, ["21-01-14", "21-01-15"])
    assert column(saved, read, ["70-01-14", "70-01-31"]) == [13, 30]
    years = [f"31/12/{year}" for year in range(65, 75)]
    with pytest.raises(gr.GramianError, match="either century.*19%y"):
        column(saved, read, years)
    days = [(dt.date(year, 12, 31) - dt.date(1970, 1, 1)).days for year in range(1965, 1975)]
    assert column(saved, read, years, date_format="%d/%m/19%y") == days


def test_a_label_is_its_text(saved):
    path = saved(text("k,x,y", "{k},{x},{y}", k=np.repeat(["1.1", "1.10", "1.2", "1.20"], 2)))
    for where in (None, "k > 1"):
        fit = gr.fit("y ~ x", path, cluster="k", where=where)
        assert fit.stderr == pytest.approx(PAIRED_ERRORS, abs=1e-8)
        assert gr.fit("y ~ C(k)", path, where=where).rank == 4
        assert gr.fit_groups("y ~ 1", path, "k", where=where).height == 4
    assert len(gr.cross_validate("y ~ x", path, folds="k").folds) == 4
    with pytest.raises(gr.GramianError, match="never saw"):
        gr.fit("y ~ C(k)", path, where="x < 3 | x > 4").predict(path)


def test_a_number_finds_its_level_in_any_spelling(saved):
    path = saved(text("k,x,y", "{k},{x},{y}", k=["0.50"] * 4 + ["2.50"] * 4))
    frame = {"k": [0.5] * 4 + [2.5] * 4, "y": Y}
    for fitted, new in ((path, frame), (frame, path)):
        assert gr.fit("y ~ C(k)", fitted).predict(new)[[0, 7]] == pytest.approx([5.1, 13.05])


IDS = [10**18 + x // 2 for x in range(8)]
LONG_KEYS = {
    "decimal": pa.array(map(Decimal, IDS), pa.decimal128(38, 0)),
    "wide decimal": pa.array([Decimal(n + 10**30) for n in IDS], pa.decimal128(38, 2)),
    "int128": pl.Series([n + 2**100 for n in IDS], dtype=pl.Int128),
    "uint64": np.array([n + 2**63 for n in IDS], np.uint64),
    "objects": [Decimal(n) for n in IDS],
    "python": [n + 10**30 for n in IDS],
}


@pytest.mark.parametrize("kind", LONG_KEYS)
def test_no_key_passes_through_a_float(kind):
    rows = ROWS | {"k": LONG_KEYS[kind]}
    assert gr.fit("y ~ x", rows, cluster="k").stderr == pytest.approx(PAIRED_ERRORS, abs=1e-8)
    assert gr.fit("y ~ C(k)", rows).coef[0] == pytest.approx(3.2)
    assert gr.fit_groups("y ~ 1", rows, "k")["estimate"].to_list() == pytest.approx(
        [3.2, 7, 11.1, 15]
    )
    assert len(gr.cross_validate("y ~ x", rows, folds="k").folds) == 4


def test_long_keys_beside_a_missing_one():
    with pytest.warns(gr.GramianWarning, match="dropped"):
        assert gr.fit("y ~ C(k)", {"y": [*Y, 1], "k": [*IDS, float("nan")]}).rank == 4


def test_date_keys_are_dates(saved, tmp_path):
    days = [dt.date(2020, 1, 31), dt.date(2019, 12, 30)] * 4
    forms = {"a": "%Y-%m-%d", "b": "%d/%m/%Y", "c": "%d %b %Y"}
    paths = [
        saved(text("d,x,y", "{d:" + f + "},{x},{y}", d=days), f"{n}.csv") for n, f in forms.items()
    ]
    pl.DataFrame(ROWS | {"d": days}).write_parquet(typed := tmp_path / "d.parquet")
    for source in (paths, [*paths, typed]):
        assert gr.fit_groups("y ~ 1", source, "d")["d"].to_list() == sorted(days[:2])
        assert gr.fit("y ~ x", source, cluster="d").clusters == {"d": 2}
    assert gr.fit("y ~ C(d)", paths).names[1] == "C(d)[2020-01-31]"
    as_text = gr.fit("y ~ d", {"y": Y, "d": [f"{day:%d/%m/%Y}" for day in days]})
    assert as_text.predict(paths[1])[0] == pytest.approx(7.8)


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "csv"])
def test_literals_and_labels_are_in_the_columns_zone(saved, zone, kind):
    frame = pd.DataFrame({"day": pd.date_range("2013-01-01", periods=8, tz=zone), "y": Y})
    source = {"pandas": frame, "polars": pl.from_pandas(frame), "arrow": pa.table(frame)}.get(kind)
    source = saved(frame.to_csv(index=False)) if kind == "csv" else source
    assert gr.fit("y ~ day", source, where="day <= '2013-01-05'").nobs == 5
    assert gr.fit("y ~ day", source, where="day >= '2013-01-05'").nobs == 4
    assert gr.fit("y ~ day", source, where="day < '2013-01-05T00:00Z'").nobs == 4 + (
        "Tokyo" in zone
    )
    assert gr.summarize("y ~ C(day)", source).names[1] == "C(day)[2013-01-02]"
    if kind != "csv":
        assert gr.fit("y ~ day", source).predict({"day": "2013-01-01"}) == pytest.approx(sum(COEF))


def test_the_hour_that_repeats_is_two_keys():
    hours = pd.date_range("2013-11-03", periods=4, freq="h", tz="America/New_York").repeat(2)
    assert gr.fit("y ~ x", ROWS | {"h": hours}, cluster="h").clusters == {"h": 4}


def test_a_feature_may_have_the_name_of_a_stand_in():
    for name in ("(weights)", "(cluster)"):
        fit = gr.fit(pd.DataFrame({name: X}), Y, weights=np.full(8, 2.0), cluster=np.arange(8) // 2)
        assert is_the_line(fit)


def test_the_index_a_row_and_other_scripts():
    frame = pd.DataFrame(ROWS | {"flag": [True, False] * 4})
    assert is_the_line(gr.fit("y ~ x", frame.set_index("x")))
    assert is_the_line(gr.fit("कीमत ~ x", {"x": X, "कीमत": Y}))
    fit = gr.fit("y ~ x + flag", frame)
    assert fit.predict(frame.iloc[0]) == fit.predict(frame)[0]
    assert fit.predict({"x": [1, 2], "flag": [1, 0]}).tolist() == fit.predict(frame[:2]).tolist()
