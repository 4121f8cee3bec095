"""What is done with the simulations so far: place the next ones, or give the posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from switchflow.arrays import Floats
from switchflow.inference.checkpoints import Calls
from switchflow.inference.pool import joined
from switchflow.inference.proposals import FromPrior, Proposal
from switchflow.inference.results import posterior_of
from switchflow.inference.simulation import checks, convergence
from switchflow.inference.simulation.learnt import LEAST_ROWS, LearntLikelihood
from switchflow.inference.simulation.search import Region, Search
from switchflow.inference.space import Space
from switchflow.inference.weights import log_sum
from switchflow.sampler.simulated import SimulatedPosterior, Simulations

# Shares of the budget: the first round's, and the least and the most of a later one.
_FIRST_SHARE, _LEAST_SHARE, _MOST_SHARE = 1 / 5, 1 / 12, 1 / 4
# Shares of the simulations, and the power of the likelihood that the next ones follow. The first
# cover the posterior's tails, and later ones its bulk.
_POWERS = (0.25, 0.6), (0.5, 0.9)
# The last region is found in passes, each of which keeps this share of the rows. A table's rows
# were not placed near the posterior, so it takes more of them.
_PASSES, _KEPT_SHARE, _TABLE_ROWS = 3, 0.4, 500
_CHECKED_DRAWS, _CHECKED_ROWS, _MANY_OBSERVATIONS = 32, 2_000, 50


@dataclass(frozen=True)
class Stage:
    """The `simulations` so far, of which the latest came from `proposal`."""

    space: Space
    observed: Floats
    simulations: Simulations
    proposal: Proposal | FromPrior
    rng: np.random.Generator

    @property
    def successes(self) -> int:
        return int(self.simulations.succeeded.sum())

    def next_round(self, budget: int, left: int) -> tuple[Proposal | FromPrior, Floats]:
        """A proposal and its encoded points. Rounds are small while the region shrinks fast."""
        first, least = (max(round(budget * s), LEAST_ROWS) for s in (_FIRST_SHARE, _LEAST_SHARE))
        lacking = first - len(self.simulations.x)
        if lacking > 0 or self.successes < 2 * LEAST_ROWS:
            size = min(max(lacking, least, 2 * LEAST_ROWS), left)
            return FromPrior(self.space), self.space.sample(size, self.rng)
        power = np.interp(self.successes / (self.successes + left), *_POWERS)
        search = self._design(self._region(self.proposal, 2 * least), float(power))
        proposal = search.proposal()
        # What is already known there is tripled. Rows in the outskirts say little of the middle.
        middle = Region(proposal, float(np.median(proposal.sample(1_000, self.rng)[1])))
        size = 4 * int(middle.holds(self._encoded).sum())
        # One poor fit must not place much of the budget.
        size = max(min(size, int(_MOST_SHARE * budget)), least)
        return proposal, search.points(proposal, size if left > 1.5 * size else left)

    def last_region(self, budget: int) -> Region:
        """Moved or narrowed by all the simulations, until it holds much the same ones as before."""
        is_table = isinstance(self.proposal, FromPrior)
        least = _TABLE_ROWS if is_table else max(round(budget * _FIRST_SHARE), 2 * LEAST_ROWS)
        region, encoded = self._region(self.proposal, least), self._encoded
        for _ in range(_PASSES * (len(encoded) > least)):
            before = region.holds(encoded)
            proposal = self._design(region, 1.0).proposal()
            region = self._region(proposal, max(int(_KEPT_SHARE * before.sum()), least))
            after = region.holds(encoded)
            if (before & after).sum() > (before | after).sum() / 2:
                break
        return region

    def posterior(self, region: Region, record: dict[str, Any]) -> SimulatedPosterior:
        """From a full fit in the region."""
        likelihood = self._learn(region, final=True)
        annealing = self._search(likelihood, region).finished()
        rounds, calls = annealing.estimate.rounds, Calls()
        x, values = self.space.decode(joined(rounds, "u")), joined(rounds, "log_likelihood")
        calls.rounds.append({"x": x, "values": values, "done": np.ones(len(x), bool)})
        if (plain := posterior_of(annealing, calls, annealing.is_done)) is None:
            raise ValueError("the observation lies too far from every simulation to be scored")
        points, fitted = plain.points, likelihood.fitted
        draws = points.x[self.rng.choice(len(points.x), 1_000, p=points.weights)]
        route = fitted.view.route if fitted else "none"
        shortfall = convergence.unsampled(annealing) or self._unsettled(likelihood, region, draws)
        found = {
            "p_value": checks.p_value(likelihood, draws[:_CHECKED_DRAWS], self.rng),
            "route": route,
            "learnt_columns": fitted.view.rows.shape[1] if fitted else 0,
            "learnt_rows": len(likelihood.x),
            "power": likelihood.power,
            "converged": not shortfall,
            "shortfall": shortfall,
        }
        evidence = _evidence(likelihood, draws, plain.record) if route == "all" else (None, None)
        found |= dict(zip(("log_evidence", "log_evidence_error"), evidence, strict=True))
        ranks = checks.ranks(fitted, self.rng) if fitted else np.empty((0, self.space.dim + 1))
        parts = plain.flow, plain.targets.columns, points, plain.record | found | record
        return SimulatedPosterior(*parts, self.observed, self.simulations, ranks)

    def _unsettled(self, likelihood: LearntLikelihood, region: Region, draws: Floats) -> str | None:
        rows = likelihood.x[:_CHECKED_ROWS]
        reason = convergence.beyond(likelihood.x, draws, region.holds(self.space.encode(draws)))
        if reason or isinstance(self.proposal, FromPrior):
            return reason
        at_rows, at_draws = (self.space.prior.log_prob(x) + likelihood(x) for x in (rows, draws))
        return convergence.unreached(at_rows, at_draws, self._breadth)

    @property
    def _breadth(self) -> float:
        """Within the posterior of many observations, one output would hardly be seen to change."""
        return float(len(self.observed) ** (1 / 3))

    @property
    def _encoded(self) -> Floats:
        """The parameters of the runs that succeeded."""
        return self.space.encode(self.simulations.x[self.simulations.succeeded])

    def _region(self, proposal: Proposal | FromPrior, least: int) -> Region:
        return Region.around(proposal, self._encoded, least, self.rng)

    def _learn(self, region: Region, final: bool) -> LearntLikelihood:
        x, y = self.simulations
        rows = self.rng.permutation(np.flatnonzero(region.holds(self.space.encode(x))))
        return LearntLikelihood(x[rows], y[rows], self.observed, final, self.rng)

    def _design(self, region: Region, power: float) -> Search:
        likelihood = self._learn(region, False)
        return self._search(lambda x: power / self._breadth * likelihood(x), region)

    def _search(self, log_likelihood: Callable[[Floats], Floats], region: Region) -> Search:
        effort = float(np.clip(_MANY_OBSERVATIONS / len(self.observed), 0.15, 1))
        return Search(self.space, log_likelihood, region, self.rng, effort)


def _evidence(
    likelihood: LearntLikelihood, draws: Floats, record: dict[str, Any]
) -> tuple[float, float]:
    """The log evidence at power 1, and an error that adds the flows' own."""
    ratios = likelihood.by_member(draws)[:, 0] - likelihood(draws)
    each = np.array([log_sum(row) for row in ratios]) - np.log(len(draws))
    # All the flows share the noise of the rows: at least that of a line and a spread per output.
    shared = likelihood.observed.size * (draws.shape[1] + 2) / len(likelihood.x)
    error = np.sqrt(
        record["log_evidence_error"] ** 2 + each.var() + len(likelihood.observed) * shared
    )
    return float(record["log_evidence"] + each.mean()), float(error)
