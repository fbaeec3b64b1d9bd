"""Several models in one table."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from gramian.errors import GramianError
from gramian.estimators.least_squares.result import Fit
from gramian.estimators.model import Model
from gramian.io.codec import Document
from gramian.options import whole
from gramian.pickles import portable
from gramian.present.printable import Printable
from gramian.present.summary import Summary, number
from gramian.present.wording import errors_name

_FOOTER = {"r2": "R²", "r2_adj": "Adjusted R²", "sigma": "Residual std. error", "aic": "AIC"}


@portable
@dataclass(frozen=True, repr=False, eq=False)
class SideBySide(Printable):
    """A column for each model, with standard errors in brackets under the estimates."""

    models: Mapping[str, Model]
    """The models, by label."""
    digits: int
    """The significant digits shown."""

    def _cells(self, model: Model) -> dict[str, tuple[str, str]]:
        errors = getattr(model, "stderr", [None] * len(model.names))
        return {
            name: ("aliased", "")
            if math.isnan(value)
            else (number(value, self.digits), "" if e is None else f"({number(e, self.digits)})")
            for name, value, e in zip(model.names, model.coef, errors, strict=True)
        }

    def summary(self) -> Summary:
        models, rows = list(self.models.values()), []
        columns = list(map(self._cells, models))
        for name in dict.fromkeys(name for column in columns for name in column):
            values, errors = zip(*(column.get(name, ("", "")) for column in columns), strict=True)
            rows += [(name, *values), *([("", *errors)] if any(errors) else [])]
        rows.append(("Rows", *(f"{model.nobs:,}" for model in models)))
        for name, label in _FOOTER.items():
            found = [getattr(model, name, None) for model in models]
            digits = self.digits + 2 * (name == "aic")
            if any(cells := ["" if v is None else number(v, digits) for v in found]):
                rows.append((label, *cells))
        facts = [
            f"{label}: {model.title.lower()}, {model.formula}"
            + (f"; errors {errors_name(model.settings.errors)}" if isinstance(model, Fit) else "")
            + ("" if model.gram.formula.has_constant else "; R² is uncentred")
            for label, model in self.models.items()
        ]
        differ = len({(m.nobs, m.gram.formula.responses[0].text) for m in models}) > 1
        notes = (
            ["The rows or responses differ, so R² and AIC cannot be compared."] if differ else []
        )
        lead = ["Standard errors are in brackets."]
        return Summary("Models side by side", lead, ("term", *self.models), rows, facts, notes)

    def to_dict(self) -> Document:
        return {label: model.to_dict() for label, model in self.models.items()}


def side_by_side(
    *models: Model | Sequence[Model] | Mapping[str, Model],
    labels: Sequence[str] | None = None,
    digits: int = 4,
) -> SideBySide:
    """One table of several models.

    Parameters
    ----------
    models
        Fitted models: one by one, as a list, or as a dict by label.
    labels
        The columns' headings; (1), (2), ... by default.
    digits
        The significant digits to show.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["z"] = [2, 7, 1, 8, 2, 8]
    >>> fit = gr.fit("y ~ x + z", rows)
    >>> gr.side_by_side(fit.drop("z"), fit).summary().header
    ('term', '(1)', '(2)')
    """
    if len(models) == 1 and isinstance(models[0], Mapping):
        labels = labels or list(models[0])
        models = tuple(models[0].values())
    elif len(models) == 1 and isinstance(models[0], list | tuple):
        models = tuple(models[0])
    fitted = [model for model in models if isinstance(model, Model)]
    if not models or len(fitted) < len(models):
        raise GramianError("side_by_side takes fitted models, at least one.")
    if isinstance(labels, str) or not isinstance(labels, Iterable | None):
        raise GramianError(f"labels must be a list of names, not {labels!r:.60}.")
    names = [f"({i + 1})" for i in range(len(models))] if labels is None else list(map(str, labels))
    if not len(set(names)) == len(names) == len(models):
        raise GramianError(
            f"There are {len(models)} models, so labels needs as many distinct names."
        )
    return SideBySide(dict(zip(names, fitted, strict=True)), min(whole("digits", digits), 17))
