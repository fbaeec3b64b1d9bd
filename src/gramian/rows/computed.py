"""Functions of a row with their own rules for missing values: is.na, ifelse, cut and %in%."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gramian.errors import GramianError
from gramian.formula.arguments import constants_of
from gramian.formula.calls import bins_of, operands_of
from gramian.formula.nodes import Node, shorten
from gramian.io.chunk import Blank, Column, Labels, Mask, Numbers, Times, label_of, missing_rows
from gramian.io.subsets import column_at, concatenated, with_gaps
from gramian.io.times import on_wall_clock
from gramian.rows.expressions import (
    Value,
    by_value,
    check_constant,
    combined,
    decide,
    numbers_of,
    present_rows,
    value_of,
)

Columns = Mapping[str, Column]


def column_of(node: Node, columns: Columns, rows: int) -> Column:
    """An expression's value in each row, missing where one of its columns is.

    Where arithmetic fails, as in log(-1), it is infinite: a used row must not pass as missing.
    """
    if node.kind == "name" or node.is_computed:
        return columns[node.columns()[0]]
    known = present_rows(node, columns, rows)
    if node.text == "NA" or not known.any():
        return Blank(rows)
    with np.errstate(all="ignore"):
        value = value_of(node, columns)
    value = Labels(np.zeros(1, np.int32), (value,)) if isinstance(value, str) else value
    if isinstance(value, Numbers) and (failed := missing_rows(value)) is not None:
        value = Numbers(np.where(failed, np.inf, value.values)) if failed.any() else value
    return with_gaps(value if node.columns() else column_at(value, np.zeros(rows, int)), ~known)


def _gaps(column: Column, rows: int) -> Mask:
    missing = missing_rows(column)
    return np.zeros(rows, bool) if missing is None else missing


def _either(node: Node, columns: Columns, rows: int) -> Column:
    test, *branches = operands_of(node)
    holds, fails = decide(test, columns, rows)
    sides = [column_of(branch, columns, rows) for branch in branches]
    if len({type(side) for side in sides} - {Blank}) > 1:
        sides = list(map(by_value, sides))
    if len({type(side) for side in sides} - {Blank}) > 1:
        raise GramianError(f"In {shorten(node.text)}, the two results must be of one kind.")
    both = concatenated(sides, node.text)
    if isinstance(both, Labels):
        both = both._replace(declared=False)
    return with_gaps(column_at(both, np.arange(rows) + rows * fails), ~(holds | fails))


def _binned(node: Node, columns: Columns, rows: int) -> Column:
    bins, column = bins_of(node), column_of(operands_of(node)[0], columns, rows)
    if isinstance(column, Blank):
        return column
    value = by_value(column)
    x = numbers_of(on_wall_clock(value) if isinstance(value, Times) else value, node)
    breaks = np.array(bins.breaks, np.float32 if x.dtype == np.float32 else float)
    codes = np.searchsorted(breaks, x, "left" if bins.right else "right").astype(np.int32) - 1
    if bins.closed:
        codes[x == breaks[0]], codes[x == breaks[-1]] = 0, len(bins.levels) - 1
    codes[(codes == len(bins.levels)) | _gaps(column, rows)] = -1
    return Labels(codes, bins.levels, True)


def _among(node: Node, columns: Columns, rows: int) -> Column:
    column, found = column_of(node.children[0], columns, rows), np.zeros(rows, bool)
    missing = _gaps(column, rows)
    for constant in constants_of(node.children[1]) or ():
        if constant != constant:  # NA
            found |= missing
        elif not isinstance(column, Blank):
            other: Value = constant if isinstance(constant, str) else Numbers(np.array([constant]))
            text = f'"{constant}"' if isinstance(constant, str) else label_of(constant)
            kind = "text" if isinstance(constant, str) else "number"
            check_constant(column, Node(kind, constant, (), text), node)
            found |= numbers_of(combined("==", column, other, node), node) & ~missing
    return Numbers(found)


def computed(node: Node, columns: Columns, rows: int) -> Column:
    """`columns` has the node's `operand_columns`."""
    if not node.is_computed:  # the weights
        return column_of(node, columns, rows)
    if node.kind == "membership":
        return _among(node, columns, rows)
    if node.value == "is.na":
        return Numbers(_gaps(column_of(operands_of(node)[0], columns, rows), rows))
    return (_either if node.value == "ifelse" else _binned)(node, columns, rows)
