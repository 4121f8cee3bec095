"""A conditional control that interpolates a table of biases, evaluated by looking them up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.flow.conditional import OFFSETS_AT_ONCE, ConditionalControl
from switchflow.flow.control import Control
from switchflow.kernels.conditional import interpolated

_MOST_JOINT_BYTES = 2**31


@dataclass(frozen=True, eq=False)
class GriddedControl(ConditionalControl):
    """Layers that interpolate biases linearly on Kuhn's simplices of the tensor grid `axes`.

    The layers have a unit for each node, so running them costs the whole table for every context.
    The same biases come from the c + 1 nodes of one simplex. The last rows of `coupling` are the
    table's mixed differences: as they are for one axis, after `pieces.b`, and negated for several.
    """

    axes: tuple[Floats, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        ordered = all(len(axis) > 1 and (np.diff(axis) > 0).all() for axis in self.axes)
        if (
            not ordered
            or len(self.axes) != self.context_dim
            or self._nodes > len(self.coupling) + 1
        ):
            raise ValueError("the grid of contexts does not match the layers")

    @cached_property
    def reversed(self) -> "GriddedControl":
        return GriddedControl(self.pieces.reversed, self.coupling[:, ::-1], self.layers, self.axes)

    @cached_property
    def joint(self) -> Control:
        size = 16 * len(self.coupling) * (len(self.coupling) + len(self.pieces))
        if size > _MOST_JOINT_BYTES:
            raise ValueError(
                f"the joint control has a coordinate for each of {self._nodes:,} nodes and would "
                f"take {size / 2**30:.1f} GiB: use control_at, or raise tol"
            )
        return super().joint

    def _offsets(self, contexts: Floats) -> Floats:
        return interpolated(self._table, *self._simplices(contexts))

    def _biases(self) -> tuple[Floats, Floats, Integers]:
        """The table holds them whole."""
        count = len(self.pieces)
        return np.zeros(count), np.ones(count), np.arange(count)

    @property
    def _contexts_at_once(self) -> int:
        return 1 + OFFSETS_AT_ONCE // max(len(self.pieces), 1)

    @property
    def _nodes(self) -> int:
        return int(np.prod([len(axis) for axis in self.axes]))

    @cached_property
    def _table(self) -> Floats:
        if len(self.axes) == 1:
            table = np.vstack([self.pieces.b, self.coupling[1 - self._nodes :]])
        else:
            table = -self.coupling[-self._nodes :].reshape(*map(len, self.axes), -1)
        for axis in range(len(self.axes)):
            table = table.cumsum(axis=axis)
        return np.ascontiguousarray(table.reshape(self._nodes, -1))

    def _simplices(self, contexts: Floats) -> tuple[Integers, Floats]:
        """The flat indices of the nodes around each context, and its barycentric weights."""
        shape = np.array([len(axis) for axis in self.axes])
        strides = self._nodes // shape.cumprod()
        places = np.column_stack(
            [np.interp(y, a, np.arange(len(a))) for y, a in zip(contexts.T, self.axes, strict=True)]
        )
        corner = np.minimum(places.astype(np.int64), shape - 2)
        order = np.argsort(corner - places, axis=1)
        shares = np.take_along_axis(places - corner, order, axis=1)
        nodes = np.column_stack([corner @ strides, strides[order]]).cumsum(axis=1)
        return np.ascontiguousarray(nodes), np.ascontiguousarray(
            -np.diff(shares, prepend=1, append=0)
        )
