"""The command for least squares."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import gramian as gr
from gramian.cli.common import (
    COMMON,
    Common,
    Files,
    FormulaText,
    Output,
    RankTolerance,
    Style,
    given,
    require_apart_from,
    source_of,
    styled,
)
from gramian.cli.spool import spooled, unspooled
from gramian.errors import GramianError

if TYPE_CHECKING:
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
    time: str | None = None
    """The column of times, in whose periods lags are counted, for hac, dk and Durbin-Watson."""
    by: str | None = None
    """The column of a panel's units, which --se hac and Durbin-Watson keep apart."""
    step: str | None = None
    """The length of a period, such as 2 or "1 month"; "row" closes up gaps in time."""


@Parameter(name="*", group="Tests and search")
@dataclass(frozen=True)
class Testing:
    test: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    """A hypothesis, such as 'a = b, c = 0'. May be repeated."""
    anova: Literal["sequential", "1", "I", "2", "II"] | None = None
    """Add the analysis of variance by term: sequential, or type 2."""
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
    """Write the four diagnostic plots to a PNG, SVG or PDF file."""
    influence: str | None = None
    """Write each row's residual, leverage and Cook's distance to a CSV or Parquet file."""
    keep: list[str] | None = None
    """A column to copy to the --influence file, such as an ID. May be repeated."""


ROBUSTNESS, TESTING, CHECKING = Robustness(), Testing(), Checking()


def _check_outputs(
    checking: Checking, output: Output, effects: str | None, inputs: list[str]
) -> None:
    files = (checking.report, checking.plot, checking.influence, effects)
    paths = [path for path in (output.save, *files) if path]
    if "-" in files:
        raise GramianError("Standard output takes the table, so name a file to write.")
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise GramianError("Two outputs have the same name.")
    if checking.plot and Path(checking.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise GramianError(f"The plot's name must end in .png, .svg or .pdf: {checking.plot}.")
    if checking.keep and not checking.influence:
        raise GramianError("--keep names columns for the file that --influence writes.")
    output.check(inputs)
    for path in paths:
        require_apart_from(path, inputs)
    if checking.report and Path(checking.report).suffix.lower() not in (".html", ".htm"):
        raise GramianError(f"The report's name must end in .html: {checking.report}.")


def _chosen(fitted: "gr.Fit", testing: Testing, again: dict[str, Any]) -> "gr.Fit":
    if testing.drop:
        fitted = fitted.drop(*testing.drop, **again)
    if testing.search == "subsets":
        return fitted.best_subset(testing.criterion, **again)
    return fitted.stepwise(testing.criterion, testing.search, **again) if testing.search else fitted


def _examined(
    fitted: "gr.Fit", checking: Checking, again: dict[str, Any], order: dict[str, Any]
) -> dict[str, "Sections"]:
    from gramian.io.output import atomic_path

    if checking.influence:
        fitted.influence(out=checking.influence, keep=checking.keep or (), **again)
    if checking.plot:
        figure = fitted.plot(**again)
        with atomic_path(checking.plot) as path:
            figure.savefig(path, dpi=150)
    found = fitted.report(out=checking.report, **again, **order) if checking.report else None
    return {"diagnostics": found or fitted.diagnose(**again, **order)} if checking.diagnose else {}


def _written(
    fitted: "Sections",
    tests: Sequence["Sections"],
    parts: dict[str, "Sections"],
    style: Style | None,
) -> str:
    if style is not None:
        return "\n\n\n".join(styled(each, style) for each in (fitted, *tests, *parts.values()))
    values = fitted.to_dict() | {name: part.to_dict() for name, part in parts.items()}
    values |= {"tests": [test.to_dict() for test in tests]} if tests else {}
    return json.dumps(values, allow_nan=False)


def fit(
    formula: FormulaText,
    /,
    *files: Files,
    rank_tol: RankTolerance = None,
    style: Style = "text",
    robustness: Robustness = ROBUSTNESS,
    testing: Testing = TESTING,
    checking: Checking = CHECKING,
    effects: str | None = None,
    common: Common = COMMON,
) -> None:
    """Fit by least squares, and print the regression table.

    Example: gramian fit "price ~ area + district" homes.csv --se hc3 --report homes.html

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
    errors = given(robustness)
    order = {name: getattr(robustness, name) for name in ("time", "by", "step")}
    kind = str(robustness.se).lower()
    if kind != "hac" and (checking.diagnose or checking.report):
        errors |= dict.fromkeys(["by"] if kind == "dk" else order)
    if kind == "dk" and robustness.by is None:
        order = {}
    rereads = errors or checking != CHECKING or selection.weight_kind == "sampling"
    with spooled(names) if rereads else nullcontext(names) as source:
        fitted = gr.fit(formula, source, rank_tol=rank_tol, **errors, **given(selection, reading))
        if not isinstance(fitted, gr.Fit) and (
            testing != TESTING or checking != CHECKING or effects
        ):
            raise GramianError(
                "Tests, search, diagnostics and --effects take a formula with one response."
            )
        fitted = _chosen(fitted, testing, again := {"source": source, **given(reading)})
        tests = [fitted.test(hypothesis) for hypothesis in testing.test or ()]
        parts: dict[str, Sections] = {"anova": fitted.anova(testing.anova)} if testing.anova else {}
        parts |= {"vif": fitted.vif()} if testing.vif else {}
        parts |= _examined(fitted, checking, again, order)
    if effects:
        from gramian.io.output import write_frames

        write_frames([fitted.effects()], effects)
    output.write(fitted)
    print(unspooled(_written(fitted, tests, parts, None if output.json else style)))
