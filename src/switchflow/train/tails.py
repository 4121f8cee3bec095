"""The spread and the tails of the network's noise.

A Gaussian base charges an outlier thousands of nats, and a network that has seen its rows is too
sure of new ones. So the network's output z is a standard normal variable g widened by a
piecewise-linear map, chosen on held-out rows, that is linear in the bulk and gives power-law tails.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow import blocks
from switchflow.flow.control import Control, concatenate
from switchflow.kernels.network import TAIL_POWER

_KNOTS_BEYOND_ONSET = np.array([0, 0.35, 0.75, 1.25, 2, 3, 4.5, 6.5, 9])
_SPREADS = (1.0, 1.03, 1.07, 1.12, 1.2, 1.3, 1.45, 1.6, 1.8, 2.1)
# Nats, over all held-out rows, that a wider spread or earlier tails must gain to be believed.
_SPREAD_EVIDENCE = 2.5
_TAIL_EVIDENCE = 2.5


@dataclass(frozen=True)
class Tails:
    """z = spread * g until |g| reaches `onset`; from there on the density of z falls as a power."""

    onset: float
    spread: float = 1.0

    @classmethod
    def choose(cls, nll: Callable[["Tails"], float], rows: float) -> "Tails":
        """The best by a total held-out `nll`. Tails start where the rows give out, or sooner."""
        latest = float(np.clip(NormalDist().inv_cdf(1 - min(3 / rows, 0.4)), 1.8, 4.0))
        onsets = [latest, *(onset for onset in (2.7, 2.0) if onset < latest)]

        def cost(tails: Tails) -> float:
            prior = _SPREAD_EVIDENCE * (tails.spread > 1) + _TAIL_EVIDENCE * (tails.onset < latest)
            return nll(tails) + prior

        spread = min((cls(onsets[len(onsets) // 2], s) for s in _SPREADS), key=cost).spread
        return min((cls(onset, spread) for onset in onsets), key=cost)

    def nll(self, z: Floats) -> Floats:
        """The negative log density of noise whose first axis is the coordinate."""
        normal, widened = self._knots
        slopes = np.diff(normal) / np.diff(widened)
        cell = np.searchsorted(widened[1:-1], abs(z))
        g = normal[cell] + slopes[cell] * (abs(z) - widened[cell])
        return (g * g / 2 + np.log(np.sqrt(2 * np.pi) / slopes)[cell]).sum(axis=0)

    def control(self, dim: int) -> Control:
        """The pieces that take z to standard normal noise."""
        normal, widened = self._knots
        slopes = np.diff(normal) / np.diff(widened)
        bends = [
            blocks.stretch(ratio, side * knot, above=side > 0, axis=axis, dim=dim)
            for axis in range(dim)
            for side in (1, -1)
            for ratio, knot in zip(slopes[1:] / slopes[:-1], normal[1:-1], strict=True)
        ]
        return concatenate([blocks.affine(np.eye(dim) / self.spread), *bends])

    @cached_property
    def _knots(self) -> tuple[Floats, Floats]:
        """Values of g and of z from zero up. The last segment runs on without end."""
        normal = self.onset + _KNOTS_BEYOND_ONSET
        growth = np.expm1((normal**2 - self.onset**2) / (2 * TAIL_POWER))
        return np.r_[0, normal], self.spread * np.r_[
            0, self.onset + growth * TAIL_POWER / self.onset
        ]
