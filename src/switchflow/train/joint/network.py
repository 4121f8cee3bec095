"""The joint model's network as parameters that an optimiser can step, and its gradient."""

from dataclasses import dataclass

import numpy as np

from switchflow.arrays import Floats
from switchflow.kernels.joint import gradient
from switchflow.kernels.joint.gradient import Batch, Room
from switchflow.kernels.joint.mixtures import UNIT_RATE
from switchflow.kernels.joint.network import KNOTS, Layout, Weights
from switchflow.kernels.matrices import aligned_zeros, copy, whole_lines
from switchflow.kernels.threads import in_threads
from switchflow.sampler.joint.network import Copula, MaskedNetwork, layout_of
from switchflow.sampler.joint.schema import Schema
from switchflow.train.network import silu, spline_gains
from switchflow.train.optimizer import Group, Parameters

_DECAY = 0.1
# That of a component at the start.
_SD = 0.6
# A batch is cut into shards of this many rows, however many threads share them.
_SHARD = 128
# A shard reads its noise from one of this many places, which is far quicker than drawing it.
_NOISES = 2048


@dataclass(frozen=True)
class JointSizes:
    """The sizes of one fit.

    Attributes:
        hats: The hat functions that a number's score is read by.
        components: The normal laws in a number's mixture.
        shrink: The soft threshold, in steps.
        noise: The sd of what training adds to the first layer, so that rows are hard to tell apart.
        damping: See `number_loss`.
    """

    width: int
    depth: int
    hats: int
    components: int
    batch: int
    steps: int
    shrink: float = 0.0
    noise: float = 0.0
    damping: float = 0.0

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
            steps=max(round(effort * 2_000 * max(size, 0.1) ** 0.5 * breadth**0.4), 1),
            shrink=min(100 / rows, 0.1),
            noise=min((1_500 / rows) ** 2, 0.3),
            damping=0.5,
        )


class Trainable:
    """A `network` over `parameters`. It starts as the copula, and labels' shares of `cells`."""

    def __init__(
        self,
        schema: Schema,
        copula: Copula,
        cells: np.ndarray,
        sizes: JointSizes,
        rng: np.random.Generator,
    ) -> None:
        layout, width = layout_of(schema, sizes.hats, sizes.components), sizes.width
        self.parameters = Parameters(_groups(layout, len(copula.covariance), cells, sizes, rng))
        weights = Weights(**self.parameters.views(self.parameters.values))
        self.network = MaskedNetwork(layout, weights, copula)
        rows, widest = min(_SHARD, sizes.batch), whole_lines(np.diff(layout.outputs).max())
        self._gradients = aligned_zeros(sizes.batch // rows, len(self.parameters.values))
        hidden = aligned_zeros(*weights.hidden.shape)
        heads = aligned_zeros(width, whole_lines(layout.outputs[-1]) + 16)
        self._rng, self._noise = rng, aligned_zeros(_NOISES + rows, width)
        self._noise[:] = rng.normal(0, sizes.noise, self._noise.shape)
        self._transposes = [*zip(weights.hidden, hidden, strict=True), (weights.heads, heads)]
        self._rooms = [
            Room(
                self.network.room(rows, sizes.depth + 1),
                hidden,
                heads,
                np.float32(sizes.damping),
                gradient=Weights(**self.parameters.views(vector)),
                cotangents=aligned_zeros(2, rows, width),
                rows=np.empty(rows, np.int64),
                features=aligned_zeros(rows, width),
                outputs=aligned_zeros(rows, widest),
                terms=aligned_zeros(sizes.components),
            )
            for vector in self._gradients
        ]

    def loss(self, batch: Batch, backward: bool = False) -> Floats:
        """Each column's part of the mean NLL of an asked cell. The batch must be full."""
        for matrix, transposed in self._transposes:
            copy(matrix.T, transposed)

        starts = self._rng.integers(_NOISES, size=len(self._rooms))

        def shard(k: int) -> Floats:
            room, count = self._rooms[k], len(self._rooms[k].rows)
            rows = Batch._make([part[k * count : (k + 1) * count] for part in batch])
            room.activations.streams[0] = self._noise[starts[k] :][:count] if backward else 0
            self._gradients[k] = 0
            return gradient.loss(self.network.compiled, rows, room, backward)

        return np.sum(in_threads(shard, range(len(self._rooms))), axis=0)

    def temper(self, shares: Floats) -> None:
        """Keep that share of what each column's outputs have gained over their initial values."""
        weights, initial = self.network.weights, self.parameters.groups["bias"].initial
        kept = shares.repeat(np.diff(self.network.layout.outputs))
        weights.heads[:] *= kept[:, None]
        weights.bias[:] = initial + kept * (weights.bias - initial)

    def add_gradient(self, batch: Batch) -> None:
        """Add that of `loss`."""
        self.loss(batch, True)
        for part in self._gradients:
            self.parameters.gradient += part


def _groups(
    layout: Layout, dim: int, cells: np.ndarray, sizes: JointSizes, rng: np.random.Generator
) -> dict[str, Group]:
    width = sizes.width
    first = rng.normal(0, (dim + 1) ** -0.5, (2 * whole_lines(dim), width))
    embeddings = rng.normal(0, 0.5 * len(layout.numbers) ** -0.5, (layout.slots[-1], width))
    hidden = rng.normal(0, 0.5 * width**-0.5, (sizes.depth, width, width))
    # Each mixture starts as a standard normal law.
    centres = np.linspace(-2.4, 2.4, sizes.components)
    logits = -(centres**2) / 2
    centres *= ((1 - _SD**2) / np.average(centres**2, weights=np.exp(logits))) ** 0.5
    bias = np.zeros(layout.outputs[-1])
    for j, column in enumerate(cells.T):
        own = bias[slice(*layout.outputs[j : j + 2])]
        if layout.numbers[j] < 0:
            counts = np.bincount(column[np.isfinite(column)].astype(np.int64), minlength=len(own))
            own[:] = np.log(counts + 0.5)
        else:
            own[:] = np.r_[logits, centres, np.full_like(centres, np.log(UNIT_RATE / _SD))]
            # No score has a bump of its own yet.
            embeddings[layout.slots[j] : layout.slots[j + 1] - 1] = 0
    gains = spline_gains(silu, np.array(KNOTS))
    return {
        "first": Group(first, 0.005, _DECAY, rotated=True),
        "embeddings": Group(embeddings, 0.008, _DECAY, rotated=True),
        "hidden": Group(hidden, 0.003, _DECAY, rotated=True),
        "gains": Group(np.tile(gains[:, None], (sizes.depth + 1) * width), 0.002, shrink=0.0),
        "heads": Group(np.zeros((len(bias), width)), 0.002, _DECAY, rotated=True),
        "bias": Group(bias, 0.01, shrink=0.0),
    }
