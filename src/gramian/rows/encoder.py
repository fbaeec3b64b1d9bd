"""A chunk of columns as the table of addresses and the cell codes that kernels read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError, listed
from gramian.formula.algebra import Formula
from gramian.formula.factors import as_category
from gramian.formula.layout import (
    CATEGORY,
    MAX_COLUMNS,
    NUMBER,
    TIME,
    Layout,
    Levels,
    Numbering,
    check_columns,
    layout_of,
)
from gramian.formula.nodes import Node
from gramian.io.chunk import Blank, Chunk, Labels, Mask, Numbers, Request, Times
from gramian.io.memory.arrays import WEIGHTS, ArrayColumns, predictor_names
from gramian.io.times import in_zone
from gramian.kernels.rowwise.addresses import ABSENT, FIELDS, Entry, checked_codes, entry
from gramian.kernels.rowwise.days import divide_whole
from gramian.options import Unseen, WeightKind, choice
from gramian.rows.expressions import as_dates
from gramian.rows.inputs import Present, values_of
from gramian.rows.keys import as_labels
from gramian.rows.lags import Timeline
from gramian.rows.levels import respellings
from gramian.rows.screening import (
    UNSCREENED,
    Screening,
    require_finite,
    require_ones,
    require_weights,
    screen,
)

_NO_CELLS = np.zeros((0, 0), np.int32)
_FEW_LEVELS = 256

Traits = tuple[tuple[str, str], ...]
"""Inputs whose levels came as `TEXT`, and those that had a time zone, with its name."""
TEXT = "text"


class Block(NamedTuple):
    """A chunk's rows, ready for a kernel. `layout` is None if none can be used."""

    layout: Layout | None
    rows: int
    screening: Screening = UNSCREENED
    screened: bool = True
    """If not, a missing or infinite value may remain, which the kernel will come upon."""
    table: NDArray[np.int64] = np.zeros((0, FIELDS), np.int64)
    held: Any = None
    """The arrays that `table` points into; first the weights, or None."""
    cells: NDArray[np.int32] = _NO_CELLS
    levels: Levels = ()
    declared: Levels = ()
    stored_as: Traits = ()
    keys: tuple[Present, ...] = ()
    """The values of the formula's `keys`."""
    located: Any = None
    """In a later pass, each row's level of each absorbed effect."""

    @property
    def functions(self) -> tuple[Layout, Numbering]:
        assert self.layout is not None
        return self.layout, self.layout.numbering(tuple(map(len, self.levels)))


class Inputs(NamedTuple):
    """A chunk's values, by the inputs' text. `layout` is None if no row can be used."""

    layout: Layout | None
    screening: Screening
    values: dict[str, Present]
    factors: list[Labels]
    weights: NDArray[np.float64]
    stored_as: Traits


class Fitted(NamedTuple):
    """The functions that a model was fitted with, which new rows must be put in terms of."""

    layout: Layout
    levels: Levels
    stored_as: Traits = ()
    refuse_unseen: bool = True
    as_reference: bool = False
    """Whether a factor's new level counts as its reference level."""

    def with_policy(self, unseen: object) -> Fitted:
        policy = choice("unseen", unseen, get_args(Unseen))
        return self._replace(refuse_unseen=policy != "nan", as_reference=policy == "reference")

    def reference(self, factor: int) -> int:
        """The level that the factor's first term leaves out; under contrasts, the first level."""
        levels, text = self.levels[factor], self.layout.factors[factor].text
        atoms = (a for a in self.layout.formula.atoms if a.input.text == text)
        atom = as_category(next(a for a in atoms if self.layout.is_factor(a)))
        omitted = set(range(len(levels))) - {code for _, code in atom.coded(levels, True)}
        return min(omitted, default=0)


