import contextlib
import json
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gramian as gr
from gramian.gram.model_file import checksum

ROWS = {
    "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4],
    "x": [1, 2, 3, 4, 5, 6, 7, 8],
    "g": list("aabbbccc"),
    "w": [1, 2, 1, 0.5, 1, 3, 1, 2],
}
VERSION_1 = Path(__file__).parents[1] / "reference" / "version-1"
SAMPLE = VERSION_1 / "least-squares.json"


def test_every_bit_comes_back(tmp_path):
    fit = gr.fit("log(y) ~ poly(x, 2) + g", ROWS, weights="w", where="x > 0", rank_tol=1e-9)
    fit.save(tmp_path / "fit.json")
    loaded = gr.load(tmp_path / "fit.json")
    assert loaded.to_dict() == fit.to_dict()
    assert loaded.gram.sums.moments.tobytes() == fit.gram.sums.moments.tobytes()
    assert loaded.interval(ROWS).tobytes() == fit.interval(ROWS).tobytes()
    fit.gram.save(tmp_path / "gram.json")
    assert gr.fit(gr.load(tmp_path / "gram.json")).coef.tobytes() == fit.coef.tobytes()


@pytest.mark.parametrize(
    ("name", "slope"),
    [
        ("gram", 84.1 / 42),
        ("ridge", 84.1 / (42 + 4)),
        ("lasso", (84.1 - 8 * 0.5) / 42),
        ("bounded", 2),
        ("bayes", 84.1 / (42 + 0.25)),
        ("descent", 84.1 / 42),
    ],
)
def test_each_estimator_of_version_1_opens(name, slope):
    """Each is y ~ x on ROWS, whose centred sums are Sxy = 84.1 and Sxx = 42."""
    loaded = gr.load(VERSION_1 / f"{name}.json")
    model = gr.fit(loaded) if name == "gram" else loaded
    assert model.coef[1] == pytest.approx(slope, rel=1e-9)
    assert model.predict({"x": [4.5, 5.5]}) == pytest.approx([9.075, 9.075 + slope], rel=1e-9)


def test_robust_errors_of_version_1_open():
    """HC3 for y ~ x + d on ROWS, where d marks the last row."""
    stderr = gr.load(VERSION_1 / "robust.json").stderr
    np.testing.assert_allclose(stderr, [0.3033641404, 0.08998270219, np.nan], rtol=1e-9)


def test_the_sample_of_version_1_opens():
    """The values are R's, for lm(y ~ scale(x) + g, weights = w) on ROWS."""
    fit = gr.load(SAMPLE)
    assert fit.names == ("Intercept", "scale(x)", "g[b]", "g[c]")
    np.testing.assert_allclose(
        fit.coef, [9.0092592593, 4.7628967221, -0.23703703704, 0.43703703704], rtol=1e-9
    )
    np.testing.assert_allclose(
        fit.stderr, [0.54995105157, 0.41517510808, 0.56072838677, 0.93521122076], rtol=1e-9
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"rows": 8', '"rows": 9'), "checksum"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "version 3, newer"),
        (lambda text: "y,x\n1,2\n", "not JSON"),
        (lambda text: "", "not JSON"),
        (lambda text: '{"a": ' + "[" * 100_000, "damaged"),
    ],
)
def test_damaged_and_newer_files(tmp_path, change, message):
    (tmp_path / "model.json").write_text(change(SAMPLE.read_text()))
    with pytest.raises(gr.GramianError, match=message):
        gr.load(tmp_path / "model.json")


@pytest.mark.filterwarnings("ignore")
def test_any_change_under_a_valid_checksum_raises_only_our_error(tmp_path):
    rng, opened = random.Random(0), 0
    values = [
        None,
        True,
        -1,
        0,
        1e308,
        10**30,
        "",
        "y ~ g",
        "AAAA",
        [],
        [[]],
        ["number"],
        {},
        {"a": 1},
    ]
    for _ in range(600):
        document = place = json.loads(SAMPLE.read_text())
        key = rng.choice(["gram", "gram", "gram", "settings", "estimator", "version"])
        while isinstance(place[key], dict | list) and place[key] and rng.random() < 0.85:
            place = place[key]
            key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
        place[key] = rng.choice(values)
        document["sha256"] = checksum(document)
        (tmp_path / "model.json").write_text(json.dumps(document))
        with contextlib.suppress(gr.GramianError):
            model = gr.load(tmp_path / "model.json")
            opened += bool(str(model))
            model.predict(ROWS)
    assert 0 < opened < 300


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.json").write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(gr.GramianError, match="No space left"):
        gr.fit("y ~ x", ROWS).save(tmp_path / "model.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_condition_of_version_1_stays_in_utc():
    """y ~ I(t >= '2020-02-01'), fitted to means of 1 before that day in UTC and 5 from it."""
    times = pl.Series(["2020-02-01 03:00", "2020-02-01 12:00"]).str.to_datetime(
        time_zone="Asia/Tokyo"
    )
    assert gr.load(VERSION_1 / "zoned.json").predict({"t": times}) == pytest.approx([1, 5])
