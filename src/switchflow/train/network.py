"""The trainable part of the model, in the direction from residuals to noise."""

import numpy as np
import torch
from torch import Tensor, nn

from switchflow.arrays import Floats
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.flow.layers import Layer
from switchflow.kernels.gradient import BATCH_STEP
from switchflow.train.features import KNOTS, first_gains, last_units
from switchflow.train.optimizer import Group
from switchflow.train.pieces import flow_batch
from switchflow.train.recipe import SHARING, Recipe

SMOOTHING = 0.05
"""The width of the boundary term's kernel, in units of the residuals' spread."""

# A ReLU unit raised this far never closes, and so carries a linear function of the features.
_ALWAYS_OPEN = 1024.0


class Network(nn.Module):
    """Features of the context, a shift by them, then pieces whose biases they move.

    Every layer reads the one before and the context itself. A gate on each context column lets
    the soft threshold close a useless one for all layers at once. The network starts as the
    identity. Inside, each column is a point, as the kernels want it.
    """

    first_gains: Tensor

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
        gains = first_gains(len(self.layers), self.width)
        self.register_buffer("first_gains", torch.tensor(gains, dtype=torch.float32))
        self.bends = _parameter(np.zeros((gains.size // len(KNOTS), len(KNOTS))))
        self.gates = _parameter(np.ones((context_dim, 1)))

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
        # In the plane a piece's zeros save no time.
        thinned = self.w.shape[1] > 2
        # A gate's jitter blurs everything, and few columns hide few useless ones.
        gate_rate = min(self.context_dim / 2_000, 0.06)
        gate_shrink = float(np.clip(self.context_dim / 30, 1, 3))
        return [
            *(Group(layer, 0.025, decay=0.005, rotate=True) for layer in self.layers),
            Group(self.bends, 0.003, decay=0.2, rotate=True),
            Group(self.gates, gate_rate, shrink=gate_shrink),
            Group(self.coupling, 0.025, decay=0.07, rotate=True),
            Group(self.shift, 0.01, decay=0.07, rotate=True),
            Group(self.b, 0.02, shrink=0.0),
            Group(self.a, 0.02, thinned=thinned),
            Group(self.w, 0.003, thinned=thinned),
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
        ones, units = contexts.new_ones(1, rows), contexts.new_empty(0, rows)
        if self.width:
            gated = torch.cat([self.gates * contexts.T, ones])
            units = last_units(gated, self._gains(), list(self.layers.parameters()))
        shift, offsets = self.shift @ torch.cat([units, contexts.T, ones]), self.coupling @ units
        if tries > 1:
            shift, offsets = shift.repeat(1, tries), offsets.repeat(1, tries)
        points = shift + residuals.permute(2, 1, 0).reshape(dim, -1)
        z, log_det = flow_batch(points, offsets, self.w, self.a, self.b, SMOOTHING)
        return z.view(dim, tries, rows), log_det.view(tries, rows)

    def control(self) -> ConditionalControl:
        """The same map in float64 and without PyTorch."""
        layers: list[Layer] = []
        gates = _array(self.gates)[:, 0]
        for matrix, gains in zip(self.layers, _array(self._gains()), strict=True):
            weight, bias = self._on_features(_array(matrix), layers, gates)
            layers.append(Layer(weight, bias, KNOTS, gains.T))
        slopes, intercept = self._on_features(_array(self.shift), layers)
        pieces = Control(_array(self.w), _array(self.a), _array(self.b))
        coupling = np.zeros((self.context_dim, len(pieces)))
        if layers:
            splines = len(self.coupling)
            matrix = np.pad(_array(self.coupling), ((0, 0), (0, self.context_dim + 1)))
            weight, bias = self._on_features(matrix, layers)
            layers.append(Layer.relu(weight, bias + _ALWAYS_OPEN))
            shared = np.eye(splines).repeat(SHARING, axis=1)
            coupling = np.vstack([np.zeros((len(weight), len(pieces))), shared])
            pieces = Control(pieces.w, pieces.a, pieces.b - _ALWAYS_OPEN)
        slopes = np.pad(slopes, ((0, len(coupling) - len(slopes)), (0, 0)))
        shifting = ConditionalControl.shift(slopes, intercept, tuple(layers))
        return shifting.then(ConditionalControl(pieces, coupling, tuple(layers)))

    def _gains(self) -> Tensor:
        return self.first_gains + self.bends.view_as(self.first_gains)

    def _on_features(
        self, matrix: Floats, layers: list[Layer], gates: Floats | float = 1.0
    ) -> tuple[Floats, Floats]:
        """A matrix on (the last units, the context, 1) as weights on all features, and a bias."""
        on_units, on_context, bias = np.split(matrix, [-1 - self.context_dim, -1], axis=1)
        earlier = np.zeros((len(matrix), self.width * max(len(layers) - 1, 0)))
        # In training a unit is zero where its level is. A layer's units lack that constant.
        at_zero = layers[-1].at_zero if layers else np.empty(0)
        return np.hstack([on_context * gates, earlier, on_units]).T, bias[:, 0] - on_units @ at_zero


def _parameter(values: Floats) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values, dtype=torch.float32))


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().double().numpy()
