"""The commands that work on saved models."""

from typing import Literal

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
    given,
    source_of,
)
from gramian.errors import GramianError


def predict(
    model: str,
    /,
    *files: Files,
    out: OutFile = "-",
    keep: Kept = None,
    interval: Literal["prediction", "confidence"] | None = None,
    level: float | None = None,
    weights: str | None = None,
    unseen: Literal["error", "nan"] = "error",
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
        Stop at a level that the fit never saw (the default), or leave its prediction empty.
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


def compare(
    *models: str, side_by_side: bool = False, style: Style = "text", json: bool = False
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
    loaded = [gr.load(path) for path in models]
    if not side_by_side and len(loaded) != 2:
        raise GramianError("Name two model files to test, or add --side-by-side.")
    result = gr.side_by_side(*loaded, labels=models) if side_by_side else gr.compare(*loaded)
    Output(json=json).deliver(result, style)
