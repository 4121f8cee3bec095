"""One column's law at each of several contexts. `rows` says which context each value is at."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from switchflow.arrays import Floats, Integers
from switchflow.flow.blocks import profile
from switchflow.flow.control import Control
from switchflow.kernels.joint.mixtures import STEP, STEPS, Mixtures, tails_around

_KNOWN = np.empty(0)


class Shares(NamedTuple):
    """The probability of each label."""

    shares: Floats

    @classmethod
    def of(cls, logits: Floats) -> "Shares":
        # NumPy reduces fastest across long rows, so the contexts lie along them.
        logits = np.ascontiguousarray(logits.T)
        odds = np.exp((logits - logits.max(axis=0)).clip(-30))
        return cls((odds / odds.sum(axis=0, dtype=float)).T)

    def from_noise(self, z: Floats, rows: Integers) -> Floats:
        """The code of the label that each value of normal noise draws."""
        levels, below, codes = ndtr(z), np.zeros(len(self.shares)), np.zeros(len(z))
        for share in self.shares.T[:-1]:
            below += share
            codes += below[rows] < levels
        return codes


class Profiles(NamedTuple):
    """Increasing piecewise-linear maps from normal noise to a column's scores, as in Lemma 2.9.

    Each has the distribution function of a mixture at the scores -8, -8 + 1/256, ..., 8, and slope
    1 beyond them. The mixture is only the way to set 4,097 knots with a few dozen outputs: draws,
    masses and densities are all those of the map.
    """

    mixtures: Mixtures

    def from_noise(self, z: Floats, rows: Integers) -> Floats:
        knots, tails = np.empty(len(rows), np.int64), np.copysign(ndtr(-abs(z)).clip(1e-300), -z)
        low, high = self._noise_around(knots, rows, tails)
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

    def _noise_around(self, knots: Integers, rows: Integers, sought: Floats = _KNOWN) -> Floats:
        tails = np.empty((2, len(rows)))
        tails_around(self.mixtures, np.ascontiguousarray(rows), knots, sought, tails)
        return np.sign(tails) * ndtri(abs(tails))
