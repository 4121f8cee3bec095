"""How far a flow is from a map: in L^p, and between the pushforwards in total variation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, whole_number
from switchflow.flow.control import Control
from switchflow.maps.domain import Density, Domain, Function, Seed
from switchflow.maps.strips import Strips, is_steep
from switchflow.maps.target import TargetMap

POINTS = 2**15
# Independent scramblings of the Sobol points, whose spread gives the sampling error.
_BATCHES = 16
# The share of points whose distance counts as unusually large.
_OUTLIERS = 0.002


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
        batches = [density.sample(size, rng) for _ in range(_BATCHES)]
        self._x, self._weights = (np.concatenate(part) for part in zip(*batches, strict=True))
        self._y, self._log_det = target(self._x), target.log_det(self._x)
        self._own = density.unnormalised(self._x)
        self._strip_seed = int(rng.integers(2**63))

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
        distances = np.linalg.norm(control(self._x) - self._y, axis=1) * (self._weights > 0)
        usual = float(np.quantile(distances, 1 - _OUTLIERS))
        far, weights = np.zeros((2, _BATCHES, 1))
        if is_steep(control) and np.isfinite(usual):
            # What exceeds the usual distance in a thin strip is counted by the strips' own points.
            strips = Strips(control, self.target.domain, np.random.default_rng(self._strip_seed))
            outliers = np.flatnonzero(distances > usual)
            distances[outliers[strips.cover(self._x[outliers])]] = usual
            far, weights = self._in_strips(control, strips)
        scale = float(np.max([distances.max(), far.max()]))
        if scale == 0:
            return 0.0, 0.0
        if not np.isfinite(scale):
            return np.inf, np.inf
        excess = weights * np.maximum((far / scale) ** self.p - (usual / scale) ** self.p, 0)
        mean, stderr = self._mean((distances / scale) ** self.p, excess.sum(axis=1))
        lp = scale * mean ** (1 / self.p)
        return lp, lp * stderr / (self.p * mean)

    def _in_strips(self, control: Control, strips: Strips) -> tuple[Floats, Floats]:
        """The distances at points of the thin strips, and their weights, with a row per batch."""
        x, weights = strips.sample(_BATCHES, len(self._x) // 8)
        weights *= self.density.unnormalised(x.reshape(-1, control.dim)).reshape(weights.shape)
        distances, inside = np.zeros(weights.shape), x[weights > 0]
        distances[weights > 0] = np.linalg.norm(control(inside) - self.target(inside), axis=1)
        return distances, weights / self.density.mean

    def _tv(self, control: Control) -> tuple[float, float]:
        """Twice the target's mass that the flow leaves unfilled, wherever it put that mass.

        The integrand is bounded, so a strip adds no more than twice its own mass.
        """
        origins, log_det = control.inverse_and_log_det(self._y)
        with np.errstate(all="ignore"):
            log_ratio = np.log(self.density.unnormalised(origins)) - np.log(self._own)
            filled = np.nan_to_num(np.exp(log_ratio + log_det + self._log_det))
        return self._mean(2 * (1 - np.minimum(filled, 1)))

    def _mean(self, values: Floats, extra: Floats | float = 0.0) -> tuple[float, float]:
        """A weighted mean, with an `extra` term per batch, and its standard error."""
        sums, weights = (
            terms.reshape(_BATCHES, -1).sum(axis=1)
            for terms in (self._weights * values, self._weights)
        )
        sums += extra * weights.mean()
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
    """The L^p and total-variation errors of a control's flow against the map `phi`.

    For x drawn from `density` on `domain`, they are (E |phi(x) - flow(x)|^p)^(1/p), and the
    integral over R^d of the difference between the densities of phi(x) and flow(x), from 0 to 2.
    Thin strips that the flow throws far are sampled on their own.

    Args:
        phi: One-to-one and piecewise smooth, from (n, d) points to (n, d) points. It is called only
            in `domain`.
        domain: A (low, high) per axis, or a list of such boxes.
        density: From (n, d) points to n values, which need not be normalised. None is uniform.
        p: The exponent, at least 1.
        seed: Fixes the points.
        points: How many. More give smaller sampling errors.
    """
    domain = Domain(domain)
    target = TargetMap(phi, domain)
    target.require_injective()
    return Yardstick(target, Density(density, domain), p, seed, points).measure(control)


def checked_exponent(p: float) -> float:
    if not 1 <= p < np.inf:
        raise ValueError(f"p must be a finite number of at least 1, not {p}")
    return float(p)
