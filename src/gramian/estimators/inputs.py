"""The three ways to give data, (formula, source), (X, y) and (gram)."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, cast

import numpy as np

from gramian.errors import GramianError, unknown_name
from gramian.execution.computing import with_computed
from gramian.execution.executor import Executor
from gramian.execution.knots import require_given_knots, with_knots
from gramian.execution.open_data import (
    Vectors,
    executor_of,
    is_in_memory,
    is_table,
    open_beside,
    open_matrix,
    open_table,
)
from gramian.execution.rows import Rows
from gramian.formula.algebra import Formula, mentions, resolve, without_intercept
from gramian.formula.calls import require_row_by_row
from gramian.formula.layout import MAX_COLUMNS, check_columns
from gramian.formula.nodes import Node, column, shorten
from gramian.formula.parts import parts_of
from gramian.formula.syntax import has_shifts, parse, sources_of
from gramian.gram.gram import Gram
from gramian.gram.summation.one_pass import summarize_rows
from gramian.io.chunk import Computed, Source, StandIn
from gramian.io.foreign import is_a
from gramian.io.memory.arrays import (
    RESPONSE,
    WEIGHTS,
    ArraySource,
    as_responses,
    as_vector,
    is_bare,
    predictor_names,
)
from gramian.io.memory.cuts import WIDE
from gramian.io.memory.sparse import as_matrix
from gramian.io.names import folded, locate
from gramian.options import DEFAULTS, Data, Options, column_names
from gramian.rows.encoder import Encoder
from gramian.rows.lags import Timeline
from gramian.rows.periods import checked_step

_GRAM_OPTIONS = frozenset({"threads", "exact", "max_columns"})
MASK = StandIn("(where)")


def require_aligned(table: Data, vectors: Vectors) -> None:
    indexed = [
        (name, cast(Any, item).index)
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


def _apart_from(responses: Vectors, taken: Sequence[str]) -> dict[str, Data]:
    """The responses under names that no column of X has."""
    apart: dict[str, Data] = {}
    for name, vector in responses.items():
        while name in taken or name in apart:
            name = f"({name})"
        apart[name] = vector
    return apart


def condition_of(options: Options, vectors: dict[str, Data]) -> Node | None:
    """A mask is put in `vectors`, and stands as a column."""
    if (given := named(options.where, MASK, vectors)) is None:
        return None
    if isinstance(given, StandIn):
        return Node("name", given, (), given)
    require_row_by_row(tree := parse(given))
    return tree


def _expression(weights: str | None) -> Node | None:
    """What the weights are, unless a column has this very name."""
    if weights is not None and not isinstance(weights, StandIn):
        with suppress(GramianError):
            if (tree := parse(weights)).sources() and (tree.children or "`" in tree.text):
                return tree
    return None


def weights_in(weights: str | None, source: Source) -> str | None:
    """A column's name, or else an expression."""
    tree = None if isinstance(weights, Computed) else _expression(weights)
    if tree is None or weights is None or folded(weights) in map(folded, source.names):
        return weights
    require_row_by_row(tree)
    return tree.value if tree.kind == "name" else Computed(tree.text)


def needed_to_open(weights: str | None) -> tuple[str, ...]:
    """The columns of the weights, as far as they are known before the source is opened."""
    if weights is None or isinstance(weights, StandIn):
        return ()
    return (weights,) if isinstance(weights, Computed) or not _expression(weights) else ()


def uses_lags(data: Data, options: Options) -> bool:
    """Whether the formula, the condition or the weights need other rows than their own."""
    for text in (data, options.where, options.weights):
        if isinstance(text, str) and "(" in text:
            with suppress(GramianError):
                if has_shifts([Computed(text)]):
                    return True
    return False


def timeline_of(options: Options) -> Timeline:
    if not isinstance(options.time, str | None):
        raise GramianError("For lag, lead and diff, time must be a column's name.")
    return Timeline(
        options.time, column_names("by", options.by), checked_step(options.step, options.time)
    )


def named(given: Data, stand_in: StandIn, vectors: dict[str, Data]) -> str | None:
    """A column's name, or for an array the name under which it is put in `vectors`."""
    if given is None or isinstance(given, str):
        return given
    vectors[stand_in] = as_vector(given, stand_in.strip("()"))
    return stand_in


@lru_cache(maxsize=64)
def _array_encoder(columns: int) -> Encoder:
    return Encoder(_all_columns((RESPONSE,), predictor_names(columns), True), refuse_missing=True)


def plain_rows(X: Data, y: Data, threads: int | None) -> Rows | None:
    """What `rows_of` makes of a narrow matrix and a vector of floats, without its questions."""
    if type(X) is not np.ndarray or type(y) is not np.ndarray or (X.ndim, y.ndim) != (2, 1):
        return None
    if not (X.dtype.kind == y.dtype.kind == "f" and 0 < X.shape[1] < WIDE):
        return None
    return Rows(_array_encoder(X.shape[1]), ArraySource(X, {RESPONSE: y}), Executor(threads), True)


