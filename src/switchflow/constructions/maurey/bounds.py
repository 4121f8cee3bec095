"""Upper bounds on the norms of a fitted field, and on the error of sampling it.

A field is taken in its stage's coordinates, where the points have mean 0 and width 1, on the ball
that holds them. Norms of vector fields add up over components, as in Remark 3.4.
"""

from collections.abc import Sequence

import numpy as np

from switchflow.arrays import Floats
from switchflow.constructions.maurey import sampling
from switchflow.constructions.maurey.barron import Measure
from switchflow.constructions.stages import Stage


def barron_norm(measure: Measure) -> float:
    """At least the B_1 norm of Definition 3.3: the mean of |w| (|a| + |b|) under this measure."""
    sizes, a, b, width = _neurons(measure)
    near = np.minimum(abs(b), width / 2)
    # The mean of |b| over a cell, which exceeds that of its middle where the cell holds zero.
    return float(sizes @ (a + abs(b) + (width / 2 - near) ** 2 / width))


def spectral_norm(measure: Measure, s: float = 1.0) -> float:
    """At least the S_s norm of Definition 3.2, for a transform with f(x) = int exp(i x.xi) Ff(dxi).

    On the ball an atom is one side of a tent of half-width L, smoothed over its cell of width h.
    That has the transform L^2 sinc^2(L xi / 2) sinc(h xi / 2) / (2 pi) along its normal. From s = 2
    on the bound is infinite, and so is the norm: the field's second derivatives jump.
    """
    if not s >= 0:
        raise ValueError(f"s must not be negative, not {s}")
    sizes, a, b, width = _neurons(measure)
    if s >= 2:
        return np.inf if sizes.any() else 0.0
    reach = a * (measure.radius - 1)
    half = reach + abs(b) + width
    # |sinc t| <= min(1, 1 / t) gives three powers of xi, which meet at these frequencies.
    low, high = 2 / half, 2 / width
    middle = np.log(high / low) if s == 1 else (high ** (s - 1) - low ** (s - 1)) / (s - 1)
    moment = 4 * low ** (s - 1) / (s + 1) + 4 * middle + 4 * high ** (s - 1) / (2 - s)
    return float(sizes @ (half + reach**s * moment / np.pi))


def sampling_error(stage: Stage, measures: Sequence[Measure], count: int) -> tuple[float, float]:
    """Bounds on the root mean square L^2 distance between `count` draws and the field's own flow.

    The first is (3.17) with the constants of its proof, r exp(3 r / 2 R) (1 + 2 r / R N) / sqrt(N),
    where r is the integral of r(t). The second is r / sqrt(N), the sum of the variances (3.13)
    without Gronwall's factor. Both are in the units of the map, and for a probability density.
    """
    if (r := sampling.mass(measures)) == 0:
        return 0.0, 0.0
    if count == 0:
        return np.inf, np.inf
    radius = min(measure.radius for measure in measures)
    affine = np.mean([np.linalg.norm(measure.affine[:, :-1], 2) for measure in measures])
    noise = stage.stretch * r / np.sqrt(count)
    with np.errstate(over="ignore"):
        growth = np.exp(1.5 * r / radius + affine) * (1 + 2 * r / (radius * count))
    return float(noise * growth), float(noise)


def _neurons(measure: Measure) -> tuple[Floats, Floats, Floats, Floats]:
    """Each scalar neuron's |w|, |a|, b and cell width. An affine function z is z_+ - (-z)_+."""
    slopes, offsets = np.linalg.norm(measure.affine[:, :-1], axis=1), measure.affine[:, -1]
    return (
        np.append(abs(measure.w).sum(axis=1), np.full(len(slopes), 2.0)),
        np.append(np.ones(len(measure.b)), slopes),
        np.append(measure.b, offsets),
        # The identity holds for cells of any width.
        np.append(measure.width, (slopes + abs(offsets)) / 10 + 1e-12),
    )
