"""Theorem 2.1: the piecewise-affine interpolant of a diffeomorphism on a mesh of simplices."""

from functools import cached_property
from itertools import permutations
from math import factorial

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from switchflow.arrays import Floats, Integers, Mask, finite, whole_number
from switchflow.maps.domain import Domain, Function, show
from switchflow.maps.target import TargetMap

MAX_SIMPLICES = 2**21


class Simplices:
    """Simplices by their corners, (n, d + 1, d), with coordinates along the edges from corner 0."""

    def __init__(self, corners: Floats) -> None:
        self.corners = corners
        self.edges: Floats = corners[:, 1:] - corners[:, :1]

    def __len__(self) -> int:
        return len(self.corners)

    @cached_property
    def volumes(self) -> Floats:
        """Signed volumes."""
        return np.linalg.det(self.edges) / factorial(self.edges.shape[1])

    def coordinates(self, x: Floats, index: Integers) -> Floats:
        offsets = (x - self.corners[index, 0])[..., None]
        return np.linalg.solve(self.edges[index].mT, offsets)[..., 0]

    def holds(self, x: Floats, index: Integers, slack: float = 1e-9) -> Mask:
        """Whether each point is in its simplex, or as near as rounding may have left it."""
        along = self.coordinates(x, index)
        return (along.min(axis=1) >= -slack) & (along.sum(axis=1) <= 1 + slack)

    def carry(self, x: Floats, index: Integers, onto: "Simplices") -> Floats:
        """The affine map that takes simplex `index` here to simplex `index` there, by corners."""
        along = self.coordinates(x, index)
        return onto.corners[index, 0] + np.einsum("ni,nid->nd", along, onto.edges[index])

    def locate(self, x: Floats) -> Integers:
        """A simplex that holds each point, or -1."""
        tree, scale, radius = self._centres
        found, pending, tried = np.full(len(x), -1), np.arange(len(x)), 0
        while len(pending) and tried < len(self):
            ranks = np.arange(tried, min(2 * tried + 4, len(self))) + 1
            near = tree.query(x[pending] / scale, k=ranks, distance_upper_bound=radius)[1]
            for candidates in near.T:
                rows = (candidates < len(self)) & (found[pending] < 0)
                held = self.holds(x[pending[rows]], candidates[rows])
                found[pending[rows][held]] = candidates[rows][held]
            pending, tried = pending[(found[pending] < 0) & (near[:, -1] < len(self))], ranks[-1]
        return found

    @cached_property
    def _centres(self) -> tuple[KDTree, Floats, float]:
        scale = abs(self.edges).mean(axis=(0, 1))
        centres = self.corners.mean(axis=1, keepdims=True)
        radius = np.linalg.norm((self.corners - centres) / scale, axis=2).max()
        return KDTree(centres[:, 0] / scale), scale, 1.01 * radius


class Interpolant:
    """The map that is affine on each simplex of a mesh and agrees with phi at the corners.

    Attributes:
        cells: The cubes along each side of the box. Each is cut into d! simplices.
        mesh, image: The simplices, all of positive volume, and where they go.
    """

    def __init__(self, target: TargetMap, cells: int) -> None:
        dim, domain = target.dim, target.domain
        self.cells, self.dim = cells, dim
        # Kuhn's triangulation: one simplex for each order in which a path can take the axes.
        steps = np.eye(dim, dtype=np.int64)[list(permutations(range(dim)))]
        paths = np.insert(steps.cumsum(axis=1), 0, 0, axis=1)
        odd = np.linalg.det(steps) < 0
        paths[odd, :2] = paths[odd, 1::-1]
        cubes = np.indices((cells,) * dim).reshape(dim, -1).T
        corners = tuple(np.moveaxis((cubes[:, None, None] + paths).reshape(-1, dim + 1, dim), 2, 0))
        ticks = np.linspace(domain.low, domain.high, cells + 1).T
        nodes = np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1)
        self.mesh = Simplices(nodes[corners])
        self.image = Simplices(target(nodes.reshape(-1, dim)).reshape(nodes.shape)[corners])
        self.folded: Mask = self.image.volumes * target.orientation <= 0

    def __call__(self, x: ArrayLike) -> Floats:
        x, index = self._located(x, self.mesh)
        return self.mesh.carry(x, index, self.image)

    def inverse(self, y: ArrayLike) -> Floats:
        y, index = self._located(y, self.image)
        return self.image.carry(y, index, self.mesh)

    def jacobian(self, x: ArrayLike) -> Floats:
        """The constant derivative on the simplex of each point, (n, d, d)."""
        index = self._located(x, self.mesh)[1]
        return np.linalg.solve(self.mesh.edges[index], self.image.edges[index]).mT.astype(float)

    def _located(self, x: ArrayLike, simplices: Simplices) -> tuple[Floats, Integers]:
        x = as_points(x, self.dim)
        index = simplices.locate(x)
        if (index < 0).any():
            raise ValueError(f"{show(x[index.argmin()])} lies outside the interpolant's simplices")
        return x, index


def lagrange_interpolant(
    phi: Function, box: ArrayLike, cells: int = 2, tol: float | None = None
) -> Interpolant:
    """The interpolant of Theorem 2.1, on a mesh refined from `cells` a side until it does not fold.

    With `tol`, it is refined until also |phi - interpolant| + |their derivatives' difference|, in
    the Frobenius norm, is at most `tol` at a thousand points of the box.
    """
    domain, cells = Domain(box), whole_number(cells, "cells", least=1)
    if not domain.is_box:
        raise ValueError(f"box must be a single box, not {domain}")
    target = TargetMap(phi, domain)
    target.require_diffeomorphism()
    fault = "the mesh is too fine"
    while (count := cells**domain.dim * factorial(domain.dim)) <= MAX_SIMPLICES:
        interpolant = Interpolant(target, cells)
        if interpolant.folded.any():
            centre = interpolant.mesh.corners[interpolant.folded.argmax()].mean(axis=0)
            fault = f"with {cells} cells a side the interpolant folds at x = {show(centre)}"
        elif tol is not None and (error := _c1_error(target, interpolant)) > tol:
            fault = f"with {cells} cells a side the error is {error:.3g}, above tol={tol:g}"
        else:
            return interpolant
        cells += (cells + 1) // 2
    raise ValueError(
        f"{fault}: {cells} cells a side make {count:,} simplices; the limit is {MAX_SIMPLICES:,}"
    )


def as_points(x: ArrayLike, dim: int) -> Floats:
    points = finite(x, "points")
    if points.ndim != 2 or points.shape[1] != dim:
        raise ValueError(f"points must have shape (n, {dim}), not {points.shape}")
    return points


def _c1_error(target: TargetMap, interpolant: Interpolant) -> float:
    x = target.probes
    slopes = np.linalg.norm(target.jacobian(x) - interpolant.jacobian(x), axis=(1, 2))
    return float((np.linalg.norm(target.images - interpolant(x), axis=1) + slopes).max())
