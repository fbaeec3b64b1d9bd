"""A fitted model applied to rows: their means, and how uncertain each one is.

Variances come from whitened rows, q = L⁻¹x, as |q|². The textbook x'·vcov·x cancels so badly that
on a timestamp column no digit is left.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.gram.absorbed.level_effects import LevelEffects
from gramian.gram.cell_frames import packing_of, rows_of_block
from gramian.gram.gram import Gram, WithheldError
from gramian.gram.solutions.solution import Solution
from gramian.gram.sums import Sums
from gramian.io.chunk import Chunk, Mask, Numbers
from gramian.io.codec import require
from gramian.io.memory.sparse import SparseSource
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.rowwise.addresses import ABSENT, TYPE
from gramian.kernels.rowwise.dots import dot_rows
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN, ORIGIN_LOW, ROUNDING
from gramian.kernels.rowwise.projection import project
from gramian.linalg.matrices import (
    Floats,
    mapped,
    plus,
    product,
    quadratic,
    rescaled,
    sparse_transposed,
    transposed,
)
from gramian.pickles import portable
from gramian.rows.encoder import Block, Encoder, Fitted

EXACT_FROM_INFLATION = 1e8
"""A condition number of about 1e4."""


def on_functions(gram: Gram, columns: Floats) -> Floats:
    """Combinations of the working columns, one to a column, as rows that combine the functions."""
    basis = gram.design.basis
    if basis is not None:
        columns = mapped(sparse_transposed(basis, gram.filled.moments.shape[1]), columns)
    return transposed(columns)


def combine(
    block: Block,
    frame: Floats,
    rows: Floats,
    written: int,
    exact: bool,
    out: Floats,
    at: int = 0,
    span: tuple[int, int] | None = None,
) -> bool:
    """The kernel `project` for a block, or a `span` of its rows. Its weights are unused."""
    table, frame, (start, stop) = block.table.copy(), frame.copy(), span or (0, block.rows)
    table[0], frame[EXPONENT, 0], frame[ROUNDING] = 0, 0, 1
    block = block._replace(table=table)
    if frame.shape[1] > len(table):
        block, start, stop = rows_of_block(block, start, stop), 0, stop - start
    packing = packing_of(block, frame)
    rows = packing.spread(rows)
    return bool(project(*packing.arguments, start, stop, rows, written, exact, out, at))


def projected(gram: Gram, block: Block, rows: Floats) -> Floats:
    """Each combination of the Gram's functions, exactly, in each of a block's rows."""
    values = np.empty((rows.shape[1], block.rows))
    combine(block, gram.filled.frame, rows, len(values), True, values)
    return values


class Predictions(NamedTuple):
    values: Floats
    """A row of means and, if asked for, one of their variances over the noise variance."""
    undetermined: int = 0
    weights: Floats | None = None
    doubt: Floats | None = None
    """Each variance's parts that rest on other estimates than the noise's, each over the root of
    its degrees of freedom."""


def _marked(values: Floats, usable: Mask | None, undetermined: Mask | None) -> Predictions:
    """With NaN in the rows that have no value."""
    if usable is not None:
        values[:, ~usable] = np.nan
    if undetermined is None:
        return Predictions(values)
    values[:, undetermined] = np.nan
    counted = undetermined if usable is None else undetermined & usable
    return Predictions(values, int(np.count_nonzero(counted)))


@portable
class Score(NamedTuple):
    """How well a model predicts some rows. R² is against those rows' own mean."""

    rmse: float
    """The root of the weighted mean squared error."""
    r2: float
    """1 less the squared error over the response's variance in those rows."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """Combinations of a fit's functions, as plain values that any worker can apply."""

    sums: Sums
    """The fit's layout, levels and frame; the moments are not kept."""
    residual: Floats
    """One row: the response less its mean, in the response's scaled units."""
    exact: bool
    nulls: Floats | None = None
    """Rows that are zero for any row of data that the fit determines, over their tolerances."""
    effects: LevelEffects | None = None
    """None if the formula has none, or if they are not known."""
    checks_aliased: bool = True
    """False once `nulls` has lost the columns that the effects explain."""

    @property
    def response(self) -> int:
        return self.sums.layout.first_response

    @property
    def exponent(self) -> int:
        return self.sums.response_exponent

    def deviations(self, block: Block, means: Floats) -> Floats:
        """The scaled response less its origin, and less these means."""
        row, values = np.zeros_like(self.residual), np.empty((2, block.rows))
        row[0, 0, self.response] = 1.0
        combine(block, self.sums.frame, row, 1, True, values)
        values[1] = values[0] - np.ldexp(means - self.sums.response_origin, -self.exponent)
        return values

    def known(self, refuse_unseen: bool = True) -> Fitted:
        return self.sums.known(refuse_unseen)

    @cached_property
    def mean(self) -> Floats:
        """An absent response is packed as its origin, so the mean is that less the residual."""
        origin = self.sums.frame[:, self.response]
        mean: Floats = np.ldexp(-self.residual, int(origin[EXPONENT]))
        mean[:, 0, 0] = add(*mean[:, 0, 0], origin[ORIGIN], origin[ORIGIN_LOW])
        return mean

    @cached_property
    def _line(self) -> tuple[Floats, Floats, float] | None:
        """Origins, slopes and a constant, if the mean is just that and doubles can hold it."""
        layout, frame, predictors = self.sums.layout, self.sums.frame, slice(1, self.response)
        if self.exact or layout.factors or len(layout.parents) or self.response == 1:
            return None
        with np.errstate(all="ignore"):
            slopes = np.ldexp(self.mean[0, 0, predictors], -frame[EXPONENT, predictors].astype(int))
            constant = self.mean[0, 0, 0] - (slopes * frame[ORIGIN_LOW, predictors]).sum()
        in_range = np.abs(frame[EXPONENT]).max() < 500
        return (frame[ORIGIN, predictors].copy(), slopes, float(constant)) if in_range else None

    def sparse_means(self, source: SparseSource) -> Floats | None:
        """The means of a sparse matrix's rows, unless that would lose digits or need screening."""
        if (
            self._line is None
            or self.nulls is not None
            or len(self._line[0]) != source.matrix.shape[1]
        ):
            return None
        origins, slopes, constant = self._line
        response = self.sums.frame[:, self.response]
        tolerable = abs(response[ORIGIN]) + math.ldexp(1e3, int(response[EXPONENT]))
        if np.abs(origins * slopes).sum() > tolerable:
            return None
        means: Floats = source.matrix @ slopes + (constant - math.fsum(origins * slopes))
        return means if np.isfinite(means).all() else None

    def _fill(self, block: Block, rows: Floats, out: Floats, at: int) -> bool:
        """Apply the combinations, and say whether every result is finite."""
        table = block.table[1 : self.response]
        if rows is self.mean and self._line and not table[:, TYPE:].any():
            finite = dot_rows(table, *self._line, out[0, at : at + block.rows])
            if finite >= 0:
                return bool(finite)
        return combine(block, self.sums.frame, rows, 1, self.exact, out, at)

    def undetermined(self, block: Block, effects: Floats | None = None) -> Mask | None:
        """`effects` has minus the absorbed effects' part of each of the `nulls`."""
        if self.nulls is None:
            return None
        if effects is not None:
            combine(block, self.sums.frame, self.nulls, len(effects), True, own := effects.copy())
            return np.asarray(((own + effects) ** 2).sum(axis=0) > 1)
        excess = np.empty((1, block.rows))
        combine(block, self.sums.frame, self.nulls, 0, True, excess)
        beyond: Mask = excess[0] > 1
        return beyond

    def require_effects(self) -> LevelEffects:
        if self.effects is None:
            raise WithheldError(
                "This model was made from one that was saved without its links, so its absorbed "
                "effects are not known. Save that one with sums=True (--save-sums)."
            )
        return self.effects

    def _add_effects(
        self, block: Block, chunk: Chunk, refuse: bool, means: Floats
    ) -> tuple[Mask | None, Mask | None]:
        """Returns the rows that have a mean, and those that aliased columns leave undetermined."""
        if not self.sums.layout.formula.effects:
            return block.screening.usable, self.undetermined(block)
        found, usable = self.require_effects().in_rows(block, chunk, refuse)
        means += found[0]
        return usable, self.undetermined(block, found[1:])

    def apply(
        self, encoder: Encoder, rows: Floats, chunk: Chunk, out: Floats | None = None, at: int = 0
    ) -> Predictions:
        """Predict a chunk into `out`, from column `at`. `rows` is `mean`, then any whitener."""
        if out is None:
            out = np.empty((min(rows.shape[1], 2), chunk.rows))
        values = out[:, at : at + chunk.rows]
        for careful in (encoder.weights is not None, True):
            block = encoder.encode(chunk, careful)
            if block.layout is None:
                values[:] = np.nan
                return Predictions(values, 0, values[0] if encoder.weights else None)
            if self._fill(block, rows, out, at) or block.screened:
                break
        refuse = bool(encoder.known and encoder.known.refuse_unseen)
        predictions = _marked(values, *self._add_effects(block, chunk, refuse, values[0]))
        if encoder.weights is None:
            return predictions
        column = chunk.columns[encoder.weights]
        assert isinstance(column, Numbers)
        return predictions._replace(weights=column.values.astype(float))

    def in_used_rows(self, block: Block, chunk: Chunk, refuse: bool, fitted: bool) -> Predictions:
        """Means, or else residuals, which are not taken from rounded means."""
        values = np.empty((1, chunk.rows))
        if fitted:
            table = block.table.copy()
            table[self.response] = ABSENT
            self._fill(block._replace(table=table), self.mean, values, 0)
        else:
            combine(block, self.sums.frame, self.residual, 1, self.exact, values)
            values = np.ldexp(-values, self.exponent)
        found = _marked(values, *self._add_effects(block, chunk, refuse, values[0]))
        return found if fitted else found._replace(values=-values)

    def score(self, other: Gram) -> Score | None:
        """From the rows' Gram alone. None if the fit does not determine them all."""
        theirs, layout = other.filled, self.sums.layout
        if (
            layout.kind_of.keys() - layout.factor_numbers.keys()
            & theirs.layout.factor_numbers.keys()
        ):
            raise GramianError("A variable that was fitted as a number is a category here.")
        for text, number in layout.factor_numbers.items():
            if text not in theirs.layout.factor_numbers:
                raise GramianError(f"{text} was fitted as a category, but is a number here.")
            levels = theirs.levels[theirs.layout.factor_numbers[text]]
            if unseen := sorted(set(levels) - set(self.sums.levels[number])):
                raise GramianError(f"{text} has the level {unseen[0]!r}, which the fit never saw.")
        moments = theirs.moved_into(self.sums)
        weight = moments[0, 0, 0]
        if self.nulls is not None and quadratic(self.nulls, moments)[0].trace() > weight:
            return None
        squares = max(quadratic(self.residual, moments)[0, 0, 0], 0.0)
        rmse = math.ldexp(math.sqrt(squares / weight), self.exponent)
        mean, spread = other.mean_and_spread(theirs.layout.first_response)
        spread = spread if layout.formula.intercept else math.hypot(mean, spread)
        return Score(rmse, 1 - (rmse / spread) ** 2 if spread else math.nan)

    def without_constants(self, gram: Gram) -> Predictor:
        """The same about 0 wherever an origin is a constant's value, and so perhaps a row's."""
        sums, frame = gram.filled, self.sums.frame.copy()
        constant = sums.moments[0].diagonal()[: frame.shape[1]] == 0
        shifts = -np.ldexp(frame[:EXPONENT], -frame[EXPONENT].astype(int)) * constant
        constant[self.response] = False  # its value is a coefficient in any case
        frame[:EXPONENT, constant] = 0.0

        def moved(rows: Floats) -> Floats:
            rows = rows.copy()
            for target, source, variable in sums.steps[::-1]:
                if constant[variable]:
                    part = product(rows[:, :, target, None], shifts[:, variable, None, None])
                    rows[:, :, source] = plus(rows[:, :, source], part[:, :, 0])
            return rows

        nulls = None if self.nulls is None else moved(self.nulls)
        exact = self.exact or bool(shifts[:, constant].any())
        sums = self.sums._replace(frame=frame)
        return replace(self, sums=sums, residual=moved(self.residual), exact=exact, nulls=nulls)

    def without_level_values(self) -> Predictor:
        """The effects' part of an aliased column is that column's value in each level."""
        if self.effects is None or self.nulls is None:
            return self
        effects, kept = self.effects.without_aliased()
        nulls = self.nulls[:, kept] if kept.any() else None
        return replace(
            self,
            nulls=nulls,
            effects=effects,
            checks_aliased=self.checks_aliased and bool(kept.all()),
        )

    def __post_init__(self) -> None:
        """Kernels will index by these shapes, which a damaged file could change."""
        size = self.sums.numbering.size
        require(self.residual.shape == (2, 1, size), "the predictor does not fit")
        require(self.nulls is None or self.nulls.shape[::2] == (2, size), "wrong dependencies")
        require(self.sums.layout.formula.responses, "the formula has no response")
        if self.effects is not None:
            aliased = 0 if self.nulls is None else self.nulls.shape[1]
            self.effects.require_fit(self.sums.layout.formula.effects, aliased)


