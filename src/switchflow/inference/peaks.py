"""Looking for modes that annealing has lost, by climbing from the best points of its rounds.

Annealing follows mass. At a low power a narrow peak has next to none, so it is dropped though some
points lie on its slopes, and though it may hold most of the mass at power 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats
from switchflow.inference.climbing import Climb, Peaks
from switchflow.inference.pool import Round
from switchflow.inference.space import Space
from switchflow.inference.weights import log_sum, normalised

# These three grow with the effort. Round k gives 1 / k^2 of the starts: later ones hold less news.
_STARTS, _FRESH_DRAWS, _CALLS = 600, 10_000, 100_000
# Draws that mark the known hills. The lowest are left out, since they may be strays on a lost one.
_DRAWS, _STRAYS = 1_000, 0.1
# So many new peaks, however low, are a sign of more. So is this share of the mass in lost ones.
_RUGGED, _MUCH_MASS = 5, 0.01
# A peak is lost if it has this share of the mass, and a weight of this many times the mean.
_LEAST_MASS, _LEAST_WEIGHT = 1e-4, 10.0
_MOST_PEAKS = 50


def lost_peaks(
    rounds: Sequence[Round],
    space: Space,
    log_likelihood: Callable[[Floats], Floats],
    rng: np.random.Generator,
    effort: float,
) -> Peaks:
    """The peaks that the last of `rounds`, at power 1, does not reach. Their heights are of p / Z.

    Where climbs find signs of more, others start from the best of new draws from the prior.
    """
    last, count = rounds[-1], int(effort * _STARTS)
    log_evidence = log_sum(last.log_weights) - np.log(len(last.u))
    heights = last.log_prior + last.log_likelihood - log_evidence
    draws = rng.choice(len(last.u), _DRAWS, p=normalised(last.log_weights))
    known = np.unique(draws[heights[draws] >= np.quantile(heights[draws], _STRAYS)])

    def log_density(u: Floats) -> Floats:
        return space.log_prior(u) + log_likelihood(u) - log_evidence

    def lost(least_mass: float) -> Peaks:
        peaks = climb.peaks[climb.peaks.log_masses > np.log(least_mass)]
        return peaks[peaks.heights - last.proposal.log_prob(peaks.u) > np.log(_LEAST_WEIGHT)]

    climb, drawn = Climb(log_density, last.u[known], heights[known]), 0

    def climb_from(samples: Sequence[tuple[Floats, Floats]]) -> int:
        starts = [_best(*sample, count // k**2) for k, sample in enumerate(samples, 1)]
        u, values = map(np.concatenate, zip(*starts, strict=True))
        return climb.run(u, space.log_prior(u) + values - log_evidence)

    new = climb_from([(each.u, each.log_likelihood) for each in rounds[:-1]])
    while (new >= _RUGGED or lost(_MUCH_MASS)) and climb.calls + drawn < effort * _CALLS:
        u = space.sample(int(effort * _FRESH_DRAWS), rng)
        new, drawn = climb_from([(u, log_likelihood(u))]), drawn + len(u)
    peaks = lost(_LEAST_MASS)
    peaks = peaks[np.argsort(-peaks.log_masses)[:_MOST_PEAKS]]
    return replace(peaks, heights=peaks.heights - log_sum(np.r_[0, peaks.log_masses]))


def _best(u: Floats, log_likelihood: Floats, count: int) -> tuple[Floats, Floats]:
    rows = np.argsort(-log_likelihood, kind="stable")[:count]
    rows = rows[log_likelihood[rows] > -np.inf]
    return u[rows], log_likelihood[rows]
