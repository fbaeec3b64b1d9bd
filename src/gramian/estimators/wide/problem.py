"""The rows of a penalised fit as a matrix, from arrays or from a formula and a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from gramian.errors import GramianError, counted
from gramian.estimators.folds import assignment_of
from gramian.estimators.inputs import (
    MASK,
    gram_of,
    require_aligned,
    summarized,
)
from gramian.estimators.matrix.progress import DeclinedError, Stop
from gramian.estimators.matrix.routes import ByRows, require_doubles
from gramian.estimators.matrix.training_data import Matrices
from gramian.estimators.new_rows import starts_with_ones
from gramian.estimators.wide.design import NO_LIMIT, Constants, Terms
from gramian.execution.rows import Rows
from gramian.formula.algebra import resolve
from gramian.formula.layout import Indices
from gramian.formula.level_order import in_order, joined_order
from gramian.formula.nodes import Node, column
from gramian.gram.counts import Counts, Recipe
from gramian.gram.gram import Gram
from gramian.gram.projection.whitening import Rereader
from gramian.gram.summation.by_fold import Seeded
from gramian.gram.summation.one_pass import recipe_of
from gramian.io.chunk import Chunk, Labels, Mask, Numbers, Partition, Request, Times, same
from gramian.io.memory.arrays import WEIGHTS, as_array, as_responses, predictor_names, readable
from gramian.io.memory.sparse import compressed, is_sparse
from gramian.io.subsets import column_at, concatenated
from gramian.linalg.matrices import Floats
from gramian.options import Data, Options
from gramian.rows.encoder import Inputs, declared_orders, require_alike
from gramian.rows.expressions import by_value, numbers_of
from gramian.rows.keys import as_labels
from gramian.threads import Threads


class Folding(NamedTuple):
    folds: Data
    seed: Data


@dataclass(frozen=True, eq=False)
class Problem:
    """The rows that are used. It stands for the slopes' names, too."""

    data: Matrices
    outline: Gram
    """The formula and the account of the rows, without sums."""
    terms: Terms | None
    """None for a bare matrix."""
    limit: int
    summarize: Callable[[], Gram] | None
    """From a copy of the rows, unless the Gram would be past the limit."""
    used: Mask
    """Among all the rows that were read."""
    fold_column: Labels | None = None
    lost: tuple[str, ...] = ()
    """The files whose rows were all dropped."""

    @property
    def first(self) -> int:
        return int(self.data.intercept)

    @property
    def size(self) -> int:
        return int(self.data.X.shape[1])

    @property
    def names(self) -> tuple[str, ...]:
        return self.terms.names if self.terms else predictor_names(self.size)

    @cached_property
    def route(self) -> ByRows:
        route = ByRows(self.data, Stop(has_gram=self.summarize is not None), self.limit)
        route.require_range()
        return route

    def splits(
        self, folding: Folding
    ) -> tuple[tuple[str, ...], Floats, list[tuple[Indices, Indices]]]:
        """The folds' labels and weights; and for each, the rows to fit and the rows to score."""
        given = assignment_of(*folding)
        if isinstance(given, Seeded) and given.count > len(self.data.y):
            rows = counted(len(self.data.y), "row")
            raise GramianError(f"There are {given.count:,} folds, but only {rows} to use.")
        labels = (
            given.labels(0, len(self.used))
            if isinstance(given, Seeded)
            else self.fold_column or given
        )
        assert isinstance(labels, Labels)
        if len(labels.codes) != len(self.used):
            raise GramianError(
                f"folds has {len(labels.codes):,} labels, for {len(self.used):,} rows."
            )
        if (codes := labels.codes[self.used]).min() < 0:
            row = np.flatnonzero(self.used)[codes.argmin()]
            raise GramianError(f"The row at position {row:,} is used, but has no fold.")
        present = {labels.levels[code]: code for code in np.unique(codes).tolist()}
        names = in_order(present, tuple(labels.levels) if labels.declared else ())
        if len(names) < 2:
            raise GramianError(
                f"Cross-validation needs two folds or more, but all rows are in {names[0]!r}."
            )
        tests = [codes == present[name] for name in names]
        weights = np.array([self.route.Z.weights[test].sum() for test in tests])
        return names, weights, [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tests]


def _counts(weights: Floats | None, used: Mask) -> Counts:
    own = np.ones(np.count_nonzero(used)) if weights is None else weights
    return Counts(len(own), float(own.sum()), float(np.log(own).sum()), read=len(used))


def vector_of(given: Data, name: str, rows: int) -> Floats:
    array = readable(as_array(given, name), name, 0)
    if array.shape not in ((rows,), (rows, 1)):
        raise GramianError(f"X has {rows:,} rows, but {name} has the shape {array.shape}.")
    return array.ravel().astype(float)


def mask_of(where: Data, rows: int) -> Floats:
    if not np.isin(mask := vector_of(where, "where", rows), (0, 1)).all():
        raise GramianError("where must be a boolean array, or have only 0 and 1.")
    return mask


def matrix_of(given: Data, name: str = "X") -> Any:
    return compressed(given) if is_sparse(given) else readable(as_array(given, name), name, 0)


