"""Pictures of the coefficients of one model or of several."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from gramian.errors import GramianError, listed
from gramian.estimators.coefficient_rows import Row, rows_of_models
from gramian.estimators.model import Model, ModelWithIntervals
from gramian.formula.factors import ByLevel
from gramian.formula.model_matrix import INTERCEPT
from gramian.formula.terms import term_label
from gramian.linalg.matrices import Floats
from gramian.present import interval_plots
from gramian.present.interval_plots import Series

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_COEFFICIENTS = 40


def _bounds(model: Model, level: float) -> Floats:
    if isinstance(model, ModelWithIntervals):
        return model.conf_int(level=level)
    return np.full((len(model.names), 2), np.nan)


def _most_telling(rows: list[Row], models: list[Model], bounds: list[Floats]) -> list[Row]:
    """The surest coefficients, with the levels of a large factor after the other terms."""
    with np.errstate(all="ignore"):
        pairs = zip(models, bounds, strict=True)
        sureness = [np.nan_to_num(np.abs(m.coef / (b[:, 1] - b[:, 0]))) for m, b in pairs]
    sizes = Counter(row.term for row in rows)
    ranks = [(sizes[r.term], -max(sureness[m][j] for m, j in r.numbers.items())) for r in rows]
    return [
        rows[n] for n in sorted(sorted(range(len(rows)), key=ranks.__getitem__)[:MOST_COEFFICIENTS])
    ]


def coefficient_plot(
    labelled: Mapping[str, Model], rows: list[Row], chosen: bool, level: float
) -> Figure:
    """The intercept is seldom on the others' scale, so it is drawn only if it was `chosen`."""
    models, title = list(labelled.values()), "Coefficients"
    bounds = [_bounds(model, level) for model in models]
    rows = [r for r in rows if not all(np.isnan(models[m].coef[j]) for m, j in r.numbers.items())]
    if not chosen:
        rows = [row for row in rows if row.term != INTERCEPT] or rows
    if len(rows) > (interval_plots.MOST_ROWS if chosen else MOST_COEFFICIENTS):
        title = f"{MOST_COEFFICIENTS} of the {len(rows):,} coefficients"
        rows = _most_telling(rows, models, bounds)
    series = []
    for number, (label, model) in enumerate(labelled.items()):
        own = [row for row in rows if number in row.numbers]
        columns = [row.numbers[number] for row in own]
        names = [row.label for row in own]
        series.append(Series(label, names, model.coef[columns], bounds[number][columns]))
    return interval_plots.forest(series, [row.label for row in rows], title, level)


def _event_term(model: Model, terms: Sequence[str]) -> list[int]:
    """The columns of the first of these terms that the model has; by default, of its i()."""
    names, all_terms = model._names, model._outline.formula.structural.terms
    if not terms:
        found = [t for t in all_terms if any(isinstance(atom, ByLevel) for atom in t)]
        if len(found) != 1:
            raise GramianError(
                "An event study draws one term such as i(year, treated, ref=2009). Name it in "
                f"terms=, from: {listed(map(term_label, found or all_terms))}."
            )
        terms = [term_label(found[0])]
    for term in terms:
        if columns := names.find(term):
            return columns
    return [row.numbers[0] for row in rows_of_models([model], terms)]


def _event_series(
    label: str, model: Model, terms: Sequence[str], level: float
) -> tuple[Series, str]:
    """A period that was left out, or is aliased, is a reference and stands at zero."""
    columns, known = _event_term(model, terms), model._predictor.known()
    pieces = list(zip(*(model._names.pieces[j] for j in columns), strict=False))
    atoms = {atom.label: atom.input.text for atom in known.layout.formula.atoms}
    factors = [own for own in pieces if atoms.get(own[0].label) in known.layout.factor_numbers]
    periods = [own for own in factors if len(set(own)) == len(columns)]
    if not periods or len({model._names.terms[j] for j in columns}) > 1:
        raise GramianError("An event study needs one term with a coefficient for each period.")
    across = atoms[periods[0][0].label]
    levels = known.levels[known.layout.factor_numbers[across]]
    estimates, bounds = np.zeros(len(levels)), np.full((len(levels), 2), np.nan)
    places = [levels.index(str(piece.level)) for piece in periods[0]]
    estimates[places], bounds[places] = model.coef[columns], _bounds(model, level)[columns]
    if len(places) == len(levels) and np.isnan(estimates).sum() == 1:
        estimates[np.isnan(estimates)] = 0.0
    keys: Sequence[str | float] = levels
    shown = np.ones(len(levels), bool)
    with suppress(ValueError):
        keys = times = list(map(float, levels))
        # Units that are never treated often have a far-off period, which is a reference too.
        low, high = min(own := [times[place] for place in places]), max(own)
        reach = (high - low) or np.inf
        shown = np.array([low - reach <= time <= high + reach for time in times])
    kept = [key for key, is_shown in zip(keys, shown, strict=True) if is_shown]
    return Series(label, kept, estimates[shown], bounds[shown]), across.strip("`")


def event_plot(labelled: Mapping[str, Model], terms: Sequence[str], level: float) -> Figure:
    found = [_event_series(label, model, terms, level) for label, model in labelled.items()]
    responses = {model._outline.formula.responses[0].label for model in labelled.values()}
    response = responses.pop() if len(responses) == 1 else "the response"
    return interval_plots.events([series for series, _ in found], found[0][1], response, level)
