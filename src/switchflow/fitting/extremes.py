"""Giving each target's tail the weight that it has in the rows.

The likelihood hardly feels the outermost thousandth of the mass. Yet in a skewed column that sets
the mean and the spread, and a log-like encoding magnifies any error in it. So where a tail of the
draws has the wrong weight, one more profile (Lemma 2.9) moves its quantiles onto the rows'.
"""

from collections.abc import Iterator

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.flow import blocks
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control, concatenate
from switchflow.sampler.encodings.bijections import Reach
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.folds import Wrap
from switchflow.train.dataset import Dataset

# A tail is long if its last row lies this many spreads from the median, as that of no normal column
# of a million rows does; or if it rises from a value that holds the median and all below it.
_LONG = 5.5
# How far the draws' tail may differ from the rows', as a share of the column's first and second
# absolute moments about the median.
_TOLERANCES = np.array([0.05, 0.1])
# The outermost rows, whose mean square the draws get. From there to this share of the rows, each
# knot has about so many times the rows of the last beyond it.
_OUTERMOST, _TAIL_SHARE, _GROWTH = 3, 0.3, 2.5
_APART = 1.2
# The most that a profile stretches or shrinks: between knots, and beyond the last.
_STEEP, _STEEPEST = 4, 30
# A row this many times further from the median than the fourth furthest is a stray cell,
# unless it lies on a point mass.
_STRAY = 10
# The nats that a profile may cost the rows on average, and any one of them.
_MEAN_LOSS, _ROW_LOSS = 0.005, 4.0
_DRAWS, _DRAWS_PER_ROW = 60_000, 25


def with_matched_tails(flow: ConditionalControl, rows: Dataset) -> ConditionalControl:
    """The flow from noise to the encoded targets, with each long tail set right if it is not."""
    rng = np.random.default_rng(0)
    u = rows.encoded(rng)[0]
    tails = [
        (axis, tail)
        for axis, column in enumerate(rows.targets.columns)
        for tail in _long_tails(column, u[:, axis], rows.weights)
    ]
    if not tails:
        return flow
    drawn, weights = _draws(flow, rows, rng)
    for axis, seen in tails:
        made = _Tail(seen.column, seen.side, drawn[:, axis], weights, np.arange(len(drawn)))
        for knots, images in _matches(made, seen):
            mended = flow.then(_profile(knots, images, seen.side, axis, u.shape[1]))
            # A profile is blind to the context and to the other targets. Where they set the value
            # sharply, it would pull the draws off the rows, and must start further out.
            moved = seen.places[seen.values > knots[0]]
            before, after = (_log_density(f, u[moved], rows[moved]) for f in (flow, mended))
            losses = (before - after) * seen.shares[: len(moved)]
            if losses.sum() < _MEAN_LOSS and (losses < _ROW_LOSS * seen.row).all():
                flow = mended
                break
    return flow


class _Tail:
    """A column's weighted values on the flow's side, times `side` and largest first.

    Attributes:
        places: Which of the given values these are.
        row: The share of the weight that a typical row has.
    """

    def __init__(
        self, column: Target, side: int, u: Floats, weights: Floats, places: Integers
    ) -> None:
        self.column, self.side = column, side
        self.places = places[np.argsort(-side * u[places])]
        self.values = side * u[self.places]
        self.shares = weights[self.places] / weights[places].sum()
        self.row = float(self.shares @ self.shares)
        self._beyond = np.cumsum(self.shares)

    def decode(self, values: Floats) -> Floats:
        return self.side * self.column.decode(np, self.side * values)

    def point(self, beyond: Floats) -> Floats:
        """The point that has this share of the weight above it."""
        return np.interp(beyond, self._beyond - self.shares / 2, self.values)

    def top(self, share: float) -> tuple[Floats, Floats]:
        """The values that make up the top `share`, and their parts in it."""
        parts = (share - (self._beyond - self.shares)).clip(0, self.shares)
        return self.values[parts > 0], parts[parts > 0]


def _long_tails(column: Target, u: Floats, weights: Floats) -> Iterator[_Tail]:
    """The lower and the upper tail of the rows, if it is long."""
    if isinstance(column.fold, Wrap):
        return
    if column.reads:
        # What has a tail here is the distance from the limit.
        column = Target(column.name, column.bijections, fold=column.fold)
    values = column.decode(np, u)
    offsets = values - np.median(values)
    near = abs(offsets) <= _STRAY * np.sort(abs(offsets))[-1 - _OUTERMOST]
    kept = np.flatnonzero(near | np.isin(values, column.bins.values if column.bins else ()))
    if not offsets[kept].any():
        return
    offsets = offsets[kept] / abs(offsets[kept]).max()
    spread = np.sqrt(np.average(offsets**2, weights=weights[kept]))
    # Under a logarithm the draws can have a long tail that the rows lack.
    is_log_like = any(isinstance(bijection, Reach) for bijection in column.bijections)
    for side in (-1, 1):
        if is_log_like or (side * offsets).max() > _LONG * spread or (side * offsets).min() == 0:
            yield _Tail(column, side, u, weights, kept)