def flaws_of(X: Any) -> tuple[Mask, Mask]:
    """The rows that have a NaN, and those that have an infinity."""
    if not is_sparse(X):
        return np.isnan(X).any(axis=1), np.isinf(X).any(axis=1)
    entries = X.tocoo()
    nans, infinities = (entries.row[test(entries.data)] for test in (np.isnan, np.isinf))
    return np.bincount(nans, None, X.shape[0]) > 0, np.bincount(infinities, None, X.shape[0]) > 0


def _refuse_row(X: Any, row: int, vectors: dict[str, Floats]) -> None:
    values = (X[[row]].toarray() if is_sparse(X) else X[[row]])[0]
    own = [(f"x{j + 1}", values[j]) for j in np.flatnonzero(~np.isfinite(values))[:1]]
    name, value = next(
        pair
        for pair in (*own, *((n, v[row]) for n, v in vectors.items()))
        if not np.isfinite(pair[1])
    )
    advice = ' Pass missing="drop" to leave such rows out.' * bool(np.isnan(value))
    raise GramianError(
        f"{name} is {value} at the arrays, row {row}; it must be a finite number.{advice}"
    )


def of_matrix(
    X: Any, y: Data, options: Options, limit: int, detach: bool, careful: bool
) -> Problem:
    """Unless `careful`, X is not searched for values that are not finite."""
    rows, has_gram, ((response, given), *others) = (
        X.shape[0],
        X.shape[1] <= limit,
        as_responses(y).items(),
    )
    if others:
        raise GramianError(f"This takes one response, but there are {len(others) + 1}.")
    require_aligned(None, {"y": given, "weights": options.weights, "where": options.where})
    if options.weights is None and options.weight_kind is not None:
        raise GramianError(f"weight_kind is {options.weight_kind!r}, but there are no weights.")
    vectors, used = {response: vector_of(given, "y", rows)}, np.ones(rows, bool)
    require_doubles(as_array(given, "y"), response, has_gram)
    mask = None if options.where is None else mask_of(options.where, rows)
    if mask is not None:
        used &= mask > 0
    if options.weights is not None:
        weights = vectors["weights"] = vector_of(options.weights, "weights", rows)
        whole = options.weight_kind != "frequency" or not (weights % 1 > 0).any()
        if (weights < 0).any() or not whole:
            raise GramianError(
                "A weight cannot be negative, and a frequency weight is a whole number."
            )
        used &= weights != 0
    gaps, infinities = (
        test(np.stack(list(vectors.values()))).any(axis=0) for test in (np.isnan, np.isinf)
    )
    if careful:
        gaps, infinities = np.array([gaps, infinities]) | flaws_of(X)
    if (
        refused := used & (infinities & ~gaps if options.missing == "drop" else infinities | gaps)
    ).any():
        _refuse_row(X, int(refused.argmax()), vectors)
    dropped, used = int(np.count_nonzero(used & gaps)), used & ~gaps
    if not used.any():
        raise GramianError("There are no rows to fit.")
    X = (
        X.copy(order="K")
        if (has_gram or detach) and not is_sparse(X)
        else X.copy()
        if has_gram or detach
        else X
    )
    kept = replace(options, weights=vectors.get("weights"), where=mask)
    summarize = partial(gram_of, X, deepcopy(y), kept) if has_gram else None
    if not used.all():
        X, vectors = X[np.flatnonzero(used)], {name: own[used] for name, own in vectors.items()}
    head = X[:1].toarray() if is_sparse(X) else X[:1]
    if options.intercept and head[0, 0] == 1 and starts_with_ones(X, options):
        X = X[:, 1:]
    kind = None if options.weights is None else options.weight_kind or "precision"
    recipe = Recipe(kind and WEIGHTS, kind, None if mask is None else MASK)
    counts = _counts(vectors.get("weights"), used)._replace(
        dropped=dropped, dropped_by=(("X or y", dropped),) * bool(dropped)
    )
    formula = resolve(f"{column(response).text} ~ .{'' if options.intercept else ' - 1'}")
    data = Matrices(
        X,
        vectors[response],
        vectors.get("weights"),
        None,
        bool(options.intercept),
        Threads(options.threads).count,
    )
    return Problem(data, Gram(formula, recipe, counts), None, limit, summarize, used)


class _Kept(NamedTuple):
    """A source of chunks that nothing else can change."""

    chunks: Sequence[Chunk]
    names: tuple[str, ...] = ()
    repeatable: bool = True
    paths: tuple[str, ...] = ()

    def partitions(self, request: Request) -> Iterator[Partition]:
        return (partial(same, chunk) for chunk in self.chunks)


def numbers_in(inputs: Inputs, rows: Indices | slice) -> dict[str, Floats]:
    assert inputs.layout is not None
    nodes = (node for node in inputs.layout.variables if node.text in inputs.values)
    return {
        n.text: numbers_of(inputs.values[n.text], n)[rows].astype(float, copy=False) for n in nodes
    }


