"""A line that could be a row is a row, and every line is accounted for."""

import random
import warnings

import numpy as np
import pytest
from line import COEF, X, Y, is_the_line, text

import gramian as gr

SITES = list("abcdefgh")


def with_sites(sites):
    return text("site,x,y", "{s},{x},{y}", s=sites)


@pytest.mark.parametrize("site", ["# 2 Dock", "########", "#"])
@pytest.mark.parametrize("row", [0, 3, 7])
@pytest.mark.parametrize("inch", ["", 'nail 5"'])
def test_a_full_row_that_starts_like_a_comment_is_fitted(saved, site, row, inch):
    sites = [site if i == row else inch or "a" for i in range(8)]
    path = saved(with_sites(sites))
    with pytest.warns(gr.GramianWarning, match=f"line {row + 2} .*comment="):
        assert is_the_line(fit := gr.fit("y ~ x", path))
    assert len(fit.predict(path, comment="")) == 8
    assert gr.fit("y ~ x", path, comment="#").skipped_lines[0][1:] == (row + 2, row + 2, "comment")


def test_a_commented_number_names_the_option(saved):
    path = saved(text() + "# 9,100\n")
    with pytest.warns(gr.GramianWarning), pytest.raises(gr.GramianError, match="line 10.*comment="):
        gr.fit("y ~ x", path)
    assert is_the_line(gr.fit("y ~ x", path, comment="#"))


@pytest.mark.parametrize("site", ["Source: web", "Note 9: black", "* the old mill by the river"])
def test_a_last_row_that_reads_like_a_footnote_is_fitted(saved, site):
    assert is_the_line(gr.fit("y ~ x", saved(with_sites([*SITES[:6], site, site]))))


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x,z\n1,a\n,\n3,c\n", [1, np.nan, 3]),
        ("x,z\n,\n2,b\n,\n", [np.nan, 2, np.nan]),
        ("x,z\nNA,NA\n2,b\n3,c\n", [np.nan, 2, 3]),
        ("x\n1\n\n3\n\n", [1, np.nan, 3]),
        ("x\n\n2\n3\n", [np.nan, 2, 3]),
        ('x\r\n1\r\n""\r\n\r\n4\r\n', [1, np.nan, np.nan, 4]),
        ("z,x\na,1\nb,2\nNew York,\n", [1, 2, np.nan]),
    ],
)
def test_predict_gives_a_value_for_each_row(saved, content, values):
    found = gr.fit("y ~ x", {"x": X, "y": Y}).predict(saved(content))
    np.testing.assert_allclose(found, COEF[0] + COEF[1] * np.array(values))


AROUND = {
    "units": (text("x,y\ns,kg"), 1),
    "one unit": (text("x,y\n,kg"), 1),
    "qualtrics": (text('x,y\nHow old?,"How tall, in cm?"\n"{""Id"":""Q1""}","{""Id"":""Q2""}"'), 2),
    "second table": (text() + "\nTable 2\nx,y\n1,100\n2,300\n", 5),
    "wider second table": (text() + "\nBy region\na,b,c\n1,100,3\n2,300,4\n", 5),
    "padded second table": (text() + ",\nSummary,\nname,value\nmean,300\n", 4),
    "footnote under a column": (text() + ",measured by hand\n", 1),
    "padded footnotes": (with_sites(SITES) + ",,\nSource: web,,\nSee also,,\n", 3),
    "footnote with a year": (text() + "Source: Census Bureau, 2020\n", 1),
    "write.table": (text('"x" "y"', '"{x}" {x} {y}'), 0),
    "write.table with tabs": (text("x\ty", "{s}\t{x}\t{y}", s=SITES), 0),
    "long header": (text("x;y;a, b;" + "n" * 2500, "{x};{y};1;2"), 0),
}


@pytest.mark.parametrize("name", AROUND)
def test_what_cannot_be_a_row_is_skipped_and_counted(saved, name):
    content, skipped = AROUND[name]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = gr.fit("y ~ x", saved(content))
    assert is_the_line(fit)
    assert (fit.dropped, fit.skipped, len(caught)) == (0, skipped, "second table" in name)
    assert (f"{skipped} line" in str(fit)) == bool(skipped)


def test_a_heading_among_rows_loses_none(saved):
    with pytest.raises(gr.GramianError, match="line 11 has 1 field"):
        gr.fit("y ~ x", saved(text() + "\nNorth region\n9,18\n10,20\n"))


def test_without_a_header(saved):
    path = saved(text(""))
    assert is_the_line(gr.fit("column_2 ~ column_1", path))
    assert is_the_line(gr.fit("column_2 ~ .", path, header_row=0))
    for call in (lambda: gr.fit("y ~ x", path), lambda: gr.describe(path)):
        with pytest.raises(gr.GramianError, match="header_row= in Python. as 0"):
            call()


def table(rows, signed, seed=0):
    values = np.random.default_rng(seed).normal(0 if signed else 50, 10, (rows, 2)).round(2)
    return values, [f"s{i},{x},{y}" for i, (x, y) in enumerate(values)]


