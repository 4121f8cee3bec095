"""What a round's points are drawn from: a fitted flow, and guards against what it has missed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow import blocks
from switchflow.flow.control import Control
from switchflow.flow.model_file import Arrays
from switchflow.inference.climbing import Peaks
from switchflow.inference.funnels import Flow, Funnel, flow_of
from switchflow.inference.points import Points
from switchflow.inference.space import Space
from switchflow.inference.weights import normalised
from switchflow.sampler.noise import BASES

# Most draws have standard coordinates but for a rare wide one. Some are a little wide in all.
_RARE, _RARE_SCALE = 0.01, 3.0
# The share of the draws that go to each funnel, and to each local Gaussian. The second falls beyond
# ten parameters, where neighbours say less.
_FUNNEL_SHARE, _LOCAL_SHARE = 0.1, 0.04
_STRETCH = 2.0
_MOST_LOCALS, _NEIGHBOURS_PER_PARAMETER = 4, 6
# A point stands out if its weight is this many times that of a typical draw from p.
_STANDS_OUT = 8.0
# The most draws that go to lost peaks by their masses, and those that go to them evenly.
_BY_MASS, _EVENLY = 0.8, 0.05
# The part of its mass that a lost peak's Gaussian still draws once the flow has learnt it.
_KEPT = 0.1


@dataclass(frozen=True)
class Proposal:
    """A defensive mixture (Hesterberg 1995) of `flows`, each of which takes its part to noise.

    The first is the fitted one. Its noise has wide parts, which bound the weights where its tails
    are too light. The others are simple, so they reach past the edge of the points seen so far,
    where a trained flow has learnt to stop.
    """

    flows: tuple[Flow, ...]
    shares: Floats
    wide_share: float

    @classmethod
    def covering(
        cls, flow: Flow, funnels: Sequence[Funnel], points: Points, wide_share: float
    ) -> "Proposal":
        """With `funnels` drawn out into their necks, and Gaussians where `points` are sparse."""
        local = list(_local_gaussians(points))
        local_share = _LOCAL_SHARE / max(flow.dim / 10, 1)
        shares = [_FUNNEL_SHARE] * len(funnels) + [local_share] * len(local)
        flows = flow, *(each.stretched(_STRETCH) for each in funnels), *local
        return cls(flows, np.array([1 - sum(shares), *shares]), wide_share)

    def reaching(self, peaks: Peaks) -> "Proposal":
        """With a Gaussian at each peak of the posterior, for the mass that this lacks there."""
        lacking = -np.expm1(np.minimum(self.log_prob(peaks.u) - peaks.heights, 0))
        shares = np.exp(peaks.log_masses) * np.maximum(lacking, _KEPT)
        shares = _BY_MASS * shares + _EVENLY / len(peaks)
        flows = *self.flows, *peaks.gaussians()
        return Proposal(flows, np.r_[self.shares * (1 - shares.sum()), shares], self.wide_share)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Proposal":
        flows = (
            flow_of({key.removeprefix(f"flow{k}_"): array for key, array in arrays.items()})
            for k in range(len(arrays["shares"]))
        )
        return cls(tuple(flows), arrays["shares"], float(arrays["wide_share"]))

    def to_arrays(self) -> Arrays:
        flows = enumerate(flow.to_arrays() for flow in self.flows)
        arrays = {f"flow{k}_{name}": array for k, each in flows for name, array in each.items()}
        return arrays | {"shares": self.shares, "wide_share": np.array(self.wide_share)}

    def sample(self, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws, and the log density at each."""
        z = rng.standard_normal((n, self.flows[0].dim))
        source = rng.choice(len(self.flows), n, p=self.shares)
        is_wide = rng.random(n) < self.wide_share
        z[(source == 0) & is_wide] *= self._all_wide
        z[((source == 0) & ~is_wide)[:, None] & (rng.random(z.shape) < _RARE)] *= _RARE_SCALE
        u = np.empty_like(z)
        for k, flow in enumerate(self.flows):
            u[source == k] = flow.inverse(z[source == k])
        moved = [flow.forward_and_log_det(u) for flow in self.flows]
        # Far out, rounding may not lead back to z, and would give a point a huge weight.
        for k, (back, _) in enumerate(moved):
            back[source == k] = z[source == k]
        return u, self._log_prob(moved)

    def log_prob(self, u: Floats) -> Floats:
        return self._log_prob([flow.forward_and_log_det(u) for flow in self.flows])

    @np.errstate(over="ignore", invalid="ignore")
    def _log_prob(self, moved: Sequence[tuple[Floats, Floats]]) -> Floats:
        parts = np.array([BASES["normal"].log_density(z) + log_det for z, log_det in moved])
        z = moved[0][0]
        rare = np.logaddexp(np.log1p(-_RARE), np.log(_RARE) + _log_ratios(z, _RARE_SCALE))
        parts[0] += np.logaddexp(
            np.log1p(-self.wide_share) + rare.sum(axis=1),
            np.log(self.wide_share) + _log_ratios(z, self._all_wide).sum(axis=1),
        )
        parts = np.where(np.isfinite(parts), parts, -np.inf)
        return np.asarray(np.logaddexp.reduce(parts + np.log(self.shares)[:, None]))

    @property
    def _all_wide(self) -> float:
        return 1 + 1.5 / np.sqrt(self.flows[0].dim)


@dataclass(frozen=True)
class FromPrior:
    """The prior as a proposal."""

    space: Space

    def sample(self, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return (u := self.space.sample(n, rng)), self.log_prob(u)

    def log_prob(self, u: Floats) -> Floats:
        return self.space.log_prior(u)


def _local_gaussians(points: Points) -> Iterator[Control]:
    """At each of the heaviest points, one shaped by its neighbours (Raftery and Bao 2010).

    At the end of a ridge the neighbours all lie behind, so half of the draws go on beyond it.
    """
    points = points.typical(0.001)
    u, p = points.u, normalised(points.log_weights)
    if (count := _NEIGHBOURS_PER_PARAMETER * u.shape[1] + 10) > len(u):
        return
    scores = u / (np.sqrt(p @ (u - p @ u) ** 2) + 1e-300)
    cut = normalised(points.truncated(count).log_weights)
    least = _STANDS_OUT * np.quantile(p, 0.5, weights=cut, method="inverted_cdf")
    for _ in range(_MOST_LOCALS):
        if p[centre := p.argmax()] < least:
            return
        near = np.argpartition(((scores - scores[centre]) ** 2).sum(axis=1), count - 1)[:count]
        p[near], offsets = 0, u[near] - u[centre]
        moments = offsets.T @ offsets / count
        factor = np.linalg.cholesky(moments + np.diag(1e-9 * np.diag(moments) + 1e-26))
        whitener = np.tril(np.linalg.inv(factor))
        yield blocks.affine(whitener, -whitener @ u[centre])


def _log_ratios(z: Floats, scale: float) -> Floats:
    """The log density of N(0, scale^2) over that of N(0, 1), at each entry."""
    return z * z * ((1 - scale**-2) / 2) - np.log(scale)
