"""What a fit can test from its Gram and its covariance, with no pass over the rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gramian.design.syntax import shorten
from gramian.errors import GramianError, listed
from gramian.gram.gram import frozen
from gramian.inference import distributions
from gramian.inference.hypotheses import Hypothesis, in_sequence, restricted
from gramian.inference.inflation import inflation_factors
from gramian.inference.restrictions import read_restrictions
from gramian.inference.submodels import each_last
from gramian.models.estimated import Estimated
from gramian.models.tables import Anova, Inflation, Test
from gramian.present import wording

_ANOVA_KINDS = {"sequential": 1, "1": 1, "i": 1, "2": 2, "ii": 2}


class Testable(Estimated):
    @property
    def _heading(self) -> tuple[str, ...]:
        return (f"Model: {shorten(self.formula, 200)}", *self._lead())

    def _f_test(self, hypothesis: Hypothesis) -> tuple[float, float]:
        f = hypothesis.f(self._variance, self._sandwich)
        return f, float(distributions.f_tail(f, hypothesis.df, self._degrees))

    def _test_notes(self, undefined: bool) -> tuple[str, ...]:
        if not self._solution.sse:
            return ("The fit is perfect, so tests are undefined.",)
        if self._sandwich is None:
            return ()
        notes = [f"F is a Wald test with the robust covariance, on {self._degrees:,} residual df."]
        return (*notes, *wording.robust_notes(self._sandwich, [], math.nan if undefined else 0.0))

    def test(self, hypothesis: str | Sequence[str]) -> Test:
        """The F test of linear equations in the coefficients, such as "a = b, c = 0".

        An expression alone is tested against zero, and so are all the coefficients of a term.
        """
        texts = hypothesis if isinstance(hypothesis, list | tuple) else [hypothesis]
        if not all(isinstance(each, str) for each in texts):
            raise GramianError("Give the hypothesis as text, such as 'a = b, c = 0'.")
        text = ", ".join(map(str, texts))
        found = restricted(
            self._solution, read_restrictions(text, self.names, self.gram.design.terms)
        )
        f, p = self._f_test(found)
        notes = self._test_notes(math.isnan(f))
        return Test(self._heading, notes, text, f, found.df, self._degrees, p)

    def anova(self, type: str | int = "sequential") -> Anova:
        """Each term's F test: after the terms before it, or for `type=2` after all the others.

        As in R's `car`, type II passes over the interactions that hold the term.
        """
        if (kind := _ANOVA_KINDS.get(str(type).lower())) is None:
            raise GramianError(
                f'type must be "sequential" (or 1), or "II" (or 2), not {type!r:.40}. '
                "For two fits, use compare."
            )
        solution = self._solution
        found = in_sequence(solution) if kind == 1 else each_last(solution, self._rank_tol)
        rows: list[Any] = [(t, each.df, each.squares, *self._f_test(each)) for t, each in found]
        notes = self._test_notes(any(row[1] and math.isnan(row[3]) for row in rows))
        if empty := [row[0] for row in rows if not row[1]]:
            notes += (f"Other terms leave nothing of {listed(empty)} to test.",)
        rows.append(("Residuals", self.df_resid, solution.sse, math.nan, math.nan))
        terms, *columns = zip(*rows, strict=True)
        df, squares, f, p = map(np.array, columns)
        with np.errstate(over="ignore"):
            squares = np.ldexp(squares, 2 * self._exponent)
        arrays = map(frozen, (df, squares, squares / np.where(df, df, np.nan), f, p))
        return Anova(self._heading, notes, ("sequential", "type II")[kind - 1], terms, *arrays)

    def vif(self) -> Inflation:
        """How far the other terms inflate each term's variance; generalised for several columns."""
        found = list(inflation_factors(self._solution))
        df, vif = np.array([row[1] for row in found], int), np.array([row[2] for row in found])
        notes = ["Without an intercept the columns are not centred."] * (
            not self.gram.formula.intercept
        )
        notes += ["The aliased columns are left out."] * (self.rank < len(self.names))
        arrays = map(frozen, (df, vif, vif ** (0.5 / np.maximum(df, 1))))
        return Inflation(self._heading[:1], tuple(notes), tuple(row[0] for row in found), *arrays)
