"""The command for least squares."""

import gramian as gr
from gramian.cli.options import (
    OUTPUT,
    READING,
    SELECTION,
    Files,
    Output,
    Reading,
    Selection,
    given,
    source_of,
)


def fit(
    formula: str,
    /,
    *files: Files,
    rank_tol: float | None = None,
    selection: Selection = SELECTION,
    output: Output = OUTPUT,
    reading: Reading = READING,
) -> None:
    """Fit by least squares, and print the regression table.

    Example: gramian fit "price ~ area + district" homes.csv

    Parameters
    ----------
    formula
        The model in R's notation, in quotes.
    files
        CSV, text, Parquet, Arrow, JSON Lines or Excel files, globs or folders; - is standard input.
    rank_tol
        Leave out a column if earlier ones explain all but this share of its spread.
    """
    output.check(source := source_of(files))
    output.deliver(gr.fit(formula, source, rank_tol=rank_tol, **given(selection, reading)))
