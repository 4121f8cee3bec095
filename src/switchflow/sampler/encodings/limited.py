"""A target that other columns limit, as an end is by its start."""

from dataclasses import dataclass, replace
from typing import Any

from switchflow.sampler.encodings.bijections import Array, Standard
from switchflow.sampler.encodings.bins import Bins, PointMass
from switchflow.sampler.encodings.columns import Cells, Target, describe_limit

_NEVER = -1e300


@dataclass(frozen=True)
class Limit:
    """Another column as a lower (`side` 1) or an upper (-1) bound, which is `offset` tighter."""

    column: str
    side: int
    inferred: bool = False
    offset: float = 0.0

    def describe(self) -> str:
        shift = f" {'+' if self.side > 0 else '-'} {self.offset:.6g}" * bool(self.offset)
        return describe_limit(f"{self.column!r}{shift}", self.side, self.inferred)


@dataclass(frozen=True)
class Limited(Target):
    """A target whose ends are, in each row, the tightest of its `limits` and of `low` and `high`.

    The bijections take its distance from its one end, or the share of the way between two. An end
    with a width in `end_widths`, in those units, is a point mass; any other is a mirror.
    """

    limits: tuple[Limit, ...] = ()
    end_widths: tuple[float, float] = (0.0, 0.0)

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(limit.column for limit in self.limits)

    @property
    def has_inferred_limit(self) -> bool:
        return any(self.inferred) or any(limit.inferred for limit in self.limits)

    def ends(self, xp: Any, cells: Cells, inferred: bool = True) -> tuple[Array, Array]:
        low, high = super().ends(xp, cells, inferred)
        for limit in (limit for limit in self.limits if inferred or not limit.inferred):
            value = cells[limit.column] + limit.side * limit.offset
            if limit.side > 0:
                low = value if low is None else xp.clip(value, low, None)
            else:
                high = value if high is None else xp.clip(value, None, high)
        return low, high

    def at(self, xp: Any, cells: Cells, inputs: Any) -> Target:
        low, high = self._drawn_ends(xp, cells)
        first, last = self._place(xp, low, +1), self._place(xp, high, -1)
        scale = 1.0 if low is None or high is None else xp.where(last > first, last - first, 1.0)
        bins, (below, above) = self.bins, self.end_widths
        if isinstance(bins, Bins):
            # Where the ends meet, the one value has the upper end's bin.
            floor = xp.where(low < high, low, _NEVER) if below and above else low
            bins = replace(
                bins,
                floor=PointMass(floor, below * scale) if below else None,
                cap=PointMass(high, above * scale) if above else None,
            )
        frame = Standard(last if low is None else first, scale)
        return Target(self.name, (frame, *self.bijections), bins, low, high, self.fold)

    def bin_width(self) -> float:
        return float("inf") if self.bins else 0.0

    def describe(self) -> str:
        limits = [limit.describe() for limit in self.limits]
        ends = zip(("lower", "upper"), self.end_widths, strict=True)
        on_grid = self.bins and self.bins.grid
        masses = [f"point mass at the {end} limit" for end, width in ends if width and not on_grid]
        return ", ".join([*limits, *masses, super().describe()])

    def _drawn_ends(self, xp: Any, cells: Cells) -> tuple[Array, Array]:
        """The ends of each row: in order, and on the grid if there is one."""
        low, high = self.ends(xp, cells)
        if low is not None and high is not None:
            # Where the limits cross, those that were inferred give way.
            zero = xp.zeros_like(cells[self.reads[0]])
            low, high = low + zero, high + zero
            most = self.ends(xp, cells, inferred=False)[1]
            low = low if most is None else xp.clip(low, None, most)
            high = xp.clip(high, low, None)
        if grid := self.bins and self.bins.grid:
            inward = grid.spacing * (0.5 - 1e-6)
            low = None if low is None else grid.snap(xp, low + inward)
            high = None if high is None else grid.snap(xp, high - inward)
        return low, high

    def _place(self, xp: Any, end: Array, side: int) -> Array:
        """Where an end lies on the line of the bins: at the outer edge of its own."""
        if end is None or not isinstance(self.bins, Bins):
            return end
        place = end - side * self.bins.grid.spacing / 2 if self.bins.grid else end
        for mass in self.bins.masses:
            passed = end > mass.value if side > 0 else end >= mass.value
            place = xp.where(passed, place + mass.width, place)
        return place
