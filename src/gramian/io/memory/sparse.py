"""A SciPy sparse matrix as a source."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from gramian.errors import GramianError
from gramian.io.chunk import Chunk, Partition, Request
from gramian.io.memory.arrays import (
    Array,
    ArrayColumns,
    ArraySource,
    array_chunk,
    as_any_array,
    readable,
)
from gramian.io.memory.device import DeviceSource
from gramian.kernels.rowwise.addresses import TYPE_CODES
from gramian.options import Data

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

_DENSE_VALUES = 2_000_000
_PRODUCTS = 40_000_000


def is_sparse(data: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


def _require_sound(matrix: sparray) -> None:
    """SciPy's own routines follow indices without looking, as our kernels do."""
    if matrix.format in ("csr", "csc", "bsr"):
        block = getattr(matrix, "blocksize", (1, 1))
        lines, width = (size // part for size, part in zip(matrix.shape, block, strict=True))
        lines, width = (width, lines) if matrix.format == "csc" else (lines, width)
        starts, places = matrix.indptr, [(matrix.indices, width)]
        ordered = (
            starts.shape == (lines + 1,) and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
        )
        if not (ordered and starts.dtype.kind == "i" and starts[-1] <= len(matrix.indices)):
            raise GramianError("The sparse X is malformed: its indptr does not fit its shape.")
        stored = starts[-1]
    elif matrix.format == "coo":
        places, stored = list(zip(matrix.coords, matrix.shape, strict=True)), len(matrix.data)
    else:
        return
    for indices, size in places:
        if indices.shape != matrix.data.shape[:1] or indices.dtype.kind != "i":
            raise GramianError("The sparse X is malformed: its indices do not fit its values.")
        if stored and indices[:stored].view(f"u{indices.itemsize}").max() >= size:
            raise GramianError("The sparse X has row or column indices outside its shape.")


def compressed(matrix: sparray, forms: tuple[str, ...] = ("csr", "csc")) -> Any:
    """The gate for sparse matrices: checked, canonical, contiguous, and of a type kernels read."""
    if getattr(matrix, "_passed_the_gate", False) and matrix.format in forms:
        return matrix
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise GramianError(f"A sparse X must be a matrix of real numbers, not {matrix!r}.")
    _require_sound(matrix)
    if matrix.format not in forms:
        _require_sound(matrix := matrix.tocsr())
    kind = matrix.dtype if matrix.dtype in TYPE_CODES else np.float64
    arrays = (
        np.require(matrix.data, kind, ["C", "A"]),
        *map(np.ascontiguousarray, (matrix.indices, matrix.indptr)),
    )
    # A new matrix, as the user's may wrongly remember that its indices are sorted.
    lines = getattr(sys.modules["scipy.sparse"], f"{matrix.format}_array")(arrays, matrix.shape)
    if not lines.has_canonical_format:
        # To change its form sorts it in linear time.
        turns = lines.format == "csr" and "csc" in forms and lines.nnz > lines.shape[1]
        lines = lines.tocsc() if turns else lines.copy()
        lines.sum_duplicates()
    lines._passed_the_gate = True
    return lines


def as_csr(matrix: sparray) -> csr_array:
    return compressed(matrix, ("csr",))


def as_matrix(data: Data) -> Any:
    return (
        as_csr(data)
        if type(data) is not np.ndarray and is_sparse(data)
        else as_any_array(data, "X")
    )


def matrix_source(matrix: Any, beside: Mapping[str, Data]) -> ArraySource:
    if isinstance(matrix, np.ndarray):
        return ArraySource(matrix, beside)
    return (SparseSource if is_sparse(matrix) else DeviceSource)(matrix, beside)


def _dense_chunk(matrix: csr_array, beside: dict[str, Array], start: int, share: float) -> Chunk:
    return array_chunk(matrix.toarray(), beside, start, share)


class SparseColumns(ArrayColumns):
    """Rows `start:stop` of a matrix in canonical CSR form, which only a sparse kernel reads."""

    def __init__(self, source: SparseSource, start: int, stop: int) -> None:
        self.source, self.matrix, self.start, self.stop = source, source.matrix, start, stop
        self.beside = {n: readable(v[start:stop], n, start) for n, v in source.beside.items()}


class SparseSource(ArraySource):
    """Passes with no sparse kernel get the rows a few at a time, as small dense blocks."""

    def __init__(self, matrix: sparray, beside: Mapping[str, Data]) -> None:
        rows = as_csr(matrix)
        super().__init__(rows, beside)

    def partitions(self, request: Request) -> Iterator[Partition]:
        rows, columns = self.matrix.shape
        if not request.sparse or request.verbatim:
            return self.dense_partitions(0, rows)
        # Each piece costs a Gram to merge, so there are few, and each has many products.
        products = rows * (self.matrix.nnz / max(rows, 1) + 2) ** 2 / 2
        pairs = products / (2 * max(_PRODUCTS, 40 * columns**2))
        pieces = 2 * int(pairs + 1) if products > max(4 * columns**2, 1e6) else 1
        cuts = [rows * piece // pieces for piece in range(pieces + 1)]
        return (partial(self._sparse_chunk, start, stop) for start, stop in pairwise(cuts))

    def _sparse_chunk(self, start: int, stop: int) -> Chunk:
        columns, share = SparseColumns(self, start, stop), (stop - start) / max(self.rows, 1)
        return Chunk(columns, stop - start, "the arrays", str, None, share)

    def dense_partitions(self, first: int, last: int) -> Iterator[Partition]:
        step = max(_DENSE_VALUES // max(self.matrix.shape[1], 1), 1)
        for start in range(first, last, step):
            stop = min(start + step, last)
            beside = {name: vector[start:stop] for name, vector in self.beside.items()}
            share = (stop - start) / self.rows
            yield partial(_dense_chunk, self.matrix[start:stop], beside, start, share)
