"""Numbers for keys, 64-bit or text, in order of first appearance, by open addressing."""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import at
from gramian.kernels.compiler import Pointer, helper, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel
def number_keys(
    keys: NDArray[np.int64],
    start: int,
    slots: NDArray[np.int32],
    known: NDArray[np.int64],
    count: int,
    insert: bool,
    out: NDArray[np.int32],
) -> tuple[int, int]:
    """Write each key's position in `known`, or -1. Returns the row reached and the count of keys.

    It stops at a new key for which `known` has no room. A slot holds a position plus 1, and at most
    half of them are taken. Consecutive keys take consecutive slots, which spares the cache.
    """
    mask, bits = np.uint64(len(slots) - 1), np.uint64(0)
    while mask >> bits:
        bits += np.uint64(1)
    table, values, given, numbers = at(slots, 0), at(known, 0), at(keys, 0), at(out, 0)
    for r in range(start, len(keys)):
        key = given[r]
        slot = np.uint64(key)
        if slot > mask:
            slot = (slot + ((slot >> bits) * _GOLDEN >> np.uint64(32))) & mask
        taken = table[slot]
        while taken and values[taken - 1] != key:
            slot = (slot + (np.uint64(key) * _GOLDEN >> np.uint64(32) | np.uint64(1))) & mask
            taken = table[slot]
        if not taken and insert:
            if count == len(known):
                return r, count
            values[count], count = key, count + 1
            table[slot] = taken = np.int32(count)
        numbers[r] = taken - 1
    return len(keys), count


@helper
def _spells(text: NDArray[np.uint8], ends: Pointer, word: Pointer, length: int) -> bool:
    same, own = ends[1] - ends[0] == length, at(text, ends[0])
    for i in range(length if same else 0):
        same &= own[i] == word[i]
    return same


@kernel
def number_words(
    ends: NDArray[np.int64],
    text: NDArray[np.uint8],
    start: int,
    slots: NDArray[np.int32],
    known_ends: NDArray[np.int64],
    known: NDArray[np.uint8],
    count: int,
    insert: bool,
    out: NDArray[np.int32],
) -> tuple[int, int]:
    """The same for words, each of which is the bytes of `text` from one of `ends` to the next."""
    mask, table, bounds = np.uint64(len(slots) - 1), at(slots, 0), at(known_ends, 0)
    for r in range(start, len(out)):
        word, length, mixed = at(text, ends[r]), ends[r + 1] - ends[r], _GOLDEN
        for i in range(length):
            mixed = (mixed ^ np.uint64(word[i])) * _GOLDEN
        slot = (mixed ^ mixed >> np.uint64(32)) & mask
        taken = table[slot]
        while taken and not _spells(known, at(bounds, taken - 1), word, length):
            slot = (slot + np.uint64(1)) & mask
            taken = table[slot]
        if not taken and insert:
            if count + 1 == len(known_ends) or bounds[count] + length > len(known):
                return r, count
            copy = at(known, bounds[count])
            for i in range(length):
                copy[i] = word[i]
            bounds[count + 1], count = bounds[count] + length, count + 1
            table[slot] = taken = np.int32(count)
        out[r] = taken - 1
    return len(out), count
