"""The joint model's network as parameters that an optimiser can step, and its gradient."""

from dataclasses import dataclass

import numpy as np

from switchflow.kernels import joint as kernels
from switchflow.kernels import splines
from switchflow.kernels.matrices import aligned_zeros, product, whole_lines
from switchflow.sampler.joint.network import (
    KNOTS,
    Activations,
    Copula,
    MaskedNetwork,
    Weights,
    layout_of,
)
from switchflow.sampler.joint.schema import Schema
from switchflow.train.joint.masks import Batch
from switchflow.train.optimizer import Group, Parameters

_DECAY = 0.1


@dataclass(frozen=True)
class JointSizes:
    """The sizes of one fit.

    Attributes:
        hats: The hat functions that a number's score is read by.
        components: The logistic laws in a number's mixture.
        shrink: The soft threshold, in steps.
    """

    width: int
    depth: int
    hats: int
    components: int
    batch: int
    steps: int
    shrink: float

    @classmethod
    def for_table(cls, rows: float, columns: int, effort: float) -> "JointSizes":
        """The default for that many effective rows. `effort` scales the number of steps."""
        size, breadth = rows / 10_000, max(columns / 12, 1)
        return cls(
            width=16 * round(np.clip(5.5 * size**0.2 * breadth**0.2, 2, 10)),
            depth=3,
            hats=round(np.clip(30 * size**0.25, 8, 64)),
            components=8,
            batch=128 if rows < 500 else 256 if rows < 5_000 else 512,
            steps=max(round(effort * 2_000 * max(size, 0.02) ** 0.5 * breadth**0.4), 1),
            shrink=min(100 / rows, 0.1),
        )


class Trainable:
    """A `network` that starts as the copula, over `parameters`."""

    def __init__(
        self, schema: Schema, copula: Copula, sizes: JointSizes, rng: np.random.Generator
    ) -> None:
        layout, width = layout_of(schema, sizes.hats, sizes.components), sizes.width
        self.parameters = Parameters(_groups(layout, len(copula.covariance), sizes, rng))
        weights, self._gradient = (
            Weights(**self.parameters.views(vector))
            for vector in (self.parameters.values, self.parameters.gradient)
        )
        self.network = MaskedNetwork(layout, weights, copula)
        self._room = Activations(sizes.batch, weights)
        self._cotangents = aligned_zeros(2, sizes.batch, width)
        self._heads = kernels.Heads(
            transposed=aligned_zeros(width, whole_lines(layout.outputs[-1]) + 16),
            weights=weights.heads,
            bias=weights.bias,
            weights_grad=self._gradient.heads,
            bias_grad=self._gradient.bias,
            rows=np.empty(sizes.batch, np.int64),
            features=aligned_zeros(sizes.batch, width),
            outputs=aligned_zeros(sizes.batch, whole_lines(np.diff(layout.outputs).max())),
            terms=aligned_zeros(sizes.components),
        )

    def loss(self, batch: Batch, features_grad: np.ndarray | None = None) -> float:
        """The mean NLL of an asked cell."""
        room, heads, layout = self._room, self._heads, self.network.layout
        features = self.network.forward(batch.cells, room)
        heads.transposed[:, : len(heads.weights)] = heads.weights.T
        wanted = features[:0] if features_grad is None else features_grad
        return kernels.score(layout, heads, features, room.means, room.sds, batch.asked, wanted)

    def add_gradient(self, batch: Batch) -> None:
        """Add that of `loss`. The batch has the full number of rows."""
        weights, grad, room = self.network.weights, self._gradient, self._room
        (stream, units), width = self._cotangents, weights.first.shape[1]
        stream[:] = units[:] = 0
        self.loss(batch, units)
        for i in reversed(range(len(room.streams))):
            own = np.s_[:, i * width :]
            splines.backward(room.streams[i], KNOTS, weights.gains[own], units, grad.gains[own])
            stream += units
            if i:
                product(room.units[i - 1].T, stream, grad.hidden[i - 1], True)
                product(stream, weights.hidden[i - 1].T.copy(), units, False)
        product(room.inputs.T, stream, grad.first, True)
        kernels.embed(self.network.layout, batch.cells, grad.embeddings, stream, True)


def _groups(
    layout: kernels.Layout, dim: int, sizes: JointSizes, rng: np.random.Generator
) -> dict[str, Group]:
    width, numbers = sizes.width, np.flatnonzero(layout.numbers >= 0)
    first = rng.normal(0, (dim + 1) ** -0.5, (2 * whole_lines(dim), width))
    embeddings = rng.normal(0, 0.5 * len(layout.numbers) ** -0.5, (layout.slots[-1], width))
    hidden = rng.normal(0, 0.5 * width**-0.5, (sizes.depth, width, width))
    bias = np.zeros(layout.outputs[-1])
    centres = np.linspace(-2.1, 2.1, sizes.components)
    for j in numbers:
        # Each mixture starts near a standard normal law, and no score has a bump of its own.
        own = bias[slice(*layout.outputs[j : j + 2])].reshape(3, -1)
        own[:] = -(centres**2) / 1.7, centres, np.full_like(centres, 1.4)
        embeddings[layout.slots[j] : layout.slots[j + 1] - 1] = 0
    # Units start as the SiLU.
    z = np.r_[KNOTS, 2 * KNOTS[-1]].astype(np.float64)
    gains = np.diff(np.diff(z / (1 + np.exp(-z))) / np.diff(z), prepend=0)
    return {
        "first": Group(first, 0.005, _DECAY, rotated=True),
        "embeddings": Group(embeddings, 0.008, _DECAY, rotated=True),
        "hidden": Group(hidden, 0.003, _DECAY, rotated=True),
        "gains": Group(np.tile(gains[:, None], (sizes.depth + 1) * width), 0.002, shrink=0.0),
        "heads": Group(np.zeros((len(bias), width)), 0.002, _DECAY, rotated=True),
        "bias": Group(bias, 0.01, shrink=0.0),
    }
