"""Opening rows in a fitted model's terms: new ones to predict or score, or its own again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from gramian.errors import GramianError, listed
from gramian.estimators.inputs import (
    condition_of,
    named,
    needed_to_open,
    require_aligned,
    timeline_of,
    weights_in,
)
from gramian.execution.computing import with_computed
from gramian.execution.open_data import (
    executor_of,
    is_in_memory,
    is_table,
    is_true,
    open_beside,
    open_matrix,
    open_table,
)
from gramian.execution.rows import Rows
from gramian.formula.algebra import Formula
from gramian.formula.layout import MAX_COLUMNS
from gramian.formula.nodes import columns_of
from gramian.formula.syntax import has_shifts, sources_of
from gramian.formula.terms import inputs_of
from gramian.gram.counts import Recipe
from gramian.gram.gram import Gram
from gramian.gram.projection.whitening import Rereader
from gramian.io.chunk import Computed, Source, StandIn
from gramian.io.foreign import is_row
from gramian.io.memory.arrays import WEIGHTS, as_vector, predictor_names
from gramian.io.memory.sparse import as_matrix, is_sparse
from gramian.io.memory.tables import as_table
from gramian.io.names import folded
from gramian.options import Data, Options
from gramian.rows.encoder import Encoder, Fitted
from gramian.rows.lags import Timeline


def has_first_column(gram: Gram, new: Data) -> bool:
    """Whether new rows have the column that has served a Gram as its intercept."""
    if (given := gram.with_ones) is None:
        return False
    if not is_table(new):
        return len(shape := as_matrix(new).shape) == 2 and shape[1] == len(given.dot)
    table = as_table(new)
    return table is None or given.dot[0] in table.names


def starts_with_ones(matrix: Any, options: Options) -> bool:
    first = matrix[:, :1]
    return is_true(((first.toarray() if is_sparse(first) else first) == 1).all(), options)


def _matrix_for(formula: Formula, new: Data, options: Options) -> Any:
    """A bare array's columns stand for x1, x2, ..., perhaps after a column of ones."""
    wanted = formula.dot if formula.dot == predictor_names(len(formula.dot)) else ()
    if not set(formula.predictor_columns) <= set(wanted):
        raise GramianError(
            "This model matches columns by name, so it needs a table or a dict, not an array. "
            f"It uses: {listed(formula.predictor_columns)}."
        )
    matrix, count = as_matrix(new), len(wanted)
    if matrix.ndim == 1:
        matrix = matrix[:, None] if count <= 1 else matrix[None]
    if matrix.shape[1] == count + 1 and formula.intercept and starts_with_ones(matrix, options):
        return matrix[:, 1:]
    if matrix.shape[1] != count:
        raise GramianError(
            f"The model has {count} predictors, but X has shape {tuple(matrix.shape)}."
        )
    return matrix


def _reading_as(recipe: Recipe, options: Options) -> Options:
    if recipe.date_format and options.date_format is None:
        options = replace(options, date_format=recipe.date_format)
    return replace(options, na=recipe.na) if recipe.na and options.na is None else options


def new_rows(
    gram: Gram,
    known: Fitted | None,
    new: Data,
    options: Options,
    response: Data = None,
    with_response: bool = False,
    keep: Sequence[str] = (),
) -> Rows:
    """Open rows that a fitted model is applied to. `response` is y, if it is given apart."""
    formula, recipe, beside = gram.formula, gram.recipe, dict[str, Data]()
    if formula.instruments and known:  # predictions need no instruments
        formula = known.layout.formula
    options = _reading_as(recipe, options)
    weights = named(options.weights, WEIGHTS, beside)
    if response is not None:
        if formula.responses[0].kind != "name":
            raise GramianError(f"Give the columns of {formula.responses[0].text} in the table.")
        beside[formula.responses[0].value] = as_vector(response, "y")
    encoder = Encoder(
        formula,
        weights,
        None if weights is None else options.weight_kind or "precision",
        options.missing == "error",
        condition_of(options, beside),
        known.layout.max_columns if known else MAX_COLUMNS,
        with_response,
        known,
        options.date_format,
        options.sentinels,
        recipe.in_utc,
    )
    names = (*replace(encoder, weights=None).request().columns, *needed_to_open(weights), *keep)
    if has_shifts(names):
        given = timeline_of(options)
        timeline = recipe.timeline if given == Timeline() and recipe.timeline else given
        encoder, names = replace(encoder, timeline=timeline), (*names, *timeline.columns)
    wanted = [name for name in sources_of(names) if name not in beside]
    require_aligned(new, beside)
    opened: Source
    if is_table(new) or (is_row(new) and set(wanted) <= set(cast(Any, new).index)):
        opened = open_table(new, tuple(dict.fromkeys(wanted)), options)
        encoder = replace(encoder, weights=weights_in(weights, opened))
        if gram.with_ones and (ones := gram.with_ones.dot[0]) not in formula.dot:
            encoder = replace(encoder, ones=ones if ones in opened.names else None)
        opened = open_beside(opened, new, beside)
    else:
        opened = open_matrix(_matrix_for(formula, new, options), beside, options)
        if absent := set(wanted) - set(opened.names):
            raise GramianError(f"A bare array X has no {listed(sorted(absent))}; give that too.")
    return with_computed(Rows(encoder, opened, executor_of(options, new), is_in_memory(new)), keep)


