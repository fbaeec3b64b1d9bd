"""Pictures of how coefficients move: with the steps of descent, or with a penalty."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gramian.formula.layout import Indices
from gramian.linalg.matrices import Floats
from gramian.present.figures import ACCENT, FAINT, INK, label, literal, panels

_NAMED, _MOST_LINES = 10, 200
_LARGEST = 1e200


def _traces(axes: Axes, across: Floats | Indices, coef: Floats, names: Sequence[str]) -> None:
    """A line for each column of `coef`. Those that go furthest are coloured and named."""
    order = np.argsort(-np.nan_to_num(np.abs(coef)).max(axis=0, initial=0.0), kind="stable")
    axes.axhline(0, color=FAINT, linewidth=0.8)
    if len(order) > _NAMED:
        axes.plot(across, coef[:, order[_NAMED:_MOST_LINES]], color=FAINT, linewidth=0.6, alpha=0.5)
    if len(named := np.sort(order[:_NAMED])):
        lines = axes.plot(across, coef[:, named], linewidth=1.4)
        # With a space in front, a name that starts with an underscore is not hidden.
        labels = [f" {literal(names[i], 22)}" for i in named]
        axes.legend(
            lines, labels, frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1)
        )


def _count_steps(axes: Axes, step: Indices) -> None:
    if step.max(initial=0) > 1000:  # most of the movement is in the first few
        axes.set_xscale("symlog", linthresh=1)
        axes.set_xlim(left=0)
    else:
        axes.locator_params("x", integer=True)


def descent(step: Indices, cost: Floats, coef: Floats, names: Sequence[str]) -> Figure:
    """The cost at each recorded step, and the path: `coef` has a row for each of them."""
    figure, (left, right) = panels(1, 2)
    drawable = (np.abs(np.c_[cost, coef]) < _LARGEST).all(axis=1)  # a divergence may overflow
    step, cost, coef = step[drawable], cost[drawable], coef[drawable]
    left.plot(step, cost, ".-" if len(step) < 50 else "-", color=INK)
    if len(cost) and 0 < 100 * cost.min() < cost.max():
        left.set_yscale("log")
    _count_steps(left, step)
    label(left, "Cost", "Step", "Cost")
    if len(names) == 2 and len(coef):
        right.plot(*coef.T, ".-", color=INK, markersize=3, linewidth=0.9)
        right.scatter(*coef[0], facecolors="white", edgecolors=INK, zorder=3, label="start")
        right.scatter(*coef[-1], color=ACCENT, zorder=3, label="end")
        right.legend(frameon=False, fontsize=8)
        label(right, "Path", literal(names[0]), literal(names[1]))
    else:
        _traces(right, step, coef, names)
        _count_steps(right, step)
        label(right, "Path", "Step", "Coefficient")
    return figure


def penalty_path(penalties: Floats, coef: Floats, names: Sequence[str], title: str) -> Figure:
    """`coef` has a row for each penalty. The intercept, which is not penalised, is left out."""
    first, order = int(tuple(names[:1]) == ("Intercept",)), np.argsort(penalties)
    figure, (axes,) = panels()
    figure.set_figwidth(6.4)
    _traces(axes, penalties[order], coef[order, first:], names[first:])
    if penalties.min() > 0:
        axes.set_xscale("log")
    elif penalties.max() > 0:
        axes.set_xscale("symlog", linthresh=penalties[penalties > 0].min())
    label(axes, title, "Penalty", "Coefficient")
    return figure
