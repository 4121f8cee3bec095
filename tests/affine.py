"""Samplers built by hand from affine flows, whose distributions are known exactly."""

import numpy as np

from switchflow.flow import blocks
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.sampler.encodings.bijections import Standard
from switchflow.sampler.encodings.columns import Number, Target
from switchflow.sampler.sampler import Sampler

UNIT = (Standard(0.0, 1.0),)


def affine_sampler(slopes, factor, offset=0.0, *, targets=None, givens=None):
    """x = offset + slopes @ (encoded y) + factor @ noise, with `factor` lower triangular."""
    slopes, factor = np.atleast_2d(slopes).astype(float), np.atleast_2d(factor).astype(float)
    dim, width = slopes.shape
    pieces = blocks.affine(factor, np.zeros(dim) + offset)
    # A piece with a = 0 moves every point by w b_+, and y = y_+ - (-y)_+.
    shifts = np.vstack([slopes.T, -slopes.T])
    pieces = pieces.then(Control(shifts, np.zeros_like(shifts), np.zeros(len(shifts))))
    coupling = np.hstack(
        [np.zeros((width, len(pieces) - 2 * width)), np.eye(width), -np.eye(width)]
    )
    targets = targets or [Target(f"x{j}", UNIT) for j in range(dim)]
    givens = givens or [Number(f"y{j}", UNIT, -10.0, 10.0) for j in range(width)]
    return Sampler(ConditionalControl(pieces, coupling), targets, givens)
