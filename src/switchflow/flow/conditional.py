"""A control on the targets whose biases depend on a context: the block-triangular form (1.6)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers, finite
from switchflow.flow.control import Control
from switchflow.kernels.conditional import (
    Dense,
    compile_dense,
    fill_layer,
    flow_groups,
    flow_jointly,
)
from switchflow.kernels.pairs import Pairs, compile_pairs

# Working out a context's biases by itself costs as much as this many points on the joint route.
_POINTS_PER_CONTEXT = 24
# The joint route pays for a whole tile, however few of its lanes are used.
_FEW_CONTEXTS = 4


class Layer(NamedTuple):
    """The units (features @ weight + bias)_+, on the context and all earlier units."""

    weight: Floats
    bias: Floats


@dataclass(frozen=True, eq=False)
class ConditionalControl:
    """For each context y, the control `pieces` with its biases raised by `features(y) @ coupling`.

    The features are y itself and then the units of each ReLU layer. A unit is one shear of a
    coordinate that starts at zero, so the whole is a single control, `joint`, on (y, units, x).
    Once the biases are known a point costs the same whatever the size of the context.
    """

    pieces: Control
    coupling: Floats
    layers: tuple[Layer, ...] = ()

    def __post_init__(self) -> None:
        # The kernels do not check indices, and these arrays may come from a file.
        known = self.context_dim
        for weight, bias in self.layers:
            if finite(bias, "bias").ndim != 1 or finite(weight, "weight").shape != (
                known,
                len(bias),
            ):
                raise ValueError(f"a layer on {known} features has weights of shape {weight.shape}")
            known += len(bias)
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
            Layer(finite(arrays[f"weight{i}"], "weight"), finite(arrays[f"bias{i}"], "bias"))
            for i in range(sum(name.startswith("weight") for name in arrays))
        )
        pieces = Control(arrays["w"], arrays["a"], arrays["b"], arrays["duration"])
        return cls(pieces, finite(arrays["coupling"], "coupling"), layers)

    def to_arrays(self) -> dict[str, Floats]:
        """The weights by name, as the model file holds them."""
        arrays = self.pieces.to_arrays() | {"coupling": self.coupling}
        for i, (weight, bias) in enumerate(self.layers):
            arrays |= {f"weight{i}": weight, f"bias{i}": bias}
        return arrays

    @property
    def context_dim(self) -> int:
        """The number of encoded context columns."""
        return len(self.layers[0].weight if self.layers else self.coupling)

    def then(self, other: "Control | ConditionalControl") -> "ConditionalControl":
        """This control followed by `other`. Where both have layers, they must be the same ones."""
        if isinstance(other, Control):
            other = ConditionalControl.ignoring_context(other, self.context_dim)
        known = max(len(self.coupling), len(other.coupling))
        parts = [np.pad(c.coupling, ((0, known - len(c.coupling)), (0, 0))) for c in (self, other)]
        layers = self.layers or other.layers
        return ConditionalControl(self.pieces.then(other.pieces), np.hstack(parts), layers)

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
        for weight, bias in reversed(self.layers):
            units = read[len(weight) : len(weight) + len(bias)]
            read[: len(weight)] |= weight[:, units].any(axis=1)
            layers.insert(0, Layer(weight[:, units], bias[units]))
        layers = [Layer(weight[read[: len(weight)]], bias) for weight, bias in layers if len(bias)]
        return ConditionalControl(pieces, self.coupling[np.ix_(read, kept)], tuple(layers))

    @cached_property
    def reversed(self) -> "ConditionalControl":
        """The conditional control whose flow, at every context, is the inverse of this one's."""
        return ConditionalControl(self.pieces.reversed, self.coupling[:, ::-1], self.layers)

    @cached_property
    def joint(self) -> Control:
        """The one control on (y, units, x) that keeps y, takes the units from zero and moves x."""
        w, a, b = self._joint_arrays(self.pieces.w)
        return Control(w, a, b, np.r_[np.ones(len(b) - len(self.pieces)), self.pieces.duration])

    def _joint_arrays(self, directions: Floats) -> tuple[Floats, Floats, Floats]:
        pieces, known = self.pieces, len(self.coupling)
        units = known - self.context_dim
        w, a = np.zeros((2, units + len(pieces), known + pieces.dim))
        w[:units, self.context_dim : known] = np.eye(units)
        for weight, bias in self.layers:
            first = len(weight) - self.context_dim
            a[first : first + len(bias), : len(weight)] = weight.T
        w[units:, known:] = directions
        a[units:] = np.hstack([self.coupling.T, pieces.a])
        return w, a, np.concatenate([*(layer.bias for layer in self.layers), pieces.b])

    def features(self, contexts: Floats) -> Floats:
        """The (m, features) values that the biases are affine in."""
        features = np.empty((len(contexts), len(self.coupling)))
        features[:, : self.context_dim] = contexts
        for layer, dense in zip(self.layers, self._dense_layers, strict=True):
            fill_layer(dense, features, len(layer.weight))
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
            flow_jointly(*self._joint_layout, len(self.coupling), paired, points, moved, log_det)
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
    def _joint_layout(self) -> tuple[Pairs, Floats]:
        u, a, b = self._joint_arrays(self.pieces.increments)
        # Units pair up within a layer, where neither reads the other.
        ends = np.cumsum([0, *(len(layer.bias) for layer in self.layers)])
        firsts = [np.arange(start, stop, 2) for start, stop in pairwise(ends)]
        s = np.r_[np.zeros(ends[-1]), self.pieces.program.s]
        return compile_pairs(a, u, s, np.concatenate([*firsts, ends[-1] + self._pair_starts()])), b

    @cached_property
    def _dense_layers(self) -> list[Dense]:
        return [compile_dense(*layer) for layer in self.layers]

    @cached_property
    def _biases(self) -> Dense:
        return compile_dense(self.coupling, self.pieces.b)
