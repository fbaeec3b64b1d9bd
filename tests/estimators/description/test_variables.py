import pickle
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gramian as gr

RNG = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "die": np.arange(300) % 6 + 1,
        "height": RNG.normal(170, 8, 300),
        "age": RNG.integers(18, 90, 300),
        "city": ["Oslo", "Rome", "Rome", None, "Lima", "Rome"] * 50,
        "paid": [True, False, False] * 100,
        "half": [0.5, 1.5, None] * 100,
        "day": np.datetime64("2024-01-01") + np.arange(300),
        "none": pl.Series([None] * 300, dtype=pl.Float64),
    }
)
CONTINUOUS = {"height", "age", "half", "day"}


@pytest.fixture(params=["polars", "pandas", "csv", "pieces"])
def source(request, tmp_path):
    if request.param == "csv":
        TABLE.write_csv(tmp_path / "table.csv")
        return tmp_path / "table.csv"
    pieces = iter([TABLE[:3], TABLE[3:4], TABLE[4:]])
    return {"polars": TABLE, "pandas": TABLE.to_pandas(), "pieces": pieces}[request.param]


def test_kinds_and_distributions_on_every_source(source):
    found = pickle.loads(pickle.dumps(gr.describe(source)))
    assert {name for name, v in found.items() if v.kind == "continuous"} == CONTINUOUS
    assert found.table()["missing"].to_list() == [0, 0, 0, 50, 0, 100, 0, 300]
    assert_allclose(found["city"].pmf(["Rome", "Oslo", "Bern"]), [0.6, 0.2, 0])
    assert_allclose([found["die"].pmf(2), found["paid"].pmf(True)], [1 / 6, 1 / 3])
    assert_allclose([found["die"].probability(2, 4), found["die"].mean], [0.5, 3.5])
    normal = stats.norm(*stats.norm.fit(TABLE["height"].to_numpy()))
    assert_allclose(found["height"].pdf([150, 171]), normal.pdf([150, 171]), rtol=1e-12)
    assert_allclose(found["height"].probability(160, 175), normal.cdf(175) - normal.cdf(160))
    assert_allclose(found["height"].probability(300), normal.sf(300), rtol=1e-10)
    assert_allclose(found["day"].probability(high="2024-05-29T12:00"), 0.5)
    assert "300 rows, 8 columns" in repr(found)


def test_the_rule_can_be_overridden(source):
    found = gr.describe(source, discrete=["half", "day"], continuous="die", max_values=80)
    assert {name for name, v in found.items() if v.kind == "continuous"} == {"height", "die"}
    assert found["half"].counts == {0.5: 100, 1.5: 100}
    assert (found["half"].probability(0, 1), found["half"].std) == (0.5, 0.5)
    assert found["day"].pmf(date(2024, 1, 5)) == 1 / 300
    assert_allclose(found["die"].pdf(3.5), stats.norm.pdf(0, 0, (35 / 12) ** 0.5))


def test_extreme_values_keep_their_digits():
    steps = np.arange(100)
    table = {
        "time": 1_750_000_000_000_000_000 + steps,
        "big": steps * 1e300,
        "one": np.full(100, 0.1),
    }
    found = gr.describe({**table, "inf": np.append(steps[:-1], np.inf)})
    assert_allclose([found["time"].std, found["big"].std / 1e300], steps.std(), rtol=1e-13)
    assert (found["one"].kind, found["one"].pmf(0.1)) == ("discrete", 1)
    assert (found["inf"].infinite, found["inf"].mean) == (1, 49)


def test_counts_are_bounded():
    pieces = ({"id": [f"u{i}" for i in range(k, k + 4000)]} for k in range(0, 12_000, 4000))
    variable = gr.describe(pieces)["id"]
    assert (variable.kind, variable.count, variable.distinct) == ("discrete", 12_000, None)
    with pytest.raises(gr.GramianError, match="over 10,000 values"):
        variable.pmf("u1")


def test_arrays_series_and_some_columns():
    assert gr.describe(np.eye(4))["x2"].pmf(1) == 0.25
    assert gr.describe(pd.Series(list("aab"), name="g"))["g"].counts == {"a": 2, "b": 1}
    assert list(gr.describe(TABLE, columns=["city", "die"])) == ["city", "die"]


def test_codes_among_numbers_need_discrete(tmp_path):
    (path := tmp_path / "codes.csv").write_text("k,y\n1,1\n2,1\n1,1\n3b,1\n")
    with pytest.raises(gr.GramianError, match="'3b'.*--discrete"):
        gr.describe(path)
    assert_allclose(gr.describe(path, discrete="k")["k"].pmf([1, "3b"]), [0.5, 0.25])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d["height"].pmf(170), "height is continuous"),
        (lambda d: d["die"].pdf(3), "die is discrete"),
        (lambda d: d["city"].probability(0, 1), "city holds text"),
        (lambda d: d["height"].probability(2, 1), "low must be at most high"),
        (lambda d: d["height"].pdf("tall"), "cannot be compared"),
        (lambda d: d["none"].pmf(1), "none has no values"),
        (lambda _: gr.describe(TABLE, continuous="city"), "cannot be continuous"),
        (lambda _: gr.describe(TABLE, discrete="dice"), "Did you mean 'die'"),
        (lambda _: gr.describe(TABLE, discrete="die", continuous="die"), "cannot be both"),
        (lambda _: gr.describe([{"a": [1]}, {"a": ["x"]}]), "'a' is of the type number in one"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(gr.GramianError, match=message):
        call(gr.describe(TABLE))