def unpaired(source: Data, y: Data) -> tuple[Data, Data]:
    is_pair = isinstance(source, tuple) and len(source) == 2 and not is_table(source[1])
    return cast("tuple[Data, Data]", source) if y is None and is_pair else (source, y)


def own_rows(
    gram: Gram, source: Data, y: Data, options: Options, wanted: Sequence[str] = ()
) -> Rows:
    """Open a source, or arrays X and y, as they were opened for this Gram."""
    if source is None or isinstance(source, Gram):
        raise GramianError(
            "This needs the rows, which a fit or a Gram does not hold. Give its source."
        )
    source, y = unpaired(source, y)
    if y is None and not is_table(source):
        raise GramianError("Give the response too: pass X and y, or the pair (X, y).")
    recipe = gram.recipe
    weights = recipe.weights if options.weights is None else options.weights
    if weights is not None and recipe.weight_kind is None:
        raise GramianError("The fit has no weights, so its rows take none.")
    if options.where is not None and not isinstance(recipe.where, StandIn):
        raise GramianError("The fit remembers its condition, if it had one, so give no where=.")
    where = recipe.where if options.where is None else options.where
    if isinstance(weights, StandIn):
        raise GramianError(
            "The fit's weights were an array, which it does not keep. Pass weights=."
        )
    if isinstance(where, StandIn):
        raise GramianError(
            "The fit's rows were chosen by a mask, which it does not keep. Pass where=."
        )
    options = replace(options, weights=weights, weight_kind=recipe.weight_kind, where=where)
    others = [
        name for name in (*wanted, *dict(gram.counts.dropped_by)) if not isinstance(name, StandIn)
    ]
    return new_rows(gram, gram.fitted(), source, options, y, True, others)


def _columns_in(source: Data, options: Options) -> set[str] | None:
    """Folded names. None if they cannot be seen without using the source up."""
    parts = source if isinstance(source, list | tuple) else [source]
    if any(isinstance(part, Iterator) or (isinstance(part, str) and part == "-") for part in parts):
        return None
    return set(map(folded, open_table(source, (), options).names))


def rows_like_own(
    gram: Gram, known: Fitted, source: Data, y: Data, options: Options, wanted: Sequence[str] = ()
) -> Rows:
    """Any source, taken as the fit took its rows as far as it has the columns for that."""
    if source is None or isinstance(source, Gram):
        raise GramianError("This needs rows, which a fit or a Gram does not hold. Give a source.")
    (source, y), recipe, formula = unpaired(source, y), gram.recipe, gram.formula
    names = _columns_in(source, _reading_as(recipe, options)) if is_table(source) else set()

    def has(columns: Iterable[str]) -> bool:
        return names is None or all(folded(name) in names for name in sources_of(columns))

    is_new, where = y is None and not has(columns_of(formula.responses)), recipe.where
    if options.where is None and not is_new and where and not isinstance(where, StandIn):
        options = replace(options, where=where if has([Computed(where)]) else None)
    weights, kind = options.weights, recipe.weight_kind
    if (
        weights is None
        and not is_new
        and recipe.weights
        and not isinstance(recipe.weights, StandIn)
    ):
        weights = recipe.weights if has([recipe.weights]) else None
    required = [name for name, _ in gram.counts.dropped_by if not isinstance(name, StandIn)]
    required += columns_of(node for term in formula.instruments for node in inputs_of(term))
    required = [] if is_new else [name for name in required if has([name])]
    options = replace(options, weights=weights, weight_kind=kind if weights is not None else None)
    rows = new_rows(gram, known, source, options, y, not is_new, (*required, *wanted))
    conditions = rows.encoder.conditions
    required = [name for name in required if name not in (*conditions, recipe.weights)]
    return rows._replace(encoder=Rereader.of(rows.encoder, required=tuple(required)))
