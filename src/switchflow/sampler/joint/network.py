"""One network that reads any subset of a row's cells, and gives each other column a conditional.

It corrects a Gaussian copula. The copula's regression on the shown cells is an input, and sets the
place and the scale of each number's mixture.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from switchflow.kernels import joint as kernels
from switchflow.kernels import splines
from switchflow.kernels.gaussian import Gaussian, regress
from switchflow.kernels.matrices import aligned_zeros, product, whole_lines
from switchflow.sampler.joint.conditionals import Profiles, Shares
from switchflow.sampler.joint.schema import Schema, smooth_line

Array = np.ndarray

KNOTS = np.array([-16, -2, -1, 0, 1, 2], dtype=np.float32)
"""Where a unit may bend."""
_TILE = 256


class Weights(NamedTuple):
    """The parameters, or their gradient. Each hidden layer is added to the stream that it reads."""

    first: Array
    embeddings: Array
    hidden: Array
    gains: Array
    heads: Array
    bias: Array


class Copula(NamedTuple):
    """A Gaussian law of the numbers' normal scores, then of some labels' standardised indicators.

    A row of `indicators` is a column, the code of one of its labels, and that label's share. The
    last variable is always 1. It carries the means, which gaps can take away from zero.
    """

    covariance: Array
    indicators: Array

    def variables(self, cells: Array, numbers: Sequence[int]) -> Array:
        """Their values in rows of cells, which are not finite where those are not."""
        columns, codes, shares = self.indicators.T
        own = cells.take([*numbers, *columns.astype(np.int64)], axis=1)
        labels = own[:, len(numbers) :]
        standard = ((labels == codes) - shares) / np.sqrt(shares * (1 - shares))
        np.copyto(labels, standard, where=np.isfinite(labels))
        return np.column_stack([own, np.ones(len(own), np.float32)])


def layout_of(schema: Schema, hats: int, components: int) -> kernels.Layout:
    """Where each column's weights lie."""
    counts = np.array(schema.labels)
    slots, outputs = np.where(counts, counts, hats) + 1, np.where(counts, counts, 3 * components)
    numbers = np.where(counts, -1, np.cumsum(counts == 0) - 1)
    smooth = np.array([*map(smooth_line, schema.numbers.values())]).reshape(
        -1, 2 * kernels.STEPS + 1
    )
    return kernels.Layout(np.r_[0, slots.cumsum()], np.r_[0, outputs.cumsum()], numbers, smooth)


class Activations:
    """Room for some rows on their way through the network."""

    def __init__(self, rows: int, weights: Weights) -> None:
        (inputs, width), depth = weights.first.shape, len(weights.hidden)
        self.inputs, half = aligned_zeros(rows, inputs), inputs // 2
        self.means, self.sds = self.inputs[:, :half], self.inputs[:, half:]
        self.streams, self.units = aligned_zeros(2, depth + 1, rows, width)


class MaskedNetwork:
    """The `weights` that correct the `copula`."""

    def __init__(self, layout: kernels.Layout, weights: Weights, copula: Copula) -> None:
        self.layout, self.weights, self.copula = layout, weights, copula
        self._numbers = np.flatnonzero(layout.numbers >= 0).tolist()
        self._gaussian = Gaussian.of(copula.covariance)

    @classmethod
    def from_arrays(cls, layout: kernels.Layout, arrays: Mapping[str, Array]) -> "MaskedNetwork":
        """The inverse of `to_arrays`. Kernels check no index, so every shape is checked here."""
        (depth, width, _), indicators = arrays["hidden"].shape, len(arrays["indicators"])
        dim = int((layout.numbers >= 0).sum()) + indicators + 1
        shapes = {
            "first": (2 * whole_lines(dim), width),
            "embeddings": (layout.slots[-1], width),
            "hidden": (depth, width, width),
            "gains": (len(KNOTS), (depth + 1) * width),
            "heads": (layout.outputs[-1], width),
            "bias": (layout.outputs[-1],),
            "covariance": (dim, dim),
            "indicators": (indicators, 3),
        }
        own = {name: np.array(array, np.float32, order="C") for name, array in arrays.items()}
        if {name: array.shape for name, array in own.items()} != shapes or width % 16 or not width:
            raise ValueError("its weights do not match its columns")
        if not all(np.isfinite(array).all() for array in own.values()):
            raise ValueError("its weights are not all finite")
        copula = Copula._make(map(own.pop, Copula._fields))
        columns, _, shares = copula.indicators.T
        of_labels = np.isin(columns, np.flatnonzero(layout.numbers < 0))
        if not (of_labels & (shares > 0) & (shares < 1)).all():
            raise ValueError("its copula does not match its labels")
        np.linalg.cholesky(copula.covariance)
        return cls(layout, Weights(**own), copula)

    def to_arrays(self) -> dict[str, Array]:
        return self.weights._asdict() | self.copula._asdict()

    def forward(self, cells: Array, room: Activations) -> Array:
        """The features of as many rows of float32 `cells` as the room holds, or fewer."""
        weights, count, width = self.weights, len(cells), self.weights.first.shape[1]
        streams, units = room.streams[:, :count], room.units[:, :count]
        scores = self.copula.variables(cells, self._numbers)
        regress(self._gaussian, scores, room.means, room.sds)
        product(room.inputs[:count], weights.first, streams[0], False)
        kernels.embed(self.layout, cells, weights.embeddings, streams[0], False)
        for i, stream in enumerate(streams):
            if i:
                stream[:] = streams[i - 1]
                product(units[i - 1], weights.hidden[i - 1], stream, True)
            splines.forward(stream, KNOTS, weights.gains[:, i * width :], units[i])
        return units[-1]

    def conditionals(self, cells: Array, columns: Sequence[int]) -> list[Profiles | Shares]:
        """The law of each of those columns, given each row of `cells`."""
        room, layout = Activations(min(len(cells), _TILE), self.weights), self.layout
        own = np.concatenate([np.arange(*layout.outputs[j : j + 2]) for j in columns])
        heads = np.zeros((self.weights.heads.shape[1], whole_lines(len(own))), np.float32)
        heads[:, : len(own)] = self.weights.heads[own].T
        outputs = np.empty((len(cells), heads.shape[1]), np.float32)
        places = layout.numbers[list(columns)]
        means, sds = np.empty((2, len(cells), len(places)))
        for first in range(0, len(cells), _TILE):
            tile = slice(first, first + _TILE)
            product(features := self.forward(cells[tile], room), heads, outputs[tile], False)
            if room.means.size:
                means[tile], sds[tile] = (
                    v[: len(features), places] for v in (room.means, room.sds)
                )
        ends = np.diff(layout.outputs)[list(columns)].cumsum()
        parts = np.split(outputs[:, : len(own)] + self.weights.bias[own].astype(float), ends, 1)
        return [
            Shares.of(part) if place < 0 else Profiles.of(part, mean, sd, layout.smooth[place])
            for part, place, mean, sd in zip(parts, places, means.T, sds.T, strict=False)
        ]
