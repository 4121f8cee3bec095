"""One network that reads any subset of a row's cells, and gives each other column a conditional.

It corrects a Gaussian copula. The copula's regression on the shown cells is an input, and sets the
place and the scale of each number's mixture.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from switchflow.kernels.joint.gaussian import Gaussian
from switchflow.kernels.joint.mixtures import STEPS, Mixtures
from switchflow.kernels.joint.network import KNOTS, Activations, Layout, Network, Weights, read_out
from switchflow.kernels.matrices import aligned_zeros, whole_lines
from switchflow.sampler.joint.conditionals import Profiles, Shares
from switchflow.sampler.joint.schema import Schema, smooth_line

Array = np.ndarray

# So many rows stay in the cache from layer to layer.
_TILE = 48


class Copula(NamedTuple):
    """A Gaussian law of the numbers' normal scores, then of some labels' standardised indicators.

    A row of `indicators` is a column, the code of one of its labels, and that label's share. The
    last variable is always 1. It carries the means, which gaps can take away from zero.
    """

    covariance: Array
    indicators: Array


def layout_of(schema: Schema, hats: int, components: int) -> Layout:
    """Where each column's weights lie."""
    counts = np.array(schema.labels)
    slots, outputs = np.where(counts, counts, hats) + 1, np.where(counts, counts, 3 * components)
    numbers = np.where(counts, -1, np.cumsum(counts == 0) - 1)
    smooth = np.array([*map(smooth_line, schema.numbers.values())]).reshape(-1, 2 * STEPS + 1)
    return Layout(np.r_[0, slots.cumsum()], np.r_[0, outputs.cumsum()], numbers, smooth)


class MaskedNetwork:
    """The `weights` that correct the `copula`."""

    def __init__(self, layout: Layout, weights: Weights, copula: Copula) -> None:
        self.layout, self.weights, self.copula = layout, weights, copula
        self.compiled = Network(layout, weights, Gaussian.of(copula.covariance), copula.indicators)

    @classmethod
    def from_arrays(cls, layout: Layout, arrays: Mapping[str, Array]) -> "MaskedNetwork":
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
        own = {name: aligned_zeros(*array.shape) for name, array in arrays.items()}
        for name, array in arrays.items():
            own[name][...] = array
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

    def room(self, rows: int, layers: int) -> Activations:
        """For that many rows on their way through the network."""
        (inputs, width), dim = self.weights.first.shape, len(self.copula.covariance)
        streams, units = aligned_zeros(2, layers, rows, width)
        return Activations(aligned_zeros(rows, dim), aligned_zeros(rows, inputs), streams, units)

    def conditionals(self, cells: Array, columns: Sequence[int]) -> list[Profiles | Shares]:
        """The law of each of those columns, given each row of `cells`."""
        layout, weights, places = self.layout, self.weights, self.layout.numbers[list(columns)]
        own = np.concatenate([np.arange(*layout.outputs[j : j + 2]) for j in columns])
        heads = aligned_zeros(weights.heads.shape[1], whole_lines(len(own)))
        outputs = aligned_zeros(len(cells), heads.shape[1])
        heads[:, : len(own)], outputs[:, : len(own)] = weights.heads[own].T, weights.bias[own]
        regressions = np.empty((2 * len(places), len(cells)), np.float32)
        inputs = np.r_[places, places + len(self.compiled.gaussian.covariance)]
        cells, room = np.ascontiguousarray(cells), self.room(_TILE, 1)
        read_out(self.compiled, cells, room, heads, inputs, outputs, regressions)
        means, sds = np.split(regressions, 2)
        parts = np.split(outputs, np.diff(layout.outputs)[list(columns)].cumsum(), axis=1)
        return [
            Shares.of(part)
            if place < 0
            else Profiles(Mixtures(part.copy(), mean, sd, layout.smooth[place]))
            for part, place, mean, sd in zip(parts, places, means, sds, strict=False)
        ]
