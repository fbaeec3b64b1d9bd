"""The command that describes columns."""

from typing import Annotated

from cyclopts import Parameter

import gramian as gr
from gramian.cli.common import READING, Files, Output, Reading, given, source_of


def describe(
    *files: Files,
    columns: Annotated[list[str] | None, Parameter(name="--column")] = None,
    discrete: list[str] | None = None,
    continuous: list[str] | None = None,
    max_values: int = 20,
    json: bool = False,
    reading: Reading = READING,
) -> None:
    """Tell each column's kind, distribution and missing values, in one pass.

    Text, booleans, constants, and whole numbers with few distinct values are discrete.
    Other numbers, and dates, are continuous.

    Example: gramian describe homes.csv --discrete postcode

    Parameters
    ----------
    columns
        A column to describe; all by default. May be repeated.
    discrete
        A column that is discrete whatever the rule says. May be repeated.
    continuous
        A column that is continuous whatever the rule says. May be repeated.
    max_values
        The most distinct values that a discrete column of whole numbers has; 20 by default.
    json
        Print one JSON object instead of the table.
    """
    description = gr.describe(
        source_of(files),
        columns=columns or (),
        discrete=discrete or (),
        continuous=continuous or (),
        max_values=max_values,
        **given(reading),
    )
    Output(json=json).deliver(description)
