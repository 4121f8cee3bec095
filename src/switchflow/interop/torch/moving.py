"""Rows of a tensor through the compiled flow and its gradient, in float64 on the CPU."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from switchflow.arrays import Floats, Integers
from switchflow.flow.control import Control
from switchflow.flow.layers import Layer
from switchflow.kernels import gradient, splines
from switchflow.kernels.matrices import aligned_zeros, whole_lines

# The kernels keep a number for each piece and point of a chunk, and those should stay in the cache.
_POINTS_AT_ONCE = 128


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


class Offsets(NamedTuple):
    """`mixing @ sources[i]` raises the biases at context i. Consecutive pieces share an entry."""

    sources: Tensor
    mixing: sparse.csr_array


def move(
    points: Tensor,
    owners: Tensor,
    pieces: Pieces,
    offsets: Offsets | None = None,
    smoothing: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Move (n, d) points, each at the context that its owner numbers; and give their log dets."""
    if not len(points) or not len(pieces.b):
        return points.clone(), 0 * points.sum(dim=1)
    sources, mixing = offsets or (points.new_zeros(1, 1), sparse.csr_array((1, 1)))
    return _Flow.apply(points, sources, *pieces, mixing, owners.numpy(), float(smoothing))


class _Flow(torch.autograd.Function):
    """The backward pass goes forward again, which is quicker than keeping every z in memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, sources: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        *weights, mixing, owners, ctx.smoothing = rest
        pieces = gradient.Pieces.of(*map(array, weights))
        gradient.prepare(pieces)
        ctx.saved = pieces, array(x).copy(), array(sources), mixing, owners
        moved, log_det = np.empty(x.shape), np.empty(len(x))
        for rows, ends, gains, _ in _chunks(*ctx.saved):
            moved[rows], log_det[rows] = ends.T, gains
        return torch.from_numpy(moved), torch.from_numpy(log_det)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, moved_grad: Tensor, log_det_grad: Tensor) -> tuple[Tensor | None, ...]:
        pieces, x, sources, mixing, owners = ctx.saved
        x_grad, sources_grad = np.empty(x.shape), moved_grad.new_zeros(sources.shape)
        incoming, unmixing = np.vstack([array(moved_grad).T, array(log_det_grad)]), mixing.T
        for rows, ends, _, z in _chunks(*ctx.saved):
            grad, own = (
                aligned_zeros(size, len(rows), dtype=np.float64)
                for size in (len(incoming), mixing.shape[0])
            )
            kept = np.arange(rows[0], rows[-1] + 1)
            grad[:, : len(kept)] = incoming[:, kept]
            gradient.backward(pieces, z, ends, grad[:-1], grad[-1], ctx.smoothing, own)
            x_grad[kept] = grad[:-1, : len(kept)].T
            sources_grad.index_add_(
                0, *map(torch.from_numpy, (owners[rows], (unmixing @ own).T.copy()))
            )
        grads = [np.zeros_like(weights) for weights in pieces[:3]]
        gradient.add_weight_gradients(pieces, *grads)
        return torch.from_numpy(x_grad), sources_grad, *map(torch.from_numpy, grads), *[None] * 3


def _chunks(
    pieces: gradient.Pieces, x: Floats, sources: Floats, mixing: sparse.csr_array, owners: Integers
) -> Iterator[tuple[Integers, Floats, Floats, Floats]]:
    """Some rows at a time: their numbers, where they end up, their log dets, and every z."""
    # The kernel takes whole tiles, so the last row is repeated.
    padded = np.arange(len(x) + -len(x) % gradient.TILE).clip(max=len(x) - 1)
    z = aligned_zeros(len(pieces.b) * min(len(padded), _POINTS_AT_ONCE), dtype=np.float64)
    for start in range(0, len(x), _POINTS_AT_ONCE):
        rows = padded[start : start + _POINTS_AT_ONCE]
        # A vector that straddles two cache lines is stored at half the speed.
        moved = aligned_zeros(x.shape[1] + 1, len(rows), dtype=np.float64)
        moved[:-1] = x[rows].T
        gradient.forward(pieces, mixing @ sources[owners[rows]].T, moved[:-1], moved[-1], z)
        yield rows, moved[:-1], moved[-1], z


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
        return torch.from_numpy(units[:, : len(layer.bias)] + layer.at_zero)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, units_grad: Tensor) -> tuple[Tensor, None]:
        (inputs, knots, gains), cotangents = ctx.saved, _in_lines(units_grad.numpy())
        splines.backward(inputs, knots, gains, cotangents, np.zeros_like(gains))
        return torch.from_numpy(cotangents[:, : units_grad.shape[1]]), None


def _in_lines(matrix: Floats) -> Floats:
    """A copy with as many more columns of zeros as the kernels need."""
    padded = aligned_zeros(len(matrix), whole_lines(matrix.shape[1]), dtype=np.float64)
    padded[:, : matrix.shape[1]] = matrix
    return padded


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
