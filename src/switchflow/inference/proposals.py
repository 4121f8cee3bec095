"""What a round's points are drawn from: a flow, fed with wider noise than it was fitted for."""

from dataclasses import dataclass

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow.model_file import Arrays
from switchflow.inference.funnels import Flow, flow_of
from switchflow.inference.points import Points
from switchflow.inference.space import Space
from switchflow.inference.weights import log_sum
from switchflow.sampler.noise import BASES

# Most draws have standard coordinates but for a rare wide one. Some are a little wide in all.
_RARE, _RARE_SCALE = 0.01, 3.0
# The share of the draws around each centre, and how many centres there may be.
_AROUND, _MOST_CENTRES = 0.015, 10
# A flow has missed a point if the target's density there is this many times its own.
_MISSED = 10.0


@dataclass(frozen=True)
class Proposal:
    """The law that `flow` takes to a defensive mixture of normals (Hesterberg 1995).

    Its wide parts bound the weights where the flow's tails are too light. Its parts at `centres`
    explore around points that the flow has missed, as in Raftery and Bao (2010).
    """

    flow: Flow
    centres: Floats
    wide_share: float

    @classmethod
    def covering(cls, flow: Flow, points: Points, wide_share: float) -> "Proposal":
        """With centres at the missed points that add most to the weights' variance."""
        points = points[points.log_weights > -np.inf]
        log_q = cls(flow, points.u[:0], wide_share).log_prob(points.u) - points.log_mixture
        log_p = points.log_weights - log_sum(points.log_weights)
        missed = np.flatnonzero((log_p - log_q > np.log(_MISSED)) & (log_q > -np.inf))
        worst = missed[np.argsort((log_q - 2 * log_p)[missed])[:_MOST_CENTRES]]
        centres = flow(points.u[worst])
        return cls(flow, centres[abs(centres).max(axis=1) < 1e4], wide_share)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Proposal":
        return cls(flow_of(arrays), arrays["centres"], float(arrays["wide_share"]))

    def to_arrays(self) -> Arrays:
        own = {"centres": self.centres, "wide_share": np.array(self.wide_share)}
        return self.flow.to_arrays() | own

    def sample(self, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws, and the log density at each."""
        z, parts = rng.standard_normal((n, self.flow.dim)), self._shares
        part = rng.choice(len(parts), n, p=parts)
        z[(part == 0)[:, None] & (rng.random(z.shape) < _RARE)] *= _RARE_SCALE
        z[part == 1] *= self._all_wide
        z[part > 1] += self.centres[part[part > 1] - 2]
        u = self.flow.inverse(z)
        # Far out, rounding may not lead back to z, and would give a point a huge weight.
        return u, self._log_prob(z, self.flow.forward_and_log_det(u)[1])

    def log_prob(self, u: Floats) -> Floats:
        return self._log_prob(*self.flow.forward_and_log_det(u))

    def _log_prob(self, z: Floats, log_det: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            each = np.logaddexp(np.log1p(-_RARE), np.log(_RARE) + _log_ratios(z, _RARE_SCALE))
            around = self.centres @ z.T - (self.centres**2).sum(axis=1, keepdims=True) / 2
            parts = np.vstack(
                [each.sum(axis=1), _log_ratios(z, self._all_wide).sum(axis=1), around]
            )
            ratio = np.logaddexp.reduce(parts + np.log(self._shares)[:, None])
            values = BASES["normal"].log_density(z) + ratio + log_det
        return np.where(np.isfinite(values), values, -np.inf)

    @property
    def _shares(self) -> Floats:
        others = [self.wide_share, *[_AROUND] * len(self.centres)]
        return np.array([1 - sum(others), *others])

    @property
    def _all_wide(self) -> float:
        return 1 + 1.5 / np.sqrt(self.flow.dim)


@dataclass(frozen=True)
class FromPrior:
    """The prior as a proposal."""

    space: Space

    def sample(self, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return (u := self.space.sample(n, rng)), self.log_prob(u)

    def log_prob(self, u: Floats) -> Floats:
        return self.space.log_prior(u)


def _log_ratios(z: Floats, scale: float) -> Floats:
    """The log density of N(0, scale^2) over that of N(0, 1), at each entry."""
    return z * z * ((1 - scale**-2) / 2) - np.log(scale)
