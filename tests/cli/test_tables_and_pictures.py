"""What goes into a paper, from Python and from the command."""

import io
import json
import pickle
import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gramian as gr
from gramian.cli import run

EVENT = "y ~ x + i(year, treated, ref=2004) | firm + year"


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(480), 8)
    x, noise = rng.normal(size=(2, 480))
    treated, post = (firm >= 30).astype(int), (year > 3).astype(int)
    columns = {"firm": firm, "year": year + 2001, "treated": treated, "post": post, "x": x * 1e7}
    return pl.DataFrame(
        columns | {"g": rng.choice(list("abc"), 480), "y": x + treated * post + noise}
    )


def cells(table):
    return {row[0]: list(row[1:]) for row in table.summary().rows if row[0]}


def test_a_table_for_a_paper(rows):
    pooled = gr.fit("y ~ treated * post + x + g", rows, se="hc1")
    within = gr.fit("y ~ x + post:treated | firm + year", rows, cluster="firm")
    table = gr.side_by_side(
        {"Pooled": pooled, "Within": within},
        keep=["post:treated", "x", "^g"],
        drop="g[c]",
        labels={"treated": "Treated", "post": "After", "firm": "Firm", "g": "Group"},
        stars=True,
        decimals=3,
        caption="The law & 5%",
    )
    found = cells(table)
    assert list(found)[:4] == ["Treated × After", "x", "Group[b]", "Response"]
    assert found["Treated × After"] == [f"{fit['treated:post']:.3f}***" for fit in (pooled, within)]
    assert found["Firm effects"] == ["No", "Yes"]
    assert found["Standard errors"] == ["HC1", "by Firm"]
    assert found["Within R²"] == ["", f"{within.r2_within:.3f}"]
    assert r"\caption{The law \& 5\%}" in table.to_latex() and "^{***}" in table.to_latex()
    assert str(pickle.loads(pickle.dumps(table))) == str(table)
    assert not re.search(r"\de[-+]\d", str(plain := gr.side_by_side(pooled, within)))
    assert float(cells(plain)["x"][1]) == pytest.approx(within.coef[0], 1e-3)
    with pytest.raises(gr.GramianError, match="Did you mean 'treated'"):
        gr.side_by_side(pooled, keep="traeted")


def test_stars_count_the_thresholds_passed(rows):
    fit = gr.fit("y ~ g + treated", rows)
    p = fit["g[b]"].p
    for thresholds, count in (([p * 1.01], 1), ([p * 0.99], 0), ([p * 1.01, p * 1.02, p / 2], 2)):
        assert cells(gr.side_by_side(fit, stars=thresholds))["g[b]"][0].count("*") == count


@pytest.mark.parametrize("form", ["text", "markdown", "latex", "html"])
def test_many_levels_fold_into_a_line(rows, form):
    fit = gr.fit("y ~ x + C(firm) + g", rows)
    for result in (fit, gr.side_by_side(fit)):
        write = getattr(result, f"to_{form}")
        assert write().count("C(firm)") < 4 and "59 coefficients" in write()
        assert write(fold=False).count("C(firm)") >= 59
    assert str(gr.side_by_side(fit, keep="C(firm)")).count("C(firm)[") == 59 == len(fit.table()) - 4


def test_the_event_study_has_its_reference_at_zero(rows):
    fit = gr.fit(EVENT, rows, cluster="firm")
    axes = fit.plot(kind="event").axes[0]
    drawn = np.c_[range(2001, 2009), np.insert(fit.coef[1:], 3, 0)]
    assert_allclose(axes.collections[1].get_offsets(), drawn)
    ends = [segment[:, 1] for segment in axes.collections[0].get_segments() if len(segment)]
    assert_allclose(ends, fit.conf_int()[1:])
    both = gr.side_by_side(fit, gr.fit(EVENT, rows)).plot("event")
    assert [text.get_text() for text in both.axes[0].get_legend().texts] == ["(1)", "(2)"]
    with pytest.raises(gr.GramianError, match="event study"):
        gr.fit("y ~ x", rows).plot(kind="event")


