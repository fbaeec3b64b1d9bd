"""A further pass over a fit's own rows, as residuals e and whitened rows q = L⁻¹x.

All is in the Gram's scaled units, where the weights w give Σ w q q' = I and Σ w e² = SSE.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.formula.layout import Indices
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import EXACT_FROM_INFLATION, combine, on_functions
from gramian.gram.solutions.solution import PERFECT_FIT, Solution
from gramian.gram.summation.dense_rows import sums_of
from gramian.gram.sums import Sums
from gramian.io.chunk import Chunk, Mask, Request
from gramian.kernels.rowwise import scores
from gramian.kernels.rowwise.addresses import entry
from gramian.kernels.rowwise.frame import EXPONENT
from gramian.linalg.matrices import Floats, product, row_products
from gramian.rows.encoder import Block, Encoder
from gramian.threads import ONE_THREAD

SMALL_ROWS = 4096
LEVERAGE_ONE = scores.LEVERAGE_ONE
"""A row whose leverage is this near to 1 fits itself."""
_SLAB_VALUES = 2**17


@dataclass(frozen=True, slots=True)
class Rereader(Encoder):
    """An encoder that also reads columns which are no part of the formula."""

    required: tuple[str, ...] = ()
    """A row that lacks one of these is dropped, as it was for the model that chose the rows."""
    beside: tuple[str, ...] = ()
    categories: frozenset[str] = frozenset()

    @classmethod
    def of(cls, encoder: Encoder, **changes: Any) -> Rereader:
        return cls(**{f.name: getattr(encoder, f.name) for f in fields(encoder)} | changes)

    @property
    def columns(self) -> tuple[str, ...]:
        own: tuple[str, ...] = super(Rereader, self).columns
        return tuple(dict.fromkeys((*own, *self.required))) if self.required else own

    def request(self, verbatim: tuple[str, ...] = ()) -> Request:
        own = Encoder.request(self, verbatim)
        taken = {*self.formula.columns, self.weights}
        columns = tuple(dict.fromkeys((*own.columns, *self.beside)))
        times = set(self.beside) - self.categories  # a time is a number, though it be a factor too
        categories = (own.categories - times) | (self.categories - taken)
        return replace(own, columns=columns, categories=categories, keys=own.keys - times)


class Slab(NamedTuple):
    """Rows of positive weight, few enough to stay in the cache. Their reader may overwrite them."""

    rows: slice | Indices
    """Where they stand in their chunk: a slice, or positions."""
    values: Floats
    """The residuals, and under them the whitened rows."""
    weights: Floats | None
    further: Floats | None = None
    """What each row's leverage has beyond |q|², at a weight of 1."""
    scored: bool = False
    """Whether the whitened rows are multiplied by their residuals already."""

    @property
    def factors(self) -> Floats:
        """What the whitened rows still lack of their unweighted scores."""
        return np.ones(self.values.shape[1]) if self.scored else np.asarray(self.values[0])

    @property
    def pulls(self) -> Floats:
        """w e: a row's score is this times q."""
        return self.factors if self.weights is None else self.factors * self.weights

    def place(self, chunk: Chunk, row: int) -> str:
        return chunk.place(int(np.arange(chunk.rows)[self.rows][row]))


class RowsSeen(NamedTuple):
    """What a pass met, to compare with what the fit did."""

    rows: int = 0
    sse: float = 0.0

    def plus(self, other: RowsSeen) -> RowsSeen:
        return RowsSeen(self.rows + other.rows, self.sse + other.sse)

    def with_rows(self, residuals: Floats, weights: Floats | None) -> RowsSeen:
        pulls = residuals if weights is None else residuals * weights
        return self.plus(RowsSeen(len(residuals), float(np.einsum("i,i", pulls, residuals))))


def _as_scores(values: Floats, ranks: tuple[int, ...]) -> Floats:
    """The first residual, and then each regression's whitened rows times its own."""
    scores, start = np.empty((1 + sum(ranks), values.shape[1])), 0
    scores[0] = values[0]
    for number, rank in enumerate(ranks):
        own = values[start + number : start + number + 1 + rank]
        np.multiply(own[1:], own[0], out=scores[1 + start : 1 + start + rank])
        start += rank
    return scores


