"""A numeric column of the joint model: the target's encoding, and then its normal scores."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from switchflow.arrays import Floats, Integers
from switchflow.sampler.encodings.bijections import InverseSoftplus, Log, LogTails, chain_forward
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.joint import NormalScores
from switchflow.sampler.joint.schema import score_bins

_MOST_KNOTS = 1024
_LEAST_ROWS = 4
# What a knot must add to the log-likelihood of the marginal.
_KNOT_PRICE = 5.0
# The line is opened within this many spreads of a bound.
_WALL = 0.3


def with_normal_scores(target: Target, values: Floats, weights: Floats, worth: float) -> Target:
    """The target, whose support now fills the line and whose marginal is standard normal.

    The marginal's gaps, peaks and favourite values then cost the network nothing to learn. Each row
    is `worth` that many independent ones.
    """
    target = _opened(target)
    distinct, codes = np.unique(values, return_inverse=True)
    counts = np.bincount(codes, weights) * weights.sum() / (weights @ weights)
    low, high = score_bins(target, distinct)
    # A knot lies at each end of a bin, and halfway between two values that have none.
    has_bin, between = low < high, (high[:-1] + low[1:]) / 2
    after = np.where(has_bin[:-1], high[:-1], np.where(has_bin[1:], low[1:], between))
    before = np.where(has_bin[1:], low[1:], after)
    knots = np.r_[low[0], np.column_stack([after, before]).ravel(), high[-1]]
    below = np.r_[0, counts.cumsum()[:-1].repeat(2), counts.sum()]
    kept = np.isfinite(knots) & np.r_[True, np.diff(knots) > 1e-9]
    knots, below = knots[kept], below[kept]
    # Half a row is left for each end, and a tenth for each stretch between two knots.
    _, chosen = np.unique(below // max(_LEAST_ROWS, counts.sum() / _MOST_KNOTS), return_index=True)
    chosen = np.unique(np.r_[chosen, chosen[1:] - 1, len(knots) - 1])
    knots, below = knots[chosen], below[chosen] + 0.5 + 0.1 * np.arange(len(chosen))
    scores = ndtri(below / (total := counts.sum() + 0.9 + 0.1 * len(chosen)))
    if len(knots) < 2:
        knots, scores = knots[0] + np.arange(2), scores[0] + np.arange(2)
    kept = _telling(knots, scores, total * worth)
    # A knot's own error bends every straight relation, so a normal marginal gets none.
    middles = (low.clip(knots[0]) + high.clip(max=knots[-1])) / 2
    mean = np.average(middles, weights=counts)
    straight = (knots - mean) / max(np.average((middles - mean) ** 2, weights=counts) ** 0.5, 1e-9)
    seen, due = (np.diff(ndtr(s[kept]), prepend=0, append=1) for s in (scores, straight))
    if total * worth * _gains(seen, due).sum() < _KNOT_PRICE * len(kept):
        kept, scores = kept[[0, -1]], straight
    shape = NormalScores(tuple(knots[kept].tolist()), tuple(scores[kept].tolist()))
    return replace(target, bijections=(*target.bijections, shape, LogTails(-6.0, 6.0, 3.0)))


def _opened(target: Target) -> Target:
    """Send each bound that no bin closes to infinity, so that no draw passes it."""
    for side, end in ((1, target.low), (-1, target.high)):
        if end is None or any(isinstance(b, Log) and b.side == side for b in target.bijections):
            continue
        place = target.bins.edges(np.array([end]))[side < 0] if target.bins else np.array([end])
        if np.isfinite(place).all():
            wall = float(chain_forward(np, target.bijections, place)[0])
            opening = InverseSoftplus(wall, side, _WALL, 1e-4)
            target = replace(target, bijections=(*target.bijections, opening))
    return target


def _telling(knots: Floats, scores: Floats, rows: float) -> Integers:
    """The knots that are worth their price. The least useful go first, and never two neighbours."""
    kept = np.arange(len(knots))
    for price in _KNOT_PRICE * np.array([0.1, 0.3, 0.6, 1.0]):
        while len(kept) > 2:
            x, s = knots[kept], scores[kept]
            straight = s[:-2] + (s[2:] - s[:-2]) * (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
            first, middle, last, guess = map(ndtr, (s[:-2], s[1:-1], s[2:], straight))
            sides = (middle - first, guess - first), (last - middle, last - guess)
            gains = rows * np.add(*(_gains(seen, due) for seen, due in sides))
            rivals = np.r_[np.inf, gains, np.inf]
            idle = (gains < price) & (gains <= rivals[:-2]) & (gains < rivals[2:])
            if not idle.any():
                break
            kept = kept[~np.r_[False, idle, False]]
    return kept


def _gains(seen: Floats, due: Floats) -> Floats:
    """What intervals add to the mean log-likelihood if they get their own shares of the rows."""
    return seen * np.log(seen / due.clip(1e-300))
