"""PyTorch and CuPy arrays as a source, read where they live through the array API."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise

from gramian.errors import GramianError
from gramian.io.chunk import Chunk, Partition, Request, same
from gramian.io.foreign import (
    device_name,
    is_a,
    is_on_device,
    namespace,
    to_host,
)
from gramian.io.memory.arrays import (
    ArrayColumns,
    ArraySource,
    array_chunk,
    as_array,
    predictor_names,
    readable,
    refuse_verbatim,
)
from gramian.io.memory.cuts import row_cuts
from gramian.linalg.array_api import DeviceArray

SLAB_VALUES = {"cpu": 2**18, "gpu": 2**24}
"""How many values are worked on at once: what fits a cache, or what hides the cost of a launch."""
_SLABS_IN_A_CHUNK = 32


def _checked(array: DeviceArray, name: str) -> DeviceArray:
    xp = namespace(array)
    if is_a(array, "torch", "Tensor"):
        if array.layout != xp.strided:
            raise GramianError(f"{name} is a sparse tensor. Give a dense one, or a SciPy matrix.")
        if array.device.type in ("mps", "meta"):
            raise GramianError(f"{name} is on {array.device}, which cannot compute in float64.")
        array = array.detach()
    elif array.device.id != sys.modules["cupy"].cuda.Device().id:
        raise GramianError(
            f"{name} is on {device_name(array)}, but CuPy computes on its current device. "
            f"Make this call inside `with cupy.cuda.Device({array.device.id}):`."
        )
    if not xp.isdtype(array.dtype, ("bool", "integral", "real floating")):
        raise GramianError(f"{name} must hold real numbers, but its type is {array.dtype}.")
    return array


def _with_matrix(matrix: DeviceArray, vector: DeviceArray, name: str) -> DeviceArray:
    """A vector as an array of the matrix's kind."""
    xp = namespace(matrix)
    if not is_on_device(vector):
        vector = xp.asarray(readable(as_array(vector, name), name, 0).copy(), device=matrix.device)
    vector = _checked(vector, name)
    return vector if namespace(vector) is xp else xp.from_dlpack(vector)


class DeviceColumns(ArrayColumns):
    """Some rows that are still on their device, which only `gram.summation.device_rows` reads."""

    def __init__(self, matrix: DeviceArray, beside: dict[str, DeviceArray], start: int) -> None:
        self.matrix, self.beside, self.start, self.xp = matrix, beside, start, namespace(matrix)

    @property
    def slab_values(self) -> int:
        return SLAB_VALUES["cpu" if device_name(self.matrix) == "cpu" else "gpu"]

    def __getitem__(self, name: str) -> DeviceArray:
        return self.beside[name] if name in self.beside else self.matrix[:, int(name[1:]) - 1]

    def part(self, rows: slice) -> DeviceColumns:
        beside = {name: vector[rows] for name, vector in self.beside.items()}
        return DeviceColumns(self.matrix[rows], beside, self.start + rows.start)

    def only(self, names: tuple[str, ...]) -> DeviceColumns:
        """With these of the matrix's columns, which are copied unless they are all of them."""
        if names == predictor_names(self.matrix.shape[1]):
            return self
        matrix = self.matrix[:, [int(name[1:]) - 1 for name in names]]
        return DeviceColumns(matrix, self.beside, self.start)

    def taken(self, positions: DeviceArray) -> DeviceColumns:
        rows = self.sent(positions)
        beside = {name: vector[rows] for name, vector in self.beside.items()}
        return DeviceColumns(self.matrix[rows], beside, self.start)

    def sent(self, values: DeviceArray) -> DeviceArray:
        """A copy on this device of a small NumPy array."""
        return self.xp.asarray(values.copy(), device=self.matrix.device)

    def host_chunk(self, share: float = 0.0) -> Chunk:
        beside = {name: to_host(vector) for name, vector in self.beside.items()}
        return array_chunk(to_host(self.matrix), beside, self.start, share)

    def device_chunk(self, share: float) -> Chunk:
        return Chunk(self, len(self.matrix), "the arrays", self._place, None, share)

    def _place(self, row: int) -> str:
        return f"row {self.start + row}"


class DeviceSource(ArraySource):
    """Passes that cannot run on the device get copies of the rows, a few at a time."""

    def __init__(self, matrix: DeviceArray, beside: Mapping[str, DeviceArray]) -> None:
        vectors = {name: _with_matrix(matrix, vector, name) for name, vector in beside.items()}
        self._hold(_checked(matrix, "X"), vectors)
        self.columns = DeviceColumns(self.matrix, self.beside, 0)

    def partitions(self, request: Request) -> Iterator[Partition]:
        refuse_verbatim(request)
        width = self.matrix.shape[1] + 1
        if request.sparse:
            step = max(_SLABS_IN_A_CHUNK * self.columns.slab_values // width, 16 * width)
            pieces = -(-self.rows // step) or 1
            cuts = [self.rows * piece // pieces for piece in range(pieces + 1)]
        else:
            cuts = row_cuts(self.rows, width)
        for start, stop in pairwise(cuts):
            part, share = self.columns.part(slice(start, stop)), (stop - start) / max(self.rows, 1)
            # A copy is made here, since a pool's thread would not wait for the caller's stream.
            yield partial(same, (part.device_chunk if request.sparse else part.host_chunk)(share))
