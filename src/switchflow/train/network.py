"""The trainable part of the model, in the direction from residuals to noise."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.flow.layers import Layer
from switchflow.kernels import network as kernels
from switchflow.kernels.gradient import TILE, Pieces
from switchflow.kernels.matrices import aligned_zeros, whole_lines
from switchflow.kernels.network import KNOTS, Batch
from switchflow.train.curves import Curves
from switchflow.train.hyperparameters import SHARING, Hyperparameters
from switchflow.train.optimizer import Group, Parameters
from switchflow.train.validation import Noise

SMOOTHING = 0.05
"""The width of the boundary term's kernel, in units of the residuals' spread."""

# An output may go this share of its range beyond what the rows gave it.
_MARGIN, _LEAST_MARGIN = 0.25, 0.01
_VAST = 1024.0
_NOT_WANTED = np.empty((0, 0), np.float32)


class Network:
    """A conditioner, a shift by its features, then pieces whose biases they move.

    Every layer of the conditioner reads the one before and the context itself. A gate on each
    context column lets the soft threshold close a useless one for all layers at once. The network
    starts as the identity. `others` are further weights to train with it, such as an embedding's.

    Attributes:
        context_dim: The context's columns, and after them any `curves` of them.
    """

    kernel = staticmethod(kernels.run)

    def __init__(
        self,
        dim: int,
        context_dim: int,
        sizes: Hyperparameters,
        rng: np.random.Generator,
        others: Mapping[str, Group] | None = None,
        curves: Curves | None = None,
    ) -> None:
        self.dim, self._given, self._curves = dim, context_dim, curves
        self.context_dim = context_dim + (curves.width if curves else 0)
        self.depth, self.width = (sizes.depth, sizes.width) if context_dim else (0, 0)
        groups = self._conditioner(rng) | self._pieces(sizes.pieces, rng)
        rises = {"rises": curves.rises} if curves else {}
        self.parameters = own = Parameters({**groups, **rises, **(others or {})})
        views = own.views(own.values), own.views(own.gradient)
        self._weights, self._gradient = (
            kernels.Weights(**{name: view[name] for name in groups}) for view in views
        )
        self._rises, self._rises_grad = (view.get("rises", _NOT_WANTED) for view in views)
        self._buffers: dict[int, kernels.Buffers] = {}

    def _conditioner(self, rng: np.random.Generator) -> dict[str, Group]:
        width, columns = self.width, self.context_dim
        first = rng.uniform(-1, 1, (columns + 1, width)) / np.sqrt(max(self._given, 1))
        hidden = rng.uniform(-1, 1, (max(self.depth - 1, 0), width + columns + 1, width))
        hidden[:, width:-1] = 0
        # A gate's jitter blurs everything, and few columns hide few useless ones.
        gate_rate, gate_shrink = min(columns / 2_000, 0.06), float(np.clip(columns / 30, 1, 3))
        return {
            "first": Group(first, 0.025, decay=0.005, rotated=True),
            "hidden": Group(hidden / np.sqrt(max(width, 1)), 0.025, decay=0.005, rotated=True),
            "gates": Group(np.ones(columns), gate_rate, shrink=gate_shrink),
            "bends": Group(np.zeros((len(KNOTS), self.depth * width)), 0.003, 0.2, rotated=True),
        }

    def _pieces(self, count: int, rng: np.random.Generator) -> dict[str, Group]:
        dim, splines = self.dim, np.arange(count // SHARING)
        knots = rng.normal(0, 1.3, (len(splines), 1)) - 0.1 * np.arange(-SHARING / 2, SHARING / 2)
        normals = np.eye(dim)[splines % dim] * (-1.0) ** (splines // dim)[:, None]
        shift = np.zeros((dim, whole_lines(self.width + self.context_dim + 1)))
        coupling = rng.normal(0, 0.1, (len(splines), self.width))
        # In the plane a piece's zeros save no time.
        return {
            "shift": Group(shift, 0.01, decay=0.07, rotated=True),
            "scales": Group(shift[:0], 0.0),
            "shears": Group(shift[:0], 0.0),
            "coupling": Group(coupling, 0.025, decay=0.07, rotated=True),
            "b": Group(knots.ravel(), 0.02, shrink=0.0),
            "a": Group(normals.repeat(SHARING, axis=0), 0.02, prunable=dim > 2),
            "w": Group(np.zeros((count, dim)), 0.003, prunable=dim > 2),
        }

    def add_gradient(self, batch: Batch, contexts_grad: np.ndarray = _NOT_WANTED) -> None:
        """Add the gradient of the batch's mean weighted loss. Weights may have either sign."""
        if self._curves:
            contexts_grad = np.zeros((len(batch.weights), self.context_dim), np.float32)
        self._run(batch, _NOT_WANTED[None], _NOT_WANTED, contexts_grad)
        if self._curves:
            self._curves.add_gradient(batch.contexts, contexts_grad, self._rises_grad)

    def noise(self, batch: Batch) -> Noise:
        """What the network, as it stands, makes of some rows."""
        z = np.empty(batch.residuals.shape[::-1], np.float32)
        log_det = np.zeros_like(z[0])
        self._run(batch, z, log_det, _NOT_WANTED)
        arrays = z, log_det + batch.log_factors.T, batch.weights
        return Noise(*(array.astype(np.float64, order="C") for array in arrays))

    def _run(self, batch: Batch, *outputs: np.ndarray) -> None:
        rows, samples = batch.log_factors.shape
        expected = (rows, samples, self.dim), (rows, self._given), (rows,)
        if (shapes := tuple(array.shape for array in batch[:3])) != expected:
            raise ValueError(f"expected a batch of shapes {expected}, not {shapes}")
        if self._curves:
            batch = batch._replace(contexts=self._curves.appended(batch.contexts, self._rises))
        if samples not in self._buffers:
            depth, width, (splines, _) = self.depth, self.width, self._weights.coupling.shape
            inputs, padded = width + self.context_dim + 1, self._weights.shift.shape[1]
            self._buffers[samples] = kernels.Buffers(
                pieces=Pieces.of(self._weights.w, self._weights.a, self._weights.b),
                smoothing=SMOOTHING,
                first_gains=_first_gains(depth, width),
                gains=aligned_zeros(len(KNOTS), depth * width),
                layers=aligned_zeros(depth, inputs, width),
                layers_grad=aligned_zeros(depth, inputs, width),
                transposed=aligned_zeros(depth, width, padded),
                inputs=aligned_zeros(depth + 1, TILE, padded),
                pre_activations=aligned_zeros(depth, TILE, width),
                cotangents=aligned_zeros(depth + 1, TILE, padded),
                features=aligned_zeros(padded, TILE),
                offsets=aligned_zeros(splines, TILE),
                offsets_grad=aligned_zeros(splines, TILE),
                terms=aligned_zeros(len(self._weights.scales) + len(self._weights.shears), TILE),
                scaled=aligned_zeros(self.dim, TILE),
                terms_log_det=aligned_zeros(TILE),
                x=aligned_zeros(samples, self.dim, TILE),
                x_grad=aligned_zeros(samples, self.dim, TILE),
                log_det=aligned_zeros(samples, TILE),
                z=aligned_zeros(samples, SHARING * splines * TILE),
            )
        room = self._buffers[samples]
        self.kernel(self._weights, room, batch, self._gradient, kernels.Outputs(*outputs))

    def control(self, seen: Iterable[Floats] = ()) -> ConditionalControl:
        """The same map as a control, in float64.

        Its conditioner's outputs stop a little beyond those at the `seen` blocks of contexts, if
        there are any. Far from its rows a network runs wild, and the initialisation does not.
        """
        pieces, (slopes, intercept) = self._pieces_and("shift", seen=seen)
        return ConditionalControl.shift(slopes, intercept, pieces.layers).then(pieces)

    def _pieces_and(
        self, *outputs: str, seen: Iterable[Floats] = ()
    ) -> tuple[ConditionalControl, tuple[Floats, Floats]]:
        """The pieces; and those groups' outputs, as slopes on their features and intercepts."""
        own = kernels.Weights(*(array.astype(np.float64) for array in self._weights))
        layers: list[Layer] = []
        curves, constants = list[Layer](), np.zeros(self.context_dim)
        if self._curves:
            curves, constants[self._given :] = self._curves.layers(self._rises, self._given)
        gains = own.bends + _first_gains(self.depth, self.width)
        for i, matrix in enumerate([own.first, *own.hidden][: self.depth]):
            weight, bias = self._on_features(matrix, layers, constants, own.gates[:, None])
            units = slice(i * self.width, (i + 1) * self.width)
            layers.append(Layer(weight, bias, KNOTS.astype(np.float64), gains[:, units]))
        splines, inputs = len(own.coupling), self.width + self.context_dim + 1
        heads = [np.pad(own.coupling, ((0, 0), (0, inputs - self.width)))]
        heads += [getattr(own, name)[:, :inputs] for name in outputs]
        slopes, intercept = self._on_features(np.vstack(heads).T, layers, constants)
        if layers := curves + layers:
            last, intercept = Layer.clamped(slopes, intercept, *_reach(layers, slopes, seen))
            layers.append(last)
            slopes = np.eye(sum(slopes.shape), slopes.shape[1], -len(slopes))
        biases = own.b + intercept[:splines].repeat(SHARING)
        coupling = slopes[:, :splines].repeat(SHARING, axis=1)
        pieces = ConditionalControl(Control(own.w, own.a, biases), coupling, tuple(layers))
        return pieces, (slopes[:, splines:], intercept[splines:])

    def _on_features(
        self, matrix: Floats, layers: list[Layer], constants: Floats, gates: Floats | float = 1.0
    ) -> tuple[Floats, Floats]:
        """A matrix on (the last units, the context, 1) as weights on all features, and a bias."""
        on_units, on_context, bias = np.split(matrix, [-1 - self.context_dim, -1])
        earlier = np.zeros((self.width * max(len(layers) - 1, 0), matrix.shape[1]))
        # In training a unit is zero where its input is. A layer's units lack that constant.
        at_zero = layers[-1].at_zero if layers else np.empty(0)
        bias = bias[0] - at_zero @ on_units + constants @ (on_context := on_context * gates)
        return np.vstack([on_context, earlier, on_units]), bias


