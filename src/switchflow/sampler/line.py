"""The exact masses and quantiles of a single target, on the flow's side."""

from dataclasses import dataclass, replace

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.flow.conditional import ConditionalControl
from switchflow.sampler.encodings.folds import Mirror, Wrap, ends
from switchflow.sampler.noise import Base


@dataclass(frozen=True)
class Line:
    """A flow on the line and its `fold`, at the encoded `contexts`: one for each value, or for all.

    The flow is increasing, so the mass of an interval is that of the noise between its ends.
    """

    flow: ConditionalControl
    base: Base
    fold: Mirror | Wrap | None
    contexts: Floats

    def mass(self, low: Floats, high: Floats) -> Floats:
        """The probability of each interval."""
        first, last = map(self.base.cdf, self._noise_between(low, high))
        return (last - first).sum(axis=1).clip(0, 1)

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        """Its logarithm, which keeps its precision in the tails."""
        masses = self.base.log_mass(*self._noise_between(low, high))
        return np.logaddexp.reduce(np.where(np.isnan(masses), -np.inf, masses), axis=1)

    def quantile(self, q: Floats, start: Floats) -> Floats:
        """The points that have the mass q between `start` and themselves, under the fold."""
        from scipy.optimize.elementwise import find_root

        assert self.fold is not None
        low, high = ends(self.fold)
        bracket: tuple[Floats, Floats | float]
        if np.isfinite(high - low):
            bracket = start, start + (high - low)
        else:
            # Each side of the mirror holds at most half of the mass that may lie further out.
            levels = np.minimum(q, 1 - q)[:, None] / 4 * [1, -1] + [0, 1]
            far = self.fold.onto(np, self._moved(self.flow, self.base.quantile(levels)))
            bracket = (start, far.max(axis=1)) if np.isfinite(low) else (far.min(axis=1), high)

        def excess(u: Floats, rows: Integers) -> Floats:
            return replace(self, contexts=self.contexts[rows]).mass(start[rows], u) - q[rows]

        tolerances = {"xatol": 1e-13, "fatol": 0.0}
        found = find_root(excess, bracket, args=(np.arange(len(q)),), tolerances=tolerances)
        # A level above the mass of all the counted images has no root.
        return np.where(np.isnan(found.x), bracket[1], found.x)

    def _noise_between(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The ends of the noise that is taken into each interval, as (n, images)."""
        intervals = [np.array([low, high])]
        if self.fold:
            intervals += [self.fold.image(np, intervals[0], side)[0] for side in self.fold.sides]
        one, other = np.stack(intervals, axis=-1)
        both = np.array([np.minimum(one, other), np.maximum(one, other)])
        # Side by side, the two ends share one pass through the conditioner.
        known = ~np.isinf(both).all(axis=(1, 2))
        if count := known.sum():
            both[known] = np.split(
                self._moved(self.flow.reversed, np.hstack(both[known])), count, 1
            )
        return both[0], both[1]

    def _moved(self, flow: ConditionalControl, points: Floats) -> Floats:
        """Each entry of (n, k) after the flow. Infinities stay as they are."""
        infinite, count = np.isinf(points), len(self.contexts)
        edges = np.arange(count + 1) * (points.size // count)
        moved = flow.move(np.where(infinite, 0.0, points).reshape(-1, 1), self.contexts, edges)[0]
        return np.where(infinite, points, moved.reshape(points.shape))
