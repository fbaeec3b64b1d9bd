"""The levels' effects given the rows, and predictions that use them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import product as pairs_of
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError, listed
from gramian.estimators.mixed.columns import Spellings
from gramian.estimators.mixed.likelihood import whiten
from gramian.estimators.mixed.optimum import Maximum, solving
from gramian.formula import sql
from gramian.formula.calls import require_row_by_row
from gramian.formula.nodes import Node
from gramian.formula.parts import Effect
from gramian.formula.syntax import parse
from gramian.gram.absorbed.level_sums import keys_for, slopes_of
from gramian.gram.absorbed.saved_keys import keys_from_json, keys_to_json
from gramian.gram.grouped import Coding
from gramian.gram.projection.predictor import Predictions, Predictor, combine
from gramian.gram.projection.sql import Writer, shifted
from gramian.io.chunk import Chunk, Mask
from gramian.io.codec import Document, decoded, encoded, require
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Block, Encoder
from gramian.rows.expressions import decide
from gramian.rows.key_index import CellIndex
from gramian.rows.keys import Codes


class Levels(NamedTuple):
    """One grouping's effects, in the response's units. Arrays are shaped (terms, levels)."""

    keys: CellIndex
    coding: Coding
    values: Floats
    """Of the orthonormal terms."""
    deviations: Floats
    """Of the terms as they were written."""

    @property
    def estimates(self) -> Floats:
        return np.asarray(np.einsum("st,tl->sl", self.coding.to_raw, self.values))

    def to_json(self) -> Document:
        """The levels are sorted, since their order of appearance would tell of the rows."""
        order = self.keys.order()
        arrays = {"values": self.values[:, order], "deviations": self.deviations[:, order]}
        return {
            "keys": keys_to_json(self.keys, order),
            **encoded({"coding": self.coding, **arrays}),
        }

    @classmethod
    def from_json(cls, saved: Document) -> Levels:
        keys = keys_from_json(saved["keys"], len(saved["keys"]))
        arrays = (decoded(Floats, saved[name]) for name in ("values", "deviations"))
        return cls(keys, decoded(Coding, saved["coding"]), *arrays)

    def require_fit(self, effect: Effect, slopes: int) -> None:
        own, size, count = self.coding, len(self.values), len(effect.slopes)
        shapes = [each.shape for each in (*own[1:], self.values, self.deviations)]
        expected = [(2, count), (size, 1 + count), (size, size), *[(size, len(self.keys))] * 2]
        in_range = len(own.slopes) == count and set(own.slopes) <= set(range(slopes))
        require(
            shapes == expected and in_range and self.keys.width == len(effect.keys), "wrong effects"
        )


class Posterior:
    """Given the coefficients and the variances. Covariances are relative to the noise's."""

    def __init__(self, maximum: Maximum) -> None:
        self.lead, self.others = maximum.grouped.lead, maximum.grouped.others
        self.roots, self.crossing = maximum.roots, maximum.likelihood.crossing
        root, leading = self.roots[self.lead], maximum.likelihood.leading
        with solving():
            point = maximum.likelihood.at(self.roots)
            to_units = np.linalg.inv(point.factor)
            to_units[-1] *= point.factor[-1, -1]
            self._gain = np.einsum("tu,iul->til", root @ root.T, point.roots)
            self.effects = [np.einsum("til,ikl->tkl", self._gain, to_units @ point.residuals)]
            """Shaped (terms, columns, levels): of each whitened predictor, then the residual."""
            sides = np.repeat(root.T[:, :, None], leading.roots.shape[2], axis=2)
            halves = whiten(np.einsum("tu,itl->uil", root, leading.roots), sides)[0]
            self.covariances = [np.einsum("itl,iul->tul", halves, halves)]
            """Shaped (terms, terms, levels)."""
            if self.crossing and (rest := point.rest):
                self._values, self._covariance = rest.values, rest.covariance.copy()
                shared = self.crossing.quadratic(self._values, self._covariance)
                self.covariances[0] += np.einsum("til,ijl,ujl->tul", self._gain, shared, self._gain)
                self._add_others(rest.effects @ to_units.T)

    def _add_others(self, effects: Floats) -> None:
        assert self.crossing is not None
        for number, places in zip(self.others, self.crossing.places, strict=True):
            own = places + np.arange(len(self.roots[number]))[:, None]
            self.effects.insert(number, effects[own].swapaxes(1, 2))
            bases = self.crossing.blocks.bases[own]
            self.covariances.insert(number, self._covariance[bases[:, None] + own])

    def _between(self, codes: list[Codes], terms: list[Floats]) -> Floats:
        """The covariances of a row's effects of different groupings, each pair counted once."""
        crossing = self.crossing
        assert crossing is not None
        total, lead = np.zeros(len(codes[0])), codes[self.lead].astype(np.int64)
        gains = np.einsum("tr,tir->ir", terms[self.lead], self._gain[:, :, lead])
        earlier = list[tuple[np.ndarray, np.ndarray, Floats]]()
        for number, places, parts in zip(self.others, crossing.places, crossing.parts, strict=True):
            part, first = (
                np.where(codes[number] < 0, -1, parts[codes[number]]),
                places[codes[number]],
            )
            own = [(part, first + term, values) for term, values in enumerate(terms[number])]
            joined = (lead >= 0) & (part == crossing.lead_parts[lead])
            for _, rows, values in own:
                dots = crossing.dots(self._values, self._covariance, lead[joined], rows[joined])
                total[joined] -= (dots * gains[:, joined]).sum(axis=0) * values[joined]
            for (_, rows, values), (theirs, columns, factors) in pairs_of(own, earlier):
                joined = (part >= 0) & (part == theirs)
                entries = self._covariance[crossing.blocks.bases[rows[joined]] + columns[joined]]
                total[joined] += entries * (values * factors)[joined]
            earlier += own
        return total

    def variances(
        self, whitened: Floats, codes: list[Codes], terms: list[Floats], degrees: float
    ) -> tuple[Floats, Floats]:
        """Of rows' means about their predictions; and those variances' `Predictions.doubt`.

        A new level adds its grouping's variance, which rests on as many values as it has levels. A
        known one's rests on that by the share of it that is left. `degrees` are the coefficients'.
        """
        total = 2 * self._between(codes, terms) if self.crossing else np.zeros(len(codes[0]))
        doubt, apart = np.zeros((2, len(total)))
        for number, (own, values) in enumerate(zip(codes, terms, strict=True)):
            effects, covariances = self.effects[number], self.covariances[number]
            whitened -= np.einsum("tr,tkr->kr", values * (own >= 0), effects[:, :-1, own])
            prior = np.square(np.einsum("tu,tr->ur", self.roots[number], values)).sum(axis=0)
            left = np.einsum("tr,tur,ur->r", values, covariances[:, :, own], values)
            apart += (left := np.where(own < 0, prior, left))
            doubt += left * left / np.where(prior > 0, prior, 1) / math.sqrt(effects.shape[2] - 1)
        fixed, total = np.square(whitened).sum(axis=0), np.maximum(total + apart, 0.0)
        doubt *= total / np.where(apart > 0, apart, 1)
        return total + fixed, doubt + fixed / math.sqrt(degrees)


