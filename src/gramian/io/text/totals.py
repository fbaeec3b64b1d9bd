"""Rows that sum up the others, at the top or the foot of a table. Their numbers give them away."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice, product

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError, warn
from gramian.io.text.blocks import TextBlock
from gramian.io.text.numerals import parse_numbers, undressed
from gramian.linalg.matrices import Floats
from gramian.options import option

Blocks = Callable[[], Iterable[TextBlock]]

_LABEL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_WORD = re.compile(rb"total|sum\b")
_TOP, _FOOT, _NEIGHBOURS, _SHORT = 3, 6, 12, 1000
_LEAST_VALUES = 12
_CHANCE, _CHANCE_IF_LABELLED = 1e-5, 1e-2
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


def _labelled(block: TextBlock, edge: dict[int, list[str]]) -> set[int]:
    """The rows that say they are totals. A word that several rows have is a level."""
    words = {row: list(filter(_LABEL.fullmatch, cells)) for row, cells in edge.items()}
    return {
        row
        for row, own in words.items()
        if any(block.data.count(word.encode()) < 4 for word in own)
    }


def _medians(values: Floats, without: list[Floats]) -> Floats:
    """Each column's median, but for one copy of each of these rows."""
    columns = [list(column[~np.isnan(column)]) for column in values.T]
    for row in without:
        for at in np.flatnonzero(~np.isnan(row)):
            columns[at].remove(row[at])
    return np.array([np.median(column) if column else np.nan for column in columns])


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


def _may_sum(edges: Floats, total: Floats, size: Floats) -> NDArray[np.bool_]:
    """Whether any number at a column's edges is some sum of the others, or far above them.

    `edges` has a row for each column. The numbers between sum to `total`, and none passes `size`.
    """
    running = np.where(edges == edges, edges, 0.0).cumsum(axis=1)
    sums = running + total[:, None]
    sums = np.hstack([sums, *(sums - top[:, None] for top in running.T[:_TOP])])
    sizes = np.abs(edges)
    near = np.abs(sums[:, :, None] - edges[:, None]) <= 1e-9 * sizes[:, None]
    return np.asarray(near.any(axis=(1, 2)) | (sizes > 3 * size[:, None]).any(axis=1))


def _is_labelled_at_edge(block: TextBlock) -> bool:
    top, foot = block.start(_TOP), block.start(len(block) - _FOOT)
    return bool(_WORD.search((block.data[:top] + block.data[foot:]).lower()))


def may_end_oddly(blocks: Sequence[TextBlock], columns: Sequence[Floats]) -> NDArray[np.bool_]:
    """A quick screen for whole tables, whose rows are laid end to end in `columns`.

    If it says no, each row at that table's edges has a number, and `Totals` would keep it.
    """
    bounds = np.cumsum([0, *map(len, blocks)])
    odd = np.diff(bounds) <= _TOP + _FOOT
    long = np.flatnonzero(~odd)
    firsts, stops = bounds[long, None], bounds[long + 1, None]
    rows = np.hstack([firsts + np.arange(_TOP), stops + np.arange(-_FOOT, 0)])
    inner = np.hstack([firsts + _TOP, stops - _FOOT]).ravel()
    has_number = np.zeros(rows.shape, bool)
    with np.errstate(all="ignore"):
        for column in columns:
            filled = np.where(gaps, 0.0, column) if (gaps := np.isnan(column)).any() else column
            total, size = np.add.reduceat(filled, inner), np.maximum.reduceat(abs(filled), inner)
            odd[long] |= _may_sum(column[rows], total[::2], size[::2])
            has_number |= ~gaps[rows]
    odd[long] |= ~has_number.all(axis=1)
    odd[long] |= np.array([_is_labelled_at_edge(blocks[number]) for number in long.tolist()], bool)
    return odd


def _is_total(row: Floats, others: Floats, labelled: bool) -> bool:
    count, total, squares, least, greatest = others
    size, error, unit = np.maximum(-least, greatest), np.abs(row - total), _unit(row)
    # Rounded cells add up only roughly, which convinces only in a number far above them all.
    rounding = np.where(labelled | (np.abs(row) > 3 * size), unit * np.sqrt(count), 0.0)
    rounding = np.fmin(rounding, np.maximum(np.abs(row), size) / 10)
    sums, filled = (error <= rounding + 1e-11 * size * count) & (row != 0), ~np.isnan(row)
    means = np.abs(row - total / count) <= unit
    luck = np.fmin((error + unit) / np.sqrt(squares), 1) * np.fmin(size / np.abs(row), 1) ** 6
    if labelled:
        exact = sums.any() and (sums & (error < unit / 2))[filled].all()
        averaged = means[filled].all() and (unit / (greatest - least))[filled].prod() < 1e-3
        return bool(exact or averaged or luck[sums].prod() < _CHANCE_IF_LABELLED)
    most = 2 * np.count_nonzero(sums | means) > np.count_nonzero(filled) or sums.sum() > 1
    return bool(most and count[sums].sum() >= _LEAST_VALUES and luck[sums].prod() < _CHANCE)


