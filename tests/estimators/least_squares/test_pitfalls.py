"""Inputs that break other regression software. Values are from exact arithmetic or R."""

import numpy as np
import pandas as pd
import pytest

import gramian as gr

X = np.arange(1, 9)
Y = np.array([2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4])
COEF, STDERR = [0.06428571429, 2.002380952], [0.3235862325, 0.06407962262]
MEASURED = [1.5, 2.5, 2.5, 4, 5.5, 5.5, 7, 10]


def same(ours, expected):
    np.testing.assert_allclose(ours, expected, rtol=1e-9)


def written(tmp_path, **columns):
    lines = [columns, *zip(*columns.values(), strict=True)]
    (tmp_path / "rows.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return tmp_path / "rows.csv"


def test_base_case():
    fit = gr.fit("y ~ x", {"x": X, "y": Y})
    same([fit.coef, fit.stderr], [COEF, STDERR])


def test_timestamps():
    fit = gr.fit(X + 1_749_999_999.0, Y)
    same([*fit.coef, fit.stderr[1]], [-3504166664.6, COEF[1], STDERR[1]])


def test_unlike_scales():
    a = np.array([1.2, 3.4, 2.1, 5.6, 4.3, 7.8, 6.5, 9.1]) * 1e6
    b = [0.03, 0.08, 0.01, 0.06, 0.09, 0.02, 0.07, 0.04]
    fit = gr.fit(np.c_[a, b], [5.3, 12.3, 4.2, 12.5, 14.4, 10.7, 14.6, 14])
    same([*fit.coef, fit.r2], [1.106234151, 9.777520103e-7, 100.100116, 0.9995377763])


def test_raw_cubic():
    powers = np.arange(0, 1500, 150.0)[:, None] ** [1, 2, 3]
    fit = gr.fit(powers, [1.2, 4.9, 6.1, 6.3, 5.2, 4.4, 3.6, 4.1, 6.8, 11.5])
    same(fit.coef, [1.215944056, 0.03266524217, -6.276612277e-5, 3.276641054e-8])


def test_float32_far_from_zero():
    x = np.float32(16_000_000) + np.array([1, 2, 4, 7, 8, 11, 13, 14], np.float32)
    same(gr.fit(x, np.float32([3, 5, 8, 16, 17, 22, 28, 29])).coef, [-32470587.46, 2.029411765])


def test_dummy_trap():
    u = np.array([1, 0, 1, 0, 0, 1, 1, 0])
    rows = {"u": u, "v": 1 - u, "y": [10.2, 9.9, 9.7, 10.3, 10.1, 10, 10.2, 9.9]}
    with pytest.warns(gr.GramianWarning, match="v is explained by Intercept, u"):
        fit = gr.fit("y ~ u + v", rows)
    assert (fit.aliased, fit.df_resid) == ({"v": ("Intercept", "u")}, 6)
    same([*fit.coef[1:], fit.p[1]], [-0.025, np.nan, 0.8748155722])


def test_constant_response():
    fit = gr.fit(np.arange(1, 11), np.full(10, 3.7))
    assert fit.coef.tolist() == [3.7, 0]
    assert np.isnan([fit.p[1], fit.r2, fit.f]).all()
    assert "response is constant" in str(fit)


def test_zero_weights():
    fit = gr.fit(X, Y, weights=[1, 0, 2, 0, 1, 0, 3, 1])
    same([*fit.coef, fit.stderr[1], fit.nobs], [-0.1314763231, 1.986629526, 0.07766211204, 5])


def test_negative_weight():
    with pytest.raises(gr.GramianError, match="weights have -1 at row 3"):
        gr.fit(X, Y, weights=[1, 1, 1, -1, 1, 1, 1, 1])


def test_nan_in_a_table_and_in_an_array():
    y = np.where(X == 3, np.nan, Y)
    with pytest.warns(gr.GramianWarning, match=r"1 of 8 rows were dropped. Missing: y \(1\)"):
        fit = gr.fit("y ~ x", {"x": X, "y": y})
    same([*fit.coef, fit.dropped], [0.2282608696, 1.981884058, 1])
    with pytest.raises(gr.GramianError, match=r"y is missing \(NaN\) at row 2"):
        gr.fit(X, y)


def test_empty_chunks():
    spans = [(0, 0), (0, 3), (3, 3), (3, 4), (4, 8), (8, 8)]
    fit = gr.fit("y ~ x", ({"x": X[a:b], "y": Y[a:b]} for a, b in spans))
    same([fit.coef, fit.stderr], [COEF, STDERR])
    same(gr.fit(sum(gr.summarize(X[a:b], Y[a:b]) for a, b in spans)).coef, COEF)


def test_caret_is_a_power():
    fit = gr.fit("y ~ x + I(x^2)", {"x": X, "y": [1.4, 3.8, 9.3, 15.7, 25.4, 35.6, 49.2, 64.1]})
    same(fit.coef, [0.4375, -0.1946428571, 1.019642857])


def test_numbers_in_an_object_column():
    frame = pd.DataFrame({"x": pd.Series(MEASURED, dtype=object), "y": Y})
    same(gr.fit("y ~ x", frame).coef, [0.9142694713, 1.695736214])


def test_a_question_mark_is_missing(tmp_path):
    with pytest.warns(gr.GramianWarning, match="dropped"):
        fit = gr.fit("y ~ x", written(tmp_path, y=Y, x=["?" if x == 4 else x for x in MEASURED]))
    same([*fit.coef, fit.dropped], [0.7545454545, 1.707773386, 1])


def test_a_stray_word(tmp_path):
    with pytest.raises(gr.GramianError, match="line 5.*'x'.*'four'"):
        gr.fit("y ~ x", written(tmp_path, y=Y, x=["four" if x == 4 else x for x in MEASURED]))


def test_codes_that_look_like_numbers_at_first(tmp_path):
    path = written(tmp_path, y=Y, k=[1, 2, 1, 2, 1, 2, "3b", "3b"])
    chunks = pd.read_csv(path, chunksize=4)
    for source in (path, chunks):
        same(gr.fit("y ~ C(k)", source).coef, [5.866666667, 2.466666667, 9.133333333])
    with pytest.raises(gr.GramianError, match=r"C\(k\)"):
        gr.fit("y ~ k", path)
    with pytest.raises(gr.GramianError, match=r"C\(k\)"), pd.read_csv(path, chunksize=4) as chunks:
        gr.fit("y ~ k", chunks)


def test_a_short_line(tmp_path):
    path = written(tmp_path, y=Y, x=X, z=X * X)
    path.write_text(path.read_text().replace("12.5,6,36", "12.5,36"))
    with pytest.raises(gr.GramianError, match="line 7"):
        gr.fit("y ~ x", path)


def test_columns_are_matched_by_name():
    fit = gr.fit("y ~ x + z", {"y": Y, "x": X, "z": [3, 1, 4, 1, 5, 9, 2, 6]})
    same(fit.predict(pd.DataFrame({"z": [2], "x": [10]})), [19.84934383])
    with pytest.raises(gr.GramianError, match="matches columns by name"):
        fit.predict(np.array([[2, 10]]))


def test_an_unseen_level():
    fit = gr.fit("y ~ g", {"y": Y, "g": list("aabbbccc")})
    with pytest.raises(gr.GramianError, match="g is 'zz'"):
        fit.predict({"g": ["a", "zz"]})
    same(fit.predict({"g": ["a", "zz", None]}, unseen="nan"), [3.2, np.nan, np.nan])


def test_an_unseen_cell():
    rows = {"f": list("aaaabb"), "h": list("uuvvuu"), "y": [1.1, 1.5, 3.2, 2.8, 6.3, 5.9]}
    with pytest.warns(gr.GramianWarning, match="all zero"):
        fit = gr.fit("y ~ f * h", rows)
    with pytest.warns(gr.GramianWarning, match="cannot determine 1 row"):
        same(fit.predict({"f": ["a", "b"], "h": ["v", "v"]}), [3, np.nan])


def test_a_saved_fit_holds_no_unused_text(tmp_path):
    gr.fit("y ~ x", {"y": Y, "x": X, "comment": ["secret"] * 8}).save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert "secret" not in text
    assert "comment" not in text
