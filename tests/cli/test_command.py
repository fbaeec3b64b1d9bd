import io
import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import gramian as gr
from gramian.cli import run

CSV = "id,y,x,g\n007,2.3,1,a\n2,4.1,2,a\n3,5.6,3,b\n4,8.4,4,b\n"
MORE = "g,x,y,id\nb,5,9.7,5\nc,6,12.5,6\nc,7,13.6,7\nc,8,16.4,=1+1\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text(CSV)
    (tmp_path / "b.csv").write_text(MORE)


@pytest.fixture
def output(capsys):
    def call(*arguments):
        assert run([str(argument) for argument in arguments]) == 0
        return capsys.readouterr().out

    return call


def test_the_main_job(shared_data, output):
    formula = "body_mass_g ~ flipper_length_mm + bill_length_mm"
    text = output("fit", formula, shared_data / "real" / "penguins.csv")
    assert "342 rows used, 2 dropped" in text
    assert "flipper_length_mm   48.1449     2.01111" in text  # as R gives them


@pytest.mark.parametrize(
    ("name", "formula", "rows", "coef"),
    [
        ("GLB.Ts+dSST.csv", "`J-D` ~ Year", 146, [-16.16326849, 0.008320303086]),
        (
            "co2_trend_gl.csv",
            "trend ~ year + month",
            3813,
            [-4605.844482, 2.483728235, 0.2068953106],
        ),
        ("nst-est2019-01.csv", "`2019` ~ Census", 57, [-52392.41389, 1.065525474]),
        ("nst-est2019-01.xlsx", "`2019` ~ Census", 57, [-52392.41389, 1.065525474]),
        (
            "SeoulBikeData.csv",
            "`Rented Bike Count` ~ Hour + `Temperature(°C)` + `Humidity(%)` + Seasons",
            8760,
            [
                653.3728835,
                28.56229729,
                20.11268984,
                -7.534369602,
                -71.36661895,
                7.176779313,
                -330.4060368,
            ],
        ),
        (
            "ENB2012_data.xlsx",
            "Y1 ~ X1 + X2 + X3 + X5 + X7",
            768,
            [84.38647108, -64.77343189, -0.08728936863, 0.06081322539, 4.169953711, 20.43796832],
        ),
    ],
)
def test_wild_files_need_no_options(shared_data, output, name, formula, rows, coef):
    result = json.loads(output("fit", formula, shared_data / "wild" / name, "--json"))
    assert result["nobs"] == rows
    np.testing.assert_allclose(result["coef"], coef, rtol=1e-9)


def test_json_has_null_for_nan_and_warnings_go_to_standard_error(capsys):
    assert run(["fit", "y ~ x + I(2 * x)", "*.csv", "--json"]) == 0
    captured = capsys.readouterr()
    result = json.loads(captured.out)
    assert result["coef"] == [pytest.approx(0.06428571429), pytest.approx(2.002380952), None]
    assert result["aliased"] == {"I(2 * x)": ["x"]}
    assert captured.err.startswith("gramian: warning: Collinear")


def test_merging_equals_one_fit_though_levels_and_centres_differ(output):
    for name in "ab":
        output("fit", "y ~ center(x) + g", f"{name}.csv", "--save", f"{name}.json", "--save-sums")
    merged = json.loads(output("merge", "b.json", "a.json", "--json", "--save", "all.json"))
    whole = gr.fit("y ~ center(x) + g", "*.csv")
    assert merged["names"] == list(whole.names)
    np.testing.assert_allclose([merged["coef"], gr.load("all.json").coef], [whole.coef] * 2)


