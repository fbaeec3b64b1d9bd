"""A fitted model applied to rows on a device, where the results stay."""

from __future__ import annotations

import math

import numpy as np

from gramian.formula.layout import TIME
from gramian.gram.projection.predictor import Predictions, Predictor
from gramian.gram.summation.slabs import DeviceSlab, DeviceSlabs, Shift
from gramian.io.memory.device import DeviceColumns
from gramian.linalg import array_api
from gramian.linalg.array_api import DeviceArray
from gramian.linalg.matrices import Floats, transposed
from gramian.rows.encoder import Encoder


class _Combinations:
    """As `prediction.combine`. The response is absent, and so lies at its origin."""

    def __init__(self, columns: DeviceColumns, frame: Floats, rows: Floats, exact: bool) -> None:
        self._xp, self._exact, self._shift = columns.xp, exact, Shift(columns, frame, exact)
        rows = np.ldexp(rows[:, :, : frame.shape[1]], -self._shift.left)
        # A slice's offset is a length, whose square must stay in range.
        self._units = np.frexp(np.abs(rows[0]).max(axis=1))[1].clip(-1000, 1000)
        high, low = columns.sent(transposed(np.ldexp(rows, -self._units[:, None])))
        self._factors = array_api.sliced(self._xp, high, low) if exact else high
        self._units = columns.sent(np.ldexp(1.0, self._units))

    def of(self, slab: DeviceSlab) -> DeviceArray:
        if not self._exact:
            return (self._shift.plainly(slab) @ self._factors) * self._units
        high, low = self._shift.exactly(slab)
        return (
            array_api.exact_products(array_api.sliced(self._xp, high.T, low.T), self._factors)
            * self._units
        )


def applies_on_device(predictor: Predictor, rows: Floats) -> bool:
    """Whether the model's variables are just columns, and any variances are the classical ones."""
    layout = predictor.sums.layout
    if type(predictor) is not Predictor and rows.shape[1] > 1:
        return False
    named = all(node.kind == "name" for node in layout.variables[: predictor.response - 1])
    return named and not (layout.factors or len(layout.parents) or TIME in layout.kinds)


def device_predictions(
    predictor: Predictor, encoder: Encoder, rows: Floats, columns: DeviceColumns
) -> Predictions:
    """As `Predictor.apply`, if `applies_on_device`."""
    xp, slabs, frame = (
        columns.xp,
        DeviceSlabs(columns),
        predictor.sums.frame[:, : predictor.response],
    )
    names = tuple(node.value for node in predictor.sums.layout.variables[: predictor.response - 1])
    shape, undetermined = (min(rows.shape[1], 2), len(columns.matrix)), 0
    out = xp.empty(shape, dtype=xp.float64, device=columns.matrix.device)
    combinations = _Combinations(columns, frame, rows, predictor.exact)
    nulls = None
    if predictor.nulls is not None:
        nulls = _Combinations(columns, frame, predictor.nulls, True)
    weights = None
    if encoder.weights is not None:
        weights = xp.astype(columns[encoder.weights], xp.float64)
    for part in slabs.parts(exact=predictor.exact or nulls is not None):
        span, used = slice(part.start, part.start + len(part.matrix)), part.only(names)
        results = combinations.of(slabs.read(used))
        if weights is not None:
            valid = (weights[span] >= 0) & (weights[span] < math.inf)
            results[~valid] = math.nan
        # A NaN is a missing value; what is infinite or negative is for the host to name.
        if not xp.all(xp.isfinite(results[:, 0])):
            bad = xp.any(xp.isinf(slabs.read(used).high))
            if bad or (weights is not None and xp.any(~valid & ~xp.isnan(weights[span]))):
                encoder.encode(part.host_chunk(), True)
        if nulls is not None:
            beyond = xp.sum(nulls.of(slabs.read(used)) ** 2, axis=1) > 1
            results[beyond] = math.nan
            undetermined += int(xp.count_nonzero(beyond))
        out[0, span] = results[:, 0]
        if len(out) > 1:
            out[1, span] = xp.sum(results[:, 1:] ** 2, axis=1)
    return Predictions(out, undetermined, weights)
