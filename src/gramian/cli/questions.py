"""What the commands with inference can be asked beside the table, and the files they write."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from gramian.cli.common import Output, Style, assignments, check_picture, require_apart_from, styled
from gramian.errors import GramianError

if TYPE_CHECKING:
    from gramian.estimators.answers import ModelWithAnswers
    from gramian.present.printable import Sections

Hypotheses = Annotated[
    list[str] | None,
    Parameter(
        allow_leading_hyphen=True, help="A hypothesis, such as 'a = b, c = 0'. May be repeated."
    ),
]
AnovaKind = Annotated[
    Literal["sequential", "1", "I", "2", "II", "3", "III"] | None,
    Parameter(help="Add the analysis of variance by term: sequential, type 2 or type 3."),
]


@Parameter(name="*", group="Effects")
@dataclass(frozen=True)
class Asking:
    estimate: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    """A function of the coefficients, such as 'a + b' or '-a / (2*b)'. May be repeated."""
    means: str | None = None
    """Add the adjusted means for 'a', for 'a * b', or for a within b: 'a | b'."""
    pairs: Literal["tukey", "holm", "bonferroni", "dunnett", "none"] | None = None
    """Add the differences between those means, with this adjustment."""
    control: str | None = None
    """Compare the means only with this level's."""
    slopes: str | None = None
    """Add the average slopes of 'x', of 'x + z', or of x within the levels of g: 'x | g'."""
    at: list[str] | None = None
    """Values for --means, --slopes and the line plot, such as age=30,60. May be repeated."""

    @property
    def values(self) -> dict[str, object] | None:
        if self.at is None:
            return None
        lists = {
            name: next(csv.reader([text]), [])
            for name, text in assignments("--at", self.at).items()
        }
        return {name: [value.strip() for value in own] for name, own in lists.items()}


ASKING = Asking()


def check_files(
    output: Output,
    report: str | None,
    plot: str | None,
    others: Sequence[str | None],
    inputs: list[str],
) -> None:
    paths = [path for path in (output.save, report, plot, *others) if path]
    if "-" in (report, plot, *others):
        raise GramianError("Standard output takes the table, so name a file to write.")
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise GramianError("Two outputs have the same name.")
    check_picture(plot)
    output.check(inputs)
    for path in paths:
        require_apart_from(path, inputs)
    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise GramianError(f"The report's name must end in .html: {report}.")


def check_questions(asking: Asking, kind: str | None) -> None:
    if asking.means is None and (asking.pairs or asking.control or kind == "means"):
        raise GramianError("--pairs, --control and --plot-kind means need --means.")
    if asking.slopes is None and kind == "slopes":
        raise GramianError("--plot-kind slopes needs --slopes.")
    if asking.values and asking.means is None and asking.slopes is None and kind != "line":
        raise GramianError("--at is for --means, --slopes or --plot-kind line.")


def tests_and_estimates(
    fitted: "ModelWithAnswers", hypotheses: list[str] | None, asking: Asking
) -> dict[str, Sequence["Sections"]]:
    return {
        "tests": [fitted.test(hypothesis) for hypothesis in hypotheses or ()],
        "estimates": [fitted.estimate(expression) for expression in asking.estimate or ()],
    }


def answers(fitted: "ModelWithAnswers", asking: Asking, again: dict[str, Any]) -> dict[str, Any]:
    from gramian.estimators.answers import split_at_bar

    parts: dict[str, Any] = {}
    if asking.means is not None:
        parts["means"] = fitted.means(asking.means, at=asking.values)
    if asking.pairs or asking.control:
        parts["pairs"] = parts["means"].pairs(asking.pairs, control=asking.control)
    if asking.slopes is not None:
        predictors, by = split_at_bar(asking.slopes)
        parts["slopes"] = fitted.slopes(predictors, by=by, at=asking.values, **again)
    return parts


def written(
    fitted: "Sections",
    lists: dict[str, Sequence["Sections"]],
    parts: dict[str, "Sections"],
    style: Style,
    output: Output,
) -> str:
    if not output.json:
        tables = (fitted, *chain.from_iterable(lists.values()), *parts.values())
        return "\n\n\n".join(styled(each, style, not output.all_levels) for each in tables)
    values = fitted.to_dict() | {name: part.to_dict() for name, part in parts.items()}
    values |= {name: [each.to_dict() for each in own] for name, own in lists.items() if own}
    return json.dumps(values, allow_nan=False)
