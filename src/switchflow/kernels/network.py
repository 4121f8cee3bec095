"""A batch through the trainable network, and the gradient of its loss, a tile of rows at a time.

The conditioner's layers each read (the last layer's units, the context, 1). From the last units
come a shift of the residuals and the offsets of the pieces' biases; the pieces then give the noise.
A surrogate also has scales and shears between the two, which no control can hold.
"""

from typing import NamedTuple

import numpy as np

from switchflow.kernels import gradient, splines, whitening
from switchflow.kernels.gradient import TILE
from switchflow.kernels.jit import in_place, inner, kernel
from switchflow.kernels.matrices import copy, product

Array = np.ndarray

KNOTS = np.array([-16, -4, -2, -1, -0.5, 0, 0.5, 1, 2, 4], dtype=np.float32)
"""Where a unit may bend. The first is so far out that it gives the unit its slope on the left."""
TAIL_ONSET, TAIL_POWER = 2.5, 5.0
"""Training charges a coordinate z^2 / 2 up to the onset, and a power law's logarithm beyond."""


class Batch(NamedTuple):
    """Rows for the network, in float32. Over the whole table the weights have mean 1.

    A row has K `residuals`, (B, K, d): one, or several samples of its dequantisation noise. Its
    likelihood is their mean density, each times the exponential of its `log_factors`, (B, K).
    `places` number the rows in their table, for objectives that know more of them.
    """

    residuals: Array
    contexts: Array
    weights: Array
    log_factors: Array
    places: Array


class Weights(NamedTuple):
    """The parameters, or their gradient. The `first` layer lacks the rows that would read units."""

    first: Array
    hidden: Array
    gates: Array
    bends: Array
    shift: Array
    scales: Array
    shears: Array
    coupling: Array
    b: Array
    a: Array
    w: Array


class Buffers(NamedTuple):
    """Room for one tile. `layers` are the conditioner's matrices with their gates applied."""

    pieces: gradient.Pieces
    smoothing: float
    first_gains: Array
    gains: Array
    layers: Array
    layers_grad: Array
    transposed: Array
    inputs: Array
    pre_activations: Array
    cotangents: Array
    features: Array
    offsets: Array
    offsets_grad: Array
    terms: Array
    scaled: Array
    terms_log_det: Array
    x: Array
    x_grad: Array
    log_det: Array
    z: Array


class Outputs(NamedTuple):
    """The (d, K, B) noise, its (K, B) log dets, and the contexts' gradient. Any may be empty."""

    z: Array
    log_det: Array
    contexts_grad: Array


@in_place
def run(weights: Weights, room: Buffers, batch: Batch, grad: Weights, out: Outputs) -> None:
    """Fill `out.z` and `out.log_det`; or, if those are empty, add the mean loss's gradient."""
    _prepare(weights, room)
    for first in range(0, len(batch.weights), TILE):
        _forward(weights, room, batch, first)
        if out.z.size:
            for k in range(len(room.x)):
                copy(room.x[k], out.z[:, k, first:])
            copy(room.log_det, out.log_det[:, first:])
        else:
            _differentiate_loss(room, batch, first)
            _backward(weights, room, grad, out.contexts_grad[first : first + TILE])
    if not out.z.size:
        gradient.add_weight_gradients(room.pieces, grad.w, grad.a, grad.b)
        _add_layer_gradients(weights, room, grad)


@in_place
def classify(weights: Weights, room: Buffers, batch: Batch, grad: Weights, out: Outputs) -> None:
    """`run`, where the points are log odds and the loss is that of the labels in `batch.places`.

    The first of a row's `log_factors` is the share of it that every label is given besides.
    """
    _prepare(weights, room)
    for first in range(0, len(batch.weights), TILE):
        _forward(weights, room, batch, first)
        if out.z.size:
            copy(room.x[0], out.z[:, 0, first:])
        else:
            _differentiate_log_loss(room, batch, first)
            _backward(weights, room, grad, out.contexts_grad[first : first + TILE])
    if not out.z.size:
        _add_layer_gradients(weights, room, grad)