def predictor_of(
    gram: Gram, dependency: Floats, exact: bool, nulls: Floats | None = None
) -> Predictor:
    """`dependency` combines the working columns into the residual, with 1 on the response."""
    residual = on_functions(gram, dependency[:, :, None])
    # Well-conditioned working columns may stand for functions whose parts cancel.
    parts = residual[0, 0] ** 2 * gram.filled.moments[0].diagonal()
    exact = exact or bool(
        parts.max() > EXACT_FROM_INFLATION * parts[gram.filled.layout.first_response]
    )
    if gram.within is None:
        return Predictor(gram.filled.outline(), residual, exact, nulls)
    exponent, constant = int(gram.design.exponents[-1]), 0.0
    if gram.formula.absorbs_constant:
        with_constant = np.insert(dependency, 0, 0.0, axis=1)[:, :, None]
        constant = -float(mapped(gram.design.with_constant.back, with_constant)[0, 0, 0])
    rows = np.concatenate([np.ldexp(-residual, exponent), *([] if nulls is None else [nulls])], 1)
    effects = LevelEffects.of(gram.within, rows, math.ldexp(constant, exponent))
    return Predictor(gram.filled.outline(), residual, exact, nulls, effects)


def nulls_of(solution: Solution) -> Floats | None:
    """As `Predictor.nulls`."""
    gram, factor, aliased = solution.gram, solution.factor, solution.aliased
    if not len(aliased):
        return None
    nulls, moments = on_functions(gram, factor.inverse[:, :, aliased]), gram.filled.moments[0]
    # What the rank test let pass in a typical row, with room for rows that lie further out.
    typical = np.sqrt(factor.thresholds[aliased] / moments[0, 0])
    worst = np.sqrt(np.abs(factor.pivots[aliased]) * gram.counts.rows / moments[0, 0])
    sizes = np.abs(nulls[0]) * (moments.diagonal() > 0)
    tolerance = 8 * typical + 2 * worst + 1e-9 * sizes[:, 1:].sum(axis=1) + 1e-30
    return np.asarray(np.ldexp(nulls, -np.frexp(tolerance)[1][:, None]))


