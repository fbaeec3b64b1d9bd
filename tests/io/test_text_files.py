import csv
import gzip
import io
import json
import os
import pickle
import random
import sys
import threading

import numpy as np
import pytest

from gramian import GramianError, GramianWarning
from gramian.io.chunk import Request
from gramian.io.sources import open_source
from gramian.kernels.rowwise.delimiters import scan_records

CLEAN = "y,x,g\n1.5,1200.25,Zürich\n-2.25,3,b\n4,1234567,b\n"
VALUES = {"y": [1.5, -2.25, 4], "x": [1200.25, 3, 1234567], "g": ["Zürich", "b", "b"]}
SAVED_AS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "aligned under a comment": "# " + CLEAN.replace(",", " "),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",b", ', "b"'),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": "y;x;g\n1,5;1.200,25;Zürich\n−2,25;3;b\n4;1.234.567;b\n",
    "thousands commas": 'y,x,g\n1.5,"1,200.25",Zürich\n-2.25,3,b\n4,"1,234,567",b\n',
    "titles": "Sales, by y and x\nExported by,Ann\n\n" + CLEAN,
    "title over semicolons": "Sales, 2020\n" + CLEAN.replace(",", ";"),
    "comments": '# y,x,g\n# 5" disks\n' + CLEAN.replace("4,", "# checked, twice, ok\n4,"),
    "tight comment": CLEAN.replace("4,", "#checked\n4,"),
    "footnotes": CLEAN + "\nSource: Census Bureau, 2020\n* Provisional\nAll rights reserved\n",
    "empty rows": CLEAN.replace("\n", "\n\n,\n  \n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing in rows": CLEAN.replace("\n", ",\n").replace("g,", "g"),
    "trailing in header": CLEAN.replace("g\n", "g,\n"),
}


@pytest.fixture
def piped(monkeypatch):
    def piped(content):
        stream = io.TextIOWrapper(io.BufferedReader(io.BytesIO(content)))
        monkeypatch.setattr(sys, "stdin", stream)
        return "-"

    return piped


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("wanted", [(), ("y",), ("g", "x")])
def test_files_as_people_save_them(read, saved, content, wanted):
    if wanted or not str(content).startswith("# y x"):
        assert read(saved(content), *wanted) == {name: VALUES[name] for name in wanted or VALUES}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y,x,z\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 fields"),
        ("y,x,z\n1,2,3\n4,5,6,7\n6,7,8\n", "line 3 has 4 fields"),
        ("y,x,z\n1,2,3\n1,2,3\n4,5,6,7\n6,7\n", "line 4 has 4 fields"),
        ("y,x,z\n1,2,3\n1,2,3\n4,5\n6,7,8,9\n", "line 4 has 2 fields"),
        ("y,x,z\n1,2,3,\n1,2,3,\n4,5,\n", "line 4 has 3 fields"),
        ("y,x,z\n1,2,3\n4,5,6\n7", "line 4 has 1 field,"),
        ("z,x,y\nNew York,2,3\nOslo,5,6\nSan Fra", "line 4 has 1 field,"),
        ("z,x,y\na,b,3\nc,d,6\ne,f", "line 4 has 2 fields"),
        ("z,x,y\n2020-01-01,2,3\n2020-01-02,5,6\n2020-0", "line 4 has 1 field,"),
        ('z,x,y\na,2,3\nb,5,6\n"A long name that was cut in the mid', "line 4: a quote"),
        ("y,x\n1,2\n3,4\nfour,\n", "line 4: column 'y'.*'four'"),
        ('z,y\n"a\nb",1\n\nc,2\nd,four\n', r"data.csv, line 6: column 'y'.*'four'.*--na.*C\(y\)"),
        ("y,x\n1.50 kg,1\n2.25 kg,2\n", r"line 2: column 'y'.*'1.50 kg'"),
        ('y,x\n"1,234",1\n"2,345",2\n', "line 2: '1,234'.*--decimal"),
        ("y;x\n1.234;1\n2.345;2\n", "--decimal"),
        ("y;x\n1,5;1\n2,5;2\n3.25;3\n", "line 4.*'3.25'.*--decimal"),
        ("y,x\n03/04/2020,1\n05/06/2020,2\n", "--date-format"),
        ("y,x\n2020-01-01,1\n2020-01-02,1\n2020-02-30,2\n", "line 4.*holds dates"),
        ("y,x,z\n1,2,3\n#N/A,5\n6,7,8\n", "line 3 has 2 fields"),
        ("y,y\n1,2\n", "Several columns"),
        ("a,b\n1,n\n2,y\n3,y\n", "no column 'y'"),
        ("", "is empty"),
        (gzip.compress(b"y,x\n1,2\n" * 100, mtime=0)[:-12], "Cannot read"),
        (bytes(range(256)), "text"),
    ],
)
def test_bad_files(read, saved, content, message):
    with pytest.raises(GramianError, match=message):
        read(saved(content), "y")
    if "field" in message:
        for wanted in (("y", "z"), ("y", "x", "z")):
            with pytest.raises(GramianError, match=message):
                read(saved(content), *wanted)


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1.5", "?", "NA", "", ".", "***", "inf"], {}, [1.5, *[None] * 5, np.inf]),
        (["1", "-999", "-999.0", "tbd"], {"na": ["-999", "tbd"]}, [1, None, None, None]),
        (["1750000000000000001", "NA", "-"], {}, [1750000000000000001, None, None]),
        (["1", "99999999999999999999"], {}, [1, 1e20]),
        (["1,234", "2,345"], {"decimal": ","}, [1.234, 2.345]),
        (["1,234", "2,345"], {"decimal": "."}, [1234, 2345]),
        (["True", "FALSE", ""], {}, [True, False, None]),
        (["None", "-", "NA", "Gold"], {}, ["None", "-", None, "Gold"]),
        (["EU", "NA", ""], {"na": ""}, ["EU", "NA", None]),
        (["1", "1.0", "007", "2.50", "3b"], {"categories": "v"}, ["1", "1", "007", "2.50", "3b"]),
        (["1970-01-02", "1970-01-01T12:00:00Z", "1970-01-01 09:00+03:00"], {}, [1, 0.5, 0.25]),
        (["13/01/1970", "01/02/1970"], {}, [12, 31]),
        (["1/13/1970 6:00 PM", "1/2/1970"], {}, [12.75, 1]),
        (["2 Jan 1970", "1 February 1970"], {}, [1, 31]),
        (["02.01.1970"], {}, [1]),
        (["06:00", "18:00:00"], {}, [0.25, 0.75]),
        (["01/02/1970"], {"date_format": "%m/%d/%Y"}, [1]),
        (["19700102"], {"date_format": "%Y%m%d"}, [1]),
    ],
)
def test_cells(read, saved, cells, options, values):
    content = "v\tn\n" + "".join(f"{cell}\t1\n" for cell in cells)
    assert read(saved(content), "v", **options) == {"v": values}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("g,y\na,1\nb,2\nTotal,3\n", "line 4.*'Total'"),
        ("g,y\nEU,1\nNA,2\nAS,3\n", "two-letter codes"),
        ("g,y\nnorth,1\nNorth,2\n", "both 'north' and 'North'"),
    ],
)
def test_doubtful_readings_are_reported(read, saved, content, message):
    with pytest.warns(GramianWarning, match=message):
        read(saved(content))


