"""The values of a formula's inputs in a chunk's rows."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gramian.formula.nodes import Node
from gramian.formula.splines import Pieces
from gramian.io.chunk import Blank, Chunk, Labels, Mask, Numbers, Times
from gramian.kernels.rowwise.splines import fill_basis
from gramian.linalg.matrices import Floats
from gramian.rows.expressions import evaluate, numbers_of
from gramian.rows.screening import require_finite

Present = Numbers | Times | Labels


def _value(node: Node, chunk: Chunk, usable: Mask | None) -> Present:
    if node.kind == "name":
        column = chunk.columns[node.value]
        assert not isinstance(column, Blank)
        return column
    value = evaluate(node, chunk.columns)
    if not node.is_computed:  # which was screened as a column
        require_finite(node.text, value, usable, chunk)
    return value


def doubles_of(node: Node, within: Node, chunk: Chunk, usable: Mask | None) -> Floats:
    """A spline's input. Dates are counted in days."""
    return np.require(numbers_of(_value(node, chunk, usable), within), np.float64, ["C", "A"])


def basis_at(pieces: Pieces, x: Floats) -> Floats:
    """A row for each function."""
    out, x = np.empty((pieces.coefficients.shape[2], len(x))), x.view()
    x.flags.writeable = False  # as a frame's columns are, so that one compilation serves
    fill_basis(x, pieces.edges, pieces.coefficients, pieces.slopes, out)
    return out


def values_of(nodes: Iterable[Node], chunk: Chunk, usable: Mask | None) -> dict[str, Present]:
    """By text. A value that is not finite in a usable row is an error."""
    values, bases = dict[str, Present](), dict[Pieces, Floats]()
    for node in nodes:
        if node.kind != "basis":
            values[node.text] = _value(node, chunk, usable)
            continue
        pieces, number = node.value
        if pieces not in bases:
            bases[pieces] = basis_at(pieces, doubles_of(node.children[0], node, chunk, usable))
        values[node.text] = Numbers(bases[pieces][number])
    return values
