"""Rows of a tensor through the compiled flow and its gradient, in float64 on the CPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from switchflow.arrays import Floats
from switchflow.flow.control import Control
from switchflow.flow.layers import Layer
from switchflow.kernels import splines
from switchflow.kernels.gradient import BATCH_STEP
from switchflow.train.pieces import flow_batch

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
    rows = torch.arange(count + -count % BATCH_STEP).clamp(max=count - 1)
    parts = []
    for x, part in zip(*(t.split(_POINTS_AT_ONCE) for t in (points[rows], rows)), strict=True):
        raised = offsets(part) if offsets else x.new_zeros(1, len(x))
        parts.append(flow_batch(x.T, raised, *pieces, smoothing))
    moved, log_det = zip(*parts, strict=True)
    return torch.cat(moved, dim=1).T[:count], torch.cat(log_det)[:count]


def bend(levels: Tensor, layer: Layer) -> Tensor:
    """The layer's units, from their (units, n) levels."""
    gains = np.array(layer.gains.T, order="C")
    if len(layer.knots) == 1:
        return torch.from_numpy(gains) * (levels - layer.knots[0]).relu()
    count = levels.shape[1]
    padded = torch.nn.functional.pad(levels, (0, -count % BATCH_STEP))
    units = _Splines.apply(padded, np.array(layer.knots), gains)
    return units[:, :count] + torch.from_numpy(layer.at_zero[:, None])


class _Splines(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, levels: Tensor, knots: Floats, gains: Floats) -> Tensor:
        values, units = array(levels), np.empty(levels.shape)
        splines.forward(values, knots, gains, units)
        ctx.saved = values, knots, gains
        return torch.from_numpy(units)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, units_grad: Tensor) -> tuple[Tensor, None, None]:
        (levels, knots, gains), pull = ctx.saved, array(units_grad).copy()
        splines.backward(levels, knots, gains, pull, np.zeros_like(gains))
        return torch.from_numpy(pull), None, None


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
