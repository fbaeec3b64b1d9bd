"""What groups and windows share: their input checks, and their account of the rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from gramian.errors import GramianError, listed, warn
from gramian.estimators.inputs import require_responses, rows_of, uses_lags
from gramian.execution.rows import Rows
from gramian.formula.factors import Contrasts
from gramian.gram.counts import Counts
from gramian.gram.gram import Gram
from gramian.gram.summation.one_pass import recipe_of, warn_of_dropped
from gramian.options import Data, Options, option

MAX_SMALL_COLUMNS = 300


def open_rows(
    formula: object, source: Data, options: Options, reserved: Sequence[str], **order: Any
) -> Rows:
    """`order` has time, by and step, for any lags."""
    if not isinstance(formula, str):
        raise GramianError('Give a formula, such as "y ~ x", and a table or file.')
    options = replace(options, max_columns=options.max_columns or MAX_SMALL_COLUMNS)
    options = replace(options, **order) if uses_lags(formula, options) else options
    rows = rows_of(formula, source, options, reserved, "groups or windows")
    parsed = rows.encoder.formula
    require_responses(parsed)
    if not (parsed.terms or parsed.intercept):
        raise GramianError(f"The formula {parsed} has no coefficient to fit.")
    for atom in parsed.atoms:
        if isinstance(atom, Contrasts):
            raise GramianError(
                f"{atom.label} would mean something else in each group or window that lacks a "
                f"level. Write C({atom.input.text})."
            )
        if atom.learns:
            raise GramianError(
                f"{atom.label} depends on all the rows of a fit, so its coefficient would mean "
                f"something else in each group or window. {atom.alternative}."
            )
    return rows


def require_classical_errors(options: Options) -> None:
    if options.weight_kind == "sampling":
        raise GramianError(
            "Sampling weights call for robust standard errors, which groups and windows do not "
            "have. For the coefficients alone, give them as precision weights."
        )


def require_distinct(names: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise GramianError(f"The result would have two columns named {twice[0]!r}. Rename one.")


def account_for(rows: Rows, counts: Counts, keys: Sequence[str] = ()) -> None:
    """Refuse to go without rows, and warn of many dropped, as a single fit does."""
    gram = Gram(rows.encoder.formula, recipe_of(rows.encoder), counts)
    if not counts.rows:
        gram.require_rows()
    lost = [f"{name} ({count:,})" for name, count in counts.dropped_by if name in keys]
    if not warn_of_dropped(gram) and lost:  # a frame of results has no place to say so
        hint = f" If NA is a key, give an empty {option('na')}." if rows.source.paths else ""
        warn(f"Rows with a missing key are in no group, and were dropped: {listed(lost)}.{hint}")
