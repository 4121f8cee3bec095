"""The masked network's forward pass.

A matrix of `cells` holds a number's normal score or a label's code. A cell that is hidden is NaN,
and one that does not apply is infinite.
"""

from typing import Any, NamedTuple

import numpy as np

from switchflow.kernels import splines
from switchflow.kernels.jit import in_place, inner, kernel
from switchflow.kernels.joint.gaussian import Gaussian, regress
from switchflow.kernels.lanes import LINE, fma, load_line, store_line
from switchflow.kernels.matrices import copy, product

Array = np.ndarray

KNOTS: Any = tuple(map(np.float32, [-16, -2, -1, 0, 1, 2]))
"""Where a unit may bend. As a tuple, it unrolls the loops over it."""
# The hat functions that a score is read by cover this much to each side of zero.
_HATS_REACH = 3.0


class Layout(NamedTuple):
    """Column j has the embeddings from `slots[j]` on, and the outputs from `outputs[j]` on.

    `numbers[j]` is its place among the numeric columns, or -1 if it holds labels. That row of
    `smooth` says where each knot lies on the smooth line.
    """

    slots: Array
    outputs: Array
    numbers: Array
    smooth: Array


class Weights(NamedTuple):
    """The parameters, or their gradient. Each hidden layer is added to the stream that it reads."""

    first: Array
    embeddings: Array
    hidden: Array
    gains: Array
    heads: Array
    bias: Array


class Network(NamedTuple):
    """The `weights` that correct a copula, which is a `gaussian` law of `read_variables`."""

    layout: Layout
    weights: Weights
    gaussian: Gaussian
    indicators: Array


class Activations(NamedTuple):
    """Room for some rows. The `inputs` are the means of the copula's variables, then their sds."""

    variables: Array
    inputs: Array
    streams: Array
    units: Array


@in_place
def read_variables(numbers: Array, indicators: Array, cells: Array, variables: Array) -> None:
    """Each row's scores, then its standardised `indicators`, then 1."""
    first = variables.shape[1] - 1 - len(indicators)
    for row in range(len(cells)):
        for j in range(len(numbers)):
            if numbers[j] >= 0:
                variables[row, numbers[j]] = cells[row, j]
        variables[row, -1] = 1
    for k in range(len(indicators)):
        j, code, share = int(indicators[k, 0]), indicators[k, 1], indicators[k, 2]
        scale = np.float32(1) / np.sqrt(share * (np.float32(1) - share))
        for row in range(len(cells)):
            cell = cells[row, j]
            standard = (np.float32(cell == code) - share) * scale
            variables[row, np.uint64(first + k)] = standard if np.isfinite(cell) else cell


@inner
def embed(layout: Layout, cells: Array, table: Array, stream: Array, back: bool) -> None:
    """Add each shown cell's embedding to its row of `stream`; or, going `back`, the other way.

    A score lies between two embeddings. A column's last one is for cells that do not apply.
    """
    for j in range(cells.shape[1]):
        first, is_number = layout.slots[j], layout.numbers[j] >= 0
        last = layout.slots[j + 1] - first - 1
        for row in range(len(cells)):
            place = cells[row, j] + 0.0
            if np.isnan(place):
                continue
            if place == np.inf:
                place = float(last)
            elif is_number:
                place = min(max(place * (0.5 / _HATS_REACH) + 0.5, 0.0), 1.0) * (last - 1)
            for near in range(int(place), int(np.ceil(place)) + 1):
                share, slot = np.float32(1 - abs(place - near)), first + near
                for k in range(0, table.shape[1], LINE // 4):
                    own, entry = load_line(stream, row, k), load_line(table, slot, k)
                    if back:
                        store_line(table, slot, k, fma(share, own, entry))
                    else:
                        store_line(stream, row, k, fma(share, entry, own))


@kernel
def forward(network: Network, cells: Array, room: Activations) -> None:
    """Take rows of cells through the layers.

    A room with one layer keeps only the last. One with all is training's, and starts with noise.
    """
    layout, weights, count = network.layout, network.weights, len(cells)
    inputs, half, width = (
        room.inputs[:count],
        len(network.gaussian.covariance),
        weights.first.shape[1],
    )
    read_variables(layout.numbers, network.indicators, cells, room.variables)
    regress(network.gaussian, room.variables[:count], inputs[:, :half], inputs[:, half:])
    stream, units = room.streams[0, :count], room.units[0, :count]
    product(inputs, weights.first, stream, len(room.streams) > 1)
    embed(layout, cells, weights.embeddings, stream, False)
    for i in range(len(weights.hidden) + 1):
        if i:
            if i < len(room.streams):
                copy(stream, room.streams[i])
                stream = room.streams[i, :count]
            product(units, weights.hidden[i - 1], stream, True)
        units = room.units[min(i, len(room.units) - 1), :count]
        splines.forward(stream, KNOTS, weights.gains[:, i * width :], units)


@kernel
def read_out(
    network: Network,
    cells: Array,
    room: Activations,
    heads: Array,
    places: Array,
    outputs: Array,
    regressions: Array,
) -> None:
    """Add each row's features times `heads` to its `outputs`, and keep those `places` of inputs."""
    for first in range(0, len(cells), len(room.inputs)):
        tile = cells[first : first + len(room.inputs)]
        forward(network, tile, room)
        product(room.units[0], heads, outputs[first : first + len(tile)], True)
        for k in range(len(places)):
            for i in range(len(tile)):
                regressions[k, first + i] = room.inputs[i, places[k]]
