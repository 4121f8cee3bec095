"""Proposals for importance sampling on a box."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from switchflow.arrays import Floats
from switchflow.maps.domain import Domain, Seed, sobol


class Histograms(NamedTuple):
    """A product of histograms on a box, as in VEGAS: each axis's edges, and its cdf at them."""

    edges: Floats
    levels: Floats

    @classmethod
    def uniform(cls, domain: Domain) -> "Histograms":
        return cls(np.column_stack([domain.low, domain.high]), np.tile([0.0, 1], (domain.dim, 1)))

    @classmethod
    def fitted(cls, domain: Domain, x: Floats, log_weights: Floats) -> "Histograms":
        weights, levels = np.exp(log_weights - log_weights.max()), ndtr(np.linspace(-4, 4, 33))
        x, weights = x[weights > 1e-9], weights[weights > 1e-9]
        inner = np.quantile(x, levels, axis=0, weights=weights, method="inverted_cdf")
        edges = np.vstack([domain.low, inner, domain.high])
        # Few points give equal quantiles. A uniform share covers what they missed.
        edges = (1 - 1e-6) * edges + 1e-6 * np.linspace(domain.low, domain.high, len(edges))
        return cls.with_tails(edges, np.array([0, *levels, 1])[:, None], 0.1)

    @classmethod
    def with_tails(cls, edges: Floats, levels: Floats, share: float) -> "Histograms":
        """The histograms with these cdfs, (edges, d), each mixed with a uniform `share`."""
        even = (edges - edges[0]) / (edges[-1] - edges[0])
        return cls(edges.T, ((1 - share) * levels + share * even).T)

    def sample(self, n: int, seed: Seed) -> tuple[Floats, Floats]:
        """Points, and the log of their density over the uniform one on the box."""
        x, log_density = sobol(n, len(self.edges), seed), np.zeros(n)
        for column, edges, levels in zip(x.T, self.edges, self.levels, strict=True):
            heights = np.diff(levels) / np.diff(edges) * np.ptp(edges)
            log_density += np.log(heights)[np.searchsorted(levels[1:-1], column)]
            column[:] = np.interp(column, levels, edges)
        return x, log_density
