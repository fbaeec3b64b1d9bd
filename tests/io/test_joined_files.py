"""Small files that are parsed together give what they give one by one."""

import warnings

import numpy as np
import pytest

import gramian as gr
from gramian.io.text.joined import Pattern

HEADER, FORMULA = "day,x,n,y,g,note", "y ~ x + n + g"


def rows_of(rng, count=30):
    x, y = rng.normal(5, size=(2, count)).round(3)
    n, g = rng.integers(1, 90, count), rng.choice(["a", "b", "Łódź"], count)
    return [["2024-01-31", *map(str, row), "ok"] for row in zip(x, n, y, g, strict=True)]


def total(rows, label):
    sums = (f"{sum(float(row[at]) for row in rows):.3f}".removesuffix(".000") for at in (1, 2, 3))
    return ["", *sums, label, ""]


def with_cell(rows, row, at, cell):
    return [*rows[:row], [*rows[row][:at], cell, *rows[row][at + 1 :]], *rows[row + 1 :]]


ODDITIES = {
    "none": lambda rows: rows,
    "total": lambda rows: [*rows, total(rows, "Total")],
    "bare total": lambda rows: [*rows, total(rows, "a")],
    "total on top": lambda rows: [total(rows, "a"), *rows],
    "false total": lambda rows: with_cell(rows, 29, 4, "Total"),
    "note": lambda rows: [*rows, ["", "", "", "", "", "Source: the office of statistics"]],
    "short note": lambda rows: [*rows, [""], ["Figures are provisional"]],
    "units": lambda rows: [["", "kg", "count", "m", "", ""], *rows],
    "empty row": lambda rows: [*rows[:9], [""] * 6, *rows[9:]],
    "comment": lambda rows: [*rows[:9], ["# checked"], *rows[9:]],
    "missing": lambda rows: with_cell(with_cell(rows, 0, 1, "NA"), 12, 4, "NA"),
    "other missing": lambda rows: with_cell(rows, 12, 1, "n/a"),
    "decimal count": lambda rows: with_cell(rows, 12, 2, "2.5"),
    "other case": lambda rows: with_cell(with_cell(rows, 11, 4, "North"), 12, 4, "north"),
    "word": lambda rows: with_cell(rows, 12, 1, "five"),
    "infinity": lambda rows: with_cell(rows, 12, 1, "inf"),
    "short row": lambda rows: [*rows[:9], rows[9][:4], *rows[10:]],
    "open quote": lambda rows: with_cell(rows, 29, 5, '"open'),
    "two lines": lambda rows: with_cell(with_cell(rows, 3, 5, '"a\nb"'), 12, 1, "inf"),
    "inches": lambda rows: with_cell(rows, 3, 5, '5" nail'),
    "empty column": lambda rows: [[*row[:3], "", *row[4:]] for row in rows],
    "no labels": lambda rows: [[*row[:4], "NA", row[5]] for row in rows],
    "no rows": lambda rows: [],
    "one row": lambda rows: rows[:1],
}


def outcome(folder):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        try:
            return str(gr.fit(FORMULA, folder)), [str(each.message) for each in heard]
        except gr.GramianError as error:
            return str(error)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_odd_file_among_plain_ones(oddity, ending, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for number in range(7):
        rows = ODDITIES[oddity if number == 4 else "none"](rows_of(rng))
        text = ending.join([HEADER, *map(",".join, rows)]) + ending * (number % 2)
        (tmp_path / f"{number}.csv").write_bytes(text.encode())
    together = outcome(tmp_path)
    monkeypatch.setattr(Pattern, "is_plain", False)
    assert together == outcome(tmp_path)


def test_plain_files_are_one_chunk_in_their_order(tmp_path):
    from gramian.io.chunk import Request
    from gramian.io.sources import open_source

    files = [rows_of(np.random.default_rng(seed)) for seed in range(6)]
    for number, rows in enumerate(files):
        (tmp_path / f"{number}.csv").write_text("\n".join([HEADER, *map(",".join, rows)]), "utf-8")
    first, rest = (part() for part in open_source(tmp_path).partitions(Request(("x", "g"))))
    expected = [float(row[1]) for rows in files for row in rows]
    assert [*first.columns["x"].values, *rest.columns["x"].values] == expected
    assert rest.place(30) == f"{tmp_path / '2.csv'}, line 2"
