"""One column's law at each of several contexts. `rows` says which context each value is at."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from switchflow.arrays import Floats, Integers
from switchflow.flow.blocks import profile
from switchflow.flow.control import Control
from switchflow.kernels import joint as kernels
from switchflow.kernels.joint import FLOOR, MOST_LOG_RATE, STEP, STEPS


class Shares(NamedTuple):
    """The probability of each label."""

    shares: Floats

    @classmethod
    def of(cls, logits: Floats) -> "Shares":
        odds = np.exp((logits - logits.max(axis=1, keepdims=True)).clip(-30))
        return cls(odds / odds.sum(axis=1, keepdims=True))

    def from_noise(self, z: Floats, rows: Integers) -> Floats:
        """The code of the label that each value of normal noise draws."""
        return (self.shares.cumsum(axis=1)[rows, :-1] < ndtr(z)[:, None]).sum(axis=1).astype(float)


class Profiles(NamedTuple):
    """Increasing piecewise-linear maps from normal noise to a column's scores, as in Lemma 2.9.

    Each has the distribution function of a mixture at the scores -8, -8 + 1/256, ..., 8, and slope
    1 beyond them. The mixture is only the way to set 4,097 knots with a few dozen outputs: draws,
    masses and densities are all those of the map.
    """

    mixtures: kernels.Mixtures

    @classmethod
    def of(cls, outputs: Floats, means: Floats, sds: Floats, smooth: Floats) -> "Profiles":
        """From the network's outputs, which are in units of the copula's regression."""
        logits, offsets, log_rates = np.split(outputs, 3, axis=1)
        parts = (
            (Shares.of(logits).shares * (1 - FLOOR), FLOOR),
            (means[:, None] + sds[:, None] * offsets, 0.0),
            (np.exp(log_rates.clip(-30, MOST_LOG_RATE)) / sds[:, None], 1.0),
        )
        columns = (np.column_stack([part, np.full(len(part), last)]) for part, last in parts)
        return cls(kernels.Mixtures._make([*map(np.ascontiguousarray, columns), smooth]))

    def from_noise(self, z: Floats, rows: Integers) -> Floats:
        knots = np.empty(len(rows), np.int64)
        tails = np.where(z > 0, -1, 1) * ndtr(-abs(z)).clip(1e-300)
        kernels.find_knots(self.mixtures, rows, tails, knots)
        low, high = self._noise_around(knots, rows)
        inside = z.clip(low, high)
        return (knots + (inside - low) / (high - low)) * STEP + (z - inside)

    def to_noise(self, scores: Floats, rows: Integers) -> tuple[Floats, Floats]:
        """The noise that draws each score, and the log of that map's slope there."""
        inside = scores.clip(-STEPS * STEP, STEPS * STEP)
        knots = np.floor(inside / STEP).clip(max=STEPS - 1).astype(np.int64)
        low, high = self._noise_around(knots, rows)
        z = low + (inside / STEP - knots) * (high - low) + (scores - inside)
        return z, np.log((high - low) / STEP) * (inside == scores)

    def control(self) -> Control:
        """The map at the first context."""
        low, high = self._noise_around(np.arange(-STEPS, STEPS), np.zeros(2 * STEPS, np.int64))
        return profile(np.r_[low, high[-1]], np.arange(-STEPS, STEPS + 1) * STEP)

    def _noise_around(self, knots: Integers, rows: Integers) -> Floats:
        tails = np.empty((2, len(rows)))
        kernels.tails_around(self.mixtures, rows, knots, tails)
        return np.sign(tails) * ndtri(abs(tails))
