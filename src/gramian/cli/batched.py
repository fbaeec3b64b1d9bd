"""The commands that fit many small models, and write a table of them."""

import gramian as gr
from gramian.cli.common import (
    READING,
    SELECTION,
    Files,
    FormulaText,
    Kept,
    OutFile,
    RankTolerance,
    Reading,
    Selection,
    Step,
    count_or_text,
    given,
    require_apart_from,
    source_of,
)


def groups(
    formula: FormulaText,
    /,
    *files: Files,
    by: list[str],
    out: OutFile = "-",
    level: float = 0.95,
    rank_tol: RankTolerance = None,
    time: str | None = None,
    step: Step = None,
    selection: Selection = SELECTION,
    reading: Reading = READING,
) -> None:
    """Fit each group of rows by itself, and write a row for each group and term.

    Example: gramian groups "sales ~ price" sales.csv --by store --out stores.csv

    Parameters
    ----------
    by
        A column to group the rows by. May be repeated.
    level
        The confidence intervals' coverage; 0.95 by default.
    time
        The column of times, in whose periods lag(), lead() and diff() count within a group.
    """
    from gramian.io.output import write_frames

    require_apart_from(out, source := source_of(files))
    options = {
        "level": level,
        "rank_tol": rank_tol,
        "time": time,
        "step": step,
        **given(selection, reading),
    }
    write_frames(gr.fit_groups(formula, source, by, **options).iter_slices(100_000), out)


def rolling(
    formula: FormulaText,
    /,
    *files: Files,
    window: str | None = None,
    forgetting: float | None = None,
    min_rows: int | None = None,
    by: list[str] | None = None,
    time: str | None = None,
    step: Step = None,
    stderr: bool = False,
    keep: Kept = None,
    out: OutFile = "-",
    rank_tol: RankTolerance = None,
    selection: Selection = SELECTION,
    reading: Reading = READING,
) -> None:
    """Fit a moving window of rows in order of time, and stream out its coefficients at each row.

    Example: gramian rolling "stock ~ market" returns.csv --window 250 --time date --keep date

    Parameters
    ----------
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
    """
    gr.rolling(
        formula,
        source_of(files),
        count_or_text(window),
        forgetting=forgetting,
        min_rows=min_rows,
        by=by,
        time=time,
        step=step,
        stderr=stderr,
        keep=keep,
        out=out,
        rank_tol=rank_tol,
        **given(selection, reading),
    )
