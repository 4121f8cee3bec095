"""The flow of a batch as one differentiable PyTorch operation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from switchflow.kernels import gradient


def flow_batch(
    x: Tensor, biases: Tensor, w: Tensor, a: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Move (d, B) points through N pieces of unit time with (N, B) biases, which it overwrites.

    Returns the moved points and their log dets. A positive `smoothing` adds the boundary term to
    the gradient; see `kernels.gradient.backward`. B must be a multiple of `gradient.BATCH_STEP`.
    """
    (dim, count), pieces = x.shape, len(w)
    shapes = biases.shape, w.shape, a.shape
    if count % gradient.BATCH_STEP or shapes != ((pieces, count), (pieces, dim), (pieces, dim)):
        raise ValueError(f"shapes {x.shape} and {shapes} do not make a batch")
    return _Flow.apply(x, biases, w, a, smoothing)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class _Flow(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, biases: Tensor, w: Tensor, a: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        moved, levels = _array(x).copy(), _array(biases)
        directions, normals = _array(w), _array(a)
        log_det = np.empty(x.shape[1], moved.dtype)
        u, s, factors = gradient.piece_terms(directions, normals)
        gradient.forward(normals, u, s, levels, moved, log_det)
        ctx.saved = directions, normals, u, s, factors, levels, moved.copy(), smoothing
        return torch.from_numpy(moved), torch.from_numpy(log_det)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, moved_grad: Tensor, log_det_grad: Tensor) -> tuple[Tensor | None, ...]:
        w, a, u, s, factors, levels, moved, smoothing = ctx.saved
        x_grad, bias_grad = _array(moved_grad).copy(), torch.empty_like(torch.from_numpy(levels))
        parts = gradient.backward(
            a, u, s, levels, moved, x_grad, _array(log_det_grad), smoothing, bias_grad.numpy()
        )
        w_grad, a_grad = map(torch.from_numpy, gradient.weight_gradients(w, a, factors, *parts))
        return torch.from_numpy(x_grad), bias_grad, w_grad, a_grad, None
