"""The encoding of a periodic target: where to cut its circle."""

from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats
from switchflow.preprocess.repeats import find_bins
from switchflow.preprocess.target import Guide
from switchflow.sampler.encodings.bijections import Standard, chain_forward
from switchflow.sampler.encodings.bins import Bins, dequantise
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.folds import Wrap, remainder
from switchflow.sampler.encodings.periodic import PeriodicTarget

_TURN = 2 * np.pi
_CUTS = 24
_ROWS_PER_INPUT = 10
# A direction that follows the context must be this near the rows, in the mean cosine of its error.
# A poor one turns abruptly with the context, and the flow would have to undo that.
_LEAST_FIT = 0.4


def choose_periodic(
    name: str, values: Floats, period: tuple[float, float], guide: Guide, inputs: Floats
) -> Target:
    """`inputs` are the flow's, in the guide's rows."""
    low, high = period
    values = np.where(values == high, low, values)
    column = PeriodicTarget(name, (), _bins(values), low, high)
    line, length = values[guide.rows], column.circle[1]
    if column.bins:
        noise = np.random.default_rng(0).uniform(1e-9, 1, len(line))
        line = dequantise(column.bins, line, noise)[0]
    angles = line * (_TURN / length)
    opposite, fit = _fixed_direction(angles, low * _TURN / length, guide.basis)
    if guide.basis is not None and len(inputs) > _ROWS_PER_INPUT * inputs.shape[1]:
        design = np.column_stack([inputs, np.ones(len(inputs))])
        weights = np.linalg.lstsq(design, np.c_[np.sin(angles), np.cos(angles)], rcond=1e-6)[0]
        # A few inputs fit a little by chance.
        needed = max(fit, _LEAST_FIT) + 2 * design.shape[1] / len(design) * (1 - fit)
        if np.cos(angles - np.arctan2(*(design @ weights).T)).mean() > needed:
            sine, cosine = map(tuple, weights.T.tolist())
            column, opposite = replace(column, sine=sine, cosine=cosine), 0.0
    centre = opposite * length / _TURN
    turned = chain_forward(np, column.at(np, {}, inputs.T).bijections, line)
    scale = float(np.sqrt(np.mean(remainder(np, turned - centre, length) ** 2)))
    half = length / 2 / scale
    return replace(column, bijections=(Standard(centre, scale),), fold=Wrap(-half, half, 1.0))


def _fixed_direction(angles: Floats, start: float, basis: Floats | None) -> tuple[float, float]:
    """The direction opposite the cut that suits a linear regression best, and its mean cosine."""
    directions = start + np.pi + _TURN * np.arange(_CUTS) / _CUTS
    errors = remainder(np, angles[:, None] - directions, _TURN)
    errors -= errors.mean(axis=0)
    fits = np.cos(errors if basis is None else errors - basis @ (basis.T @ errors)).mean(axis=0)
    # Of cuts that are equally good, as all in an empty stretch are, the furthest from the rows.
    best = (fits + 1e-3 * np.cos(angles[:, None] - directions).mean(axis=0)).argmax()
    return float(directions[best]), float(fits[best])


def _bins(values: Floats) -> Bins | None:
    """A circle has no ends, so a point mass at one is like any other."""
    bins = find_bins(values, None, None)
    if not isinstance(bins, Bins):
        return None
    step = bins.grid.spacing if bins.grid else 0.0
    masses = [mass for mass in (bins.floor, *bins.masses, bins.cap) if mass and mass.width > step]
    return replace(bins, masses=tuple(masses), floor=None, cap=None)