@inner
def _differentiate_log_loss(room: Buffers, batch: Batch, first: int) -> None:
    """Fill `x_grad` with the softmax less the label's smoothed indicator."""
    x, x_grad, count = room.x[0], room.x_grad[0], len(batch.weights)
    for row in range(TILE):
        peak, total = -np.inf, 0.0
        for j in range(len(x)):
            peak = max(peak, x[j, row])
        for j in range(len(x)):
            x_grad[j, row] = np.exp(max(x[j, row] - peak, -30.0))
            total += x_grad[j, row]
        weight = batch.weights[first + row] / count if first + row < count else 0.0
        own = min(first + row, count - 1)
        label, spare = batch.places[own], batch.log_factors[own, 0]
        for j in range(len(x)):
            wanted = spare + (1 - len(x) * spare) * (j == label)
            x_grad[j, row] = weight * (x_grad[j, row] / total - wanted)


@inner
def _backward(weights: Weights, room: Buffers, grad: Weights, contexts_grad: Array) -> None:
    width, last = weights.coupling.shape[1], len(room.layers)
    # The context's cotangents are worked out only where they are wanted.
    columns = weights.shift.shape[1] if contexts_grad.size else width
    offsets_grad, cotangents = room.offsets_grad, room.cotangents[last, :, :columns]
    offsets_grad[:] = 0
    for k in range(len(room.x)):
        x, x_grad, log_det_grad = room.x[k], room.x_grad[k], room.log_det[k]
        gradient.backward(
            room.pieces, room.z[k], x, x_grad, log_det_grad, room.smoothing, offsets_grad
        )
        if len(room.terms):
            whitening.backward(room.terms, x, room.scaled, x_grad, log_det_grad)
        product(x_grad, room.inputs[last], grad.shift, True)
        product(x_grad.T, weights.shift, cotangents, k > 0)
    if len(room.terms):
        scales_grad, shears_grad = room.terms[: len(grad.scales)], room.terms[len(grad.scales) :]
        product(scales_grad, room.inputs[last], grad.scales, True)
        product(shears_grad, room.inputs[last], grad.shears, True)
        product(scales_grad.T, weights.scales, cotangents, True)
        product(shears_grad.T, weights.shears, cotangents, True)
    product(offsets_grad, room.inputs[last], grad.coupling, True)
    product(offsets_grad.T, weights.coupling, cotangents[:, :width], True)
    for i in range(last - 1, -1, -1):
        cotangents, start = room.cotangents[i + 1], 0 if i else width
        gains, gains_grad = room.gains[:, i * width :], grad.bends[:, i * width :]
        splines.backward(room.pre_activations[i], KNOTS, gains, cotangents, gains_grad)
        product(room.inputs[i, :, start:].T, cotangents, room.layers_grad[i, start:], True)
        earlier = room.cotangents[i, :, start:columns]
        product(cotangents, room.transposed[i, :, start:], earlier, False)
    for i in range(last + 1):
        for row in range(len(contexts_grad)):
            for j in range(contexts_grad.shape[1]):
                contexts_grad[row, j] += room.cotangents[i, row, width + j]


@inner
def _prepare(weights: Weights, room: Buffers) -> None:
    width = weights.coupling.shape[1]
    for m in range(len(KNOTS)):
        for unit in range(room.gains.shape[1]):
            room.gains[m, unit] = room.first_gains[m, unit] + weights.bends[m, unit]
    for i, layer in enumerate(room.layers):
        copy(weights.hidden[i - 1] if i else weights.first, room.layers[i, 0 if i else width :])
        for j, gate in enumerate(weights.gates):
            for unit in range(width):
                layer[width + j, unit] *= gate
        copy(layer.T, room.transposed[i])
    gradient.prepare(room.pieces)


