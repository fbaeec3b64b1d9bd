"""The numbers inside a Gram: sums of products of a layout's functions, about a frame."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gramian.design.design import origin_and_unit
from gramian.design.formula import Formula
from gramian.design.layout import Indices, Layout, Levels, layout_of
from gramian.design.levels import in_order, joined_order
from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.kernels.frame import pooled_frame
from gramian.kernels.maps import add_reframed


def _square(moments: Floats, places: Indices) -> Floats:
    return np.ascontiguousarray(moments[:, places[:, None], places])


class Sums(NamedTuple):
    layout: Layout
    levels: Levels
    declared: Levels
    """For each factor, the order that the user gave its levels, if any."""
    frame: Floats
    moments: Floats
    """Symmetric, in double-double, divided by 4**(the frame's first exponent)."""

    def tidied(self) -> Sums:
        """With the levels that occur, and no others, in their order."""
        layout = self.layout
        if not layout.factors:
            return self
        counts = tuple(map(len, self.levels))
        firsts, weights = layout.numbering(counts).firsts, self.moments[0, 0]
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
        frame = self.frame[:, layout.variable_places(self.layout)].copy()
        return Sums(layout, levels, declared, frame, _square(self.moments, places))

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
        steps = self.layout.numbering(tuple(map(len, self.levels))).steps
        places = self.layout.places(self.levels, total.layout, total.levels)
        frame = total.frame
        if total.layout is not self.layout:
            frame = frame[:, self.layout.variable_places(total.layout)].copy()
        add_reframed(total.moments, frame, places, self.moments, self.frame, steps)

    def emptied(self) -> Sums:
        size = self.layout.numbering(tuple(map(len, self.levels))).size
        return self._replace(moments=np.zeros((2, size, size)))

    def merged(self, other: Sums) -> Sums:
        """Both parts moved to their pooled mean and added: Chan's update, for any functions."""
        layout, theirs = self.layout, other.layout
        head, frame = other.moments, other.frame
        if theirs is not layout:
            for text, kind in layout.kind_of.items():
                if theirs.kind_of[text] != kind:
                    raise GramianError(
                        f"{text} is a {kind} in one part of the data, and a {theirs.kind_of[text]} "
                        f"in another. Give it one type, or write C({text}) for a category."
                    )
            order = layout.variable_places(theirs)
            head, frame = _square(head, np.array(order)), frame[:, order].copy()
        numbers = [theirs.factor_numbers[text] for text in layout.factor_numbers]
        declared = tuple(
            joined_order(self.declared[i], other.declared[j]) for i, j in enumerate(numbers)
        )
        levels = tuple(
            in_order(self.levels[i] + other.levels[j], declared[i]) for i, j in enumerate(numbers)
        )
        pooled = pooled_frame(self.moments, self.frame, head, frame)
        total = Sums(layout, levels, declared, pooled, self.moments).emptied()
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
