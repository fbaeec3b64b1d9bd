"""Rows on a device, a slab at a time: widened, framed and shifted as the kernels do."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gramian.io.foreign import to_host
from gramian.io.memory.arrays import predictor_names
from gramian.io.memory.device import DeviceColumns
from gramian.kernels.arithmetic.double_double import Pair, two_sum
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN, ORIGIN_LOW
from gramian.kernels.rowwise.packing import FLOAT32_ROUNDING, FLOAT64_ROUNDING
from gramian.linalg.array_api import MAX_EXACT_DEPTH, DeviceArray
from gramian.linalg.matrices import Floats

_SMALLEST_EXPONENT = -1000


class DeviceSlab(NamedTuple):
    """Fresh float64 columns: ones, X and the responses. Rows of weight zero hold zeros."""

    high: DeviceArray
    low: DeviceArray
    """What float64 loses of 64-bit integers; None if there are none."""
    weights: DeviceArray


def exponents_of(values: DeviceArray) -> DeviceArray:
    return np.maximum(np.frexp(values)[1], _SMALLEST_EXPONENT)


class DeviceSlabs(NamedTuple):
    columns: DeviceColumns
    responses: tuple[str, ...] = ()
    weights: str | None = None
    drop: bool = False
    """Whether a row with a NaN gets weight zero."""

    def _arrays(self, part: DeviceColumns) -> list[DeviceArray]:
        return [part.matrix, *(part.beside[name][:, None] for name in self.responses)]

    @property
    def width(self) -> int:
        return 1 + int(self.columns.matrix.shape[1]) + len(self.responses)

    def _is_long(self, array: DeviceArray) -> bool:
        return array.dtype in (self.columns.xp.int64, self.columns.xp.uint64)

    def parts(self, step: int = 1, exact: bool = False) -> Iterator[DeviceColumns]:
        """Every `step`-th row. The exact mode holds more arrays at once, so its slabs are less."""
        rows = self.columns.slab_values // (4 if exact else 1) // self.width
        span = min(max(rows // 512, 1) * 512, MAX_EXACT_DEPTH) * step
        for start in range(0, len(self.columns.matrix), span):
            yield self.columns.part(slice(start, start + span, step))

    def _widened(self, array: DeviceArray) -> Pair:
        xp = self.columns.xp
        if not self._is_long(array):
            return xp.astype(array, xp.float64, copy=False), None
        signed = array.view(xp.int64)  # PyTorch has few operations on unsigned integers
        last_bits = signed & 0xFFF
        high = xp.astype(signed - last_bits, xp.float64)
        if array.dtype == xp.uint64:
            high = xp.where(high < 0, high + 2.0**64, high)
        pair: Pair = two_sum(high, xp.astype(last_bits, xp.float64))
        return pair

    def read(self, part: DeviceColumns) -> DeviceSlab:
        xp, weights, low = part.xp, None, None
        ones = xp.ones((len(part.matrix), 1), dtype=xp.float64, device=part.matrix.device)
        pairs = [(ones, None), *map(self._widened, self._arrays(part))]
        high = xp.concat([pair[0] for pair in pairs], axis=1)
        if any(rest is not None for _, rest in pairs):
            low = xp.concat([xp.zeros_like(a) if b is None else b for a, b in pairs], axis=1)
        if self.weights is not None:
            weights = xp.astype(part.beside[self.weights], xp.float64, copy=False)[:, None]
        if self.drop:
            weights = ones if weights is None else weights
            missing = xp.any(xp.isnan(high), axis=1, keepdims=True) | xp.isnan(weights)
            weights = xp.where(missing, 0.0, weights)
        if weights is not None:
            high = xp.where(weights != 0, high, 0.0)
        return DeviceSlab(high, low, weights)

    def _weighted(self, step: int) -> Iterator[DeviceSlab]:
        for part in self.parts(step, exact=True):
            high, low, weights = self.read(part)
            low = part.xp.zeros_like(high[:, :1]) if low is None else low
            yield DeviceSlab(high, low, high[:, :1] if weights is None else weights)

    def frame(self, step: int) -> Floats | None:
        """As the kernel `survey`. NaN if a value is not finite; None if none has weight."""
        xp, top, sizes = self.columns.xp, 0.0, np.zeros(self.width)
        for high, low, weights in self._weighted(step):
            sizes = np.maximum(sizes, to_host(xp.max(xp.abs(high), axis=0)))
            least, heaviest = float(xp.min(weights)), int(xp.argmax(weights))
            if not (least >= 0 and float(weights[heaviest, 0]) + sizes.max() / 2 < math.inf):
                return np.full((4, self.width), np.nan)
            if (weight := float(weights[heaviest, 0])) > top:
                top, base, base_low = weight, high[heaviest] + 0.0, low[heaviest] + 0.0
        if not top:
            return None
        # Offsets are taken from the heaviest row, which cannot be many spreads from the mean.
        unit = np.ldexp(1.0, -exponents_of(sizes))
        scale, moments, peak = self.columns.sent(unit), np.zeros((2, self.width)), 0 * unit
        total = 0.0
        for high, low, weights in self._weighted(step):
            offsets = (high * scale - base * scale) + (low - base_low) * scale
            offsets, shares = xp.where(weights > 0, offsets, 0.0), weights / top
            sums = [xp.sum(shares * power, axis=0) for power in (offsets, offsets * offsets)]
            found = to_host(xp.stack([*sums, xp.max(xp.abs(offsets), axis=0)]))
            moments, peak = moments + found[:2], np.maximum(peak, found[2])
            total += float(xp.sum(shares))
        mean = moments[0] / total
        spread = np.sqrt(np.maximum(moments[1] / total - mean * mean, 0.0))
        origin = np.array(two_sum(to_host(base) * unit, mean + to_host(base_low) * unit))
        # An origin of few bits keeps whole numbers' products exact.
        grid = np.ldexp(1.0, exponents_of(spread) - 4)
        origin = np.where(spread > 0, np.rint(origin / grid) * grid, origin) / unit
        frame = np.zeros((4, self.width))
        frame[ORIGIN], frame[ORIGIN_LOW] = origin[0], origin[1] * self._of_each(self._is_long)
        frame[EXPONENT] = np.clip(exponents_of(sizes) + exponents_of(peak), -1000, 1023)
        frame[:, 0], frame[EXPONENT, 0] = 0.0, exponents_of(top) // 2
        return frame

    def _of_each(self, measure: Callable[..., Any]) -> DeviceArray:
        """For each column, a measure of the array that it comes from."""
        arrays = self._arrays(self.columns)
        return np.repeat([0, *map(measure, arrays)], [1, *(array.shape[1] for array in arrays)])

    def _possible_rounding(self, array: DeviceArray) -> float:
        xp = self.columns.xp
        if not xp.isdtype(array.dtype, "real floating"):
            return 0.0
        return FLOAT64_ROUNDING if array.dtype == xp.float64 else FLOAT32_ROUNDING

    def rounding(self, sample_step: int) -> Floats:
        """None for whole numbers. Only columns that are whole in a sample are searched in full."""
        xp, possible = self.columns.xp, self._of_each(self._possible_rounding).astype(float)
        if self.weights is not None:
            possible[0] = self._possible_rounding(self.columns.beside[self.weights])
        limits = np.where(possible == FLOAT32_ROUNDING, 2.0**24, 2.0**53)
        found, names = possible == 0, predictor_names(self.columns.matrix.shape[1])
        for part in (part for step in (sample_step, 1) for part in self.parts(step, exact=True)):
            # A gap in any column drops its row, so then all are read.
            wanted = np.flatnonzero(~found[1 : 1 + len(names)] | self.drop)
            places = np.r_[0, 1 + wanted, 1 + len(names) : self.width]
            values, _, weights = self.read(part.only(tuple(names[j] for j in wanted)))
            if weights is not None:
                values[:, :1] = weights
            rounded = (values != xp.trunc(values)) | (xp.abs(values) > part.sent(limits[places]))
            found[places] |= to_host(xp.any(rounded, axis=0))
            if found.all():
                break
        rounding: Floats = possible * found
        return rounding


class Shift:
    """Takes slabs, in place, to (value - origin) / 2**exponent."""

    def __init__(self, columns: DeviceColumns, frame: Floats, exact: bool) -> None:
        self.exponents = frame[EXPONENT].astype(int)
        self.exponents[0] = 0
        # A pass over the slab is saved where the results can as well be scaled afterwards.
        self._scaled = exact or np.abs(self.exponents).max() > 100
        self.left = np.zeros_like(self.exponents) if self._scaled else self.exponents
        """The exponents that the columns are still to be divided by."""
        scale = np.ldexp(1.0, self.left - self.exponents)
        constants = np.stack([scale, -frame[ORIGIN] * scale, -frame[ORIGIN_LOW] * scale])
        self._scale, self._minus, self._minus_low = columns.sent(constants)
        self._has_low = bool(frame[ORIGIN_LOW].any())

    def plainly(self, slab: DeviceSlab) -> DeviceArray:
        values = slab.high
        if self._scaled:
            values *= self._scale
        values += self._minus
        if slab.low is not None or self._has_low:
            values += self._below(slab)
        return values

    def exactly(self, slab: DeviceSlab) -> Pair:
        pair: Pair = two_sum(slab.high * self._scale, self._minus)
        if slab.low is not None or self._has_low:
            pair = two_sum(pair[0], pair[1] + self._below(slab))
        return pair

    def _below(self, slab: DeviceSlab) -> DeviceArray:
        return self._minus_low if slab.low is None else slab.low * self._scale + self._minus_low
