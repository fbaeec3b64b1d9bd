"""The two ways to solve a matrix's problem: from its Gram, or else from its rows.

Both answer the same questions. Coefficients come as rows, with any intercept first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.elastic_net import NetPenalty
from gramian.estimators.matrix.columns import Columns, Dense, columns_of
from gramian.estimators.matrix.mackay import (
    Precisions,
    Problem,
    problem_of_rows,
    problem_of_spectrum,
)
from gramian.estimators.matrix.net_solver import FewColumns, Minimum, Shape, net_path
from gramian.estimators.matrix.progress import DeclinedError, Progress, Stop
from gramian.estimators.matrix.ridge_solver import RidgeSolver
from gramian.estimators.matrix.training_data import Matrices
from gramian.estimators.matrix.working_set import WorkingSet, working_set_of
from gramian.formula.layout import MAX_COLUMNS, Indices
from gramian.gram.gram import Gram
from gramian.gram.projection.leave_one_out import LeftOutErrors, leave_one_out
from gramian.gram.solutions.centred import Centred, centred_of
from gramian.gram.solutions.minimum_norm import minimum_norm, singular_values
from gramian.gram.solutions.penalty_rows import with_penalty
from gramian.gram.solutions.solution import solve
from gramian.gram.solutions.spectrum import spectrum_of
from gramian.io.memory.sparse import is_sparse
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats
from gramian.threads import Threads

Returned = TypeVar("Returned")

_RANGE = 1e100
_TALL = 16
"""With this many times more rows than columns, a dense matrix's Gram costs no more than a pass."""


