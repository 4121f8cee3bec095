"""The context's layers as one differentiable PyTorch operation. Each column is a point."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from switchflow.kernels import splines

KNOTS = np.array([-16, -4, -2, -1, -0.5, 0, 0.5, 1, 2, 4])
"""Where a unit may bend. The first is so far out that it gives the unit its slope on the left."""


def first_gains(depth: int, width: int) -> np.ndarray:
    """The (depth, width, knots) gains that units start from.

    Units follow z / (1 + exp(-z)), which learns a smooth function from fewer rows than a ReLU
    does. Half of the first layer's are absolute values, which find spreads and distances sooner.
    """
    z = np.r_[KNOTS, 2 * KNOTS[-1]]
    smooth, absolute = (
        np.diff(np.diff(values) / np.diff(z), prepend=0)
        for values in (z / (1 + np.exp(-z)) * (z > -4), abs(z))
    )
    gains = np.tile(smooth, (depth, width, 1))
    gains[:1, : width // 2] = absolute
    return gains


def last_units(inputs: Tensor, gains: Tensor, layers: list[Tensor]) -> Tensor:
    """The last layer's units. The first layer reads `inputs`; each other, the one before and them.

    The tensors have one dtype, and the points are a multiple of `gradient.BATCH_STEP`.
    """
    return _Layers.apply(inputs, gains, *layers)


class _Layers(torch.autograd.Function):
    """Autograd's own bookkeeping would take longer than these small products do."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        inputs, gains, *layers = (tensor.detach().contiguous().numpy() for tensor in tensors)
        (depth, width, _), count = gains.shape, inputs.shape[1]
        levels = np.empty((depth, width, count), inputs.dtype)
        outputs = np.empty((depth, width + len(inputs), count), inputs.dtype)
        outputs[:-1, width:] = inputs
        reads, knots = [inputs, *outputs[:-1]], KNOTS.astype(inputs.dtype)
        with np.errstate(all="ignore"):
            for i, layer in enumerate(layers):
                np.matmul(layer, reads[i], out=levels[i])
                splines.forward(levels[i], knots, gains[i], outputs[i])
        ctx.saved = layers, knots, gains, reads, levels
        return torch.from_numpy(outputs[-1, :width])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, units_grad: Tensor) -> tuple[Tensor, ...]:
        layers, knots, gains, reads, levels = ctx.saved
        pull, known = units_grad.numpy().copy(), len(reads[0])
        inputs_grad, gains_grad = np.zeros_like(reads[0]), np.zeros_like(gains)
        layer_grads = []
        with np.errstate(all="ignore"):
            for i in reversed(range(len(layers))):
                splines.backward(levels[i], knots, gains[i], pull, gains_grad[i])
                layer_grads.append(pull @ reads[i].T)
                back = layers[i].T @ pull
                inputs_grad += back[-known:]
                pull = back[:-known]
        return tuple(map(torch.from_numpy, (inputs_grad, gains_grad, *layer_grads[::-1])))
