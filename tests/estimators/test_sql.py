"""The SQL of a prediction, run by DuckDB and SQLite."""

import sqlite3

import duckdb
import numpy as np
import polars as pl
import pytest

import gramian as gr
from gramian.cli import run as command
from gramian.errors import quietly


def table(seed, count=300):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, count)) * (1 + seed)
    columns = {"x": x, "z": z, "n": rng.integers(1, 30, count), "far": 1e9 + x}
    columns |= {"g": rng.choice(list("abc"), count), "h": rng.integers(4, size=count)}
    columns |= {"firm": rng.integers(20 + 3 * seed, size=count), "flag": rng.random(count) < 0.5}
    return pl.DataFrame({"y": x + np.sin(columns["firm"]) + rng.normal(size=count), **columns})


ROWS = table(0)
# Wider than the fitted rows, with new levels and missing values.
NEW = table(1, 60).with_columns(
    x=pl.when(pl.col("n") != 3).then("x"),
    g=pl.when(pl.col("n") < 26).then("g").otherwise(pl.lit("d")),
)


def in_duckdb(expression, rows):
    with duckdb.connect() as database:
        database.register("t", rows.to_arrow())
        return database.execute(f"SELECT {expression} FROM t").fetchall()


def in_sqlite(expression, rows):
    kinds = {pl.String: "TEXT", pl.Float64: "REAL"}
    names = (name.replace('"', '""') for name in rows.columns)
    head = ", ".join(
        f'"{n}" {kinds.get(k, "INTEGER")}' for n, k in zip(names, rows.dtypes, strict=True)
    )
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE TABLE t ({head})")
    database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * rows.width)})", rows.rows())
    found = database.execute(f"SELECT {expression} FROM t").fetchall()
    database.close()
    return found


def assert_predicts(model, rows=NEW):
    with quietly():
        expected = model.predict(rows, unseen="nan")
    assert np.isfinite(expected).any()
    for run in (in_duckdb, in_sqlite):
        found = np.array(run(model.to_sql(), rows), float)[:, 0]
        np.testing.assert_allclose(found, expected, 1e-9, 1e-9, err_msg=run.__name__)


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "x + z - 1",
        "g * x + C(h) * g + flag",
        "g / far",
        "poly(far, 4) + scale(z) + center(n)",
        "x:z + I(z^2) + offset(2 * z)",
        "ns(x, df=4) + bs(z, df=5) * flag",
        "log(n) + sqrt(n) + exp(z / 9) + log1p(n) + abs(z) + asinh(z) + floor(x)",
        "I(n / (h + 1)) + I(n %% 7) + I(-n %/% 4)",
        "ifelse(x > 0 & !flag | n == 4, z, 2) + pmin(z, x, 1) + pmax(z, 0)",
        "cut(z, c(-Inf, -1, 0, 2)) + I(g %in% c('a', 'b')) + I(h %in% c(1, 3))",
        "C(g, Sum) + C(h, Poly) + i(h, z, ref=1)",
        "x + I(2 * x) + z",
        "factor(floor(z)) + C(n %% 3) + factor(ifelse(z > 1, 1, 2))",
        "ifelse(z > -1, z, NA) + I(z > x) + as.numeric(n)",
        "x + pmin(z, 4) + z",
        "x | firm",
        "x + g | firm + h",
        "z | g^h",
        "z | x ~ n + flag",
    ],
)
def test_least_squares(terms):
    with quietly():
        assert_predicts(gr.fit(f"y ~ {terms}", ROWS))


@pytest.mark.parametrize("estimator", [gr.ridge, gr.lasso, gr.bayes, gr.descend, gr.gls])
def test_other_estimators_after_loading(estimator, tmp_path):
    options = {"ar": 1} if estimator is gr.gls else {}
    estimator("y ~ x * g + z", ROWS, **options).save(tmp_path / "m.json")
    assert_predicts(gr.load(tmp_path / "m.json"))


