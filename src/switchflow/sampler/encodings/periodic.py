"""Columns that go round a circle, as angles and hours do."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from switchflow.sampler.encodings.bijections import Array, Standard, chain_forward
from switchflow.sampler.encodings.columns import Cells, Given, Target
from switchflow.sampler.encodings.folds import remainder
from switchflow.tables.timescale import TimeScale


@dataclass(frozen=True)
class PeriodicTarget(Target):
    """A target whose `high` is its `low` again.

    A flow on the line must cut the circle somewhere. So it is given the angle from a direction that
    follows the context, and the cut lies opposite. That direction is atan2(sine, cosine), each
    affine in the flow's inputs with its constant last.
    """

    cosine: tuple[float, ...] = ()
    sine: tuple[float, ...] = ()

    @property
    def reads_inputs(self) -> bool:
        return bool(self.cosine)

    @cached_property
    def circle(self) -> tuple[float, float]:
        """Where the period starts on the line of the bins, and its length there."""
        period = np.array([self.low, self.high])
        start, stop = self.bins.edges(period)[0] if self.bins else period
        return float(start), float(stop - start)

    def at(self, xp: Any, cells: Cells, inputs: Any) -> Target:
        if not self.cosine:
            return self
        sine, cosine = (
            sum((inputs[i] * w for i, w in enumerate(weights[:-1]) if w), weights[-1])
            for weights in (self.sine, self.cosine)
        )
        frame = Standard(xp.atan2(sine, cosine) * (self.circle[1] / (2 * np.pi)), 1.0)
        return replace(self, bijections=(frame, *self.bijections), cosine=(), sine=())

    def start(self) -> Array:
        return chain_forward(np, self.bijections, self.circle[0])

    def settle(self, xp: Any, x: Array) -> Array:
        start, length = self.circle
        middle = start + length / 2
        return super().settle(xp, middle + remainder(xp, x - middle, length))

    def describe(self) -> str:
        bins = [self.bins.describe()] if self.bins else []
        return ", ".join([*bins, f"periodic from {self.low:.6g} to {self.high:.6g}"])


@dataclass(frozen=True)
class PeriodicNumber(Given):
    """A context column whose `high` is its `low` again. Any number is a place on that circle."""

    name: str
    low: float
    high: float
    time: TimeScale | None = field(default=None, kw_only=True)

    bijections, labels, width, known = (), (), 2, (-np.inf, np.inf)

    def expand(self, xp: Any, values: Array) -> list[Array]:
        """The sine and the cosine, each with unit spread."""
        period = self.high - self.low
        angle = remainder(xp, values - self.low, period) * (2 * np.pi / period)
        # ONNX Runtime has a sine in float64 in releases that have no cosine.
        return [xp.sin(angle + turn) * 2**0.5 for turn in (0.0, np.pi / 2)]

    def describe(self) -> str:
        return f"periodic from {self.low:.6g} to {self.high:.6g}"