def _reach(layers: list[Layer], slopes: Floats, seen: Iterable[Floats]) -> tuple[Floats, Floats]:
    """The range of features @ slopes at those contexts, with a margin. Without any, a vast one."""
    conditioner = ConditionalControl.shift(slopes[:, :1], np.zeros(1), tuple(layers))
    blocks = (conditioner.features(contexts) @ slopes for contexts in seen)
    ends = [end for values in blocks for end in (values.min(axis=0), values.max(axis=0))]
    ends = ends or [np.full(slopes.shape[1], side * _VAST) for side in (-1, 1)]
    margin = np.maximum(_MARGIN * np.ptp(ends, axis=0), _LEAST_MARGIN)
    return np.min(ends, axis=0) - margin, np.max(ends, axis=0) + margin


@cache
def _first_gains(depth: int, width: int) -> np.ndarray:
    """The (knots, units) gains that the trained `bends` are added to.

    Units follow the SiLU, z / (1 + exp(-z)), which learns a smooth function from fewer rows than a
    ReLU does. Half of the first layer's are absolute values, which find spreads sooner.
    """
    smooth = spline_gains(lambda z: silu(z) * (z > -4), KNOTS)[:, None]
    absolute = spline_gains(np.abs, KNOTS)[:, None]
    return np.where(np.arange(depth * width) < width // 2, absolute, smooth).astype(np.float32)


def silu(z: Floats) -> Floats:
    return z / (1 + np.exp(-z))


def spline_gains(function: Callable[[Floats], Floats], knots: np.ndarray) -> Floats:
    """The changes of slope at the knots that make a unit follow `function`."""
    z = np.r_[knots, 2 * knots[-1]].astype(np.float64)
    return np.diff(np.diff(function(z)) / np.diff(z), prepend=0)
