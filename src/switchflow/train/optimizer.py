"""SOAP with weight decay, a soft threshold and a running average, over one flat vector of weights.

SOAP (Vyas et al. 2024, arXiv 2409.11321) is Adam in the eigenbases of a matrix's running g g' and
g' g. The published implementations take several small operations for each matrix and step, which
cost more than our gradient does; here a step is one kernel.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from switchflow.kernels import update
from switchflow.kernels.gradient import TILE
from switchflow.kernels.matrices import aligned_zeros, whole_lines

MAX_ROTATED_SIDE = 160
# New bases cost as much as some twenty steps, and change less and less.
_REFRESHES = (0, 8, 24, 50)
_REFRESH_EVERY = 100


@dataclass(frozen=True)
class Group:
    """One array of weights at its `initial` values, and how it is stepped.

    Attributes:
        shrink: Its share of the soft threshold.
        rotated: Whether it is a matrix, or a stack of them, to precondition.
        prunable: Whether `Optimizer.prune` acts on it. It then has one row for each piece.
    """

    initial: np.ndarray
    rate: float
    decay: float = 0.0
    shrink: float = 1.0
    rotated: bool = False
    prunable: bool = False


class Parameters:
    """Named groups of weights as one float32 vector, `values`, and its `gradient`."""

    def __init__(self, groups: Mapping[str, Group]) -> None:
        self.groups = groups
        ends = np.cumsum([0, *(whole_lines(group.initial.size) for group in groups.values())])
        self.starts = dict(zip(groups, ends.tolist(), strict=False))
        self.values, self.gradient = aligned_zeros(2, ends[-1] + -ends[-1] % TILE)
        for name, values in self.views(self.values).items():
            values[...] = groups[name].initial

    def views(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """Each group's part of a vector that is laid out as `values` is."""
        return {
            name: vector[self.starts[name] :][: group.initial.size].reshape(group.initial.shape)
            for name, group in self.groups.items()
        }

    @contextmanager
    def replaced_by(self, values: np.ndarray) -> Iterator[None]:
        """Hold other values for a while."""
        own, self.values[:] = self.values.copy(), values
        try:
            yield
        finally:
            self.values[:] = own


class Optimizer:
    """Steps the parameters from where they are, and keeps their running `average`."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self.steps = parameters, np.zeros((), np.int64)
        self.average, mean, square, *settings = aligned_zeros(6, len(parameters.values))
        matrices, used, largest = [], 0, TILE
        for name, group in parameters.groups.items():
            start, size, shape = parameters.starts[name], group.initial.size, group.initial.shape
            for vector, value in zip(
                settings, (group.rate, group.decay, group.shrink), strict=True
            ):
                vector[start : start + size] = value
            if not (group.rotated and size):
                continue
            largest = max(largest, whole_lines(shape[-2]) * whole_lines(shape[-1]))
            for first in range(start, start + size, shape[-2] * shape[-1]):
                matrices.append([first, *shape[-2:]])
                for side in shape[-2:]:
                    matrices[-1].append(used if 1 < side <= MAX_ROTATED_SIDE else -1)
                    used += side * whole_lines(side) * (matrices[-1][-1] >= 0)
        table = np.array(matrices, dtype=np.int64).reshape(-1, 5)
        vectors = parameters.values, parameters.gradient, self.average, mean, square, *settings
        room = aligned_zeros(3, used), aligned_zeros(4, largest)
        self._state = update.State._make([*vectors, table, *room])
        self._full_rates = self._state.rates.copy()
        for basis, _ in self._sides():
            basis[1:] = np.eye(basis.shape[1])
        self.restart()

    def restart(self) -> None:
        """Begin the average anew, and unfreeze what was pruned. The moments carry over."""
        self.average[:], self._state.rates[:] = self.parameters.values, self._full_rates

    def step(self, rate: float, shrink: float = 0.0, averaging: float = 1.0) -> None:
        """Use the gradient and clear it.

        Args:
            rate: The share of each group's step size.
            shrink: The soft threshold, in steps.
            averaging: The share of the new weights in the average.
        """
        if update.step(self._state, count := int(self.steps), rate, shrink, averaging):
            self.steps += 1
            if count % _REFRESH_EVERY == 0 or count in _REFRESHES:
                self._refresh()

    def _refresh(self) -> None:
        """Take new eigenbases, and carry Adam's moments over into them."""
        for (gram, axes, transposed), (mean, square) in self._sides():
            scaled = gram.astype(np.float64) / (gram.trace() + 1e-30)
            new = np.linalg.eigh(scaled + 1e-9 * np.eye(len(gram))).eigenvectors.astype(np.float32)
            new[abs(new) < 1e-6] = 0
            change = new.T @ axes
            axes[:], transposed[:] = new, new.T
            mean[:], square[:] = change @ mean, (change * change + 1e-12) @ square

    def _sides(self) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Each rotated side's three matrices, and Adam's moments with that side first."""
        state = self._state
        for start, rows, columns, *places in state.matrices.tolist():
            moments = [
                v[start:][: rows * columns].reshape(rows, -1) for v in (state.mean, state.square)
            ]
            for place, size in zip(places, (rows, columns), strict=True):
                if place >= 0:
                    basis = state.bases[:, place : place + size * whole_lines(size)].reshape(
                        3, size, -1
                    )
                    yield basis[..., :size], moments
                moments = [moment.T for moment in moments]

    def prune(self, share: float) -> None:
        """Freeze at zero the `share` of the prunable weights that the loss would miss least.

        That is judged by a weight's square times its gradient's (LeCun et al. 1990). Pieces are
        evaluated in pairs, so a zero saves time only if the other piece of the pair has it too.
        """
        state, views = self._state, self.parameters.views
        names = [name for name, group in self.parameters.groups.items() if group.prunable]
        if not names:
            return
        harms = np.stack([views(state.average**2 * state.square)[name] for name in names])
        harms = (harms[:, ::2] + harms[:, 1::2]).repeat(2, axis=1)
        for name, kept in zip(names, harms > np.quantile(harms, share), strict=True):
            for vector in (state.weights, state.average, state.rates):
                views(vector)[name] *= kept

    @property
    def thresholded_rates(self) -> np.ndarray:
        """Each weight's step size where it may be thresholded, and zero where it may not."""
        return self._full_rates * (self._state.shrinks > 0)

    def state(self) -> dict[str, np.ndarray]:
        """Every array that stepping changes, by name. Copy into them to restore a state."""
        names = "weights", "average", "mean", "square", "rates", "bases"
        return {name: getattr(self._state, name) for name in names} | {"steps": self.steps}