def _is_statistic(row: Floats, others: Floats, medians: Floats | None) -> bool:
    """Without the `medians`, it is enough that a median lies within a deviation of the mean."""
    count, total, squares, least, greatest = others
    mean, spread = total / count, squares - total**2 / count
    variances = [spread / (count - 1), spread / count]
    usual = [total, mean, count, least, greatest, greatest - least, *variances, *np.sqrt(variances)]
    middle = np.clip(row, mean - usual[-1], mean + usual[-1]) if medians is None else medians
    misses = np.abs(row - np.array([*usual, middle]))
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
        edge, count = _edge(block, _NEIGHBOURS + _FOOT, foot), _FOOT if foot else _TOP
        values = np.array(
            [_rough(c[at], self._mark) for c in edge.values() for at in self._numeric]
        )
        values = values.reshape(-1, len(self._numeric))
        _, total, _, least, greatest = _statistics(values[count:])
        mixed = np.maximum(-least, greatest) * len(block) ** 0.25 / 2
        floor = np.where(least * greatest >= 0, 0.9 * np.abs(total), mixed)
        large, filled = (np.abs(values[:count]) > floor).sum(1), (values == values)[:count].sum(1)
        rows = zip(edge.items(), large >= np.maximum(share * filled, 1), strict=False)
        labelled = _labelled(block, edge)
        return [row for (row, _), odd in rows if odd or row in labelled]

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
        inner, whole = np.zeros((0, 0)), None
        edges: list[tuple[int, bool, Floats]] = []
        for block in filter(len, blocks):
            values = self._numbers(block)
            whole = None if edges else values.copy()
            edge = _edge(block, 0 if edges else _TOP, False) | _edge(
                block, _FOOT * block.last, True
            )
            labelled = _labelled(block, edge)
            edges += [(block.line(r), r in labelled, values[r].copy()) for r in sorted(edge)]
            values[list(edge)] = np.nan
            inner = _with_rows(inner, values) if inner.size else _statistics(values)
        rows = np.array([row for _, _, row in edges])
        if not edges:
            return set()
        may_sum = _may_sum(rows.T, inner[1], np.maximum(-inner[3], inner[4])).any()
        if not (may_sum or any(labelled for _, labelled, _ in edges)):
            return set()
        for foot, top in product(range(1, len(edges) + 1), range(_TOP, -1, -1)):
            others, summaries = _with_rows(inner, rows[top:foot]), edges[:top] + edges[foot:]
            totals = [top < foot and _is_total(row, others, label) for _, label, row in summaries]
            if not any(totals) or (top and not any(totals[:top])):
                continue
            medians = None if whole is None else _medians(whole, [row for _, _, row in summaries])
            rest = (each for each, total in zip(summaries, totals, strict=True) if not total)
            odd = [line for line, _, row in rest if not _is_statistic(row, others, medians)]
            if not odd:
                return {line for line, _, _ in summaries}
            if not top and totals[0] and _is_total(rows[foot], others, False):
                raise GramianError(
                    f"{block.layout.place(edges[foot][0])} sums up the rows above it, but "
                    f"{block.layout.unit} {odd[0]} below it is no statistic of them. Delete the "
                    f"lines that are not data, or skip them with {option('comment')}."
                )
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
            for foot, is_edge in ((False, first), (True, block.last)):
                if is_edge and not short:
                    suspects += self._suspects(block, foot, 0.5 if blocks else 1.0)
            if (short or suspects) and blocks and self._lines is None:
                self._lines = self._search(blocks())
        if suspects and not blocks:
            raise GramianError(
                f"{block.place(min(suspects))} looks like a total of the other rows, which cannot "
                "be checked in so long a pipe. Leave it out, or save the rows as a file."
            )
        edge = _edge(block, _TOP, False) | _edge(block, _FOOT, True) if self._lines else {}
        if rows := sorted(row for row in edge if block.line(row) in (self._lines or ())):
            row, words = rows[0], [cell for cell in edge[rows[0]] if cell[:1].isalpha()]
            which = "the last row" if row == max(edge) and block.last else "this row"
            label = f" is labelled {words[0]!r} and" if words else ""
            more = f", as were {len(rows) - 1} more" if len(rows) > 1 else ""
            warn(f"{block.place(row)}: {which}{label} sums up the others. It was left out{more}.")
        return block.without({"total": rows})