def _matches(made: _Tail, seen: _Tail) -> Iterator[tuple[Floats, Floats]]:
    """Knots among the draws and their images, from the median on and then from ever further out.

    There are none if the tail is right already.
    """
    centre, rows = seen.decode(seen.point(np.array([0.5]))), seen.decode(seen.values)
    # Rows on the least value, such as the zeros of an amount, are no part of any tail.
    tail, last = min(_TAIL_SHARE, float(seen.shares @ (rows > rows[-1]))), _OUTERMOST * seen.row
    if tail < _GROWTH * last or rows.max() <= centre:
        return

    def moments(values: Floats, parts: Floats) -> Floats:
        distances = abs(seen.decode(values) - centre) / (rows.max() - centre)
        return np.array([parts @ distances, parts @ distances**2])

    errors = moments(*made.top(0.5)) - moments(*seen.top(0.5))
    if (abs(errors) < _TOLERANCES * moments(seen.values, seen.shares)).all():
        return
    levels = np.geomspace(tail, last, 1 + round(np.log(tail / last) / np.log(_GROWTH)))
    # Within a bin the draws may lie anyhow, so knots go where one of the rows' values ends.
    ends = np.cumsum(seen.shares)[:-1][np.diff(rows) < 0]
    levels = np.unique(ends[abs(np.log(ends / levels[:-1, None])).argmin(axis=1)])[::-1]
    levels = np.r_[0.5, levels[(levels > _APART * last) & (levels < 0.5 / _APART)], last]
    knots, wanted = made.point(levels), seen.point(levels)
    (values, parts), square = made.top(last), moments(*seen.top(last))[1]
    slopes = np.geomspace(1 / _STEEPEST, _STEEPEST, 60)
    for start in range(len(levels)):
        images = [knots[start]]
        for step, image in zip(np.diff(knots[start:]), wanted[start + 1 :], strict=True):
            images.append(np.clip(image, images[-1] + step / _STEEP, images[-1] + step * _STEEP))
        tried = [moments(images[-1] + slope * (values - knots[-1]), parts)[1] for slope in slopes]
        slope = np.interp(square, np.maximum.accumulate(tried), slopes)
        # Beyond a cap, every slope gives the same draws.
        slope = 1.0 if tried[0] == tried[-1] else slope
        yield np.r_[knots[start:], knots[-1] + 1], np.r_[images, images[-1] + slope]


def _profile(knots: Floats, images: Floats, side: int, axis: int, dim: int) -> Control:
    """The map through those points of one side. Its last slope runs on without end."""
    slopes = np.r_[1, np.diff(images) / np.diff(knots)]
    return concatenate(
        blocks.stretch(ratio, side * image, above=side > 0, axis=axis, dim=dim)
        for ratio, image in zip(slopes[1:] / slopes[:-1], images[:-1], strict=True)
    )


def _draws(
    flow: ConditionalControl, rows: Dataset, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draws at every row's context, with weights: the noise is widened to visit the far tails."""
    each, dim = min(-(-_DRAWS // len(rows)), _DRAWS_PER_ROW), flow.pieces.dim
    noise, scale = rng.standard_normal((len(rows), each, dim)), 1 + 0.6 / np.sqrt(dim)
    weights = rows.weights[:, None] * np.exp((1 - scale**2) * (noise**2).sum(axis=2) / 2)
    return _move(flow, scale * noise, rows)[0], weights.ravel()


def _log_density(flow: ConditionalControl, u: Floats, rows: Dataset) -> Floats:
    """Of encoded rows, but for a constant."""
    z, log_det = _move(flow.reversed, u[:, None], rows)
    return log_det - (z**2).sum(axis=1) / 2


def _move(flow: ConditionalControl, points: Floats, rows: Dataset) -> tuple[Floats, Floats]:
    """Move (rows, k, d) points at the rows' contexts."""
    count, each, dim = points.shape
    moved, log_det = np.empty(points.shape), np.empty((count, each))
    for part in rows.parts():
        edges, contexts = np.arange(len(part) + 1) * each, rows[part].contexts
        ends, gains = flow.move(points[part].reshape(-1, dim), contexts, edges, with_log_det=True)
        moved[part], log_det[part] = ends.reshape(-1, each, dim), gains.reshape(-1, each)
    return moved.reshape(-1, dim), log_det.ravel()