def test_options_settle_the_layout(read, saved):
    path = saved("y:x\n9:9\ny:x\n1:Ω\n".encode("cp1253"))
    assert read(path, delimiter=":", header_row=3, encoding="cp1253") == {"y": [1], "x": ["Ω"]}
    for options in (
        {"encoding": "hex"},
        {"encoding": "utf-8"},
        {"decimal": ";"},
        {"header_row": 9},
    ):
        with pytest.raises(GramianError):
            read(path, **options)


@pytest.mark.parametrize(
    ("early", "late", "values"),
    [
        ("1", "2.5", (1, 2.5)),
        ("1", "2,5", (1, 2.5)),
        ("", "word", (None, "word")),
        ("None", "Gold", ("None", "Gold")),
        ("-", "3", (None, 3)),
        ("1,234", "2,5", (1.234, 2.5)),
        ("1,234", "1,234,567", (1234, 1234567)),
        ("01/02/1970", "13/01/1970", (31, 12)),
        ("plain", "é", ("plain", "é")),
    ],
)
def test_late_rows_settle_what_early_ones_leave_open(
    read, saved, piped, small_blocks, early, late, values
):
    content = ("n;v\n" + f"1;{early}\n" * 200 + f"1;{late}\n").encode("cp1252")
    for path in (saved(content), piped(content)):
        assert read(path, "v") == {"v": [values[0]] * 200 + [values[1]]}


def test_lines_are_counted_across_blocks(read, saved, small_blocks):
    content = "Title\n\ng,y\n" + '"a\nb",1\n\n' * 200 + "c,oops\n" + "c,1\n" * 200
    with pytest.raises(GramianError, match="line 604:"):
        read(saved(content), "y")


@pytest.mark.parametrize("seed", range(5))
def test_quoting_agrees_with_the_csv_module(saved, small_blocks, seed):
    generator = random.Random(seed)
    rows = [
        ["v" + "".join(generator.choices('ab ,"\n#', k=generator.randrange(9))) for _ in range(3)]
        for _ in range(200)
    ]
    text = io.StringIO()
    csv.writer(text).writerows([["p", "q", "r"], *rows])
    parts = open_source(saved(text.getvalue()), ["p"]).partitions(
        Request((), verbatim=tuple("pqr"))
    )
    assert [list(row) for part in parts for row in part().verbatim.rows()] == rows


