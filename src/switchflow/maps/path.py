"""The straight path from the identity to a map, and its velocity field: Proposition 1.4."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, Mask, finite
from switchflow.maps.domain import Domain, Function, show
from switchflow.maps.points import one_box, rows_inside
from switchflow.maps.quadrature import tensor_grid
from switchflow.maps.target import TargetMap

TimeDependent = Callable[[float, Floats], ArrayLike]


class StraightPath:
    """The maps phi_t = (1 - t) x + t phi(x), and the field u = (phi - id) o phi_t^-1 behind them.

    Every phi_t is a diffeomorphism if phi is triangular with d phi_k / d x_k > 0. The proposition
    asks only that phi_k increase strictly, which is too little, so a flat place is refused. Other
    maps are taken if their Jacobian has no negative eigenvalue at the points tried.
    """

    def __init__(self, phi: Function, domain: ArrayLike | Domain) -> None:
        self.domain = Domain(domain)
        self.target = target = TargetMap(phi, self.domain)
        target.require_diffeomorphism()
        for x in target.probes[folds_on_the_way(target.jacobian(target.probes))]:
            raise ValueError(
                f"the straight path to phi folds at x = {show(x)}, where the Jacobian of phi has a "
                "negative eigenvalue"
            )

    def __call__(self, t: float, x: ArrayLike) -> Floats:
        """phi_t at points of the domain."""
        if not 0 <= t <= 1:
            raise ValueError(f"t must lie between 0 and 1, not {t}")
        points, _ = rows_inside(x, self.domain)
        return ((1 - t) * points + t * self.target(points)).reshape(np.shape(x))

    def velocity(self, t: float, y: ArrayLike) -> Floats:
        """u(t, y), at points `y` that phi_t reaches."""
        points = finite(y, "points").reshape(-1, self.domain.dim)
        x, solved = TargetMap(lambda x: self(t, x), self.domain).inverse(points)
        for stray in points[~solved]:
            raise ValueError(f"no point of the domain is at {show(stray)} at time {t:g}")
        return (self.target(x) - x).reshape(np.shape(y))


def action(
    velocity: TimeDependent, box: ArrayLike, s: float, cells: int = 64, times: int = 8
) -> float:
    """The integral over t in [0, 1] of |u(t)|^2 in H^s, which bounds A_s of the field's flow.

    The norm weights the Fourier transform by (1 + |xi|^2)^s. It is taken on `cells` points per
    axis of `box`, at whose faces the field must have died out.
    """
    domain = one_box(box)
    grid = tensor_grid([np.linspace(a, b, cells, endpoint=False) for a, b in domain.boxes[0]])
    waves = tensor_grid([2 * np.pi * np.fft.fftfreq(cells, side / cells) for side in domain.widths])
    weights, total = (1 + (waves**2).sum(axis=1)) ** s, 0.0
    for t in (np.arange(times) + 0.5) / times:
        field = finite(velocity(t, grid), "velocity").reshape(*[cells] * domain.dim, domain.dim)
        series = np.fft.fftn(field, axes=range(domain.dim), norm="forward")
        total += weights @ (abs(series) ** 2).sum(axis=-1).ravel()
    return float(total * domain.volume / times)


def folds_on_the_way(jacobians: Floats) -> Mask:
    """Where (1 - t) I + t J is singular for some t in (0, 1): J has a negative eigenvalue."""
    values = np.linalg.eigvals(jacobians)
    negative = (values.real < -1e-4) & (abs(values.imag) <= -1e-3 * values.real)
    return np.asarray(negative.any(axis=1))
