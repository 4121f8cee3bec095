"""A velocity field that carries a stage's points to their images, sampled along the way."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

from switchflow.arrays import Floats, finite
from switchflow.constructions.problem import Problem
from switchflow.constructions.stages import NoPath, Stage, transform
from switchflow.maps.domain import show
from switchflow.maps.path import TimeDependent, folds_on_the_way
from switchflow.maps.target import TargetMap

_STEP = 1e-4
# How far a caller's path may end from the map, as a share of the cloud's width.
_SLACK = 1e-3


class Snapshot(NamedTuple):
    """Where the points are at one time, the field on the moving axes there, and its divergence."""

    points: Floats
    velocity: Floats
    divergence: Floats


Motion = Callable[[float], Snapshot]


def straight(stage: Stage) -> Motion:
    """The path of Proposition 1.4. Followed along the points, it needs no inverse."""
    own, identity = stage.jacobian[:, :, stage.kept :], np.eye(stage.moving)
    for x in stage.x[folds_on_the_way(own)]:
        start = (x - stage.enter[:-1, -1]) / stage.enter.diagonal()[:-1]
        raise NoPath(
            f"the straight path to phi folds where axes {stage.axes.tolist()} are {show(start)}, "
            "as phi turns half way round there: pass a path or a velocity, or use "
            "method='geometric'"
        )
    shift, growth = stage.y - stage.x, np.linalg.eigvals(own - identity)

    def motion(t: float) -> Snapshot:
        divergence = (growth / (1 + t * growth)).real.sum(axis=1)
        return Snapshot(stage.x + t * shift, shift[:, stage.kept :], divergence)

    return motion


def along_path(problem: Problem, stage: Stage, path: TimeDependent) -> Motion:
    """The field of a caller's maps `path(t, x)`, by differences in time."""
    x = problem.domain.nearest(transform(stage.leave, stage.x))

    def state(t: float) -> tuple[Floats, Floats]:
        jacobian = TargetMap(lambda x: _call(path, "path", t, x), problem.domain).jacobian(x)
        sign, log_det = np.linalg.slogdet(jacobian)
        for stray in x[sign <= 0]:
            raise NoPath(f"path folds at t = {t:.3g}, x = {show(stray)}")
        return transform(stage.enter, _call(path, "path", t, x)), log_det

    def motion(t: float) -> Snapshot:
        (before, low), (after, high) = state(t - _STEP), state(t + _STEP)
        return Snapshot(
            (before + after) / 2, (after - before) / (2 * _STEP), (high - low) / (2 * _STEP)
        )

    _require_close(stage, state(0.0)[0], stage.x, "path(0, x) must be x")
    _require_close(stage, state(1.0)[0], stage.y, "path(1, x) must be phi(x)")
    return motion


def along_velocity(stage: Stage, velocity: TimeDependent) -> Motion:
    """A caller's field `velocity(t, y)`, integrated from the stage's points."""

    def field(t: float, points: Floats) -> Floats:
        return (
            _call(velocity, "velocity", t, transform(stage.leave, points)) @ stage.enter[:-1, :-1]
        )

    def rate(t: float, flat: Floats) -> Floats:
        return field(t, flat.reshape(stage.x.shape)).ravel()

    flow = solve_ivp(rate, (0, 1), stage.x.ravel(), rtol=1e-7, atol=1e-7, dense_output=True)
    if not flow.success:
        raise NoPath(f"the flow of velocity does not reach t = 1: {flow.message}")
    end = flow.y[:, -1].reshape(stage.x.shape)
    _require_close(stage, end, stage.y, "the flow of velocity must take x to phi(x) at t = 1")

    def motion(t: float) -> Snapshot:
        points = flow.sol(t).reshape(stage.x.shape)
        changes = [
            (field(t, points + step) - field(t, points - step))[:, k]
            for k, step in enumerate(_STEP * np.eye(stage.dim))
        ]
        return Snapshot(points, field(t, points), np.sum(changes, axis=0) / (2 * _STEP))

    return motion


def _call(function: TimeDependent, name: str, t: float, x: Floats) -> Floats:
    values = finite(function(t, x.copy()), f"{name}({t:.3g}, x)")
    if values.shape != x.shape and not (x.shape[1] == 1 and values.shape == (len(x),)):
        raise ValueError(f"{name} must return shape {x.shape}, not {values.shape}")
    return values.reshape(x.shape)


def _require_close(stage: Stage, reached: Floats, wanted: Floats, rule: str) -> None:
    gaps = abs(reached - wanted).max(axis=1)
    if gaps.max() > _SLACK:
        x, got, due = (
            show(transform(stage.leave, p[gaps.argmax()])) for p in (stage.x, reached, wanted)
        )
        raise NoPath(f"{rule}, but x = {x} goes to {got}, not {due}")
