"""A control on the targets whose biases depend on a context: the block-triangular form (1.6)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from switchflow.arrays import Floats, Integers, finite
from switchflow.flow.control import Control
from switchflow.flow.layers import Layer
from switchflow.kernels.conditional import (
    Dense,
    Joint,
    compile_dense,
    fill_layer,
    flow_groups,
    flow_jointly,
)
from switchflow.kernels.pairs import Pairs, compile_pairs
from switchflow.kernels.units import Hinges

# Working out a context's biases by itself costs as much as this many points on the joint route.
_POINTS_PER_CONTEXT = 24
# The joint route pays for a whole tile, however few of its lanes are used.
_FEW_CONTEXTS = 4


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
        pieces, (starts, knots, gains) = self.pieces, self._hinges
        normals, biases = self._unit_planes()
        unit = np.arange(len(biases)).repeat(np.diff(starts))
        w = np.zeros((len(unit), normals.shape[1]))
        w[np.arange(len(unit)), self.context_dim + unit] = gains
        moving = Control(*self._on_joint_state(pieces.w), pieces.b, pieces.duration)
        return Control(w, normals[unit], biases[unit] - knots).then(moving)

    def _unit_planes(self) -> tuple[Floats, Floats]:
        """Each unit's normal on the joint state, and its bias."""
        size = len(self.coupling) + self.pieces.dim
        normals = [np.pad(w.T, ((0, 0), (0, size - len(w)))) for w, *_ in self.layers]
        biases = [layer.bias for layer in self.layers]
        return np.vstack([np.empty((0, size)), *normals]), np.concatenate([[], *biases])

    def _on_joint_state(self, directions: Floats) -> tuple[Floats, Floats]:
        """The directions and normals of the pieces that move x."""
        padded = np.pad(directions, ((0, 0), (len(self.coupling), 0)))
        return padded, np.hstack([self.coupling.T, self.pieces.a])

    def features(self, contexts: Floats) -> Floats:
        """The (m, features) values that the biases are affine in."""
        features = np.empty((len(contexts), len(self.coupling)))
        features[:, : self.context_dim] = contexts
        for layer, (dense, knots, gains) in zip(self.layers, self._dense_layers, strict=True):
            fill_layer(dense, knots, gains, features, len(layer.weight))
        return features

    def at(self, context: Floats) -> Control:
        """The control on the targets at one context."""
        biases = self.pieces.b + self.features(context[None])[0] @ self.coupling
        return Control(self.pieces.w, self.pieces.a, biases, self.pieces.duration)

    def move(
        self, points: Floats, contexts: Floats, edges: Integers, with_log_det: bool = False
    ) -> tuple[Floats, Floats]:
        """Move `points[edges[i]:edges[i + 1]]` at `contexts[i]`, on the calling thread.

        Returns the moved points, and their log dets if asked for.
        """
        expected = (edges[-1], self.pieces.dim), (len(edges) - 1, self.context_dim)
        if (points.shape, contexts.shape) != expected:
            raise ValueError(f"expected shapes {expected}, not {points.shape, contexts.shape}")
        points = np.require(points, np.float64, ["C", "W"])
        moved, log_det = np.empty_like(points), np.empty(len(points) if with_log_det else 0)
        if len(contexts) <= max(_FEW_CONTEXTS, len(points) / _POINTS_PER_CONTEXT):
            flow_groups(
                *self._layouts, self._biases, self.features(contexts), edges, points, moved, log_det
            )
        else:
            paired = np.repeat(contexts, np.diff(edges), axis=0)
            flow_jointly(self._joint_layout, paired, points, moved, log_det)
        return moved, log_det

    def _pair_starts(self) -> Integers:
        """Planar pieces go one by one, as their own kernel takes them; others go in twos."""
        return np.arange(0, len(self.pieces), 1 if self.pieces.dim <= 2 else 2)

    @cached_property
    def _layouts(self) -> tuple[Floats, Pairs]:
        pieces, program = self.pieces, self.pieces.program
        return program.planar, compile_pairs(
            pieces.a, pieces.increments, program.s, self._pair_starts()
        )

    @cached_property
    def _hinges(self) -> Hinges:
        knots = [np.tile(layer.knots, len(layer.bias)) for layer in self.layers]
        gains = np.concatenate([[], *(layer.gains.T.ravel() for layer in self.layers)])
        counts = [count for layer in self.layers for count in (layer.gains != 0).sum(axis=0)]
        return Hinges(
            np.cumsum([0, *counts]), np.concatenate([[], *knots])[gains != 0], gains[gains != 0]
        )

    @cached_property
    def _joint_layout(self) -> Joint:
        normals, biases = self._unit_planes()
        # Units pair up within a layer, where neither reads the other.
        ends = np.cumsum([0, *(len(layer.bias) for layer in self.layers)])
        firsts = [first for start, stop in pairwise(ends) for first in range(start, stop, 2)]
        units = compile_pairs(normals, 0 * normals, 0 * biases, np.array(firsts, dtype=np.int64))
        u, a = self._on_joint_state(self.pieces.increments)
        pieces = compile_pairs(a, u, self.pieces.program.s, self._pair_starts())
        return Joint(units, biases, self._hinges, pieces, np.array(self.pieces.b))

    @cached_property
    def _dense_layers(self) -> list[tuple[Dense, Floats, Floats]]:
        return [
            (compile_dense(weight, bias), np.array(knots), np.array(gains, order="C"))
            for weight, bias, knots, gains in self.layers
        ]

    @cached_property
    def _biases(self) -> Dense:
        return compile_dense(self.coupling, self.pieces.b)