@pytest.mark.parametrize("rows", [20, 300, 5000])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    ("top", "foot"),
    [
        ([], ["Total", "Average"]),
        ([], ["Average", "合計"]),
        (["All"], []),
        ([], [""]),
        (["Итого"], ["Σ"]),
    ],
)
@pytest.mark.parametrize("blocks", [False, True])
def test_sums_give_a_total_away(saved, request, rows, signed, top, foot, blocks):
    if blocks and rows == 5000:
        request.getfixturevalue("medium_blocks")
    values, lines = table(rows, signed)

    def summary(label):
        x, y = values.mean(axis=0) if label == "Average" else values.sum(axis=0)
        return f"{label},{x:.2f},{y:.2f}"

    path = saved("\n".join(["site,x,y", *map(summary, top), *lines, *map(summary, foot)]))
    with pytest.warns(gr.GramianWarning, match="sums up the others"):
        fit = gr.fit("y ~ x", path)
    assert (fit.nobs, fit.skipped) == (rows, len(top + foot))
    np.testing.assert_allclose(fit.coef[::-1], np.polyfit(*values.T, 1), rtol=1e-8)


def test_chance_makes_no_totals(saved):
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = rng.integers(rng.integers(-3, 1), rng.integers(2, 5), (rng.integers(3, 30), 2))
        lines = [f"{x},{y}" for x, y in values]
        assert gr.summarize("y ~ x", saved("\n".join(["x,y", *lines]))).nobs == len(values)
    assert (
        gr.fit("y ~ x", saved("x,y\n" + "".join(f"{2**k},{2**k * 3}\n" for k in range(20)))).nobs
        == 20
    )


def test_a_firm_named_total_is_a_row(saved):
    with pytest.warns(gr.GramianWarning, match="holds no sums"):
        assert is_the_line(gr.fit("y ~ x", saved(with_sites([*SITES[:7], "Total"]))))


def generated(rng):
    """A file's text, its rows' x and y with None for missing, and the lines that are not rows."""
    mark = rng.choice(",;\t|")
    lines = [
        (rng.choice(["Survey of sites", "", "# made by hand"]), None)
        for _ in range(rng.randrange(3))
    ]
    lines.append((mark.join(["site", "x", "y"]), "header"))
    lines += [(mark.join(["", "m", "kg"]), None)] * (rng.random() < 0.3)
    for number in range(rng.randrange(12, 150)):
        x, y = (rng.randrange(100, 999) / 8 for _ in "xy")
        site = rng.choice(
            ["a", "Source: web", "# 2 Dock", '"two\nlines"', f'"b{mark}c"', "Note 9: x"]
        )
        kind = rng.random() if number > 5 else 1
        if kind < 0.08:
            lines.append((rng.choice(["", "# checked"]), None))
        if 0.08 < kind < 0.12:
            lines.append((mark * 2, (None, None)))
        y = None if 0.12 < kind < 0.2 else y
        lines.append((mark.join([site, str(x), str(y or "NA")]), (x, y)))
    ending = [
        [],
        ["", "Source: our own survey"],
        ["", "Table 2", mark.join("abc"), mark.join("123")],
    ]
    lines += [(line, None) for line in rng.choice(ending)]
    skipped, number = set(), 1
    for line, row in lines:
        skipped |= {number} if row is None else set()
        number += 1 + line.count("\n")
    rows = [row for _, row in lines if isinstance(row, tuple)]
    return (
        "".join(line + "\n" for line, _ in lines).replace("\n", rng.choice(["\n", "\r\n"])),
        rows,
        skipped,
    )