@dataclass(frozen=True, eq=False)
class Whitening:
    """What any worker needs to whiten a chunk."""

    encoder: Encoder
    sums: Sums
    """The fit's, without their moments."""
    combinations: Floats
    rank: int
    exact: bool
    careful: bool
    unit: float
    """A weight of 1, in scaled units."""
    mean_weight: float
    expected: RowsSeen
    tolerance: float
    by_levels: bool = False
    """Whether it pays to whiten a sum and not each row."""
    is_well_conditioned: bool = False
    """Whether a leverage keeps its digits without whitening, which squares the condition number."""
    regressors: Floats | None = None
    """With instruments, q is these rows' projection, and they stand in the residual."""
    instruments: Floats | None = None
    """The whitened instruments, with the controls."""
    fitted_at: int | None = None
    """Which of the combinations is the fitted mean."""
    ranks: tuple[int, ...] = ()
    """Those of several regressions whose combinations stand under one another."""

    @property
    def counted(self) -> bool:
        """Whether a weight is a number of rows."""
        return self.encoder.weight_kind == "frequency"

    def encode(self, chunk: Chunk) -> tuple[Block, Floats | None]:
        """The block and its scaled weights, which are zero for rows that were not used."""
        block = self.encoder.encode(chunk, self.careful)
        if block.layout is None or block.held[0] is None:
            return block, None
        return block, np.multiply(block.held[0], self.unit, dtype=np.float64)

    def project(
        self,
        block: Block,
        written: int,
        out: Floats,
        at: int = 0,
        span: tuple[int, int] | None = None,
    ) -> None:
        """Write the first combinations, and then the sum of the others' squares."""
        combine(block, self.sums.frame, self.combinations, written, self.exact, out, at, span)

    @property
    def exponent(self) -> int:
        return self.sums.response_exponent

    @property
    def origin(self) -> float:
        return self.sums.response_origin

    def _fitted(self) -> Floats:
        """The fitted mean, less the response's origin."""
        mean = -self.combinations[:, :1]
        mean[:, 0, self.sums.layout.first_response] = 0.0
        return mean

    @cached_property
    def with_fitted(self) -> Whitening:
        """With the fitted mean as a first combination."""
        combinations = np.concatenate([self._fitted(), self.combinations], axis=1)
        return replace(self, combinations=combinations, fitted_at=0)

    def with_probes(self, probes: Floats) -> Whitening:
        """With the fitted mean, and then these rows, as last combinations."""
        combinations = np.concatenate([self.combinations, self._fitted(), probes], axis=1)
        return replace(self, combinations=combinations, fitted_at=self.combinations.shape[1])

    def along(self, *rows: Floats) -> Whitening:
        """With these rows after the residual."""
        return replace(self, combinations=np.concatenate([self.combinations[:, :1], *rows], axis=1))

    @cached_property
    def with_regressors(self) -> Whitening:
        assert self.regressors is not None
        return self.along(self.combinations[:, 1:], self.regressors)

    def further_leverage(self, block: Block, rows: slice) -> Floats | None:
        """What absorbed effects add to the rows' leverage, at a weight of 1."""
        return None

    def pulls(self, residuals: Floats, weights: Floats | None) -> Floats:
        """w e. With frequency weights, each of a row's copies has a score of its own."""
        if weights is None:
            return residuals
        return residuals * (np.sqrt(weights) * self.unit**0.5 if self.counted else weights)

    def scores(self, slab: Slab, power: float, out: Floats) -> Mask:
        """Write w e q / (1 - leverage)**power, and mark the rows of leverage 1."""
        own = np.atleast_1d(self.row_weights(slab.weights))
        pulls = self.pulls(slab.factors, slab.weights)
        further = np.zeros(0) if slab.further is None else slab.further
        return np.asarray(scores.fill_scores(slab.values[1:], pulls, own, further, power, out))

    @cached_property
    def _inverse(self) -> Floats:
        return row_products(self.combinations[0, 1:].T, ONE_THREAD)

    def squares_by_levels(self, block: Block, out: Floats) -> None:
        """Write each row's residual and |q|². Of a factor's functions, a row has only one."""
        if not self.is_well_conditioned:
            self.project(block, 1, out)
            return
        self.along().project(block, 1, out)
        layout, numbering = block.functions
        shared = np.zeros((2, len(layout.monomials), numbering.size))
        shared[0] = np.eye(*shared.shape[1:])
        values = np.empty((len(layout.monomials), block.rows))
        combine(block, self.sums.frame, shared, len(values), False, values)
        own: list[tuple[Indices | int, Floats]] = list(enumerate(values))
        own += [(first + block.cells[table], values[j]) for table, j, first in numbering.entries]
        for number, (a, left) in enumerate(own):
            earlier = sum(self._inverse[a, b] * right for b, right in own[:number])
            out[1] += left * (self._inverse[a, a] * left + 2 * earlier)

    @property
    def largest_factor(self) -> slice:
        """The indicators of the cells of the factors that have most."""
        groups, levels = self.sums.layout.groups, self.sums.levels
        counts = {group: math.prod(len(levels[factor]) for factor in group) for group in groups}
        group = max(counts, key=counts.__getitem__)
        return slice(first := self.sums.numbering.firsts[group, ()], first + counts[group])

    def moments(self, block: Block, weights: Floats) -> Floats | None:
        """The products of the block's functions under other weights, in the fit's frame."""
        table, frame = block.table.copy(), self.sums.frame.copy()
        table[0], frame[EXPONENT, 0] = entry(weights, block.rows), 0
        if not (
            weights.any() and (sums := sums_of(block._replace(table=table), True, ONE_THREAD)[0])
        ):
            return None
        sums.add_to(moved := self.sums._replace(frame=frame).emptied())
        return moved.moments

    def slabs(self, chunk: Chunk) -> Iterator[Slab]:
        return self.slabs_of(*self.encode(chunk))

    def slabs_of(self, block: Block, weights: Floats | None) -> Iterator[Slab]:
        if block.layout is None:
            return
        count = self.combinations.shape[1]
        # A width just under a multiple of 512 keeps the rows out of each other's cache sets.
        width = min(max(_SLAB_VALUES // count // 512, 1) * 512 - 8, block.rows)
        values = np.empty((count, width))
        for start in range(0, block.rows, width):
            rows = slice(start, min(start + width, block.rows))
            if rows.stop - start < width:
                values = np.empty((count, rows.stop - start))
            span = (start, rows.stop)
            self.project(block, count, values, 0, span)
            own = _as_scores(values, self.ranks) if self.ranks else values
            slab = Slab(rows, own, None, self.further_leverage(block, rows), bool(self.ranks))
            if weights is None:
                yield slab
            elif (used := weights[rows] > 0).all():
                yield slab._replace(weights=weights[rows])
            elif used.any():
                positions = np.flatnonzero(used) + start
                further = None if slab.further is None else slab.further[used]
                own = own.compress(used, axis=1)
                yield Slab(positions, own, weights[positions], further, slab.scored)

    def row_weights(self, weights: Floats | None) -> Floats | float:
        """The weight of one observation: with frequency weights, of one of a row's copies."""
        return self.unit if weights is None or self.counted else weights

    def precisions(self, weights: Floats | None) -> Floats | float:
        """σ² over each row's variance. Sampling weights say nothing of a row's noise."""
        sampled = self.encoder.weight_kind == "sampling"
        return self.mean_weight if sampled else self.row_weights(weights)

    def leverage(self, slab: Slab) -> Floats:
        whitened = slab.values[1 : 1 + self.rank]
        leverage: Floats = np.einsum("ij,ij->j", whitened, whitened)
        if slab.further is not None:
            leverage += slab.further
        leverage *= self.row_weights(slab.weights)
        return leverage

    def require(self, seen: RowsSeen) -> None:
        """Refuse rows that are not those which were fitted."""
        if seen.rows != self.expected.rows:
            found = f"{seen.rows:,} of them can be used, but the fit had {self.expected.rows:,}"
        elif not abs(seen.sse - self.expected.sse) <= self.tolerance:
            found = "their residuals are not the fit's"
        else:
            return
        raise GramianError(
            f"These are not the rows that were fitted: {found}. The data have changed since, or "
            "this is another source. For other rows, use predict or score."
        )


def whitening_of(solution: Solution, encoder: Encoder, exact: bool) -> Whitening:
    gram, factor = solution.gram, solution.factor
    sums, columns = gram.filled, [solution.response, *np.flatnonzero(factor.kept)]
    scale = float((np.abs(factor.inverse[0, :, solution.response]) * solution.spreads).sum())
    # A residual far under the terms that it is the difference of needs more than doubles.
    cancels = solution.sse * EXACT_FROM_INFLATION < scale**2
    small = gram.counts.rows < SMALL_ROWS and solution.rank < 128
    numeric, rank = len(sums.layout.monomials), solution.rank
    many_levels = rank > 32 + 4 * numeric and gram.counts.rows > (3 if rank > 256 else 100) * rank
    known = sums.known(refuse_unseen=False)
    return Whitening(
        replace(encoder, formula=gram.formula, known=known, refuse_missing=False),
        sums.outline(),
        on_functions(gram, factor.inverse[:, :, columns]),
        solution.rank,
        exact or small or cancels or solution.inflation > EXACT_FROM_INFLATION,
        gram.dropped > 0,
        4.0**-gram.weight_exponent,
        float(sums.moments[0, 0, 0]) / gram.counts.rows,
        RowsSeen(gram.counts.rows, solution.sse),
        1e-9 * solution.sse + (3 * PERFECT_FIT * scale) ** 2 + 1e-28 * solution.squares[-1],
        many_levels and solution.inflation < EXACT_FROM_INFLATION,
        solution.inflation < 1e5 + 10 * rank and not sums.is_by_cell,
    )


def on_rows_of(gram: Gram, functions: Floats, own: Whitening) -> Whitening:
    """The same for a larger Gram's rows. `functions` has the whitening's in terms of that one's."""
    known = gram.fitted(refuse_unseen=False)
    return replace(
        own,
        encoder=replace(own.encoder, formula=gram.formula, known=known),
        sums=gram.filled.outline(),
        combinations=product(own.combinations, functions),
        by_levels=False,
    )


def stacked(parts: Sequence[Whitening]) -> Whitening:
    """Several regressions on the same rows, for one pass over their scores."""
    ranks = tuple(part.rank for part in parts)
    combinations = np.concatenate([part.combinations for part in parts], axis=1)
    exact = any(part.exact for part in parts)
    return replace(parts[0], combinations=combinations, rank=sum(ranks), ranks=ranks, exact=exact)
