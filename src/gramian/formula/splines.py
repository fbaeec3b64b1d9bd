"""R's `bs` and `ns`: their knots, and their basis as a polynomial for each interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.formula.arguments import Arguments
from gramian.formula.nodes import Node, branch, shorten
from gramian.formula.terms import Atom, numbered
from gramian.linalg.matrices import Floats

MAX_KNOTS = 500
MAX_SPLINE_DEGREE = 10


class Knots(NamedTuple):
    inner: tuple[float, ...]
    boundary: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Pieces:
    """Functions that are Σ c[j] (1-t)^(d-j) t^j, where x is the share t of the way between edges.

    In this form a B-spline's coefficients are not negative, so its zeros are exact.
    """

    edges: Floats
    coefficients: Floats
    """Shaped (intervals, d + 1, functions)."""
    slopes: Floats
    """Those below and above the edges. If there are no rows, the outer polynomials go on."""

    def derivative(self) -> Pieces:
        own, degree = self.coefficients, self.coefficients.shape[1] - 1
        j, widths = np.arange(degree)[:, None], np.diff(self.edges)[:, None, None]
        lower = ((j + 1) * own[:, 1:] - (degree - j) * own[:, :-1]) / widths
        return Pieces(self.edges, lower, np.zeros_like(self.slopes))

    def at_ends(self) -> Floats:
        return np.stack([self.coefficients[0, 0], self.coefficients[-1, -1]])


def _b_splines(knots: Knots, degree: int) -> Pieces:
    """Cox and de Boor's recursion, on each interval's polynomials."""
    low, high = knots.boundary
    every = np.array([*[low] * (degree + 1), *knots.inner, *[high] * (degree + 1)])
    edges = np.unique(every)
    coefficients = np.zeros((len(edges) - 1, degree + 1, len(every) - degree - 1))
    for interval, ends in enumerate(map(np.array, pairwise(edges))):
        last, splines = int(np.searchsorted(every, ends[0], "right")) - 1, np.ones((1, 1))
        for order in range(1, degree + 1):
            raised = np.zeros((order + 1, order + 1))
            for number, spline in enumerate(splines):
                left, right = every[last + number + 1 - order], every[last + number + 1]
                raised[number] += np.convolve(spline, (right - ends) / (right - left))
                raised[number + 1] += np.convolve(spline, (ends - left) / (right - left))
            splines = raised
        coefficients[interval, :, last - degree : last + 1] = splines.T
    return Pieces(edges, coefficients, np.zeros((0, coefficients.shape[2])))


def _null_space(constraints: Floats) -> Floats:
    """The basis that R's `qr.qty` gives, by the same two reflections."""
    rows = np.vstack([constraints, np.eye(constraints.shape[1])])
    for step in range(2):
        normal = rows[step, step:] / math.hypot(*rows[step, step:])
        normal *= -1 if normal[0] < 0 else 1
        normal[0] += 1
        rows[:, step:] -= np.outer(np.einsum("ij,j", rows[:, step:], normal) / normal[0], normal)
    return rows[2:, 2:]


def _inside(inner: Sequence[float], boundary: tuple[float, float], label: str) -> list[float]:
    """As R does, move quantiles that lie on a boundary an eighth of the way to the next."""
    knots = list(inner)
    for end in (end for end in boundary if end in inner):
        if not (others := [knot for knot in knots if knot != end]):
            raise GramianError(
                f"All the knots of {label} would be at {end:g}, where most of its values are. "
                "Give knots=, or fewer df."
            )
        nearest = min(others, key=lambda knot: abs(knot - end))
        knots = [end + (nearest - end) / 8 if knot == end else knot for knot in knots]
    return sorted(knots)


