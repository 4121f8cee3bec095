"""The initialisation: regressions that standardise the targets, which training then corrects.

Each target is regressed on the context, and on those other targets that help most, through a line
or a linear spline. This alone solves linear-Gaussian data and additive chains.
Targets that lie in separate tight clusters are first merged into one.
"""

from dataclasses import dataclass

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow import blocks
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control, concatenate
from switchflow.train.clusters import find_clusters
from switchflow.train.merging import merging
from switchflow.train.regression import regress, ridge

# Encoded columns have unit spread, so a residual below this is rounding.
_LEAST_SPREAD = 1e-10
# Nats per row that a spline must gain beyond the price of its coefficients.
_SPLINE_PRICE = 0.02
_ROUND_TRIPS, _MOST_ROUNDING = 200, 1e-4


@dataclass(frozen=True)
class Initialisation:
    """`control` takes encoded targets to residuals, which it has divided by their `spread`."""

    control: ConditionalControl
    spread: Floats

    @classmethod
    def fit(
        cls,
        u: Floats,
        contexts: Floats,
        weights: Floats,
        drift: Floats | None = None,
        price: float = 0.0,
    ) -> "Initialisation":
        """With a `drift`, the clusters of `u - contexts @ drift` are merged first.

        A target's parent must gain `price` nats per row, beyond the cost of its coefficients.
        """
        if drift is not None and (tree := find_clusters(still := u - contexts @ drift)):
            merge, within = merging(tree, still, weights)
            if _is_invertible(merge):
                rest = cls.fit(merge(still), contexts, weights, price=price)
                merged = ConditionalControl.shift(-drift, np.zeros(u.shape[1])).then(merge)
                return cls(merged.then(rest.control), within * rest.spread)
        shares = weights / weights.sum()
        rows, roots = 1 / (shares @ shares), np.sqrt(shares)[:, None]
        design = (contexts - shares @ contexts) * roots
        untangle = _untangle(u, design, roots, rows, price)
        u = untangle(u)
        slopes = regress(design, (u - shares @ u) * roots, rows)
        residuals = u - contexts @ slopes
        mean = shares @ residuals
        spread = np.maximum(np.sqrt(shares @ (residuals - mean) ** 2), _LEAST_SPREAD)
        untangled = ConditionalControl.ignoring_context(untangle, contexts.shape[1])
        centred = untangled.then(ConditionalControl.shift(-slopes, -mean))
        return cls(centred.then(blocks.affine(np.diag(1 / spread))), spread)

    def residuals(self, u: Floats, contexts: Floats) -> tuple[Floats, Floats]:
        """The residuals and log dets of (n, d) points, or of (n, K, d) with K for each context."""
        points = u.reshape(-1, u.shape[-1])
        edges = np.arange(len(u) + 1) * (len(points) // max(len(u), 1))
        moved, log_det = self.control.move(points, contexts, edges, with_log_det=True)
        return moved.reshape(u.shape), log_det.reshape(u.shape[:-1])


def _is_invertible(merge: Control) -> bool:
    """Merging many thin clusters can squeeze so hard that rounding gives draws a wrong density."""
    z = np.random.default_rng(0).standard_normal((_ROUND_TRIPS, merge.dim))
    return bool(abs(merge(merge.inverse(z)) - z).max() < _MOST_ROUNDING)


def _untangle(u: Floats, design: Floats, roots: Floats, rows: float, price: float) -> Control:
    """The shears that take from each target what its parents among the others explain."""
    dim = u.shape[1]
    if dim == 1:
        return Control.identity(1)
    count = min(int(2 * rows**0.25), 16)
    knots = np.quantile(u, (np.arange(count) + 0.5) / count, axis=0).T
    # Each target has a block of columns: itself, then one hinge for each knot.
    columns = np.dstack([u, np.maximum(u[:, :, None] - knots, 0)]).reshape(len(u), -1)
    columns = (columns - roots[:, 0] ** 2 @ columns) * roots
    columns -= design @ ridge(design, columns, rows)[0]
    gram = columns.T @ columns
    gram += np.diag(1e-10 * np.diag(gram) + 1e-20)
    # Where the context acts through a curve, one target's spline would stand in for it in another.
    curved = _gains_of_bends(design, columns[:, :: count + 1], roots, rows)
    prices = price + np.column_stack([np.zeros(dim), _SPLINE_PRICE + curved])
    parents, order = _parents(gram, prices, rows)
    shears = [Control.identity(dim)]
    # Children go first, while their parents still have their own values.
    for child in order:
        chosen, coefficients = parents[child], np.zeros(len(gram))
        own = gram[chosen, child * (count + 1)]
        coefficients[chosen] = np.linalg.solve(gram[np.ix_(chosen, chosen)], own)
        shears.append(_subtract(child, coefficients.reshape(dim, count + 1), knots))
    return concatenate(shears)


def _gains_of_bends(design: Floats, residuals: Floats, roots: Floats, rows: float) -> Floats:
    """The nats per row that each target would gain from a bend in every context column."""
    bends = abs(design) - roots * (roots.T @ abs(design))
    bends -= design @ ridge(design, bends, rows)[0]
    before, after = np.square(residuals).sum(axis=0), ridge(bends, residuals, rows)[1]
    return np.log(np.maximum(before / after.clip(1e-300), 1)) / 2


def _subtract(child: int, coefficients: Floats, knots: Floats) -> Control:
    axes, line = np.eye(len(knots)), coefficients[:, 0]
    parent, knot = np.nonzero(coefficients[:, 1:])
    speeds = np.r_[-1, 1, -coefficients[parent, knot + 1]]
    a, b = np.vstack([line, -line, axes[parent]]), np.r_[0, 0, -knots[parent, knot]]
    return Control(np.outer(speeds, axes[child]), a, b)


def _parents(gram: Floats, prices: Floats, rows: float) -> tuple[list[list[int]], list[int]]:
    """Each target's regressors, added greedily by BIC without a cycle; and children first."""
    dim = len(prices)
    chosen: list[list[int]] = [[] for _ in range(dim)]
    size = len(gram) // dim
    gains = (
        np.array([_gains(gram, size, child, [], rows) for child in range(dim)]) - prices[:, None]
    )
    # leads_to[i, j]: target i is j itself or one of its ancestors.
    leads_to = np.eye(dim, dtype=bool)
    while (allowed := np.where(leads_to[:, :, None], 0.0, gains)).max() > 0:
        child, parent, is_spline = map(int, np.unravel_index(allowed.argmax(), allowed.shape))
        added = range(parent * size, parent * size + (size if is_spline else 1))
        chosen[child] = sorted({*chosen[child], *added})
        gains[child] = _gains(gram, size, child, chosen[child], rows) - prices[child]
        leads_to |= np.outer(leads_to[:, parent], leads_to[child])
    return chosen, [int(child) for child in np.argsort(leads_to.sum(axis=1)) if chosen[child]]


def _gains(gram: Floats, size: int, child: int, chosen: list[int], rows: float) -> Floats:
    """For each other target, the nats per row gained by adding its line, and its spline."""
    dim, own = len(gram) // size, child * size
    known = np.linalg.solve(np.linalg.cholesky(gram[np.ix_(chosen, chosen)]), gram[chosen])
    left = gram[own] - known[:, own] @ known
    by_parent = known.reshape(len(chosen), dim, size).transpose(1, 0, 2)
    within = gram.reshape(dim, size, dim, size)[range(dim), :, range(dim)]
    within = within - by_parent.mT @ by_parent + 1e-10 * within * np.eye(size)
    cross = left.reshape(dim, size)
    line = cross[:, 0] ** 2 / within[:, 0, 0]
    spline = (cross * np.linalg.solve(within, cross[:, :, None])[:, :, 0]).sum(axis=1)
    unexplained = (1 - np.column_stack([line, spline]) / max(left[own], 1e-300)).clip(1e-12, 1)
    price = np.array([1, size]) * np.log(rows * dim) / (2 * rows)
    taken = np.isin(np.arange(dim)[:, None] * size + [0, size - 1], chosen)
    return np.where(taken | (len(chosen) + size > rows / 4), 0.0, -np.log(unexplained) / 2 - price)
