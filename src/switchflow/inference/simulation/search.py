"""Annealing on a learnt likelihood: for the next simulations, and for the result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.inference.annealing import Annealing
from switchflow.inference.pool import Round
from switchflow.inference.proposals import FromPrior, Proposal
from switchflow.inference.space import Space
from switchflow.inference.weights import effective_size, normalised

ESS = 30_000
"""The effective size of a result's weighted points."""
PLENTY = 2_500, 6_000
"""Between these numbers of simulations the focus tightens. With few, far ones still teach much."""

_FIRST_POINTS, _POINTS, _FINAL_POINTS = 12_000, 6_000, 20_000
_MOST_ROUNDS, _MOST_FINAL_ROUNDS = 40, 6
# The share of a proposal's draws that lie outside its region, and the rows that are then all kept.
_OUTSIDE, _NEARLY_ALL = (0.02, 0.05), 0.93
# Beyond the region by this many nats of the proposal, the likelihood falls so much faster.
_MARGIN, _STEEPNESS = 2.0, 3.0
_CANDIDATES, _RULED_OUT = 10, 5.0
# The nats within which a Gaussian proposal will do: its draws are weighted, and calls are cheap.
_ENOUGH = 0.25


@dataclass(frozen=True)
class Region:
    """Where a `proposal`'s log density reaches `level`. A likelihood is learnt from rows there.

    Choosing rows by their parameters does not bias a likelihood, and spares the flow all that
    happens far away.
    """

    proposal: Proposal | FromPrior
    level: float = -np.inf

    @classmethod
    def around(
        cls, proposal: Proposal | FromPrior, u: Floats, least: int, rng: np.random.Generator
    ) -> "Region":
        """Nearly all of the proposal, and at least that many of the points `u`."""
        if isinstance(proposal, FromPrior) or len(u) <= least:
            return cls(proposal)
        known = np.sort(proposal.log_prob(u))
        outside = np.interp(len(u), PLENTY, _OUTSIDE)
        level = min(np.quantile(proposal.sample(4_000, rng)[1], outside), known[-least])
        return cls(proposal) if (known >= level).mean() > _NEARLY_ALL else cls(proposal, level)

    def holds(self, u: Floats) -> Mask:
        return self.proposal.log_prob(u) >= self.level

    def log_trust(self, u: Floats) -> Floats:
        """Zero near the region. Far from its rows, a flow could put the observation anywhere."""
        if self.level == -np.inf:
            return np.zeros(len(u))
        return _STEEPNESS * np.minimum(self.proposal.log_prob(u) - self.level + _MARGIN, 0)


@dataclass(frozen=True)
class Search:
    """For the prior times exp(`log_likelihood`), which is trusted in a `region`.

    Attributes:
        effort: Scales the numbers of points, where each is costly.
    """

    space: Space
    log_likelihood: Callable[[Floats], Floats]
    region: Region
    rng: np.random.Generator
    effort: float

    def proposal(self) -> Proposal | FromPrior:
        """A flow that covers the density."""
        annealing = self._started()
        proposal = annealing.propose()[0]
        while annealing.power < 1 and len(annealing.rounds) < _MOST_ROUNDS:
            annealing.add(self._round(proposal, 1.0, self.effort * _POINTS))
            proposal = annealing.propose()[0]
        return proposal

    def points(self, proposal: Proposal | FromPrior, count: int) -> Floats:
        """Distinct draws from the proposal, chosen to follow the density more closely."""
        drawn = self._round(proposal, 1.0, max(_CANDIDATES * count, 1_000))
        # A point keeps a chance in case the likelihood is wrong, unless the prior all but rules it
        # out: a flow's tails reach values that no simulator expects.
        usual = self.space.log_prior(self.space.sample(1_000, np.random.default_rng(0)))
        least = np.where(drawn.log_prior > np.quantile(usual, 0.01) - _RULED_OUT, 0.1, 1e-200)
        chances = (normalised(drawn.log_weights) * len(drawn.u)).clip(least, _CANDIDATES / 2)
        keys = self.rng.exponential(size=len(chances)) / chances
        possible = np.flatnonzero(drawn.log_prior > -np.inf)
        return drawn.u[self.rng.permutation(possible[keys[possible].argsort()[:count]])]

    def finished(self) -> Annealing:
        """A run that has reached `ESS`, or has come as near as it will."""
        annealing, final = self._started(), 0
        while not annealing.is_done and final < _MOST_FINAL_ROUNDS:
            proposal, forecast, _ = annealing.propose()
            final += annealing.power == 1 or len(annealing.rounds) > _MOST_ROUNDS
            size = self.effort * (_FINAL_POINTS if final else _POINTS)
            annealing.add(self._round(proposal, forecast, size))
        return annealing

    def _started(self) -> Annealing:
        """Warm: from the region's proposal, at the power that this suits best."""
        annealing = Annealing(self.space, self.effort * ESS, int(self.rng.integers(2**62)), _ENOUGH)
        annealing.add(first := self._round(self.region.proposal, 1.0, self.effort * _FIRST_POINTS))
        base, powers = first.log_prior - first.log_proposal, 0.99 * 0.6 ** np.arange(30)
        annealing.power = float(
            max(powers, key=lambda power: effective_size(base + power * first.log_likelihood))
        )
        return annealing

    def _round(self, proposal: Proposal | FromPrior, forecast: float, size: float) -> Round:
        u, log_proposal = proposal.sample(int(size), self.rng)
        u, log_proposal = u[log_proposal > -np.inf], log_proposal[log_proposal > -np.inf]
        values = self.log_likelihood(self.space.decode(u)) + self.region.log_trust(u)
        return Round(proposal, forecast, u, log_proposal, self.space.log_prior(u), values)
