"""The commands for correlated noise: generalised least squares and mixed models."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal
from zipfile import BadZipFile

from cyclopts import Parameter

import gramian as gr
from gramian.cli.common import (
    COMMON,
    Common,
    Files,
    FormulaText,
    Style,
    given,
    source_of,
    write_picture,
)
from gramian.cli.questions import (
    ASKING,
    AnovaKind,
    Asking,
    Hypotheses,
    answers,
    check_files,
    check_questions,
    tests_and_estimates,
    written,
)
from gramian.cli.spool import spooled, unspooled
from gramian.errors import GramianError

if TYPE_CHECKING:
    from gramian.estimators.correlated import CorrelatedModel

Method = Annotated[
    Literal["reml", "ml"],
    Parameter(help="Maximise the restricted likelihood (the default) or the plain one."),
]


@Parameter(name="*", group="Tests and pictures")
@dataclass(frozen=True)
class Examining:
    test: Hypotheses = None
    anova: AnovaKind = None
    report: str | None = None
    """Write a self-contained HTML page with the tables and the plots."""
    plot: str | None = None
    """Write a picture to a PNG, SVG or PDF file."""
    plot_kind: Literal["diagnostics", "coefficients", "effects", "means", "slopes"] | None = None
    """What --plot draws; by default the residuals."""

    def check(
        self, asking: Asking, common: Common, others: list[str | None], inputs: list[str]
    ) -> None:
        check_files(common.output, self.report, self.plot, others, inputs)
        check_questions(asking, self.plot_kind)
        if self.plot_kind and not self.plot:
            raise GramianError("--plot-kind says what --plot draws, so give that too.")

    def tables(
        self,
        fitted: "CorrelatedModel",
        asking: Asking,
        common: Common,
        source: list[str],
        style: Style,
    ) -> str:
        """The text to print, once the pictures are written."""
        again: dict[str, Any] = {"source": source, **given(common.reading)}
        lists = tests_and_estimates(fitted, self.test, asking)
        parts: dict[str, Any] = {"anova": fitted.anova(self.anova)} if self.anova else {}
        parts |= answers(fitted, asking, again)
        if self.plot:
            kind: Any = self.plot_kind
            figure = parts[kind].plot() if kind in parts else fitted.plot(kind=kind, **again)
            write_picture(figure, self.plot)
        if self.report:
            fitted.report(out=self.report, **again)
        common.output.write(fitted)
        return unspooled(written(fitted, lists, parts, style, common.output))


EXAMINING = Examining()


def _matrix_in(path: str) -> Any:
    import numpy as np
    from scipy import io, sparse

    readers = {".npy": np.load, ".npz": sparse.load_npz, ".mtx": io.mmread}
    if (read := readers.get(path[-4:].lower())) is None:
        raise GramianError(f"The covariance must be in a .npy, .npz or .mtx file, not in {path}.")
    try:
        return read(path)
    except (ValueError, KeyError, EOFError, BadZipFile) as error:
        raise GramianError(f"{path} holds no matrix that can be read: {error}") from None


def gls(
    formula: FormulaText,
    /,
    *files: Files,
    ar: int | None = None,
    covariance: str | None = None,
    method: Method = "reml",
    style: Style = "text",
    examining: Examining = EXAMINING,
    asking: Asking = ASKING,
    common: Common = COMMON,
) -> None:
    """Fit by generalised least squares, with AR(1) noise or a known covariance.

    Example: gramian gls "invest ~ value" firms.csv --ar 1 --time year --by firm

    Parameters
    ----------
    ar
        1, for AR(1) noise. --time, --by and --step say which rows are neighbours.
    covariance
        A file with the noise's covariance up to a factor: NumPy's .npy, SciPy's sparse .npz, or
        Matrix Market's .mtx.
    """
    names = source_of(files)
    examining.check(asking, common, [], [*names, covariance] if covariance else names)
    options = given(common.selection, common.lagging, common.reading)
    if len(options.get("by", ())) > 1:
        raise GramianError("gls takes one column in --by.")
    options |= {"ar": ar, "covariance": covariance and _matrix_in(covariance)}
    with spooled(names) as source:
        fitted = gr.gls(formula, source, method=method, **options)
        print(examining.tables(fitted, asking, common, source, style))


def mixed(
    formula: FormulaText,
    /,
    *files: Files,
    method: Method = "reml",
    effects: str | None = None,
    style: Style = "text",
    examining: Examining = EXAMINING,
    asking: Asking = ASKING,
    common: Common = COMMON,
) -> None:
    """Fit a linear mixed model, with random terms as in R's lme4.

    Example: gramian mixed "time ~ days + (1 + days | subject)" sleep.csv --anova 3

    Parameters
    ----------
    effects
        Write each level's random effects to a CSV or Parquet file.
    """
    from gramian.io.output import write_frames

    examining.check(asking, common, [effects], names := source_of(files))
    options = given(common.selection, common.lagging, common.reading)
    rereads = examining.plot or examining.report or asking.slopes
    with spooled(names) if rereads else nullcontext(names) as source:
        fitted = gr.mixed(formula, source, method=method, **options)
        if effects:
            write_frames([fitted.random_effects()], effects)
        print(examining.tables(fitted, asking, common, source, style))