@dataclass(frozen=True, slots=True)
class Encoder:
    """Everything that says how a source's rows enter a model."""

    formula: Formula
    weights: str | None = None
    weight_kind: WeightKind | None = None
    refuse_missing: bool = False
    where: Node | None = None
    max_columns: int = MAX_COLUMNS
    with_response: bool = True
    known: Fitted | None = None
    date_format: str | None = None
    na: tuple[str, ...] = ()
    in_utc: bool = False
    ones: str | None = None
    """A column that stood for the intercept, and so must hold nothing but ones."""
    timeline: Timeline | None = None
    """For lags, if there are any."""
    widest: int | None = None
    """Past so many functions, the estimator would rather have the rows than their Gram."""

    @property
    def conditions(self) -> tuple[str, ...]:
        """The columns of `where`."""
        return () if self.where is None else self.where.columns()

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that every usable row has a value in."""
        names = self.formula.columns if self.with_response else self.formula.predictor_columns
        return names if self.weights in (None, *names) else (*names, self.weights or "")

    def request(self, verbatim: tuple[str, ...] = ()) -> Request:
        names, categories = self.columns, self.formula.categories
        if self.known:
            kinds = self.known.layout.kind_of
            text = [n.label for n in self.known.layout.factors if kinds[n.text] == CATEGORY]
            categories |= set(text) - _columns_computed_with(self.known.layout)
        if self.where is not None:
            names = tuple(dict.fromkeys((*names, *self.conditions)))
        if self.ones is not None:
            names = (*names, self.ones)
        request = Request(names, categories - {self.weights}, verbatim)
        if not self.formula.groupings:
            return request
        nodes = (*self.formula.inputs, *([self.where] if self.where else []))
        others = {name for node in nodes for name in node.columns()}
        return replace(request, keys=request.categories - others)

    def encode(self, chunk: Chunk, careful: bool) -> Block:
        """Unless `careful`, floats are not searched for NaN where a kernel would find it anyway."""
        formula, columns = self.formula, chunk.columns
        if chunk.rows == 0:
            return Block(None, 0)
        if (
            self.in_utc
            and type(columns) is dict
            and any(isinstance(column, Times) for column in columns.values())
        ):
            chunk.columns = columns = {
                name: column._replace(zone=None) if isinstance(column, Times) else column
                for name, column in columns.items()
            }
        careful = careful or formula.transforms or self.where is not None
        if (
            isinstance(columns, ArrayColumns)
            and not careful
            and self.reads_in_order(columns.matrix.shape[1])
        ):
            layout = layout_of(formula, (NUMBER,) * len(formula.inputs), self.max_columns)
            responses = [node.value if self.with_response else None for node in formula.responses]
            table = columns.table(self.weights, responses)
            return Block(
                layout, chunk.rows, UNSCREENED, False, table, [columns.beside.get(WEIGHTS), columns]
            )
        careful = careful or any(_has_marked_gaps(columns[name]) for name in self.columns)
        screening = self.screened(chunk) if careful else UNSCREENED
        if screening.usable is not None and not screening.usable.any():
            return Block(None, chunk.rows, screening)
        nodes = formula.inputs + formula.keys + (formula.responses if self.with_response else ())
        if self.ones is not None:
            require_ones(self.ones, chunk, screening.usable)
        return self.block_of(values_of(nodes, chunk, screening.usable), chunk, screening, careful)

    def screened(self, chunk: Chunk) -> Screening:
        flawed = [name for name in self.columns if _is_flawed(chunk.columns[name])]
        screening = screen(chunk, flawed, self.where, self.refuse_missing, self.weights)
        for name in flawed:
            require_finite(name, chunk.columns[name], screening.usable, chunk)
        return screening

    def block_of(
        self, values: dict[str, Present], chunk: Chunk, screening: Screening, careful: bool = True
    ) -> Block:
        """From the values of the formula's inputs, keys and any responses, by text."""
        formula, usable = self.formula, screening.usable
        if self.known:
            values = values | self._known_times(self.known, values)
        layout = self._layout(values, chunk)
        if not careful and any(
            isinstance(values[node.text], Numbers) and values[node.text][0].dtype.kind == "f"
            for node in (*layout.factors, *formula.keys)
        ):
            return self.encode(chunk, True)

        factors, usable = self._factors(layout, values, usable, chunk)
        levels = tuple(tuple(labels.levels) for labels in factors)
        size = layout.numbering(tuple(map(len, levels))).size  # before any level is counted
        if self.widest is not None and not self.known:  # a later pass has made its choice
            check_columns(size, self.widest, formula.text)

        held: list[object] = []
        rows = [self._weights(chunk, usable, careful, held)]
        for number, node in enumerate(layout.variables, 1):
            absent = number >= layout.first_response and not self.with_response
            rows.append(ABSENT if absent else _entry(node, values[node.text], chunk, held))
        declared = declared_orders(layout, values)
        table, cells = np.array(rows, np.int64), _cells(layout, factors, chunk.rows)
        screening = screening._replace(usable=usable) if self.known else screening
        traits, keys = _traits(values), tuple(values[node.text] for node in formula.keys)
        return Block(
            layout,
            chunk.rows,
            screening,
            careful,
            table,
            held,
            cells,
            levels,
            declared,
            traits,
            keys,
        )

    def _factors(
        self, layout: Layout, values: dict[str, Present], usable: Mask | None, chunk: Chunk
    ) -> tuple[list[Labels], Mask | None]:
        factors = []
        for number, node in enumerate(layout.factors):
            labels = as_labels(values[node.text])
            if self.known:
                labels, usable = self._known_levels(
                    values[node.text], labels, number, usable, chunk
                )
            elif len(labels.levels) > _FEW_LEVELS // 4 ** (max(map(len, layout.groups)) - 1):
                labels = _used_levels(labels, usable)
            factors.append(labels)
        return factors, usable

    def inputs(self, chunk: Chunk) -> Inputs:
        """For a model whose functions are never numbered."""
        screening = self.screened(chunk) if chunk.rows else UNSCREENED
        if not chunk.rows or not (screening.usable is None or screening.usable.any()):
            return Inputs(None, screening, {}, [], np.zeros(chunk.rows), ())
        nodes = self.formula.inputs + (self.formula.responses if self.with_response else ())
        values = values_of(nodes, chunk, screening.usable)
        values |= self._known_times(self.known, values) if self.known else {}
        layout, held = self._layout(values, chunk), list[Any]()
        factors, usable = self._factors(layout, values, screening.usable, chunk)
        self._weights(chunk, usable, True, held)
        weights = np.ones(chunk.rows) if held[0] is None else held[0].astype(float)
        return Inputs(
            layout, screening._replace(usable=usable), values, factors, weights, _traits(values)
        )

    def _known_times(self, known: Fitted, values: dict[str, Present]) -> dict[str, Present]:
        """Text where the fit had dates, and times in the zone that the fit had."""
        times, zones = {}, dict(known.stored_as)
        for text, kind in known.layout.kind_of.items():
            if kind == TIME:
                value = values[text]
                value = as_dates(value, self.date_format) if isinstance(value, Labels) else value
                if isinstance(value, Times) and value.zone is None and text in zones:
                    value = in_zone(value, zones[text])
                times[text] = value
        for text, zone in zones.items():  # a level is named by the clock of the fit's zone
            given = times.get(text, values.get(text))
            if isinstance(given, Times) and given.zone is not None and zone != TEXT:
                times[text] = given._replace(zone=zone)
        return times

    def reads_in_order(self, count: int) -> bool:
        """Whether the variables are just a matrix's `count` columns, in their order."""
        formula, layout = self.formula, self.known and self.known.layout
        return (
            formula.predictor_columns == predictor_names(count)
            and self.where is None
            and not formula.groupings
            and len(formula.terms) == len(formula.inputs)
            and self.weights in (None, WEIGHTS)
            and (not layout or not (layout.factors or len(layout.parents) or TIME in layout.kinds))
        )

    def _layout(self, values: dict[str, Present], chunk: Chunk) -> Layout:
        formula = self.formula
        kinds = tuple(
            CATEGORY if node.text in formula.category_inputs else _kind(values[node.text], chunk)
            for node in formula.inputs
        )
        if self.known is None:
            return layout_of(formula, kinds, self.max_columns)
        layout = self.known.layout
        for node, kind, fitted in zip(formula.inputs, kinds, layout.kinds, strict=True):
            if fitted != CATEGORY and (kind == TIME) != (fitted == TIME):
                raise GramianError(
                    f"{node.label} is a {kind} in {chunk.origin}, but was fitted as a {fitted}."
                    + (" Write dates as in '2024-01-31'." if fitted == TIME else "")
                )
        return layout

    def _known_levels(
        self, column: Present, labels: Labels, factor: int, usable: Mask | None, chunk: Chunk
    ) -> tuple[Labels, Mask | None]:
        assert self.known is not None
        levels = self.known.levels[factor]
        position = {name: code for code, name in enumerate(levels)}
        if unseen_names := [name for name in labels.levels if name not in position]:
            as_text = (self.known.layout.factors[factor].text, TEXT) in self.known.stored_as
            by_value = not (as_text and isinstance(column, Labels))
            position |= respellings(unseen_names, levels, by_value, self.date_format)
        unknown = self.known.reference(factor) if self.known.as_reference else -1
        lookup = np.array([*(position.get(name, unknown) for name in labels.levels), 0], np.int32)
        codes = lookup[labels.codes]
        if lookup.min() < 0:
            unseen = codes < 0
            codes[unseen] = 0
            if usable is not None:
                unseen &= usable
            if self.known.refuse_unseen and unseen.any():
                row = int(unseen.argmax())
                raise GramianError(
                    f"{self.known.layout.factors[factor].label} is "
                    f"{labels.levels[labels.codes[row]]!r} at {chunk.place(row)}, a level that the "
                    f"fit never saw (it saw {listed(levels)}). To predict NaN for such rows, pass "
                    'unseen="nan" (--unseen nan); for the reference level, "reference".'
                )
            usable = ~unseen if usable is None else usable & ~unseen
        return Labels(codes, levels), usable

    def _weights(
        self, chunk: Chunk, usable: Mask | None, careful: bool, held: list[object]
    ) -> Entry:
        """A row that cannot be used gets weight zero, so that no column is copied to drop it."""
        weights: np.ndarray | None = usable if self.with_response else None
        if self.weights is not None:
            column = chunk.columns[self.weights]
            if not isinstance(column, Numbers):
                raise GramianError(
                    f"The weights ({self.weights}) in {chunk.origin} are not numbers."
                )
            if careful:
                counts = self.weight_kind == "frequency"
                require_weights(self.weights, column.values, counts, usable, chunk)
            weights = column.values if usable is None else np.where(usable, column.values, 0)
        held.append(weights)
        return ABSENT if weights is None else entry(weights, chunk.rows)


