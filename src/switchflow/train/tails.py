"""The spread and the tails of the network's noise.

A Gaussian base charges an outlier thousands of nats, and a network that has seen its rows is too
sure of new ones. So the network's output z is a standard normal variable g widened by a
piecewise-linear map, chosen on held-out rows, that is linear in the bulk and gives power-law tails.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import NormalDist

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow import blocks
from switchflow.flow.control import Control, concatenate
from switchflow.kernels.network import TAIL_POWER

_KNOTS_BEYOND_ONSET = np.array([0, 0.35, 0.75, 1.25, 2, 3, 4.5, 6.5, 9])
# An early onset with a small spread suits a model that is sharp on some rows and lost on others.
_ONSETS = 2.7, 2.0, 1.6, 1.25, 0.9
_SPREAD_STEP, _MOST_STEPS = 1.025, 35
# Nats, over all held-out rows, that another spread or earlier tails must gain to be believed.
_EVIDENCE = 2.5
# The held-out rows' part in a fall of optimism: a half in a regression, and all in interpolation.
_HELD_OUT_SHARE = 0.75


@dataclass(frozen=True)
class Tails:
    """z = spread * g until |g| reaches `onset`; from there on the density of z falls as a power."""

    onset: float
    spread: float = 1.0

    @classmethod
    def choose(cls, nll: Callable[["Tails"], float], rows: float) -> "Tails":
        """The best by a total held-out `nll`. Tails start where the rows give out, or sooner."""
        latest = float(np.clip(NormalDist().inv_cdf(1 - min(3 / rows, 0.4)), 1.8, 4.0))
        scores = cache(lambda onset, steps: nll(cls(onset, _SPREAD_STEP**steps)))

        def cost(onset: float, steps: int) -> float:
            return scores(onset, steps) + _EVIDENCE * ((steps != 0) + (onset < latest))

        steps, tried = 0, []
        for onset in (latest, *(onset for onset in _ONSETS if onset < latest)):
            # The NLL has one minimum in the spread, which moves little from onset to onset.
            for stride in (-1, 1):
                while abs(further := steps + stride) <= _MOST_STEPS:
                    if not scores(onset, further) < scores(onset, steps):
                        break
                    steps = further
            tried += [(onset, 0), (onset, steps)]
            if len(tried) > 2 and scores(onset, steps) > scores(*tried[-3]) + _EVIDENCE:
                break
        onset, steps = min(tried, key=lambda pair: cost(*pair))
        return cls(onset, _SPREAD_STEP**steps)

    def for_more_rows(self, ratio: float, optimism: float) -> "Tails":
        """For a model with `ratio` times the rows.

        `optimism` is the spread of held-out rows' noise over that of the training rows'. Its
        logarithm falls as the inverse of the rows.
        """
        fall = max(optimism, 1) ** (_HELD_OUT_SHARE * (1 - 1 / ratio))
        return Tails(self.onset, self.spread / fall)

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
