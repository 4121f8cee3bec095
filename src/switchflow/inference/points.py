"""Points drawn from a law m, at which a density p is known up to a factor."""

from dataclasses import dataclass, replace

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.inference.funnels import Flow
from switchflow.inference.weights import log_sum, normalised

_FARTHEST_SCORE = 6.0
_CUT = 6


@dataclass(frozen=True)
class Points:
    """Points `u`, with the logs of p / m and of m at each. Those `held_out` are never fitted.

    `log_density` is that of p as it was given. It stays as it is when the weights are tilted.
    """

    u: Floats
    log_weights: Floats
    log_mixture: Floats
    held_out: Mask
    log_density: Floats

    def __getitem__(self, rows: np.ndarray) -> "Points":
        return Points(*(array[rows] for array in vars(self).values()))

    def moved(self, flow: Flow) -> "Points":
        """The same in the coordinates that `flow` leads to."""
        u, log_det = flow.forward_and_log_det(self.u)
        return replace(
            self,
            u=u,
            log_mixture=self.log_mixture - log_det,
            log_density=self.log_density - log_det,
        )

    def shares(self, log_weights: Floats) -> Floats:
        """Those weights of the points to fit, summing to 1."""
        return normalised(np.where(self.held_out, -np.inf, log_weights))

    def with_heavier_tails(self, share: float) -> "Points":
        """For p mixed with that `share` of p times the mean fourth power of the z-scores.

        A flow neglects a ridge or a mode that holds little of the mass, and so loses it, though it
        may hold most of the mass at a higher power of the likelihood.
        """
        p = normalised(self.log_weights)
        squares = (self.u - p @ self.u) ** 2
        squares = np.minimum(squares / np.maximum(p @ squares, 1e-300), _FARTHEST_SCORE**2)
        tilt = (squares**2).mean(axis=1) + 1e-300
        return replace(
            self, log_weights=self.log_weights + np.log1p(share * (tilt / (p @ tilt) - 1))
        )

    def truncated(self, count: int = _CUT) -> "Points":
        """With the `count` largest weights made equal, so that no single point takes over a fit."""
        ordered = np.sort(self.log_weights[self.log_weights > -np.inf])
        return replace(self, log_weights=np.minimum(self.log_weights, ordered[-count:][0]))

    def untilted(self) -> "Points":
        """For p as it was given."""
        return replace(self, log_weights=self.log_density - self.log_mixture)

    def typical(self, beyond: float) -> "Points":
        """Those in p's densest region that leaves out the share `beyond` of its mass."""
        weights = normalised(self.log_weights)
        level = np.quantile(self.log_density, beyond, weights=weights, method="inverted_cdf")
        return self[self.log_density >= level]

    def mixed(self, other: "Points", share: float) -> "Points":
        """For p mixed with that `share` of the density that `other` has at the same points."""
        own, others = (each.log_weights - log_sum(each.log_weights) for each in (self, other))
        mixture = np.logaddexp(own + np.log1p(-share), others + np.log(share))
        return replace(self, log_weights=mixture)

    def divergences(self, log_q: Floats) -> tuple[float, float]:
        """KL(p, q) on the fitted points and on the held-out ones."""
        own = log_q - self.log_mixture
        fitted, held_out = (
            _divergence(self.log_weights[rows], own[rows] - np.log(rows.mean()))
            for rows in (~self.held_out, self.held_out)
        )
        return fitted, held_out


def at_most_one(log_masses: Floats) -> Floats:
    """The logs of a flow's masses at some points, normalised only if they sum to more than 1.

    What they lack lies where no point is. Were they always normalised, that would cost nothing,
    and training could push any share of the flow out there.
    """
    return log_masses - max(log_sum(log_masses), 0)


def _divergence(log_p: Floats, log_q: Floats) -> float:
    """The sum of p log(p / q) - p + q, which is KL(p, q) extended to masses of any total."""
    p = normalised(log_p)
    if not p.any() or not np.isfinite(log_q[p > 0]).all():
        return np.inf
    log_q = at_most_one(log_q)
    return float(p[p > 0] @ (np.log(p[p > 0]) - log_q[p > 0]) + np.expm1(log_sum(log_q)))
