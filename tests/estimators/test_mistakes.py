"""What newcomers type: it works as meant, or the message says what to write."""

import io
from datetime import date, datetime, timedelta

import pandas as pd
import polars as pl
import pytest

import gramian as gr
from gramian.cli import run

ROWS = {
    "x": [1, 2, 3, 4],
    "y": [3.0, 5.5, 6.5, 9.0],
    "g": ["usa", "usa", "japan", "usa"],
    "day": [date(2018, 1, day) for day in (1, 2, 3, 4)],
    "wait": [timedelta(days) for days in (1, 2, 3, 4)],
    "J-D": [1, 0, 0, 2],
}
LINE = [1.25, 1.9]


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("where", ["day >= 2018-01-02", "2018 < day", "day + wait > 2018"])
def test_a_date_is_not_compared_with_a_number(table, where):
    with pytest.raises(gr.GramianError, match="Put the date in quotes"):
        gr.fit("y ~ x", table(ROWS), where=where)
    for meant in ("day >= '2018-01-02'", "wait > 1", "day - '2018-01-01' > 0.5"):
        assert gr.fit("y ~ x", table(ROWS), where=meant).nobs == 3


def test_a_level_in_other_letter_case_draws_a_warning():
    with pytest.warns(gr.GramianWarning, match="does not match the level 'usa'"):
        gr.fit("y ~ x", ROWS, where="g != 'USA'")


def test_dates_as_text_and_rows_as_dicts_are_predicted():
    fit = gr.fit("y ~ day", ROWS)
    new = [{"day": "2018-01-10"}, {"day": "2018-01-01 12:00"}, {"other": 1}]
    assert fit.predict(new) == pytest.approx([20.25, 4.1, float("nan")], nan_ok=True)
    assert fit.predict({"day": datetime(2018, 1, 10)}) == pytest.approx([20.25])
    with pytest.raises(gr.GramianError, match="Write dates as in"):
        fit.predict({"day": "10/01/2018"})


def test_an_update_that_the_condition_empties_says_so():
    posterior, new = gr.bayes("y ~ x", ROWS, where="x < 9", prior="flat"), {"x": 9, "y": 18}
    with pytest.warns(gr.GramianWarning, match="where=None"):
        assert posterior.update(new).nobs == 4
    assert posterior.update(new, where=None).nobs == 5


def test_a_model_never_replaces_rows(tmp_path):
    (path := tmp_path / "rows.csv").write_text(text := "y,x\n1,1\n2,3\n4,4\n")
    fit = gr.fit("y ~ x", path)
    with pytest.raises(gr.GramianError, match="is a data file"):
        fit.save(path)
    assert path.read_text() == text
    for _ in range(2):
        fit.save(tmp_path / "model.txt")


def test_a_missing_prediction_keeps_its_row(tmp_path):
    gr.fit("y ~ x", ROWS).predict({"x": [0, None, 1]}, out=(path := tmp_path / "out.csv"))
    expected = pytest.approx([1.25, float("nan"), 3.15], nan_ok=True)
    assert pd.read_csv(path)["prediction"].tolist() == expected
    assert gr.describe(path)["prediction"].missing == 1


@pytest.mark.parametrize("responses", ["y", "cbind(`J-D`, y)"])
def test_the_command_weighs_prediction_intervals(tmp_path, capsys, responses):
    fit = gr.fit(f"{responses} ~ x", ROWS)
    fit.save(model := str(tmp_path / "model.json"))
    (new := tmp_path / "new.csv").write_text("x,w\n2.5,4\n")
    assert run(["predict", model, str(new), "--interval", "prediction", "--weights", "w"]) == 0
    *_, low, high = pl.read_csv(io.StringIO(capsys.readouterr().out)).row(0)
    # t(0.975, 2) · σ · √(1/n + 1/w), with SSE = 0.45
    assert (high - low) / 2 == pytest.approx(4.30265273 * (0.225 * 0.5) ** 0.5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda fit: gr.fit("y ~ x", source=ROWS), "by position"),
        (lambda fit: gr.fit(pd.DataFrame(ROWS), "y ~ x"), "a formula first"),
        (lambda fit: gr.fit("J-D ~ x", ROWS), "write `J-D`"),
        (lambda fit: gr.ridge(fit.gram, alpha=1), "calls it 'penalty'"),
        (lambda fit: fit.save(None), "A path is needed"),
        (lambda fit: gr.load(fit), "not a value of type Fit"),
        (lambda fit: fit.anova(fit), "use compare"),
    ],
)
def test_the_message_says_what_to_write(mistake, message):
    with pytest.raises(gr.GramianError, match=message):
        mistake(gr.fit("y ~ x", ROWS))


def test_habits_from_statsmodels():
    fit = gr.fit("y ~ x", ROWS)
    assert fit.coef == pytest.approx(LINE)
    assert str(fit.summary()) == str(fit)
    with pytest.raises(AttributeError, match="Use stderr"):
        _ = fit.bse
