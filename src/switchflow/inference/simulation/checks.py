"""Whether the posterior covers held-out simulations, and the simulator the observations."""

import numpy as np
from scipy.special import softmax

from switchflow.arrays import Floats
from switchflow.inference.simulation.learnt import Candidate, LearntLikelihood

_BOOTSTRAP = 4_000
_MOST_ROWS = 4_000
_MINOR_SHARE, _MOST_LUCK = 0.1, 10


def ranks(fitted: Candidate, rng: np.random.Generator) -> Floats:
    """Where each held-out simulation's parameters fall in the posterior given its own output.

    The prior is then the law of the simulations' parameters, and weighting those by the likelihood
    gives the posterior. If it is right, the ranks are uniform: each parameter's, and last that of
    the likelihood itself, highest first.
    """
    found = []
    for atoms, contrasts in fitted.comparisons:
        matrix = np.tensordot(fitted.powers, contrasts, 1)
        weights, count = softmax(matrix, axis=1), len(matrix)
        below = [weights * (values < values[:count, None]) for values in atoms.T]
        below.append(weights * (matrix > 0))
        own = weights.diagonal() * rng.random((len(below), count))
        found.append((np.sum(below, axis=2) + own).T)
    return np.vstack(found).clip(0, 1)


def p_value(likelihood: LearntLikelihood, draws: Floats, rng: np.random.Generator) -> float:
    """The chance of observations as strange as these, by tests that share it.

    Each set of flows asks how surprising they are at posterior `draws`. A distance sees the columns
    that those leave out, and exact relations among them.
    """
    own, others = distances(likelihood.y[:_MOST_ROWS], likelihood.observed)
    chances = [float(among(tail_chance(own, others).min(), len(own)))]
    for fitted in filter(None, dict.fromkeys([likelihood.fitted, likelihood.fullest])):
        chances.append(chance_of_surprise(fitted, likelihood.ordinary, draws, rng))
    # The fullest flows have most of it. The simulations surround a sound observation, so its
    # distance is small, and an equal share would be wasted on that.
    shares = [_MINOR_SHARE] * (len(chances) - 1)
    return float(among(np.array(chances), 1 / np.array([*shares, 1 - sum(shares)])).min())


def chance_of_surprise(
    fitted: Candidate, observed: Floats, draws: Floats, rng: np.random.Generator
) -> float:
    """At the first draw. That and the observations are like any simulation, so this is uniform.

    A mean over the draws would not be: they were fitted to the observations. The others only keep
    one unlucky draw from ringing the alarm.
    """
    count, emulator = len(observed), fitted.emulator
    rows = emulator.encode(fitted.view.of(observed)).take(np.tile(np.arange(count), len(draws)))
    own = [emulator.surprises(k, rows, draws) for k in range(len(fitted.held))]
    known = emulator.encode(fitted.view.rows).blurred(rng)
    usual = np.concatenate(
        [
            emulator.surprises(k, known.take(np.flatnonzero(held)), fitted.x[held])[:, 0]
            for k, held in enumerate(fitted.held)
        ]
    )
    if count > 1:
        means = rng.choice(usual, (_BOOTSTRAP, count)).mean(axis=1)
        # The held-out rows' own mean is uncertain too.
        usual = usual.mean() + (means - usual.mean()) * np.sqrt(1 + count / len(usual))
    chances = tail_chance(np.mean(own, axis=(0, 2)), usual)
    return float(max(chances[0], np.median(chances) / _MOST_LUCK))


def among(least: Floats | float, tests: Floats | int) -> Floats:
    """The chance that the least of so many independent p-values is as small (Sidak)."""
    return np.asarray(-np.expm1(tests * np.log1p(-np.minimum(least, 1 - 1e-16))))


def tail_chance(values: Floats, usual: Floats) -> Floats:
    """The share of `usual` values that reach each one. Beyond them all, an exponential tail."""
    ordered = np.sort(usual)
    top = ordered[-max(len(usual) // 30, 6) :]
    scale = max((top[1:] - top[0]).mean(), 1e-12)
    reaching = len(usual) - ordered.searchsorted(values, side="left")
    beyond = np.maximum(np.nan_to_num(values, nan=1e100) - ordered[-1], 0)
    return np.asarray((1 + reaching) / (1 + len(usual)) * np.exp(-beyond / scale))


def distances(rows: Floats, new: Floats) -> tuple[Floats, Floats]:
    """Log Mahalanobis distances from the `rows`: of `new` ones, and of each from the others."""
    (n, c), mean = rows.shape, rows.mean(axis=0)
    spread = np.maximum(rows.std(axis=0), 1e-2 * abs(mean) * (np.ptp(rows, axis=0) == 0) + 1e-30)
    scaled, others = (np.c_[np.ones(len(v)), (v - mean) / spread] for v in (rows, new))
    ridge = n * (1e-7 if c < n / 4 else 0.1)
    whitener = np.linalg.inv(np.linalg.cholesky(scaled.T @ scaled + ridge * np.eye(c + 1))).T
    leverage = ((scaled @ whitener) ** 2).sum(axis=1)
    far = ((others.clip(-1e100, 1e100) @ whitener) ** 2).sum(axis=1)
    return np.log(far), np.log(leverage / np.maximum(1 - leverage, 1e-12))
