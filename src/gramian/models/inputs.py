"""The three ways to give data, (formula, source), (X, y) and (gram)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gramian.design import expressions
from gramian.design.encoding import Encoder, Known
from gramian.design.formula import Formula, mentions, resolve
from gramian.design.layout import MAX_COLUMNS, check_columns
from gramian.design.syntax import Node, column, parse
from gramian.errors import GramianError, listed, unknown_name
from gramian.gram.gram import Gram
from gramian.gram.storage import WEIGHT_KINDS
from gramian.gram.summarizing import ONE_THREAD, gram_of_chunk, summarize_rows
from gramian.models.opening import (
    executor_of,
    is_in_memory,
    is_table,
    is_true,
    open_beside,
    open_matrix,
    open_table,
    read_options,
)
from gramian.models.options import check_options, choice, whole
from gramian.passes import Rows
from gramian.sources.arrays import (
    RESPONSE,
    WEIGHTS,
    as_responses,
    as_vector,
    is_bare,
    lone_chunk,
    predictor_names,
)
from gramian.sources.chunk import Source
from gramian.sources.foreign import is_a, is_row
from gramian.sources.sparse import as_matrix, is_sparse
from gramian.sources.tables import as_table

_GRAM_OPTIONS = frozenset({"threads", "exact", "max_columns"})


def _condition(where: Any) -> Node | None:
    if where is None:
        return None
    if not isinstance(where, str):
        raise GramianError("where must be text, such as 'year >= 2020 & region == \"north\"'.")
    expressions.check(tree := parse(where))
    return tree


def require_aligned(table: Any, vectors: Mapping[str, Any]) -> None:
    indexed = [
        (name, item.index)
        for name, item in (("the table", table), *vectors.items())
        if type(item) is not np.ndarray and is_a(item, "pandas", "DataFrame", "Series")
    ]
    for name, index in indexed[1:]:
        if len(index) == len(indexed[0][1]) and not index.equals(indexed[0][1]):
            raise GramianError(
                f"The pandas index of {name} differs from that of {indexed[0][0]}. Align them, or "
                "pass arrays to match the rows by position."
            )


@lru_cache(maxsize=64)
def _all_columns(responses: tuple[str, ...], others: tuple[str, ...], intercept: bool) -> Formula:
    left = ", ".join(column(name).text for name in responses)
    left = left if len(responses) == 1 else f"cbind({left})"
    return resolve(f"{left} ~ .{'' if intercept else ' - 1'}", others)


@lru_cache(maxsize=64)
def _array_encoder(columns: int) -> Encoder:
    return Encoder(_all_columns((RESPONSE,), predictor_names(columns), True), refuse_missing=True)


def _apart_from(responses: dict[str, Any], taken: Sequence[str]) -> dict[str, Any]:
    """The responses under names that no column of X has."""
    apart: dict[str, Any] = {}
    for name, vector in responses.items():
        while name in taken or name in apart:
            name = f"({name})"
        apart[name] = vector
    return apart


def rows_of(
    data: Any, source: Any, options: Mapping[str, Any], reserved: Sequence[str] = ()
) -> Rows:
    """Open (formula, source) or (X, y). `reserved` columns are read for some other purpose."""
    if source is None:
        raise GramianError("Give a formula and a source, arrays X and y, or a Gram.")
    weights, kind = options.get("weights"), options.get("weight_kind")
    if weights is None and kind is not None:
        raise GramianError(f"weight_kind is {kind!r}, but there are no weights.")
    beside = {}
    if weights is not None:
        kind = choice("weight_kind", kind or "precision", WEIGHT_KINDS)
        if not isinstance(weights, str):
            weights, beside[WEIGHTS] = WEIGHTS, as_vector(weights, "weights")
        else:
            reserved = (*reserved, weights)
    where, intercept = _condition(options.get("where")), bool(options.get("intercept", True))
    wanted = (*reserved, *(where.columns() if where else ()))
    limit = whole("max_columns", options.get("max_columns", MAX_COLUMNS))

    opened: Source
    if isinstance(data, str) and ("~" in data or is_table(source)):
        named, not_in_dot = mentions(data)
        opened = open_table(source, tuple(dict.fromkeys((*named, *wanted))), options)
        dot: tuple[str, ...] = ()
        if not_in_dot is not None:
            left_out = {*not_in_dot, *reserved}
            dot = tuple(name for name in opened.names if name not in left_out)
        formula, table = resolve(data if intercept else f"{data} - 1", dot), source
    elif is_table(data):
        opened, table = open_table(data, wanted, options), data
        responses = _apart_from(as_responses(source), opened.names)
        dot = tuple(name for name in opened.names if name not in reserved)
        formula, beside = _all_columns(tuple(responses), dot, intercept), beside | responses
    else:
        matrix = as_matrix(data)
        check_columns(width := matrix.shape[1] if matrix.ndim == 2 else 1, limit, "this X")
        dot = predictor_names(width)
        responses = _apart_from(as_responses(source), dot)
        opened = open_matrix(matrix, beside := beside | responses, options)
        if absent := [name for name in wanted if name not in opened.names]:
            raise unknown_name("column", absent[0], opened.names, "the arrays")
        formula, table = _all_columns(tuple(responses), dot, intercept), data
    require_aligned(table, beside)
    bare = is_bare(opened)
    if beside and not bare:
        opened = open_beside(opened, table, beside)

    missing = options.get("missing") or ("error" if bare else "drop")
    refuse_missing = choice("missing", missing, ("drop", "error")) == "error"
    reading = read_options(options)
    encoder = Encoder(
        formula,
        weights,
        kind,
        refuse_missing,
        where,
        limit,
        date_format=reading.date_format,
        na=reading.missing,
    )
    return Rows(encoder, opened, executor_of(options, table), is_in_memory(table))


def summarized(rows: Rows, data: Any, options: Mapping[str, Any]) -> Gram:
    gram = summarize_rows(rows, bool(options.get("exact")))
    if isinstance(data, str):
        return gram
    return gram.with_ones_as_intercept()


def gram_of(data: Any, source: Any, options: Mapping[str, Any], several: bool = False) -> Gram:
    """The Gram of data given in any of the three ways; with `several` responses, if allowed."""
    plain = options.keys() <= {"weights"} and options.get("weights") is None
    if plain and (chunk := lone_chunk(data, source)):  # opening would take a third of the time
        encoder = _array_encoder(data.shape[1])
        return gram_of_chunk(encoder, False, ONE_THREAD, chunk).with_ones_as_intercept()
    check_options(options)
    if not isinstance(data, Gram):
        gram = summarized(rows_of(data, source, options), data, options)
    elif source is not None:
        raise GramianError("A Gram already holds its rows; give no source with it.")
    elif given := [k for k, v in options.items() if k not in _GRAM_OPTIONS and v is not None]:
        raise GramianError(
            f"{given[0]}= applies to rows, so give it to summarize, not with a Gram."
        )
    else:
        gram = data
    require_responses(gram.formula, several)
    return gram


def require_responses(formula: Formula, several: bool = False) -> None:
    if not formula.responses:
        raise GramianError(f"The formula {formula} has no response left of the ~.")
    if len(formula.responses) > 1 and not several:
        raise GramianError(
            f"This takes one response, but there are {len(formula.responses)}. To read "
            "the rows once, summarize them and pass gram.for_response(0), and so on."
        )


def has_first_column(gram: Gram, new: Any) -> bool:
    """Whether new rows have the column that has served a Gram as its intercept."""
    if (given := gram.with_ones) is None:
        return False
    if not is_table(new):
        return len(shape := as_matrix(new).shape) == 2 and shape[1] == len(given.dot)
    table = as_table(new)
    return table is None or given.dot[0] in table.names


def _starts_with_ones(matrix: Any, options: Mapping[str, Any]) -> bool:
    first = matrix[:, :1]
    return is_true(((first.toarray() if is_sparse(first) else first) == 1).all(), options)


def _matrix_for(formula: Formula, new: Any, options: Mapping[str, Any]) -> Any:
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
    if matrix.shape[1] == count + 1 and formula.intercept and _starts_with_ones(matrix, options):
        return matrix[:, 1:]
    if matrix.shape[1] != count:
        raise GramianError(
            f"The model has {count} predictors, but X has shape {tuple(matrix.shape)}."
        )
    return matrix


def new_rows(
    gram: Gram,
    known: Known | None,
    new: Any,
    options: Mapping[str, Any],
    response: Any = None,
    with_response: bool = False,
    keep: Sequence[str] = (),
) -> Rows:
    """Open rows that a fitted model is applied to. `response` is y, if it is given apart."""
    formula, weights, beside = gram.formula, options.get("weights"), {}
    remembered = {"date_format": gram.recipe.date_format, "na": gram.recipe.na or None}
    options = {**options, **{k: v for k, v in remembered.items() if options.get(k) is None}}
    reading = read_options(options)
    if weights is not None and not isinstance(weights, str):
        weights, beside[WEIGHTS] = WEIGHTS, as_vector(weights, "weights")
    if response is not None:
        if formula.responses[0].kind != "name":
            raise GramianError(f"Give the columns of {formula.responses[0].text} in the table.")
        beside[formula.responses[0].value] = as_vector(response, "y")
    encoder = Encoder(
        formula,
        weights,
        None if weights is None else options.get("weight_kind") or "precision",
        options.get("missing") == "error",
        _condition(options.get("where")),
        known.layout.max_columns if known else MAX_COLUMNS,
        with_response,
        known,
        reading.date_format,
        reading.missing,
    )
    wanted = [name for name in (*encoder.request().columns, *keep) if name not in beside]
    require_aligned(new, beside)
    opened: Source
    if is_table(new) or (is_row(new) and set(wanted) <= set(new.index)):
        opened = open_table(new, tuple(dict.fromkeys(wanted)), options)
        if gram.with_ones and (ones := gram.with_ones.dot[0]) not in formula.dot:
            encoder = replace(encoder, ones=ones if ones in opened.names else None)
        opened = open_beside(opened, new, beside)
    else:
        opened = open_matrix(_matrix_for(formula, new, options), beside, options)
        if absent := set(wanted) - set(opened.names):
            raise GramianError(f"A bare array X has no {listed(sorted(absent))}; give that too.")
    return Rows(encoder, opened, executor_of(options, new), is_in_memory(new))
