"""Where rows are cut into chunks. The cuts depend on the shape alone, never on the threads."""

ONE_PIECE = 300_000
_USUAL_PIECE = 1_000_000  # a piece costs about as much in Python as 150,000 values in the kernel
_LARGEST_PIECE = 4_000_000
WIDE = 256
"""From this many columns, threads share each chunk's Gram and do not keep one each."""


def row_cuts(rows: int, columns: int) -> list[int]:
    """Boundaries from 0 to `rows` of one piece, or of an even number of equal pieces."""
    values = rows * max(columns, 1)
    if values <= ONE_PIECE:
        return [0, rows]
    pairs = max(min(round(values / (2 * _USUAL_PIECE)), 4), -(-values // (2 * _LARGEST_PIECE)))
    # Each piece costs a Gram of columns² entries to certify and merge.
    if columns >= WIDE:
        pairs = min(pairs, rows // (2 * max(65_536, 8 * columns)))
    else:
        pairs = min(pairs, max(rows // (100 * max(columns, 1)), 1))
    pieces = max(2 * pairs, 1)
    return [rows * piece // pieces for piece in range(pieces + 1)]
