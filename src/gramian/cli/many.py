"""The commands that fit many small models, and write a table of them."""

from typing import Any

import gramian as gr
from gramian.cli.options import (
    READING,
    SELECTION,
    Files,
    Output,
    Reading,
    Selection,
    given,
    source_of,
)


def groups(
    formula: str,
    /,
    *files: Files,
    by: list[str],
    out: str = "-",
    level: float = 0.95,
    rank_tol: float | None = None,
    selection: Selection = SELECTION,
    reading: Reading = READING,
) -> None:
    """Fit each group of rows by itself, and write a row for each group and term.

    Example: gramian groups "sales ~ price" sales.csv --by store --out stores.csv

    Parameters
    ----------
    formula
        The model in R's notation, in quotes.
    files
        The rows, in any order; - is standard input.
    by
        A column to group the rows by. May be repeated.
    out
        A CSV or Parquet file to write; CSV on standard output by default.
    level
        The confidence intervals' coverage; 0.95 by default.
    rank_tol
        Leave out a column if earlier ones explain all but this share of its spread.
    """
    from gramian.sources.writing import write_frames

    Output(save=out).check(source := source_of(files))
    options = {"level": level, "rank_tol": rank_tol, **given(selection, reading)}
    write_frames(gr.fit_groups(formula, source, by, **options).iter_slices(100_000), out)


def rolling(
    formula: str,
    /,
    *files: Files,
    window: str | None = None,
    forgetting: float | None = None,
    min_rows: int | None = None,
    by: list[str] | None = None,
    time: str | None = None,
    stderr: bool = False,
    keep: list[str] | None = None,
    out: str = "-",
    rank_tol: float | None = None,
    selection: Selection = SELECTION,
    reading: Reading = READING,
) -> None:
    """Fit a moving window of rows, and stream out its coefficients at each row.

    Example: gramian rolling "stock ~ market" returns.csv --window 250 --time date --keep date

    Parameters
    ----------
    formula
        The model in R's notation, in quotes.
    files
        The rows, in order of time; - is standard input.
    window
        How many rows a window holds, or "expanding" for all rows so far.
    forgetting
        Instead of a window: multiply earlier rows' weights by this, such as 0.99, at each row.
    min_rows
        Give a result once a window has this many rows; by default, once it is full.
    by
        A column that tells series apart, each with windows of its own. May be repeated.
    time
        A column that must not decrease within a series.
    stderr
        Add the coefficients' standard errors.
    keep
        A column to copy to the output, such as a date. May be repeated.
    out
        A CSV or Parquet file to write; CSV on standard output by default.
    rank_tol
        Leave out a column if earlier ones explain all but this share of its spread.
    """
    length: Any = int(window) if window and window.removeprefix("-").isdecimal() else window
    gr.rolling(
        formula,
        source_of(files),
        length,
        forgetting=forgetting,
        min_rows=min_rows,
        by=by,
        time=time,
        stderr=stderr,
        keep=keep,
        out=out,
        rank_tol=rank_tol,
        **given(selection, reading),
    )
