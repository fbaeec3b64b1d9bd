"""Whether one model lies in the span of another whose terms are spelled differently.

Two Grams hold no products of one's columns with the other's. So both formulas are applied to
made-up rows, which shows how the small model's columns come from the large one's; the real Grams
must then bear that out.
"""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError
from gramian.formula.layout import TIME
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import least_squares_predictor, projected, whitener
from gramian.gram.solutions.solution import Solution
from gramian.io.chunk import Chunk, Column, Labels, Numbers
from gramian.io.times import times_from_days
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Encoder
from gramian.rows.expressions import by_value
from gramian.rows.keys import as_labels

_MOST_LEVELS = 36
"""Which levels make up a coarser one is found among all subsets, by halves."""
_MOST_COLUMNS = 2000
_AGREEMENT = 1e-7


def _subset_sums(values: Floats) -> Floats:
    sums = np.zeros(1)
    for value in values:
        sums = np.append(sums, sums + value)
    return sums


def _coarsening(fine: Floats, coarse: Floats) -> NDArray[np.int32] | None:
    """For each fine level, a coarse one, such that their sums add up."""
    keys, codes = fine[0] * math.pi + fine[1], np.full(fine.shape[1], -1, np.int32)
    for level, target in enumerate(coarse[0] * math.pi + coarse[1]):
        free = np.flatnonzero(codes < 0)
        half = len(free) // 2
        left, right = _subset_sums(keys[free[:half]]), _subset_sums(keys[free[half:]])
        order = np.argsort(right)
        nearest = order[np.searchsorted(right, target - left - 1e-14, sorter=order) % len(order)]
        misses = np.abs(left + right[nearest] - target)
        if misses.min() > 1e-14:
            return None
        chosen = int(misses.argmin()) | int(nearest[misses.argmin()]) << half
        codes[free[[bool(chosen >> bit & 1) for bit in range(len(free))]]] = level
    return codes if (codes >= 0).all() else None


def _as_coarser(small: Gram, factor: int, large: Gram, columns: dict[str, Column]) -> Labels | None:
    coarse = small.level_sums(factor)
    for number, node in enumerate(large.layout.factors):
        fine = large.level_sums(number) if node.kind == "name" else None
        if coarse is not None and fine is not None and fine.shape[1] <= _MOST_LEVELS:
            codes = _coarsening(fine, coarse)
            if codes is not None:
                fine_codes = as_labels(columns[node.value]).codes
                return Labels(codes[fine_codes], small.fitted().levels[factor])
    return None


def _made_up_numbers(gram: Gram, variable: int, rng: np.random.Generator, count: int) -> Column:
    mean, spread = gram.mean_and_spread(variable)
    least = max(mean - spread, mean / 2) if mean > 0 else mean - spread  # for logarithms
    values = rng.uniform(least, mean + spread, count)
    if gram.layout.kind_of[gram.layout.variables[variable - 1].text] == TIME:
        return times_from_days(values, None)
    return Numbers(values)


def _made_up_rows(small: Gram, large: Gram, count: int) -> tuple[dict[str, Column], bool]:
    """Columns for both models, and whether a factor was found from sums alone."""
    rng, columns, inferred = np.random.default_rng(0), dict[str, Column](), False
    for spline in (*large.formula.splines, *small.formula.splines):  # every piece must have rows
        if spline.knots and spline.input.kind == "name" and spline.input.value not in columns:
            edges = sorted((*spline.knots.inner, *spline.knots.boundary))
            shares = rng.uniform(0, len(edges) - 1, count)
            columns[spline.input.value] = Numbers(np.interp(shares, range(len(edges)), edges))
    for gram in (large, small):
        layout, levels = gram.fitted()[:2]
        for number, node in enumerate(layout.factors):
            if node.kind == "name" and node.value not in columns:
                coarser = _as_coarser(small, number, large, columns) if gram is small else None
                codes = rng.integers(len(levels[number]), size=count, dtype=np.int32)
                columns[node.value] = coarser or Labels(codes, levels[number])
                inferred |= coarser is not None
        for number, node in enumerate(layout.variables[: layout.first_response - 1], 1):
            if node.kind == "name" and node.value not in columns:
                columns[node.value] = _made_up_numbers(gram, number, rng, count)
    for name in (*large.formula.predictor_columns, *small.formula.predictor_columns):
        columns.setdefault(name, Numbers(rng.uniform(1, 2, count)))
    return columns, inferred


def _whitened(solution: Solution, columns: dict[str, Column], count: int) -> Floats:
    """A row for each whitened column; NaN for rows that the fit does not determine."""
    gram = solution.gram
    numeric = {node.value for node in gram.layout.variables if node.kind == "name"}
    columns = {n: by_value(c) if n in numeric else c for n, c in columns.items()}
    encoder = Encoder(gram.formula, with_response=False, known=gram.fitted(False))
    block = encoder.encode(Chunk(columns, count, "", str), True)
    values = projected(gram, block, whitener(solution))
    if (undetermined := least_squares_predictor(solution).undetermined(block)) is not None:
        values[:, undetermined] = np.nan
    return values


def by_span(small: Solution, large: Solution) -> tuple[Floats, bool] | None:
    """The small model's whitened columns in terms of the large one's, if that can be shown.

    Also whether that rests on matching the sums of two factors' levels.
    """
    if large.size > _MOST_COLUMNS:
        return None
    count = 20 * large.size + 100
    with suppress(GramianError):
        columns, inferred = _made_up_rows(small.gram, large.gram, count)
        ours, theirs = (_whitened(solution, columns, count).T for solution in (small, large))
        usable = np.isfinite(ours.sum(axis=1) + theirs.sum(axis=1))
        ours, theirs = ours[usable], theirs[usable]
        basis, _, rank, _ = np.linalg.lstsq(theirs, ours)
        left_over = np.abs(theirs @ basis - ours).max(initial=0) / np.abs(ours).max(initial=1e-300)
        skew = np.abs(basis.T @ basis - np.eye(small.rank)).max(initial=0)
        if rank == large.rank and max(left_over, skew) < _AGREEMENT:
            return basis.T, inferred
    return None
