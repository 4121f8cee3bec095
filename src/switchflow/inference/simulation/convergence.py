"""The signs that a run ended before its posterior had settled. Each gives its reason, or None."""

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.inference.annealing import Annealing
from switchflow.inference.simulation.checks import distances

_LEAST_ESS = 1_000
# The share of a posterior that may lie further out than all but a few of the simulations.
_MOST_BEYOND, _FEW_ROWS = 0.15, 5
_LEAST_WITHIN = 10


def unsampled(annealing: Annealing) -> str | None:
    """Nearly even weights often fail by their Pareto k, but at the full size none counts much."""
    least = annealing.ess if annealing.is_heavy else _LEAST_ESS
    if annealing.power == 1 and annealing.estimate.ess >= least:
        return None
    return f"the learnt likelihood gave only {annealing.estimate.ess:,.0f} effective points"


def beyond(rows: Floats, draws: Floats, is_in_region: Mask) -> str | None:
    """The posterior's `draws` press against the edge of the region, or of the `rows` in it."""
    own, others = distances(rows, draws)
    share = np.mean(~is_in_region | (own > np.sort(others)[-_FEW_ROWS]))
    if share <= _MOST_BEYOND:
        return None
    return f"{share:.0%} of the posterior lies beyond the simulations, where it is a guess"


def unreached(at_rows: Floats, at_draws: Floats, breadth: float) -> str | None:
    """By the log posterior at each. Rounds that had settled would have left many rows within it.

    Their variance is `breadth` times its own.
    """
    least, top = np.quantile(at_draws, [0.05, 0.99])
    if (within := (at_rows >= top - breadth * (top - least)).sum()) >= _LEAST_WITHIN:
        return None
    return f"the posterior was still moving or narrowing, and only {within} simulations lie in it"
