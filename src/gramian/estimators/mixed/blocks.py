"""A symmetric matrix of dense diagonal blocks, kept flat, with blocks of like size stacked."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramian.estimators.matrix.cholesky import upper_factor
from gramian.formula.layout import Indices
from gramian.linalg.matrices import Floats
from gramian.threads import ONE_THREAD, Threads

Bands = dict[int, Floats]
"""A matrix by its diagonals: the entry (i, i + d) is `bands[d][i]`."""

_STACKED_UP_TO = 48
_BAND = 96


class Stack(NamedTuple):
    rows: slice
    entries: slice
    blocks: int
    size: int


class Blocks:
    """The layout. A block is padded to the size of the largest in its stack."""

    def __init__(self, sizes: Indices) -> None:
        classes = np.ceil(np.log(sizes) / np.log(1.2))
        self.stacks, self.firsts = list[Stack](), np.zeros(len(sizes), np.int64)
        self.rows = self.entries = 0
        bases = []
        for each in np.unique(classes):
            size, count = int(sizes[own := classes == each].max()), int(own.sum())
            rows = slice(self.rows, self.rows + count * size)
            entries = slice(self.entries, self.entries + count * size * size)
            self.stacks.append(Stack(rows, entries, count, size))
            self.firsts[own] = self.rows + size * np.arange(count)
            bases.append(
                entries.start + size * np.arange(count * size) - self.firsts[own].repeat(size)
            )
            self.rows, self.entries = rows.stop, entries.stop
        self.bases: Indices = np.concatenate(bases)
        """The entry (i, j) of a block is at `bases[i] + j`."""
        self.diagonal = self.bases + np.arange(self.rows)

    def _each(self, flat: Floats) -> Iterator[tuple[Stack, Floats]]:
        return ((s, flat[s.entries].reshape(s.blocks, s.size, s.size)) for s in self.stacks)

    def times(self, flat: Floats, columns: Floats) -> Floats:
        parts = (m @ columns[s.rows].reshape(s.blocks, s.size, -1) for s, m in self._each(flat))
        return np.concatenate([part.reshape(-1, columns.shape[1]) for part in parts])

    def banded(self, bands: Bands, flat: Floats, axis: int, out: Floats) -> Floats:
        """B M along the axis 1, and M B' along the axis 2. `out` must be another array."""
        for (stack, matrix), (_, target) in zip(self._each(flat), self._each(out), strict=True):
            matrix, target = matrix.swapaxes(1, axis), target.swapaxes(1, axis)
            factors = {d: b[stack.rows].reshape(stack.blocks, -1, 1) for d, b in bands.items()}
            np.multiply(matrix, factors.pop(0), out=target)
            for offset, band in factors.items():
                own, theirs = shifted(offset, stack.size)
                target[:, own] += matrix[:, theirs] * band[:, own]
        return out

    def row_dots(self, first: Floats, second: Floats, offset: int) -> Floats:
        """The diagonal at this offset of first second'."""
        out = np.zeros(self.rows)
        for (stack, a), (_, b) in zip(self._each(first), self._each(second), strict=True):
            own, theirs = shifted(offset, stack.size)
            dots = out[stack.rows].reshape(stack.blocks, -1)
            dots[:, own] = np.vecdot(a[:, own], b[:, theirs])
        return out

    def invert(self, flat: Floats, spare: Floats, threads: Threads) -> float:
        """In place. Returns the logarithm of the determinant, or raises `LinAlgError`."""
        total = 0.0
        for (stack, matrices), (_, room) in zip(self._each(flat), self._each(spare), strict=True):
            if stack.size <= _STACKED_UP_TO:
                total += 2 * np.log(np.linalg.cholesky(matrices).diagonal(0, 1, 2)).sum()
                matrices[:] = np.linalg.inv(matrices)
            else:
                total += sum(_invert(matrix, room[0], threads) for matrix in matrices)
        return total


def _invert(matrix: Floats, back: Floats, threads: Threads) -> float:
    """L⁻¹ goes into `back`, and then its products into `matrix`, by bands that threads share."""
    from scipy.linalg import lapack

    if (upper := upper_factor(matrix)) is None:
        raise np.linalg.LinAlgError
    logarithm, lower = 2 * float(np.log(upper.diagonal()).sum()), upper.T
    bands = [slice(start, start + _BAND) for start in range(0, len(matrix), _BAND)]
    for band in bands:
        back[band, band] = np.tril(lapack.dtrtri(lower[band, band], True)[0])

    def substitute(number: int) -> None:
        for rows in bands[number + 1 :]:
            known, band = slice(bands[number].start, rows.start), bands[number]
            back[rows, band] = -back[rows, rows] @ (lower[rows, known] @ back[known, band])

    def multiply(band: slice) -> None:
        products = back[band.start :, band].T @ back[band.start :, : band.stop]
        matrix[band, : band.stop], matrix[: band.stop, band] = products, products.T

    threads = threads if len(bands) > 4 else ONE_THREAD
    threads.each(substitute, range(len(bands)))
    threads.each(multiply, bands)
    return logarithm


def shifted(offset: int, size: int) -> tuple[slice, slice]:
    """The numbers i, and i + offset, where both are in range."""
    count = max(size - abs(offset), 0)
    return slice(a := max(-offset, 0), a + count), slice(b := max(offset, 0), b + count)


def band_times(bands: Bands, columns: Floats) -> Floats:
    out = np.zeros_like(columns)
    for offset, band in bands.items():
        own, theirs = shifted(offset, len(columns))
        out[own] += band[own, None] * columns[theirs]
    return out
