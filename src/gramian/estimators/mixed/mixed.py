"""The mixed model's function, settings and result."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from gramian.errors import GramianError, counted, listed, quietly
from gramian.estimators.base import Settings, immutable
from gramian.estimators.correlated import CorrelatedModel, checked_method, require_precisions
from gramian.estimators.inputs import gram_of, rows_of
from gramian.estimators.mixed.columns import Spellings, written_out
from gramian.estimators.mixed.effects import (
    Levels,
    MixedPredictor,
    Posterior,
    UncertainPredictor,
    levels_of,
)
from gramian.estimators.mixed.optimum import Maximum
from gramian.estimators.new_rows import new_rows
from gramian.execution.open_data import executor_of
from gramian.formula.parts import Effect, UncodedSlopeError, parts_of
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import Predictor, least_squares_predictor
from gramian.inference import distributions
from gramian.inference.intervals import Intervals
from gramian.inference.predictions import for_each_row, means_of
from gramian.io.codec import Document, decoded_fields, plain, require
from gramian.io.lazy_polars import pl
from gramian.linalg.matrices import Floats, product
from gramian.options import Data, Keywords, Options, SourceKeywords, documented, options_of
from gramian.pickles import portable
from gramian.present.summary import Summary, number
from gramian.rows.keys import spelled
from gramian.threads import Threads

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@portable
@dataclass(frozen=True)
class MixedSettings(Settings):
    method: str = "reml"
    written: str | None = None
    """The formula as it was given, if its random slopes had to be written out."""
    columns: dict[str, str] = field(default_factory=dict)
    """The names of those."""
    levels: Spellings = field(default_factory=dict)
    """Of the factors that they came from."""

    def __post_init__(self) -> None:
        vars(self)["method"] = checked_method(self.method)

    @classmethod
    def from_json(cls, saved: Document) -> MixedSettings:
        return cls(**decoded_fields(cls, saved))

    @property
    def request(self) -> Document:
        return {"method": self.method}

    def solve(self, gram: Gram, threads: Threads) -> Mixed:
        _require_random(gram.formula.text)
        require_precisions(gram.recipe.weight_kind, "mixed", True)
        maximum = Maximum(gram, self.method == "reml", threads)
        return Mixed(gram, self, threads, maximum.noise)._with(_maximum=maximum)._solved()


def _require_random(text: object) -> None:
    if not isinstance(text, str) or not parts_of(text).random:
        raise GramianError(
            "mixed takes a formula with a random term in brackets, such as y ~ x + (1 | group). "
            "For a model with none, use fit."
        )


@immutable
class Mixed(CorrelatedModel):
    """A linear mixed model. Its likelihood and its tests are those of R's lme4 and lmerTest."""

    settings: MixedSettings
    _variation: Floats | None = None
    """As it was saved."""

    estimator, title = "mixed", "Mixed model"
    _stored = (*CorrelatedModel._stored, "singular", "_roots")
    _reported = (*CorrelatedModel._reported, "singular", "groups")

    @property
    def method(self) -> str:
        """Which likelihood was maximised: "reml" or "ml"."""
        return self.settings.method

    @property
    def formula(self) -> str:
        """The model in R's notation."""
        return self.settings.written or self.gram.formula.text

    @property
    def _heading(self) -> tuple[str, ...]:
        return (f"Model: {self.formula}", *super()._heading[1:])

    @cached_property
    def _maximum(self) -> Maximum:
        return Maximum(self.gram, self.method == "reml", self._threads)

    @property
    def _parameters(self) -> int:
        return sum(block.terms * (block.terms + 1) // 2 for block in self.gram.formula.random)

    def _divisor(self, rank: int) -> int:
        return self.nobs - rank * (self.method == "reml")

    def _find_variation(self) -> Floats:
        return self._maximum.variation if self._variation is None else self._variation

    def _state(self, sums: bool) -> dict[str, object]:
        if not sums or self.gram.is_withheld:
            return {}
        return super()._state(sums) | {"variation": self._solution.variation}

    def _require_sound(self) -> None:
        super()._require_sound()
        shapes = [(block.terms, block.terms) for block in self.gram.formula.random]
        roots = vars(self).get("_roots")
        require(shapes and (roots is None or [r.shape for r in roots] == shapes), "wrong variances")

    @cached_property
    def singular(self) -> bool:
        """Whether a variance is zero, or a correlation ±1, or the like among several terms."""
        return self._maximum.singular

    @property
    def _effect_unit(self) -> float:
        """A scaled effect with the noise's variance has this deviation in the response's units."""
        return math.ldexp(self.sigma, -self.gram.weight_exponent)

    @cached_property
    def _roots(self) -> tuple[Floats, ...]:
        """Of each random block's covariance, in the formula's order."""
        found = self._maximum.raw_roots
        return tuple(found[block.label] * self._effect_unit for block in self.gram.formula.random)

    @cached_property
    def _posterior(self) -> Posterior:
        return Posterior(self._maximum)

    @cached_property
    def _levels(self) -> tuple[Levels, ...]:
        """In the order of the sums and of the posterior. A file's predictor has them sorted."""
        return levels_of(self._maximum, self._posterior, self._effect_unit)

    @cached_property
    def _predictor(self) -> MixedPredictor:
        fixed = least_squares_predictor(self._solution.solution)
        nulls = None if fixed.nulls is None else self._on_all(fixed.nulls)
        own = self.gram.filled.outline(), self._on_all(fixed.residual), fixed.exact, nulls
        return MixedPredictor(*own, random=self._levels, factors=self.settings.levels)

    @property
    def _population(self) -> tuple[Gram, Predictor]:
        return self._solution.gram, self._loader.predictor

    def _sql(self) -> str:
        return self._predictor.as_sql()

    def _on_all(self, rows: Floats) -> Floats:
        """Combinations of the fixed part's functions, as ones of the whole Gram's."""
        return product(rows, self.gram.functions_of(self._solution.gram))

    @cached_property
    def _intervals(self) -> Intervals:
        posterior, exponent = self._posterior, self.gram.weight_exponent
        whitener = np.ldexp(self._on_all(self._solution.classical_predictor()[1]), exponent)
        own = vars(replace(self._predictor, random=self._levels))
        predictor = UncertainPredictor(
            **own, posterior=posterior, unit=4.0**-exponent, degrees=self._degrees
        )
        spare = self.nobs - self.rank - sum(each.values.size for each in self._levels)
        return Intervals.of(predictor, whitener, self.sigma, max(spare, self._degrees))

    @property
    def groups(self) -> dict[str, int]:
        """How many levels each grouping has."""
        pairs = zip(self.gram.formula.groupings, self._predictor.random, strict=True)
        return {effect.group: len(levels.keys) for effect, levels in pairs}

    def _names_of(self, block: Effect) -> list[str]:
        return [self.settings.columns.get(name, name) for name in block.term_names]

    def _blocks(self) -> Iterator[tuple[Effect, list[str], Floats, Floats]]:
        """With their terms' names, deviations and correlations."""
        for block, root in zip(self.gram.formula.random, self._roots, strict=True):
            deviations = np.hypot.reduce(root, axis=1, initial=0.0)
            units = root / np.where(deviations > 0, deviations, np.nan)[:, None]
            correlations = np.clip(np.einsum("ik,jk->ij", units, units), -1, 1)
            yield block, self._names_of(block), deviations, correlations

    def variances(self) -> pl.DataFrame:
        """The random effects' variances and correlations, and last the noise's, as a Polars frame.

        A row has the `group`, the `term`, its `variance` and its `std_dev`. A row for a pair of
        terms names the other in `with`, and has their `correlation`, and as `variance` their
        covariance.
        """
        rows = list[tuple[object, ...]]()
        for block, names, sizes, correlations in self._blocks():
            rows += [
                (block.group, n, None, s * s, s, None)
                for n, s in zip(names, sizes.tolist(), strict=True)
            ]
            for a, b in zip(*np.triu_indices(len(names), 1), strict=True):
                covariance = np.nan_to_num(correlations[a, b]) * sizes[a] * sizes[b]
                rows.append((block.group, names[a], names[b], covariance, None, correlations[a, b]))
        rows.append(("Residual", None, None, self.sigma * self.sigma, self.sigma, None))
        schema: dict[str, Any] = dict.fromkeys(("group", "term", "with"), pl.String)
        schema |= dict.fromkeys(("variance", "std_dev", "correlation"), pl.Float64)
        return pl.DataFrame(rows, schema, orient="row")

    def random_effects(self) -> pl.DataFrame:
        """A Polars frame of `group`, `level`, `term`, the effect's `estimate` and its `std_dev`.

        They are the mean and the deviation given the rows, if the other parameters were known.
        """
        formula, frames = self.gram.formula, []
        for effect, levels in zip(formula.groupings, self._predictor.random, strict=True):
            order = levels.keys.order()
            keys = [pl.Series(spelled(values[order])) for values in levels.keys.values()]
            labels = pl.select(pl.concat_str(keys, separator=":")).to_series()
            blocks = (block for block in formula.random if block.key_texts == effect.key_texts)
            names = [name for block in blocks for name in self._names_of(block)]
            for name, estimates, sizes in zip(
                names, levels.estimates, levels.deviations, strict=True
            ):
                columns = {"term": name, "estimate": estimates[order], "std_dev": sizes[order]}
                frames.append(pl.DataFrame({"group": effect.group, "level": labels, **columns}))
        return pl.concat(frames)

    def effects(self) -> pl.DataFrame:
        """An error: this model's effects are random ones, which `random_effects` gives."""
        raise GramianError("A mixed model absorbs no effects. Use random_effects().")

    @documented
    def population_mean(self, new: Data, **options: Unpack[SourceKeywords]) -> Floats:
        """Each row's mean by the fixed terms alone, for which it needs no groups.

        Parameters
        ----------
        new
            Any source that has the fixed terms' columns.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"y": [3, 5, 9, 10, 1, 4, 6, 9], "x": [0, 1] * 4, "g": list("aabbccdd")}
        >>> gr.mixed("y ~ x + (1 | g)", rows).population_mean({"x": [0, 1]}).round(2)
        array([4.75, 7.  ])
        """
        predictor, parsed = self._loader.predictor, options_of(options, SourceKeywords)
        rows = new_rows(self._solution.gram, predictor.known(), new, parsed)
        return for_each_row(predictor, rows, predictor.mean, means_of)

    def _effects_plot(self, level: float) -> Figure:
        from gramian.present.interval_plots import Series, caterpillars

        width, panels = distributions.critical_value(level, math.inf), []
        for (group, term), own in self.random_effects().group_by(
            "group", "term", maintain_order=True
        ):
            estimates, sizes = own["estimate"].to_numpy(), own["std_dev"].to_numpy()
            bounds = estimates[:, None] + np.outer(sizes, [-width, width])
            panels.append(
                (str(group), Series(str(term), own["level"].to_list(), estimates, bounds))
            )
        return caterpillars(panels, level)

    @property
    def _noise_rows(self) -> dict[str, float]:
        return {
            f"Std. dev. of {name} by {block.group}": size
            for block, names, sizes, _ in self._blocks()
            for name, size in zip(names, sizes.tolist(), strict=True)
        }

    def _boundaries(self) -> Iterator[str]:
        if self._maximum.is_noiseless:
            yield "the residual variance is zero, but for where the search stopped"
        for (block, names, sizes, correlations), root in zip(
            self._blocks(), self._roots, strict=True
        ):
            if zeros := [name for name, size in zip(names, sizes, strict=True) if not size]:
                yield f"the variance of {listed(zeros)} by {block.group} is zero"
            elif not root.any(axis=0).all() and block.terms == 2:
                pair = f"{' and '.join(names)} by {block.group}"
                yield f"{pair} have a correlation of {correlations[0, 1]:.0f}"
            elif not root.any(axis=0).all():
                yield f"some of {listed(names)} by {block.group} determine the others"

    def _further_notes(self) -> list[str]:
        if self.singular:
            return [
                f"The fit is singular: {'; '.join(self._boundaries())}. That is where the "
                "likelihood is highest, so these rows show no more variation than that. The table "
                "holds, and a simpler model would fit as well."
            ]
        flat = (
            "The rows do not determine all the variances, for other values fit just as well. That "
            "happens if two groupings are the same, or if one is a fixed term too."
        )
        return [flat] * self._maximum.is_flat

    def summary(self) -> Summary:
        table = self._coefficient_table(["The degrees of freedom are Satterthwaite's"])
        groups = (f"{name} ({counted(count, 'level')})" for name, count in self.groups.items())
        return table._replace(lead=(*table.lead, f"Groups: {', '.join(groups)}"))

    def _summaries(self) -> list[Summary]:
        rows, width = [], max(block.terms for block in self.gram.formula.random) - 1
        for block, names, sizes, correlations in self._blocks():
            for n, (name, size) in enumerate(zip(names, sizes.tolist(), strict=True)):
                earlier = [f"{value:z.3f}".replace("nan", "NaN") for value in correlations[n, :n]]
                rows.append(
                    [f"{name} by {block.group}", number(size * size), number(size), *earlier]
                )
        rows.append(["Residual", number(self.sigma * self.sigma), number(self.sigma)])
        header = ("effect", "variance", "std. dev.", *["correlation", *[""] * width][:width])
        rows = [row + [""] * (len(header) - len(row)) for row in rows]
        return [self.summary(), Summary("Random effects", (), header, rows)]

    def to_dict(self) -> Document:
        return super().to_dict() | {"variances": plain(self.variances().to_dicts())}


def _summary_of(
    text: str, source: Data, options: Options, method: str
) -> tuple[Gram, MixedSettings]:
    repeatable = True
    try:
        rows = rows_of(text, source, options)
        repeatable = rows.source.repeatable
        return gram_of(text, source, options, rows=rows), MixedSettings(method)
    except UncodedSlopeError:
        if not repeatable:
            raise
    with quietly():
        coded, names, levels = written_out(text, lambda formula: gram_of(formula, source, options))
    return gram_of(coded, source, options), MixedSettings(
        method, parts_of(text).written(), names, levels
    )


@documented
def mixed(
    data: Data,
    source: Data = None,
    /,
    *,
    method: Literal["reml", "ml"] = "reml",
    **options: Unpack[Keywords],
) -> Mixed:
    """Fit a linear mixed model, whose formula has random terms as in R's lme4.

    Parameters
    ----------
    data, source
        A formula such as "y ~ x + (1 + x | subject) + (1 | item)" and a source, or its Gram alone.
    method
        Maximise the restricted likelihood, whose variances have less bias, or the plain one.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"y": [3, 5, 9, 10, 1, 4, 6, 9], "x": [0, 1] * 4, "g": list("aabbccdd")}
    >>> fit = gr.mixed("y ~ x + (1 | g)", rows)
    >>> fit.coef.round(2), fit.stderr.round(2)
    (array([4.75, 2.25]), array([1.62, 0.48]))
    """
    settings, parsed = MixedSettings(method), options_of(options)
    _require_random(data.formula.text if isinstance(data, Gram) else data)
    require_precisions(parsed.weight_kind, "mixed", True)
    if isinstance(data, Gram):
        return settings.solve(gram_of(data, source, parsed), executor_of(parsed))
    gram, settings = _summary_of(str(data), source, parsed, settings.method)
    return settings.solve(gram, executor_of(parsed))