def test_predict_streams_intervals_and_kept_columns(output):
    output("fit", "y ~ x", "a.csv", "b.csv", "--save", "model.json")
    arguments = ["predict", "model.json", "*.csv", "--keep", "id", "--interval", "confidence"]
    printed = pl.read_csv(io.StringIO(output(*arguments)), schema_overrides={"id": pl.String})
    output(*arguments, "--out", "out.parquet")
    assert (printed["id"][0], printed["id"][7]) == ("007", "'=1+1")
    expected = gr.load("model.json").interval("*.csv", kind="confidence")
    for frame in (printed, pl.read_parquet("out.parquet")):
        np.testing.assert_allclose(
            frame["prediction"], 0.06428571429 + 2.002380952 * np.arange(1, 9)
        )
        np.testing.assert_allclose(frame["low", "high"], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "y ~ xx", "a.csv"], "Did you mean 'x'"),
        (["fit", "y ~ x", "absent.csv"], "absent.csv"),
        (["fit", "y ~ x", "a.csv", "--wieghts", "x"], "--wieghts"),
        (["fit", "y ~ x", "*.csv", "--save", "a.csv"], "also an input"),
        (["predict", "x.json", "a.csv", "--out", "a.csv"], "also an input"),
        (["predict", "x.json", "a.csv", "--out", "x.json"], "also an input"),
        (["predict", "a.csv", "a.csv"], "not a Gramian model"),
        (["merge", "x.json", "g.json"], "only the first has x; only the second has g"),
        (["merge", "x.json", "w.json"], "no weights, and the second precision weights"),
        (["merge", "x.json", "./x.json"], "named twice"),
        (["fit", "y ~ `\x1b[2J`", "a.csv"], r"\x1b[2J"),
    ],
)
def test_bad_input_exits_with_a_message(arguments, message, capsys, tmp_path):
    gr.fit("y ~ x", "a.csv").save("x.json")
    gr.fit("y ~ g", "b.csv").save("g.json", sums=True)
    gr.fit("y ~ x", "b.csv", weights="x").save("w.json")
    assert run(arguments) != 0
    captured = capsys.readouterr()
    assert (captured.out, message in captured.err, "\x1b" in captured.err) == ("", True, False)
    assert (tmp_path / "a.csv").read_text() == CSV


def test_control_characters_in_levels_are_spelled_out():
    text = str(gr.fit("y ~ g", {"y": [1, 2, 4, 6], "g": ["\x01", "\x01", "\x1b[31m", "\x1b[31m"]}))
    assert r"g[\x1b[31m]" in text
    assert "\x1b" not in text


def test_standard_input():
    command = [sys.executable, "-m", "gramian", "fit", "y ~ x", "-", "--json"]
    done = subprocess.run(command, input=CSV, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["coef"] == pytest.approx([0.15, 1.98])


def test_help_imports_nothing_heavy():
    script = "import sys, gramian.cli as c; c.run(['fit', '--help']); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "--weights" in done.stdout
    assert not {"numpy", "numba", "polars", "scipy"} & set(done.stdout.split())


def test_control_characters_reach_no_terminal(capsys, monkeypatch):
    rows = {"y": [1, 2, 4], "x": [1, 2, 3], "\x1b[2J": [2, 4, 6], "id": ["\x1b]0;a\x07"] * 3}
    with pytest.raises(gr.GramianError, match=r"It has: y, x, \\x1b\[2J, id"):
        gr.fit("y ~ absent", rows)
    with pytest.warns(gr.GramianWarning, match=r"\\x1b\[2J"):
        gr.fit("y ~ . - id", rows)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    gr.fit("y ~ x", rows).predict(rows, out="-", keep="id")
    assert capsys.readouterr().out.splitlines()[1].startswith(r"\x1b]0;a\x07,")


def test_several_responses_are_predicted_in_one_pass(tmp_path, capsys):
    rows = {"id": ["p", "q", "r", "s"], "x": [1, 2, 3, 4], "a": [3, 5, 7, 9], "b": [1, 0, -1, -2]}
    fits, new = gr.fit("cbind(a, b) ~ x", rows), {"x": [10, None]}
    assert fits.predict(iter([new])).ravel() == pytest.approx(
        [21, -8, *[float("nan")] * 2], nan_ok=True
    )
    fits.save(model := tmp_path / "model.json")
    (tmp_path / "new.csv").write_text("id,x\nz,10\n")
    assert run(["predict", str(model), str(tmp_path / "new.csv"), "--keep", "id"]) == 0
    header, line = capsys.readouterr().out.split()
    assert header == "id,a_prediction,b_prediction"
    assert [*map(float, line.split(",")[1:])] == pytest.approx([21, -8])
