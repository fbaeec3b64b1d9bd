"""From rows to the matrix of a model's columns, which is sparse if the model has factors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.formula.algebra import Formula
from gramian.formula.factors import weights_of
from gramian.formula.layout import Layout, Levels, layout_of
from gramian.formula.model_matrix import Choice, choices_by_term, column_names_of
from gramian.formula.terms import Atom, Powers
from gramian.io.codec import require
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Fitted, Traits
from gramian.rows.keys import Codes
from gramian.threads import memory_limit

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NO_LIMIT = 2**31 - 1


class Constants(NamedTuple):
    """What `center`, `scale` or `poly` learned: polynomials in (x - origin) / unit."""

    origin: float
    unit: float
    polynomials: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, atom: Atom, x: Floats, counts: Floats | None) -> Constants:
        origin = float(np.average(x, weights=counts))
        u = (x - origin) / (unit := float(np.abs(x - origin).max()) or 1.0)
        frame, weights = (Fraction(origin), Fraction(unit)), 1.0 if counts is None else counts

        def sums(degree: int) -> tuple[list[Fraction], Fraction, Fraction]:
            return [Fraction((u**k * weights).sum()) for k in range(2 * degree + 1)], *frame

        return cls(
            origin, unit, tuple(tuple(map(float, p)) for p in atom.polynomials(*frame, sums))
        )


def _crossed(first: csr_array, second: csr_array) -> csr_array:
    """Each row's products, the first matrix's columns varying fastest."""
    each = first[np.repeat(np.arange(first.shape[0]), np.diff(second.indptr))]
    lengths, shape = np.diff(each.indptr), (first.shape[0], first.shape[1] * second.shape[1])
    places = each.indices + first.shape[1] * second.indices.astype(np.int64).repeat(lengths)
    values = each.data * second.data.repeat(lengths)
    return type(first)((values, places, each.indptr[second.indptr]), shape)


@dataclass(frozen=True, eq=False)
class Terms:
    """A formula's columns, as R's `model.matrix` has them, but for the intercept."""

    formula: Formula
    kinds: tuple[str, ...]
    levels: Levels
    stored_as: Traits
    constants: dict[str, Constants] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """A model file may be damaged."""
        require(len(self.levels) == len(self.layout.factors) and all(self.levels), "wrong levels")

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.formula, self.kinds, NO_LIMIT)

    def known(self, refuse_unseen: bool) -> Fitted:
        return Fitted(self.layout, self.levels, self.stored_as, refuse_unseen)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return column_names_of(self.layout, self.levels)[self.formula.intercept :]

    @cached_property
    def slots(self) -> list[list[Any]]:
        """For each slot of each term: its numeric columns, or its factor's number and coding."""
        found = (slots for _, slots in choices_by_term(self.layout, self.levels))
        return [[s if s[0].factor is None else self._coding(s) for s in slots] for slots in found]

    def _coding(self, slot: Sequence[Choice]) -> tuple[int, csr_array]:
        from scipy.sparse import csr_array

        factor = slot[0].factor or 0
        count = len(self.levels[factor])
        entries = [
            (float(weight), level, number)
            for number, each in enumerate(slot)
            for level, weight in (
                {each.code: 1} if each.code >= 0 else weights_of(each.code, count)
            ).items()
        ]
        values, *places = zip(*entries, strict=True)
        return factor, csr_array((values, places), (count, len(slot)))

    def _column(self, choice: Choice, numbers: Mapping[str, Floats]) -> Floats:
        atom, x = choice.atom, numbers[choice.atom.input.text]
        if atom.learns:
            origin, unit, polynomials = self.constants[atom.label]
            return np.asarray(np.polyval(polynomials[choice.code][::-1], (x - origin) / unit))
        return x ** (atom.lowest + choice.code) if isinstance(atom, Powers) else x

    def matrix(self, numbers: Mapping[str, Floats], codes: Sequence[Codes]) -> Any:
        """`numbers` has the numeric inputs by their text, and `codes` each factor's."""
        if not codes:
            columns: list[Floats] = []
            for first, *others in self.slots:
                own = [self._column(choice, numbers) for choice in first]
                for slot in others:
                    own = [a * b for b in (self._column(c, numbers) for c in slot) for a in own]
                columns += own
            return np.stack(columns).T
        from scipy import sparse

        def block(slot: Any) -> csr_array:
            if isinstance(slot, tuple):
                return slot[1][codes[slot[0]]]
            return sparse.csr_array(np.stack([self._column(choice, numbers) for choice in slot], 1))

        whole = sparse.hstack([reduce(_crossed, map(block, slots)) for slots in self.slots], "csr")
        whole.sum_duplicates()
        return whole

    def require_room(self, rows: int) -> None:
        """Before any column is made."""
        sizes = [
            [s[1].shape[1] if isinstance(s, tuple) else len(s) for s in own] for own in self.slots
        ]
        full = [
            [-(-s[1].nnz // s[1].shape[0]) if isinstance(s, tuple) else len(s) for s in own]
            for own in self.slots
        ]
        columns, stored = sum(map(math.prod, sizes)), rows * sum(map(math.prod, full))
        if 300 * columns + 30 * stored > memory_limit():
            raise GramianError(
                f"The model has {columns:,} columns and {stored:,} values in them, which would not "
                "fit in memory. Cross fewer factors."
            )

    def offset(self, numbers: Mapping[str, Floats]) -> Floats | float:
        return sum((numbers[node.text] for node in self.formula.offsets), 0.0)