def test_a_sentence_under_a_column_of_words_is_a_footnote(read, saved):
    assert read(saved("g,y\na,1\nb,2\nData are provisional\n"))["y"] == [1, 2]


def test_a_row_is_never_taken_for_the_header(read, saved):
    with pytest.raises(GramianError, match="line 2 has 3 fields.*--header-row"):
        read(saved("y,x\n1,2,3\n4,5,6\n"))


def test_inch_marks_are_not_quotes(read, saved):
    assert read(saved('g,y\nnail 5" long,1\nnail 6" long,2\npin 1",3\n'))["y"] == [1, 2, 3]


def test_a_pipe_is_read_once(piped):
    source = open_source(piped(gzip.compress(CLEAN.encode())))
    assert sum(part().rows for part in source.partitions(Request(("y",)))) == 3
    assert not source.repeatable
    with pytest.raises(GramianError, match="standard input.*only once"):
        list(source.partitions(Request(("y",))))


def test_kept_columns_stay_text_and_partitions_pickle(saved):
    (part,) = open_source(saved("id,y\n007,1\n")).partitions(Request(("id",), verbatim=("id",)))
    chunk = pickle.loads(pickle.dumps(part))()
    assert (chunk.verbatim["id"][0], chunk.columns["id"].values[0], chunk.share) == ("007", 7, 1)


def test_csv_spectrum(shared_data):
    for path in (shared_data / "csv" / "csvs").iterdir():
        expected = json.loads((shared_data / "csv" / "json" / f"{path.stem}.json").read_bytes())
        source = open_source(path)
        (part,) = source.partitions(Request((), verbatim=source.names))
        assert part().verbatim.fill_null("").to_dicts() == expected


@pytest.mark.parametrize(
    ("name", "columns", "rows", "coefficients"),
    [
        ("GLB.Ts+dSST.csv", ["J-D", "Year"], 146, [-16.16326849, 0.008320303086]),
        ("co2_trend_gl.csv", ["trend", "year", "month"], 3813, [-4605.844482, 2.483728235]),
        ("nst-est2019-01.csv", ["2019", "Census"], 57, [-52392.41389, 1.065525474]),
        ("nst-est2019-01.xlsx", ["2019", "Census"], 57, [-52392.41389, 1.065525474]),
        ("ENB2012_data.xlsx", ["Y1", "X1", "X2", "X3", "X5", "X7"], 768, [84.38647108]),
    ],
)
def test_wild_files(read, shared_data, name, columns, rows, coefficients):
    table = np.array(list(read(shared_data / "wild" / name, *columns).values()), float).T
    table = table[~np.isnan(table).any(axis=1)]
    fit = np.linalg.lstsq(np.c_[np.ones(rows), table[:, 1:]], table[:, 0], rcond=0)[0]
    assert fit[: len(coefficients)] == pytest.approx(coefficients, rel=1e-8)


def test_latin_1_header_and_day_first_dates(read, shared_data):
    columns = read(shared_data / "wild" / "SeoulBikeData.csv", "Date", "Temperature(°C)")
    first = np.datetime64("2017-12-01").astype(int)
    assert columns["Date"] == np.repeat(np.arange(first, first + 365), 24).tolist()


@pytest.mark.parametrize("seed", range(20))
def test_records_are_found_where_the_csv_module_wrote_them(seed):
    rng = np.random.default_rng(seed)
    rows = [
        ["".join(rng.choice([*'ab,"\n '], rng.integers(1, 40))) for _ in range(rng.integers(1, 6))]
        for _ in range(50)
    ]
    written = []
    for row in rows:
        csv.writer(text := io.StringIO(), lineterminator=["\n", "\r\n"][seed % 2]).writerow(row)
        written.append(text.getvalue())
    data = "".join(written).encode()
    records = np.empty((3, data.count(b"\n")), np.int32)
    assert scan_records(np.frombuffer(data, np.uint8), ord(","), 3, records)[0] == 50
    assert records[0, :50].tolist() == (np.cumsum([*map(len, written)]) - 1).tolist()
    assert records[1, :50].tolist() == [*map(len, rows)]
    assert records[2, 1:50].tolist() == np.cumsum([w.count("\n") for w in written[:-1]]).tolist()


@pytest.mark.skipif(os.name != "posix", reason="needs a pipe that does not block")
def test_a_pause_in_a_pipe_is_not_its_end(read, monkeypatch):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    os.write(writing, b"y,x\n1,2\n")
    threading.Timer(0.2, lambda: (os.write(writing, b"3,4\n"), os.close(writing))).start()
    with os.fdopen(reading) as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        assert read("-") == {"y": [1, 3], "x": [2, 4]}