def levels_of(maximum: Maximum, posterior: Posterior, deviation: float) -> tuple[Levels, ...]:
    """`deviation` is that of a scaled effect with the noise's variance, in the response's units."""
    grouped, found = maximum.grouped, []
    unit = math.ldexp(maximum.response_unit, int(grouped.gram.design.exponents[-1]))
    for number, grouping in enumerate(grouped.groupings):
        sizes = np.abs(grouping.coding.to_raw).max(axis=1, keepdims=True)
        to_raw = grouping.coding.to_raw / sizes  # a unit may be too large to square
        squares = np.einsum("st,tul,su->sl", to_raw, posterior.covariances[number], to_raw)
        arrays = posterior.effects[number][:, -1] * unit, np.sqrt(abs(squares)) * sizes * deviation
        found.append(Levels(grouped.by_level.indexes[number], grouping.coding, *arrays))
    return tuple(found)


@dataclass(frozen=True, eq=False)
class MixedPredictor(Predictor):
    """A level that the fit never saw has the effect 0."""

    random: tuple[Levels, ...] = ()
    factors: Spellings = field(default_factory=dict)
    """Those that were written out as slopes. No other level has a column."""

    def __post_init__(self) -> None:
        super().__post_init__()
        formula = self.sums.layout.formula
        for levels, effect in zip(self.random, formula.groupings, strict=True):
            levels.require_fit(effect, len(formula.slopes))
        for _, condition in self._conditions:
            require_row_by_row(condition)
            require(set(condition.columns()) <= set(formula.columns), "wrong factors")

    @property
    def _conditions(self) -> list[tuple[str, Node]]:
        """For each of the factors, that a row has one of its levels."""
        return [
            (source, parse(" | ".join(f"{source} == {level}" for level in levels)))
            for source, levels in self.factors.items()
        ]

    def as_sql(self) -> str:
        writer, formula, parts = Writer(self), self.sums.layout.formula, []
        for levels, effect in zip(self.random, formula.groupings, strict=True):
            factors = np.einsum("tv,tl->vl", levels.coding.matrix, levels.values)
            variables = ["1", *map(shifted, effect.slopes, levels.coding.origins.T)]
            for variable, own in zip(variables, factors, strict=True):
                parts.append(f"{variable} * {writer.by_level(effect, levels.keys, own, '0e0')}")
        return writer.expression(parts, [f"NOT {sql.value(test)}" for _, test in self._conditions])

    def located(self, block: Block) -> tuple[list[Codes], list[Floats]]:
        """For each grouping, the rows' levels and their terms."""
        slopes, effects = slopes_of(block), self.sums.layout.formula.groupings
        pairs = zip(self.random, effects, strict=True)
        codes = [levels.keys.numbers(keys_for(block, effect)) for levels, effect in pairs]
        with np.errstate(invalid="ignore"):
            return codes, [levels.coding.terms(slopes) for levels in self.random]

    def _add_effects(
        self, block: Block, chunk: Chunk, refuse: bool, means: Floats
    ) -> tuple[Mask | None, Mask | None]:
        for levels, codes, terms in zip(self.random, *self.located(block), strict=True):
            means += np.einsum("tr,tr->r", terms, levels.values[:, codes] * (codes >= 0))
        usable, undetermined = super()._add_effects(block, chunk, refuse, means)
        for source, condition in self._conditions:
            unseen = decide(condition, chunk.columns, chunk.rows)[1] & (
                True if usable is None else usable
            )
            if refuse and unseen.any():
                raise GramianError(
                    f"{source} at {chunk.place(int(unseen.argmax()))} is a level that the fit "
                    f"never saw (it saw {listed(self.factors[source])}). To predict NaN for such "
                    'rows, pass unseen="nan" (--unseen nan).'
                )
            usable = ~unseen if usable is None else usable & ~unseen
        return usable, undetermined


