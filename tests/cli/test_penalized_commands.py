"""The commands, on one predictor, where the answers have closed forms."""

import json

import numpy as np
import pytest

import gramian as gr
from gramian.cli import run

X, Y = np.arange(1.0, 9), np.array([2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4])
SLOPE = 2.002380952


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, part in [("all", slice(8)), ("a", slice(3)), ("b", slice(3, 8))]:
        lines = [f"{x};{y};{x % 2}".replace(".", ",") for x, y in zip(X, Y, strict=True)][part]
        (tmp_path / f"{name}.csv").write_text("\n".join(["x;y;k", *lines]))

    def call(name, *options, file="all.csv"):
        status = run([name, "y ~ x", file, *options])
        out, error = capsys.readouterr()
        return error if status else json.loads(out) if "--json" in options else out

    return call


def test_lasso_thresholds_the_slope(command):
    net = command("lasso", "--penalty", "2", "--l1-ratio", "0.5", "--json")
    assert net["coef"][1] == pytest.approx((SLOPE * X.var() - 1) / (X.var() + 1))
    assert "0 of 1 slopes" in command("lasso", "--penalty", "x=99")
    path = command("lasso", "--path", "--penalty", "1,2", "--json")
    np.testing.assert_allclose(np.array(path["coef"])[:, 1], SLOPE - np.array([1, 2]) / X.var())


def test_the_printed_penalty_gives_the_same_model(command):
    printed = command("lasso", "--folds", "4", "--seed", "2").split("Penalty ")[1].split()[0]
    chosen = command("lasso", "--folds", "4", "--seed", "2", "--json")
    assert command("lasso", "--penalty", printed, "--json")["coef"] == pytest.approx(chosen["coef"])


@pytest.mark.parametrize(
    ("options", "slope"),
    [(("lasso", "--penalty", "1"), SLOPE - 1 / X.var()), (("bounded", "--upper", "-1.5"), -1.5)],
)
def test_saved_parts_merge(command, options, slope):
    for name in "ab":
        command(*options, "--save", f"{name}.json", file=f"{name}.csv")
    assert run(["merge", "a.json", "b.json", "--save", "both.json"]) == 0
    np.testing.assert_allclose(gr.load("both.json").coef, [Y.mean() - slope * X.mean(), slope])


def test_bounds_by_name(command):
    fit = command("bounded", "--lower", "0", "--upper", "Intercept=0", "--json")
    assert fit["coef"] == pytest.approx([0, X @ Y / (X @ X)])
    assert (fit["at_bound"], fit["lower"]) == (["Intercept"], [None, 0])


def test_cross_validate_saves_the_best_model(command):
    options = ("--folds", "k", "--model", "y ~ 1", "--model", "y ~ x", "--save", "best.json")
    errors = [
        np.polyval(np.polyfit(X[k::2], Y[k::2], 1), X[1 - k :: 2]) - Y[1 - k :: 2] for k in (0, 1)
    ]
    scores = command("cross-validate", *options, "--json")
    assert scores["rmse"][1] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert gr.load("best.json").coef[1] == pytest.approx(SLOPE)
    assert "Best: y ~ x at penalty 0.1" in command("cross-validate", "--penalty", "0.1,90")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("lasso", "--penalty", "-1"), "cannot be negative"),
        (("lasso", "--path", "--save", "m.json"), "no --save"),
        (("lasso", "--folds", "1"), "at least 2"),
        (("bounded", "--lower", "x=low"), "takes numbers"),
        (("bounded", "--lower", "0", "--lower", "x=1"), "or NAME=NUMBER once"),
        (("cross-validate", "--save", "all.csv"), "also an input"),
    ],
)
def test_bad_options_fail_with_a_message(command, options, message):
    assert message in command(*options)
