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
from switchflow.train.recipe import SHARING, Recipe

SMOOTHING = 0.03
"""The width of the boundary term's kernel, in units of the residuals' spread."""

# A ReLU unit raised this far never closes, and so carries a linear function of the features.
_ALWAYS_OPEN = 1024.0


class Network(nn.Module):
    """Features of the context, a shift by them, then pieces whose biases they move.

    Every layer reads the one before and the context itself. Half of the first layer's units are
    absolute values, which find spreads and distances sooner than a ReLU does. The network starts
    as the identity. Inside, each column is a point, as the kernels want it.
    """

    leaks: Tensor

    def __init__(
        self, dim: int, context_dim: int, recipe: Recipe, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.context_dim, self.width = context_dim, recipe.width if context_dim else 0
        self.layers = nn.ParameterList()
        for depth in range(recipe.depth if context_dim else 0):
            inputs = self.width if depth else context_dim
            matrix = rng.uniform(-1, 1, (self.width, inputs + 1)) / np.sqrt(inputs)
            if depth:
                matrix = np.insert(matrix, [inputs] * context_dim, 0.0, axis=1)
            self.layers.append(_parameter(matrix))
        self.register_buffer("leaks", -(torch.arange(self.width) < self.width // 2).float())

        splines = np.arange(recipe.pieces // SHARING)
        knots = 1.3 * rng.standard_normal((len(splines), 1)) - 0.1 * np.arange(
            -SHARING / 2, SHARING / 2
        )
        normals = np.eye(dim)[splines % dim] * (-1.0) ** (splines // dim)[:, None]
        self.shift = _parameter(np.zeros((dim, self.width + context_dim + 1)))
        self.coupling = _parameter(rng.normal(0, 0.1, (len(splines), self.width)))
        self.b = _parameter(knots.ravel())
        self.a = _parameter(normals.repeat(SHARING, axis=0))
        self.w = _parameter(np.zeros((recipe.pieces, dim)))

    def groups(self) -> list[Group]:
        """How each parameter is stepped."""
        return [
            *(Group(layer, 0.025, decay=0.005, rotate=True) for layer in self.layers),
            Group(self.coupling, 0.025, decay=0.07, rotate=True),
            Group(self.shift, 0.01, decay=0.07, rotate=True),
            Group(self.b, 0.02, shrink=0.0),
            Group(self.a, 0.02),
            Group(self.w, 0.003),
        ]

    def forward(self, residuals: Tensor, contexts: Tensor) -> tuple[Tensor, Tensor]:
        """The noise behind (B, K, d) residuals, as (d, K, B), and the (K, B) log dets."""
        rows, tries, dim = residuals.shape
        if padding := -rows % BATCH_STEP:
            padded = (
                torch.cat([t, t.new_zeros(padding, *t.shape[1:])]) for t in (residuals, contexts)
            )
            z, log_det = Network.forward(self, *padded)
            return z[..., :rows], log_det[:, :rows]
        features = inputs = torch.cat([contexts.T, contexts.new_ones(1, len(contexts))])
        units = inputs[:0]
        for depth, layer in enumerate(self.layers.parameters()):
            units = layer @ features
            units = units.relu_() if depth else torch.prelu(units[None], self.leaks)[0]
            features = torch.cat([units, inputs])
        shift, offsets = self.shift @ features, self.coupling @ units
        if tries > 1:
            shift, offsets = shift.repeat(1, tries), offsets.repeat(1, tries)
        points = shift + residuals.permute(2, 1, 0).reshape(dim, -1)
        z, log_det = flow_batch(points, offsets, self.w, self.a, self.b, SMOOTHING)
        return z.view(dim, tries, rows), log_det.view(tries, rows)

    def control(self) -> ConditionalControl:
        """The same map in float64 and without PyTorch, with ReLU layers alone."""
        layers, units = self._relu_layers()
        shift = self._on_features(_array(self.shift), units)
        pieces = Control(_array(self.w), _array(self.a), _array(self.b))
        coupling = np.zeros((self.context_dim, len(pieces)))
        if layers:
            splines = len(self.coupling)
            layers.append(Layer(units @ _array(self.coupling).T, np.full(splines, _ALWAYS_OPEN)))
            shared = np.eye(splines).repeat(SHARING, axis=1)
            coupling = np.vstack([np.zeros((len(units), len(pieces))), shared])
            pieces = Control(pieces.w, pieces.a, pieces.b - _ALWAYS_OPEN)
        slopes = np.pad(shift.weight, ((0, len(coupling) - len(units)), (0, 0)))
        shifting = ConditionalControl.shift(slopes, shift.bias, tuple(layers))
        return shifting.then(ConditionalControl(pieces, coupling, tuple(layers)))

    def _relu_layers(self) -> tuple[list[Layer], Floats]:
        """The layers, and the matrix that gives the last one's outputs from all the features."""
        layers, units = [], np.zeros((self.context_dim, 0))
        for depth, matrix in enumerate(self.layers):
            # |z| = z_+ + (-z)_+, so each absolute value takes a second, mirrored unit.
            own = np.eye(self.width)
            signs = own if depth else np.hstack([own, -own[:, : self.width // 2]])
            weight, bias = self._on_features(_array(matrix), units)
            layers.append(Layer(weight @ signs, bias @ signs))
            units = np.vstack([np.zeros((len(units), self.width)), abs(signs.T)])
        return layers, units

    def _on_features(self, matrix: Floats, units: Floats) -> Layer:
        """A matrix on (the last outputs, the context, 1) as weights on all the features."""
        count = units.shape[1]
        weight = units @ matrix[:, :count].T
        weight[: self.context_dim] += matrix[:, count:-1].T
        return Layer(weight, matrix[:, -1])


def _parameter(values: Floats) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values, dtype=torch.float32))


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().double().numpy()
