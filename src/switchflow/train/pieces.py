"""The flow of a batch as one differentiable PyTorch operation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from switchflow.kernels import gradient


def flow_batch(
    x: Tensor, offsets: Tensor, w: Tensor, a: Tensor, b: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Move (d, B) points through N pieces of unit time; return them with their log dets.

    Each of the G rows of `offsets`, (G, B), is added to the biases of N / G consecutive pieces.
    A positive `smoothing` adds the boundary term to the gradient: see `gradient.backward`. B must
    be a multiple of `gradient.BATCH_STEP`, and all tensors float32 or all float64.
    """
    (dim, count), pieces = x.shape, len(b)
    fits = (offsets.shape[1:], w.shape, a.shape) == ((count,), (pieces, dim), (pieces, dim))
    if not fits or count % gradient.BATCH_STEP or pieces % len(offsets):
        raise ValueError(f"shapes {[t.shape for t in (x, offsets, w, a, b)]} do not make a batch")
    if not x.dtype == offsets.dtype == w.dtype == a.dtype == b.dtype:
        raise ValueError("the points and the weights must have one dtype")
    return _Flow.apply(x, offsets, w, a, b, smoothing)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class _Flow(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, offsets: Tensor, w: Tensor, a: Tensor, b: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        moved, directions, normals = _array(x).copy(), _array(w), _array(a)
        log_det = np.empty(x.shape[1], moved.dtype)
        u, s, factors = gradient.piece_terms(directions, normals)
        z = gradient.forward(normals, _array(b), u, s, _array(offsets), moved, log_det)
        ctx.saved = directions, normals, u, s, factors, z, moved.copy(), offsets.shape, smoothing
        return torch.from_numpy(moved), torch.from_numpy(log_det)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, moved_grad: Tensor, log_det_grad: Tensor) -> tuple[Tensor | None, ...]:
        w, a, u, s, factors, z, moved, shape, smoothing = ctx.saved
        x_grad, offsets_grad = _array(moved_grad).copy(), np.zeros(shape, z.dtype)
        b_grad, *parts = gradient.backward(
            a, u, s, z, moved, x_grad, _array(log_det_grad), smoothing, offsets_grad
        )
        w_grad, a_grad = gradient.weight_gradients(w, a, factors, *parts)
        return *map(torch.from_numpy, (x_grad, offsets_grad, w_grad, a_grad, b_grad)), None
