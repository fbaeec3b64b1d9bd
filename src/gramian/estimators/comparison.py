"""Two nested models, tested against each other."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack, overload

from gramian.errors import GramianError
from gramian.estimators.least_squares.comparison import f_test
from gramian.estimators.least_squares.result import Fit
from gramian.options import Data, RefitKeywords, documented, options_of
from gramian.present.result_tables import Comparison, LikelihoodRatio

if TYPE_CHECKING:
    from gramian.estimators.mixed.mixed import Mixed


@overload
def compare(
    small: Fit, large: Fit, *, source: Data = None, **options: Unpack[RefitKeywords]
) -> Comparison: ...
@overload
def compare(small: Fit | Mixed, large: Fit | Mixed) -> Comparison | LikelihoodRatio: ...
@documented
def compare(
    small: Fit | Mixed, large: Fit | Mixed, *, source: Data = None, **options: Unpack[RefitKeywords]
) -> Comparison | LikelihoodRatio:
    """Test a fit against a larger one on the same rows, by F and by the likelihood ratio.

    If the larger fit is robust, F is a Wald test with its covariance. Mixed models have only
    the likelihood ratio, and are refitted by ML if their fixed terms differ.

    Parameters
    ----------
    small, large
        Two least-squares fits or mixed models, of which one holds the other.
    source
        The rows, if only they can show that: as when one factor's levels lie within another's.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["z"] = [2, 7, 1, 8, 2, 8]
    >>> fit = gr.fit("y ~ x + z", rows)
    >>> round(gr.compare(gr.fit("y ~ x", rows), fit).f, 2)
    4.59
    """
    parsed = options_of(options, RefitKeywords)
    if isinstance(small, Fit) and isinstance(large, Fit):
        return f_test(small, large, source, parsed)
    if "mixed" not in {getattr(each, "estimator", None) for each in (small, large)}:
        raise GramianError(
            "compare takes two least-squares fits, each of one response, or mixed models."
        )
    if source is not None or options:
        raise GramianError("Mixed models are compared from their sums: give no source or options.")
    from gramian.estimators.mixed.comparison import likelihood_ratio

    return likelihood_ratio(small, large)
