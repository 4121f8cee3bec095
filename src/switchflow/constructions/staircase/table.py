"""The control at each node of a grid of contexts, and the ReLU layers that interpolate it."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from switchflow.arrays import Floats
from switchflow.constructions.staircase.chain import Chain
from switchflow.constructions.staircase.slabs import PERIOD, side_by_side
from switchflow.constructions.staircase.steps import round_to_steps
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control, concatenate
from switchflow.flow.layers import Layer
from switchflow.maps.quadrature import tensor_grid

MOST_ENTRIES = 2**25
"""The most biases in a table, 256 MiB: its pieces times its nodes."""
MOST_PIECES = 2**21


class TooLarge(ValueError):
    """The table would pass `MOST_ENTRIES` or `MOST_PIECES`."""


class Table(NamedTuple):
    """Pieces with no bias of their own, and their biases at each node, (*grid, pieces)."""

    pieces: Control
    biases: Floats


def tabulate(
    chain: Chain,
    contexts: Floats,
    places: Floats,
    slabs: list[list[Floats]],
    error: float,
) -> Table:
    """The control for the conditionals at `contexts`, which stand at the grid's `places`.

    `slabs[k]` holds the edges on each earlier axis for target k. Later targets move first, while
    the earlier ones are still noise.
    """
    parts: list[tuple[Control, Floats]] = []
    for k in reversed(range(chain.targets)):
        spread = side_by_side(slabs[k], chain.targets)
        # The first target has one staircase where the others have many, so precision is cheap.
        own = error if k or chain.targets == 1 else error / 3
        there, back = ((c, np.tile(c.b, (len(contexts), 1))) for c in (spread, spread.reversed))
        parts += [there, _profile(chain, contexts, places, slabs[k], own), back]
    pieces = concatenate(control for control, _ in parts)
    biases = np.hstack([biases for _, biases in parts]).reshape(*places.shape[:-1], -1)
    return Table(Control(pieces.w, pieces.a, np.zeros(len(pieces))), biases)


def _profile(
    chain: Chain, contexts: Floats, places: Floats, edges: list[Floats], error: float
) -> tuple[Control, Floats]:
    """The kinks of one target's staircases, slab after slab, and their biases at each context."""
    roots = np.sqrt(tensor_grid([np.diff(axis) for axis in edges]).prod(axis=1))
    # A light slab may be rougher than a heavy one.
    errors = np.minimum(error / (roots * roots.sum()), 0.3)
    _check_size(len(errors), len(contexts))
    starts = _representatives(chain, contexts, edges)
    kinks, ends = [], []
    for slab in range(len(errors)):
        stairs = round_to_steps(chain.conditionals(starts[:, slab]), places, errors[slab])
        kinks.append(-np.diff(np.log(stairs.heights), prepend=0, append=0))
        ends.append(PERIOD * slab + np.pad(stairs.ends, ((0, 0), (1, 0))))
        ends[-1][:, -1] = PERIOD * slab + 1
        if slab % 16 == 7:
            _check_size(np.mean([len(row) for row in kinks]) * len(errors), len(contexts))
    speeds, unit = np.concatenate(kinks), np.eye(chain.targets)[len(edges)]
    _check_size(len(speeds), len(contexts))
    normals = np.tile(unit, (len(speeds), 1))
    return Control(speeds[:, None] * normals, normals, np.zeros(len(speeds))), -np.hstack(ends)


def _representatives(chain: Chain, contexts: Floats, edges: list[Floats]) -> Floats:
    """For each context and slab: the context, and the earlier targets at the slab's middle."""
    points = contexts
    for axis in edges:
        middles = chain.conditionals(points).quantiles((axis[1:] + axis[:-1]) / 2)
        points = np.column_stack([points.repeat(len(axis) - 1, axis=0), middles.ravel()])
    return points.reshape(len(contexts), len(points) // len(contexts), points.shape[1])


def _check_size(pieces: float, nodes: int) -> None:
    if pieces > MOST_PIECES or pieces * nodes > MOST_ENTRIES:
        raise TooLarge(
            f"it would take {pieces:,.0f} pieces or more at each of {nodes:,} contexts, past the "
            f"limit of {MOST_PIECES:,} pieces and {MOST_ENTRIES:,} in all"
        )


def interpolate(table: Table, axes: list[Floats]) -> ConditionalControl:
    """The conditional control whose biases are linear on the simplices of Kuhn's triangulation.

    Each interval has a ramp from 0 to 1. The least of one ramp from each axis interpolates the
    indicator of the nodes beyond a corner, and those indicators add up to any table.
    """
    network = _Network(len(axes))
    ramps = network.ramps(axes) if axes else [network.one]
    corners = ramps[0]
    for axis in ramps[1:]:
        corners = network.least_of_pairs(corners, axis)
    differences = table.biases
    for axis in range(len(axes)):
        differences = np.diff(differences, axis=axis, prepend=0)
    weights = network.padded(corners).T @ differences.reshape(-1, len(table.pieces))
    pieces = Control(table.pieces.w, table.pieces.a, weights[0])
    return ConditionalControl(pieces, np.ascontiguousarray(weights[1:]), tuple(network.layers))


class _Network:
    """ReLU layers under construction. A function is a sparse row of weights on (1, features)."""

    def __init__(self, inputs: int) -> None:
        self.layers, self.size = list[Layer](), 1 + inputs
        self.one = sparse.eye_array(1, 1, format="csr")

    def padded(self, functions: sparse.csr_array) -> sparse.csr_array:
        return sparse.csr_array(functions, shape=(functions.shape[0], self.size))

    def relu(self, functions: sparse.csr_array) -> sparse.csr_array:
        weights, count = self.padded(functions).toarray(), functions.shape[0]
        self.layers.append(Layer.relu(weights[:, 1:].T.copy(), weights[:, 0].copy()))
        self.size += count
        return sparse.eye_array(count, self.size, k=self.size - count, format="csr")

    def ramps(self, axes: list[Floats]) -> list[sparse.csr_array]:
        """For each axis: the constant 1, then a ramp across each interval."""
        inputs = np.eye(self.size)
        to_go = [
            (np.outer(nodes[1:], inputs[0]) - inputs[1 + k]) / np.diff(nodes)[:, None]
            for k, nodes in enumerate(axes)
        ]
        # Two layers clip exactly, where a difference of two units would leave rounding errors.
        left = self.relu(sparse.csr_array(np.vstack(to_go)))
        ramps = self.relu(self.padded(self.one)[[0] * left.shape[0]] - left)
        ends = np.cumsum([0, *map(len, to_go)])
        return [
            sparse.vstack([self.padded(self.one), ramps[start:stop]], format="csr")
            for start, stop in pairwise(ends)
        ]

    def least_of_pairs(self, left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
        """min(f, g) = f - (f - g)_+ for every pair, with g changing fastest."""
        first, second = np.indices((left.shape[0], right.shape[0])).reshape(2, -1)
        excess = self.relu(self.padded(left)[first] - self.padded(right)[second])
        return self.padded(left)[first] - excess