def _others(source: Source, taken: Sequence[str], weights: str | None) -> tuple[str, ...]:
    """The columns that `.` stands for."""
    left_out = set(taken)
    if weights is not None and not isinstance(weights, StandIn):
        found = locate(source.names, sources_of([weights]), "the source")
        left_out |= {source.names[position] for position in found.values()}
    return tuple(name for name in source.names if name not in left_out)


def refuse_order(options: Options) -> None:
    for name in ("time", "by", "step"):
        if getattr(options, name) is not None:
            raise GramianError(f"{name}= is for lag, lead and diff, but the formula has none.")


def rows_of(
    data: Data, source: Data, options: Options, reserved: Sequence[str] = (), parts: str = ""
) -> Rows:
    """Open (formula, source) or (X, y). `reserved` columns are read for some other purpose.

    `parts` says what the rows will be divided into, if anything.
    """
    if options is DEFAULTS and not reserved and (rows := plain_rows(data, source, None)):
        return rows
    if source is None:
        raise GramianError("Give a formula and a source, arrays X and y, or a Gram.")
    beside: dict[str, Data] = {}
    weights, where = named(options.weights, WEIGHTS, beside), condition_of(options, beside)
    if weights is None and options.weight_kind is not None:
        raise GramianError(f"weight_kind is {options.weight_kind!r}, but there are no weights.")
    timeline = timeline_of(options) if uses_lags(data, options) else None
    if timeline is None:
        refuse_order(options)
    reserved = (*reserved, *(timeline.columns if timeline else ()))
    wanted = (*reserved, *needed_to_open(weights), *(where.sources() if where else ()))
    wanted = tuple(name for name in wanted if name not in beside)
    limit, intercept, table = options.max_columns or MAX_COLUMNS, bool(options.intercept), data

    if isinstance(data, str) and ("~" in data or is_table(source)):
        (mentioned, not_in_dot), table = mentions(data), source
        opened = open_table(source, tuple(dict.fromkeys((*mentioned, *wanted))), options)
        weights = weights_in(weights, opened)
        dot = () if not_in_dot is None else _others(opened, (*not_in_dot, *reserved), weights)
        formula = resolve(data if intercept else without_intercept(data), dot)
    elif is_table(data):
        opened = open_table(data, wanted, options)
        responses, weights = (
            _apart_from(as_responses(source), opened.names),
            weights_in(weights, opened),
        )
        dot = _others(opened, reserved, weights)
        formula, beside = _all_columns(tuple(responses), dot, intercept), beside | responses
    else:
        matrix = as_matrix(data)
        width = matrix.shape[1] if matrix.ndim == 2 else 1
        check_columns(width, limit, "this X")
        responses = _apart_from(as_responses(source), predictor_names(width))
        beside |= responses
        opened = open_matrix(matrix, beside, options)
        wanted += (weights,) if weights else ()
        if absent := [name for name in wanted if name not in opened.names]:
            raise unknown_name("column", absent[0], opened.names, "the arrays")
        formula = _all_columns(tuple(responses), predictor_names(width), intercept)
    require_aligned(table, beside)
    bare = is_bare(opened)
    if beside and not bare:
        opened = open_beside(opened, table, beside)
    encoder = Encoder(
        formula,
        weights,
        None if weights is None else options.weight_kind or "precision",
        options.missing == "error" if options.missing else bare,
        where,
        limit,
        date_format=options.date_format,
        na=options.sentinels,
        timeline=timeline,
    )
    if parts:
        require_given_knots(formula, f"they are to be divided into {parts}")
    rows = Rows(encoder, opened, executor_of(options, table), is_in_memory(table))
    return with_knots(with_computed(rows))


def summarized(rows: Rows, data: Data, options: Options) -> Gram:
    gram = summarize_rows(rows, bool(options.exact))
    return gram if isinstance(data, str) else gram.with_ones_as_intercept()


def gram_of(
    data: Data, source: Data, options: Options, several: bool = False, rows: Rows | None = None
) -> Gram:
    """The Gram of data given in any of the three ways; with `several` responses, if allowed.

    `rows` are the data's own, if they are open already.
    """
    if not isinstance(data, Gram):
        gram = summarized(rows or rows_of(data, source, options), data, options)
    elif source is not None:
        raise GramianError("A Gram already holds its rows; give no source with it.")
    elif given := [name for name in options.given if name not in _GRAM_OPTIONS]:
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


def refuse_parts(data: Data, name: str, effects: bool = True, instruments: bool = True) -> None:
    """Refuse random effects, and perhaps absorbed ones and instruments, for this function."""
    for each in data[:1] if isinstance(data, list | tuple) else [data]:
        text = each.formula.text if isinstance(each, Gram) else each
        if not isinstance(text, str) or "|" not in text or "~" not in text:
            continue
        if (parts := parts_of(text)).random:
            raise GramianError(
                f"{shorten(parts.random[0].text)} is a random effect, which {name} cannot fit. Use "
                "mixed (gramian mixed). To absorb a fixed effect instead, write y ~ x | group."
            )
        if instruments and parts.instruments:
            raise GramianError(f"{name} cannot take instruments. Only fit does.")
        if effects and parts.effects:
            raise GramianError(
                f"{name} cannot take absorbed effects ({shorten(parts.effects.text)}). Write them "
                "with C(), or use fit, ridge, bayes, or lasso with a given penalty."
            )
