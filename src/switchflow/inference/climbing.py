"""Many climbs at once to the peaks of a density, without its gradient."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from switchflow.arrays import Floats, Mask
from switchflow.flow import blocks
from switchflow.flow.control import Control

_MOST_STEPS = 25
# The climbers that set out together, and the calls of a step, beyond which the lowest are dropped.
_PARTY, _STEP_CALLS = 1_000, 10_000
# A climb ends when a step gains fewer nats than this, or than this share of its way to the top.
_LEAST_GAIN = 0.05
# Where a valley is looked for on the way to a higher point, and its least depth in nats.
_ALONG, _DIP = np.array([0.15, 0.5]), 0.1
# Differences span this many of a peak's sd, which is far above a likelihood's rounding.
_PROBE = 0.25
_FIRST_SD = 0.01
# The multiples of Newton's step that are tried.
_LENGTHS = np.array([0.1, 0.4, 1.0, 2.5])


@dataclass(frozen=True)
class Peaks:
    """Points `u`, the log density at each, and its Gaussian shape: each row of `axes` is one sd."""

    u: Floats
    heights: Floats
    axes: Floats

    @classmethod
    def at(cls, u: Floats, heights: Floats) -> "Peaks":
        """Of a shape that is not yet known."""
        return cls(u, heights, np.tile(_FIRST_SD * np.eye(u.shape[1]), (len(u), 1, 1)))

    def __add__(self, other: "Peaks") -> "Peaks":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Peaks(*map(np.concatenate, pairs))

    def __len__(self) -> int:
        return len(self.u)

    def __getitem__(self, rows: np.ndarray) -> "Peaks":
        return Peaks(*(array[rows] for array in vars(self).values()))

    @property
    def log_masses(self) -> Floats:
        """By Laplace's approximation."""
        return np.asarray(self.heights + np.linalg.slogdet(np.sqrt(2 * np.pi) * self.axes)[1])

    def gaussians(self) -> Iterator[Control]:
        """For each, the control that takes its Gaussian to N(0, I)."""
        for centre, axes in zip(self.u, self.axes, strict=True):
            factor = np.linalg.qr(axes).R.T
            whitener = np.tril(np.linalg.inv(factor * np.sign(factor.diagonal())))
            yield blocks.affine(whitener, -whitener @ centre)


class Climb:
    """Climbs `log_density`, except on the hills of the points `known`, where it has `heights`.

    A climber stops as soon as no valley parts it from the nearest higher point, so a density
    with one hill costs two calls for each start.

    Attributes:
        peaks: Where climbs have ended.
        calls: The points evaluated.
    """

    def __init__(
        self, log_density: Callable[[Floats], Floats], known: Floats, heights: Floats
    ) -> None:
        self._log_density, self._known, self._heights = log_density, known, heights
        self.peaks, self.calls = Peaks.at(known[:0], heights[:0]), 0
        eye = np.eye(dim := known.shape[1])
        self._pairs = np.triu_indices(dim, 1)
        self._stencil = _PROBE * np.vstack([eye, -eye, eye[self._pairs[0]] + eye[self._pairs[1]]])

    def run(self, u: Floats, heights: Floats) -> int:
        """Climb from those points, the highest first, and count the new peaks."""
        before, order = len(self.peaks), np.argsort(-heights, kind="stable")
        for rows in np.split(order, range(_PARTY, len(order), _PARTY)):
            self._ascend(Peaks.at(u[rows], heights[rows]))
        return len(self.peaks) - before

    def _ascend(self, climbers: Peaks) -> None:
        most = _STEP_CALLS // len(self._stencil)
        for steps_left in reversed(range(_MOST_STEPS)):
            if not climbers or not (climbers := climbers[self._are_apart(climbers)]):
                return
            climbers = climbers[np.argsort(-climbers.heights, kind="stable")[:most]]
            moved = self._stepped(climbers)
            way = np.r_[self._heights, self.peaks.heights].max() - moved.heights
            goes_on = moved.heights - climbers.heights > _LEAST_GAIN * np.maximum(way, 1)
            goes_on &= steps_left > 0
            self.peaks, climbers = self.peaks + moved[~goes_on], moved[goes_on]

    def _rises(self, climbers: Peaks, offsets: Floats) -> Floats:
        """From each climber to each of its own (climbers, count, d) offsets."""
        u = (climbers.u[:, None] + offsets).reshape(-1, offsets.shape[2])
        self.calls += len(u)
        return self._log_density(u).reshape(offsets.shape[:2]) - climbers.heights[:, None]

    def _are_apart(self, climbers: Peaks) -> Mask:
        u = np.concatenate([self._known, self.peaks.u, climbers.u])
        heights = np.concatenate([self._heights, self.peaks.heights, climbers.heights])
        ranks = np.argsort(-heights, kind="stable").argsort()
        is_higher = ranks < ranks[-len(climbers) :, None]
        nearest = np.where(is_higher, cdist(climbers.u, u), np.inf).argmin(axis=1)
        between = self._rises(climbers, _ALONG[:, None] * (u[nearest] - climbers.u)[:, None])
        return np.asarray(~is_higher.any(axis=1) | (between.min(axis=1) < -_DIP))

    def _stepped(self, climbers: Peaks) -> Peaks:
        """By Newton's method, with differences along the axes that the last step found."""
        (count, dim), (i, j) = climbers.u.shape, self._pairs
        probes = self._stencil @ climbers.axes
        rises = self._rises(climbers, probes)
        up, down, both = np.split(rises.clip(-1e9, 1e9), [dim, 2 * dim], axis=1)
        curvature = -(up + down)[:, None] * np.eye(dim)
        curvature[:, i, j] = up[:, i] + up[:, j] - both
        values, vectors = np.linalg.eigh(curvature / _PROBE**2, "U")
        # Where the density is convex the step still goes up. No axis or step outgrows the prior.
        turn = vectors.mT / np.sqrt(abs(values).clip(1e-2, 1e4))[:, :, None]
        turn /= _excess(turn @ climbers.axes)
        axes = turn @ climbers.axes
        newton = (up - down)[:, None] / (2 * _PROBE) @ turn.mT @ axes
        steps = _LENGTHS[:, None] * newton / _excess(newton)
        offsets = np.hstack([np.zeros((count, 1, dim)), probes, steps])
        rises = np.hstack([np.zeros((count, 1)), rises, self._rises(climbers, steps)])
        best = np.arange(count), rises.argmax(axis=1)
        return Peaks(climbers.u + offsets[best], climbers.heights + rises[best], axes)


def _excess(vectors: Floats) -> Floats:
    return np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1)
