"""From rows on a device to their sums."""

from __future__ import annotations

import math
from types import ModuleType

import numpy as np

from gramian.formula.layout import NUMBER, layout_of
from gramian.gram.summation.driver import Attempt, certified, may_be_plain
from gramian.gram.summation.slabs import DeviceSlabs, Shift
from gramian.gram.sums import Sums
from gramian.io.foreign import to_host
from gramian.io.memory.device import DeviceColumns
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.rowwise.frame import BADLY_FRAMED, EXPONENT, NOT_FINITE, ROUNDING
from gramian.kernels.rowwise.moments import settle
from gramian.linalg import array_api
from gramian.linalg.array_api import DeviceArray
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Encoder
from gramian.rows.screening import UNSCREENED, Screening
from gramian.threads import Threads

_SURVEY_ROWS = 256


def _tally(xp: ModuleType, weights: DeviceArray) -> DeviceArray:
    used = weights > 0
    terms = (xp.astype(used, xp.float64), xp.where(weights < 0, math.nan, weights))
    return xp.stack([xp.sum(term) for term in (*terms, xp.log(xp.where(used, weights, 1.0)))])


def _sweep(slabs: DeviceSlabs, frame: Floats, exact: bool) -> tuple[int, Floats, Floats]:
    """The frame's verdict, the moments and the tally."""
    xp, shift, size = slabs.columns.xp, Shift(slabs.columns, frame, exact), slabs.width
    root_scale, total, tally = 2.0 ** -frame[EXPONENT, 0].item(), (0.0, 0.0), None
    for part in slabs.parts(exact=exact):
        slab = slabs.read(part)
        if (weights := slab.weights) is not None:
            tally = _tally(xp, weights) + (0.0 if tally is None else tally)
            weights = weights * root_scale * root_scale
        if exact:
            pair = shift.exactly(slab)
            if weights is not None:
                pair = tuple(xp.where(weights > 0, half, 0.0) for half in pair)
                pair = array_api.multiply(*pair, *array_api.square_root(xp, weights))
            total = add(*total, *array_api.exact_squares(xp, *pair))
        else:
            values = shift.plainly(slab)
            if weights is not None:
                values *= xp.sqrt(weights)
            total = add(*total, array_api.products(xp, values, values), 0.0)
    with np.errstate(all="ignore"):
        moments = np.ldexp(to_host(xp.stack(total)), -np.add.outer(shift.left, shift.left))
    rows = len(slabs.columns.matrix)
    counts = np.array([rows, rows, 0.0]) if tally is None else to_host(tally)
    state = settle(moments, size, size)
    return state if counts[1] < math.inf else NOT_FINITE, moments, counts


def _screen(encoder: Encoder, slabs: DeviceSlabs) -> Screening:
    """Count the rows to drop. A slab with a value to refuse goes to the host, for the error."""
    xp, names = slabs.columns.xp, (None, *encoder.formula.predictor_columns, *slabs.responses)
    counts, dropped = np.zeros(slabs.width, int), 0
    for part in slabs.parts(exact=True):
        values = slabs._replace(weights=None).read(part).high
        if encoder.weights is not None:
            values[:, 0] = xp.astype(part.beside[encoder.weights], xp.float64)
        gaps, weights = xp.isnan(values) & (values[:, :1] != 0), values[:, 0]
        missing, bad = xp.any(gaps, axis=1), xp.any(xp.isinf(values), axis=1) | (weights < 0)
        if encoder.weight_kind == "frequency":
            bad |= weights != xp.trunc(weights)
        if xp.any(bad | missing if encoder.refuse_missing else bad & ~missing):
            encoder.encode(part.host_chunk(), True)
        counts += to_host(xp.count_nonzero(gaps, axis=0))
        dropped += int(xp.count_nonzero(missing))
    by_name = dict(zip((encoder.weights, *names[1:]), counts.tolist(), strict=True))
    return Screening(None, dropped, tuple((n, by_name[n]) for n in encoder.columns if by_name[n]))


def device_sums(
    encoder: Encoder, columns: DeviceColumns, exact: bool, careful: bool, threads: Threads
) -> tuple[Sums | None, Floats, Screening]:
    """As `sums_of`. Unless `careful`, a value that needs screening raises `UnscreenedError`."""
    formula, rows = encoder.formula, len(columns.matrix)
    layout = layout_of(formula, (NUMBER,) * len(formula.inputs), encoder.max_columns)
    slabs = DeviceSlabs(columns, tuple(node.value for node in formula.responses), encoder.weights)
    screening = _screen(encoder, slabs) if careful else UNSCREENED
    slabs, sample_step = slabs._replace(drop=screening.dropped > 0), max(rows // _SURVEY_ROWS, 1)

    def backend(exactly: bool, thorough: bool) -> Attempt:
        frame = slabs.frame(1 if thorough else sample_step)
        if frame is None or not np.isfinite(frame).all():
            return Attempt(BADLY_FRAMED if frame is None else NOT_FINITE, np.zeros(0))
        state, moments, tally = _sweep(slabs, frame, exactly)
        return Attempt(state, frame, moments, tally)

    plain = not exact and may_be_plain(rows, slabs.width)
    _, frame, moments, tally = certified(backend, layout, plain, careful, threads)
    if not frame.size:
        return None, tally, screening
    frame[ROUNDING] = slabs.rounding(sample_step)
    return Sums(layout, (), (), frame, moments), tally, screening
