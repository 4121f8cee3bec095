"""Lemma 2.6: a map that preserves volume, as the flow of a divergence-free control."""

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import whole_number
from switchflow.constructions.geometric.assignment import assign
from switchflow.constructions.geometric.cubes import centres_of, move_cubes
from switchflow.constructions.problem import require_room
from switchflow.flow import Control
from switchflow.maps.domain import Domain, Function, show
from switchflow.maps.target import TargetMap

# With so many points in each cube, a cube that the image fills is all but sure to be hit.
_SAMPLES = 32


def incompressible_flow(
    m: Function, box: ArrayLike, cells: int, gap: float | None = None
) -> Control:
    """A divergence-free control whose flow is close on `box` to the volume-preserving map `m`.

    The box is cut into `cells` cubes a side, and the grid is continued over the image. Each cube is
    assigned its own cube of the image, and `move_cubes` takes it there in about four pieces. The
    map may jump, and need not take the box to itself.

    A share d `gap` of the box lies between the cubes and is thrown up to cells^(d - 1) box widths
    away, so the L^p error tends to 0 only if `gap` falls fast enough as `cells` grows. Run one by
    one in float64, the pieces also throw a share that grows like 1 / `gap`. The default is the gap
    at which the two shares are about equal.
    """
    domain, cells = Domain(box), whole_number(cells, "cells", least=1)
    if domain.dim < 2 or not domain.is_box:
        raise ValueError(f"box must be a single box of dimension at least 2, not {domain}")
    count = cells**domain.dim
    gap = min(2.0 ** (np.ceil(np.log2(count)) - 27), 0.25) if gap is None else gap
    require_room(_SAMPLES * count, domain.dim)
    target, side = TargetMap(m, domain), domain.widths / cells
    _require_volume_preserving(target)
    images = (target(domain.points(_SAMPLES * count)) - domain.low) / side
    hit, hits = np.unique(np.floor(images).astype(np.int64), axis=0, return_counts=True)
    if len(hit) < count:
        raise ValueError(f"m does not preserve volume: it takes {count} cubes into {len(hit)}")
    targets = hit[np.argsort(-hits, kind="stable")[:count]]
    sources = np.indices((cells,) * domain.dim).reshape(domain.dim, -1).T
    centres = (target(domain.low + centres_of(sources) * side) - domain.low) / side
    targets = targets[assign(centres, centres_of(targets))]
    corner = np.minimum(targets.min(axis=0), 0)
    unit = move_cubes(sources - corner, targets - corner, gap)
    origin = domain.low + corner * side
    return Control(unit.w * side, unit.a / side, unit.b - unit.a @ (origin / side))


def _require_volume_preserving(target: TargetMap) -> None:
    x = target.domain.points(1024)
    volumes = abs(np.linalg.det(target.jacobian(x)))
    # Differences are wrong at the few points that lie on a jump.
    row = np.argsort(abs(volumes - 1))[int(0.98 * len(x))]
    if abs(volumes[row] - 1) > max(1e-3, 10 * target.noise ** (1 / 3)):
        raise ValueError(
            f"m does not preserve volume: at x = {show(x[row])} it multiplies it by "
            f"{volumes[row]:.6g}"
        )
