"""The functions' totals over groups of rows, and those of their derivatives."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gramian.gram.cell_frames import packing_of
from gramian.gram.projection.predictor import Predictor
from gramian.io.chunk import Numbers, Times
from gramian.kernels.rowwise.addresses import checked_codes, entry
from gramian.kernels.rowwise.days import divide_whole
from gramian.kernels.rowwise.frame import EXPONENT, ROUNDING
from gramian.kernels.rowwise.totals import add_totals
from gramian.linalg.matrices import Floats, plus
from gramian.rows.encoder import Block
from gramian.rows.inputs import Present
from gramian.rows.keys import Codes

_STEP = -28
"""A derivative's step is about 2 to this power of a variable's spread."""


@dataclass(frozen=True)
class Groups:
    """Each row's group, and its weight there."""

    codes: Codes
    count: int
    weights: Floats

    def totals(self, predictor: Predictor, block: Block) -> Floats:
        """Double-double, with a row for each group."""
        table, frame = block.table.copy(), predictor.sums.frame.copy()
        table[0], frame[EXPONENT, 0], frame[ROUNDING] = 0, 0, 1
        packing = packing_of(block._replace(table=table), frame)
        totals = np.zeros((2, self.count, packing.size))
        codes = checked_codes(self.codes, block.rows, self.count)
        assert self.weights.shape == codes.shape
        add_totals(*packing.arguments, codes, np.require(self.weights, float, ["C", "W"]), totals)
        totals = totals if packing.places is None else totals[:, :, packing.places]
        return plus(totals, np.zeros_like(totals))

    def slopes(
        self,
        predictor: Predictor,
        block: Block,
        values: Mapping[str, Present],
        rates: Mapping[str, Floats],
    ) -> Floats:
        """The totals' derivative, where the variables change at these `rates`.

        It is a central difference, whose step lies in the low half of each double-double. So the
        step's square and the rounding over the step are both under a double's last digit.
        """
        numbers, frame = predictor.sums.layout.variable_numbers, predictor.sums.frame
        peaks = {text: max(rate.max(), -rate.min()) for text, rate in rates.items()}
        reaches = [math.frexp(p)[1] - frame[EXPONENT, numbers[t]] for t, p in peaks.items() if p]
        exponent, sides = _STEP - int(max(reaches, default=0)), []
        for sign in (1.0, -1.0):
            table, held = block.table.copy(), []
            for text, rate in rates.items():
                high, low = _doubled(values[text])
                held.append((high, low := low + np.ldexp(sign * rate, exponent)))
                table[numbers[text]] = entry(high, block.rows, low)
            sides.append(sign * self.totals(predictor, block._replace(table=table)))
        return np.ldexp(plus(*sides), -exponent - 1)


def _doubled(column: Present) -> tuple[Floats, Floats | float]:
    if isinstance(column, Times):
        high, low = divide_whole(np.array(column.ticks), float(column.ticks_per_day))
        return high, low
    assert isinstance(column, Numbers)
    return column.values.astype(float, copy=False), 0.0
