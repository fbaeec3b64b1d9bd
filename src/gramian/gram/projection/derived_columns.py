"""Absorb a fit's effects from columns that a further pass derives, such as powers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramian.execution.rows import Rows
from gramian.formula.algebra import resolve
from gramian.formula.nodes import column
from gramian.formula.parts import parts_of
from gramian.gram.projection.whitening import Slab, Whitening
from gramian.gram.summation.one_pass import summarize_rows
from gramian.io.chunk import Chunk, Numbers, Partition, Request
from gramian.io.shards import each_changed
from gramian.io.skipped import NOTHING
from gramian.linalg.matrices import Floats, congruent, rescaled
from gramian.options import WeightKind
from gramian.rows.encoder import Encoder
from gramian.threads import Threads

_WEIGHTS = "(derived weights)"
_Derive = Callable[[Slab], Floats]


def _chunk(whitening: Whitening, derive: _Derive, names: list[str], partition: Partition) -> Chunk:
    """A row that the fit did not use gets the weight zero."""
    chunk = partition()
    values, weights = np.zeros((len(names), chunk.rows)), np.zeros(chunk.rows)
    for slab in whitening.slabs(chunk):
        values[:, slab.rows] = derive(slab)
        weights[slab.rows] = 1.0 if slab.weights is None else slab.weights / whitening.unit
    derived = dict(zip([*names, _WEIGHTS], map(Numbers, [*values, weights]), strict=True))
    return replace(chunk, columns={**chunk.columns, **derived}, skipped=NOTHING)


class _Derived(NamedTuple):
    """A source of the rows' own columns and the derived ones."""

    rows: Rows
    change: Callable[[Partition], Chunk]
    names: tuple[str, ...] = ()
    repeatable: bool = True
    paths: tuple[str, ...] = ()

    def partitions(self, request: Request) -> Iterator[Partition]:
        return each_changed(self.rows.partitions(), self.change)


def products_within(rows: Rows, whitening: Whitening, derive: _Derive, count: int) -> Floats:
    """The weighted cross-products of `count` columns, within the effects, in the fit's units."""
    names = [f"(derived {number})" for number in range(count)]
    *terms, last = (column(name).text for name in names)
    parts = parts_of(rows.encoder.formula.text)._replace(endogenous=None, instruments=None)
    formula = resolve(
        parts.written(
            last, " + ".join(terms) + " - 1" * (not rows.encoder.formula.absorbs_constant)
        )
    )
    kind: WeightKind = "frequency" if whitening.counted else "precision"
    source = _Derived(rows, partial(_chunk, whitening, derive, names))
    derived = Rows(Encoder(formula, _WEIGHTS, kind), source, rows.executor)
    gram = summarize_rows(derived, exact=True).absorbed(Threads(rows.executor.count))
    exponents = gram.design.exponents.astype(np.int64) + gram.weight_exponent
    products = congruent(gram.design.forward, gram.working)
    # A column that the effects explain, as they do the square of a sign, leaves only rounding.
    spent = np.flatnonzero(products[0].diagonal() < 1e-24 * gram.filled.moments[0, 0, 0])
    products[:, spent] = products[:, :, spent] = 0.0
    return rescaled(products, np.add.outer(exponents, exponents)) * whitening.unit
