"""`from_density`: a conditional sampler from a density, with no training data."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import whole_number
from switchflow.constructions.staircase.chain import Chain
from switchflow.constructions.staircase.grid import MOST_AXES
from switchflow.constructions.staircase.refinement import Refinement, Result
from switchflow.maps.domain import Domain, Function
from switchflow.maps.points import InsideDensity, one_box
from switchflow.progress import progress
from switchflow.sampler.boxed import BoxSampler
from switchflow.sampler.encodings.bijections import Standard
from switchflow.sampler.encodings.columns import Number, Target
from switchflow.sampler.inputs import default_names
from switchflow.sampler.sampler import Sampler
from switchflow.tables.table import DataWarning

MOST_TARGETS, MOST_DIMENSIONS = 3, 4
LEAST_TOL = 1e-3


def from_density(
    target: Function, domain: ArrayLike | Domain, given: int = 1, tol: float = 0.02
) -> Sampler:
    """A sampler of a density's last axes x0, x1, ... given its first ones y0, y1, ...

    Its noise is uniform on the unit cube, its draws fill the box, and `log_prob` is their exact
    density. `record["tv"]` is the largest error that was measured.

    Args:
        target: Takes (n, d) points of the box to n values, which need not be normalised.
        domain: A (low, high) per axis, for at most four axes.
        given: How many of the first axes are the context. That leaves one to three targets.
        tol: The TV error, from 0 to 2, that the conditional may have at any context. A context
            outside the box, or in a cell of the grid where the density vanishes or `tol` could not
            be met, is an error to ask for; `Sampler.outside` tells which those are.

    Raises:
        ValueError: `target` is negative, not finite or zero everywhere, or `tol` is out of reach.
    """
    box, given = one_box(domain), whole_number(given, "given")
    _check_request(box.dim, given, tol)
    chain = Chain(InsideDensity(target, box, "target"), given, tol)
    with progress("Building the sampler") as advance:
        result = Refinement(chain, tol, advance).run()
    if (lost := result.grid.share(result.lost)) > 1e-3:
        warnings.warn(
            f"{lost:.1%} of the box of contexts has positive density but is refused: the density "
            f"vanishes nearby, or changes too sharply for tol={tol:g}. Sampler.outside tells where",
            DataWarning,
            stacklevel=2,
        )
    return _sampler(result, box, given, tol)


def _check_request(dim: int, given: int, tol: float) -> None:
    if given >= dim:
        raise ValueError(f"given must leave a target among the {dim} axes, but is {given}")
    if dim > MOST_DIMENSIONS or given > MOST_AXES or dim - given > MOST_TARGETS:
        raise ValueError(
            f"from_density works on grids, which reach {MOST_DIMENSIONS} axes and {MOST_TARGETS} "
            f"targets, not {dim} and {dim - given}: for any number of targets with no context, use "
            "switchflow.from_likelihood, and with samples of the density, switchflow.fit"
        )
    if not LEAST_TOL <= tol < 2:
        raise ValueError(f"tol must be at least {LEAST_TOL} and below 2, not {tol}")


def _sampler(result: Result, box: Domain, given: int, tol: float) -> Sampler:
    names = default_names("given", given) + default_names("x", box.dim - given)
    sides = [
        (name, (Standard(low, high - low),), low, high)
        for name, (low, high) in zip(names, box.boxes[0].tolist(), strict=True)
    ]
    givens = [Number(*side, strict=True) for side in sides[:given]]
    targets = [Target(name, warps, None, low, high) for name, warps, low, high in sides[given:]]
    record = {
        "tol": float(tol),
        "tv": float(result.errors.max()),
        "contexts_measured": len(result.errors),
        "nodes": [axis.tolist() for axis in result.grid.axes],
        "refused": np.flatnonzero(result.refused).tolist(),
    }
    return BoxSampler(result.flow, targets, givens, "uniform", record)
