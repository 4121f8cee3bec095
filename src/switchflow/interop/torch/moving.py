"""Rows of a tensor through the compiled flow and its gradient, in float64 on the CPU."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from switchflow.arrays import Floats
from switchflow.flow.control import Control
from switchflow.flow.layers import Layer
from switchflow.kernels import gradient, splines
from switchflow.kernels.autograd import Mixing, sweep
from switchflow.kernels.lanes import LINE


class Pieces(NamedTuple):
    """Pieces that each last for unit time."""

    w: Tensor
    a: Tensor
    b: Tensor

    @classmethod
    def of(cls, control: Control) -> "Pieces":
        arrays = control.w * control.duration[:, None], control.a, control.b
        return cls(*(torch.from_numpy(values.copy()) for values in arrays))

    def reversed(self) -> "Pieces":
        return Pieces(-self.w.flip(0), self.a.flip(0), self.b.flip(0))


def move(
    points: Tensor,
    owners: Tensor,
    pieces: Pieces,
    offsets: tuple[Tensor, Mixing] | None = None,
    smoothing: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Move (n, d) points, each at its owner's row of the offsets' sources; and their log dets."""
    if not len(points) or not len(pieces.b):
        return points.clone(), 0 * points.sum(dim=1)
    sources, mixing = offsets or (points.new_zeros(1, 1), Mixing(np.zeros(1), np.zeros(1, "i8")))
    ends = _Flow.apply(points, sources, *pieces, mixing, np.array(owners.numpy()), float(smoothing))
    return ends[:, :-1], ends[:, -1]


class _Flow(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sources: Tensor, *rest: Any) -> Tensor:
        *weights, mixing, owners, smoothing = rest
        pieces, ends = gradient.Pieces.of(*map(array, weights)), np.empty((len(x), x.shape[1] + 1))
        gradient.prepare(pieces)
        ctx.saved = saved = pieces, mixing, array(x).copy(), array(sources), owners, smoothing
        sweep(*saved, ends, ends[:0])
        return torch.from_numpy(ends)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, ends_grad: Tensor) -> tuple[Tensor | None, ...]:
        (pieces, mixing, x, sources, owners, smoothing), x_grad = ctx.saved, array(ends_grad).copy()
        grads = [np.zeros_like(values) for values in (sources, *pieces[:3])]
        sweep(pieces, mixing, x, sources, owners, smoothing, x_grad, grads[0])
        gradient.add_weight_gradients(pieces, *grads[1:])
        return *map(torch.from_numpy, (x_grad[:, :-1], *grads)), None, None, None


def activate(inputs: Tensor, layer: Layer) -> Tensor:
    """The layer's units, from their (n, units) pre-activations."""
    if layer.is_relu:
        return inputs.relu()
    return _Splines.apply(inputs, layer)


class _Splines(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: Layer) -> Tensor:
        ctx.saved = saved = _in_lines(array(inputs)), np.array(layer.knots), _in_lines(layer.gains)
        splines.forward(*saved, units := np.empty_like(saved[0]))
        return torch.from_numpy(units[:, : len(layer.bias)]).add_(torch.from_numpy(layer.at_zero))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, units_grad: Tensor) -> tuple[Tensor, None]:
        (inputs, knots, gains), cotangents = ctx.saved, _in_lines(units_grad.numpy().copy())
        splines.backward(inputs, knots, gains, cotangents, np.zeros_like(gains))
        return torch.from_numpy(cotangents[:, : units_grad.shape[1]]), None


def _in_lines(matrix: Floats) -> Floats:
    """With as many more columns of zeros as the kernels need."""
    spare = -matrix.shape[1] % (LINE // matrix.itemsize)
    padded = np.pad(matrix, ((0, 0), (0, spare))) if spare else matrix
    return np.require(padded, requirements=["C", "W"])


def needs_gradient(*tensors: Tensor) -> bool:
    """Whether autograd would record an operation on these."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def precise(tensor: Tensor) -> Tensor:
    """The tensor as the kernels need it, with its gradient kept."""
    return tensor.to("cpu", torch.float64)


def array(tensor: Tensor) -> Floats:
    """The tensor's values in NumPy."""
    return np.ascontiguousarray(precise(tensor.detach()).numpy())


def float_type(tensor: Tensor) -> torch.dtype:
    """The type of a result that answers this tensor."""
    return tensor.dtype if tensor.is_floating_point() else torch.get_default_dtype()
