"""Targets with repeated values. Each such value owns a bin of a continuous line.

The flow learns a density on that line, and a value's probability is the mass of its bin. `edges`
runs in NumPy alone, since it has no gradient; `inverse` is written against a namespace `xp`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.encodings.bijections import Array

# A value this many steps from a point of a grid is on it, as float32 may have left it.
ON_GRID = 1e-4


@dataclass(frozen=True)
class ValueGrid:
    """The values (origin + k step) / denominator for whole k.

    Dividing last makes a decimal step exact: 391 / 10 is 39.1, and 391 * 0.1 is not.
    """

    origin: float
    step: float
    denominator: float = 1.0

    @property
    def spacing(self) -> float:
        return self.step / self.denominator

    def snap(self, xp: Any, x: Array) -> Array:
        index = xp.round((x * self.denominator - self.origin) / self.step)
        return (index * self.step + self.origin) / self.denominator

    def describe(self) -> str:
        return f"grid of step {self.spacing:.6g}"


@dataclass(frozen=True)
class Heaps:
    """A grid that most values are rounded to, and the `share` of the line that is left for others.

    Each point of the grid owns the middle of its step. The values between two points keep their
    order in what remains, so the flow sees one smooth density and need not learn a comb.
    """

    grid: ValueGrid
    share: float

    def holds(self, x: Floats) -> Mask:
        return abs(x - self.grid.snap(np, x)) <= ON_GRID * self.grid.spacing

    def place(self, x: Floats, side: float) -> Floats:
        """Where values lie on the line: on the grid, at the lower (-1) or upper (1) edge."""
        nearest, on = self.grid.snap(np, x), self.holds(x)
        offset = np.where(on | np.isinf(x), 0.0, x - nearest)
        return nearest + self.share * offset + np.where(on, side, np.sign(offset)) * self._half

    def inverse(self, xp: Any, position: Array) -> Array:
        nearest = self.grid.snap(xp, position)
        offset = position - nearest
        return nearest + (offset - xp.clip(offset, -self._half, self._half)) / self.share

    def describe(self) -> str:
        return f"mostly in steps of {self.grid.spacing:.6g}"

    @property
    def _half(self) -> float:
        return (1 - self.share) * self.grid.spacing / 2


@dataclass(frozen=True)
class PointMass:
    """A value that is far more common than its neighbours, with `width` of the line to itself."""

    value: float
    width: float


@dataclass(frozen=True)
class Bins:
    """Any of a grid, point masses, and heaps on a coarser grid.

    `masses` lie inside the range, in increasing order, and push the values above them along the
    line. A `floor` or `cap` ends the range: its bin is the whole half-line beyond it.
    """

    grid: ValueGrid | None = None
    masses: tuple[PointMass, ...] = ()
    floor: PointMass | None = None
    cap: PointMass | None = None
    heaps: Heaps | None = None

    @property
    def unit(self) -> float:
        """What a bin's mass is divided by, to compare with a density."""
        return self.grid.spacing if self.grid else 1.0

    @property
    def slope(self) -> float:
        """How fast a value without a bin moves along the line."""
        return self.heaps.share if self.heaps else 1.0

    @property
    def values(self) -> tuple[float, ...]:
        """The values of all the point masses."""
        return tuple(mass.value for mass in (self.floor, *self.masses, self.cap) if mass)

    @property
    def end_widths(self) -> tuple[float, float]:
        """How far the half-infinite bins are filled in training."""
        return self.floor.width if self.floor else 1.0, self.cap.width if self.cap else 1.0

    def edges(self, x: Floats) -> tuple[Floats, Floats]:
        """The ends of each value's bin, which are equal for a value that has none."""
        half = self.grid.spacing / 2 if self.grid else 0.0
        x = self.grid.snap(np, x) if self.grid else x
        values = [mass.value for mass in self.masses]
        pushes = np.cumsum([0.0, *(mass.width for mass in self.masses)])
        low = self._place(x - half, -1) + pushes[np.searchsorted(values, x, side="left")]
        high = self._place(x + half, +1) + pushes[np.searchsorted(values, x, side="right")]
        if self.floor:
            low = np.where(x <= self.floor.value, -np.inf, low)
        if self.cap:
            high = np.where(x >= self.cap.value, np.inf, high)
        return low, high

    def inverse(self, xp: Any, position: Array) -> Array:
        """The value whose bin holds each position."""
        x, starts = position, [float(self._place(np.array(m.value), 0)) for m in self.masses]
        for mass, start in zip(self.masses, starts, strict=True):
            x = xp.where(x > start, xp.clip(x - mass.width, start, None), x)
        if self.heaps:
            line, x = x, self.heaps.inverse(xp, x)
            # There and back again, a point mass would lose its last digit.
            for mass, start in zip(self.masses, starts, strict=True):
                x = xp.where((line >= start) & (line <= start), mass.value, x)
        if self.grid:
            x = self.grid.snap(xp, x)
        if self.floor:
            x = xp.clip(x, self.floor.value, None)
        return xp.clip(x, None, self.cap.value) if self.cap else x

    def impossible(self, x: Floats) -> Mask:
        """Which values within the range are never drawn."""
        return np.zeros(x.shape, dtype=bool)

    @property
    def is_even(self) -> bool:
        """Whether every bin is one step of a grid."""
        masses = filter(None, (self.floor, *self.masses, self.cap))
        return bool(self.grid) and not self.heaps and all(m.width <= self.unit for m in masses)

    def describe(self) -> str:
        masses = [mass for mass in (self.floor, *self.masses, self.cap) if mass]
        words = [part.describe() for part in (self.grid, self.heaps) if part]
        if listed := (self.masses if self.grid else masses):
            words.append("point mass at " + ", ".join(f"{mass.value:.6g}" for mass in listed))
        return ", ".join(words)

    def _place(self, x: Floats, side: float) -> Floats:
        return self.heaps.place(x, side) if self.heaps else x


