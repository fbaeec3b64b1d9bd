"""Choose, from the data and the options, the source that reads it and what runs its passes."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from gramian.execution.executor import Executor
from gramian.io.chunk import Source
from gramian.io.foreign import has_dask_columns, is_a, is_dask, require_one_device
from gramian.io.memory.arrays import WithVectors
from gramian.io.memory.sparse import is_sparse, matrix_source
from gramian.io.sources import open_source
from gramian.options import Data, Options

if TYPE_CHECKING:
    from gramian.execution.cluster import Cluster


Vectors = Mapping[str, Data]
"""Columns that were given as arrays, under the names that stand for them."""


def _cluster(options: Options, data: Data) -> Cluster | None:
    """Dask, if the data is a collection of its own, or is files and there is a client."""
    client = options.client
    if client is None and (type(data) is np.ndarray or "dask" not in sys.modules):
        return None
    first = data[0] if isinstance(data, list | tuple) and data else data
    if client is None and not (is_dask(first) or has_dask_columns(data)):
        return None
    from gramian.execution.cluster import Cluster

    return Cluster(options.threads, client)


def executor_of(options: Options, data: Data = None) -> Executor:
    """What runs the passes over `data`; without it, the threads of this process."""
    cluster = None if data is None else _cluster(options, data)
    return cluster or Executor(options.threads)


def is_true(condition: Data, options: Options) -> bool:
    """An array's one value, computed on the client if it is Dask's."""
    cluster = _cluster(options, condition) if is_dask(condition) else None
    return bool(cluster.computed(condition) if cluster else condition)


def is_in_memory(data: Data) -> bool:
    """Whether this process holds all the rows already."""
    if isinstance(data, list | tuple):
        return not data or not is_table(data[0]) or all(map(is_in_memory, data))
    lazy = isinstance(data, str | PathLike) or is_dask(data) or has_dask_columns(data)
    query = is_a(data, "duckdb", "DuckDBPyRelation") or is_a(data, "polars", "LazyFrame")
    return not (lazy or query) and (isinstance(data, Mapping) or hasattr(data, "shape"))


def open_table(data: Data, wanted: Sequence[str], options: Options) -> Source:
    return open_source(data, wanted, options.reading, _cluster(options, data))


def require_together(data: Data, beside: Vectors) -> None:
    """y and the weights lie on the device of X, or of a dict's columns."""
    if type(data) is np.ndarray and all(type(v) is np.ndarray for v in beside.values()):
        return
    if beside and ("torch" in sys.modules or "cupy" in sys.modules):
        require_one_device({**(data if isinstance(data, Mapping) else {"X": data}), **beside})


def open_beside(source: Source, data: Data, beside: Vectors) -> Source:
    require_together(data, beside)
    return WithVectors(source, beside) if beside else source


def open_matrix(matrix: Any, beside: Vectors, options: Options) -> Source:
    require_together(matrix, beside)
    if type(matrix) is np.ndarray or not is_dask(matrix):
        return matrix_source(matrix, beside)
    from gramian.io.memory.dask import DaskArray

    cluster = _cluster(options, matrix)
    assert cluster is not None
    return DaskArray(matrix, beside, cluster)


def is_table(data: Data) -> bool:
    """Whether `data` has named columns, as against being an array or nested lists of numbers."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if isinstance(data, list | tuple):
        return len(data) > 0 and is_table(data[0])
    if is_sparse(data) or is_a(data, "pandas", "Series") or is_a(data, "polars", "Series"):
        return False
    if is_dask(data):
        return is_a(data, "dask.dataframe", "DataFrame")
    named = hasattr(data, "__arrow_c_stream__") or is_a(data, "polars", "LazyFrame")
    return named or isinstance(data, str | PathLike | Mapping | Iterator)
