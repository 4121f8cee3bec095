"""The points evaluated so far: pooled to fit the next flow, and apart to give the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.inference.points import Points
from switchflow.inference.proposals import FromPrior, Proposal
from switchflow.inference.weights import effective_size, log_sum, normalised, pareto_k

_HOLD_OUT_EVERY = 6
_LEAST_ROUNDS = 4
_NEGLIGIBLE_SHARE = 0.005
# Where weights pass this many times their mean, a round has too few points to show in its error.
_OUT_OF_REACH = 100.0


@dataclass(frozen=True)
class Round:
    """Independent draws `u` from a `proposal`, and three log densities at each.

    Attributes:
        forecast: The effective share that was expected of them, before they were drawn.
    """

    proposal: Proposal | FromPrior
    forecast: float
    u: Floats
    log_proposal: Floats
    log_prior: Floats
    log_likelihood: Floats

    @property
    def held_out(self) -> Mask:
        """The points that no flow is fitted to."""
        return np.arange(len(self.u)) % _HOLD_OUT_EVERY == 0

    @property
    def log_weights(self) -> Floats:
        return _log_ratio(self.log_prior + self.log_likelihood, self.log_proposal)


def joined(rounds: Sequence[Round], name: str) -> np.ndarray:
    """One of the rounds' arrays, over all of them."""
    return np.concatenate([getattr(each, name) for each in rounds])


class Pool:
    """Recent rounds, each point weighted against the mixture of all their proposals.

    That is the balance heuristic of Veach and Guibas (1995). Later flows have seen the earlier
    points and are too high at them, so these weights serve only for fitting.
    """

    def __init__(self) -> None:
        self._rounds: list[Round] = []
        # Row k has proposal k's log density, plus the log of its count, at every point.
        self._terms = np.empty((0, 0))

    def add(self, new: Round) -> None:
        def term(source: Round, at: Round) -> Floats:
            values = new.log_proposal if source is at else source.proposal.log_prob(at.u)
            return values + np.log(len(source.u))

        columns = np.reshape([term(old, new) for old in self._rounds], (-1, len(new.u)))
        self._rounds.append(new)
        row = np.concatenate([term(new, each) for each in self._rounds])
        self._terms = np.vstack([np.hstack([self._terms, columns]), row])
        self._gather()

    def _gather(self) -> None:
        self._log_mixture = np.logaddexp.reduce(self._terms)
        self._base = _log_ratio(joined(self._rounds, "log_prior"), self._log_mixture)
        self._log_likelihood = joined(self._rounds, "log_likelihood")

    def log_weights(self, power: float) -> Floats:
        """For the prior times that power of the likelihood. Where that is zero, every power is."""
        possible = self._log_likelihood > -np.inf
        tempered = power * np.where(possible, self._log_likelihood, 0.0)
        return np.where(possible, self._base + tempered, -np.inf)

    def highest_power(self, least: float, size: float) -> float:
        """The highest power from `least` to 1 that leaves that effective size."""
        if effective_size(self.log_weights(1.0)) >= size:
            return 1.0
        low, high = max(least, 1e-308), 1.0
        while high > 1.005 * low:
            middle = float(np.sqrt(low) * np.sqrt(high))
            is_enough = effective_size(self.log_weights(middle)) >= size
            low, high = (middle, high) if is_enough else (low, middle)
        return low

    def forget(self, power: float) -> None:
        """Drop the oldest rounds that no longer count, since each costs time at every new point."""
        while len(self._rounds) > _LEAST_ROUNDS:
            count = len(self._rounds[0].u)
            if normalised(self.log_weights(power))[:count].sum() > _NEGLIGIBLE_SHARE:
                return
            self._rounds, self._terms = self._rounds[1:], self._terms[1:, count:]
            self._gather()

    def missed(self, latest: Sequence[Round]) -> Floats:
        """The share of the posterior out of reach of each of those rounds; 1 for forgotten ones."""
        p, terms = normalised(self.log_weights(1.0)), self._terms[-len(latest) :]
        sizes = np.array([[len(each.u)] for each in latest[-len(terms) :]])
        is_missed = p * sizes > _OUT_OF_REACH * np.exp(_log_ratio(terms, self._log_mixture))
        return np.r_[np.ones(len(latest) - len(terms)), is_missed @ p]

    def points(self, power: float) -> Points:
        u, held_out = joined(self._rounds, "u"), joined(self._rounds, "held_out")
        log_weights, log_mixture = self.log_weights(power), self._log_mixture
        points = Points(u, log_weights, log_mixture, held_out, log_weights + log_mixture)
        return points[np.isfinite(self._log_mixture)]


@dataclass(frozen=True)
class Estimate:
    """Rounds in which each point is weighted against its own proposal, which had not seen it.

    Each round's mean weight is then unbiased for the evidence. The rounds count by their forecasts:
    their measured effective sizes would favour those that had missed something.
    """

    rounds: Sequence[Round]
    log_weights: Floats

    @classmethod
    def of(cls, rounds: Sequence[Round]) -> "Estimate":
        total = sum(len(each.u) * each.forecast for each in rounds)
        parts = [each.log_weights + np.log(each.forecast / total) for each in rounds]
        return cls(rounds, np.concatenate(parts))

    @classmethod
    def best(cls, rounds: Sequence[Round]) -> "Estimate":
        """Without the first rounds, where that raises the effective size.

        Half of the points always stay, so that one lucky round cannot hide a heavy tail.
        """
        counts = np.cumsum([0, *(len(each.u) for each in rounds)])
        firsts = np.flatnonzero(counts <= counts[-1] / 2).tolist()
        return max((cls.of(rounds[k:]) for k in firsts), key=lambda each: each.ess)

    @property
    def ess(self) -> float:
        return effective_size(self.log_weights)

    @property
    def pareto_k(self) -> float:
        return pareto_k(self.log_weights)

    @property
    def log_evidence(self) -> float:
        return log_sum(self.log_weights)

    @property
    def log_evidence_error(self) -> float:
        ends = np.cumsum([len(each.u) for each in self.rounds])
        parts = np.split(normalised(self.log_weights), ends[:-1])
        return float(np.sqrt(sum(len(part) * part.var() for part in parts)))


def _log_ratio(above: Floats, below: Floats) -> Floats:
    possible = (above > -np.inf) & (below > -np.inf)
    return np.subtract(above, below, out=np.full(above.shape, -np.inf), where=possible)
