"""Rounding the conditionals at all contexts of a grid to one sequence of heights."""

from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.constructions.staircase.chain import SHARPEST, Histograms
from switchflow.constructions.staircase.valleys import find_cuts

# The band of log heights within which steps are evenly spaced.
_BAND = 0.25


class Staircase(NamedTuple):
    """Step j has `heights[j]` at every context, and at context i ends at `ends[i, j]`."""

    heights: Floats
    ends: Floats


def round_to_steps(lines: Histograms, places: Floats, error: float) -> Staircase:
    """A staircase about `error` in TV from each line, which climbs and descends each of its hills.

    A cell gives its width to the two heights around its own, in the shares that keep its mass.
    """
    # With a floor under the density, every point of the box can be drawn and scored.
    widths, heights = lines.widths, lines.heights.clip(error / 20, 10 * SHARPEST)
    heights /= (heights * widths).sum(axis=1, keepdims=True)
    masses = heights * widths
    shares = masses.cumsum(axis=1) - masses / 2
    slope = _slopes(heights, shares, find_cuts(heights, shares, lines.middles, places, error))

    levels = _levels(heights, masses, error)
    below = np.searchsorted(levels[1:-1], heights)
    upper = ((heights - levels[below]) / np.diff(levels)[below]).clip(0, 1)
    sequence = np.tile([levels, levels[::-1]], (slope.max() // 2 + 1, 1)).ravel()
    first = np.arange(len(heights))[:, None] * len(sequence) + slope * len(levels)
    steps = np.zeros(len(heights) * len(sequence))
    for level, share in ((below, 1 - upper), (below + 1, upper)):
        step = first + np.where(slope % 2, len(levels) - 1 - level, level)
        steps += np.bincount(step.ravel(), (share * widths).ravel(), len(steps))
    return _without_idle_steps(sequence, steps.reshape(len(heights), -1))


def _slopes(heights: Floats, shares: Floats, cuts: Floats) -> Integers:
    """Each cell's slope, counted from the left: 2h on the way up hill h, and 2h + 1 down it."""
    hill = np.zeros(heights.shape, dtype=np.int64)
    for cut in cuts.T:
        hill += shares > cut[:, None]
    slope, cells = 2 * hill, np.arange(heights.shape[1])
    for h in range(cuts.shape[1] + 1):
        top = np.where(hill == h, heights, 0).argmax(axis=1)
        slope += (hill == h) & (cells > top[:, None])
    return slope


def _levels(heights: Floats, masses: Floats, error: float) -> Floats:
    """Heights whose spacing suits every context.

    Rounding mass m to steps of d in the log costs m d / 4, so steps go by the square root of m.
    """
    low, high = np.log(heights.min()), np.log(heights.max()) + 1e-9
    bands = int((high - low) / _BAND) + 1
    band = np.minimum((np.log(heights) - low) / (high - low) * bands, bands - 1).astype(int)
    band += bands * np.arange(len(heights))[:, None]
    roots = np.sqrt(np.bincount(band.ravel(), masses.ravel(), bands * len(heights)))
    roots = roots.reshape(-1, bands)
    rates = (roots * roots.sum(axis=1, keepdims=True)).max(axis=0) / (4 * error) + 0.3
    counts = np.concatenate([[0], np.cumsum(rates * (high - low) / bands)])
    ranks = np.linspace(0, counts[-1], int(counts[-1]) + 2)
    return np.exp(np.interp(ranks, counts, np.linspace(low, high, bands + 1)))


def _without_idle_steps(sequence: Floats, widths: Floats) -> Staircase:
    used = widths.any(axis=0)
    heights, ends = sequence[used], widths[:, used].cumsum(axis=1)
    last_of_height = np.append(heights[1:] != heights[:-1], True)
    return Staircase(heights[last_of_height], ends[:, last_of_height])
