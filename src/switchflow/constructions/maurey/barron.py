"""A Barron measure of a velocity field, equation (3.6), by least squares with an L1 penalty.

An atom is a neuron whose bias is uniform on a short cell. That is still a measure on neurons, and
its mean has a continuous divergence, which sharp atoms lack. The field's affine part is kept apart:
it costs no pieces.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from switchflow.arrays import Floats
from switchflow.constructions.maurey.motion import Snapshot
from switchflow.constructions.stages import Stage


class Resolution(NamedTuple):
    """How finely a field is fitted. Sampling cannot get closer than the fit."""

    slices: int
    angles: int
    cells: int
    unknowns: int
    points: int
    sparsity: float


RESOLUTIONS = (
    Resolution(slices=8, angles=16, cells=20, unknowns=960, points=2048, sparsity=2e-5),
    Resolution(slices=16, angles=24, cells=28, unknowns=1400, points=4096, sparsity=5e-6),
    Resolution(slices=32, angles=28, cells=36, unknowns=2100, points=8192, sparsity=1e-6),
)


class Measure(NamedTuple):
    """The field y -> sum of w E(a.y + b + width U)_+ over the atoms, plus `affine` @ (y, 1).

    U is uniform on (-1/2, 1/2) and |a| = 1. Atoms are in the order of their direction and offset.
    """

    w: Floats
    a: Floats
    b: Floats
    width: Floats
    affine: Floats
    cost: Floats
    """Each atom's c(theta), equation (3.4). Their sum is r(t)."""
    radius: float
    """The R of equation (3.4): one more than the largest distance of a point from the origin."""


def fit(stage: Stage, field: Snapshot, fineness: Resolution, rng: np.random.Generator) -> Measure:
    """A measure of small mass whose mean matches the field and its divergence at the points."""
    points, velocity, divergence = (values[: fineness.points] for values in field)
    a, b, width = _atoms(stage, points, fineness, rng)
    z = points @ a.T + b
    gate = np.clip(z / width + 0.5, 0, 1)
    ramp = np.maximum(z - width / 2, 0) + width / 2 * gate**2
    # The affine part joins as atoms that are active everywhere.
    ramp = np.column_stack([ramp, points, np.ones(len(points))])
    gate = np.pad(gate, ((0, 0), (0, len(stage.axes) + 1)), constant_values=1)
    slopes = np.vstack([a, np.eye(len(stage.axes) + 1)[:, :-1]])[:, stage.kept :]

    weight, moving = stage.position_weight, stage.moving
    gram = np.einsum("ij,ip,jq->ipjq", gate.T @ gate, slopes, slopes)
    gram = gram.reshape(slopes.size, -1) + np.kron(weight * (ramp.T @ ramp), np.eye(moving))
    right = weight * ramp.T @ velocity + (divergence @ gate)[:, None] * slopes
    w = _sparse_solution(gram / len(points), right / len(points), len(a), fineness.sparsity)

    radius = 1 + np.linalg.norm(points, axis=1).max()
    cost = np.linalg.norm(w[: len(a)], axis=1) * (radius + abs(b))
    return Measure(w[: len(a)], a, b, width, w[len(a) :].T, cost, float(radius))


def _atoms(
    stage: Stage, points: Floats, fineness: Resolution, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Normals, biases and cell widths, drawn anew each time so that their errors average out."""
    most = max(fineness.unknowns // (fineness.cells * stage.moving), 2 * len(stage.axes))
    normals = stage.directions(fineness.angles, most, rng)
    cells = min(fineness.unknowns // (len(normals) * stage.moving), 4 * fineness.cells)
    cells = max(cells if len(stage.axes) == 1 else min(cells, fineness.cells), 4)
    z = points @ normals.T
    width = np.ptp(z, axis=0)[:, None] / (cells - 1)
    places = np.arange(cells) + rng.uniform(-0.5, 0.5, width.shape)
    offsets = (z.min(axis=0)[:, None] + width * places).ravel()
    # An atom may face either way at the price of an affine term. Facing outwards, it moves fewer
    # points, which halves the sampling error.
    side = np.where(offsets > z.mean(axis=0).repeat(cells), 1.0, -1.0)
    return normals.repeat(cells, axis=0) * side[:, None], -side * offsets, width.repeat(cells)


def _sparse_solution(gram: Floats, right: Floats, atoms: int, sparsity: float) -> Floats:
    """Minimise the squares plus `sparsity` times the atoms' total |w|, by reweighting."""
    sizes, diagonal = np.full(len(right), 0.05), np.diag_indices(len(gram))
    for _ in range(10):
        penalty = np.where(np.arange(len(right)) < atoms, sparsity / sizes, 0) + 1e-10
        system = gram.copy()
        system[diagonal] += penalty.repeat(right.shape[1])
        factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
        w = cho_solve(factor, right.ravel(), check_finite=False).reshape(right.shape)
        sizes = np.linalg.norm(w, axis=1) + 1e-5
    return w
