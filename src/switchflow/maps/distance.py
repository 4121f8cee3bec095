"""How far a flow's points land from a map's: the L^p mean and the largest distance."""

from collections.abc import Callable

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow.control import Control
from switchflow.maps.density import Density
from switchflow.maps.strips import Strips, is_steep
from switchflow.maps.target import TargetMap

BATCHES = 16
"""Independent scramblings of the Sobol points, whose spread gives the sampling error."""

# A spread from so few batches is itself uncertain. This is Student's quantile over the normal's, at
# three standard deviations.
_COVERAGE = 1.2
# The share of points whose distance counts as unusually large.
_OUTLIERS = 0.002
_CLIMBERS, _TRIALS = 16, 16

Move = Callable[[Floats], Floats]


class Cloud:
    """Weighted points of a density, in equal batches, and their images under a map."""

    def __init__(
        self, target: TargetMap, density: Density, points: int, rng: np.random.Generator
    ) -> None:
        self.target, self.density = target, density
        batches = [density.sample(points // BATCHES, rng) for _ in range(BATCHES)]
        self.x, self.weights = (np.concatenate(part) for part in zip(*batches, strict=True))
        self.y = target(self.x)
        self._strip_seed = int(rng.integers(2**63))

    def mean(self, values: Floats, extra: Floats | float = 0.0) -> tuple[float, float]:
        """A weighted mean, with an `extra` term per batch, and its standard error."""
        sums, weights = (
            terms.reshape(BATCHES, -1).sum(axis=1)
            for terms in (self.weights * values, self.weights)
        )
        sums += extra * weights.mean()
        mean = sums.sum() / weights.sum()
        spread = np.std(sums - mean * weights, ddof=1) / weights.mean()
        return float(mean), float(_COVERAGE * spread / np.sqrt(BATCHES))

    def lp(self, control: Control, move: Move, p: float) -> tuple[float, float, Floats]:
        """The L^p distance of `move`, which evaluates `control`, and its standard error.

        Also the few points that landed farthest off.
        """
        distances = np.linalg.norm(move(self.x) - self.y, axis=1) * (self.weights > 0)
        usual, worst = float(np.quantile(distances, 1 - _OUTLIERS)), _farthest(self.x, distances)
        far, weights = np.zeros((2, BATCHES, 1))
        if is_steep(control) and np.isfinite(usual):
            # What exceeds the usual distance in a thin strip is counted by the strips' own points.
            strips = Strips(control, self.density, np.random.default_rng(self._strip_seed))
            outliers = np.flatnonzero(distances > usual)
            distances[outliers[strips.cover(self.x[outliers])]] = usual
            x, weights = strips.sample(BATCHES, len(self.x) // 8)
            far, inside = np.zeros(weights.shape), x[weights > 0]
            far[weights > 0] = _distances(self.target, move, inside)
            worst = np.vstack([worst, _farthest(inside, far[weights > 0])])
        scale = float(np.max([distances.max(), far.max()]))
        if scale == 0 or not np.isfinite(scale):
            return (0.0, 0.0, worst) if scale == 0 else (np.inf, np.inf, worst)
        excess = weights * np.maximum((far / scale) ** p - (usual / scale) ** p, 0)
        mean, stderr = self.mean((distances / scale) ** p, excess.sum(axis=1))
        lp = scale * mean ** (1 / p)
        return lp, lp * stderr / (p * mean), worst


def largest_distance(target: TargetMap, move: Move, suspects: Floats) -> float:
    """The sup norm from below: a random climb from the worst of `suspects` and of the probes."""
    domain, rng = target.domain, np.random.default_rng(0)
    x = np.vstack([suspects, target.probes])
    distances = _distances(target, move, x)
    x, largest = _farthest(x, distances), distances.max()
    for radius in np.geomspace(0.1, 1e-4, 8):
        steps = rng.normal(0, radius, (_TRIALS, *x.shape)) * domain.widths
        steps[0] = 0
        trials = domain.nearest((x + steps).reshape(-1, domain.dim))
        distances = _distances(target, move, trials).reshape(_TRIALS, -1)
        x = trials.reshape(steps.shape)[distances.argmax(axis=0), np.arange(len(x))]
        largest = max(largest, distances.max())
    return float(largest)


def _distances(target: TargetMap, move: Move, x: Floats) -> Floats:
    return np.nan_to_num(np.linalg.norm(move(x) - target(x), axis=1), nan=np.inf, posinf=np.inf)


def _farthest(x: Floats, distances: Floats) -> Floats:
    return x[np.argsort(distances)[-_CLIMBERS:]]
