"""Rows of a tensor through the compiled flow and its gradient, in float64 on the CPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from switchflow.arrays import Floats
from switchflow.flow.control import Control
from switchflow.flow.layers import Layer
from switchflow.kernels import gradient, splines
from switchflow.kernels.matrices import whole_lines

# The offsets take a number for each piece and point of one chunk.
_POINTS_AT_ONCE = 512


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
    pieces: Pieces,
    offsets: Callable[[Tensor], Tensor] | None = None,
    smoothing: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Move (n, d) points; return them with their log dets.

    `offsets` takes the numbers of B rows to what is added to their biases, as (pieces, B).
    """
    count = len(points)
    if not count or not len(pieces.b):
        return points.clone(), 0 * points.sum(dim=1)
    # The kernel takes whole tiles, so the last row is repeated.
    rows = torch.arange(count + -count % gradient.TILE).clamp(max=count - 1)
    parts = []
    for x, part in zip(*(t.split(_POINTS_AT_ONCE) for t in (points[rows], rows)), strict=True):
        raised = offsets(part) if offsets else x.new_zeros(1, len(x))
        parts.append(_Flow.apply(x.T, raised, *pieces, float(smoothing)))
    moved, log_det = zip(*parts, strict=True)
    return torch.cat(moved, dim=1).T[:count], torch.cat(log_det)[:count]


class _Flow(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, offsets: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        *weights, smoothing = rest
        pieces, moved = gradient.Pieces.of(*map(array, weights)), array(x).copy()
        gradient.prepare(pieces)
        log_det, z = np.empty(x.shape[1]), np.empty(len(pieces.b) * x.shape[1])
        gradient.forward(pieces, array(offsets), moved, log_det, z)
        ctx.saved = pieces, z, moved.copy(), offsets.shape, smoothing
        return torch.from_numpy(moved), torch.from_numpy(log_det)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, moved_grad: Tensor, log_det_grad: Tensor) -> tuple[Tensor | None, ...]:
        pieces, z, moved, shape, smoothing = ctx.saved
        x_grad, offsets_grad = array(moved_grad).copy(), np.zeros(shape)
        grads = [np.zeros_like(weights) for weights in pieces[:3]]
        gradient.backward(
            pieces, z, moved.copy(), x_grad, array(log_det_grad), smoothing, offsets_grad
        )
        gradient.add_weight_gradients(pieces, *grads)
        return *map(torch.from_numpy, (x_grad, offsets_grad, *grads)), None


def activate(inputs: Tensor, layer: Layer) -> Tensor:
    """The layer's units, from their (n, units) pre-activations."""
    if len(layer.knots) == 1:
        return torch.tensor(layer.gains) * (inputs - layer.knots[0]).relu()
    padding = (0, whole_lines(len(layer.bias)) - len(layer.bias))
    gains = np.pad(np.ascontiguousarray(layer.gains), ((0, 0), padding))
    units = _Splines.apply(torch.nn.functional.pad(inputs, padding), np.array(layer.knots), gains)
    return units[:, : len(layer.bias)] + torch.from_numpy(layer.at_zero)


class _Splines(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, knots: Floats, gains: Floats) -> Tensor:
        ctx.saved = saved = array(inputs), knots, gains
        splines.forward(*saved, units := np.empty(inputs.shape))
        return torch.from_numpy(units)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, units_grad: Tensor) -> tuple[Tensor, None, None]:
        (inputs, knots, gains), cotangents = ctx.saved, array(units_grad).copy()
        splines.backward(inputs, knots, gains, cotangents, np.zeros_like(gains))
        return torch.from_numpy(cotangents), None, None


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
