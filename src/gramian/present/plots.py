"""Pictures of a least-squares fit, from summaries of its rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import special

from gramian.inference.diagnostics.clouds import Cloud
from gramian.inference.diagnostics.evidence import Evidence
from gramian.inference.diagnostics.spread import Spread
from gramian.linalg.matrices import Floats
from gramian.present.figures import ACCENT, COLOURS, FAINT, INK, PANEL, key, label, literal, panels

_DENSITY = LinearSegmentedColormap.from_list("density", ["#b9d2e6", INK, "#0b2438"])


def _dots(axes: Axes, x: Floats, y: Floats, many: bool) -> None:
    size = 8 if many else 16
    axes.scatter(x, y, size, INK, linewidths=0, alpha=0.7, rasterized=len(x) > 500)


def _draw(axes: Axes, cloud: Cloud, base: Callable[[Floats], Floats] = np.zeros_like) -> None:
    """The cloud's heights are measured from the curve `base`."""
    if cloud.binned and (grid := cloud.grid) is not None:
        counts, norm = np.ma.masked_equal(grid.counts.T, 0), LogNorm(1, max(grid.counts.max(), 10))
        x, y = np.meshgrid(grid.edges(0), grid.edges(1))
        mesh = QuadMesh(np.stack([x, y + base(x)], 2), array=counts, cmap=_DENSITY, norm=norm)
        mesh.set(rasterized=True, antialiased=False, edgecolor="none")
        axes.add_collection(mesh, autolim=False)
        x, y, _ = grid.occupied()
        axes.update_datalim(np.c_[x, y + base(x)])
    x, y, _ = cloud.points
    _dots(axes, x, y + base(x), cloud.rows > 500)
    if not cloud.rows:
        axes.text(0.5, 0.5, "No residuals to show", ha="center", transform=axes.transAxes)


def _trend(axes: Axes, cloud: Cloud) -> None:
    """A local line through the nearest 40% of the rows, at quantiles of x."""
    if cloud.rows < 10:
        return
    x, y, counts = (points := cloud.weighted())[:, np.argsort(points[0])]
    shares = np.cumsum(counts) / counts.sum()
    centres, trend = np.unique(x[np.searchsorted(shares, np.linspace(0.005, 0.995, 40))]), []
    if len(centres) < 2:
        return
    x, scale = (x - x[0]) / (x[-1] - x[0]), np.abs(y).max() or 1.0
    for centre in (centres - points[0].min()) / np.ptp(points[0]):
        nearest = np.argsort(distances := np.abs(x - centre))
        needed = max(0.4 * counts.sum(), 9)
        reach = distances[nearest][np.searchsorted(np.cumsum(counts[nearest]), needed)] + 1e-9
        weights = counts * np.clip(1 - (distances / reach) ** 3, 0, 1) ** 3
        offsets = x - (middle := np.average(x, weights=weights))
        slope = (weights * offsets * y / scale).sum() / (weights * (offsets**2 + 1e-9)).sum()
        trend.append(np.average(y, weights=weights) + slope * scale * (centre - middle))
    axes.plot(centres, trend, color=ACCENT, linewidth=1.5)


def _residuals(evidence: Evidence | Spread, weighted: bool, axes: Axes) -> None:
    axes.axhline(0, color=FAINT, linewidth=0.8)
    _draw(axes, evidence.clouds[0])
    _trend(axes, evidence.clouds[0])
    up = "Weighted residual" if weighted else "Residual"
    label(axes, "Residuals against fitted", "Fitted value", up)


def _quantiles(evidence: Evidence | Spread, axes: Axes) -> None:
    positions, values = evidence.quantiles.ranked()
    axes.axline((0, 0), slope=1, color=ACCENT, linewidth=1)
    _dots(axes, special.ndtri(positions), values, len(values) > 500)
    label(axes, "Normal Q-Q", "Normal quantile", "Standardized residual")


def _scale(evidence: Evidence | Spread, axes: Axes) -> None:
    _draw(axes, evidence.clouds[1])
    _trend(axes, evidence.clouds[1])
    axes.set_ylim(bottom=0)
    label(axes, "Scale-location", "Fitted value", "√|Standardized residual|")


