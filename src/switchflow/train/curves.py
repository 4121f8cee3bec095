"""Curves: a few learnt splines of each context column whose values repeat.

Such values are often settings, places or grades, and what they say can change from one to the
next. A network of smooth units is slow to learn that, where a tree is not. These are the
piecewise-linear embeddings of Gorishniy et al. (2022, arXiv 2203.05556).
"""

from dataclasses import dataclass

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.flow.layers import Layer
from switchflow.kernels import curves as kernels
from switchflow.train.optimizer import Group

_CELLS = 16
_PER_COLUMN = 3
_MOST_CURVES = 96
_REPEATED_SHARE = 0.1
# Columns have unit spread. A narrower cell would be too steep for its hinges to cancel.
_NARROWEST = 2.0**-10


@dataclass(frozen=True)
class Curves:
    """`each` curves of each of the `columns`, as `kernels.curves` lays them out."""

    columns: Integers
    edges: np.ndarray
    means: np.ndarray
    each: int

    @classmethod
    def of(cls, contexts: np.ndarray) -> "Curves | None":
        """With cells between the quantiles of some rows, if any column needs them."""
        columns = np.flatnonzero([_repeats(column) for column in contexts.T])
        if not 0 < len(columns) <= _MOST_CURVES:
            return None
        edges = np.full((len(columns), _CELLS + 1), np.inf, np.float32)
        means = np.zeros_like(edges[:, 1:])
        for j, values in enumerate(contexts.T[columns]):
            quantiles = np.quantile(values, np.linspace(0, 1, _CELLS + 1), method="nearest")
            own = np.unique(np.round(quantiles / _NARROWEST)) * _NARROWEST
            edges[j, : len(own)] = own
            ramps = (values[:, None] - own[:-1]) / np.diff(own)
            means[j, : len(own) - 1] = ramps.clip(0, 1).mean(axis=0)
        return cls(columns, edges, means, min(_PER_COLUMN, _MOST_CURVES // len(columns)))

    @property
    def width(self) -> int:
        return len(self.columns) * self.each

    @property
    def rises(self) -> Group:
        """The weights. Every curve starts flat, and so adds no noise for the network to ignore."""
        return Group(np.zeros((*self.means.shape, self.each)), 0.02, decay=0.02, shrink=0.3)

    def appended(self, contexts: np.ndarray, rises: np.ndarray) -> np.ndarray:
        """The contexts, and after them their curves."""
        curves = np.empty((len(contexts), self.width), np.float32)
        values = contexts.take(self.columns, axis=1)
        kernels.forward(values, self.edges, self.means, rises, np.empty_like(rises), curves)
        return np.concatenate([contexts, curves], axis=1)

    def add_gradient(self, contexts: np.ndarray, cotangents: np.ndarray, grad: np.ndarray) -> None:
        """From the `cotangents` of what `appended` returned."""
        values, own = contexts.take(self.columns, axis=1), cotangents[:, -self.width :].copy()
        kernels.backward(values, self.edges, self.means, own, np.empty_like(grad), grad)

    def layers(self, rises: Floats, context_dim: int) -> tuple[list[Layer], Floats]:
        """A layer for each column, and the constant by which each curve exceeds its unit."""
        layers = []
        for j, (column, edges) in enumerate(zip(self.columns, self.edges, strict=True)):
            knots = edges[np.isfinite(edges)].astype(np.float64)
            slopes = rises[j, : len(knots) - 1] / np.diff(knots)[:, None]
            weight = np.zeros((context_dim + j * self.each, self.each))
            weight[column] = 1
            gains = np.diff(slopes, axis=0, prepend=0, append=0)
            layers.append(Layer(weight, np.zeros(self.each), knots, gains))
        return layers, -np.einsum("jk,jke->je", self.means, rises).ravel()


def _repeats(values: np.ndarray) -> bool:
    """The commonest value is left aside, since it may stand for a gap. Two values make a line."""
    counts = np.sort(np.unique(values, return_counts=True)[1])[:-1]
    return bool(1 < len(counts) < (1 - _REPEATED_SHARE) * counts.sum())