def test_coefficients_of_several_models(rows):
    fits = [gr.fit(formula, rows) for formula in ("y ~ g + treated * post", "y ~ post:treated")]
    axes = gr.side_by_side(fits).plot(terms=["treated:post", "g"]).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == [
        "treated:post",
        "g[b]",
        "g[c]",
    ]
    assert_allclose(axes.collections[1].get_offsets()[:, 0], fits[0].coef[[5, 1, 2]])
    assert_allclose(axes.collections[3].get_offsets()[:, 0], fits[1].coef[1:])


def test_a_line_for_each_level_with_the_rest_at_their_means(rows):
    fit = gr.fit("y ~ g * x + year", rows)
    figure = fit.plot(rows, kind="line", x="x")
    for level, line in zip("abc", figure.axes[0].lines, strict=True):
        across, mean = line.get_data()
        new = pl.DataFrame({"x": across}).with_columns(g=pl.lit(level), year=2004.5)
        assert_allclose(mean, fit.predict(new), atol=1e-12)
    assert len(fit.plot(rows, kind="line", x="x", by=[]).axes[0].lines) == 1
    means = fit.means("year", by="g", at={"year": range(2001, 2040)})
    for each in (
        figure,
        means.plot(),
        fit.means("g").pairs().plot(),
        fit.slopes(None, rows).plot(),
    ):
        each.savefig(io.BytesIO())


def test_the_command_answers_as_python_does(rows, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows.write_csv("rows.csv")
    formula = "y ~ g * ns(x, 2) + post + lag(y)"
    asked = ["--time", "year", "--by", "firm", "--estimate", "-post / lag(y)", "--anova", "3"]
    asked += ["--means", "g | post", "--pairs", "holm", "--at", "x=0", "--slopes", "x | g"]
    assert run(["fit", formula, "rows.csv", *asked, "--diagnose", "--json"]) == 0
    found, fit = json.loads(capsys.readouterr().out), gr.fit(formula, rows, time="year", by="firm")
    means = fit.means("g", by="post", at={"x": 0})
    assert_allclose(found["estimates"][0]["std_error"], fit.estimate("-post / lag(y)").std_error)
    assert_allclose(found["anova"]["f"][:-1], fit.anova(3).f[:-1])
    assert_allclose(found["means"]["estimate"], means.estimate)
    assert_allclose(found["pairs"]["p_value"], means.pairs("holm").p)
    assert_allclose(
        found["slopes"]["estimate"], fit.slopes("x", rows, by="g", at={"x": 0}).estimate
    )
    for kind in (["means"], ["slopes"], ["line", "--plot-term", "x | g"], ["coefficients"]):
        assert (
            run(["fit", formula, "rows.csv", *asked, "--plot", "p.png", "--plot-kind", *kind]) == 0
        )
    assert "Adjusted for 3 comparisons in each group by Holm" in capsys.readouterr().out
    assert run(["ridge", "y ~ lag(y)", "rows.csv", *asked[:4]]) == 0
    assert "Lags go by steps of 1 of year, within firm" in capsys.readouterr().out


def test_the_command_lays_out_a_table(rows, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows.write_csv("rows.csv")
    assert run(["fit", EVENT, "rows.csv", "--save", "a.json"]) == 0
    assert run(["fit", "y ~ x + C(firm)", "rows.csv", "--save", "b.json", "--all-levels"]) == 0
    assert "C(firm)[59]" in capsys.readouterr().out
    layout = ["--keep", "x", "--label", "x=Size", "--label", "a.json=Event", "--stars"]
    layout += ["--decimals", "9", "--caption", "Sizes", "--plot", "p.svg", "--style", "latex"]
    assert run(["compare", "a.json", "b.json", "--side-by-side", *layout]) == 0
    models = {"Event": gr.load("a.json"), "b.json": gr.load("b.json")}
    options = {
        "keep": "x",
        "labels": {"x": "Size"},
        "stars": True,
        "decimals": 9,
        "caption": "Sizes",
    }
    assert capsys.readouterr().out == gr.side_by_side(models, **options).to_latex()
    assert (tmp_path / "p.svg").stat().st_size
