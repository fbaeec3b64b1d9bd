"""The pass that gives splines the knots which depend on the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError, quietly
from gramian.execution.rows import Rows
from gramian.formula.algebra import Formula, resolve
from gramian.formula.nodes import shorten
from gramian.formula.splines import BSpline, Knots
from gramian.io.chunk import Chunk, Numbers
from gramian.rows.encoder import Encoder
from gramian.rows.inputs import doubles_of
from gramian.rows.quantiles import EVERYTHING, Bracket, Sketch, neighbours


class _Search(NamedTuple):
    spline: int
    bracket: Bracket


def require_given_knots(formula: Formula, cause: str) -> None:
    for spline in formula.splines:
        if spline.needs_rows:
            raise GramianError(
                f"{shorten(spline.label)} takes its knots from all the rows, but {cause}. Give "
                f"knots= and Boundary.knots=, as in {spline.label[:2]}({shorten(spline.input.text)}"
                ", knots=c(30, 50), Boundary.knots=c(0, 100))."
            )


def _sketches(
    encoder: Encoder, splines: Sequence[BSpline], searches: Sequence[_Search], chunk: Chunk
) -> list[Sketch]:
    usable, counts = encoder.screened(chunk).usable if chunk.rows else np.zeros(0, bool), None
    if usable is not None and not usable.any():
        return [Sketch(search.bracket) for search in searches]
    if encoder.weights is not None and isinstance(w := chunk.columns[encoder.weights], Numbers):
        usable = w.values > 0 if usable is None else usable & (w.values > 0)
        counts = w.values.astype(float) if encoder.weight_kind == "frequency" else None
    found = {}
    for number in {search.spline for search in searches}:
        spline, used = splines[number], usable
        x = doubles_of(spline.input, spline.input, chunk, usable)
        if spline.boundary is not None:
            inside = (x >= spline.boundary[0]) & (x <= spline.boundary[1])
            used = inside if used is None else used & inside
        rows = slice(None) if used is None else used
        found[number] = x[rows], None if counts is None else counts[rows]
    return [Sketch.of(search.bracket, *found[search.spline]) for search in searches]


def _added(first: list[Sketch], second: list[Sketch]) -> list[Sketch]:
    return [a + b for a, b in zip(first, second, strict=True)]


def _searched(
    rows: Rows, splines: Sequence[BSpline], searches: list[_Search]
) -> dict[_Search, Sketch]:
    step = partial(_sketches, rows.encoder, splines, searches)
    start = [Sketch(search.bracket) for search in searches]
    with quietly():
        return dict(
            zip(searches, rows.executor.reduce(step, rows.partitions(), start, _added), strict=True)
        )


def _knots(rows: Rows, splines: Sequence[BSpline]) -> list[Knots] | None:
    """None if no row can be used."""
    sketches = _searched(rows, splines, [_Search(n, EVERYTHING) for n in range(len(splines))])
    places = []
    for spline, sketch in zip(splines, sketches.values(), strict=True):
        if not sketch.count and spline.boundary is None:
            return None
        if not sketch.count:
            raise GramianError(f"No row that is used lies within the boundary of {spline.label}.")
        places.append(neighbours(sketch.count, np.linspace(0, 1, spline.quantiles + 2).tolist()))
    brackets = {
        (number, rank): EVERYTHING
        for number, own in enumerate(places)
        for *ranks, _ in own
        for rank in ranks
    }
    while True:
        for (number, rank), bracket in brackets.items():
            if bracket[0] < bracket[1]:
                brackets[number, rank] = sketches[_Search(number, bracket)].around(rank)
        searches = {_Search(key[0], own): None for key, own in brackets.items() if own[0] < own[1]}
        if not searches:
            break
        sketches = _searched(rows, splines, list(searches))
    found = []
    for number, (spline, own) in enumerate(zip(splines, places, strict=True)):
        pairs = [(brackets[number, a][0], brackets[number, b][0], share) for a, b, share in own]
        values = [a if a == b else (1 - share) * a + share * b for a, b, share in pairs]
        found.append(spline.knots_from(values[0], values[1:-1], values[-1]))
    return found


def with_knots(rows: Rows) -> Rows:
    formula = rows.encoder.formula
    if not (splines := [spline for spline in formula.splines if spline.knots is None]):
        return rows
    if not rows.source.repeatable:
        require_given_knots(formula, "an iterator or a pipe can be read only once")
    if (knots := _knots(rows, splines)) is None:
        return rows  # the next pass tells why
    learned = tuple(sorted(zip((spline.label for spline in splines), knots, strict=True)))
    formula = resolve(formula.text, formula.dot, learned)
    return rows._replace(encoder=replace(rows.encoder, formula=formula))
