"""A control as a `torch.distributions.Transform`."""

from functools import cached_property

import torch
from torch import Tensor
from torch.distributions import Transform, constraints

from switchflow.flow.control import Control
from switchflow.interop.torch.moving import (
    Pieces,
    array,
    float_type,
    move,
    needs_gradient,
    precise,
)


class ControlTransform(Transform):
    """The flow of a control, on points of shape (..., d), differentiable once in the points.

    The log det is constant between hyperplanes, so its gradient is zero. A transform takes no
    context: make one for each, from `Sampler.control_at`.
    """

    domain = codomain = constraints.real_vector
    bijective = True

    def __init__(self, control: Control, cache_size: int = 0) -> None:
        if not isinstance(control, Control):
            raise TypeError(f"ControlTransform takes a Control, not a {type(control).__name__}")
        super().__init__(cache_size)
        self.control = control

    def with_cache(self, cache_size: int = 1) -> "ControlTransform":
        return ControlTransform(self.control, cache_size)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        log_det = self.control.forward_and_log_det(array(self._rows(x)))[1]
        return torch.from_numpy(log_det).reshape(x.shape[:-1]).to(x.device, float_type(x))

    def _call(self, x: Tensor) -> Tensor:
        return self._moved(x, inverse=False)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._moved(y, inverse=True)

    def _moved(self, points: Tensor, inverse: bool) -> Tensor:
        rows = self._rows(points)
        if needs_gradient(points):
            pieces = self._pieces.reversed() if inverse else self._pieces
            moved = move(precise(rows), torch.zeros(len(rows), dtype=torch.int64), pieces)[0]
        else:
            moved = torch.from_numpy(
                (self.control.inverse if inverse else self.control)(array(rows))
            )
        return moved.reshape(points.shape).to(points.device, float_type(points))

    def _rows(self, points: Tensor) -> Tensor:
        dim = self.control.dim
        if points.shape[-1:] != (dim,):
            raise ValueError(f"points must have shape (..., {dim}), not {tuple(points.shape)}")
        return points.reshape(-1, dim)

    @cached_property
    def _pieces(self) -> Pieces:
        return Pieces.of(self.control)
