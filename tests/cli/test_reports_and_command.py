"""The report, the exported tables, and all of inference from the command."""

import io
import json
import sys
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from markdown_it import MarkdownIt
from matplotlib.text import Text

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
        renderer = MarkdownIt("commonmark").enable("table")
        page = Page(renderer.render(shown.to_markdown()))
        assert f"g[{NAME}]" in page.texts and not page.tags & {"script", "a", "em"}


@pytest.mark.filterwarnings("ignore:Collinear")
def test_control_characters_reach_no_output(data, path, tmp_path, capsys):
    name = "=b\x1b[2J\x07\x9b\u202e$"
    data = data.with_columns(pl.col("b").alias(name), g=pl.Series(["!", name] * 40))
    data = data.with_columns((pl.col("firm") // 2).alias(f"f{name}"))
    formula = f"y ~ a + `{name}` + g + I(2 * `{name}`)"
    fit = gr.fit(formula, data, cluster=f"f{name}")
    results = [fit, fit.anova(), fit.vif(), fit.test(f"a = g[{name}]"), fit.report(data, "a.html")]
    results += [gr.compare(gr.fit("y ~ a", data), fit), gr.side_by_side({name: fit})]
    texts = [(tmp_path / "a.html").read_text()]
    for each in results:
        texts += [str(each), each.to_html(), each.to_markdown(), each.to_latex()]
    line = fit.plot(data, kind="line", at={"a": 0, "g": name})
    for figure in (fit.plot(kind="coefficients"), line, gr.ridge_path(formula, data).plot()):
        figure.savefig(io.BytesIO())
        texts += [each.get_text() for each in figure.findobj(Text)]
    data.write_parquet("data.parquet")
    assert run(["fit", formula, "data.parquet", "--diagnose", "--test", f"{name}q"]) == 1
    assert run(["fit", formula, "data.parquet", "--diagnose", "--anova", "2"]) == 0
    assert all(text.replace("\n", "").isprintable() for text in (*texts, *capsys.readouterr()))
    fit.influence(data, keep=["g", name], out="rows.csv")
    written = pl.read_csv("rows.csv")
    assert written.columns[1] == written["g"][1] and written["g"][1].startswith("'=")


@pytest.mark.parametrize("label", ["- a", "1. a", "www.a.org", "a://b"])
def test_a_label_starts_no_list_or_link_in_markdown(data, label):
    text = gr.side_by_side({label: gr.fit("y ~ a", data)}).to_markdown()
    page = Page(MarkdownIt().enable("table").render(text))
    assert label in page.texts and "li" not in page.tags and label not in text


def test_a_report_that_fails_leaves_the_old_one(data, path, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "out.html").write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(gr.GramianError, match="No space"):
        gr.fit("y ~ a", data).report(data, "out.html")
    assert (tmp_path / "out.html").read_text() == "old"
    assert {file.name for file in tmp_path.iterdir()} == {"out.html", path}


def test_a_report_does_without_a_line_that_cannot_be_drawn(data, path, tmp_path):
    gr.fit("y ~ I(g == '!')", data).report(data, "out.html")
    assert len(Page((tmp_path / "out.html").read_text()).links) == 5


def test_findings_name_the_lines_of_standard_input(data, capsys, monkeypatch):
    piped = io.BufferedReader(io.BytesIO(data.write_csv().encode()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    found = printed(capsys, "fit", "y ~ a", "-", "--diagnose")["diagnostics"]["findings"]
    assert found[0]["rows"][0]["place"] == "standard input, line 42"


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
