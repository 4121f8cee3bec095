"""Adaptive importance sampling, while the likelihood's power rises from 0 to 1."""

from typing import NamedTuple

import numpy as np

from switchflow.flow.control import Control
from switchflow.inference.climbing import Peaks
from switchflow.inference.matching import Matcher
from switchflow.inference.pool import Estimate, Pool, Round
from switchflow.inference.proposals import FromPrior, Proposal
from switchflow.inference.space import Space
from switchflow.inference.weights import effective_size

MAX_PARETO_K = 0.7
# The latest rounds that are kept while the weights fail by their Pareto k.
_KEPT_WHILE_HEAVY = 3
# The share of the mass, times sqrt(ess), that a result may miss beyond what its later rounds do.
_MOST_MISSED = 0.3
# The share of the fitted density that goes to the best points, while the power is below 1.
_AHEAD = 0.3


class _Care(NamedTuple):
    """How a proposal is made.

    Attributes:
        enough: The nats within which a Gaussian will do, with up to ten parameters.
        tails: The share of the fitted density that goes to its tails.
        wide: The share of the draws that have wide noise.
    """

    enough: float
    tails: float
    wide: float


_ON_THE_WAY = _Care(enough=0.1, tails=0.4, wide=0.06)
_AT_THE_END = _Care(enough=0.01, tails=0.2, wide=0.06)
_UNDER_HEAVY_WEIGHTS = _Care(enough=0.01, tails=0.4, wide=0.3)


