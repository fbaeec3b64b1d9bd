"""The choice between the Gram and the rows, by the shape of the data."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gramian.errors import GramianError, warning_unless
from gramian.estimators.folds import are_grams, rows_for_folds
from gramian.estimators.inputs import refuse_order, require_responses, rows_of
from gramian.estimators.matrix.progress import DeclinedError
from gramian.estimators.matrix.routes import on_rows, suits_rows
from gramian.estimators.wide.problem import Folding, Problem, matrix_of, of_matrix, of_table
from gramian.execution.executor import Executor
from gramian.execution.open_data import is_table
from gramian.execution.rows import Rows
from gramian.formula.layout import MAX_COLUMNS, TooWideError
from gramian.gram.gram import Gram
from gramian.gram.summation.one_pass import warn_of_dropped
from gramian.io.chunk import same
from gramian.io.foreign import is_a
from gramian.io.memory.sparse import is_sparse
from gramian.io.memory.tables import as_table
from gramian.options import Data, Options

Returned = TypeVar("Returned")

_LEAST_COLUMNS = 256
_WIDEST = (500, 1500)
"""A table's Gram is summed if it has so few functions, between these by the number of rows."""
_MOST_HELD = 10_000_000
"""The values of a file that may be read into memory, though its Gram would be within the limit."""


def _widest(count: int | None, terms: int, limit: int) -> int | None:
    """For this many rows. None where they are too many to hold without need."""
    if count is None:
        return None
    widest = min(max(count // 16, _WIDEST[0]), _WIDEST[1])
    return widest if suits_rows((count, terms), False, 0, limit) else max(widest, 4 * terms)


def _counted(rows: Rows) -> int | None:
    """None for a source that is too long to hold."""
    count, columns = 0, len(rows.encoder.columns)
    for chunk in rows.map(same):
        if (count := count + chunk.rows) * columns > _MOST_HELD:
            return None
    return count


def by_shape(
    data: Data,
    source: Data,
    options: Options,
    from_rows: Callable[[Problem], Returned],
    from_gram: Callable[[Rows | None], Returned],
    folding: Folding | None = None,
    suits: Callable[[int, int], bool] = lambda rows, columns: True,
    detach: bool = False,
) -> Returned:
    """Fit by whichever is less work. `from_gram` is given the rows, if they are open already.

    `suits` may keep to the Gram for some shapes. `detach` asks for rows that the result may keep.
    """
    limit = options.max_columns or MAX_COLUMNS

    def solved(make: Callable[[], Problem]) -> tuple[Returned] | None:
        def work() -> tuple[Returned]:
            problem = make()
            if problem.summarize and not suits(*problem.data.X.shape):
                raise DeclinedError
            result = from_rows(problem)
            warn_of_dropped(problem.outline, problem.lost)
            return (result,)

        return on_rows(work)

    if isinstance(data, Gram) or are_grams(data) or source is None:
        return from_gram(None)
    if not (isinstance(data, str) or is_table(data)):
        found = _solved_matrix(data, source, options, folding, limit, suits, detach, solved)
        return found[0] if found else from_gram(None)
    rows = (
        rows_for_folds(data, source, folding.folds, options)
        if folding
        else rows_of(data, source, options)
    )
    formula = rows.encoder.formula
    if formula.effects or not rows.source.repeatable or type(rows.executor) is not Executor:
        return from_gram(rows)

    def summed(rows: Rows, widest: int | None) -> tuple[Returned] | None:
        if len(formula.terms) > min(widest or limit, limit):
            return None
        with suppress(TooWideError), warning_unless(TooWideError):
            return (from_gram(rows._replace(encoder=replace(rows.encoder, widest=widest))),)
        return None

    if options.exact:
        count = None
    elif rows.in_memory and (table := as_table(source if isinstance(data, str) else data)):
        count = table.rows
    elif found := summed(rows, _WIDEST[0]):  # so narrow that the rows need no counting
        return found[0]
    else:
        count = _counted(rows := rows.for_several_passes())
    if found := summed(rows, _widest(count, len(formula.terms), limit)):
        return found[0]
    require_responses(formula)
    found = solved(partial(of_table, rows, data, options, limit, folding and folding.folds))
    return found[0] if found else from_gram(rows)


def _solved_matrix(
    X: Any,
    y: Data,
    options: Options,
    folding: Folding | None,
    limit: int,
    suits: Callable[[int, int], bool],
    detach: bool,
    solved: Callable[[Callable[[], Problem]], Returned | None],
) -> Returned | None:
    shape: tuple[int, ...] = X.shape if isinstance(X, np.ndarray) or is_sparse(X) else ()
    shape = (len(X), len(X[0])) if _is_nested(X) else shape
    refuse_order(options)
    vectors = options.where, options.weights, folding and folding.folds
    named = any(isinstance(given, str) for given in vectors)
    if named and len(shape) == 2 and shape[1] > limit:
        raise GramianError(
            "So wide a matrix has no named columns: give where, weights and folds as arrays."
        )
    if len(shape) != 2 or named or not suits_rows(shape, is_sparse(X), _LEAST_COLUMNS, limit):
        return None
    if shape[1] <= limit and (options.exact or not suits(*shape) or not _is_plain(y, options)):
        return None
    make = partial(of_matrix, matrix_of(X), y, options, limit, detach)

    def problem() -> Problem:
        first = make(False)
        try:
            _ = first.route
        except GramianError:  # a value is not finite, which takes a search
            return make(True)
        return first

    return solved(problem)


def _is_nested(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and hasattr(X[0], "__len__")


def _is_plain(y: Data, options: Options) -> bool:
    """Anything else is for the Gram's pass to judge."""
    given = (each for each in (y, options.weights, options.where) if each is not None)
    are_arrays = all(
        isinstance(each, np.ndarray | list) or is_a(each, "pandas", "Series") for each in given
    )
    return are_arrays and (options.weights is not None or options.weight_kind is None)
