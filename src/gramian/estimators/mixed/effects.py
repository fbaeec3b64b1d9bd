"""The levels' effects given the rows, and predictions that use them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product as pairs_of
from typing import NamedTuple

import numpy as np

from gramian.estimators.mixed.likelihood import whiten
from gramian.estimators.mixed.optimum import Maximum, solving
from gramian.formula.parts import Effect
from gramian.gram.absorbed.level_sums import keys_for, slopes_of
from gramian.gram.absorbed.saved_keys import keys_from_json, keys_to_json
from gramian.gram.grouped import Coding
from gramian.gram.projection.predictor import Predictions, Predictor, combine
from gramian.io.chunk import Chunk, Mask
from gramian.io.codec import Document, decoded, encoded, require
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Block, Encoder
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

    def variances(self, whitened: Floats, codes: list[Codes], terms: list[Floats]) -> Floats:
        """Of rows' means about their predictions. A new level adds its grouping's variance."""
        total = 2 * self._between(codes, terms) if self.crossing else np.zeros(len(codes[0]))
        for number, (own, values) in enumerate(zip(codes, terms, strict=True)):
            known, new = values * (own >= 0), values * (own < 0)
            whitened -= np.einsum("tr,tkr->kr", known, self.effects[number][:, :-1, own])
            total += np.einsum("tr,tur,ur->r", known, self.covariances[number][:, :, own], known)
            total += np.square(np.einsum("tu,tr->ur", self.roots[number], new)).sum(axis=0)
        return np.asarray(np.maximum(total, 0.0) + np.square(whitened).sum(axis=0))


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

    def __post_init__(self) -> None:
        super().__post_init__()
        formula = self.sums.layout.formula
        for levels, effect in zip(self.random, formula.groupings, strict=True):
            levels.require_fit(effect, len(formula.slopes))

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
        return super()._add_effects(block, chunk, refuse, means)


@dataclass(frozen=True, eq=False, kw_only=True)
class UncertainPredictor(MixedPredictor):
    """It is given the whitener of the fixed part, in the Gram's scaled units."""

    posterior: Posterior
    unit: float
    """A weight of 1, in those units."""

    def apply(
        self, encoder: Encoder, rows: Floats, chunk: Chunk, out: Floats | None = None, at: int = 0
    ) -> Predictions:
        found = super().apply(encoder, rows, chunk, out, at)
        if rows.shape[1] > 1 and (block := encoder.encode(chunk, True)).layout is not None:
            whitened = np.empty((rows.shape[1] - 1, chunk.rows))
            whitener = np.ascontiguousarray(rows[:, 1:])
            combine(block, self.sums.frame, whitener, len(whitened), self.exact, whitened)
            with np.errstate(invalid="ignore"):
                count = self.posterior.effects[0].shape[1] - 1
                variances = self.posterior.variances(whitened[:count], *self.located(block))
            found.values[1] = np.where(np.isnan(found.values[0]), np.nan, variances * self.unit)
        return found
