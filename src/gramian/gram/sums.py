"""The numbers inside a Gram: sums of products of a layout's functions, about a frame."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gramian.formula.algebra import Formula
from gramian.formula.layout import (
    CATEGORY,
    MAX_COLUMNS,
    NUMBER,
    TIME,
    Indices,
    Layout,
    Levels,
    Numbering,
    layout_of,
)
from gramian.formula.level_order import in_order, joined_order
from gramian.gram.basis import origin_and_unit
from gramian.gram.cell_frames import by_cell
from gramian.gram.column_means import ColumnMeans, joined_means
from gramian.io.codec import Document, decoded, encoded, require
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN, ORIGIN_LOW, ROUNDING, pooled_frame
from gramian.kernels.rowwise.maps import add_reframed
from gramian.linalg.matrices import Floats, product, widened
from gramian.rows.encoder import Fitted, Traits, require_alike


def square(moments: Floats, places: Indices) -> Floats:
    return np.ascontiguousarray(moments[:, places[:, None], places])


class Sums(NamedTuple):
    layout: Layout
    levels: Levels
    declared: Levels
    """For each factor, the order that the user gave its levels, if any."""
    frame: Floats
    moments: Floats
    """Symmetric, in double-double, divided by 4**(the frame's first exponent)."""
    stored_as: Traits = ()
    cell_rows: Floats | None = None
    """Under each cell's indicator, its rows; None if that is not known, or there are no cells."""
    column_means: ColumnMeans = ()

    @property
    def numbering(self) -> Numbering:
        return self.layout.numbering(tuple(map(len, self.levels)))

    @property
    def is_by_cell(self) -> bool:
        """Whether the frame is one by cell, as `gram.cell_frames` describes it."""
        return bool(self.frame.shape[1] > len(self.layout.variables) + 1)

    @property
    def steps(self) -> Indices:
        return self.numbering.cell_steps if self.is_by_cell else self.numbering.steps

    def known(self, refuse_unseen: bool = True) -> Fitted:
        return Fitted(self.layout, self.levels, self.stored_as, refuse_unseen)

    @property
    def has_thin_cells(self) -> bool:
        """Whether a variable spreads so little in some cell that the shared frame rounds it."""
        if not len(self.numbering.by_cell):
            return False
        own, ones, variables, degrees = self.numbering.by_cell.T
        weights, sums, squares = self.moments[0, [ones, own, own], [ones, ones, own]]
        spread = squares * weights - sums * sums
        thin = (spread <= 1e-12 ** (1 / degrees) * squares * weights) | (squares < 1e-60 * weights)
        if not thin.any():
            return False
        # Small whole numbers differ by enough, or not at all.
        whole = (self.frame[ROUNDING, variables] == 0) & (TIME not in self.layout.kinds)
        small = whole & (self.frame[EXPONENT, variables] * degrees <= 20)
        return bool((thin & ~small & (weights > 0)).any())

    @property
    def isolates_a_row(self) -> bool:
        """Whether a cell has one row, or an unweighted variable differs from 0 or 1 in just one."""
        if self.layout.factors and (self.cell_rows is None or (self.cell_rows == 1).any()):
            return True
        if any(each.isolates_a_row for each in self.column_means):
            return True
        variables = np.arange(1, self.layout.first_response)
        count, sums = self.moments[0, 0, 0], self.moments[0, 0, variables]
        weight_unit = self.weight_unit
        with np.errstate(all="ignore"):
            units = np.exp2(self.frame[EXPONENT, variables])
            spread = self.moments[0, variables, variables] - sums * sums / count
            means = sums / count + (self.frame[ORIGIN, variables] - [[0.0], [1.0]]) / units
            # If all the n values but one are 0, their squares about the mean m are n (n - 1) m².
            lone = count * (count * weight_unit - 1) * means * means
            return bool(((spread > 0) & (np.abs(spread - lone) < 1e-9 * spread)).any())

    def to_json(self) -> Document:
        lower = np.tri(self.moments.shape[1], dtype=bool)
        fields = {name: getattr(self, name) for name in self._fields[1:]}
        fields |= {"formula": self.layout.formula, "kinds": self.layout.kinds}
        return {
            name: encoded(v) for name, v in (fields | {"moments": self.moments[:, lower]}).items()
        }

    @classmethod
    def from_json(cls, saved: Document) -> Sums:
        """Kernels will index by all of this, so every shape is checked."""
        kinds, triangle = (
            decoded(tuple[str, ...], saved["kinds"]),
            decoded(Floats, saved["moments"]),
        )
        levels, declared = (decoded(Levels, saved[key]) for key in ("levels", "declared"))
        limit = max(
            MAX_COLUMNS, size := math.isqrt(2 * triangle.shape[1]), 2 * sum(map(len, levels))
        )
        require(set(kinds) <= {NUMBER, TIME, CATEGORY}, "a variable is of an unknown kind")
        layout = layout_of(decoded(Formula, saved["formula"]), kinds, limit)
        require(len(levels) == len(declared) == len(layout.factors), "wrong levels")
        require(all(0 < len(names) == len(set(names)) for names in levels), "wrong levels")
        moments, lower = np.empty((2, size, size)), np.tri(size, dtype=bool)
        moments[:, lower] = moments.transpose(0, 2, 1)[:, lower] = triangle
        frame, traits = decoded(Floats, saved["frame"]), decoded(Traits, saved["stored_as"])
        rows = None if saved["cell_rows"] is None else decoded(Floats, saved["cell_rows"])
        means = decoded(ColumnMeans, saved.get("column_means", []))
        sums = cls(layout, levels, declared, frame, moments, traits, rows, means)
        functions = sums.numbering.size
        widths = {len(layout.variables) + 1} | (
            {functions} if len(sums.numbering.by_cell) else set()
        )
        require(size in (0, functions) and frame.shape in [(4, w) for w in widths], "wrong shapes")
        require(rows is None or rows.shape == (functions,), "wrong shapes")
        in_range = np.abs(frame[EXPONENT]).max() <= 1023 and frame[ROUNDING].min() >= 0
        require(in_range and np.isfinite(frame).all(), "an impossible frame")
        require(
            not size or (moments[0, 0, 0] > 0 and abs(moments).max() < 1e200), "impossible sums"
        )
        return sums

    @property
    def weight_unit(self) -> float:
        """A weight is this times its scaled value."""
        return float(4.0 ** self.frame[EXPONENT, 0])

    def scaled_weights(self, weights: Floats) -> Floats:
        return np.ldexp(weights, -2 * int(self.frame[EXPONENT, 0]))

    @property
    def response_exponent(self) -> int:
        """The response is 2 to this power times its scaled value."""
        return int(self.frame[EXPONENT, self.layout.first_response])

    @property
    def response_origin(self) -> float:
        return float(self.frame[:EXPONENT, self.layout.first_response].sum())

    def outline(self) -> Sums:
        """The layout, levels and frame alone."""
        return self._replace(moments=np.zeros((2, 0, 0)), cell_rows=None, column_means=())

    def moved_into(self, target: Sums) -> Floats:
        """These moments in terms of other sums' functions and frame, but with their own weights."""
        frame = target.frame.copy()
        frame[EXPONENT, 0] = self.frame[EXPONENT, 0]
        self.add_to(moved := target._replace(frame=frame, cell_rows=None).emptied())
        return moved.moments

    def map_into(self, target: Sums) -> Floats:
        """The functions of other sums as rows that combine these. Both frames must be shared ones.

        A function of a level that these sums lack is zero.
        """
        layout, size = target.layout, target.numbering.size
        own = [self.levels[self.layout.factor_numbers[text]] for text in layout.factor_numbers]
        common = tuple(
            tuple(set(a).intersection(b)) for a, b in zip(own, target.levels, strict=True)
        )
        old, new = self.frame[:, layout.variable_places(self.layout)].copy(), target.frame.copy()
        old[EXPONENT, 0] = new[EXPONENT, 0] = 0
        # A change of frame T turns the matrix [[I, I], [I, I]] into [[T T', T], [T', I]].
        blocks, moved = np.zeros((2, 2, 2 * size, 2 * size))
        blocks[0] = np.tile(np.eye(size), (2, 2))
        add_reframed(moved, new, np.arange(2 * size), blocks, old, target.steps)
        change = np.zeros((2, size, self.numbering.size))
        columns = size + layout.places(common, layout, target.levels)
        change[:, :, layout.places(common, self.layout, self.levels)] = moved[:, :size, columns]
        return change

    def tidied(self) -> Sums:
        """With the levels that occur, and no others, in their order."""
        layout = self.layout
        if not layout.factors:
            return self
        counts = tuple(map(len, self.levels))
        firsts, weights = self.numbering.firsts, self.moments[0, 0]
        used = [np.zeros(count, bool) for count in counts]
        for group in layout.groups:
            shape = [counts[factor] for factor in group]
            cells = weights[firsts[group, ()] :][: np.prod(shape)].reshape(shape, order="F")
            for factor, seen in zip(group, np.nonzero(cells), strict=True):
                used[factor][seen] = True
        levels = tuple(
            in_order((name for name, seen in zip(names, marks, strict=True) if seen), declared)
            for names, marks, declared in zip(self.levels, used, self.declared, strict=True)
        )
        return self if levels == self.levels else self.selected(layout, levels, self.declared)

    def selected(self, layout: Layout, levels: Levels, declared: Levels) -> Sums:
        """The part that a layout with fewer functions or levels needs."""
        places = layout.places(levels, self.layout, self.levels)
        wide = self.is_by_cell and len(layout.numbering(tuple(map(len, levels))).by_cell)
        frame = self.frame[:, places if wide else places[: len(layout.variables) + 1]].copy()
        rows = self.cell_rows[places] if self.cell_rows is not None and layout.factors else None
        texts = {*layout.kind_of, *(key.text for key in layout.formula.keys)}
        traits = tuple(trait for trait in self.stored_as if trait[0] in texts)
        means = tuple(each for each in self.column_means if each.name in layout.numeric_variables)
        moments = square(self.moments, places)
        return Sums(layout, levels, declared, frame, moments, traits, rows, means)

    def frame_for(self, other: Sums, wide: bool = False) -> Floats:
        """This frame for the functions of other sums of the model, which have all these levels."""
        frame = self.frame[:, other.layout.variable_places(self.layout)].copy()
        if wide or self.is_by_cell:
            frame = by_cell(frame, other.numbering)
            frame[:, self._places_in(other)] = by_cell(self.frame, self.numbering)
        return frame

    def _places_in(self, other: Sums) -> Indices:
        return self.layout.places(self.levels, other.layout, other.levels)

    def reduced_to(self, formula: Formula) -> Sums:
        old = self.layout
        kinds = tuple(old.kind_of[node.text] for node in formula.inputs)
        layout = layout_of(formula, kinds, old.max_columns)
        factors = [old.factor_numbers[text] for text in layout.factor_numbers]
        levels, declared = (
            tuple(each[f] for f in factors) for each in (self.levels, self.declared)
        )
        return self.selected(layout, levels, declared)

    def add_to(self, total: Sums) -> None:
        """Add these moments, in place, to sums of the same model that have all these levels."""
        places, own, steps = self._places_in(total), self.frame, self.steps
        if self.is_by_cell or total.is_by_cell:
            own, steps = by_cell(own, self.numbering), self.numbering.cell_steps
            frame = by_cell(total.frame, total.numbering)[:, places]
        else:
            frame = total.frame[:, places[: own.shape[1]]]
        add_reframed(total.moments, np.ascontiguousarray(frame), places, self.moments, own, steps)
        if total.cell_rows is not None and self.cell_rows is not None:
            total.cell_rows[places] += self.cell_rows

    def discounted(self, factor: float) -> Sums:
        means = tuple(each._replace(rows=each.rows * factor) for each in self.column_means)
        moments = product(widened(np.array([[factor]])), self.moments.reshape(2, 1, -1))
        return self._replace(moments=moments.reshape(self.moments.shape), column_means=means)

    def emptied(self) -> Sums:
        size = self.numbering.size
        rows = None if self.cell_rows is None else np.zeros(size)
        return self._replace(moments=np.zeros((2, size, size)), cell_rows=rows)

    def merged(self, other: Sums) -> Sums:
        """Both parts moved to their pooled mean and added: Chan's update, for any functions."""
        layout, theirs = self.layout, other.layout
        count = len(layout.variables) + 1
        head, frame = other.moments, other.frame[:, :count].copy()
        require_alike(layout, self.stored_as, theirs, other.stored_as)
        if theirs is not layout:
            order = layout.variable_places(theirs)
            head, frame = square(head, np.array(order)), frame[:, order].copy()
        numbers = [theirs.factor_numbers[text] for text in layout.factor_numbers]
        declared = tuple(
            joined_order(self.declared[i], other.declared[j]) for i, j in enumerate(numbers)
        )
        levels = tuple(
            in_order(self.levels[i] + other.levels[j], declared[i]) for i, j in enumerate(numbers)
        )
        pooled = pooled_frame(self.moments, self.frame[:, :count].copy(), head, frame)
        traits = tuple((dict(other.stored_as) | dict(self.stored_as)).items())
        rows = None if other.cell_rows is None else self.cell_rows
        means = joined_means(self.column_means, other.column_means)
        total = Sums(layout, levels, declared, pooled, self.moments, traits, rows, means).emptied()
        if not (self.is_by_cell or other.is_by_cell):
            self.add_to(total)
            other.add_to(total)
            if not total.has_thin_cells:
                return total
        total = total._replace(frame=_pooled_by_cell(total, self, other)).emptied()
        self.add_to(total)
        other.add_to(total)
        return total

    def power_sums(self, variable: int, degree: int) -> tuple[list[Fraction], Fraction, Fraction]:
        """The sums of a variable's powers up to 2 * degree, with its origin and unit."""
        weight_unit = origin_and_unit(self.frame, 0)[1] ** 2
        sums = []
        for power in range(2 * degree + 1):
            i, j = (self.layout.monomials[(variable,) * p] for p in (power // 2, (power + 1) // 2))
            high, low = self.moments[:, i, j].tolist()
            sums.append((Fraction(high) + Fraction(low)) * weight_unit)
        return sums, *origin_and_unit(self.frame, variable)


def _pooled_by_cell(total: Sums, first: Sums, second: Sums) -> Floats:
    """Each cell keeps the origin of its heavier part, with an exponent wide enough for both."""
    own, ones = total.numbering.by_cell.T[:2]
    frames, weights, exponents = [], [], []
    for part in (first, second):
        squares = np.zeros(total.numbering.size)
        squares[part._places_in(total)] = part.moments[0].diagonal()
        frames.append(part.frame_for(total, wide=True)[:, own])
        shift = 2 * int(part.frame[EXPONENT, 0] - total.frame[EXPONENT, 0])
        weights.append(np.ldexp(squares[ones], shift))
        exponents.append(np.where(squares[own] > 0, frames[-1][EXPONENT], -np.inf))
    halves = (frames[0] - frames[1])[ORIGIN_LOW] / 2 + (frames[0] / 2 - frames[1] / 2)[ORIGIN]
    apart = (halves != 0) & (weights[0] > 0) & (weights[1] > 0)
    exponent = np.max([*exponents, np.where(apart, np.frexp(halves)[1], -np.inf)], axis=0)
    frame = by_cell(total.frame, total.numbering)
    frame[:EXPONENT, own] = np.where(weights[0] >= weights[1], *frames)[:EXPONENT]
    frame[EXPONENT, own] = np.where(exponent > -np.inf, exponent, frame[EXPONENT, own])
    return frame
