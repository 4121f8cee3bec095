"""The exact masses and quantiles of a single target, on the flow's side."""

from dataclasses import dataclass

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
        """The (m, levels) points that have the mass q between `start` and them, under the fold."""
        from scipy.optimize.elementwise import find_root

        assert self.fold is not None
        (low, high), count = ends(self.fold), len(self.contexts)
        bracket: tuple[Floats, Floats | float]
        start = start[:, None]
        if np.isfinite(high - low):
            bracket = start, start + (high - low)
        else:
            # Each side of the mirror holds at most half of the mass that may lie further out.
            levels = np.minimum(q, 1 - q)[:, None] / 4 * [1, -1] + [0, 1]
            far = self._moved(self.flow, np.tile(self.base.quantile(levels), (count, 1, 1)))
            far = self.fold.onto(np, far)
            bracket = (start, far.max(axis=2)) if np.isfinite(low) else (far.min(axis=2), high)
        first = self.base.cdf(self._moved(self.flow.reversed, self._images(start[:, 0])))
        to_noise = self.flow.reversed.given(self.contexts)

        def excess(u: Floats, rows: Integers, q: Floats) -> Floats:
            images = self._images(u)
            z = to_noise.move(images.reshape(-1, 1), rows.repeat(images.shape[-1]))[0]
            return abs(self.base.cdf(z.reshape(images.shape)) - first[rows]).sum(axis=-1) - q

        arguments, tolerances = (np.arange(count)[:, None], q), {"xatol": 1e-13, "fatol": 0.0}
        found = find_root(excess, bracket, args=arguments, tolerances=tolerances)
        # A level above the mass of all the counted images has no root.
        return np.where(np.isnan(found.x), bracket[1], found.x)

    def _images(self, u: Floats) -> Floats:
        """Along a last axis, each value and the points that fold onto it."""
        images = [self.fold.image(np, u, side)[0] for side in self.fold.sides] if self.fold else []
        return np.stack([u, *images], axis=-1)

    def _noise_between(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The ends of the noise that is taken into each interval, as (n, images)."""
        # Side by side, the two ends share one pass through the conditioner.
        z = self._moved(self.flow.reversed, self._images(np.column_stack([low, high])))
        return np.minimum(z[:, 0], z[:, 1]), np.maximum(z[:, 0], z[:, 1])

    def _moved(self, flow: ConditionalControl, points: Floats) -> Floats:
        """Each entry of (n, ...) after the flow. Infinities stay as they are."""
        infinite, count = np.isinf(points), len(self.contexts)
        edges = np.arange(count + 1) * (points.size // max(count, 1))
        moved = flow.move(np.where(infinite, 0.0, points).reshape(-1, 1), self.contexts, edges)[0]
        return np.where(infinite, points, moved.reshape(points.shape))