@dataclass(frozen=True, slots=True)
class BSpline(Atom):
    """Each column is an input of its own, of the kind "basis". Until the knots are known, there
    is only the spline's own input."""

    order: int = 3
    intercept: bool = False
    quantiles: int = 0
    """How many inner knots the rows must give."""
    inner: tuple[float, ...] = ()
    boundary: tuple[float, float] | None = None
    knots: Knots | None = None
    columns: tuple[Atom, ...] = ()

    parameters: ClassVar[tuple[str, ...]] = (
        *("x", "df", "knots", "degree", "intercept", "Boundary.knots"),
    )
    _constraints: ClassVar[int] = 0

    @classmethod
    def called(cls, source: Node, arguments: Arguments) -> Atom:
        order = arguments.whole("degree", 3, 1, MAX_SPLINE_DEGREE)
        intercept, inner = arguments.truth("intercept"), arguments.numbers("knots")
        fewest = order + intercept - cls._constraints
        df = arguments.whole("df", fewest, fewest, MAX_KNOTS)
        ends = sorted(arguments.numbers("Boundary.knots") or ())
        if "Boundary.knots" in arguments.nodes and not (
            len(ends) == 2 and 0 < ends[1] - ends[0] < math.inf
        ):
            raise arguments.wrong("Boundary.knots", "two different numbers, as in c(0, 100)")
        if inner is not None and len(inner) > MAX_KNOTS:
            raise arguments.wrong("knots", f"at most {MAX_KNOTS} numbers")
        if inner is not None and "df" in arguments.nodes and df != fewest + len(inner):
            raise arguments.wrong("df", f"{fewest + len(inner)} with these knots, so leave it out")
        quantiles, boundary = (
            df - fewest if inner is None else 0,
            (ends[0], ends[1]) if ends else None,
        )
        given = tuple(sorted(inner or ()))
        atom = cls(arguments.call.text, source, 1, order, intercept, quantiles, given, boundary)
        return atom if quantiles or not boundary else atom.with_knots(Knots(given, boundary))

    @property
    def needs_rows(self) -> bool:
        """Whether some of the knots come from the rows."""
        return bool(self.quantiles) or self.boundary is None

    def knots_from(self, least: float, quantiles: Sequence[float], most: float) -> Knots:
        boundary, label = self.boundary or (least, most), shorten(self.label)
        if not 0 < boundary[1] - boundary[0] < math.inf:
            raise GramianError(f"{label} needs more than one value of {self.input.label}.")
        return Knots(self.inner or tuple(_inside(quantiles, boundary, label)), boundary)

    def with_knots(self, knots: Knots) -> BSpline:
        (low, high), count = knots.boundary, len(self.inner) + self.quantiles
        if not (low < high and len(knots.inner) == count and sorted(knots.inner) == [*knots.inner]):
            raise GramianError(f"These are not the knots of {shorten(self.label)}.")
        if outside := [knot for knot in knots.inner if not low < knot < high]:
            raise GramianError(
                f"In {shorten(self.label)}, the knot {outside[0]:g} is not inside the range, from "
                f"{low:g} to {high:g}. Leave it out, or widen the range with Boundary.knots=."
            )
        pieces = self._pieces(knots)
        columns = tuple(
            Atom(name, branch("basis", (pieces, number), [self.input], name))
            for number, name in enumerate(numbered(self.label, pieces.coefficients.shape[2]))
        )
        return replace(self, knots=knots, columns=columns)

    def _pieces(self, knots: Knots) -> Pieces:
        whole, kept = _b_splines(knots, self.order), slice(not self.intercept, None)
        return Pieces(whole.edges, whole.coefficients[:, :, kept].copy(), whole.slopes[:, kept])

    @property
    def slots(self) -> tuple[tuple[Atom, ...], ...]:
        return (self.columns or (Atom(self.label, self.input),),)


@dataclass(frozen=True, slots=True)
class NaturalSpline(BSpline):
    """Cubic, with no curvature at the boundary, and straight beyond it."""

    parameters: ClassVar[tuple[str, ...]] = ("x", "df", "knots", "intercept", "Boundary.knots")
    _constraints: ClassVar[int] = 2

    def _pieces(self, knots: Knots) -> Pieces:
        cubic = BSpline._pieces(self, knots)
        # Curvatures in the units of x could overflow, and only their directions matter.
        unit = math.ldexp(1.0, -math.frexp(knots.boundary[1] - knots.boundary[0])[1])
        curvatures = replace(cubic, edges=cubic.edges * unit).derivative().derivative().at_ends()
        basis = _null_space(curvatures)
        slopes = np.einsum("ek,kc->ec", cubic.derivative().at_ends(), basis)
        coefficients = np.einsum("ijk,kc->ijc", cubic.coefficients, basis, order="C")
        return Pieces(cubic.edges, coefficients, np.ascontiguousarray(slopes))
