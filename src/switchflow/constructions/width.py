"""From a wide one-layer ReLU field to a control of width one: the converse of Remark 1.5."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, finite, whole_number
from switchflow.flow.control import Control

Layer = tuple[ArrayLike, ArrayLike, ArrayLike]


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
