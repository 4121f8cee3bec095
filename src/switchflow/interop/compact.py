"""A conditional control without its blocks of zeros, for libraries that multiply densely."""

from dataclasses import dataclass

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.flow.conditional import ConditionalControl


@dataclass(frozen=True)
class Block:
    """The `rows` of a matrix that are not zero, and their `values`."""

    rows: Integers
    values: Floats

    @classmethod
    def of(cls, matrix: Floats) -> "Block":
        rows = np.flatnonzero(matrix.any(axis=1))
        return cls(rows, matrix[rows])


@dataclass(frozen=True)
class Compact:
    """Piece k's bias is raised by `sign[k]` times column `column[k]` of features @ `coupling`."""

    layers: list[Block]
    coupling: Block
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
        coupling = Block.of(flow.coupling[:, first] * sign[first])
        return cls([Block.of(layer.weight) for layer in flow.layers], coupling, column, sign)

    @property
    def choice(self) -> Integers:
        """The same as one index, into those columns followed by their negatives."""
        return self.column + self.coupling.values.shape[1] * (self.sign < 0)
