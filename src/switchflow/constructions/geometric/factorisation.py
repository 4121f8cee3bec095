"""Proposition 2.3: an interpolant as m2 o g o m1, where only g changes volume."""

from collections.abc import Callable
from math import factorial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats
from switchflow.constructions.geometric.lagrange import Interpolant, Simplices, as_points
from switchflow.flow import Control, blocks


class Factors(NamedTuple):
    """Three bijections of R^d, with m2(g(m1(x))) equal to the interpolant on its box.

    Attributes:
        m1: Exchanges the simplices of the mesh with those of a tower along axis 0.
        g: Stretches each simplex of the tower along axis 0 to the volume of its image. It is the
            gradient of a convex function, and by Lemma 2.9 exactly a flow.
        m2: Exchanges the stretched tower with the image. Its determinant is -1 there if the map
            reverses orientation.

    Both exchanges preserve volume, fix all other points, and are their own inverses.
    """

    m1: Callable[[ArrayLike], Floats]
    g: Control
    m2: Callable[[ArrayLike], Floats]


def factorise(interpolant: Interpolant) -> Factors:
    """The exact factorisation of Proposition 2.3, in any dimension."""
    mesh, image, dim = interpolant.mesh, interpolant.image, interpolant.dim
    reference = np.eye(dim + 1, dim, k=-1)
    reference[-1] *= factorial(dim)
    size = mesh.volumes.mean() ** (1 / dim)
    stretches = abs(image.volumes) / mesh.volumes
    base = max(mesh.corners[..., 0].max(), image.corners[..., 0].max()) + size

    def tower(lengths: Floats) -> tuple[Simplices, Floats]:
        # Spaces between the simplices keep points of their faces apart under rounding.
        ends = base + np.cumsum(np.column_stack([np.full(len(mesh), size), lengths]))
        corners = np.tile(size * reference, (len(mesh), 1, 1))
        corners[..., 0] = ends[::2, None] + np.outer(lengths, reference[:, 0])
        return Simplices(corners), ends

    (plain, knots), (stretched, images) = tower(np.full(len(mesh), size)), tower(size * stretches)
    g = blocks.profile(knots, images, dim=dim)
    return Factors(_exchange(mesh, plain, size), g, _exchange(image, stretched, size))


def _exchange(home: Simplices, tower: Simplices, space: float) -> Callable[[ArrayLike], Floats]:
    starts = tower.corners[:, 0, 0] - space / 2

    def exchange(points: ArrayLike) -> Floats:
        x = as_points(points, home.corners.shape[2])
        moved, index = x.copy(), home.locate(x)
        moved[index >= 0] = home.carry(x[index >= 0], index[index >= 0], tower)
        index = np.maximum(np.searchsorted(starts, x[:, 0]) - 1, 0)
        held = tower.holds(x, index, slack=1e-6)
        moved[held] = tower.carry(x[held], index[held], home)
        return moved

    return exchange
