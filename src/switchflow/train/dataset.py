"""Training rows as the network takes them: encoded, shuffled and batched."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.data.rows import Rows
from switchflow.kernels.network import Batch
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.sampler.inputs import table_matrix
from switchflow.train.hiding import hide_cells
from switchflow.train.initialisation import Initialisation

_DEQUANTISATION_SAMPLES = 4
# A bin is wide from this share of the residuals' spread on.
_WIDE_BIN = 0.1
_EXPANDED_CELLS, _FEATURES = 2**22, 500


@dataclass(frozen=True)
class Dataset:
    """Rows under their columns' encodings.

    Attributes:
        x: The raw targets. They are encoded late, with fresh dequantisation noise.
        y: The context after `ContextColumns.transform`, with each category still as its code.
        limits: The raw context columns that limit a target.
    """

    x: Floats
    y: Floats
    weights: Floats
    places: Integers
    targets: TargetColumns
    givens: ContextColumns
    limits: Floats

    @classmethod
    def of(cls, rows: Rows, targets: TargetColumns, givens: ContextColumns) -> "Dataset":
        x, y = (table_matrix(rows.columns, side.columns) for side in (targets, givens))
        limits = y[:, [givens.names.index(name) for name in targets.limiting]]
        return cls(
            x.copy(), givens.transform(y), rows.weights, rows.places, targets, givens, limits
        )

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray) -> "Dataset":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        x, y, limits = (array.take(rows, axis=0) for array in (self.x, self.y, self.limits))
        return Dataset(
            x, y, self.weights[rows], self.places[rows], self.targets, self.givens, limits
        )

    @property
    def contexts(self) -> Floats:
        """The flow's inputs. With categories they are large, and made anew at each call."""
        return self.givens.expand(self.y)

    def parts(self) -> list[Integers]:
        """The rows' numbers, so few at a time that their contexts and features stay small."""
        size = 1 + _EXPANDED_CELLS // (_FEATURES + self.givens.width)
        return np.split(np.arange(len(self)), range(size, len(self), size))

    def partly_hidden(self, rng: np.random.Generator) -> "Dataset":
        """The rows with some context cells hidden, if the encodings ask for that."""
        return replace(self, y=hide_cells(self.y, self.givens, rng)) if self.givens.hidden else self

    def encoded(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The targets on the flow's side, dequantised, and each row's log Jacobian."""
        return self._encode(rng.uniform(1e-9, 1, (len(self), len(self.targets.bins))), 1, rng)

    def _encode(
        self, noise: Floats, samples: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Each row `samples` times, at those places in its bins, and at one of its images."""
        targets, x, contexts = self.targets, self.x.repeat(samples, axis=0), None
        if targets.reads_context:
            contexts = np.hstack([self.contexts, self.limits]).repeat(samples, axis=0)
        if targets.has_inferred_limit:
            # A limit was inferred from a sample of the table, and another row may break it.
            x = targets.support(x, contexts).x
        u, log_jacobian = targets.encode(x, noise, contexts)
        return u, log_jacobian + targets.folds.unfold(u, rng)

    def samples_needed(self, spread: Floats) -> int:
        """The samples of dequantisation noise that training takes for each row.

        With one, the flow must learn a density that is flat in each bin and jumps between them.
        With several, only the bin's mass counts. That matters where bins are wide beside the
        residuals' `spread`, and costs time.
        """
        widths = np.array([column.bin_width() for column in self.targets.columns])
        return _DEQUANTISATION_SAMPLES if (widths > _WIDE_BIN * spread).any() else 1

    def batch(self, start: Initialisation, samples: int, rng: np.random.Generator) -> Batch:
        """All the rows as one batch."""
        shape, contexts = (len(self), samples), self.contexts
        # Each row's samples cover its bin evenly, in a new order for each column.
        strata = rng.random((*shape, len(self.targets.bins))).argsort(axis=1)
        noise = (strata + rng.uniform(1e-9, 1 - 1e-9, strata.shape)) / samples
        flat = noise.reshape(len(self) * samples, len(self.targets.bins))
        u, log_factors = self._encode(flat, samples, rng)
        residuals, log_det = start.residuals(u.reshape(*shape, u.shape[1]), contexts)
        log_factors = log_factors.reshape(shape) + log_det
        arrays = residuals, contexts, self.weights, log_factors - log_factors.mean(1, keepdims=True)
        return Batch._make(
            [*(array.astype(np.float32, order="C") for array in arrays), self.places]
        )

    def shuffled(self, seed: int) -> "Lots":
        """The rows again and again, each pass in a new order."""

        @lru_cache(1)
        def order(cycle: int, passes: int) -> Integers:
            rows = np.tile(np.arange(len(self)), (passes, 1))
            return np.random.default_rng([seed, cycle]).permuted(rows, axis=1).ravel()

        def lot(index: int, size: int) -> Dataset:
            passes = 1 + 4 * size // len(self)
            cycle, place = divmod(index, passes * len(self) // size)
            return self[order(cycle, passes)[place * size : (place + 1) * size]]

        return lot


Lots = Callable[[int, int], Dataset]
"""Takes (index, size) to that lot of shuffled rows. It keeps no place, so that a fit can resume."""
