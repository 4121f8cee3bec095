"""Theorem 1.1: a control for any diffeomorphism, and the objects of its proof."""

import numpy as np

from switchflow.constructions.geometric.assembly import METHOD, family
from switchflow.constructions.geometric.cubes import move_cubes, swap_cubes
from switchflow.constructions.geometric.factorisation import Factors, factorise
from switchflow.constructions.geometric.incompressible import incompressible_flow
from switchflow.constructions.geometric.lagrange import Interpolant, lagrange_interpolant
from switchflow.constructions.geometric.triangular import NotIncreasing
from switchflow.constructions.problem import Built, Problem, check_request, search
from switchflow.flow import Control, blocks
from switchflow.maps.target import TargetMap

__all__ = [
    "Factors",
    "Interpolant",
    "build",
    "factorise",
    "family",
    "incompressible_flow",
    "lagrange_interpolant",
    "move_cubes",
    "swap_cubes",
]


def build(problem: Problem, pieces: int | None, tol: float | None, explain: bool = True) -> Built:
    """The control with the fewest pieces that meets `tol`, or else the finest within `pieces`.

    Both errors fall like N^(-1/d). An affine map that keeps orientation is realised exactly.
    """
    check_request(pieces, tol)
    exact = _affine(problem.target)
    if exact is not None and len(exact) <= (pieces or np.inf):
        built = problem.confirm(exact, METHOD)
        if tol is None or built.error.bound <= tol:
            return built
    try:
        return search(problem, family(problem, absolute=tol is not None), pieces, tol, explain)
    except NotIncreasing:
        # On a union, the map may fall between two boxes without folding in either.
        if problem.domain.is_box or problem.dim == 1:
            raise
    return search(problem, family(problem, tol is not None, one_block=True), pieces, tol, explain)


def _affine(target: TargetMap) -> Control | None:
    """The exact control of a map that is affine to rounding and keeps orientation."""
    x, y = target.probes - target.probes[0], target.images - target.images[0]
    matrix = np.linalg.lstsq(x / target.domain.widths, y)[0].T / target.domain.widths
    matrix = np.where(target.fixed[:, None], np.eye(target.dim), matrix * target.dependence)
    if target.orientation < 0 or (abs(x @ matrix.T - y) > 64 * target.noise * target.widths).any():
        return None
    return blocks.affine(matrix, (target.images[0] - matrix @ target.probes[0]) * ~target.fixed)
