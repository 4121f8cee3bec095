"""Where a map is to be matched: a box or a finite union of boxes."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import qmc

from switchflow.arrays import Floats, Mask, finite

Seed = int | np.random.Generator
Function = Callable[[Floats], ArrayLike]

# A side must span this many float64 steps, or finite differences along it are noise.
_LEAST_STEPS = 1e6


class Domain:
    """A closed box, or a finite union of boxes, which may overlap.

    Args:
        boxes: A (low, high) per axis, or a list of such boxes. A lone (low, high) is an interval.

    Attributes:
        boxes: The same set as boxes whose insides are disjoint, (k, d, 2).
        low, high, widths: The bounding box, each (d,).
    """

    def __init__(self, boxes: "ArrayLike | Domain") -> None:
        self.boxes: Floats = boxes.boxes if isinstance(boxes, Domain) else _disjoint(_parsed(boxes))
        self.dim: int = self.boxes.shape[1]
        self.low: Floats = self.boxes[..., 0].min(axis=0)
        self.high: Floats = self.boxes[..., 1].max(axis=0)
        self.widths: Floats = self.high - self.low
        self._sides = self.boxes[..., 1] - self.boxes[..., 0]
        self._shares = (self._sides / self.widths).prod(axis=1)

    def __repr__(self) -> str:
        return f"Domain({(self.boxes[0] if len(self.boxes) == 1 else self.boxes).tolist()})"

    @property
    def fill(self) -> float:
        """The share of the bounding box that the domain covers."""
        return float(self._shares.sum())

    @property
    def volume(self) -> float:
        return self.fill * float(self.widths.prod())

    @property
    def is_box(self) -> bool:
        return self.fill > 1 - 1e-12

    def contains(self, x: Floats, slack: float = 0.0) -> Mask:
        """Which of the (n, d) points lie inside, or within `slack` of the widths outside."""
        inside, margin = np.zeros(len(x), bool), slack * self.widths
        for box in self.boxes:
            inside |= ((x >= box[:, 0] - margin) & (x <= box[:, 1] + margin)).all(axis=1)
        return inside

    def nearest(self, x: Floats) -> Floats:
        """The closest point of the domain to each of `x`, with the widths as units."""
        best = np.clip(x, *self.boxes[0].T)
        for box in self.boxes[1:]:
            other = np.clip(x, *box.T)
            gaps = [(((point - x) / self.widths) ** 2).sum(axis=1) for point in (other, best)]
            best = np.where((gaps[0] < gaps[1])[:, None], other, best)
        return best

    def points(self, n: int, seed: Seed = 0) -> Floats:
        """`n` scrambled Sobol points, uniform on the domain. Powers of two are the most even."""
        unit = sobol(n, self.dim, seed)
        # The first coordinate picks the box, and what is left of it is uniform again.
        edges = np.concatenate([[0.0], np.cumsum(self._shares)]) / self.fill
        box = np.searchsorted(edges[1:-1], unit[:, 0], side="right")
        unit[:, 0] = (unit[:, 0] - edges[box]) / np.diff(edges)[box]
        return np.minimum(self.boxes[box, :, 0] + unit * self._sides[box], self.boxes[box, :, 1])

    def landmarks(self) -> Floats:
        """Centres, corners and centres of faces: the places that random points miss."""
        if self.dim <= 5:
            unit = np.indices((3,) * self.dim).reshape(self.dim, -1).T / 2
        else:
            faces = 0.5 * np.eye(self.dim)
            unit = np.vstack([0.5 + faces, 0.5 - faces, np.outer([0, 0.5, 1], np.ones(self.dim))])
        return np.vstack(
            [np.clip((1 - unit) * box[:, 0] + unit * box[:, 1], *box.T) for box in self.boxes]
        )


def sobol(n: int, dim: int, seed: Seed) -> Floats:
    """`n` scrambled Sobol points of the unit cube."""
    engine = qmc.Sobol(dim, bits=52, rng=np.random.default_rng(seed))
    return engine.random_base2(max(n - 1, 0).bit_length())[:n]


def show(point: Floats) -> str:
    """A point as errors print it."""
    return f"({', '.join(f'{value:.10g}' for value in point)})"


def _parsed(boxes: ArrayLike) -> Floats:
    wanted = "domain must be a (low, high) per axis, or a list of such boxes of one dimension"
    try:
        array = np.array(boxes, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{wanted}, not {boxes!r}") from None
    if array.ndim not in (1, 2, 3) or array.shape[-1] != 2 or array.size == 0:
        raise ValueError(f"{wanted}, but has shape {array.shape}")
    array = np.array(finite(array, "domain"), ndmin=3)
    least = _LEAST_STEPS * np.spacing(abs(array).max(axis=2))
    for box, axis in np.argwhere(array[..., 1] - array[..., 0] < least):
        low, high = array[box, axis]
        fault = "is too narrow for float64 so far from 0" if low < high else "needs low < high"
        raise ValueError(f"domain {fault}: axis {axis} runs from {low} to {high}")
    return array


def _disjoint(boxes: Floats) -> Floats:
    kept: list[Floats] = []
    for box in boxes:
        parts = [box]
        for other in kept:
            parts = [rest for part in parts for rest in _without(part, other)]
        kept += parts
    return np.array(kept)


def _without(box: Floats, hole: Floats) -> list[Floats]:
    """`box` less `hole`, as boxes: on each axis in turn, cut off what lies on either side."""
    common = np.column_stack([np.maximum(box, hole)[:, 0], np.minimum(box, hole)[:, 1]])
    if (common[:, 0] >= common[:, 1]).any():
        return [box]
    return [
        np.vstack([common[:axis], [side], box[axis + 1 :]])
        for axis in range(len(box))
        for side in ((box[axis, 0], common[axis, 0]), (common[axis, 1], box[axis, 1]))
        if side[0] < side[1]
    ]
