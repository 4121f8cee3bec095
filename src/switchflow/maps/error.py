"""How far a flow is from a map: in L^p, and between the pushforwards in total variation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, whole_number
from switchflow.flow.control import Control
from switchflow.maps.domain import Density, Domain, Function, Seed
from switchflow.maps.target import TargetMap

POINTS = 2**15
# Independent scramblings of the Sobol points, whose spread gives the sampling error.
_BATCHES = 16


@dataclass(frozen=True)
class Errors:
    """The distances between a map phi and a flow, for x drawn from a density rho on a domain.

    Attributes:
        lp: (E |phi(x) - flow(x)|^p)^(1/p), with the Euclidean norm, in the units of phi.
        tv: The integral of |phi#rho - flow#rho| over all of R^d, from 0 to 2.
        lp_stderr, tv_stderr: Their sampling errors, as one standard deviation.
    """

    lp: float
    tv: float
    lp_stderr: float
    tv_stderr: float
    p: float

    def __str__(self) -> str:
        return (
            f"L{self.p:g} error {self.lp:.3g} ± {self.lp_stderr:.1g}, "
            f"TV error {self.tv:.3g} ± {self.tv_stderr:.1g}"
        )

    @property
    def bound(self) -> float:
        """The larger error plus twice its sampling error: the least tolerance that is met."""
        return max(self.lp + 2 * self.lp_stderr, self.tv + 2 * self.tv_stderr)


class Yardstick:
    """A map's values on one set of points, kept to measure many controls against."""

    def __init__(
        self, target: TargetMap, density: Density, p: float, seed: Seed, points: int = POINTS
    ) -> None:
        self.target, self.density, self.p = target, density, checked_exponent(p)
        rng = np.random.default_rng(seed)
        size = whole_number(points, "points", least=_BATCHES) // _BATCHES
        self._x = np.vstack([target.domain.points(size, rng) for _ in range(_BATCHES)])
        self._weights = density.unnormalised(self._x) / density.mean
        self._y, self._log_det = target(self._x), target.log_det(self._x)

    def measure(self, control: Control) -> Errors:
        if not isinstance(control, Control):
            raise TypeError(f"control must be a Control, not {type(control).__name__}")
        if control.dim != self.target.dim:
            raise ValueError(
                f"the control has dimension {control.dim}, and the domain {self.target.dim}"
            )
        (lp, lp_stderr), (tv, tv_stderr) = self._lp(control), self._tv(control)
        return Errors(lp, tv, lp_stderr, tv_stderr, self.p)

    def _lp(self, control: Control) -> tuple[float, float]:
        distance = np.linalg.norm(control(self._x) - self._y, axis=1)
        scale = float(distance.max())
        if scale == 0:
            return 0.0, 0.0
        if not np.isfinite(scale):
            return np.inf, np.inf
        mean, stderr = self._mean(self._weights * (distance / scale) ** self.p)
        lp = scale * mean ** (1 / self.p)
        return lp, lp * stderr / (self.p * mean)

    def _tv(self, control: Control) -> tuple[float, float]:
        """Twice the target's mass that the flow leaves unfilled, wherever it put that mass."""
        origins, log_det = control.inverse_and_log_det(self._y)
        arrived = self.density.unnormalised(origins) / self.density.mean
        with np.errstate(divide="ignore", over="ignore"):
            filled = np.exp(np.log(arrived) + log_det + self._log_det)
        return self._mean(2 * np.fmax(self._weights - filled, 0))

    def _mean(self, weighted: Floats) -> tuple[float, float]:
        """A ratio estimate, and its standard error from the batches."""
        sums, weights = (v.reshape(_BATCHES, -1).sum(axis=1) for v in (weighted, self._weights))
        mean = sums.sum() / weights.sum()
        spread = np.std(sums - mean * weights, ddof=1) / weights.mean()
        return float(mean), float(spread / np.sqrt(_BATCHES))


def measure(
    phi: Function,
    control: Control,
    domain: ArrayLike | Domain,
    density: Function | None = None,
    p: float = 2,
    *,
    seed: int = 0,
    points: int = POINTS,
) -> Errors:
    """The L^p and total-variation errors of a control's flow against the map `phi`."""
    domain = Domain(domain)
    target = TargetMap(phi, domain)
    target.require_injective()
    return Yardstick(target, Density(density, domain), p, seed, points).measure(control)


def checked_exponent(p: float) -> float:
    if not 1 <= p < np.inf:
        raise ValueError(f"p must be a finite number of at least 1, not {p}")
    return float(p)
