"""A fitted model applied to rows: their means, and how uncertain each one is.

Variances come from whitened rows, q = L⁻¹x, as |q|². The textbook x'·vcov·x cancels so badly that
on a timestamp column no digit is left.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gramian.design.encoding import Block, Encoder, Known
from gramian.design.packing import packing_of, rows_of_block
from gramian.errors import GramianError
from gramian.gram.algebra import Floats, mapped, quadratic, sparse_transposed, transposed
from gramian.gram.gram import Gram
from gramian.gram.sums import Sums
from gramian.kernels.cholesky import PIVOT, THRESHOLD
from gramian.kernels.columns import TYPE
from gramian.kernels.dots import dot_rows
from gramian.kernels.double_double import add
from gramian.kernels.frame import EXPONENT, ORIGIN, ORIGIN_LOW, ROUNDING
from gramian.kernels.projection import project
from gramian.solvers.least_squares import Solution
from gramian.sources.chunk import Chunk, Mask, Numbers
from gramian.sources.sparse import SparseSource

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
    """`kernels.projection.project` for a block, or a `span` of its rows. Its weights are unused."""
    table, frame, (start, stop) = block.table.copy(), frame.copy(), span or (0, block.rows)
    table[0], frame[EXPONENT, 0], frame[ROUNDING] = 0, 0, 1
    block = block._replace(table=table)
    if frame.shape[1] > len(table):
        block, start, stop = rows_of_block(block, start, stop), 0, stop - start
    packing = packing_of(block, frame)
    rows = packing.spread(rows)
    return bool(project(*packing.arguments, start, stop, rows, written, exact, out, at))


class Predictions(NamedTuple):
    values: Floats
    """A row of means and, if asked for, one of their variances over the noise variance."""
    undetermined: int = 0
    weights: Floats | None = None


class Score(NamedTuple):
    """How well a model predicts some rows. R² is against those rows' own mean."""

    rmse: float
    r2: float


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

    @property
    def response(self) -> int:
        return self.sums.layout.first_response

    def known(self, refuse_unseen: bool = True) -> Known:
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

    def undetermined(self, block: Block) -> Mask | None:
        if self.nulls is None:
            return None
        excess = np.empty((1, block.rows))
        combine(block, self.sums.frame, self.nulls, 0, True, excess)
        beyond: Mask = excess[0] > 1
        return beyond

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
        usable, undetermined = block.screening.usable, self.undetermined(block)
        if usable is not None:
            values[:, ~usable] = np.nan
        weights = None
        if encoder.weights is not None:
            column = chunk.columns[encoder.weights]
            assert isinstance(column, Numbers)
            weights = column.values.astype(float)
        if undetermined is None:
            return Predictions(values, 0, weights)
        values[:, undetermined] = np.nan
        count = np.count_nonzero(undetermined if usable is None else undetermined & usable)
        return Predictions(values, int(count), weights)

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
        frame = self.sums.frame.copy()
        frame[EXPONENT, 0] = theirs.frame[EXPONENT, 0]
        moved = self.sums._replace(frame=frame).emptied()
        theirs.add_to(moved)
        weight = moved.moments[0, 0, 0]
        if self.nulls is not None and quadratic(self.nulls, moved.moments)[0].trace() > weight:
            return None
        squares = max(quadratic(self.residual, moved.moments)[0, 0, 0], 0.0)
        rmse = math.ldexp(math.sqrt(squares / weight), int(frame[EXPONENT, self.response]))
        (total, first, second), origin, unit = theirs.power_sums(theirs.layout.first_response, 1)
        if layout.formula.intercept:
            variance = second / total - (first / total) ** 2
        else:
            variance = second / total + (2 * first / total + origin / unit) * origin / unit
        spread = math.sqrt(max(float(variance), 0.0)) * float(unit)
        return Score(rmse, 1 - (rmse / spread) ** 2 if spread else math.nan)


def predictor_of(
    gram: Gram, dependency: Floats, exact: bool, nulls: Floats | None = None
) -> Predictor:
    """`dependency` combines the working columns into the residual, with 1 on the response."""
    sums = gram.filled._replace(moments=np.zeros((2, 0, 0)))
    residual = on_functions(gram, dependency[:, :, None])
    return Predictor(sums, residual, exact, nulls)


def least_squares_predictor(solution: Solution) -> Predictor:
    gram, factor, aliased = solution.gram, solution.factor, solution.aliased
    nulls = None
    if len(aliased):
        nulls = on_functions(gram, factor.inverse[:, :, aliased])
        moments = gram.filled.moments[0]
        # What the rank test let pass in a typical row, with room for rows that lie further out.
        typical = np.sqrt(factor.verdict[THRESHOLD, aliased] / moments[0, 0])
        worst = np.sqrt(np.abs(factor.verdict[PIVOT, aliased]) * gram.counts.rows / moments[0, 0])
        sizes = np.abs(nulls[0]) * (moments.diagonal() > 0)
        tolerance = 8 * typical + 2 * worst + 1e-9 * sizes[:, 1:].sum(axis=1) + 1e-30
        nulls = np.ldexp(nulls, -np.frexp(tolerance)[1][:, None])
    exact = solution.inflation > EXACT_FROM_INFLATION
    dependency = factor.inverse[:, :, solution.response]
    return predictor_of(gram, dependency, exact, nulls)


def whitener(solution: Solution) -> Floats:
    """Rows that turn a row's functions into q, where |q|² is its leverage at weight 1."""
    factor = solution.factor
    rows = on_functions(solution.gram, factor.inverse[:, :, factor.kept])
    scaled: Floats = np.ldexp(rows, -solution.gram.weight_exponent)
    return scaled
