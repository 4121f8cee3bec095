"""The grid of contexts: its nodes, the points at which it is checked, and its refinement."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter

from switchflow.arrays import Floats, Mask
from switchflow.maps.quadrature import tensor_grid

MOST_AXES = 3
MOST_NODES = 20_000
# About how many intervals each axis starts with, by the number of axes.
_FIRST_INTERVALS = (0, 10, 5, 3)


@dataclass(frozen=True, eq=False)
class Grid:
    """A tensor grid of contexts in the user's units. Its checks are its nodes and all midpoints."""

    axes: list[Floats]

    @classmethod
    def starting(cls, box: Floats) -> "Grid":
        """Round numbers and the ends, since a density's own breaks tend to lie there."""
        return cls([round_numbers(side, _FIRST_INTERVALS[len(box)]) for side in box])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @cached_property
    def unit_axes(self) -> list[Floats]:
        return [(axis - axis[0]) / (axis[-1] - axis[0]) for axis in self.axes]

    @cached_property
    def places(self) -> Floats:
        """The nodes in the unit cube, (*shape, axes)."""
        return tensor_grid(self.unit_axes).reshape(*self.shape, len(self.axes))

    @property
    def check_shape(self) -> tuple[int, ...]:
        return tuple(2 * size - 1 for size in self.shape)

    @cached_property
    def checks(self) -> Floats:
        return tensor_grid([np.union1d(axis, (axis[1:] + axis[:-1]) / 2) for axis in self.axes])

    def at_nodes(self, values: np.ndarray) -> np.ndarray:
        """Of one value for each check, those of the nodes."""
        return values.reshape(self.check_shape)[(np.s_[::2],) * len(self.axes)].ravel()

    def cells_with(self, marked: Mask) -> Mask:
        """Which cells have a marked check, inside or on their boundary."""
        return np.asarray(self._with_neighbours(marked)[(np.s_[1::2],) * len(self.axes)])

    def centres(self, cells: Mask) -> Mask:
        """Which checks are the centres of these cells."""
        marks = np.zeros(self.check_shape, dtype=bool)
        marks[(np.s_[1::2],) * len(self.axes)] = cells
        return marks.ravel()

    def checks_in(self, cells: Mask) -> Mask:
        """Which checks lie in these cells or on their boundaries."""
        return self._with_neighbours(self.centres(cells)).ravel()

    def centre_of(self, contexts: Floats) -> np.ndarray:
        """The index among the checks of the centre of each context's cell."""
        cells = [np.searchsorted(a[1:-1], y) for a, y in zip(self.axes, contexts.T, strict=True)]
        flat = (
            np.ravel_multi_index([2 * cell + 1 for cell in cells], self.check_shape) if cells else 0
        )
        return np.broadcast_to(flat, len(contexts))

    def share(self, cells: np.ndarray) -> float:
        """The mean over the box of one value for each cell: for a mask, its share of the box."""
        return float(tensor_grid(list(map(np.diff, self.unit_axes))).prod(axis=1) @ cells.ravel())

    def refined(self, urgency: Floats, most_nodes: int, narrowest: float) -> "Grid | None":
        """Halve an interval through each check of positive urgency, the most urgent first.

        None if no interval can be halved.
        """
        widths = list(map(np.diff, self.unit_axes))
        chosen: list[set[int]] = [set() for _ in self.axes]
        index = np.argwhere(urgency.reshape(self.check_shape) > 0)
        # A miss at the middle of an edge says which axis is to blame; one in a cell does not.
        for check in index[np.lexsort([-urgency[urgency > 0], (index % 2).sum(axis=1)])]:
            through = [(widths[k][i // 2], k, i // 2) for k, i in enumerate(check) if i % 2]
            if not through or any(i in chosen[k] for _, k, i in through):
                continue
            width, k, i = max(through)
            sizes = np.add(self.shape, list(map(len, chosen))) + (np.arange(len(check)) == k)
            if width > narrowest and sizes.prod() <= most_nodes:
                chosen[k].add(i)
        if not any(chosen):
            return None
        middles = [(axis[1:] + axis[:-1]) / 2 for axis in self.axes]
        return Grid(
            [np.union1d(a, m[list(c)]) for a, m, c in zip(self.axes, middles, chosen, strict=True)]
        )

    def _with_neighbours(self, marked: Mask) -> Mask:
        marks = marked.reshape(self.check_shape)
        return maximum_filter(marks, 3) if self.axes else marks


def round_numbers(side: Floats, count: int) -> Floats:
    """The ends, and between them the multiples of 1, 2 or 5 times a power of ten: about `count`."""
    low, high = side
    power = int(np.floor(np.log10((high - low) / count)))
    step = max(m for m in (1, 2, 5) if m == 1 or m * 10.0**power <= (high - low) / count * 1.001)
    multiples = np.arange(np.floor(low / step / 10.0**power), np.ceil(high / step / 10.0**power))
    # Through text, to get the very float that a user's 0.3 is.
    inner = np.array([float(f"{int(multiple) * step}e{power}") for multiple in multiples])
    margin = 1e-3 * (high - low)
    return np.concatenate([[low], inner[(inner > low + margin) & (inner < high - margin)], [high]])