def _leverage(evidence: Evidence, rank: int, axes: Axes) -> None:
    axes.axhline(0, color=FAINT, linewidth=0.8)
    _draw(axes, evidence.clouds[2])
    right = axes.get_xlim()[1] * 1.05
    axes.set(xlim=(0, right), ylim=axes.get_ylim())
    leverage = np.linspace(0, min(right, 1), 200)[1:]
    for sign in (-1, 1):
        contour = sign * np.sqrt(0.5 * rank * (1 - leverage) / leverage)
        axes.plot(leverage, contour, "--", color=ACCENT, linewidth=0.9)
    noted = [row for row in evidence.noted if row.cooks_distance > 0.1]
    for row in sorted(noted, key=lambda row: -row.cooks_distance)[:3]:
        side = -1 if row.leverage > right / 2 else 1
        axes.annotate(
            literal(row.place.rpartition(", ")[2]),
            (row.leverage, row.standardized),
            (5 * side, 0),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=8,
        )
    label(axes, "Residuals against leverage", "Leverage", "Standardized residual")


def _painters(
    evidence: Evidence | Spread, rank: int, weighted: bool
) -> dict[str, Callable[[Axes], None]]:
    painters: dict[str, Callable[[Axes], None]] = {
        "Residuals against fitted": partial(_residuals, evidence, weighted),
        "Normal Q-Q": partial(_quantiles, evidence),
        "Scale-location": partial(_scale, evidence),
    }
    if isinstance(evidence, Evidence):
        painters["Residuals against leverage"] = partial(_leverage, evidence, rank)
    return painters


def diagnostics(evidence: Evidence | Spread, rank: int, weighted: bool) -> Figure:
    painters = _painters(evidence, rank, weighted).values()
    figure, axes = panels(2, 2) if len(painters) == 4 else panels(1, 3, width=3.8)
    for paint, each in zip(painters, axes, strict=True):
        paint(each)
    return figure


def diagnostic_panels(evidence: Evidence | Spread, rank: int, weighted: bool) -> dict[str, Figure]:
    """The same pictures as figures of their own, which a narrow page can stack."""
    figures = {}
    for title, paint in _painters(evidence, rank, weighted).items():
        figures[title], (axes,) = panels()
        paint(axes)
    return figures


class Curve(NamedTuple):
    """The fitted line of one level, with that level's rows."""

    label: str
    cloud: Cloud
    mean: Floats
    confidence: Floats
    prediction: Floats


class Lines(NamedTuple):
    predictor: str
    response: str
    by: str
    held: Sequence[str]
    dated: bool
    across: Floats
    curves: Sequence[Curve]
    level: float


def _alone(axes: Axes, across: Floats, curve: Curve, level: float) -> None:
    _draw(axes, curve.cloud, lambda x: np.interp(x, across, curve.mean))
    bands = (("a new row", curve.prediction, 0.1), ("the mean", curve.confidence, 0.3))
    for name, band, alpha in bands:
        text = f"{100 * level:g}% for {name}"
        axes.fill_between(across, *band.T, color=ACCENT, alpha=alpha, lw=0, label=text)
    axes.plot(across, curve.mean, color=ACCENT, linewidth=1.5)
    axes.legend(frameon=False, fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.18))


def _among_others(axes: Axes, across: Floats, curve: Curve, colour: str) -> Line2D:
    """A level's line spans only its own rows."""
    x, y, counts = curve.cloud.weighted()
    shades = 0.45 * np.sqrt(counts / counts.max()) if len(x) else None
    heights = y + np.interp(x, across, curve.mean)
    axes.scatter(x, heights, 10, colour, linewidths=0, alpha=shades, rasterized=len(x) > 500)
    ends = curve.cloud.points[0] if len(x) else across
    own = (across >= ends.min()) & (across <= ends.max())
    axes.fill_between(across[own], *curve.confidence[own].T, color=colour, alpha=0.25, lw=0)
    return axes.plot(across[own], curve.mean[own], color=colour, linewidth=1.6)[0]


def lines(fitted: Lines) -> Figure:
    figure, (axes,) = panels(width=PANEL[0] + 1.2 * bool(fitted.by))
    if fitted.by:
        pairs = zip(fitted.curves, cycle(COLOURS), strict=False)
        drawn = [_among_others(axes, fitted.across, *pair) for pair in pairs]
        key(figure, drawn, [curve.label for curve in fitted.curves], fitted.by)
    else:
        _alone(axes, fitted.across, fitted.curves[0], fitted.level)
    if fitted.dated:
        axes.xaxis_date()  # Matplotlib too counts days from 1970
        axes.tick_params("x", labelrotation=30)
    up = literal(fitted.response)
    if fitted.held:
        up = f"{up}, adjusted to\n{literal(', '.join(fitted.held), 40)}"
    title = f"Fitted lines and {100 * fitted.level:g}% bands" if fitted.by else "Fitted line"
    label(axes, title, literal(fitted.predictor), up)
    return figure