class Annealing:
    """One run's state. In turn, `propose` a round, and `add` it once it has been evaluated.

    Where calls are cheaper than fits, a Gaussian proposal within `enough` nats will do. `effort`
    scales the points in a round, and so the chance of finding a narrow peak.

    Attributes:
        power: That of the likelihood, in the density that the latest flow was fitted to.
        estimate: The result so far, once there has been a round.
        is_heavy: Whether the power is 1, and that result fails by its Pareto k.
    """

    estimate: Estimate

    def __init__(
        self, space: Space, ess: float, seed: int, enough: float = 0.0, effort: float = 1.0
    ) -> None:
        self._enough = enough
        self.space, self.ess, self.seed, self.power = space, ess, seed, 0.0
        self.rounds: list[Round] = []
        self._pool, self._matcher = Pool(), Matcher(np.random.default_rng([seed, 1]))
        self._size = self._usual_size = int(effort * max(1_000, 100 * space.dim))
        self._first_of_result = 0
        self._lost: Peaks | None = None
        self.is_heavy = self._was_heavy = False

    @property
    def drawn(self) -> int:
        return sum(len(each.u) for each in self.rounds)

    def rng(self) -> np.random.Generator:
        """For the next round's points."""
        return np.random.default_rng([self.seed, 2, len(self.rounds)])

    def propose(self) -> tuple[Proposal | FromPrior, float, int]:
        """The next round's proposal, its forecast effective share, and its number of points."""
        if not self.rounds:
            return FromPrior(self.space), 1.0, 2 * self._size
        before, reached = self.power, effective_size(self._pool.log_weights(self.power))
        wanted = self._usual_size / 3
        if isinstance(self.rounds[-1].proposal, FromPrior) and reached < wanted / 4:
            # The likelihood is zero on nearly all of the prior.
            return FromPrior(self.space), 1.0, self.drawn // 2
        if before < 1:
            self._first_of_result = len(self.rounds)
            if reached > wanted / 2:
                self.power = self._pool.highest_power(before, min(wanted, 0.8 * reached))
            # A flow that cannot keep up gets more points.
            grown = self._size * (1.4 if reached < 1.25 * wanted else 0.8)
            self._size = max(int(grown), self._usual_size)
        self._pool.forget(self.power)
        points = self._pool.points(self.power)
        if self.power < 1:
            # The best points so far lead the flow to where the next powers will need it.
            points = points.mixed(self._pool.points(1.0).truncated(int(wanted / 4)), _AHEAD)
        care = _AT_THE_END if self.power == 1 else _ON_THE_WAY
        if self.is_heavy:
            care = _UNDER_HEAVY_WEIGHTS
        # With many parameters a network costs more and gains less, so it waits until rounds grow.
        is_keeping_up = self.power < 1 and self._size < 1.5 * self._usual_size
        enough = care.enough * max(self.space.dim / 10, 1) ** (2 if is_keeping_up else 1)
        enough = max(enough, self._enough)
        match = self._matcher.fit(points, enough, care.tails, is_same=self.power == before)
        proposal = Proposal.covering(match.flow, match.funnels, points.untilted(), care.wide)
        if self._lost:
            proposal = proposal.reaching(self._lost)
        useful = (0.96 - care.wide) * (1 + proposal.shares[0]) / 2
        forecast = float(useful * np.exp(-2 * min(match.divergence, 3)))
        return proposal, forecast, self._size if self.power < 1 else self._final_size(forecast)

    def _final_size(self, forecast: float) -> int:
        """What is still needed; but while the flow can improve, a part of what has been drawn."""
        rounds = self.rounds[self._first_of_result :]
        if not rounds:
            return self._size
        drawn, lacking = sum(len(each.u) for each in rounds), self.ess - self.estimate.ess
        most = max(self._size, drawn * max(0.4, 4 * forecast - 2))
        if self.is_heavy:
            # The flow's reach grows by the round, more than by the point.
            most = min(most, 2 * self._size)
        needed = 1.05 * lacking / forecast if lacking > 0 else min(most, self.ess / 2)
        return int(np.clip(needed, self._usual_size / 2, most))

    def add(self, new: Round) -> None:
        self.rounds.append(new)
        self._pool.add(new)
        self._first_of_result += self._outdated(self.rounds[self._first_of_result :])
        self.estimate = Estimate.best(self.rounds[self._first_of_result :])
        self._was_heavy = self.is_heavy
        self.is_heavy = self.power == 1 and self.estimate.pareto_k > MAX_PARETO_K

    def recover(self, lost: Peaks) -> None:
        """Draw from those peaks too, if there are any. No round so far then counts."""
        if lost:
            self._lost, self._first_of_result = lost, len(self.rounds)

    def _outdated(self, rounds: list[Round]) -> int:
        """How many of the first rounds came from flows that are now seen to have missed some mass.

        While flows still find new mass, as along a ridge, that keeps the run from ending.
        """
        if Estimate.best(rounds).pareto_k > MAX_PARETO_K:
            return max(len(rounds) - _KEPT_WHILE_HEAVY, 0)
        missed = self._pool.missed(rounds)
        counts = np.array([len(each.u) * each.forecast for each in rounds])
        from_each = (counts * missed)[::-1].cumsum()[::-1] / counts[::-1].cumsum()[::-1]
        return int((from_each <= from_each.min() + _MOST_MISSED / self.ess**0.5).argmax())

    @property
    def _has_size(self) -> bool:
        is_current = self._first_of_result < len(self.rounds)
        return self.power == 1 and is_current and self.estimate.ess >= self.ess

    @property
    def is_done(self) -> bool:
        """After heavy tails, one good round may be luck."""
        return self._has_size and not (self.is_heavy or self._was_heavy)

    def control(self) -> Control:
        """A last fit, to take the posterior itself, with its own tails, to about N(0, I)."""
        if isinstance(self.rounds[-1].proposal, FromPrior):
            return Control.identity(self.space.dim)
        points = self._pool.points(self.power)
        flow = self._matcher.fit(points, _AT_THE_END.enough, tails=0.0, is_same=True).flow
        return flow if isinstance(flow, Control) else flow.as_control()

    def describe(self) -> str:
        """A few words for a progress bar."""
        if self.power < 1 or len(self.rounds) == self._first_of_result:
            return f"power {self.power:.2g}"
        return f"effective size {self.estimate.ess:,.0f} of {self.ess:,.0f}"

    def shortfall(self) -> str:
        """Why the run is not done."""
        if not any((each.log_likelihood > -np.inf).any() for each in self.rounds):
            return f"the likelihood was -inf at all {self.drawn:,} points; narrow the prior"
        if self.power < 1:
            return f"the likelihood's power had risen only to {self.power:.2g}, of 1"
        if self._first_of_result == len(self.rounds):
            return "a lost mode had just been found"
        if self.is_heavy:
            return (
                f"the weights are heavy-tailed, with a Pareto k of {self.estimate.pareto_k:.2f} "
                f"where {MAX_PARETO_K} is allowed; is the likelihood random, or unbounded?"
            )
        if self._has_size:
            return "the weights were heavy-tailed, by their Pareto k, until the last round"
        return f"the effective size is {self.estimate.ess:,.0f}, of {self.ess:,.0f}"
