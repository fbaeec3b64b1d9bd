"""The command for least squares."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

from cyclopts import Parameter

import gramian as gr
from gramian.cli.common import (
    COMMON,
    Common,
    Files,
    FormulaText,
    Output,
    RankTolerance,
    Selection,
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
from gramian.options import Options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gramian.present.printable import Sections


@Parameter(name="*", group="Standard errors")
@dataclass(frozen=True)
class Robustness:
    se: str | None = None
    """classical; hc0 to hc3 for unequal variance; hac (Newey-West) for serial correlation too; dk
    (Driscoll-Kraay) for shocks that a panel's units share; cr3 for the cluster jackknife."""
    cluster: list[str] | None = None
    """A column whose rows may be correlated. May be given twice."""
    lags: int | None = None
    """How many periods back --se hac or dk looks; by default it grows with the data."""


@Parameter(name="*", group="Tests and search")
@dataclass(frozen=True)
class Testing:
    test: Hypotheses = None
    anova: AnovaKind = None
    vif: bool = False
    """Add each term's variance inflation."""
    drop: list[str] | None = None
    """Leave out a term, but keep to the rows of the whole formula. May be repeated."""
    search: Literal["both", "backward", "forward", "subsets"] | None = None
    """Choose the terms: stepwise in a direction, or the best of all subsets."""
    criterion: Literal["aic", "bic"] = "aic"
    """What --search minimises; aic by default."""


@Parameter(name="*", group="Diagnostics")
@dataclass(frozen=True)
class Checking:
    diagnose: bool = False
    """Add tests of the model's assumptions, and the findings."""
    report: str | None = None
    """Write a self-contained HTML page with the table, the plots and the findings."""
    plot: str | None = None
    """Write a picture to a PNG, SVG or PDF file."""
    plot_kind: Literal["diagnostics", "coefficients", "event", "line", "means", "slopes"] | None = (
        None
    )
    """What --plot draws; by default the four diagnostic plots."""
    plot_term: list[str] | None = None
    """A term to draw; for the line, 'x' or 'x | g'. May be repeated."""
    influence: str | None = None
    """Write each row's residual, leverage and Cook's distance to a CSV or Parquet file."""
    keep: list[str] | None = None
    """A column to copy to the --influence file, such as an ID. May be repeated."""


ROBUSTNESS, TESTING, CHECKING = Robustness(), Testing(), Checking()


def _check_outputs(
    checking: Checking, output: Output, effects: str | None, inputs: list[str]
) -> None:
    check_files(output, checking.report, checking.plot, (checking.influence, effects), inputs)
    if (checking.plot_kind or checking.plot_term) and not checking.plot:
        raise GramianError("--plot-kind and --plot-term say what --plot draws, so give that too.")
    if checking.keep and not checking.influence:
        raise GramianError("--keep names columns for the file that --influence writes.")


def _picture(
    fitted: "gr.Fit",
    checking: Checking,
    asking: Asking,
    parts: dict[str, Any],
    again: dict[str, Any],
) -> "Figure":
    from gramian.estimators.answers import split_at_bar

    terms = checking.plot_term or []
    kind = checking.plot_kind or ("coefficients" if terms else "diagnostics")
    if kind in ("means", "slopes"):
        return cast("Figure", parts[kind].plot())
    if kind != "line":
        return fitted.plot(kind=kind, terms=terms, **again)
    x, by = split_at_bar(terms[-1]) if terms else (None, None)
    return fitted.plot(kind=kind, x=x, by=by, at=asking.values, **again)


def _chosen(fitted: "gr.Fit", testing: Testing, again: dict[str, Any]) -> "gr.Fit":
    if testing.drop:
        fitted = fitted.drop(*testing.drop, **again)
    if testing.search == "subsets":
        return fitted.best_subset(testing.criterion, **again)
    return fitted.stepwise(testing.criterion, testing.search, **again) if testing.search else fitted


def _examined(
    fitted: "gr.Fit", checking: Checking, again: dict[str, Any], order: dict[str, Any]
) -> dict[str, "Sections"]:
    if checking.influence:
        fitted.influence(out=checking.influence, keep=checking.keep or (), **again)
    found = fitted.report(out=checking.report, **again, **order) if checking.report else None
    return {"diagnostics": found or fitted.diagnose(**again, **order)} if checking.diagnose else {}


def _uses_lags(formula: str, selection: Selection) -> bool:
    from gramian.estimators.inputs import uses_lags

    return uses_lags(formula, Options(where=selection.where, weights=selection.weights))


def fit(
    formula: FormulaText,
    /,
    *files: Files,
    rank_tol: RankTolerance = None,
    style: Style = "text",
    robustness: Robustness = ROBUSTNESS,
    testing: Testing = TESTING,
    asking: Asking = ASKING,
    checking: Checking = CHECKING,
    effects: str | None = None,
    common: Common = COMMON,
) -> None:
    """Fit by least squares, and print the regression table.

    Example: gramian fit "price ~ area + district" homes.csv --se hc3 --report homes.html

    --time, --by and --step serve lag(), lead() and diff(), --se hac and dk, and Durbin-Watson.

    Absorbed effects and instruments: "wage ~ tenure | worker + year | union ~ law"

    Parameters
    ----------
    style
        How to write the tables.
    effects
        Write the absorbed effects' estimates to a CSV or Parquet file.
    """
    selection, output, reading = common.selection, common.output, common.reading
    _check_outputs(checking, output, effects, names := source_of(files))
    check_questions(asking, checking.plot_kind)
    time, units, step = common.lagging.time, common.lagging.by, common.lagging.step
    order: dict[str, Any] = {
        "time": time,
        "by": units[0] if units and len(units) == 1 else units,
        "step": step,
    }
    errors = given(robustness) | {name: v for name, v in order.items() if v is not None}
    kind, examines = str(robustness.se).lower(), checking.diagnose or checking.report
    if kind != "hac" and examines and not _uses_lags(formula, selection):
        errors |= dict.fromkeys(["by"] if kind == "dk" else order)
    if kind == "dk" and units is None:
        order = {}
    rereads = errors or asking.slopes or checking != CHECKING or selection.weight_kind == "sampling"
    with spooled(names) if rereads else nullcontext(names) as source:
        fitted = gr.fit(formula, source, rank_tol=rank_tol, **errors, **given(selection, reading))
        if not isinstance(fitted, gr.Fit) and (
            (testing, asking, checking) != (TESTING, ASKING, CHECKING) or effects
        ):
            raise GramianError(
                "Tests, search, effects and diagnostics take a formula with one response."
            )
        fitted = _chosen(fitted, testing, again := {"source": source, **given(reading)})
        lists = tests_and_estimates(fitted, testing.test, asking)
        parts: dict[str, Sections] = {"anova": fitted.anova(testing.anova)} if testing.anova else {}
        parts |= {"vif": fitted.vif()} if testing.vif else {}
        parts |= answers(fitted, asking, again)
        if checking.plot:
            write_picture(_picture(fitted, checking, asking, parts, again), checking.plot)
        parts |= _examined(fitted, checking, again, order)
    if effects:
        from gramian.io.output import write_frames

        write_frames([fitted.effects()], effects)
    output.write(fitted)
    print(unspooled(written(fitted, lists, parts, style, output)))
