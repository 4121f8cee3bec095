"""Rows of a tensor through the compiled flow and its gradient, in float64 on the CPU."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from switchflow.arrays import Floats
from switchflow.flow.control import Control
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