@dataclass(frozen=True)
class Levels:
    """A few unevenly spaced values and nothing between them. Level k owns the bin around k."""

    values: tuple[float, ...]

    grid = heaps = None
    is_even = False
    unit = slope = 1.0
    end_widths = (1.0, 1.0)

    def edges(self, x: Floats) -> tuple[Floats, Floats]:
        """The ends of each value's bin. A value between two levels gets the edge they share."""
        fences = np.r_[-np.inf, np.arange(len(self.values) - 1) + 0.5, np.inf]
        low = fences[np.searchsorted(self.values, x, side="left")]
        return low, fences[np.searchsorted(self.values, x, side="right")]

    def inverse(self, xp: Any, position: Array) -> Array:
        """The value whose bin holds each position."""
        x = xp.zeros_like(position) + self.values[0]
        for level, value in enumerate(self.values[1:]):
            x = xp.where(position > level + 0.5, value, x)
        return x

    def impossible(self, x: Floats) -> Mask:
        """Which values within the range are never drawn."""
        return ~np.isin(x, self.values)

    def describe(self) -> str:
        return f"{len(self.values)} levels"


def dequantise(bins: Bins | Levels, x: Floats, fraction: Floats | float) -> tuple[Floats, Floats]:
    """A position in each value's bin, for a `fraction` in (0, 1), and the log of its weight.

    The mean of weight times density over a uniform fraction is the bin's mass over `bins.unit`.
    A value that has no bin has one place, and `bins.slope` as its weight.
    """
    low, high = bins.edges(x)
    open_below, open_above = np.isinf(low), np.isinf(high)
    low, high = np.where(open_below, high, low), np.where(open_above, low, high)
    # A half-line is filled by half a logistic distribution, which is flat at the finite end.
    depth = np.where(open_below, 1 - fraction, fraction)
    width = np.where(open_below, *bins.end_widths)
    tail, tail_rate = width * np.arctanh(depth), width / (1 - depth**2)
    position = low + (high - low) * fraction + tail * open_above - tail * open_below
    rate = np.where(open_below | open_above, tail_rate, high - low) / bins.unit
    return position, np.log(np.where(rate > 0, rate, bins.slope))
