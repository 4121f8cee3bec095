"""SOAP with decay, soft-thresholding and a running average, over one flat vector of weights.

SOAP (Vyas et al. 2024) is Adam in the eigenbases of a matrix's running g g' and g' g. The published
implementations take several small operations per matrix and step, which cost more than our
gradient does; here everything but the rotations is two fused passes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from switchflow.kernels.update import adam_direction, descend

BETAS = (0.9, 0.99)
# Gradients have unit length. One far below this moves its weight little, where Adam would give
# even rounding noise a full step, and a narrow context leaves most directions with nothing else.
DAMPING = 3e-5
MAX_ROTATED_SIDE = 160
_OBSERVE_EVERY = 2
_REFRESH_EVERY = 40


@dataclass(frozen=True)
class Group:
    """One tensor of weights, and how it is stepped.

    `shrink` is its share of the soft threshold. `Optimizer.thin` acts on the `thinned` groups,
    which have one row for each piece.
    """

    weights: Tensor
    rate: float
    decay: float = 0.0
    shrink: float = 1.0
    rotate: bool = False
    thinned: bool = False


class _Bases:
    """The eigenbases of one matrix's gradients, on each side that is short enough."""

    def __init__(self, shape: torch.Size) -> None:
        sides = [side for side in (0, 1) if 1 < shape[side] <= MAX_ROTATED_SIDE]
        self.grams = {side: torch.zeros(shape[side], shape[side]) for side in sides}
        self.axes = {side: torch.eye(shape[side]) for side in sides}

    def observe(self, gradient: Tensor, weight: float) -> None:
        for side, gram in self.grams.items():
            factor = gradient.T if side else gradient
            gram.addmm_(factor, factor.T, beta=BETAS[1] ** _OBSERVE_EVERY, alpha=weight)

    def refresh(self, mean: Tensor, square: Tensor) -> None:
        """Take new bases, and carry Adam's moments over into them."""
        for side, gram in self.grams.items():
            scaled = gram.double() / (gram.trace() + 1e-30)
            axes = torch.linalg.eigh(scaled + 1e-9 * torch.eye(len(gram))).eigenvectors
            axes = torch.where(axes.abs() > 1e-6, axes, 0).float()
            change = self.axes[side].T @ axes
            self.axes[side].copy_(axes)
            for moment, mixing in ((mean, change), (square, change * change + 1e-12)):
                moment.copy_(moment @ mixing if side else mixing.T @ moment)

    def rotate(self, matrix: Tensor, out: Tensor, back: bool) -> None:
        left, right = self.axes.get(0), self.axes.get(1)
        if left is not None:
            matrix = torch.mm(left if back else left.T, matrix, out=out if right is None else None)
        if right is not None:
            torch.mm(matrix, right.T if back else right, out=out)
        elif left is None:
            out.copy_(matrix)


class Optimizer:
    """Steps the groups' weights, which it moves into the one vector `weights`."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.tensors = [group.weights for group in groups]
        self.weights = torch.cat([tensor.detach().reshape(-1) for tensor in self.tensors])
        self.average, self.steps = self.weights.clone(), 0
        self.gradient, self._rotated, self._mean, self._square = torch.zeros(4, len(self.weights))
        sizes = [tensor.numel() for tensor in self.tensors]
        settings = np.array([(g.rate, g.decay, g.shrink) for g in groups], dtype=np.float32)
        self._settings = np.ascontiguousarray(settings.repeat(sizes, axis=0).T)
        self._full_rates = self._settings[0].copy()
        self._rates = torch.from_numpy(self._settings[0])

        def views(vector: Tensor) -> list[Tensor]:
            return [
                part.view(t.shape)
                for part, t in zip(vector.split(sizes), self.tensors, strict=True)
            ]

        gradients = views(self.gradient)
        for tensor, weights, gradient in zip(
            self.tensors, views(self.weights), gradients, strict=True
        ):
            tensor.data, tensor.grad = weights, gradient
        vectors: tuple[Tensor, ...] = self._rotated, self._mean, self._square
        parts = zip(groups, gradients, *map(views, vectors), strict=True)
        self._matrices: list[tuple[Any, ...]] = [
            (_Bases(g.weights.shape), *rest) for g, *rest in parts if g.rotate
        ]
        vectors = self.weights, self.average, self._square, self._rates
        parts = zip(groups, *map(views, vectors), strict=True)
        self._thinned = [rest for g, *rest in parts if g.thinned]

    def step(self, rate: float, shrink: float, averaging: float) -> None:
        """Use the gradient and clear it. A gradient that is not finite is only cleared.

        Its length is ignored, so that a batch with an outlier counts no more than another.
        """
        norm = float(self.gradient.dot(self.gradient)) ** 0.5
        if 1e-15 < norm < np.inf:
            self._find_direction(1 / norm)
            arrays = self.weights.numpy(), self.average.numpy(), self.gradient.numpy()
            descend(*arrays, self._settings, rate, shrink, averaging)
        self.gradient.zero_()

    def _find_direction(self, scale: float) -> None:
        """Replace the gradient by SOAP's direction."""
        observe = self.steps % _OBSERVE_EVERY == 0
        refresh = self.steps % _REFRESH_EVERY == 0 or self.steps == 8
        self.steps += 1
        self._rotated.copy_(self.gradient)
        for bases, gradient, rotated, mean, square in self._matrices:
            if observe:
                bases.observe(gradient, scale**2)
            if refresh:
                bases.refresh(mean, square)
            bases.rotate(gradient, rotated, back=False)
        moments = self._mean.numpy(), self._square.numpy()
        adam_direction(self._rotated.numpy(), *moments, scale, BETAS, DAMPING, self.steps)
        self.gradient.copy_(self._rotated)
        for bases, gradient, rotated, *_ in self._matrices:
            bases.rotate(rotated, gradient, back=True)

    def thin(self, share: float) -> None:
        """Hold at zero the `share` of the thinned weights that the loss would miss least.

        That is judged by a weight's square times its gradient's (LeCun et al. 1990). Pieces are
        evaluated in pairs, so a zero saves time only if the other piece of the pair has it too.
        """
        if not self._thinned:
            return
        harms = torch.stack([average**2 * square for _, average, square, _ in self._thinned])
        harms = harms.unflatten(1, (-1, 2)).sum(dim=2).repeat_interleave(2, dim=1)
        for (weights, average, _, rates), kept in zip(
            self._thinned, harms > harms.quantile(share), strict=True
        ):
            for tensor in (weights, average, rates):
                tensor.mul_(kept)

    def thaw(self) -> None:
        """Let the weights that `thin` holds move again."""
        self._settings[0] = self._full_rates

    @property
    def rates(self) -> Tensor:
        """Each weight's step size, where it may be thresholded, and zero where it may not."""
        return torch.from_numpy(self._full_rates * (self._settings[2] > 0))

    def state(self) -> dict[str, Any]:
        """Every tensor that stepping changes, by name. Copy into them to restore a state."""
        tensors = {"weights": self.weights, "average": self.average}
        tensors |= {"mean": self._mean, "square": self._square, "rates": self._rates}
        for i, (bases, *_) in enumerate(self._matrices):
            tensors |= {f"gram{i}_{side}": gram for side, gram in bases.grams.items()}
            tensors |= {f"axes{i}_{side}": axes for side, axes in bases.axes.items()}
        return tensors
