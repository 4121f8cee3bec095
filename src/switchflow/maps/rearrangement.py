"""The Knothe-Rosenblatt rearrangement between two densities on a box: Definition 1.3."""

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats
from switchflow.maps.density import Density
from switchflow.maps.domain import Domain, Function
from switchflow.maps.points import InsideDensity, one_box, rows_inside
from switchflow.maps.quadrature import FIRST_PANELS, Conditionals, chunks


class KnotheRosenblatt:
    """The increasing triangular map of a box onto itself that pushes one density to another.

    Output k is the target's conditional quantile at the level that input k has under the source.
    Points are rows, and must lie in the box. Where d = 1, a flat array is a list of points.
    """

    def __init__(self, source: Density, target: Density) -> None:
        self.domain = target.domain
        self._source, self._target = Conditionals(source), Conditionals(target)

    def __repr__(self) -> str:
        return f"KnotheRosenblatt({self.domain})"

    def __call__(self, x: ArrayLike) -> Floats:
        """Where the map takes the points `x`."""
        return self.forward_and_log_det(x)[0]

    def inverse(self, y: ArrayLike) -> Floats:
        """The points that the map takes to `y`."""
        return self.inverse_and_log_det(y)[0]

    def log_det(self, x: ArrayLike) -> Floats:
        """The log-determinant of the Jacobian: log source(x) - log target(map(x)), normalised."""
        return self.forward_and_log_det(x)[1]

    def forward_and_log_det(self, x: ArrayLike) -> tuple[Floats, Floats]:
        """The moved points and the log-determinant, for the cost of one."""
        return self._carry(x, self._source, self._target)

    def inverse_and_log_det(self, y: ArrayLike) -> tuple[Floats, Floats]:
        """The starting points, and the log-determinant of the inverse's Jacobian."""
        return self._carry(y, self._target, self._source)

    def _carry(self, x: ArrayLike, start: Conditionals, end: Conditionals) -> tuple[Floats, Floats]:
        points, shape = rows_inside(x, self.domain)
        moved, log_det = np.empty_like(points), np.zeros(len(points))
        for rows in chunks(len(points), min(start.chunk, end.chunk)):
            for k in range(self.domain.dim):
                level, before = start.given(points[rows, :k]).cdf(points[rows, k])
                moved[rows, k], after = end.given(moved[rows, :k]).quantile(level)
                with np.errstate(invalid="ignore"):
                    log_det[rows] += before - after
        return moved.reshape(np.shape(x)), log_det.reshape(shape)


def knothe_rosenblatt(
    target: Function, domain: ArrayLike | Domain, source: Function | None = None
) -> KnotheRosenblatt:
    """The Knothe-Rosenblatt map that pushes the density `source` to the density `target`.

    This is Definition 1.3 of the paper, by quadrature, in one to four dimensions. Where `target`
    is zero the map jumps over the gap; `construct` needs both densities to be positive.

    Args:
        target: Takes (n, d) points of the box to n values, which need not be normalised.
        domain: A (low, high) per axis.
        source: The same kind of function as `target`. None is the uniform density.

    Raises:
        ValueError: A density is negative, not finite, zero everywhere or too sharp to resolve, or
            the box has more than four axes.
    """
    box = one_box(domain)
    if box.dim not in FIRST_PANELS:
        raise ValueError(
            f"knothe_rosenblatt integrates on a tensor grid, which reaches {max(FIRST_PANELS)} "
            f"dimensions, not {box.dim}: with samples of the target, use switchflow.fit"
        )
    return KnotheRosenblatt(
        InsideDensity(source, box, "source"), InsideDensity(target, box, "target")
    )
