import json
import shlex

import pytest
from numpy.testing import assert_allclose

from gramian.cli import run

Y = [2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4]
LEAST_SQUARES = [0.06428571429, 2.002380952]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lines = [f"{x},{y},{g}\n" for x, (y, g) in enumerate(zip(Y, "aabbbccc", strict=True), 1)]
    for name, part in {"all": lines, "first": lines[:4], "second": lines[4:]}.items():
        (tmp_path / f"{name}.csv").write_text("".join(["x,y,g\n", *part]))

    def call(line, status=0):
        assert run(shlex.split(line)) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in line else out

    return call


@pytest.mark.parametrize(
    ("line", "coef", "rtol"),
    [
        ("ridge --penalty 4", [0.8478261, 1.82826087], 1e-7),
        ("ridge --penalty 42 --prior-mean -2.002380952", [9.075, 0], 1e-7),
        ("ridge --penalty 8 --standardize", [4.569642857, 1.001190476], 1e-7),
        ("bayes --prior flat", LEAST_SQUARES, 1e-9),
        ("bayes --prior-variance 0.5 --noise-variance 2", [0.8478261, 1.82826087], 1e-7),
        (
            "bayes --prior-variance 0.25 --noise-shape 2 --noise-scale 1",
            [0.8478261, 1.8282609],
            1e-7,
        ),
        ("descend", LEAST_SQUARES, 1e-8),
        ("descend --rate 0.05 --steps 5000 --start -1,1", LEAST_SQUARES, 1e-8),
        ("descend --method stochastic --seed 3", LEAST_SQUARES, 0.05),
        ("descend --method minibatch --batch-size 4 --no-shuffle --no-standardize", [0.06, 2], 0.5),
    ],
)
def test_fit_save_and_predict(command, line, coef, rtol):
    result = command(f"{line} y~x all.csv --json --save model.json")
    assert_allclose(result["coef"], coef, rtol=rtol, atol=1e-8)
    first = float(command("predict model.json all.csv").splitlines()[1])
    assert_allclose(first, sum(result["coef"]))
    assert "8 rows used" in command(f"{line} y~x all.csv")


@pytest.mark.parametrize("name", ["ridge", "bayes", "descend"])
def test_saved_parts_merge_into_the_fit_on_all_rows(command, name):
    for part in ("first", "second"):
        command(f"{name} y~x+g {part}.csv --save {part}.json --save-sums")
    merged = command("merge first.json second.json --json")
    assert_allclose(merged["coef"], command(f"{name} y~x+g all.csv --json")["coef"], rtol=1e-8)


def test_a_path_and_a_description(command):
    path = command("ridge y~x all.csv --path --penalty 0,4 --json")
    assert_allclose(path["coef"], [LEAST_SQUARES, [0.8478261, 1.82826087]], rtol=1e-7)
    columns = command("describe all.csv --continuous x --json")["columns"]
    assert [column["kind"] for column in columns.values()] == ["continuous"] * 2 + ["discrete"]
    assert columns["g"]["counts"] == [["b", 3], ["c", 3], ["a", 2]]
    assert "8 rows, 1 column" in command("describe all.csv --column g")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ridge --penalty -1", "penalty cannot be negative"),
        ("ridge --penalty much", "--penalty takes numbers"),
        ("ridge --path --save m.json", "not a model to save"),
        ("bayes --prior gaussian --prior-variance 1", "needs --noise-variance"),
        ("bayes --prior flat --prior-mean 1", "takes no --prior-mean"),
        ("descend --rate 1", "stable for 0 < rate < 0.076"),
    ],
)
def test_bad_options(command, line, message):
    assert message in command(f"{line} y~x all.csv", status=1)
