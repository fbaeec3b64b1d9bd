"""What groups and windows share: their input checks, and their account of the rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gramian.errors import GramianError, listed, warn
from gramian.gram.gram import Counts, Gram
from gramian.gram.summarizing import recipe_of, warn_of_dropped
from gramian.models.inputs import require_responses, rows_of
from gramian.models.options import check_options
from gramian.passes import Rows
from gramian.sources.options import option

MAX_SMALL_COLUMNS = 300


def open_rows(
    formula: Any, source: Any, options: Mapping[str, Any], reserved: Sequence[str]
) -> Rows:
    check_options(options)
    if not isinstance(formula, str):
        raise GramianError('Give a formula, such as "y ~ x", and a table or file.')
    rows = rows_of(formula, source, {"max_columns": MAX_SMALL_COLUMNS, **options}, reserved)
    parsed = rows.encoder.formula
    require_responses(parsed)
    if not (parsed.terms or parsed.intercept):
        raise GramianError(f"The formula {parsed} has no coefficient to fit.")
    for atom in parsed.atoms:
        if atom.use in ("center", "scale", "poly"):
            instead = "Add raw=TRUE" if atom.use == "poly" else "Transform the column beforehand"
            raise GramianError(
                f"{atom.label} depends on all the rows of a fit, so its coefficient would mean "
                f"something else in each group or window. {instead}."
            )
    return rows


def require_classical_errors(options: Mapping[str, Any]) -> None:
    if options.get("weight_kind") == "sampling":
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
        gram.filled  # noqa: B018  (it raises, with the reason)
    lost = [f"{name} ({count:,})" for name, count in counts.dropped_by if name in keys]
    if not warn_of_dropped(gram) and lost:  # a frame of results has no place to say so
        hint = f" If NA is a key, give an empty {option('na')}." if rows.source.paths else ""
        warn(f"Rows with a missing key are in no group, and were dropped: {listed(lost)}.{hint}")
