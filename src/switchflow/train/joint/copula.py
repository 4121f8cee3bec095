"""The Gaussian copula that the joint model starts from, fitted to normal scores that have gaps."""

import numpy as np

from switchflow.arrays import Floats
from switchflow.kernels.joint.gaussian import Gaussian, expect, regress
from switchflow.kernels.joint.network import read_variables
from switchflow.kernels.matrices import aligned_zeros, whole_lines
from switchflow.sampler.joint.network import Array, Copula
from switchflow.sampler.joint.schema import Schema

# EM takes at least this many steps on some of the rows, and then this many on all.
_FIRST_STEPS, _SOME_ROWS, _LAST_STEPS = 24, 4096, 4
# The copula takes at least this many labels, each with at least this many rows.
_LEAST_ROOM, _LEAST_ROWS = 16, 20
_SHRINKAGES = 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.6, 1.0


def fit_copula(
    schema: Schema, cells: Array, weights: Floats, held: Array, rng: np.random.Generator
) -> Copula:
    """From the shown cells of the training rows, and of those `held` out."""
    indicators, numbers = _indicators(schema, cells, weights), len(schema.numbers)
    places = np.where(schema.labels, -1, np.cumsum(np.equal(schema.labels, 0)) - 1)

    def variables(rows: Array) -> Floats:
        found = np.empty((len(rows), numbers + len(indicators) + 1), np.float32)
        read_variables(places, indicators, rows, found)
        return found.astype(np.float64)

    covariance = _shrunk(variables(cells), weights, variables(held), numbers, rng)
    return Copula(covariance.astype(np.float32), indicators)


def _indicators(schema: Schema, cells: Array, weights: Floats) -> Array:
    """The commonest labels that there is room for, but for each column's first."""
    found = []
    for j in (j for j in schema.order if schema.labels[j]):
        known = np.isfinite(cells[:, j])
        counts = np.bincount(cells[known, j].astype(np.int64), weights[known], schema.labels[j])
        common = (code for code in np.argsort(-counts)[1:] if counts[code] >= _LEAST_ROWS)
        found += [(-counts[code], j, code, counts[code] / counts.sum()) for code in common]
    room = whole_lines(len(schema.numbers) + _LEAST_ROOM + 1) - len(schema.numbers) - 1
    return np.array(sorted(found)[:room], np.float32).reshape(-1, 4)[:, 1:].copy()


def _shrunk(
    scores: Floats, weights: Floats, held: Floats, numbers: int, rng: np.random.Generator
) -> Floats:
    """The covariance, as near to the identity as suits the first `numbers` of the `held` scores."""
    covariance, identity = _moments(scores, weights, rng), np.eye(scores.shape[1])
    held = np.resize(held, (max(len(held), 1000), held.shape[1]))
    asked = np.isfinite(held) & (rng.random(held.shape) < 0.3)
    asked[:, numbers:] = False

    def loss(candidate: Floats) -> float:
        means, sds = (v[asked] for v in _regressed(candidate, np.where(asked, np.nan, held)))
        # Student's law, since the network will give outliers their own component.
        return float(np.sum(np.log(sds) + 3 * np.log1p(((held[asked] - means) / sds) ** 2 / 5)))

    return min(((1 - share) * covariance + share * identity for share in _SHRINKAGES), key=loss)


def _moments(scores: Floats, weights: Floats, rng: np.random.Generator) -> Floats:
    """The most likely second moments, by EM (Dempster, Laird and Rubin 1977)."""
    identity = covariance = np.eye(scores.shape[1])
    # Tight relations converge slowly, and a narrow table can afford more steps and rows.
    more = max(32 // max(scores.shape[1], 8), 1)
    some, every = rng.permutation(len(scores))[: _SOME_ROWS * more], np.arange(len(scores))
    steps = [some] * _FIRST_STEPS * more + [every] * _LAST_STEPS
    for rows in [every] if np.isfinite(scores).all() else steps:
        filled, own = scores[rows].astype(np.float32), weights[rows]
        spread = expect(np.linalg.inv(covariance + 1e-6 * identity), filled, own)
        covariance = ((filled.T * own) @ filled + spread) / own.sum()
    return covariance


def _regressed(covariance: Floats, scores: Floats) -> tuple[Floats, Floats]:
    dim = len(covariance)
    means, sds = np.hsplit(aligned_zeros(len(scores), 2 * whole_lines(dim)), 2)
    regress(Gaussian.of(covariance), scores.astype(np.float32, order="C"), means, sds)
    return means[:, :dim], sds[:, :dim]