@inner
def _add_layer_gradients(weights: Weights, room: Buffers, grad: Weights) -> None:
    """From the gradients of the gated matrices to those of the matrices and the gates."""
    for i in range(len(room.layers)):
        layer = weights.hidden[i - 1] if i else weights.first
        total, gated = (
            grad.hidden[i - 1] if i else grad.first,
            room.layers_grad[i, 0 if i else layer.shape[1] :],
        )
        for j, gate in enumerate(weights.gates):
            row = len(layer) - 1 - len(weights.gates) + j
            for unit in range(layer.shape[1]):
                grad.gates[j] += layer[row, unit] * gated[row, unit]
                gated[row, unit] *= gate
        for row in range(len(layer)):
            for unit in range(layer.shape[1]):
                total[row, unit] += gated[row, unit]
                gated[row, unit] = 0


@inner
def _forward(weights: Weights, room: Buffers, batch: Batch, first: int) -> None:
    """Take the tile of rows from `first` on to noise. Past the end, the last row repeats."""
    width, (count, context_dim) = weights.coupling.shape[1], batch.contexts.shape
    for inputs in room.inputs:
        for row in range(TILE):
            context = batch.contexts[min(first + row, count - 1)]
            for j in range(context_dim):
                inputs[row, np.uint64(width + j)] = context[j]
            inputs[row, width + context_dim] = 1
    for i, levels in enumerate(room.pre_activations):
        product(
            room.inputs[i, :, 0 if i else width :],
            room.layers[i, 0 if i else width :],
            levels,
            False,
        )
        splines.forward(levels, KNOTS, room.gains[:, i * width :], room.inputs[i + 1])
    copy(room.inputs[-1].T, room.features)
    product(weights.coupling, room.features[:width], room.offsets, False)
    for k, x in enumerate(room.x):
        for row in range(TILE):
            for j in range(len(x)):
                x[j, row] = batch.residuals[min(first + row, count - 1), k, j]
        product(weights.shift, room.features, x, True)
        if len(room.terms):
            product(weights.scales, room.features, room.terms[: len(x)], False)
            product(weights.shears, room.features, room.terms[len(x) :], False)
            whitening.forward(room.terms, x, room.scaled, room.terms_log_det)
        gradient.forward(room.pieces, room.offsets, x, room.log_det[k], room.z[k])
        for row in range(TILE if len(room.terms) else 0):
            room.log_det[k, row] += room.terms_log_det[row]


@inner
def _differentiate_loss(room: Buffers, batch: Batch, first: int) -> None:
    """Fill `x_grad`, and replace the log dets by their gradient."""
    samples, dim, count = room.x.shape[0], room.x.shape[1], len(batch.weights)
    for row in range(TILE):
        shares = room.log_det[:, row]
        peak, total = -np.inf, 0.0
        for k in range(samples if samples > 1 else 0):
            shares[k] += batch.log_factors[min(first + row, count - 1), k]
            for j in range(dim):
                shares[k] -= _loss(room.x[k, j, row])
            peak = max(peak, shares[k])
        for k in range(samples):
            shares[k] = np.exp(shares[k] - peak) if samples > 1 else 1.0
            total += shares[k]
        weight = batch.weights[first + row] / (count * total) if first + row < count else 0.0
        for k in range(samples):
            shares[k] *= -weight
    onset, reach = np.float32(TAIL_ONSET), np.float32(TAIL_POWER / TAIL_ONSET)
    for k in range(samples):
        for j in range(dim):
            for row in range(TILE):
                z = room.x[k, j, row]
                bulk = min(max(z, -onset), onset)
                room.x_grad[k, j, row] = -room.log_det[k, row] * bulk / (1 + abs(z - bulk) / reach)


@inner
def _loss(z: float) -> float:
    excess = abs(z) - TAIL_ONSET
    if not excess > 0:
        return z * z / 2
    return TAIL_ONSET**2 / 2 + TAIL_POWER * np.log1p(excess * TAIL_ONSET / TAIL_POWER)


@kernel
def losses(z: Array) -> Array:
    """What training charges for each point of noise, whose first axis is the coordinate."""
    points = z.reshape(len(z), -1)
    totals = np.zeros(points.shape[1])
    for coordinate in points:
        for i in range(len(totals)):
            totals[i] += _loss(coordinate[i])
    return totals.reshape(z.shape[1:])
