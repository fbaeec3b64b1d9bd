"""A model whose coefficients have standard errors and t tests, and its table of them."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property

import numpy as np

from gramian.estimators.answers import ModelWithAnswers
from gramian.estimators.ols import LeastSquares
from gramian.inference import distributions
from gramian.linalg.matrices import Floats, frozen
from gramian.present.summary import Summary, degrees, number, probability
from gramian.present.wording import crossing_lags_cautions


class ModelWithErrors(ModelWithAnswers):
    """Least squares, on the rows as they are or once their correlation is taken out."""

    @cached_property
    @abstractmethod
    def _solution(self) -> LeastSquares: ...

    @property
    def _estimate(self) -> LeastSquares:
        return self._solution

    @cached_property
    def _cautions(self) -> list[str]:
        return self._solution.cautions() + crossing_lags_cautions(self.gram)

    @property
    def _scales(self) -> Floats:
        return self.stderr

    @cached_property
    def coef(self) -> Floats:
        """The coefficients, in the order of `names`; NaN for aliased columns."""
        return frozen(self._solution.coef)

    @cached_property
    def stderr(self) -> Floats:
        """Their standard errors."""
        return frozen(self._solution.stderr)

    @cached_property
    def t(self) -> Floats:
        """Each coefficient over its standard error."""
        return frozen(self.coef / np.where(self.stderr > 0, self.stderr, np.nan))

    @cached_property
    def p(self) -> Floats:
        """Two-sided p-values."""
        return frozen(distributions.two_sided_p(self.t, self._each_degrees))

    @cached_property
    def vcov(self) -> Floats:
        """The coefficients' covariance. For predictions use `interval`, which keeps its digits."""
        return frozen(self._solution.vcov)

    @cached_property
    def rank(self) -> int:
        """The number of coefficients that are not aliased, without any absorbed effects."""
        return self._solution.rank

    @cached_property
    def aliased(self) -> dict[str, tuple[str, ...]]:
        """Each column that was left out, with the earlier columns that explain it."""
        return self._solution.by_name(self._solution.dependencies)

    def _columns(self, level: float) -> dict[str, Floats]:
        low, high = self.conf_int(level=level).T
        df = {"df": each} if isinstance(each := self._each_degrees, np.ndarray) else {}
        tests = {"std_error": self.stderr, **df, "statistic": self.t, "p_value": self.p}
        return {"estimate": self.coef, **tests, "conf_low": low, "conf_high": high}

    def _tests_summary(self, facts: list[str]) -> Summary:
        low, high = self.conf_int().T
        each = self._each_degrees
        columns: dict[str, Floats | list[str]] = {
            "std. error": self.stderr,
            **({"df": list(map(degrees, each))} if isinstance(each, np.ndarray) else {}),
            "t": [number(value, 4) for value in self.t],
            "p": list(map(probability, self.p)),
            "2.5%": low,
            "97.5%": high,
        }
        table, blank = self._summary(facts, **columns), ("aliased", *[""] * len(columns))
        return table._replace(
            rows=[(r[0], *blank) if r[0] in self.aliased else r for r in table.rows]
        )
