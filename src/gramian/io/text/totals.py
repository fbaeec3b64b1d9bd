"""Rows that sum up the others, at the top or the foot of a table. Their numbers give them away."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice, product

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError, warn
from gramian.io.text.blocks import TextBlock
from gramian.io.text.numerals import parse_numbers, undressed

Floats = NDArray[np.float64]
Blocks = Callable[[], Iterable[TextBlock]]

_LABEL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_FOOT, _NEIGHBOURS, _LEAST_ROWS, _SHORT = 6, 12, 6, 1000
_CHANCE = 1e-5
"""A row is a total only if luck would match its sums less often than this."""


def _rough(cell: str, mark: str) -> float:
    """A cell's size, whatever stands around its digits."""
    with suppress(ValueError):
        return float(re.sub(rf"[^-\de{mark}]", "", cell).replace(mark, "."))
    return np.nan


def _edge(block: TextBlock, count: int, foot: bool) -> dict[int, list[str]]:
    """The cells of the first or last rows that are not empty, from the edge inwards."""
    rows = ((row, block.cells(row)) for row in range(len(block))[:: -1 if foot else 1])
    return dict(islice(((row, cells) for row, cells in rows if any(cells)), count))


def _is_labelled(cells: list[str]) -> bool:
    return any(map(_LABEL.fullmatch, cells))


def _statistics(values: Floats) -> Floats:
    """Each column's count, sum, sum of squares, least and greatest value."""
    ends = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    filled = np.where(known := values == values, values, 0.0)
    sums = known.sum(axis=0), filled.sum(axis=0), (filled * filled).sum(axis=0)
    return np.array([*sums, *ends])


def _with_rows(statistics: Floats, values: Floats) -> Floats:
    a, b = statistics, _statistics(values)
    return np.array([*(a[:3] + b[:3]), np.fmin(a[3], b[3]), np.fmax(a[4], b[4])])


def _unit(row: Floats) -> Floats:
    """The place of each number's last digit."""
    digits = [np.format_float_positional(value, 12, fractional=False) for value in row]
    return np.array([10.0 ** -len(text.partition(".")[2].rstrip("0")) for text in digits])


def _may_sum(rows: Floats, inner: Floats) -> bool:
    """Whether any number at the edges is some sum of the others, or far above them."""
    running = np.nancumsum(rows, axis=0) + inner[1]
    sums, size = np.r_[running, running - np.nan_to_num(rows[0])], np.maximum(-inner[3], inner[4])
    near = np.abs(sums[:, None] - rows) <= 1e-9 * np.abs(rows)
    return bool(near.any() or (np.abs(rows) > 3 * size).any())


def _is_total(row: Floats, others: Floats, labelled: bool) -> bool:
    count, total, squares, least, greatest = others
    size, error, unit = np.maximum(-least, greatest), np.abs(row - total), _unit(row)
    # Rounded cells add up only roughly, which convinces only in a number far above them all.
    rounding = np.where(labelled | (np.abs(row) > 3 * size), unit * np.sqrt(count), 0.0)
    sums = (error <= rounding + 1e-11 * size * count) & (row != 0)
    means = np.abs(row - total / count) <= unit
    if labelled:
        return bool(sums.any() or means[~np.isnan(row)].all())
    luck = np.fmin((error + unit) / np.sqrt(squares), 1) * np.fmin(size / np.abs(row), 1) ** 6
    most = 2 * np.count_nonzero(sums | means) > np.count_nonzero(~np.isnan(row))
    return bool(most and count.max() >= _LEAST_ROWS and luck[sums].prod() < _CHANCE)


def _is_statistic(row: Floats, others: Floats) -> bool:
    count, total, squares, least, greatest = others
    deviation = np.sqrt((squares - total**2 / count) / (count - 1))
    misses = np.abs(row - np.array([total, total / count, count, least, greatest, deviation]))
    return bool((np.isnan(row) | (misses <= _unit(row) + 1e-11 * np.abs(row))).all(axis=1).any())