def declared_orders(layout: Layout, values: dict[str, Present]) -> Levels:
    """For each factor, the order that the user gave its levels, if any."""
    return tuple(
        tuple(column.levels) if isinstance(column, Labels) and column.declared else ()
        for column in (values[node.text] for node in layout.factors)
    )


def require_alike(layout: Layout, stored_as: Traits, other: Layout, theirs: Traits) -> None:
    """Of two parts of the data. Levels that are times are named by their zone's clock."""
    for text, kind in layout.kind_of.items() if other is not layout else ():
        if other.kind_of[text] != kind:
            raise GramianError(
                f"{text} is a {kind} in one part of the data, and a {other.kind_of[text]} "
                f"in another. Give it one type, or write C({text}) for a category."
            )
    zones = dict(theirs)
    for text, zone in stored_as:
        is_level = any(node.text == text for node in (*layout.factors, *layout.formula.keys))
        if is_level and len({zone, zones.get(text, zone)} - {TEXT}) > 1:
            raise GramianError(
                f"{text} is in the time zone {zone} in one part of the data, and in "
                f"{zones[text]} in another. Give its levels one zone."
            )


def _columns_computed_with(layout: Layout) -> set[str]:
    computed = [*layout.variables, *(node for node in layout.factors if node.kind != "name")]
    return {name for node in computed for name in node.columns()}