def _require_doubles(parts: Sequence[tuple[Inputs, Indices]], node: Node, has_gram: bool) -> None:
    columns = [(by_value(each.values[node.text]), own) for each, own in parts]
    if all(isinstance(c, Numbers | Times) and c[0].dtype.kind in "iu" for c, _ in columns):
        used = (c[0][own] for c, own in columns)
        ends = [end for values in used for end in (values.min(), values.max())]
        least = 0.0 if isinstance(columns[0][0], Times) else 2.0**53  # times are divided into days
        require_doubles(np.array(ends), node.label, has_gram, least)


def _joined_factor(parts: Sequence[Labels], declared: tuple[str, ...], name: str) -> Labels:
    """With the levels that occur, in their order."""
    whole = concatenated(parts, name)
    assert isinstance(whole, Labels)
    present = np.flatnonzero(np.bincount(whole.codes)).tolist()
    codes = {whole.levels[code]: code for code in present}
    levels, numbers = in_order(codes, declared), np.zeros(len(whole.levels), np.int32)
    numbers[[codes[level] for level in levels]] = np.arange(len(levels))
    return Labels(numbers[whole.codes], levels)


def of_table(rows: Rows, data: Data, options: Options, limit: int, folds: Data) -> Problem:
    beside = (folds,) if isinstance(folds, str) else ()
    encoder = Rereader.of(
        rows.encoder, max_columns=NO_LIMIT, beside=beside, categories=frozenset(beside)
    )
    chunks = list(rows._replace(encoder=encoder).map(same))
    found, counts, formula = list(map(encoder.inputs, chunks)), Counts(), encoder.formula
    for chunk, each in zip(chunks, found, strict=True):
        own = _counts(each.weights[each.weights > 0], each.weights > 0)
        counts = counts.plus(
            own._replace(
                dropped=each.screening.dropped,
                dropped_by=each.screening.dropped_by,
                skipped=chunk.skipped,
            )
        )
    outline = Gram(formula, recipe_of(encoder), counts)
    parts = [(each, np.flatnonzero(each.weights)) for each in found if each.weights.any()]
    if (layout := parts[0][0].layout if parts else None) is None:
        raise GramianError("There are no rows to fit.")
    for chunk, each in zip(chunks, found, strict=True):
        if each.layout is not None and each.weights.any():
            try:
                require_alike(layout, parts[0][0].stored_as, each.layout, each.stored_as)
            except GramianError as error:
                raise GramianError(f"In {chunk.origin}: {error}") from None
    pieces = [
        numbers_in(each, slice(None) if len(own) == len(each.weights) else own)
        for each, own in parts
    ]
    numbers = {text: np.concatenate([own[text] for own in pieces]) for text in pieces[0]}
    orders = zip(*(declared_orders(layout, each.values) for each, _ in parts), strict=True)
    factors = [
        _joined_factor(
            [column_at(each.factors[number], own) for each, own in parts],
            reduce(joined_order, declared),
            node.label,
        )
        for number, (node, declared) in enumerate(zip(layout.factors, orders, strict=True))
    ]
    weights = (
        None if encoder.weights is None else np.concatenate([e.weights[own] for e, own in parts])
    )
    repeats = weights if encoder.weight_kind == "frequency" else None
    constants = {
        a.label: Constants.of(a, numbers[a.input.text], repeats) for a in formula.atoms if a.learns
    }
    levels = tuple(tuple(each.levels) for each in factors)
    terms = Terms(formula, layout.kinds, levels, parts[0][0].stored_as, constants)
    terms.require_room(counts.rows)
    X, y = (
        terms.matrix(numbers, [each.codes for each in factors]),
        numbers[formula.responses[0].text],
    )
    for node in layout.variables:
        _require_doubles(parts, node, X.shape[1] <= limit)
    summarize = None
    first = numbers.get(column(formula.dot[0]).text) if formula.dot else None
    if not isinstance(data, str) and formula.intercept and first is not None and (first == 1).all():
        if X.shape[1] <= limit:
            raise DeclinedError  # that column serves as the intercept
        shorter = replace(rows.encoder, formula=resolve(formula.text, formula.dot[1:]))
        return of_table(rows._replace(encoder=shorter), data, options, limit, folds)
    if X.shape[1] <= limit:
        kept = [
            replace(chunk, columns=deepcopy(dict(chunk.columns)), place=str) for chunk in chunks
        ]
        summarize = partial(summarized, rows._replace(source=_Kept(kept)), data, options)
    labels = (
        as_labels(concatenated([c.columns[folds] for c in chunks], folds))
        if isinstance(folds, str)
        else None
    )
    matrices = Matrices(
        X, y - terms.offset(numbers), weights, None, formula.intercept, rows.executor.count
    )
    used = np.concatenate([each.weights > 0 for each in found])
    origins = list(zip((chunk.origin for chunk in chunks), found, strict=True))
    fitted = {origin for origin, each in origins if each.weights.any()}
    lost = {
        origin: None for origin, each in origins if each.screening.dropped and origin not in fitted
    }
    return Problem(matrices, outline, terms, limit, summarize, used, labels, tuple(lost))
