"""Remark 1.5, both ways: pieces side by side as a wide control, and a wide field as pieces."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, Integers, finite, whole_number
from switchflow.flow.control import Control

Layer = tuple[ArrayLike, ArrayLike, ArrayLike]


@dataclass(frozen=True, eq=False)
class WideControl:
    """Piecewise-constant weights of x' = sum_j w_j (a_j.x + b_j)_+, on equal intervals of time.

    The neurons of an interval commute, so its flow is exactly that of running them in turn.

    Attributes:
        pieces: All neurons in the order of time, each with the length of its interval as duration.
        starts: Interval k holds `pieces[starts[k] : starts[k + 1]]`.
    """

    pieces: Control
    starts: Integers

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __repr__(self) -> str:
        return f"WideControl(intervals={len(self)}, width={self.width}, dim={self.pieces.dim})"

    def __call__(self, x: ArrayLike) -> Floats:
        """Where the flow takes the points `x`."""
        return self.pieces(x)

    @property
    def width(self) -> int:
        """The most neurons that act at once: the m of Remark 1.5."""
        return int(np.diff(self.starts).max(initial=0))

    @property
    def switches(self) -> int:
        """The number of times at which one interval gives way to the next."""
        return max(len(self) - 1, 0)

    @property
    def times(self) -> Floats:
        """The times at which intervals start and end."""
        return np.cumsum(np.append(0.0, self.pieces.duration[self.starts[:-1]]))

    def weights(self, k: int) -> tuple[Floats, Floats, Floats]:
        """The w, a and b of interval k, as (m, d), (m, d) and (m,). Idle neurons are zero."""
        k = range(len(self))[k]
        part = self.pieces[self.starts[k] : self.starts[k + 1]]
        idle = (0, self.width - len(part))
        return np.pad(part.w, (idle, (0, 0))), np.pad(part.a, (idle, (0, 0))), np.pad(part.b, idle)


def to_wide(control: Control, width: int | None = None) -> WideControl:
    """The same flow on the same horizon with fewer switches: pieces that commute run side by side.

    Two pieces commute if neither moves the other's a.x. That is recognised where neither moves a
    coordinate that the other reads, and among neighbours that shear along one hyperplane. Each
    piece goes to the first interval with room after all those that it does not commute with.

    Args:
        width: The most neurons at once. None allows any number.
    """
    room = len(control) if width is None else whole_number(width, "width", least=1)
    acts = control.w.any(axis=1) & (control.duration > 0)
    w, a, b = (control.w * control.duration[:, None])[acts], control.a[acts], control.b[acts]
    intervals = _schedule(w, a, room)
    order, starts = np.argsort(intervals, kind="stable"), np.cumsum([0, *np.bincount(intervals)])
    length = control.total_time / max(len(starts) - 1, 1)
    return WideControl(Control(w[order] / length, a[order], b[order], length), starts)


def _schedule(w: Floats, a: Floats, room: int) -> Integers:
    """The interval of each piece."""
    shears = abs((a * w).sum(axis=1)) <= 1e-15 * abs(a * w).sum(axis=1)
    parallel = (a[1:] == a[:-1]).all(axis=1) | (a[1:] == -a[:-1]).all(axis=1)
    firsts = np.flatnonzero(np.append(True, ~(parallel & shears[1:] & shears[:-1]))[: len(w)])
    # For each coordinate, the first interval after all pieces so far that read it, or move it.
    read, moved = np.zeros((2, w.shape[1]), np.int64)
    intervals, free = np.empty(len(w), np.int64), _Seats(room)
    for first, stop in pairwise([*firsts, len(w)]):
        reads, moves = a[first] != 0, w[first:stop].any(axis=0)
        earliest = int(max(moved[reads].max(initial=0), read[moves].max()))
        intervals[first:stop] = [free.take(earliest) for _ in range(first, stop)]
        after = intervals[stop - 1] + 1
        np.maximum(read, after * reads, out=read)
        np.maximum(moved, after * moves, out=moved)
    return intervals


class _Seats:
    """Intervals with room for so many pieces each. A full one points to a later one."""

    def __init__(self, room: int) -> None:
        self._room, self._taken, self._later = room, dict[int, int](), dict[int, int]()

    def take(self, k: int) -> int:
        """A place in the first interval from k on that has one."""
        while k in self._later:
            self._later[k] = k = self._later.get(self._later[k], self._later[k])
        self._taken[k] = self._taken.get(k, 0) + 1
        if self._taken[k] == self._room:
            self._later[k] = k + 1
        return k


def from_wide(field: Layer | Callable[[float], Layer], steps: int, time: float = 1.0) -> Control:
    """A control that follows x' = sum_j w_j (a_j.x + b_j)_+, by letting the neurons take turns.

    In each of `steps` equal intervals the m neurons act one after another and then in reverse
    (Strang splitting), in 2m - 1 pieces. The error in position falls like 1 / steps^2, and that of
    the log det like 1 / steps.

    Args:
        field: The weights (w, a, b), of shapes (m, d), (m, d) and (m,), or a function of time that
            returns them. It is read in the middle of each interval, so a field that switches should
            do so between intervals.
        steps: The number of intervals.
        time: When the flow ends, which is also the control's total time.
    """
    steps = whole_number(steps, "steps", least=1)
    if not 0 < time < np.inf:
        raise ValueError(f"time must be a positive number, not {time}")
    middles = (np.arange(steps) + 0.5) * time / steps
    sweeps = [_sweep(field(t)) for t in middles] if callable(field) else [_sweep(field)] * steps
    if len(dims := {w.shape[1] for w, *_ in sweeps}) > 1:
        raise ValueError(f"field must keep one dimension, but has {sorted(dims)}")
    w, a, b, shares = map(np.concatenate, zip(*sweeps, strict=True))
    return Control(w, a, b, shares * time / steps)


def _sweep(layer: Layer) -> tuple[Floats, Floats, Floats, Floats]:
    """One interval's pieces, and each one's share of it."""
    w, a, b = (finite(values, name) for values, name in zip(layer, "wab", strict=True))
    if w.ndim != 2 or w.size == 0 or a.shape != w.shape or b.shape != w.shape[:1]:
        raise ValueError(
            f"w, a and b must have shapes (m, d), (m, d) and (m,), not {w.shape}, {a.shape} and "
            f"{b.shape}"
        )
    width = len(b)
    order = np.concatenate([np.arange(width), np.arange(width - 1)[::-1]])
    # Each neuron has 1/m of the time, so it goes m times as fast.
    return width * w[order], a[order], b[order], np.where(order == width - 1, 1.0, 0.5) / width