@pytest.mark.parametrize("random", ["(x | firm)", "(1 | firm) + (1 | h)", "(1 | h/firm)"])
def test_mixed_models(random):
    assert_predicts(gr.mixed(f"y ~ x + g + {random}", ROWS))


def test_more_columns_than_a_database_nests():
    X = np.random.default_rng(0).normal(size=(30, 1500))
    model = gr.ridge(X, X[:, 0], penalty=1)
    assert_predicts(model, pl.DataFrame(X[:3], list(model.names[1:])))


def test_names_and_levels_stay_text():
    levels = {"a": "'); DROP TABLE t; --", "b": 'say "x" \\', "c": "TRUE", "d": "new"}
    fitted, new = (
        rows.with_columns(pl.col("g").replace(levels)).rename({"g": 'a" FROM t; --', "x": "select"})
        for rows in (ROWS, NEW)
    )
    assert_predicts(gr.fit('y ~ select * `a" FROM t; --`', fitted), new)


@pytest.mark.parametrize(
    ("terms", "named"),
    [
        ("lag(x)", "lag"),
        ("day", "day"),
        ("month(day)", "day"),
        ("z | firm[x]", "firm"),
        ("I(z %% 0.1)", "0.1"),
        ("as.numeric(e)", "as.numeric"),
        ("as.numeric(cut(z, c(-9, 0, 9)))", "cut"),
        ("I(e > 'a')", "level"),
        ("cut(day, c('1970-01-01', '1970-05-01', '1971-01-01'))", "day"),
    ],
)
def test_a_term_with_no_form_is_named(terms, named):
    rows = ROWS.with_columns(
        day=(pl.col("n") * 9).cast(pl.Date), e=pl.col("g").cast(pl.Enum(list("abc")))
    )
    with pytest.raises(gr.GramianError, match=f"{named}.* has no SQL form"):
        gr.fit(f"y ~ {terms}", rows).to_sql()


@pytest.mark.parametrize(
    "terms",
    ["C(firm) + g * x", "C(firm, Sum) + flag:poly(z, 3):g + offset(z)", "C(firm) + I(n^2) - 1"],
)
def test_formulas_past_the_column_limit(terms, tmp_path):
    gr.ridge(f"y ~ {terms}", ROWS, penalty=1, max_columns=10).save(tmp_path / "m.json")
    assert_predicts(gr.load(tmp_path / "m.json"))


@pytest.mark.parametrize(("estimator", "terms"), [(gr.fit, "z | flag^h"), (gr.mixed, "(1 | flag)")])
def test_a_files_booleans_as_groups(estimator, terms, tmp_path):
    ROWS.with_columns(y=pl.col("y") + 3 * pl.col("flag")).write_csv(tmp_path / "rows.csv")
    assert_predicts(estimator(f"y ~ {terms}", tmp_path / "rows.csv"))


def test_sentinels_are_missing():
    with quietly():
        model = gr.fit("y ~ n + I(n * z) + g", ROWS, na=["4", "b"])
    assert_predicts(model)
    assert_predicts(model, NEW.cast({"n": pl.Float64}))


def test_dates_compare_as_they_are_stored():
    days = {name: (pl.col(name) * 9).cast(pl.Date) for name in ("n", "firm")}
    model, new = gr.fit("y ~ I(n > firm)", ROWS.with_columns(**days)), NEW.with_columns(**days)
    found = in_sqlite(model.to_sql(), new.cast({pl.Date: pl.String}))
    np.testing.assert_allclose(np.ravel(found), model.predict(new))


def test_a_wide_model_refuses_dates():
    X = np.random.default_rng(0).normal(size=(30, 600))
    rows = pl.DataFrame(X).with_columns(y=X[:, 0], day=np.arange(30).astype("M8[D]"))
    with pytest.raises(gr.GramianError, match="date or time"):
        gr.ridge("y ~ .", rows, penalty=1).to_sql()


def test_the_command(tmp_path, capsys):
    (model := gr.fit("y ~ x + g", ROWS)).save(path := tmp_path / "m.json")
    assert not command(["export", str(path), "--sql"])
    assert capsys.readouterr().out == model.to_sql() + "\n"