def _traits(values: dict[str, Present]) -> Traits:
    traits = {text: TEXT for text, value in values.items() if isinstance(value, Labels)}
    for text, value in values.items():
        if isinstance(value, Times) and isinstance(value.zone, str):
            traits[text] = value.zone
    return tuple(traits.items())


def _has_marked_gaps(column: Present | Blank) -> bool:
    if isinstance(column, Labels):
        return bool(column.codes.min() < 0)
    return isinstance(column, Blank) or column.missing is not None


def _is_flawed(column: Present | Blank) -> bool:
    if isinstance(column, Numbers) and column.values.dtype.kind == "f":
        return not np.isfinite(column.values).all()
    return _has_marked_gaps(column)


def _kind(column: Present, chunk: Chunk) -> str:
    if isinstance(column, Numbers):
        truths = column.values.dtype == bool and not isinstance(chunk.columns, ArrayColumns)
        return CATEGORY if truths else NUMBER
    return TIME if isinstance(column, Times) else CATEGORY


def _entry(node: Node, column: Present, chunk: Chunk, held: list[object]) -> Entry:
    if isinstance(column, Labels):
        row = int((column.codes >= 0).argmax())
        raise GramianError(
            f"{node.label} must hold numbers here, but is {column.levels[column.codes[row]]!r} "
            f"at {chunk.place(row)}."
        )
    if isinstance(column, Times):
        days = divide_whole(np.array(column.ticks), float(column.ticks_per_day))
        held.append(days)
        return entry(days[0], chunk.rows, days[1])
    held.append(column.values)
    return entry(column.values, chunk.rows)


def _used_levels(labels: Labels, usable: Mask | None) -> Labels:
    codes = labels.codes if usable is None else labels.codes[usable]
    used = np.bincount(codes, minlength=len(labels.levels)) > 0
    if used.all():
        return labels
    renumbered = (np.cumsum(used, dtype=np.int32) - 1)[labels.codes]
    return Labels(renumbered, tuple(labels.levels[code] for code in np.flatnonzero(used).tolist()))


def _cells(layout: Layout, factors: list[Labels], rows: int) -> NDArray[np.int32]:
    if not factors:
        return _NO_CELLS
    codes = [checked_codes(each.codes, rows, len(each.levels)) for each in factors]
    if len(factors) == 1:
        return codes[0][None]
    cells = np.empty((len(layout.groups), rows), np.int32)
    for cell, group in zip(cells, layout.groups, strict=True):
        cell[:] = codes[group[-1]]
        for factor in group[-2::-1]:
            cell *= len(factors[factor].levels)
            cell += codes[factor]
    return cells
