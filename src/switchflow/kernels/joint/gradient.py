"""The masked network's loss, and its gradient."""

from typing import NamedTuple

import numpy as np

from switchflow.kernels import splines
from switchflow.kernels.jit import inner, kernel
from switchflow.kernels.joint.mixtures import label_loss, number_loss, smoothed
from switchflow.kernels.joint.network import KNOTS, Activations, Network, Weights, embed, forward
from switchflow.kernels.lanes import LINE, add, load_line, store_line
from switchflow.kernels.matrices import product, whole_lines

Array = np.ndarray


class Batch(NamedTuple):
    """The `cells` that are shown, and those to score, each with its weight in the loss, or zero.

    A number lies from `low` to `high`. For a label both are its code.
    """

    cells: Array
    low: Array
    high: Array
    weights: Array


class Room(NamedTuple):
    """What one thread works in. The last four hold the rows that ask about one column.

    `hidden` and `heads` are those weights, transposed.
    """

    activations: Activations
    hidden: Array
    heads: Array
    damping: np.float32
    gradient: Weights
    cotangents: Array
    rows: Array
    features: Array
    outputs: Array
    terms: Array


@kernel
def loss(network: Network, batch: Batch, room: Room, backward: bool) -> Array:
    """Each column's weighted NLL, in rows that fill the room. `backward` adds its gradient."""
    weights, kept, grad = network.weights, room.activations, room.gradient
    stream, units, width = room.cotangents[0], room.cotangents[1], weights.first.shape[1]
    room.cotangents.fill(0)
    forward(network, batch.cells, kept)
    losses = np.empty(batch.cells.shape[1])
    for j in range(len(losses)):
        losses[j] = _score(network, batch, room, j, backward)
    if not backward:
        return losses
    for i in range(len(weights.hidden), -1, -1):
        gains, gains_grad = weights.gains[:, i * width :], grad.gains[:, i * width :]
        splines.backward(kept.streams[i], KNOTS, gains, units, gains_grad)
        for row in range(len(stream)):
            _add_row(units, row, stream, row)
        if i:
            product(kept.units[i - 1].T, stream, grad.hidden[i - 1], True)
            product(stream, room.hidden[i - 1], units, False)
    product(kept.inputs.T, stream, grad.first, True)
    embed(network.layout, batch.cells, grad.embeddings, stream, backward)
    return losses


@inner
def _score(network: Network, batch: Batch, room: Room, j: int, backward: bool) -> float:
    """One column's part of the loss, and of the gradient as far back as the features."""
    layout, inputs, features = network.layout, room.activations.inputs, room.activations.units[-1]
    total, count, place = 0.0, 0, layout.numbers[j]
    first, stop = layout.outputs[j], layout.outputs[j + 1]
    for row in range(len(features)):
        if batch.weights[row, j] > 0:
            for k in range(0, features.shape[1], LINE // 4):
                store_line(room.features, count, k, load_line(features, row, k))
            room.rows[count], count = row, count + 1
    own, outputs = room.features[:count], room.outputs[:count, : whole_lines(stop - first)]
    bias, bias_grad = network.weights.bias[first:stop], room.gradient.bias[first:stop]
    product(own, room.heads[:, first:], outputs, False)
    for i in range(count):
        row, out = room.rows[i], room.outputs[i][: stop - first]
        for k in range(len(out)):
            out[k] += bias[k]
        low, high, weight = batch.low[row, j], batch.high[row, j], batch.weights[row, j]
        if place < 0:
            total += weight * label_loss(out, int(low))
        else:
            mean, sd = inputs[row, place], inputs[row, len(network.gaussian.covariance) + place]
            line = layout.smooth[place]
            ends = low, high, smoothed(line, low), smoothed(line, high)
            total += weight * number_loss(out, ends, mean, sd, room.damping, room.terms)
        for k in range(len(out) if backward else 0):
            out[k] *= weight
            bias_grad[k] += out[k]
    if backward:
        product(outputs.T, own, room.gradient.heads[first:stop], True)
        product(outputs, network.weights.heads[first:stop], own, False)
        for i in range(count):
            _add_row(own, i, room.cotangents[1], room.rows[i])
    return total


@inner
def _add_row(source: Array, i: int, target: Array, row: int) -> None:
    for k in range(0, source.shape[1], LINE // 4):
        store_line(target, row, k, add(load_line(source, i, k), load_line(target, row, k)))
