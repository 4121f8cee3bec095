"""Fitting a stage by smooth ridge layers: add the best one, then refit all in closed loop."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, block_diag, cho_factor, cho_solve

from switchflow.arrays import Floats
from switchflow.constructions.stages import Stage
from switchflow.kernels import ridge
from switchflow.kernels.ridge import CELLS, SPLINES
from switchflow.maps.quadrature import chunks

MOST_LAYERS = 48
# Multiply-adds in one Gauss-Newton step, which limits the layers of a stage with many axes.
_MOST_WORK = 2e10
_STEPS = 5
# The weight of int F''^2, as a share of the loss that is left, and at most.
_SMOOTHING, _MOST_SMOOTHING = 0.03, 1e-5
_BENDS = np.diff(np.eye(SPLINES), 2, axis=0).T @ np.diff(np.eye(SPLINES), 2, axis=0)


@dataclass(frozen=True, eq=False)
class Stack:
    """Layers y -> y + w F(a.y), laid out as `kernels.ridge` takes them."""

    layers: Floats
    spans: Floats

    def __len__(self) -> int:
        return len(self.layers)

    def run(self, x: Floats) -> tuple[Floats, Floats]:
        """The points before each layer and after the last, and the log det."""
        states, determinant = np.empty((len(self) + 1, *x.shape)), np.ones(len(x))
        states[0] = x
        for k, (layer, span) in enumerate(zip(self.layers, self.spans, strict=True)):
            states[k + 1] = states[k]
            ridge.apply_layer(layer, span, states[k + 1], determinant)
        return states, np.log(determinant)


@dataclass(frozen=True, eq=False)
class Objective:
    """The mean squared error in position and log det, on some of a stage's points."""

    stage: Stage
    rows: slice

    @property
    def scale(self) -> float:
        return float(np.sqrt(self.stage.position_weight))

    def residual(self, stack: Stack) -> tuple[Floats, Floats]:
        """The states, and for each point what is left to move and then what is left to stretch."""
        stage = self.stage
        states, log_det = stack.run(stage.x[self.rows])
        gap = self.scale * (stage.y[self.rows] - states[-1])[:, stage.kept :]
        return states, np.column_stack([gap, stage.log_det[self.rows] - log_det])

    def loss(self, stack: Stack) -> float:
        residual = self.residual(stack)[1]
        return float(np.vdot(residual, residual) / len(residual))


