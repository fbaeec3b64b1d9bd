"""The report, the exported tables, and all of inference from the command."""

import io
import json
import sys
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

import gramian as gr
from gramian.cli import run

NAME = "<script>alert(1)</script> | *a* $b$ [c](d) \\input{e} & _f_ {{7*7}}"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 80))
    columns = {
        "y": 2 * a + noise,
        "a": a,
        "b": b,
        "firm": np.arange(80) // 8,
        "t": np.arange(80) % 8,
    }
    columns["a"][40] = 6
    return pl.DataFrame(columns).with_columns(g=pl.Series(["!", NAME] * 40))


@pytest.fixture
def path(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.write_csv("data.csv")
    return "data.csv"


def test_report_is_self_contained_and_names_lines(data, path, tmp_path):
    data.rename({"b": NAME}).write_csv(path)
    source = tmp_path / path
    gr.fit(f"y ~ a + `{NAME}` + g", source).report(source, "out.html")
    text = (tmp_path / "out.html").read_text()
    page = Page(text)
    assert "script" not in page.tags and str(tmp_path) not in text
    assert len(page.links) == 5 and all(link.startswith("data:") for link in page.links)
    assert {NAME, f"g[{NAME}]", "Influential rows", "data.csv, line 42"} <= set(page.texts)
    with pytest.raises(gr.GramianError, match="also an input"):
        gr.fit("y ~ a", path).report(path, path)


def test_names_stay_text_in_every_format(data):
    fit = gr.fit("y ~ a + g", data, se="hc1")
    for shown in (fit, gr.side_by_side(fit, gr.ridge("y ~ g", data, penalty=1.0))):
        page = Page(shown._repr_html_())
        assert f"g[{NAME}]" in page.texts and "script" not in page.tags
        latex = shown.to_latex()
        assert r"\input" not in latex and r"\textbackslash{}input\{e\} \& \_f\_" in latex
        rows = [line for line in latex.splitlines() if line.endswith(r"\\")]
        assert len({row.count(" & ") for row in rows}) == 1
        renderer = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
        page = Page(renderer.render(shown.to_markdown()))
        assert f"g[{NAME}]" in page.texts and not page.tags & {"script", "a", "em"}


def test_side_by_side_lines_up_the_terms(data):
    small, large = gr.fit("y ~ b", data), gr.fit("y ~ a + b", data, cluster="firm")
    summary = gr.side_by_side({"small": small, "large": large}).summary()
    assert summary.header == ("term", "small", "large")
    assert summary.rows[4:6] == [
        ("a", "", f"{large.coef[1]:.4g}"),
        ("", "", f"({large.stderr[1]:.4g})"),
    ]
    assert "clustered by firm" in summary.facts[1]


def printed(capsys, *arguments):
    assert run([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--se hc3", {"se": "hc3"}),
        ("--cluster firm --cluster t", {"cluster": ["firm", "t"]}),
        ("--se hac --lags 0", {"se": "hc0"}),
        ("--se hac --lags 2 --time t --by firm", {"se": "hac", "lags": 2, "by": "firm"}),
        ("--weights t --weight-kind sampling", {"weights": "t", "se": "hc1"}),
    ],
)
def test_robust_errors_from_standard_input(flags, options, data, capsys, monkeypatch):
    piped = io.BufferedReader(io.BytesIO(data.write_csv().encode()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    found = printed(capsys, "fit", "y ~ a + b", "-", *flags.split())
    np.testing.assert_allclose(found["stderr"], gr.fit("y ~ a + b", data, **options).stderr)


def test_tests_and_diagnostics_from_the_command(path, data, capsys, tmp_path):
    flags = "--anova 2 --vif --diagnose --by firm --influence rows.csv --keep t --plot plot.png"
    found = printed(capsys, "fit", "y ~ a + b", path, "--test", "-a = b", *flags.split())
    fit = gr.fit("y ~ a + b", data)
    assert found["tests"][0]["f"] == pytest.approx(fit.test("a + b").f)
    assert found["anova"]["f"][:2] == pytest.approx(fit.t[1:] ** 2)
    assert found["vif"]["vif"] == pytest.approx(fit.vif().vif)
    serial = found["diagnostics"]["durbin_watson"]["statistic"]
    assert serial == pytest.approx(fit.diagnose(data, by="firm").durbin_watson.statistic)
    np.testing.assert_allclose(pl.read_csv("rows.csv"), fit.influence(data, keep="t"))
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_search_report_and_compare_from_the_command(path, capsys, tmp_path):
    large = printed(capsys, "fit", "y ~ a + b", path, "--se", "hc1", "--save", "large.json")
    flags = "--search subsets --criterion bic --se hc1 --save small.json --report out.html"
    assert printed(capsys, "fit", "y ~ a + b", path, *flags.split())["names"] == ["Intercept", "a"]
    assert "HC1" in (tmp_path / "out.html").read_text()
    found = printed(capsys, "compare", "small.json", "large.json")
    assert found["p"] == pytest.approx(large["p"][2])
    assert run(["compare", "small.json", "large.json", "--side-by-side", "--style", "latex"]) == 0
    assert r"term & small.json & large.json \\" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--report data.csv", "also an input"),
        ("--report x --save x", "same name"),
        ("--plot plot.txt", "must end in"),
        ("--keep t", "--influence"),
        ("--lags 2", "--se hac"),
        ("--se hac --time t", "data.csv, line 10"),
    ],
)
def test_the_command_refuses(flags, message, path, capsys):
    assert run(["fit", "y ~ a", path, *flags.split()]) == 1
    assert message in capsys.readouterr().err
