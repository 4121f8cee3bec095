"""A conditional control without its blocks of zeros, for libraries that multiply densely."""

from dataclasses import dataclass

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.flow.conditional import ConditionalControl


@dataclass(frozen=True)
class Submatrix:
    """The `rows` of a matrix on the features that are not zero, and their `values`.

    The features come in parts: the context, then each layer's units. `reads` has the same rows as
    pairs of a part and the rows in it, or None for all of them, so that few need to be copied.
    """

    rows: Integers
    values: Floats
    reads: list[tuple[int, Integers | None]]

    @classmethod
    def of(cls, matrix: Floats, sizes: list[int]) -> "Submatrix":
        rows, used = np.flatnonzero(matrix.any(axis=1)), matrix.any(axis=1)
        parts = enumerate(np.split(used, np.cumsum(sizes)))
        reads = [(i, None if p.all() else np.flatnonzero(p)) for i, p in parts if p.any()]
        return cls(rows, matrix[rows], reads)


@dataclass(frozen=True)
class Compact:
    """Piece k's bias is raised by `sign[k]` times column `column[k]` of features @ `coupling`."""

    layers: list[Submatrix]
    coupling: Submatrix
    column: Integers
    sign: Floats

    @classmethod
    def of(cls, flow: ConditionalControl) -> "Compact":
        # Columns that are equal up to their sign have one key. A matrix product would not do,
        # since its rounding may differ between equal columns.
        mixture = np.random.default_rng(0).standard_normal((len(flow.coupling), 1))
        keys = (flow.coupling * mixture).sum(axis=0)
        _, first, column = np.unique(abs(keys), return_index=True, return_inverse=True)
        sign = np.where(keys < 0, -1.0, 1.0)
        sizes = [flow.context_dim, *(len(layer.bias) for layer in flow.layers)]
        coupling = Submatrix.of(flow.coupling[:, first] * sign[first], sizes)
        return cls(
            [Submatrix.of(layer.weight, sizes) for layer in flow.layers], coupling, column, sign
        )

    @property
    def choice(self) -> Integers:
        """The same as one index, into those columns followed by their negatives."""
        return self.column + self.coupling.values.shape[1] * (self.sign < 0)