def grow(stage: Stage, rng: np.random.Generator) -> Iterator[tuple[Stack, float]]:
    """Ever deeper stacks from the empty one on, each with its loss on points it did not see."""
    half, width = len(stage.x) // 2, SPLINES + len(stage.axes) + stage.moving
    held_out = Objective(stage, slice(half, None))
    stack = Stack(np.empty((0, width)), np.empty((0, 2)))
    yield stack, held_out.loss(stack)
    affordable = np.sqrt(_MOST_WORK / (min(half, 4096) * (stage.moving + 1))) / width
    while not stage.is_affine and len(stack) < min(MOST_LAYERS, max(affordable, 4)):
        # More layers need more points, or the fit would bend between them.
        points = 1024 * len(stage.axes) * (1 + len(stack) // 20)
        seen = Objective(stage, slice(min(half, points)))
        # Curvature costs pieces, but it must not be what keeps a good fit from getting better.
        smoothing = min(_MOST_SMOOTHING, _SMOOTHING * seen.loss(stack)) + 1e-12
        for _ in range(1 + len(stack) // 8):
            stack = _appended(stack, seen, smoothing, rng)
        stack = _refitted(stack, seen, smoothing)
        yield stack, held_out.loss(stack)


def _appended(stack: Stack, seen: Objective, smoothing: float, rng: np.random.Generator) -> Stack:
    """Add the layer whose linear fit to the residual gains most."""
    stage = seen.stage
    states, residual = seen.residual(stack)
    normals = stage.directions(16, 128, rng)
    z = normals @ states[-1].T
    spans = np.column_stack(
        [z.min(axis=1) - 0.05 * np.ptp(z, axis=1), 1.1 * np.ptp(z, axis=1) / CELLS]
    )
    (values, slopes), products = ridge.moments(z, spans, residual)
    gram = seen.scale**2 * values + len(residual) * _roughness(spans, smoothing)
    pull = seen.scale * products[:, :, :-1]
    w = _motions(normals[:, stage.kept :], gram, pull)
    s = np.einsum("ckm,km->ck", w, normals[:, stage.kept :])
    right = np.einsum("kjm,ckm->ckj", pull, w) + s[..., None] * products[:, :, -1]
    fits = np.linalg.solve(gram + s[..., None, None] ** 2 * slopes, right[..., None])[..., 0]
    kind, k = np.unravel_index((fits * right).sum(axis=2).argmax(), s.shape)
    # The linear fit ignores that a layer can fold, so it is shortened until it helps.
    trials = [
        Stack(
            np.vstack([stack.layers, [*share * fits[kind, k], *normals[k], *w[kind, k]]]),
            np.vstack([stack.spans, spans[k]]),
        )
        for share in (1, 0.3, 0)
    ]
    before = np.vdot(residual, residual) / len(residual)
    return next((trial for trial in trials if seen.loss(trial) < before), trials[-1])


def _motions(normals: Floats, gram: Floats, pull: Floats) -> Floats:
    """The unit w worth trying for each normal: along it, and the best shear across it."""
    if normals.shape[1] == 1:
        return np.ones((1, *normals.shape))
    along = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    across = pull - pull @ along[:, :, None] * along[:, None]
    gains = across.transpose(0, 2, 1) @ np.linalg.solve(gram, across)
    return np.stack([along, np.linalg.eigh(gains).eigenvectors[:, :, -1]])


def _roughness(spans: Floats, smoothing: float) -> Floats:
    """Each layer's quadratic form of its coefficients that is `smoothing` times int F''^2."""
    return (smoothing / spans[:, 1] ** 3)[:, None, None] * (_BENDS + 1e-6 * np.eye(SPLINES))


def _refitted(stack: Stack, seen: Objective, smoothing: float) -> Stack:
    """Levenberg-Marquardt steps on every parameter of every layer."""
    extra = stack.layers.shape[1] - SPLINES
    penalty = block_diag(
        *np.pad(_roughness(stack.spans, smoothing), ((0, 0), (0, extra), (0, extra)))
    )

    def cost(stack: Stack) -> float:
        return seen.loss(stack) + stack.layers.ravel() @ penalty @ stack.layers.ravel()

    damping, current = 1e-3, cost(stack)
    for _ in range(_STEPS):
        curvature, descent = _normal_equations(stack, seen)
        curvature += penalty + _gauge(stack, len(seen.stage.axes))
        descent -= penalty @ stack.layers.ravel()
        for _ in range(8):
            try:
                factor = cho_factor(curvature + damping * np.eye(len(descent)), check_finite=False)
            except LinAlgError:
                damping *= 6
                continue
            step = cho_solve(factor, descent, check_finite=False).reshape(stack.layers.shape)
            trial = Stack(stack.layers + step, stack.spans)
            if (lower := cost(trial)) < current:
                stack, current, damping = trial, lower, damping / 4
                break
            damping *= 6
    return stack


def _normal_equations(stack: Stack, seen: Objective) -> tuple[Floats, Floats]:
    states, residual = seen.residual(stack)
    size = stack.layers.size
    curvature, descent = np.zeros((size, size)), np.zeros(size)
    for rows in chunks(len(residual), 2048 // residual.shape[1]):
        part = np.ascontiguousarray(states[:, rows])
        slopes = ridge.jacobian(stack.layers, stack.spans, part, seen.scale).reshape(-1, size)
        curvature += slopes.T @ slopes
        descent += residual[rows].ravel() @ slopes
    return curvature / len(residual), descent / len(residual)


def _gauge(stack: Stack, dim: int) -> Floats:
    """Forbids steps that only lengthen a or w, which F could undo."""
    vectors = np.zeros((2, *stack.layers.shape))
    for vector, part in zip(vectors, np.s_[SPLINES : SPLINES + dim, SPLINES + dim :], strict=True):
        vector[:, part] = stack.layers[:, part]
    return 1e4 * block_diag(*np.einsum("vli,vlj->lij", vectors, vectors))
