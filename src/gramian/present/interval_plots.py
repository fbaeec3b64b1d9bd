"""Pictures of estimates with their intervals: coefficients, adjusted means and event studies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gramian.errors import GramianError
from gramian.linalg.matrices import Floats
from gramian.present.figures import COLOURS, FAINT, PANEL, key, label, literal, panels
from gramian.present.summary import number

MOST_ROWS = 200
_MOST_TICKS = 25


class Series(NamedTuple):
    label: str
    keys: Sequence[str | float]
    estimates: Floats
    bounds: Floats


def _shifts(count: int, room: float = 0.5) -> Floats:
    """Several series stand a little apart."""
    return (np.arange(count) - (count - 1) / 2) * min(room / count, room / 3)


def _figure(series: Sequence[Series], title: str, height: float = PANEL[1]) -> tuple[Figure, Axes]:
    figure, (axes,) = panels(height=height, width=PANEL[0] + 1.2 * (len(series) > 1))
    if len(series) > 1:
        marks = [Line2D([], [], color=c, marker="o") for c, _ in zip(cycle(COLOURS), series)]
        key(figure, marks, [each.label for each in series], title)
    return figure, axes


def forest(series: Sequence[Series], names: Sequence[str], title: str, level: float) -> Figure:
    """A row for each name. A dot is filled if its interval leaves out zero."""
    if len(names) > MOST_ROWS:
        raise GramianError(f"A picture has room for {MOST_ROWS} rows, not for {len(names):,}.")
    rows = len(names) * (1 + len(series)) / 2
    figure, axes = _figure(series, "", max(min(3.6, 1.4 + 0.4 * rows), 1 + 0.22 * rows))
    axes.axvline(0, color=FAINT, linewidth=0.8)
    for each, shift, colour in zip(series, _shifts(len(series), 0.7), cycle(COLOURS)):
        heights = np.array([names.index(str(name)) for name in each.keys]) + shift
        axes.hlines(heights, *each.bounds.T, color=colour, linewidth=1.8)
        faces = np.where(np.sign(each.bounds).prod(axis=1) > 0, colour, "white")
        axes.scatter(each.estimates, heights, 24, facecolors=faces, edgecolors=colour, zorder=3)
    if len(series) == 1:
        values = axes.secondary_yaxis("right")  # a small unit would otherwise read as no effect
        values.set_yticks(heights, [number(value, 3) for value in each.estimates], fontsize=8)
        values.tick_params(length=0, labelcolor="#555c66")
        values.spines["right"].set_visible(False)
    axes.set_yticks(range(len(names)), [literal(name, 32) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.locator_params("x", nbins=4)
    label(axes, literal(title, 30), f"Estimate and {100 * level:g}% interval", "")
    return figure


def _places(axes: Axes, keys: Sequence[str | float]) -> tuple[dict[str | float, float], float]:
    """Where each key stands across, and the least gap. Text is evenly spaced."""
    distinct = list(dict.fromkeys(keys))
    if any(isinstance(each, str) for each in distinct):
        places, step = np.arange(len(distinct), dtype=float), -(-len(distinct) // _MOST_TICKS)
        names = [literal(str(each), 20) for each in distinct[::step]]
        crowded = len(names) * max(map(len, names)) > 45
        axes.set_xticks(
            places[::step], names, rotation=40 * crowded, ha="right" if crowded else "center"
        )
        axes.set_xlim(-0.5, len(distinct) - 0.5)
    elif len(places := np.array(distinct, float)) <= 8:
        axes.set_xticks(places, list(map(number, places)))
    else:
        axes.locator_params("x", nbins=8, integer=True)
    gap = np.diff(np.sort(places)).min() if len(places) > 1 else 1.0
    return dict(zip(distinct, places.tolist(), strict=True)), float(gap)


def _upright(axes: Axes, series: Sequence[Series], joined: bool) -> dict[str | float, float]:
    """An estimate without an interval, as a reference is, has a hollow dot."""
    places, gap = _places(axes, [name for each in series for name in each.keys])
    for each, shift, colour in zip(series, gap * _shifts(len(series), 0.4), cycle(COLOURS)):
        across = np.array([places[name] for name in each.keys])
        order = np.argsort(across)
        across, estimates, bounds = across[order], each.estimates[order], each.bounds[order]
        if joined and len(across) > _MOST_TICKS and not isinstance(each.keys[0], str):
            axes.fill_between(across, *bounds.T, color=colour, alpha=0.2, lw=0)
            axes.plot(across, estimates, color=colour, linewidth=1.6)
            continue
        if joined:
            axes.plot(across + shift, estimates, color=colour, linewidth=1, alpha=0.5)
        axes.vlines(across + shift, *bounds.T, color=colour, linewidth=1.8)
        faces = np.where(np.isnan(bounds[:, 0]), "white", colour)
        axes.scatter(across + shift, estimates, 26, facecolors=faces, edgecolors=colour, zorder=3)
    return places


def profiles(series: Sequence[Series], across: str, response: str, by: str, level: float) -> Figure:
    if len(series) > len(COLOURS) * 2:
        raise GramianError(
            f"A picture has room for {len(COLOURS) * 2} lines. Choose some with at=."
        )
    figure, axes = _figure(series, by)
    _upright(axes, series, len(series) > 1 or not isinstance(series[0].keys[0], str))
    title = f"Adjusted means and {100 * level:g}% intervals"
    label(axes, title, literal(across), literal(response))
    return figure


def events(series: Sequence[Series], across: str, response: str, level: float) -> Figure:
    """A dashed line passes through the latest reference period."""
    figure, axes = _figure(series, "")
    axes.axhline(0, color=FAINT, linewidth=0.8)
    places, first = _upright(axes, series, False), series[0]
    references = [
        places[k] for k, value in zip(first.keys, first.estimates, strict=True) if not value
    ]
    if references:
        axes.axvline(max(references), color=FAINT, linewidth=0.8, linestyle="--", zorder=0)
    up = f"Effect on {literal(response, 24)}"
    label(axes, f"Event study, with {100 * level:g}% intervals", literal(across), up)
    return figure


def caterpillars(terms: Sequence[tuple[str, Series]], level: float) -> Figure:
    """A panel for each grouping's term, with its levels in order of their estimates."""
    columns = min(len(terms), 2)
    figure, all_axes = panels(-(-len(terms) // columns), columns)
    for axes, (group, each) in zip(all_axes, terms, strict=False):
        count = len(each.estimates)
        ranks = np.unique(np.linspace(0, count - 1, min(count, 400)).round().astype(int))
        own, is_few = np.argsort(each.estimates, kind="stable")[ranks], count <= _MOST_TICKS
        axes.axvline(0, color=FAINT, linewidth=0.8)
        axes.hlines(
            ranks + 1, *each.bounds[own].T, color=COLOURS[0], lw=1.4 if is_few else 0.5, alpha=0.6
        )
        axes.scatter(each.estimates[own], ranks + 1, 16 if is_few else 3, COLOURS[0], zorder=3)
        if is_few:
            axes.set_yticks(ranks + 1, [literal(str(each.keys[n]), 16) for n in own], fontsize=8)
        up = "" if is_few else "Rank" if len(own) == count else f"Rank ({len(own)} levels shown)"
        title = f"{literal(each.label, 20)} by {literal(group, 20)}"
        label(axes, title, f"Effect and {100 * level:g}% interval", up)
    for spare in all_axes[len(terms) :]:
        spare.remove()
    return figure
