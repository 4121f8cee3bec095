"""A control on the targets whose biases depend on a context: the block-triangular form (1.6)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers, finite
from switchflow.flow.control import Control, concatenate
from switchflow.flow.layers import Layer
from switchflow.flow.sharing import Sharing
from switchflow.kernels.conditional import flow_at
from switchflow.kernels.lanes import WIDTH
from switchflow.kernels.pairs import Pairs, compile_pairs
from switchflow.kernels.units import Units, compile_units, conditioned

OFFSETS_AT_ONCE = 2**18
"""`move` works out about this many at a time, so that they stay in the cache."""


class Conditioned(NamedTuple):
    """A conditional control at some `contexts`, whose conditioner has run once and for all."""

    pairs: Pairs
    offsets: Floats
    contexts: int
    dim: int

    def move(
        self, points: Floats, owners: Integers, with_log_det: bool = False
    ) -> tuple[Floats, Floats]:
        """Move each point at the context that its owner numbers. Columns come back contiguous."""
        if points.shape != (len(owners), self.dim):
            raise ValueError(f"expected the shape {len(owners), self.dim}, not {points.shape}")
        if len(owners) and not 0 <= owners.min() <= owners.max() < self.contexts:
            raise ValueError(f"the owners must number the {self.contexts} contexts")
        moved, log_det = np.empty(points.shape[::-1]), np.empty(len(points) if with_log_det else 0)
        flow_at(
            self.pairs, self.offsets, _plain(owners, np.int64), _plain(points.T), moved, log_det
        )
        return moved.T, log_det


@dataclass(frozen=True, eq=False)
class ConditionalControl:
    """For each context y, the control `pieces` with its biases raised by `features(y) @ coupling`.

    The features are y itself and then the units of each layer. A unit is a few shears of a
    coordinate that starts at zero, so the whole is a single control, `joint`, on (y, units, x).
    Once the biases are known a point costs the same whatever the size of the context.
    """

    pieces: Control
    coupling: Floats
    layers: tuple[Layer, ...] = ()

    def __post_init__(self) -> None:
        # The kernels do not check indices, and these arrays may come from a file.
        known = self.context_dim
        for layer in self.layers:
            layer.check(known)
            known += len(layer.bias)
        if finite(self.coupling, "coupling").shape != (known, len(self.pieces)):
            raise ValueError(
                f"coupling must have shape {(known, len(self.pieces))}, not {self.coupling.shape}"
            )

    @classmethod
    def ignoring_context(cls, control: Control, context_dim: int) -> "ConditionalControl":
        """The same `control` at every context of that many columns."""
        return cls(control, np.zeros((context_dim, len(control))))

    @classmethod
    def shift(
        cls, slopes: Floats, intercept: Floats, layers: tuple[Layer, ...] = ()
    ) -> "ConditionalControl":
        """x -> x + features @ slopes + intercept, in two pieces an axis, since z = z_+ - (-z)_+."""
        w = np.vstack([np.eye(len(intercept)), -np.eye(len(intercept))])
        return cls(Control(w, np.zeros_like(w), w @ intercept), slopes @ w.T, layers)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "ConditionalControl":
        """The inverse of `to_arrays`."""
        layers = tuple(
            Layer(*(finite(arrays[f"{name}{i}"], name) for name in Layer._fields))
            for i in range(sum(name.startswith("weight") for name in arrays))
        )
        pieces = Control(arrays["w"], arrays["a"], arrays["b"], arrays["duration"])
        return cls(pieces, finite(arrays["coupling"], "coupling"), layers)

    def to_arrays(self) -> dict[str, Floats]:
        """The weights by name, as the model file holds them."""
        arrays = self.pieces.to_arrays() | {"coupling": self.coupling}
        for i, layer in enumerate(self.layers):
            arrays |= {f"{name}{i}": array for name, array in layer._asdict().items()}
        return arrays

    @property
    def context_dim(self) -> int:
        """The number of encoded context columns."""
        return len(self.layers[0].weight if self.layers else self.coupling)

    def then(self, other: "Control | ConditionalControl") -> "ConditionalControl":
        """This control followed by `other`, whose layers are added unless they are the same."""
        if isinstance(other, Control):
            other = ConditionalControl.ignoring_context(other, self.context_dim)
        layers, second = self.layers, other.coupling
        if other.layers is not layers:
            # The other's layers and pieces skip this one's units.
            skipped = [self.context_dim] * (len(self.coupling) - self.context_dim)
            second = np.insert(second, skipped, 0.0, axis=0)
            for layer in other.layers:
                layers += (layer._replace(weight=np.insert(layer.weight, skipped, 0.0, axis=0)),)
        first = np.pad(self.coupling, ((0, len(second) - len(self.coupling)), (0, 0)))
        return ConditionalControl(
            self.pieces.then(other.pieces), np.hstack([first, second]), layers
        )

    def pruned(self) -> "ConditionalControl":
        """The same flow without the pieces that never move a point or the units that none reads."""
        arrays = self.pieces.to_arrays()
        opens = arrays["a"].any(axis=1) | self.coupling.any(axis=0) | (arrays["b"] > 0)
        kept = arrays["w"].any(axis=1) & opens
        pieces = Control(**{name: array[kept] for name, array in arrays.items()})
        # A feature matters if a piece reads it, or a unit that matters does.
        read = np.asarray(self.coupling[:, kept].any(axis=1))
        read[: self.context_dim] = True
        layers: list[Layer] = []
        for layer in reversed(self.layers):
            known = len(layer.weight)
            layers.insert(0, layer.only(read[known : known + len(layer.bias)]))
            read[:known] |= layers[0].weight.any(axis=1)
        layers = [
            layer._replace(weight=layer.weight[read[: len(layer.weight)]])
            for layer in layers
            if len(layer.bias)
        ]
        return ConditionalControl(pieces, self.coupling[np.ix_(read, kept)], tuple(layers))

    @cached_property
    def reversed(self) -> "ConditionalControl":
        """The conditional control whose flow, at every context, is the inverse of this one's."""
        return ConditionalControl(self.pieces.reversed, self.coupling[:, ::-1], self.layers)

    @cached_property
    def joint(self) -> Control:
        """The one control on (y, units, x) that keeps y, takes the units from zero and moves x."""
        pieces, size = self.pieces, len(self.coupling) + self.pieces.dim
        stages = []
        for weight, bias, knots, gains in self.layers:
            unit, knot = np.nonzero(gains.T)
            w = np.zeros((len(unit), size))
            w[np.arange(len(unit)), len(weight) + unit] = gains[knot, unit]
            normals = np.pad(weight.T[unit], ((0, 0), (0, size - len(weight))))
            stages.append(Control(w, normals, bias[unit] - knots[knot]))
        w = np.pad(pieces.w, ((0, 0), (len(self.coupling), 0)))
        moving = Control(w, np.hstack([self.coupling.T, pieces.a]), pieces.b, pieces.duration)
        return concatenate([*stages, moving])

    def features(self, contexts: Floats, slopes: Floats | None = None) -> Floats:
        """The (m, features) values that the biases are affine in, or those times `slopes`.

        The product is taken a tile at a time, which spares holding every context's features.
        """
        self._check(contexts)
        layers, kept = self.layers, np.arange(len(self.coupling))
        if slopes is not None:
            layers, kept = (*layers, Layer.linear(slopes)), len(kept) + np.arange(slopes.shape[1])
        tiles = conditioned(compile_units(layers), _plain(contexts), kept)
        return tiles.swapaxes(1, 2).reshape(len(tiles) * WIDTH, len(kept))[: len(contexts)]

    def at(self, context: Floats) -> Control:
        """The control on the targets at one context."""
        biases = self.pieces.b + self.features(context[None])[0] @ self.coupling
        return Control(self.pieces.w, self.pieces.a, biases, self.pieces.duration)

    def given(self, contexts: Floats) -> Conditioned:
        """The flow at those contexts, to use many times. Each takes a kilobyte or two."""
        self._check(contexts)
        return Conditioned(self._pairs, self._offsets(contexts), len(contexts), self.pieces.dim)

    def move(
        self, points: Floats, contexts: Floats, edges: Integers, with_log_det: bool = False
    ) -> tuple[Floats, Floats]:
        """Move `points[edges[i]:edges[i + 1]]` at `contexts[i]`, on the calling thread.

        Returns the moved points, and their log dets if asked for.
        """
        if (len(points), len(contexts)) != (edges[-1], len(edges) - 1):
            raise ValueError(f"the edges do not share {len(points)} points among {len(contexts)}")
        step = self._contexts_at_once
        moved, log_det = np.empty_like(points, np.float64), np.empty(len(points) * with_log_det)
        for first in range(0, len(contexts), step):
            own, flow = edges[first : first + step + 1], self.given(contexts[first : first + step])
            rows, counts = slice(own[0], own[-1]), own[1:] - own[:-1]
            owners = np.arange(len(counts)).repeat(counts)
            moved[rows], log_det[rows] = flow.move(points[rows], owners, with_log_det)
        return moved, log_det

    def _check(self, contexts: Floats) -> None:
        if contexts.shape[1:] != (self.context_dim,):
            raise ValueError(
                f"expected {self.context_dim} columns of context, not {contexts.shape}"
            )

    def _offsets(self, contexts: Floats) -> Floats:
        """What `_biases` reads, as `flow_at` takes it."""
        return conditioned(self._conditioner, _plain(contexts), self._sources)

    def _biases(self) -> tuple[Floats, Floats, Integers]:
        """Each piece's bias is its first number plus its second times its column of the offsets."""
        offset, factor, source, *_ = self.sharing
        return self.pieces.b, factor[offset], source[offset]

    @property
    def _contexts_at_once(self) -> int:
        return WIDTH * (1 + OFFSETS_AT_ONCE // WIDTH // max(len(self._sources), 1))

    @cached_property
    def sharing(self) -> Sharing:
        """The coupling, without the work that its pieces have in common."""
        return Sharing.of(self.coupling)

    @cached_property
    def _sources(self) -> Integers:
        """Their places among the features, after which the conditioner puts the mixed ones."""
        *_, copied, mixed = self.sharing
        return np.append(copied, len(mixed) + np.arange(mixed.shape[1]))

    @cached_property
    def _pairs(self) -> Pairs:
        pieces = self.pieces
        return compile_pairs(pieces.a, pieces.increments, pieces.program.s, *self._biases())

    @cached_property
    def _conditioner(self) -> Units:
        return compile_units([*self.layers, Layer.linear(self.sharing.mixed)])


def _plain(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Contiguous and writable: Numba would compile a kernel again for any other kind of array."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()
