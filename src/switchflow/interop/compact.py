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
    """The layers, and the sources of its `sharing`: the `copied` features, then the mixed ones."""

    layers: list[Submatrix]
    coupling: Submatrix
    copied: Submatrix

    @classmethod
    def of(cls, flow: ConditionalControl) -> "Compact":
        *_, copied, mixed = flow.sharing
        sizes = [flow.context_dim, *(len(layer.bias) for layer in flow.layers)]
        is_copied = np.isin(np.arange(len(mixed)), copied)[:, None].astype(np.float64)
        layers = [Submatrix.of(layer.weight, sizes) for layer in flow.layers]
        return cls(layers, Submatrix.of(mixed, sizes), Submatrix.of(is_copied, sizes))