class Totals:
    """Reads a table once more, and only if a row at its edge could be a total.

    `again` gives all of the table's blocks; it is None for a pipe.
    """

    def __init__(self, numeric: list[int], mark: str, again: Blocks | None) -> None:
        self._numeric, self._mark, self._again = numeric, mark, again
        self._lines: set[int] | None = None

    def _suspects(self, block: TextBlock, foot: bool, share: float) -> list[int]:
        """Rows with a label, or with this share of numbers far above their neighbours'."""
        edge, count = _edge(block, _NEIGHBOURS + _FOOT, foot), _FOOT if foot else 1
        values = np.array(
            [_rough(c[at], self._mark) for c in edge.values() for at in self._numeric]
        )
        values = values.reshape(-1, len(self._numeric))
        _, total, _, least, greatest = _statistics(values[count:])
        mixed = np.maximum(-least, greatest) * len(block) ** 0.25 / 2
        floor = np.where(least * greatest >= 0, 0.9 * np.abs(total), mixed)
        large, filled = (np.abs(values[:count]) > floor).sum(1), (values == values)[:count].sum(1)
        rows = zip(edge.items(), large >= np.maximum(share * filled, 1), strict=False)
        return [row for (row, cells), odd in rows if odd or _is_labelled(cells)]

    def _numbers(self, block: TextBlock) -> Floats:
        columns = block.parse(
            dict.fromkeys(self._numeric, "Float64" if self._mark == "." else "String"), {}
        )
        if columns[0].dtype.is_float():
            block.floats.update(zip(self._numeric, columns, strict=True))
        else:
            columns = [parse_numbers(undressed(c.str.strip_chars()), self._mark) for c in columns]
        return np.array([column.to_numpy() for column in columns], float).T

    def _search(self, blocks: Iterable[TextBlock]) -> set[int]:
        """The lines of a total at the top, and of the rows at the foot that sum up the rest."""
        inner = np.zeros((0, 0))
        edges: list[tuple[int, bool, Floats]] = []
        for block in filter(len, blocks):
            values = self._numbers(block)
            edge = _edge(block, int(not edges), False) | _edge(block, _FOOT * block.last, True)
            edges += [
                (block.line(r), _is_labelled(edge[r]), values[r].copy()) for r in sorted(edge)
            ]
            values[list(edge)] = np.nan
            inner = _with_rows(inner, values) if inner.size else _statistics(values)
        lines, rows = [line for line, _, _ in edges], np.array([row for _, _, row in edges])
        if not edges or not (any(labelled for _, labelled, _ in edges) or _may_sum(rows, inner)):
            return set()
        for foot, top in product(range(1, len(edges) + 1), (1, 0)):
            others, summaries = _with_rows(inner, rows[top:foot]), edges[:top] + edges[foot:]
            totals = [_is_total(row, others, labelled) for _, labelled, row in summaries]
            rest = (row for (_, _, row), total in zip(summaries, totals, strict=True) if not total)
            if any(totals) and all(totals[:top]) and all(_is_statistic(r, others) for r in rest):
                return {*lines[:top], *lines[foot:]}
        for line in (line for line, labelled, _ in edges if labelled):
            warn(
                f"{block.layout.place(line)} is labelled as a total but holds no sums, and is kept."
            )
        return set()

    def removed(self, block: TextBlock, first: bool) -> TextBlock:
        if not (self._numeric and (first or block.last) and len(block)):
            return block
        blocks = (lambda: [block]) if first and block.last else self._again
        # In a short table, numbers of both signs may add up to anything.
        short, suspects = first and block.last and len(block) <= _SHORT, []
        with np.errstate(all="ignore"):
            for foot in [] if short else [False] * first + [True] * block.last:
                suspects += self._suspects(block, foot, 0.5 if blocks else 1.0)
            if (short or suspects) and blocks and self._lines is None:
                self._lines = self._search(blocks())
        if suspects and not blocks:
            raise GramianError(
                f"{block.place(min(suspects))} looks like a total of the other rows, which cannot "
                "be checked in so long a pipe. Leave it out, or save the rows as a file."
            )
        edge = _edge(block, 1, False) | _edge(block, _FOOT, True) if self._lines else {}
        if rows := sorted(row for row in edge if block.line(row) in (self._lines or ())):
            row, words = rows[0], [cell for cell in edge[rows[0]] if cell[:1].isalpha()]
            which = "the last row" if row == max(edge) and block.last else "this row"
            label = f" is labelled {words[0]!r} and" if words else ""
            more = f", as were {len(rows) - 1} more" if len(rows) > 1 else ""
            warn(f"{block.place(row)}: {which}{label} sums up the others. It was left out{more}.")
        return block.without({"total": rows})
