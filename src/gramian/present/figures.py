"""What all the pictures share. They are made without pyplot, and so touch no global state."""

from __future__ import annotations

import io
from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gramian.errors import printable
from gramian.formula.nodes import shorten

INK, ACCENT, FAINT = "#24608f", "#c4452d", "#8a8f98"
COLOURS = (INK, ACCENT, "#2e8b57", "#d99a1e", "#7b52a1", "#3aa6b9", "#8c5a3c", "#d1699b", "#555c66")
PANEL = (4.8, 3.6)


class Picture(Figure):
    """A figure that a notebook shows whether or not pyplot was ever imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def literal(text: str, most: int = 40) -> str:
    """A name that Matplotlib will draw as it is, and not as mathematics."""
    return shorten(printable(text), most).replace("$", r"\$")


def panels(
    rows: int = 1, columns: int = 1, height: float = PANEL[1], width: float = PANEL[0]
) -> tuple[Figure, list[Axes]]:
    figure = Picture(figsize=(width * columns, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=9)
        each.locator_params(nbins=6)
    return figure, axes


def label(axes: Axes, title: str, across: str, up: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.set(xlabel=across, ylabel=up)


def key(figure: Figure, marks: Sequence[Artist], names: Sequence[str], title: str = "") -> None:
    """A legend beside the picture, where it hides nothing."""
    names, title = [literal(name, 18) for name in names], literal(title, 18)
    figure.axes[0].legend(
        marks,
        names,
        title=title,
        frameon=False,
        fontsize=9,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
