"""What a Gram holds once its effects are solved for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from gramian.gram.absorbed.absorption import Absorption
from gramian.gram.absorbed.level_sums import LevelSums
from gramian.gram.basis import Design
from gramian.gram.counts import Counts
from gramian.gram.sums import Sums
from gramian.linalg.matrices import Floats, plus, product, quadratic, times
from gramian.threads import Threads

_UNSAVED = {"saved": False}


@dataclass(frozen=True, eq=False)
class Within:
    moments: Floats
    """The functions' cross-products, less what the effects explain."""
    rounding: Floats
    """For each function, the norm of the rounding in its effects."""
    levels: tuple[int, ...]
    """How many each effect has, without the singletons."""
    rank: int
    exact_rank: bool
    """If not, `rank` is an upper bound."""
    before: Counts
    """With the singletons."""
    variation: dict[str, float] = field(default_factory=dict)
    """Each response's scaled sum of squares about its mean, without the singletons."""
    absorption: Absorption | None = field(default=None, metadata=_UNSAVED)
    """None in a model that was loaded without its links."""
    used: Floats | None = field(default=None, metadata=_UNSAVED)
    """The total cross-products of the absorption's functions, without the singletons."""
    functions: Floats | None = field(default=None, metadata=_UNSAVED)
    """These functions as rows that combine the absorption's; None if they are the same."""

    def in_absorption(self, rows: Floats) -> Floats:
        """Combinations of these functions, as ones of the absorption's."""
        return rows if self.functions is None else product(rows, self.functions)

    def mapped(self, functions: Floats) -> Within:
        """For other functions, given as rows that combine these."""
        moments = quadratic(functions, self.moments)
        rounding = times(np.abs(functions[0]), self.rounding)
        return replace(
            self, moments=moments, rounding=rounding, functions=self.in_absorption(functions)
        )

    def variation_of(self, row: Floats, centred: bool) -> float:
        assert self.used is not None
        row = self.in_absorption(row)
        if centred:
            row = row.copy()
            row[:, 0, 0] = 0.0
            row[0, 0, 0] = -product(row, self.used[:, :, :1])[0, 0, 0] / self.used[0, 0, 0]
        return max(float(quadratic(row, self.used)[0, 0, 0]), 0.0)


def absorb(
    summary: LevelSums, total: Sums, counts: Counts, design: Design, threads: Threads
) -> tuple[Within, Counts]:
    """The within products, and the counts without the singletons."""
    found = Absorption(summary, total, design, threads)
    weights, alive = found.singletons.weights, found.singletons.alive
    levels = tuple(int(np.count_nonzero(own)) for own in alive)
    used = plus(total.moments, -found.singleton_products(total.numbering.size))
    left = counts._replace(
        rows=counts.rows - len(weights),
        weight=counts.weight - float(weights.sum()),
        log_weight=counts.log_weight - float(np.log(weights).sum()),
        read=counts.read - len(weights),
    )
    within, rank = found.within, min(found.rank, left.rows)
    spent = np.flatnonzero(within[0].diagonal() < 0)  # only rounding is left of these
    within[:, spent] = within[:, :, spent] = 0.0
    rounding = found.rounding[: within.shape[1]]
    return Within(within, rounding, levels, rank, found.exact_rank, counts, {}, found, used), left
