"""Several models in one table."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from gramian.errors import GramianError
from gramian.estimators.coefficient_rows import Row, rows_of_models
from gramian.estimators.least_squares.result import Fit
from gramian.estimators.model import Model
from gramian.io.codec import Document
from gramian.options import Names, choice, column_names, real, whole
from gramian.pickles import portable
from gramian.present.printable import Printable
from gramian.present.summary import Summary, degrees, number, without_exponent
from gramian.present.wording import errors_in_brief, errors_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FOOTER = {"r2": "R²", "r2_adj": "Adjusted R²", "r2_within": "Within R²"}
_FOOTER |= {"sigma": "Residual std. error", "aic": "AIC"}
_RESTRICTED = "An AIC by REML can be compared only with another by REML, of the same fixed terms."
_STARS = (0.1, 0.05, 0.01)


def _estimator(model: Model) -> str:
    return "Two-stage least squares" if model._outline.formula.instruments else model.title


@portable
@dataclass(frozen=True, repr=False, eq=False)
class SideBySide(Printable):
    """A column for each model, with standard errors in brackets under the estimates."""

    models: Mapping[str, Model]
    """The models, by label."""
    digits: int
    """The significant digits shown, unless there are `decimals`."""
    decimals: int | None = None
    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    labels: Mapping[str, str] | None = None
    stars: tuple[float, ...] = ()
    caption: str | None = None

    @cached_property
    def _rows(self) -> list[Row]:
        return rows_of_models(list(self.models.values()), self.keep, self.drop, self.labels)

    def _number(self, value: float) -> str:
        if self.decimals is None or not math.isfinite(value):
            return without_exponent(value, self.digits)
        return f"{value:z.{self.decimals}f}"

    def _label(self, name: str) -> str:
        return (self.labels or {}).get(name, name)

    def _cells(self, model: Model, column: int | None) -> tuple[str, str]:
        if column is None or math.isnan(value := model.coef[column]):
            return "" if column is None else "aliased", ""
        stars = sum(model.p[column] < p for p in self.stars) if hasattr(model, "p") else 0
        errors = getattr(model, "stderr", None)
        error = "" if errors is None else f"({self._number(errors[column])})"
        return self._number(value) + "*" * stars, error

    def _footer(self) -> Iterator[tuple[str, ...]]:
        models = list(self.models.values())
        yield "Response", *(self._label(m._outline.formula.responses[0].label) for m in models)
        if len(set(map(_estimator, models))) > 1 or models[0]._outline.formula.instruments:
            yield (
                "Estimator",
                *("2SLS" if m._outline.formula.instruments else m.title for m in models),
            )
        for effect in dict.fromkeys(name for model in models for name in model.absorbed):
            marks = ("Yes" if effect in model.absorbed else "No" for model in models)
            yield f"{self._label(effect)} effects", *marks
        kinds = [
            errors_in_brief(m.settings.errors, self._label) if isinstance(m, Fit) else ""
            for m in models
        ]
        yield "Standard errors", *kinds
        yield "Rows", *(degrees(model.nobs) for model in models)
        for label in dict.fromkeys(label for model in models for label in model._noise_rows):
            values = (model._noise_rows.get(label) for model in models)
            yield label, *("" if value is None else self._number(value) for value in values)
        for name, label in _FOOTER.items():
            found = [getattr(model, name, math.nan) for model in models]
            shown = (lambda value: f"{value:z.1f}") if name == "aic" else self._number
            yield label, *("" if math.isnan(value) else shown(value) for value in found)

    def _facts(self) -> list[str]:
        stars = [f"{'*' * count} p < {number(p)}" for count, p in enumerate(self.stars, 1)]
        models = [
            f"{label}: {_estimator(model).lower()}, {model.formula}"
            + (f"; errors {errors_name(model.settings.errors)}" if isinstance(model, Fit) else "")
            for label, model in self.models.items()
        ]
        facts = [", ".join(stars)] if stars else []
        facts += models if self.caption is None else []
        uncentred = [
            label for label, m in self.models.items() if not m._outline.formula.has_constant
        ]
        return facts + [f"{label}: R² is uncentred" for label in uncentred]

    def summary(self) -> Summary:
        models, rows, terms = list(self.models.values()), [], list[str | None]()
        for row in self._rows:
            cells = (self._cells(model, row.numbers.get(n)) for n, model in enumerate(models))
            values, errors = zip(*cells, strict=True)
            rows += [(row.label, *values), *([("", *errors)] if any(errors) else [])]
            terms += [row.term if row.may_fold else None] * (len(rows) - len(terms))
        footer = [row for row in self._footer() if any(row[1:])]
        differ = len({(m.nobs, m._outline.formula.responses[0].text) for m in models}) > 1
        restricted = any(getattr(model, "method", None) == "reml" for model in models)
        fixed = {(getattr(model, "method", None), frozenset(model.names)) for model in models}
        note = "The rows or responses differ, so R² and AIC cannot be compared."
        return Summary(
            "Models side by side" if self.caption is None else self.caption,
            ["Standard errors are in brackets."],
            ("term", *self.models),
            rows + footer,
            self._facts(),
            [note] * differ + [_RESTRICTED] * (restricted and len(fixed) > 1),
            terms,
            "Yes",
            len(footer),
        )

    def plot(
        self,
        kind: Literal["coefficients", "event"] = "coefficients",
        *,
        terms: Names = (),
        level: float = 0.95,
    ) -> Figure:
        """A Matplotlib figure, with a colour for each model.

        Parameters
        ----------
        kind
            The coefficients in the table, or an event study.
        terms
            The terms or coefficients to draw, in the place of `keep`.
        level
            The intervals' coverage.
        """
        from gramian.estimators.coefficient_plots import coefficient_plot, event_plot

        chosen = column_names("terms", terms)
        if choice("kind", kind, ("coefficients", "event")) == "event":
            return event_plot(self.models, chosen, level)
        chosen = chosen or self.keep
        rows = rows_of_models(list(self.models.values()), chosen, self.drop, self.labels)
        return coefficient_plot(self.models, rows, bool(chosen), level)

    def to_dict(self) -> Document:
        return {label: model.to_dict() for label, model in self.models.items()}


def _thresholds(stars: bool | Sequence[float]) -> tuple[float, ...]:
    if isinstance(stars, bool):
        return _STARS if stars else ()
    given = stars if isinstance(stars, list | tuple) else [stars]
    found = sorted({real("Each of stars", p, strictly=True) for p in given}, reverse=True)
    if found and found[0] >= 1:
        raise GramianError("stars is True, or p-values such as [0.05, 0.01, 0.001].")
    return tuple(found)


def side_by_side(
    *models: Model | Sequence[Model] | Mapping[str, Model],
    keep: Names = (),
    drop: Names = (),
    labels: Sequence[str] | Mapping[str, str] | None = None,
    stars: bool | Sequence[float] = False,
    digits: int = 4,
    decimals: int | None = None,
    caption: str | None = None,
) -> SideBySide:
    """One table of several models, which also has a `plot`.

    Parameters
    ----------
    models
        Fitted models: one by one, as a list, or as a dict by label.
    keep, drop
        The coefficients or terms to show, in this order; and those to leave out. Text that is no
        such name is a regular expression.
    labels
        A list of the columns' headings, which are (1), (2), ... by default. A dict renames
        coefficients, variables and absorbed effects.
    stars
        True marks p under 0.1, 0.05 and 0.01. A list gives other thresholds.
    digits, decimals
        The significant digits to show, or else a fixed number of decimals.
    caption
        The table's title. With one, the formulas are not listed under the table.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["z"] = [2, 7, 1, 8, 2, 8]
    >>> fit = gr.fit("y ~ x + z", rows)
    >>> gr.side_by_side(fit.drop("z"), fit).summary().header
    ('term', '(1)', '(2)')
    """
    renamed = None
    if isinstance(labels, Mapping):
        renamed, labels = {str(name): str(label) for name, label in labels.items()}, None
    if len(models) == 1 and isinstance(models[0], Mapping):
        labels = labels or list(models[0])
        models = tuple(models[0].values())
    elif len(models) == 1 and isinstance(models[0], list | tuple):
        models = tuple(models[0])
    fitted = [model for model in models if isinstance(model, Model)]
    if not models or len(fitted) < len(models):
        raise GramianError("side_by_side takes fitted models, at least one.")
    if isinstance(labels, str) or not isinstance(labels, Iterable | None):
        raise GramianError(f"labels must be a list of names or a dict, not {labels!r:.60}.")
    names = [f"({i + 1})" for i in range(len(models))] if labels is None else list(map(str, labels))
    if not len(set(names)) == len(names) == len(models):
        raise GramianError(
            f"There are {len(models)} models, so labels needs as many distinct names."
        )
    table = SideBySide(
        dict(zip(names, fitted, strict=True)),
        min(whole("digits", digits), 17),
        None if decimals is None else min(whole("decimals", decimals, 0), 30),
        column_names("keep", keep),
        column_names("drop", drop),
        renamed,
        _thresholds(stars),
        None if caption is None else str(caption),
    )
    _ = table._rows  # a name that no model has is an error now, and not when the table is shown
    return table
