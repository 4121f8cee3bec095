"""The flow of x' = w (a.x + b)_+ with piecewise-constant weights, in closed form."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, Integers, finite
from switchflow.files import PathLike
from switchflow.flow.model_file import write_model
from switchflow.kernels.pieces import Program, compile_program, energies, flow
from switchflow.kernels.runs import Fused, find_runs, fuse
from switchflow.kernels.stages import flow_fused

# exp overflows float64 a little above this.
_MAX_LOG_STRETCH = 700.0


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Control:
    """Piecewise-constant weights theta = (w, a, b) of the ODE x' = w (a.x + b)_+, and their flow.

    Piece k holds `w[k]`, `a[k]` and `b[k]` for the time `duration[k]`. With s = a.w and
    z = a.x + b, it moves x to x + w z_+ (exp(s t) - 1) / s in time t, and its log-determinant is
    s t where z > 0. These are equations (1.1) and (1.2) of the paper, solved exactly.

    Points are rows: an array of shape (..., d) comes back in the same shape. Where d = 1, a flat
    array is a list of points. Time runs from 0 to `total_time`. Long runs of pieces with one normal
    and ordered thresholds are evaluated by a table look-up, which gives the same flow.

    Args:
        w: The directions of motion, (N, d).
        a: The normals of the hyperplanes, (N, d).
        b: The biases, (N,).
        duration: How long each piece is held, (N,) or one number for all.
    """

    w: Floats
    a: Floats
    b: Floats
    duration: Floats

    def __init__(self, w: ArrayLike, a: ArrayLike, b: ArrayLike, duration: ArrayLike = 1.0) -> None:
        w, a, b = finite(w, "w"), finite(a, "a"), finite(b, "b")
        duration = finite(duration, "duration")
        if w.ndim != 2 or w.shape[1] == 0:
            raise ValueError(f"w must have shape (pieces, d) with d >= 1, not {w.shape}")
        if duration.ndim == 0:
            duration = np.full(len(w), duration)
        arrays = {"w": w, "a": a, "b": b, "duration": duration}
        for name, array in arrays.items():
            expected = w.shape if name in ("w", "a") else w.shape[:1]
            if array.shape != expected:
                raise ValueError(f"{name} must have shape {expected} to match w, not {array.shape}")
            frozen = array.copy()
            frozen.flags.writeable = False
            object.__setattr__(self, name, frozen)
        if (duration < 0).any():
            raise ValueError(f"duration must not be negative, but is {duration.min()}")
        too_strong = np.flatnonzero(~(abs(self._log_stretch) <= _MAX_LOG_STRETCH))
        if len(too_strong):
            raise ValueError(
                f"piece {too_strong[0]} stretches space by exp(a.w duration) = "
                f"exp({self._log_stretch[too_strong[0]]:.4g}), which float64 cannot hold"
            )

    @classmethod
    def identity(cls, dim: int) -> "Control":
        """The control on R^dim that has no pieces."""
        return cls(np.empty((0, dim)), np.empty((0, dim)), np.empty(0))

    @classmethod
    def from_increments(cls, u: ArrayLike, a: ArrayLike, b: ArrayLike) -> "Control":
        """The pieces that each move x to x + u (a.x + b)_+ in unit time. Needs a.u > -1."""
        u, a = finite(u, "u"), finite(a, "a")
        growth = np.einsum("kd,kd->k", a, u)
        if (growth <= -1).any():
            raise ValueError(f"increment {growth.argmin()} folds space: a.u = {growth.min()} <= -1")
        return cls(u * _ratio(np.log1p(growth), growth)[:, None], a, b)

    def __len__(self) -> int:
        return len(self.b)

    def __getitem__(self, pieces: slice) -> "Control":
        if not isinstance(pieces, slice):
            raise TypeError("a Control takes slices; read single pieces from .w, .a, .b, .duration")
        return Control(self.w[pieces], self.a[pieces], self.b[pieces], self.duration[pieces])

    def __repr__(self) -> str:
        return f"Control(pieces={len(self)}, dim={self.dim}, total_time={self.total_time:g})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Control, (self.w, self.a, self.b, self.duration)

    @property
    def dim(self) -> int:
        """The dimension d of the state."""
        return self.w.shape[1]

    @cached_property
    def times(self) -> Floats:
        """The N + 1 times at which pieces start and end."""
        times = np.concatenate([[0.0], np.cumsum(self.duration)])
        times.flags.writeable = False
        return times

    @property
    def total_time(self) -> float:
        """The time T at which the last piece ends."""
        return float(self.times[-1])

    @property
    def switches(self) -> int:
        """The number of jumps of theta: equal neighbours and pieces of no duration add none."""
        theta = np.column_stack([self.w, self.a, self.b])[self.duration > 0]
        return int((theta[1:] != theta[:-1]).any(axis=1).sum())

    @property
    def increments(self) -> Floats:
        """The (N, d) vectors u for which each whole piece is x + u (a.x + b)_+."""
        return self._increments(1.0)

    def __call__(self, x: ArrayLike, t: float | None = None) -> Floats:
        """Where the flow has taken the points `x` at time `t`, by default the end."""
        return self.until(t)._apply(x, with_log_det=False)[0]

    def inverse(self, y: ArrayLike, t: float | None = None) -> Floats:
        """The starting points that the flow takes to `y` at time `t`, by default the end."""
        return self.until(t).reversed(y)

    def forward_and_log_det(self, x: ArrayLike, t: float | None = None) -> tuple[Floats, Floats]:
        """The moved points, and the log-determinant of the flow's Jacobian at each of `x`."""
        return self.until(t)._apply(x, with_log_det=True)

    def inverse_and_log_det(self, y: ArrayLike, t: float | None = None) -> tuple[Floats, Floats]:
        """The starting points, and the log-determinant of the inverse's Jacobian at each of `y`."""
        return self.until(t).reversed.forward_and_log_det(y)

    def density(
        self, y: ArrayLike, initial: Callable[[Floats], ArrayLike], t: float | None = None
    ) -> Floats:
        """The solution rho(t, y) of the continuity equation (1.3) with rho(0, .) = `initial`.

        `initial` takes (n, d) points and returns their n densities.
        """
        x, log_det = self.inverse_and_log_det(y, t)
        values = np.asarray(initial(x.reshape(-1, self.dim)), dtype=np.float64)
        if values.size != log_det.size:
            raise ValueError(f"initial must return shape ({log_det.size},), not {values.shape}")
        return values.reshape(log_det.shape) * np.exp(log_det)

    def velocity(self, t: float, x: ArrayLike) -> Floats:
        """The field w (a.x + b)_+ at time `t`. At a switch, the piece that starts there counts."""
        points, t = self._points(x), self._checked_time(t)
        held = np.flatnonzero(self.duration)
        if len(held) == 0:
            return np.zeros(np.shape(x))
        k = held[np.searchsorted(self.times[held], t, side="right") - 1]
        speed = np.maximum(points @ self.a[k] + self.b[k], 0.0)
        return (speed[..., None] * self.w[k]).reshape(np.shape(x))

    def then(self, other: "Control") -> "Control":
        """This control followed by `other`: the flow x -> other(self(x))."""
        return concatenate([self, other])

    def until(self, t: float | None) -> "Control":
        """The control cut off at time `t`. None is the end."""
        if t is None or self._checked_time(t) == self.total_time:
            return self
        count = int(np.searchsorted(self.times, t))
        duration = np.minimum(self.duration[:count], t - self.times[:count])
        return Control(self.w[:count], self.a[:count], self.b[:count], duration)

    def embedded(self, axes: ArrayLike, dim: int) -> "Control":
        """The control on R^dim that does the same to the coordinates `axes`, and keeps the rest."""
        axes = np.asarray(axes)
        if dim == self.dim and (axes == np.arange(dim)).all():
            return self
        w, a = np.zeros((2, len(self), dim))
        w[:, axes], a[:, axes] = self.w, self.a
        return Control(w, a, self.b, self.duration)

    def rescaled(self, horizon: float) -> "Control":
        """The same flow on the times 0 to `horizon`: durations and w change by inverse factors."""
        if not 0 < horizon < np.inf:
            raise ValueError(f"horizon must be a positive number, not {horizon}")
        if self.total_time == 0:
            return Control([[0.0] * self.dim], [[0.0] * self.dim], [0.0], horizon)
        factor = horizon / self.total_time
        return Control(self.w / factor, self.a, self.b, self.duration * factor)

    def weight_norm(self, q: float = np.inf) -> float:
        """The norm of theta = (w, a, b) in L^q(0, T), with the Euclidean length at each time."""
        if not q >= 1:
            raise ValueError(f"q must be at least 1, not {q}")
        sizes = np.linalg.norm(np.column_stack([self.w, self.a, self.b]), axis=1)
        sizes *= self.duration > 0
        largest = float(sizes.max(initial=0))
        if q == np.inf or largest == 0:
            return largest
        return largest * float(self.duration @ (sizes / largest) ** q) ** (1 / q)

    def kinetic_energy(self, x: ArrayLike) -> float:
        """The mean over the starting points `x` of the integral of |x'(t)|^2 from 0 to T.

        For draws from rho this is the action of Benamou and Brenier, which is at least
        W_2(rho, flow#rho)^2 / T. A piece adds |w|^2 z_+^2 (exp(2 s t) - 1) / (2 s).
        """
        twice = 2 * self._log_stretch
        with np.errstate(over="ignore"):
            costs = (self.w**2).sum(axis=1) * self.duration * _ratio(np.expm1(twice), twice)
        points = self._points(x).reshape(-1, self.dim)
        return float(energies(self.program, np.minimum(costs, 1e300), points).mean())

    @cached_property
    def reversed(self) -> "Control":
        """The control whose flow is the inverse of this one's."""
        return Control(-self.w[::-1], self.a[::-1], self.b[::-1], self.duration[::-1])

    def save(self, path: PathLike) -> None:
        """Write a model file, atomically. `switchflow.load` reads it."""
        write_model(path, {"kind": "control"}, self.to_arrays())

    def to_arrays(self) -> dict[str, Floats]:
        """The constructor's arguments by name."""
        return {"w": self.w, "a": self.a, "b": self.b, "duration": self.duration}

    @cached_property
    def program(self) -> Program:
        """The pieces, one by one, as the kernels take them."""
        return compile_program(self.a, self.b, self.increments, self._log_stretch)

    @cached_property
    def fused(self) -> Fused:
        """The same flow for the kernels, with each long run of parallel pieces as one table."""
        undo = self._increments(-1.0)
        return fuse(self.a, self.b, self.increments, undo, self._log_stretch, self._runs)

    @cached_property
    def _runs(self) -> Integers:
        return find_runs(self.a, self.b, self._log_stretch)

    def _increments(self, direction: float) -> Floats:
        s = direction * self._log_stretch
        return self.w * (direction * self.duration * _ratio(np.expm1(s), s))[:, None]

    @cached_property
    def _log_stretch(self) -> Floats:
        return np.einsum("kd,kd->k", self.a, self.w) * self.duration

    def _apply(self, x: ArrayLike, with_log_det: bool) -> tuple[Floats, Floats]:
        points = self._points(x)
        rows = points.reshape(-1, self.dim)
        if len(self._runs):
            moved, log_det = flow_fused(self.fused, rows, with_log_det)
        else:
            moved, log_det = flow(self.program, rows, with_log_det)
        if with_log_det:
            log_det = log_det.reshape(points.shape[:-1])
        return moved.reshape(np.shape(x)), log_det

    def _points(self, x: ArrayLike) -> Floats:
        points = finite(x, "points")
        if self.dim == 1 and points.ndim < 2:
            return points[..., None]
        if points.shape[-1:] != (self.dim,):
            raise ValueError(f"points must have shape (n, {self.dim}), not {points.shape}")
        return points

    def _checked_time(self, t: float) -> float:
        # The slack lets t = 1 mean the end where N durations of 1/N add up to a little less.
        if not 0 <= t <= self.total_time * (1 + 1e-9):
            raise ValueError(f"t must lie between 0 and the total time {self.total_time}, not {t}")
        return min(t, self.total_time)


def concatenate(controls: Iterable[Control]) -> Control:
    """The controls one after another, in one pass however many there are."""
    controls = list(controls)
    dims = sorted({control.dim for control in controls})
    if len(dims) != 1:
        raise ValueError(f"controls must share one dimension, but have {dims}")
    columns = zip(*(control.to_arrays().values() for control in controls), strict=True)
    return Control(*(np.concatenate(column) for column in columns))


def _ratio(value: Floats, s: Floats) -> Floats:
    """value / s, with the limit 1 that expm1(s) / s and log1p(s) / s have at s = 0."""
    return np.divide(value, s, out=np.ones_like(s), where=s != 0)
