"""The Gaussian copula that the joint model starts from, fitted to normal scores that have gaps."""

import numpy as np

from switchflow.arrays import Floats
from switchflow.kernels.gaussian import Gaussian, regress
from switchflow.kernels.matrices import aligned_zeros, whole_lines
from switchflow.sampler.joint.network import Array, Copula
from switchflow.sampler.joint.schema import Schema

# EM takes at least this many steps on some of the rows, and then this many on all.
_FIRST_STEPS, _SOME_ROWS, _LAST_STEPS = 20, 4096, 4
# The copula takes at least this many labels, each with at least this many rows.
_LEAST_ROOM, _LEAST_ROWS = 16, 20
_SHRINKAGES = 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.6, 1.0


def fit_copula(
    schema: Schema, cells: Array, weights: Floats, held: Array, rng: np.random.Generator
) -> Copula:
    """From the shown cells of the training rows, and of those `held` out."""
    numbers = list(schema.numbers)
    copula = Copula(np.empty(0), _indicators(schema, cells, weights))
    scores, held_scores = (copula.variables(c, numbers).astype(np.float64) for c in (cells, held))
    return copula._replace(
        covariance=_shrunk(scores, weights, held_scores, len(numbers), rng).astype(np.float32)
    )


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
    """By stochastic EM. Matheron's rule draws the gaps: a joint draw, moved by regression."""
    identity = covariance = np.eye(scores.shape[1])
    # Tight relations converge slowly, and a narrow table can afford many more steps.
    more, found = max(200 // max(scores.shape[1], 5) ** 2, 1), []
    steps = [_SOME_ROWS] * _FIRST_STEPS * more + [len(scores)] * _LAST_STEPS * more
    for most in [len(scores)] if np.isfinite(scores).all() else steps:
        rows = rng.permutation(len(scores))[:most]
        filled, own = scores[rows], weights[rows]
        holed = ~np.isfinite(filled).all(axis=1)
        root = np.linalg.cholesky(covariance + _SHRINKAGES[0] * identity)
        known, draws = filled[holed], rng.normal(size=(holed.sum(), len(root))) @ root.T
        draws += _regressed(root @ root.T, known - draws)[0]
        filled[holed] = np.where(np.isfinite(known), known, draws)
        covariance = (filled.T * own) @ filled / own.sum()
        found.append(covariance)
    return np.mean(found[-1 - _LAST_STEPS * (more - 1) :], axis=0)


def _regressed(covariance: Floats, scores: Floats) -> tuple[Floats, Floats]:
    dim = len(covariance)
    means, sds = aligned_zeros(2, len(scores), whole_lines(dim))
    regress(Gaussian.of(covariance), scores.astype(np.float32, order="C"), means, sds)
    return means[:, :dim], sds[:, :dim]