@dataclass(frozen=True, eq=False, kw_only=True)
class UncertainPredictor(MixedPredictor):
    """It is given the whitener of the fixed part, in the Gram's scaled units."""

    posterior: Posterior
    unit: float
    """A weight of 1, in those units."""
    degrees: float
    """The least of the coefficients'."""

    def apply(
        self, encoder: Encoder, rows: Floats, chunk: Chunk, out: Floats | None = None, at: int = 0
    ) -> Predictions:
        found = super().apply(encoder, rows, chunk, out, at)
        if rows.shape[1] == 1:
            return found
        if (block := encoder.encode(chunk, True)).layout is None:
            return found._replace(doubt=np.full(chunk.rows, np.nan))
        whitened, whitener = np.empty((rows.shape[1] - 1, chunk.rows)), rows[:, 1:].copy()
        combine(block, self.sums.frame, whitener, len(whitened), self.exact, whitened)
        whitened = whitened[: self.posterior.effects[0].shape[1] - 1]  # without any padding
        with np.errstate(invalid="ignore"):
            variances, doubt = self.posterior.variances(
                whitened, *self.located(block), self.degrees
            )
        found.values[1] = np.where(np.isnan(found.values[0]), np.nan, variances * self.unit)
        return found._replace(doubt=doubt * self.unit)
