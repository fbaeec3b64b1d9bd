"""Ridge's leave-one-out errors at many penalties, from one further pass over the rows.

A row's error when it is left out is its residual over 1 - leverage. With its coordinates u along
the singular vectors, and the share f that a penalty takes of each effect z, the residual is that of
least squares plus Σ u z f, and 1 - leverage is that of least squares plus Σ u² f.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramian.execution.rows import Rows
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import EXACT_FROM_INFLATION, combine, on_functions
from gramian.gram.solutions.centred import centred_of
from gramian.gram.solutions.spectrum import Spectrum, spectrum_of
from gramian.io.chunk import Chunk, Numbers
from gramian.linalg.matrices import Floats, rescaled, widened
from gramian.rows.encoder import Encoder

_SLAB_VALUES = 2**17


class LeftOutErrors(NamedTuple):
    squares: Floats
    """For each penalty, the weighted sum of squared errors."""
    errors: Floats
    """A row for each penalty and, if they are kept, a column for each row."""


@dataclass(frozen=True, eq=False)
class _LeftOutPass:
    """A step for `Rows.map`, on rows of which none is dropped."""

    encoder: Encoder
    frame: Floats
    rows: Floats
    """Combinations of the functions: the least-squares residual, then the coordinates u."""
    exact: bool
    shares: Floats
    effects: Floats
    intercept_leverage: float
    saturated: bool
    """Whether least squares passes through every row."""
    keep: bool

    def __call__(self, chunk: Chunk) -> LeftOutErrors:
        block, height = self.encoder.encode(chunk, False), self.rows.shape[1]
        column = chunk.columns[self.encoder.weights] if self.encoder.weights else None
        squares = np.zeros(len(self.shares))
        kept = np.empty((len(self.shares), chunk.rows * self.keep))
        # One product gives the residuals, and another the leverages, with what least squares has.
        to_residuals = np.column_stack([np.ones(len(self.shares)), self.shares * self.effects])
        to_leverages = self.shares - (not self.saturated)
        step = max(_SLAB_VALUES // max(height, len(self.shares)), 256)
        for start in range(0, chunk.rows, step):
            stop = min(start + step, chunk.rows)
            values = np.empty((height, stop - start))
            combine(block, self.frame, self.rows, height, self.exact, values, 0, (start, stop))
            weights = column.values[start:stop] if isinstance(column, Numbers) else None
            errors = to_residuals @ values
            room = to_leverages @ np.square(values[1:], out=values[1:])
            if weights is None:
                room += 0.0 if self.saturated else 1 - self.intercept_leverage
            else:
                room *= weights
                room += weights == 0 if self.saturated else 1 - self.intercept_leverage * weights
            with np.errstate(divide="ignore", invalid="ignore"):
                errors /= room
            squares += np.vecdot(errors if weights is None else errors * weights, errors)
            if self.keep:
                kept[:, start:stop] = errors
        return LeftOutErrors(squares, kept)


def _step(spectrum: Spectrum, penalties: Floats, encoder: Encoder, keep: bool) -> _LeftOutPass:
    centred, squares = spectrum.centred, spectrum.squares
    gram = centred.gram
    saturated = len(squares) + centred.first >= gram.counts.rows
    columns = np.zeros((2, centred.size + 1, len(squares) + 1))
    residual = centred.residuals(spectrum.slopes(np.zeros(1)))
    columns[:, :, :1] = rescaled(residual, int(centred.exponents[-1]))
    whitener = spectrum.directions.T / squares
    columns[:, :-1, 1:] = widened(rescaled(whitener, -gram.weight_exponent))
    if saturated and not encoder.weights:
        columns[:, :, 0] = 0.0
    inflation = (whitener**2 * centred.matrix[0].diagonal()[:-1, None]).sum()
    return _LeftOutPass(
        encoder,
        gram.filled.frame,
        on_functions(gram, centred.in_working(columns)),
        bool(inflation > EXACT_FROM_INFLATION),
        penalties[:, None] / np.add.outer(penalties, squares),
        rescaled(spectrum.effects, centred.exponent),
        centred.first / gram.counts.weight,
        saturated,
        keep,
    )


def leave_one_out(rows: Rows, gram: Gram, penalties: Floats, keep: bool) -> LeftOutErrors:
    """`gram` is that of these rows, and the penalties are positive."""
    spectrum = spectrum_of(centred_of(gram), False, None, rows.executor)
    squares, errors = zip(*rows.map(_step(spectrum, penalties, rows.encoder, keep)), strict=True)
    return LeftOutErrors(np.sum(squares, axis=0), np.hstack(errors))