@pytest.mark.filterwarnings("ignore::gramian.GramianWarning")
@pytest.mark.parametrize("seed", range(60))
def test_every_line_of_generated_folders_is_accounted_for(saved, tmp_path, request, seed):
    if seed % 2:
        request.getfixturevalue("small_blocks")
    rng, rows, skipped = random.Random(seed), [], set()
    for number in range(rng.randrange(1, 4)):
        content, own, lines = generated(rng)
        path = saved(content, f"{number}/part.csv")
        rows, skipped = rows + own, skipped | {(str(path), line) for line in lines}
    saved("nothing", "picture.png")
    fit = gr.fit("y ~ x", tmp_path, where="x > 20")
    x, y = np.array(rows, float).T
    used, excluded = (x > 20) & (y == y), x <= 20
    assert (fit.nobs, fit.excluded) == (used.sum(), excluded.sum())
    assert fit.nobs + fit.excluded + fit.dropped == len(rows)
    assert {(s.file, n) for s in fit.skipped_lines for n in range(s.first, s.last + 1)} == skipped
    assert (fit.skipped, list(fit.skipped_files)) == (len(skipped), [str(tmp_path / "picture.png")])
    slope, intercept = np.polyfit(x[used], y[used], 1)
    np.testing.assert_allclose(fit.predict(tmp_path), intercept + slope * x, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::gramian.GramianWarning")
@pytest.mark.parametrize("seed", range(8))
def test_damaged_text_raises_only_our_error(saved, request, seed, trials=120):
    if seed % 2:
        request.getfixturevalue("small_blocks")
    rng, fitted = random.Random(seed), 0
    bits = [
        *',;\t|" \n\r#.-$%(:{[\0\x1a',
        "\n\n",
        "é",
        "Total",
        "1e999",
        "²",
        "01/02/03",
        "9" * 30,
        "x",
    ]
    for _ in range(trials):
        content = generated(rng)[0][: rng.choice([20, 80, 10**6])]
        content = rng.choice(
            [content, content, '{"x": 1, "y": 2, "site": "a"}\n' * 4, text("x y", "{x} {y}")]
        )
        for _ in range(rng.randrange(5)):
            at = rng.randrange(len(content) + 1)
            content = content[:at] + rng.choice(bits) + content[at + rng.randrange(3) :]
        path = saved(content.encode(rng.choice(["utf-8", "utf-8", "utf-16", "latin-1"])))
        for call in (
            gr.describe,
            lambda p: gr.fit("y ~ x", p).predict(p),
            lambda p: gr.fit_groups("y ~ x", p, "site"),
        ):
            try:
                fitted += call(path) is not None
            except gr.GramianError:
                continue
    assert fitted > trials / 4


@pytest.mark.parametrize(
    ("mark", "last"),
    [("\t", "Salt Lake City, Utah"), (";", "Source: web, 2020"), (",", "A Long Name")],
)
def test_a_full_row_of_numbers_is_never_prose(saved, mark, last):
    rows = [mark.join(map(str, ("Paris", x, 2 * x + x % 2))) for x in range(1, 8)]
    rows.append((mark + " ").join([last, "8", "16"]))
    assert gr.fit("y ~ x", saved("\n".join([mark.join("sxy"), *rows]))).nobs == 8


def test_a_level_named_total_loses_no_row(saved):
    rng = np.random.default_rng(0)
    for _ in range(60):
        kinds, died = rng.choice(["partial", "total"], 40), rng.random(40) < 0.06
        cells = zip(kinds, died * 1, *rng.normal(5, 1, (2, 40)).round(1), strict=True)
        text = "\n".join(["surgery,died,x,y", *(",".join(map(str, row)) for row in cells)])
        assert gr.fit("y ~ x", saved(text)).nobs == 40


@pytest.mark.parametrize(
    ("top", "foot"),
    [
        ([], ["sum", "median"]),
        ([], ["sum", "var", "std", "ptp"]),
        (["sum", "mean"], []),
        (["mean", "sum"], ["median"]),
    ],
)
def test_other_statistics_go_with_a_total(saved, top, foot):
    values = np.random.default_rng(1).uniform(1, 90, (25, 2)).round(1)

    def line(label, row):
        return ",".join([label, *(f"{value:.3f}" for value in row)])

    above, below = (
        [line("Alle", getattr(np, f)(values, 0)) for f in names] for names in (top, foot)
    )
    lines = ["site,x,y", *above, *(line("a", row) for row in values), *below]
    with pytest.warns(gr.GramianWarning, match="sums up"):
        fit = gr.fit("y ~ x", saved("\n".join(lines)))
    np.testing.assert_allclose(fit.coef[::-1], np.polyfit(*values.T, 1))
    if not top:
        with pytest.raises(gr.GramianError, match="line 27 sums up.*is no statistic"):
            gr.fit("y ~ x", saved("\n".join([*lines, "Last year,1000.5,1200.25"])))


def test_predict_has_a_value_for_rows_that_only_look_odd(saved):
    fit = gr.fit("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 6]})
    assert len(fit.predict(saved("\n".join(map(str, ["x", *range(1, 11), 55]))))) == 11
    assert len(fit.predict(saved("k,x\nOslo,1\nRome,2\nBern,3\nSan Jose Del Monte,\n"))) == 4
    by_level = gr.fit("y ~ k", {"k": list("aabb"), "y": [1, 2, 3, 4]})
    rooms = ["Lobby", "Annex", *range(101, 109)]
    lines = [f"{room},{'ab'[at % 2]}" for at, room in enumerate(rooms)]
    assert by_level.predict(saved("\n".join(["room,k", *lines]))) == pytest.approx([1.5, 3.5] * 5)


@pytest.mark.parametrize("mark", "/.")
def test_a_year_that_may_come_first_is_asked_about(saved, mark):
    path = saved("\n".join(["day,y", *(f"24{mark}01{mark}0{k},{2 * k}" for k in range(1, 9))]))
    with pytest.raises(gr.GramianError, match="date_format"):
        gr.fit("y ~ day", path)
    assert gr.fit("y ~ day", path, date_format=f"%y{mark}%m{mark}%d").coef[1] == pytest.approx(2)


def test_the_row_names_of_a_subset_from_r(saved):
    lines = ["x y", *(f"{10 + 2 * k} {k} {3 * k + 1}" for k in range(1, 6))]
    assert gr.fit("y ~ x", saved("\n".join(lines))).coef == pytest.approx([1, 3])
