"""Theorem 1.1: a control for any diffeomorphism, and the objects of its proof."""

import numpy as np

from switchflow.constructions.geometric.bricks import MOST_PIECES, Bricklayer
from switchflow.constructions.geometric.cubes import move_cubes, swap_cubes
from switchflow.constructions.geometric.factorisation import Factors, factorise
from switchflow.constructions.geometric.incompressible import incompressible_flow
from switchflow.constructions.geometric.lagrange import Interpolant, lagrange_interpolant
from switchflow.constructions.geometric.triangular import NotIncreasing, Telescoper
from switchflow.constructions.problem import Built, Problem, check_request, search
from switchflow.flow import Control, blocks
from switchflow.maps.target import TargetMap

__all__ = [
    "Factors",
    "Interpolant",
    "build",
    "factorise",
    "incompressible_flow",
    "lagrange_interpolant",
    "move_cubes",
    "swap_cubes",
]

METHOD = "geometric"


def build(problem: Problem, pieces: int | None, tol: float | None) -> Built:
    """The control with the fewest pieces that meets `tol`, or else the finest within `pieces`.

    A triangular map with a positive diagonal gets a triangular control, by telescoping, and any
    other map gets bricks. Both errors fall like N^(-1/d). An affine map that keeps orientation is
    realised exactly.
    """
    check_request(pieces, tol)
    exact = _affine(problem.target)
    if exact is not None and len(exact) <= (pieces or np.inf):
        built = problem.confirm(exact, METHOD)
        if tol is None or built.error.bound <= tol:
            return built
    if problem.target.is_triangular or problem.dim == 1:
        try:
            return _telescoped(problem, pieces, tol)
        except NotIncreasing:
            # On a union, the map may fall between two boxes without folding in either.
            if problem.domain.is_box or problem.dim == 1:
                raise
    bricks = Bricklayer(problem, absolute=tol is not None)
    return search(
        problem,
        METHOD,
        bricks,
        pieces,
        tol,
        rate=1 / problem.dim,
        least=bricks.least,
        start=2048,
        most=MOST_PIECES,
    )


def _telescoped(problem: Problem, pieces: int | None, tol: float | None) -> Built:
    make = Telescoper(problem, absolute=tol is not None)
    return search(problem, METHOD, make, pieces, tol, rate=make.rate, least=make.least)


def _affine(target: TargetMap) -> Control | None:
    """The exact control of a map that is affine to rounding and keeps orientation."""
    x, y = target.probes - target.probes[0], target.images - target.images[0]
    matrix = np.linalg.lstsq(x / target.domain.widths, y)[0].T / target.domain.widths
    matrix = np.where(target.fixed[:, None], np.eye(target.dim), matrix * target.dependence)
    if target.orientation < 0 or (abs(x @ matrix.T - y) > 64 * target.noise * target.widths).any():
        return None
    return blocks.affine(matrix, (target.images[0] - matrix @ target.probes[0]) * ~target.fixed)
