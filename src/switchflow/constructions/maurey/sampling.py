"""Maurey's method in time, step 3 of the proof: one sampled neuron for each slice."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import expm

from switchflow.arrays import Floats
from switchflow.constructions.maurey.barron import Measure
from switchflow.constructions.stages import Folding, Stage
from switchflow.flow.control import Control

_GOLDEN = (np.sqrt(5) - 1) / 2
# The affine part of a measure acts in this many steps between its pieces.
_AFFINE_STEPS = 16
# A piece that stretches by more than exp of this has left every bound of the proof far behind.
_MOST_STRETCH = 30.0


def mass(measures: Sequence[Measure]) -> float:
    """The integral of r(t), for measures that share the unit of time equally."""
    return float(np.mean([measure.cost.sum() for measure in measures])) if measures else 0.0


def sample(
    stage: Stage,
    measures: Sequence[Measure],
    count: int,
    rng: np.random.Generator,
    low_discrepancy: bool,
) -> Control:
    """`count` neurons whose mean is the field, followed by the stage's affine map.

    Time is cut so that every slice has the same share r_k of the cost.
    """
    folding = Folding(stage)
    if low_discrepancy:
        times, levels = np.arange(count) + 0.5, (rng.random() + _GOLDEN * np.arange(count)) % 1
    else:
        times, levels = np.arange(count) + rng.random(count), rng.random(count)
    share = mass(measures) / max(count, 1)
    masses = np.repeat([measure.cost.sum() for measure in measures], _AFFINE_STEPS)
    ends = np.cumsum(masses) / (masses.sum() or 1) * count
    batches = iter(np.split(levels, np.searchsorted(times, ends[:-1])))
    for measure in measures:
        generator = np.zeros_like(stage.enter)
        generator[stage.kept : -1] = measure.affine
        half_step = expm(generator / (2 * _AFFINE_STEPS * len(measures)))
        half_step[: stage.kept] = np.eye(len(half_step))[: stage.kept]
        for _ in range(_AFFINE_STEPS):
            folding.affine(half_step)
            folding.pieces(*_neurons(measure, next(batches), share))
            folding.affine(half_step)
    return folding.finish()


def _neurons(measure: Measure, levels: Floats, share: float) -> tuple[Floats, Floats, Floats]:
    """The neurons at these levels of the cost's distribution, each rescaled to cost `share`."""
    cumulative = np.concatenate([[0], measure.cost.cumsum()])
    place = np.interp(levels * cumulative[-1], cumulative, np.arange(len(cumulative)))
    atom = np.minimum(place.astype(int), len(measure.b) - 1)
    w = measure.w[atom] * (share / measure.cost[atom])[:, None]
    w /= np.maximum(np.linalg.norm(w, axis=1, keepdims=True) / _MOST_STRETCH, 1)
    # What is left of the level places the hyperplane in its cell.
    return w, measure.a[atom], measure.b[atom] + measure.width[atom] * (place - atom - 0.5)
