"""The commands that work on saved models."""

import sys
from dataclasses import dataclass
from typing import Literal

from cyclopts import Parameter

import gramian as gr
from gramian.cli.common import (
    OUTPUT,
    READING,
    Files,
    Kept,
    OutFile,
    Output,
    Reading,
    Style,
    assignments,
    check_picture,
    given,
    source_of,
    write_picture,
)
from gramian.errors import GramianError, printable


def predict(
    model: str,
    /,
    *files: Files,
    out: OutFile = "-",
    keep: Kept = None,
    interval: Literal["prediction", "confidence"] | None = None,
    level: float | None = None,
    weights: str | None = None,
    unseen: Literal["error", "nan", "reference"] = "error",
    reading: Reading = READING,
) -> None:
    """Apply a saved model to rows, and stream out one prediction for each.

    Example: gramian predict model.json new.csv --keep id --interval prediction --out result.csv

    Parameters
    ----------
    model
        A file written by --save.
    interval
        Add the columns low and high, for a new response or for its mean.
    level
        The intervals' coverage; 0.95 by default.
    weights
        A column of the rows' precisions, for prediction intervals; 1 by default.
    unseen
        Stop at a level that the fit never saw (the default), leave its prediction empty, or take
        it for the reference level.
    """
    from gramian.io.output import refuse_overwriting

    refuse_overwriting(out, [model])
    fitted = gr.load(model)
    if isinstance(fitted, gr.Gram):
        raise GramianError(f"{model} holds a summary, not a fit. Run gramian merge --save on it.")
    if level is not None and interval is None:
        raise GramianError("--level is the coverage of an interval, so give --interval too.")
    chosen = {"keep": keep, "interval": interval, "level": level, "weights": weights}
    options = {name: value for name, value in chosen.items() if value is not None}
    fitted.predict(source_of(files), out=out, unseen=unseen, **options, **given(reading))


def export(model: str, /, *, sql: bool = False) -> None:
    """Print a saved model in a form that needs no Gramian.

    Example: gramian export model.json --sql

    Parameters
    ----------
    model
        A file written by --save.
    sql
        The prediction as one SQL expression, for DuckDB or SQLite.
    """
    if not sql:
        raise GramianError("Say which form to export: --sql.")
    if isinstance(fitted := gr.load(model), gr.Gram | gr.Fits):
        raise GramianError(f"{model} holds no fit of one response.")
    text = fitted.to_sql()
    # A level may hold control characters, which a terminal would obey.
    print(printable(text) if sys.stdout.isatty() else text)


def merge(*models: str, output: Output = OUTPUT) -> None:
    """Combine saved models into the one fit on all their rows.

    Example: gramian merge north.json south.json --save all.json

    Parameters
    ----------
    models
        Files written by --save, for the same formula.
    """
    from gramian.estimators.saved import merge_files

    output.check(list(models))
    output.deliver(merge_files(models))


@Parameter(name="*", group="With --side-by-side")
@dataclass(frozen=True)
class Layout:
    keep: list[str] | None = None
    """A coefficient, term or regular expression to show. May be repeated."""
    drop: list[str] | None = None
    """One to leave out. May be repeated."""
    label: list[str] | None = None
    """A new name for a coefficient, variable or model file, as in x=Price. May be repeated."""
    stars: bool = False
    """Mark p under 0.1, 0.05 and 0.01."""
    decimals: int | None = None
    """A fixed number of decimals; by default, four significant digits."""
    caption: str | None = None
    """The table's title."""
    all_levels: bool = False
    """Print every coefficient; by default a term of over 20 takes one line."""
    plot: str | None = None
    """Draw the models' coefficients in a PNG, SVG or PDF file."""
    plot_kind: Literal["coefficients", "event"] = "coefficients"
    """What --plot draws."""


LAYOUT = Layout()


def compare(
    *models: str,
    side_by_side: bool = False,
    style: Style = "text",
    json: bool = False,
    layout: Layout = LAYOUT,
) -> None:
    """Test a saved fit against a larger one, or show several models side by side.

    Example: gramian compare small.json large.json

    Parameters
    ----------
    models
        Files written by --save.
    side_by_side
        Print one table of all the models, in place of the test between two.
    style
        How to write the table.
    json
        Print one JSON object instead of the table.
    """
    check_picture(layout.plot)
    loaded, output = list(map(gr.load, models)), Output(json=json, all_levels=layout.all_levels)
    if not side_by_side:
        if layout != LAYOUT:
            raise GramianError("These options lay out the table of --side-by-side, so add that.")
        if len(loaded) != 2:
            raise GramianError("Name two model files to test, or add --side-by-side.")
        return output.deliver(gr.compare(*loaded), style)
    labels = assignments("--label", layout.label)
    by_heading = {labels.get(path, path): model for path, model in zip(models, loaded, strict=True)}
    if len(by_heading) < len(models):
        raise GramianError("Two of the models have the same name.")
    table = gr.side_by_side(
        by_heading,
        keep=layout.keep or (),
        drop=layout.drop or (),
        labels=labels,
        stars=layout.stars,
        decimals=layout.decimals,
        caption=layout.caption,
    )
    if layout.plot:
        write_picture(table.plot(layout.plot_kind), layout.plot)
    return output.deliver(table, style)
