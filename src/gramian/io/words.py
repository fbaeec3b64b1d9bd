"""Many labels, held as bytes. A Python string for each would take longer than the fit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

_CODEC = ("utf-8", "surrogatepass")


class Words(Sequence[str]):
    """Each word runs from one of `ends` to the next."""

    def __init__(self, ends: NDArray[np.int64], text: NDArray[np.uint8]) -> None:
        self.ends, self.text = ends, text

    @classmethod
    def of(cls, names: Iterable[str]) -> Words:
        if isinstance(names, Words):
            return names
        text = "".join(words := list(names))
        parts = words if text.isascii() else [word.encode(*_CODEC) for word in words]
        ends = np.fromiter(accumulate(map(len, parts), initial=0), np.int64, len(parts) + 1)
        return cls(ends, np.frombuffer(text.encode(*_CODEC), np.uint8).copy())

    @classmethod
    def from_arrow(cls, strings: pa.Array) -> Words:
        """Of an array without nulls."""
        strings = strings.cast("large_string")
        _, ends, text = strings.buffers()
        bounds = np.frombuffer(ends, np.int64, len(strings) + 1, 8 * strings.offset)
        return cls(bounds.copy(), np.frombuffer(text or b"", np.uint8).copy())

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return tuple(map(self.__getitem__, range(len(self))[place]))
        place = range(len(self))[place]
        return self.text[self.ends[place] : self.ends[place + 1]].tobytes().decode(*_CODEC)

    def __iter__(self) -> Iterator[str]:
        text = self.text.tobytes()
        return (text[start:stop].decode(*_CODEC) for start, stop in pairwise(self.ends.tolist()))

    def taken(self, places: NDArray[np.int64]) -> Words:
        lengths = np.diff(self.ends)[places]
        ends = np.concatenate([[0], lengths.cumsum()])
        bytes_at = np.arange(ends[-1]) + (self.ends[places] - ends[:-1]).repeat(lengths)
        return Words(ends, self.text[bytes_at])