def require_doubles(values: Any, name: str, has_gram: bool, least: float = 2.0**53) -> None:
    """Whole numbers over `least` are rounded. That must be nothing beside each column's range."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or not values.size:
        return
    top, bottom = (e.toarray() if is_sparse(e) else e for e in (values.max(0), values.min(0)))
    size = np.maximum(abs(top * 1.0), abs(bottom * 1.0))
    if not ((size > least) & (top != bottom) & (top * 1.0 - bottom < 1e-7 * size)).any():
        return
    if has_gram:
        raise DeclinedError
    raise GramianError(
        f"{name} has values that agree in their first seven digits, and have more digits than a "
        "double holds. So wide a model is fitted in doubles: subtract a constant from them first."
    )


class ByGram:
    progress = Progress()

    def __init__(self, gram: Gram, threads: Threads) -> None:
        self.summary, self.threads, self.targets = gram, threads, len(gram.formula.responses)

    @cached_property
    def _centred(self) -> list[Centred]:
        return list(map(centred_of, self.summary.by_response()))

    def ridge(self, penalties: Floats) -> tuple[Floats, int | None]:
        """For one penalty, or one for each target; and the slopes' rank. Ties go to the least norm.

        A penalty enters as further rows, so that all targets share one factorisation.
        """
        grams, rows = [self.summary] if len(penalties) == 1 else self.summary.by_response(), []
        for gram, penalty in zip(grams, penalties.tolist(), strict=True):
            solution = solve(with_penalty(gram, penalty), None, False, self.threads)
            rows.append(minimum_norm(solution, self.threads).T)
        return np.concatenate(rows), solution.rank - self.summary.formula.intercept

    def ridge_path(self, penalties: Floats, target: int) -> Floats:
        centred = self._centred[target]
        return centred.coef(spectrum_of(centred, False).slopes(penalties))

    def net(
        self, net: NetPenalty, penalty: float, starts: Floats | None
    ) -> tuple[Floats, list[Progress]]:
        """For each target."""
        rows = [each.coef(net.slopes(each, np.array([[penalty]]))) for each in self._centred]
        return np.concatenate(rows), [self.progress] * self.targets

    def largest_penalty(self, net: NetPenalty) -> float:
        return net.largest(self._centred[0])

    def leave_one_out(self, data: Matrices, penalties: Floats, keep: bool) -> list[LeftOutErrors]:
        pairs = zip(self.summary.by_response(), data.targets.T, strict=True)
        return [
            leave_one_out(data._replace(y=y).rows(), gram, penalties, keep) for gram, y in pairs
        ]

    def evidence(self, iterate: Callable[[Problem], Precisions]) -> tuple[Precisions, Floats]:
        spectrum = spectrum_of(self._centred[0], False, None, self.threads)
        found = iterate(problem_of_spectrum(spectrum))
        return found, spectrum.centred.coef(spectrum.slopes(np.array([found.slopes / found.noise])))

    @property
    def means(self) -> Floats:
        return self._centred[0].means

    @property
    def singular_values(self) -> Floats:
        return singular_values(self._centred[0])


class ByRows:
    """For rows that are their own best summary. Use it within `on_rows`."""

    def __init__(
        self, data: Matrices, stop: Stop, limit: int = MAX_COLUMNS, shares_rows: bool = False
    ) -> None:
        """Rows of weight zero are taken out, unless this `shares_rows` with other folds."""
        self.summary, self.targets, self.stop, self.limit = data, data.targets.shape[1], stop, limit
        self.threads, self.progress = Threads(data.threads), Progress()
        if data.weights is not None and not (data.weights.all() or shares_rows):
            data = data.part(np.flatnonzero(data.weights))
        weights = None if data.weights is None else np.asarray(data.weights, float)
        self.Z: Columns = columns_of(data.array, weights, data.intercept, self.threads)
        with np.errstate(all="ignore"):
            self.y, self.y_means = zip(
                *map(self.Z.response, data.targets.T.astype(float)), strict=True
            )
        self._solvers = dict[bool, RidgeSolver]()

    def require_range(self) -> None:
        """The Gram names the place of a value that is not finite, and takes any that is."""
        require_doubles(self.summary.array, "X", self.stop.has_gram)
        require_doubles(self.summary.targets, "y", self.stop.has_gram)
        with np.errstate(all="ignore"):
            sizes = [self.Z.weight, self.Z.squares.sum(), *(y @ y or 1.0 for y in self.y)]
        if self.stop.has_gram and not all(1 / _RANGE < size < _RANGE for size in sizes):
            raise DeclinedError
        if not all(size < _RANGE**2.5 for size in sizes):
            raise GramianError(
                "X, y and the weights must be finite, and under 1e100 in so wide a model."
            )

    def solver(self, standardize: bool = False) -> RidgeSolver:
        """With `standardize`, for penalties on columns of unit variance."""
        if standardize not in self._solvers:
            self._solvers[standardize] = self.solver_for(
                self.Z.spreads() ** -2 if standardize else None
            )
        return self._solvers[standardize]

    def solver_for(self, variances: Floats | None) -> RidgeSolver:
        return RidgeSolver(self.Z, variances, self.limit, self.stop)

    def ridge(self, penalties: Floats) -> tuple[Floats, int | None]:
        Y, rows = np.stack(self.y, axis=1), []
        for own, penalty in zip(
            np.array_split(Y, len(penalties), 1), penalties.tolist(), strict=True
        ):
            slopes, progress, rank = self.solver().solve(own, penalty)
            self.progress = self.progress.joined(progress)
            rows += list(slopes.T)
        return np.stack(list(map(self.Z.coef, rows, self.y_means))), rank

    def ridge_path(self, penalties: Floats, target: int, standardize: bool = False) -> Floats:
        solver, y = self.solver(standardize), self.y[target]
        if solver.prefers_spectrum(len(penalties)):
            return self.Z.coef(
                solver.spectrum(y, self.Z.rows).slopes(penalties), self.y_means[target]
            )
        found = [solver.solve(y[:, None], penalty) for penalty in penalties.tolist()]
        self.progress = reduce(Progress.joined, (each[1] for each in found), self.progress)
        return self.Z.coef(np.stack([each[0][:, 0] for each in found]), self.y_means[target])

    def shape(self, net: NetPenalty, each: Floats | float = 1.0) -> Shape:
        units = self.Z.spreads() if net.standardize else np.ones(self.Z.size)
        weights = self.Z.weight * each * units
        return Shape(weights * net.l1_ratio, weights * units * (1 - net.l1_ratio), net.positive)

    def minima(
        self,
        shape: Shape,
        penalties: Floats,
        target: int = 0,
        start: Floats | None = None,
        shared: WorkingSet | None = None,
    ) -> Iterator[Minimum]:
        """At falling penalties."""
        for found in net_path(self.Z, self.y[target], shape, penalties, self.stop, start, shared):
            self.progress = self.progress.joined(found.progress)
            yield found

    def net(
        self, net: NetPenalty, penalty: float, starts: Floats | None
    ) -> tuple[Floats, list[Progress]]:
        if self.stop.has_gram and not penalty:
            raise DeclinedError
        shape, rows, progress = self.shape(net), [], []
        if self.stop.has_gram and isinstance(self.Z, Dense) and has_few_columns(self.summary):
            return self._net_of_few(FewColumns(self.Z), shape, penalty), [Progress()] * self.targets
        shared = working_set_of(self.Z, net.positive, self.stop, self.targets)
        for target, mean in enumerate(self.y_means):
            start = None if starts is None else starts[target]
            (found,) = self.minima(shape, np.array([penalty]), target, start, shared)
            rows.append(self.Z.coef(found.slopes, mean))
            progress.append(found.progress)
        return np.stack(rows), progress

    def _net_of_few(self, few: FewColumns, shape: Shape, penalty: float) -> Floats:
        if not few.is_well_conditioned:
            raise DeclinedError
        rows, start = [], np.zeros(self.Z.size)
        for y, mean in zip(self.y, self.y_means, strict=True):
            if (found := few.minima(y, shape, np.array([penalty]), start)) is None:
                raise DeclinedError
            rows.append(self.Z.coef(found[0].slopes, mean))
        return np.stack(rows)

    def largest_penalty(self, net: NetPenalty) -> float:
        shape = self.shape(net._replace(l1_ratio=1.0))
        return net.penalty_against(shape.largest(self.Z.pulls(self.y[0]) * (self.Z.squares > 0)))

    def leave_one_out(self, data: Matrices, penalties: Floats, keep: bool) -> list[LeftOutErrors]:
        """A row of weight zero has its plain error."""
        weights, found = np.ones(len(data.y)) if data.weights is None else data.weights, []
        for target, y in enumerate(self.y):
            errors = np.zeros((len(penalties), len(weights)))
            if not weights.all():
                errors += (
                    data.targets[:, target] - data.predictions(self.ridge_path(penalties, target)).T
                )
            errors[:, weights > 0] = self.solver().leave_one_out(y, penalties)
            found.append(LeftOutErrors(errors**2 @ weights, errors))
        return found

    def evidence(self, iterate: Callable[[Problem], Precisions]) -> tuple[Precisions, Floats]:
        found = iterate(problem_of_rows(self.solver(), self.y[0]))
        return found, self.Z.coef(found.coef[None], self.y_means[0])

    def part(self, rows: Indices, for_net: bool) -> ByRows:
        """On one thread. For the lasso, dense rows are not copied: others get the weight zero."""
        data = self.summary._replace(X=self.summary.array, threads=1)
        if is_sparse(data.X) or not for_net:
            return ByRows(data.part(rows), self.stop, self.limit)
        counts = np.bincount(rows, None, len(data.y)).astype(float)
        weights = counts if data.weights is None else counts * data.weights
        return ByRows(data._replace(weights=weights), self.stop, self.limit, True)

    @property
    def means(self) -> Floats:
        return self.Z.raw_means


Route = ByGram | ByRows


def suits_rows(shape: tuple[int, ...], sparse: bool, least: float, limit: int) -> bool:
    """`least` is the number of columns from which it pays, for a matrix that is wide."""
    rows, columns = shape
    if columns > limit:
        return True
    if rows <= 2 or columns < (least if rows < columns else max(least, 200)):
        return False
    return sparse or rows <= _TALL * columns


def has_few_columns(data: Matrices) -> bool:
    """Whether a small matrix has so many targets that a Gram for each would be most of the work."""
    (rows, columns), targets = data.X.shape, data.targets.shape[1]
    return bool(columns < min(rows, 200) and rows * columns < 50_000 * (targets - 2))


def is_past_grams(rows: int, columns: int) -> bool:
    """Whether many penalties, or folds, are less work from the rows than from their Grams."""
    return columns > rows or columns >= 2000


def on_rows(work: Callable[[], Returned]) -> Returned | None:
    """None if the Gram must do the work after all."""
    import scipy.linalg  # noqa: F401  (its BLAS must be limited too)

    with suppress(DeclinedError), one_thread():
        return work()
    return None
