"""Checks on a caller's box, and on points that must lie in it."""

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, finite
from switchflow.maps.density import Density
from switchflow.maps.domain import Domain, show


class InsideDensity(Density):
    """A density that is only asked for at points of its domain, and so spares testing them."""

    def unnormalised(self, x: Floats) -> Floats:
        if self.function is None or len(x) == 0:
            return np.ones(len(x))
        return self._checked(self.function, x)


def one_box(domain: ArrayLike | Domain) -> Domain:
    """The domain as a single box, or an error if it is any other union."""
    domain = Domain(domain)
    if not domain.is_box:
        raise ValueError(
            "domain must be one box here: pass the bounding box, with a density that is zero "
            "outside the union"
        )
    return Domain(np.column_stack([domain.low, domain.high]))


def rows_inside(x: ArrayLike, domain: Domain) -> tuple[Floats, tuple[int, ...]]:
    """Points of the domain as (n, d), and the shape that one value for each point should have."""
    points = finite(x, "points")
    if domain.dim == 1 and points.ndim < 2:
        points = points[..., None]
    if points.shape[-1:] != (domain.dim,):
        raise ValueError(f"points must have shape (n, {domain.dim}), not {points.shape}")
    rows = points.reshape(-1, domain.dim)
    for stray in rows[~domain.contains(rows, slack=1e-12)]:
        raise ValueError(f"the point {show(stray)} lies outside {domain}")
    return domain.nearest(rows), points.shape[:-1]
