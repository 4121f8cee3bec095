"""The trainable part of the model, in the direction from residuals to noise."""

import numpy as np
import torch
from torch import Tensor, nn

from switchflow.arrays import Floats
from switchflow.flow.conditional import ConditionalControl, Layer
from switchflow.flow.control import Control
from switchflow.kernels.gradient import BATCH_STEP
from switchflow.train.optimizer import Group
from switchflow.train.pieces import flow_batch
from switchflow.train.recipe import Recipe

SMOOTHING = 0.04
"""The width of the boundary term's kernel, in units of the residuals' spread."""


class Network(nn.Module):
    """ReLU features of the context, a shift by them, then pieces whose biases they move.

    It starts as the identity. Inside, each column is a point, as the kernels want it.
    """

    def __init__(
        self, dim: int, context_dim: int, recipe: Recipe, rng: np.random.Generator
    ) -> None:
        super().__init__()
        sizes = [context_dim] + [recipe.width] * (recipe.depth if context_dim else 0)
        self.layers = nn.ParameterList(
            _parameter(rng.uniform(-1, 1, (units, inputs + 1)) / np.sqrt(inputs))
            for inputs, units in zip(sizes, sizes[1:], strict=False)
        )
        self.units = sizes[-1]
        order = np.arange(recipe.pieces)
        self.shift = _parameter(np.zeros((dim, self.units + context_dim + 1)))
        self.coupling = _parameter(rng.normal(0, 0.1, (recipe.pieces, self.units)))
        self.b = _parameter(rng.standard_normal((recipe.pieces, 1)))
        self.a = _parameter(np.eye(dim)[order % dim] * (-1.0) ** (order // dim)[:, None])
        self.w = _parameter(np.zeros((recipe.pieces, dim)))

    def groups(self) -> list[Group]:
        """How each parameter is stepped."""
        return [
            *(Group(layer, 0.025, decay=0.03, rotate=True) for layer in self.layers),
            Group(self.coupling, 0.025, decay=0.2, rotate=True),
            Group(self.shift, 0.025, decay=0.2, rotate=True),
            Group(self.b, 0.025, shrink=0.0),
            Group(self.a, 0.025),
            Group(self.w, 0.003),
        ]

    def forward(self, residuals: Tensor, contexts: Tensor) -> Tensor:
        """The negative log density of each row's residuals."""
        rows = len(residuals)
        if padding := -rows % BATCH_STEP:
            residuals = nn.functional.pad(residuals, (0, 0, 0, padding))
            contexts = nn.functional.pad(contexts, (0, 0, 0, padding))
        ones, units = torch.ones(1, rows + padding), contexts.T
        for layer in self.layers:
            units = (layer @ torch.cat([units, ones])).relu_()
        shifted = torch.addmm(residuals.T, self.shift, torch.cat([units, contexts.T, ones]))
        biases = torch.addmm(self.b, self.coupling, units)
        z, log_det = flow_batch(shifted, biases, self.w, self._normals(), SMOOTHING)
        return (0.5 * ((z * z).sum(0) + len(z) * np.log(2 * np.pi)) - log_det)[:rows]

    def control(self) -> ConditionalControl:
        """The same map in float64, without PyTorch."""
        context_dim = self.shift.shape[1] - self.units - 1
        layers, known = [], context_dim
        for matrix in map(_array, self.layers):
            weight = np.zeros((known, len(matrix)))
            weight[known - matrix.shape[1] + 1 :] = matrix[:, :-1].T
            layers.append(Layer(weight, matrix[:, -1]))
            known += len(matrix)
        shift = _array(self.shift).T
        slopes, coupling = np.zeros((known, shift.shape[1])), np.zeros((known, len(self.w)))
        slopes[:context_dim] = shift[self.units : -1]
        slopes[known - self.units :] += shift[: self.units]
        coupling[known - self.units :] = _array(self.coupling).T
        pieces = Control(_array(self.w), _array(self._normals()), _array(self.b)[:, 0])
        shifting = ConditionalControl.shift(slopes, shift[-1], tuple(layers))
        return shifting.then(ConditionalControl(pieces, coupling, tuple(layers)))

    def _normals(self) -> Tensor:
        return nn.functional.normalize(self.a, dim=1, eps=1e-6)


def _parameter(values: Floats) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values, dtype=torch.float32))


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().double().numpy()
