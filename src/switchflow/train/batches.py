"""Training rows as the network takes them: split, encoded, shuffled and batched."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from switchflow.arrays import Floats, Mask
from switchflow.sampler.encodings.sides import Givens, Targets
from switchflow.sampler.inputs import table_matrix
from switchflow.train.rows import Rows
from switchflow.train.start import Start
from switchflow.train.trainer import Batch


def held_out_share(rows: int) -> float:
    """A tenth of a small table. A large one needs no more than some thousand rows to judge by."""
    return min(0.1, max(600 / rows, 0.025), 10_000 / rows)


@dataclass(frozen=True)
class Matrices:
    """Raw targets, encoded contexts and weights. Targets are encoded late, with fresh jitter."""

    x: Floats
    contexts: Floats
    weights: Floats

    @classmethod
    def of(cls, rows: Rows, targets: Targets, givens: Givens) -> "Matrices":
        y = table_matrix(rows.y, givens.columns) if rows.y else np.empty((len(rows), 0))
        return cls(table_matrix(rows.x, targets.columns), givens.encode(y), rows.weights)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray | slice) -> "Matrices":
        return Matrices(self.x[rows], self.contexts[rows], self.weights[rows])

    def encoded(self, targets: Targets, rng: np.random.Generator) -> Floats:
        """The targets on the flow's side, each repeated value at a random place in its cell."""
        return self._encode(targets, rng)[0]

    def log_jacobian(self, targets: Targets, rng: np.random.Generator) -> float:
        """The mean log Jacobian of the targets' encodings."""
        return float(np.average(self._encode(targets, rng)[1], weights=self.weights))

    def _encode(self, targets: Targets, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return targets.encode(self.x, rng.uniform(1e-9, 1, (len(self), len(targets.cells))))

    def batch(self, targets: Targets, start: Start, rng: np.random.Generator) -> Batch:
        residuals = start.residuals(self.encoded(targets, rng), self.contexts)
        arrays = residuals, self.contexts, self.weights
        return Batch(*(torch.from_numpy(array.astype(np.float32)) for array in arrays))


def held_out(rows: Matrices, targets: Targets, rng: np.random.Generator) -> Mask:
    """Which rows judge the fit. Copies of a row stay on one side, or they would reward spikes."""
    weights = rng.standard_normal(rows.x.shape[1])
    # Not a matrix product, whose rounding may differ between equal rows.
    keys = (rows.encoded(targets, rng) * weights).sum(axis=1)
    distinct, group = np.unique(keys, return_inverse=True)
    share = held_out_share(len(rows))
    return rng.permutation(len(distinct))[group] < max(1, round(share * len(distinct)))


def shuffled_batches(
    rows: Matrices, targets: Targets, start: Start, size: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Batches of `size` rows without end, each pass over the rows in a new order."""
    # A small table is gone through several times in one go.
    passes, chunk = 1 + 16 * size // len(rows), 64 * size
    while True:
        order = np.concatenate([rng.permutation(len(rows)) for _ in range(passes)])
        order = order[: len(order) - len(order) % size]
        for first in range(0, len(order), chunk):
            tensors = rows[order[first : first + chunk]].batch(targets, start, rng)
            yield from map(Batch._make, zip(*(t.split(size) for t in tensors), strict=True))