def least_squares_predictor(solution: Solution) -> Predictor:
    exact = solution.inflation > EXACT_FROM_INFLATION
    return predictor_of(solution.gram, solution.dependency, exact, nulls_of(solution))


def whitener(solution: Solution) -> Floats:
    """Rows that turn a row's functions into q, where |q|² is its leverage at weight 1."""
    factor = solution.factor
    rows = on_functions(solution.gram, factor.inverse[:, :, factor.kept])
    scaled: Floats = np.ldexp(rows, -solution.gram.weight_exponent)
    return scaled


def model_columns_as_rows(gram: Gram) -> Floats:
    """Combinations of the functions that give the model's own columns."""
    size = len(gram.names)
    return rescaled(gram.model_columns(range(size)), gram.design.exponents[:size, None].astype(int))


def directions(solution: Solution, columns: list[int] | Mask) -> Floats:
    """Columns of the inverse factor, as rows that combine the functions."""
    return on_functions(solution.gram, solution.factor.inverse[:, :, columns])


def located(small: Solution, large: Solution) -> tuple[Floats, Floats]:
    """A sub-model's whitened columns and its residual, in terms of the large one's."""
    own, whole = small.gram.filled, large.gram.filled
    places = own.layout.places(own.levels, whole.layout, whole.levels)
    theirs = directions(large, np.flatnonzero(large.factor.kept).tolist())
    ours = directions(small, [*np.flatnonzero(small.factor.kept).tolist(), small.response])
    rows = product(product(ours, large.gram.moments[:, places]), transposed(theirs))[0]
    return rows[:-1], rows[-1]
