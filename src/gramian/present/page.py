"""The report: one HTML page with no script, which fetches nothing."""

from __future__ import annotations

import base64
import io
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from gramian.errors import printable
from gramian.inference.diagnostics.findings import Finding
from gramian.linalg.matrices import Floats
from gramian.present.markup import html_table
from gramian.present.summary import Summary, number

_MOST_TERMS = 24
_CAPTIONS = {
    "Fitted line": "The rows, the fitted mean, and 95% bands for the mean and for a new row.",
    "Coefficients": (
        "Each is in its own column's units. A dot is hollow where the sign is in doubt."
    ),
    "Random effects": (
        "Each level's effect, drawn towards 0 the more, the fewer rows it has. Normal effects make "
        "an S-shaped curve."
    ),
    "Residuals against fitted": (
        "Should be a level band about 0. A bend means curvature, and a funnel unequal variance."
    ),
    "Normal Q-Q": (
        "Normal noise lies along the line. Ends that turn away from it are heavy tails or outliers."
    ),
    "Scale-location": (
        "The trend should be level. If it slopes, the noise changes with the fitted value."
    ),
    "Residuals against leverage": (
        "Rows far to the right and far from 0 sway the fit. Dashed curves, where in view, mark a "
        "Cook's distance of 0.5."
    ),
}


def _times(name: str) -> str:
    return "" if name == "Intercept" else f" × {name}"


def equation(
    response: str, names: Sequence[str], coef: Floats, offsets: Sequence[str]
) -> list[str]:
    """The fitted equation, in pieces that a line may break between."""
    terms = [
        f"{'−' if value < 0 else '+'} {number(abs(value), 5)}{_times(name)}"
        for name, value in zip(names, coef, strict=True)
        if not math.isnan(value)
    ]
    if len(terms) > _MOST_TERMS:
        terms[_MOST_TERMS:] = [f"+ {len(terms) - _MOST_TERMS:,} more terms"]
    terms += [f"+ {offset}" for offset in offsets]
    first = terms[0].removeprefix("+ ").replace("− ", "−", 1) if terms else "0"
    return [f"{response} =", first, *terms[1:]]


def _embedded(figure: Figure) -> str:
    """As an image, in which nothing can run. Its text is left for the browser's fonts to draw."""
    buffer = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "0"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator")))
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _shared_folder(paths: Sequence[str]) -> str:
    """The folder that all the files lie in, which says nothing to a reader of the page."""
    folder = paths[0][: paths[0].rfind(os.sep) + 1] if paths else ""
    while not all(path.startswith(folder) for path in paths):
        folder = folder[: folder.rfind(os.sep, 0, -1) + 1]
    return folder


def render(
    terms: Sequence[str],
    fit: Summary,
    tables: Mapping[str, Summary],
    findings: Sequence[Finding] | None,
    figures: Mapping[str, Figure],
    paths: Sequence[str],
) -> str:
    """`tables` follow the pictures, by heading. `findings` is None if none were sought."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    folder = _shared_folder(paths)
    environment.filters.update(
        text=printable,
        number=number,
        table=html_table,
        place=lambda place: printable(place.removeprefix(folder)),
    )
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    pictures = [(title, _embedded(each), _CAPTIONS[title]) for title, each in figures.items()]
    values = {"fit": fit, "tables": tables, "findings": findings}
    return template.render(terms=terms, pictures=pictures, **values)
