"""The fitted line along one column, as adjusted means with the rows about them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from gramian.errors import GramianError, listed
from gramian.estimators.least_squares.second_pass import influence_of
from gramian.execution.rows import Rows
from gramian.formula.terms import inputs_of
from gramian.gram.gram import Gram
from gramian.inference import distributions
from gramian.inference.answers.grid import grid_of
from gramian.inference.answers.loadings import Loader
from gramian.inference.answers.predictors import Held, Predictors, absorbed_columns, keys_for
from gramian.inference.diagnostics.clouds import NO_CLOUD
from gramian.inference.diagnostics.scatter import gather_scatter
from gramian.inference.estimate import Estimate
from gramian.io.chunk import Numbers
from gramian.io.times import times_from_days
from gramian.options import Names, column_names
from gramian.present import plots
from gramian.present.answer_tables import spelled
from gramian.present.figures import COLOURS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 200
_ON_THE_LINE = 300
"""Up to this many rows, the line is worked out at each of them."""


def _along(predictors: Predictors, gram: Gram, x: str | None, held: Held) -> str:
    if x is not None:
        return predictors.named(x, gram)[0]
    free = [name for name in predictors.variables if name not in (*held, *predictors.factors)]
    free = [n for n in free if not ((own := gram.column_mean(n)) and own.values)] or free
    if len(free) != 1:
        raise GramianError(
            f"A line runs along one column of numbers, but the model has {listed(free) or 'none'}. "
            "Name one with x=."
        )
    return free[0]


def _split(predictors: Predictors, gram: Gram, x: str, by: Names | None, held: Held) -> list[str]:
    """By default the factors that are not held at one level, if their lines can be told apart."""

    def count(names: list[str]) -> int:
        return math.prod(len((held.get(n) or predictors.typical(n, gram))[0]) for n in names)

    if by is not None:
        texts = column_names("by", by)
        names = [predictors.compared(n, held) for t in texts for n in predictors.named(t, gram)]
        if count(names) > 2 * len(COLOURS) or x in names:
            raise GramianError(f"by= can give {2 * len(COLOURS)} lines, by other columns than {x}.")
        return names
    plain = [name for name in predictors.factors if name != x and name not in predictors.derived]
    crossed = (inputs_of(term) for term in gram.formula.terms)
    together = ([name for node in own for name in node.variables()] for own in crossed)
    partners = [name for own in together if x in own for name in own]
    plain += [n for n in partners if n != x and (mean := gram.column_mean(n)) and mean.values]
    plain = [name for name in plain if name not in absorbed_columns(gram)]
    names = [name for name in dict.fromkeys((*plain, *held)) if count([name]) > 1]
    return names if count(names) <= len(COLOURS) else []


def line_plot(
    estimate: Estimate,
    rows: Rows,
    x: str | None = None,
    by: Names | None = None,
    at: Mapping[str, object] | None = None,
    level: float = 0.95,
) -> Figure:
    """Absorbed effects are held at their mean."""
    loader, gram = Loader(estimate), estimate.gram
    predictors = Predictors(loader.predictor.known())
    held, critical = (
        predictors.held(at, gram),
        distributions.critical_value(level, estimate.degrees),
    )
    held.pop(x := _along(predictors, gram, x, held), None)
    if x in predictors.factors:
        raise GramianError(
            f"A line needs numbers or dates to run along, but {x} is a factor. Use means."
        )
    groups = _split(predictors, gram, x, by, held)
    # A number that is held at several values has lines that no row lies on.
    coded = [n for n in groups if n in predictors.factors or n not in held]
    scatter = gather_scatter(*influence_of(estimate, rows), x, [predictors.node(n) for n in coded])
    drawn = np.concatenate([cloud.points[0] for cloud in scatter.clouds.values()])
    ends = [end for c in scatter.clouds.values() for end in (c.points[0].min(), c.points[0].max())]
    across = np.linspace(drawn.min(), drawn.max(), _POINTS)
    across = np.union1d(across, drawn if len(drawn) <= _ON_THE_LINE else ends)
    held[x] = times_from_days(across, scatter.zone) if scatter.dated else Numbers(across)
    keys, others, found = grid_of(loader, predictors, (x, *groups), held)
    means = found.estimate.reshape(-1, len(across), 1)
    errors = found._replace(shared=np.nan_to_num(found.shared)).std_error.reshape(means.shape)
    noise, sides = found.noise / math.sqrt(gram.usual_weight), np.array([-critical, critical])
    curves = []
    for number, (mean, error) in enumerate(zip(means, errors, strict=True)):
        own = {name: spelled(keys[str(name)][number * len(across)]) for name in groups}
        cloud = scatter.clouds.get(tuple(own[name] for name in coded), NO_CLOUD)
        bands = mean + sides * error, mean + sides * np.hypot(error, noise)
        label = ", ".join(own.values())
        curves.append(
            plots.Curve(label, cloud if coded == groups else NO_CLOUD, mean[:, 0], *bands)
        )
    lines = [
        f"{name} = {spelled(keys_for(column)[0])}"
        if len(column[0]) == 1
        else f"the mean over {name}"
        for name, column in others.items()
    ]
    lines += ["effects = their mean"] if gram.formula.effects else []
    response, title = gram.formula.responses[0].label, ", ".join(groups)
    return plots.lines(plots.Lines(x, response, title, lines, scatter.dated, across, curves, level))
