"""A conditional control whose weights an ordinary optimiser can move without harm."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from switchflow.arrays import Floats, Integers, Mask
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.interop.compact import Compact, Submatrix
from switchflow.interop.torch.moving import Pieces, activate, array, move, precise
from switchflow.kernels.autograd import Mixing
from switchflow.train.hyperparameters import SHARING, Hyperparameters
from switchflow.train.network import Network

# How far a weight moves when its parameter moves by 1. Adam steps all parameters alike, at 1e-3 or
# so, and the motions w of hundreds of pieces add up.
_UNIT = 2.0
_MOTION_UNIT = 0.3
# Fitted weights are near their best and act on sharp features, so they move slower than new ones.
_FITTED_PACE = 0.25
# A factor on a and b that is taken out of w keeps the flow, and narrows the boundary term.
_SHARP = 2.0**60
_CONTEXTS_AT_ONCE = 1024

Mover = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Takes (n, d) points and the number of each one's context to the moved points and log dets."""


class Weights(nn.Module):
    """The control `to_noise`, with each weight as its first value plus a unit times a parameter.

    The parameters start at zero. Weights that are zero stay so, and so do the pieces that no hidden
    unit steers: those of the regression and the tails, whose scale is that of the residuals. With
    `spare`, new pieces follow that start as the identity, since a fit keeps none that it did not
    need. Without it there are no parameters.
    """

    def __init__(self, to_noise: ConditionalControl, spare: ConditionalControl | None) -> None:
        super().__init__()
        pace = np.where(to_noise.coupling[to_noise.context_dim :].any(axis=0), _FITTED_PACE, 0.0)
        layer_paces = [_FITTED_PACE] * len(to_noise.layers)
        if spare is not None:
            to_noise = to_noise.then(spare)
            pace = np.r_[pace, np.ones(len(spare.pieces))]
            layer_paces += [1.0] * len(spare.layers)
        self.context_dim, self._layers = to_noise.context_dim, to_noise.layers
        compact = self._compact = Compact.of(to_noise)
        first, units = (
            _first_values(to_noise, compact),
            _units(to_noise, compact, pace, layer_paces),
        )
        # Not buffers, which `float()` would round: some biases are small differences of large ones.
        self._first = {name: torch.tensor(values) for name, values in first.items()}
        self._units = {name: torch.tensor(units[name]) for name in first if spare is not None}
        offset, factor, source, *_ = self._sharing = to_noise.sharing
        slots = _slots(offset)
        self._slots = torch.from_numpy(slots.ravel())
        self._mixing = Mixing(factor[offset[slots[:, 0]]], source[offset[slots[:, 0]]])
        self._sharpness = torch.from_numpy(np.where(_seamless(to_noise), _SHARP, 1.0))
        self.changes = nn.ParameterDict(
            {name: nn.Parameter(torch.zeros(unit.shape)) for name, unit in self._units.items()}
        )

    def forward(self, contexts: Tensor, smoothing: float, to_noise: bool) -> Mover:
        """The flow or its inverse at those contexts, whose conditioner has run once for all."""
        values, sharp = self._values(), self._sharpness[:, None]
        arrays = values["w"] / sharp, values["a"] * sharp, values["b"] * self._sharpness
        padded = (torch.cat([v, v.new_zeros(1, *v.shape[1:])]) for v in arrays)
        pieces = Pieces(*(v.index_select(0, self._slots) for v in padded))
        parts = [self._sources(values, part) for part in contexts.split(_CONTEXTS_AT_ONCE)]
        mixing = self._mixing if to_noise else Mixing._make(v[::-1].copy() for v in self._mixing)
        pieces, offsets = pieces if to_noise else pieces.reversed(), (torch.cat(parts), mixing)
        return partial(move, pieces=pieces, offsets=offsets, smoothing=smoothing)

    def control(self) -> ConditionalControl:
        """The map to noise as it is now, without PyTorch."""
        values = {name: array(tensor) for name, tensor in self._values().items()}
        layers, known = [], self.context_dim
        for depth, block in enumerate(self._compact.layers):
            weight, bias = (
                _full(values[f"weight{depth}"], block.rows, known),
                values[f"bias{depth}"],
            )
            layers.append(self._layers[depth]._replace(weight=weight, bias=bias))
            known += len(bias)
        compact, pieces = self._compact, Control(values["w"], values["a"], values["b"])
        mixed = _full(values["coupling"], compact.coupling.rows, known)
        sources = np.hstack([np.equal.outer(np.arange(known), compact.copied.rows), mixed])
        offset, factor, source, *_ = self._sharing
        coupling = sources.take(source[offset], axis=1) * factor[offset]
        return ConditionalControl(pieces, coupling, tuple(layers))

    def _sources(self, values: dict[str, Tensor], contexts: Tensor) -> Tensor:
        parts, compact = [contexts], self._compact
        for depth, (block, layer) in enumerate(zip(compact.layers, self._layers, strict=True)):
            weight, bias = values[f"weight{depth}"], values[f"bias{depth}"]
            parts.append(activate(torch.addmm(bias, _read(block, parts), weight), layer))
        mixed = _read(compact.coupling, parts) @ values["coupling"]
        return torch.cat([_read(compact.copied, parts), mixed], dim=1)

    def _values(self) -> dict[str, Tensor]:
        return self._first | {
            name: torch.addcmul(self._first[name], self._units[name], precise(change))
            for name, change in self.changes.items()
        }


def spare_pieces(dim: int, context_dim: int, seed: int) -> ConditionalControl:
    """A small untrained network: the identity, with no weight exactly zero that could learn."""
    rng = np.random.default_rng(seed)
    sizes = replace(Hyperparameters.for_table(1, dim), pieces=SHARING * max(16, 4 * dim), depth=2)
    network = Network(dim, context_dim, sizes, rng)
    network.parameters.values += rng.normal(0, 1e-20, network.parameters.values.shape)
    return network.control()


def _first_values(flow: ConditionalControl, compact: Compact) -> dict[str, Floats]:
    values = {name: tensor.numpy() for name, tensor in Pieces.of(flow.pieces)._asdict().items()}
    for depth, (block, layer) in enumerate(zip(compact.layers, flow.layers, strict=True)):
        values |= {f"weight{depth}": block.values, f"bias{depth}": layer.bias}
    return values | {"coupling": compact.coupling.values}


def _units(
    flow: ConditionalControl, compact: Compact, pace: Floats, layer_paces: list[float]
) -> dict[str, Floats]:
    # A piece with no normal is half of a shift, and only its bias should move.
    bends = np.outer(pace * flow.pieces.a.any(axis=1), np.ones(flow.pieces.dim))
    units = {"w": _MOTION_UNIT * bends, "a": _UNIT * bends, "b": _UNIT * pace}
    for depth, (block, speed) in enumerate(zip(compact.layers, layer_paces, strict=True)):
        units[f"weight{depth}"] = speed * _UNIT * (block.values != 0)
        units[f"bias{depth}"] = np.full(block.values.shape[1], speed * _UNIT)
    (offset, _, source, copied, _), mixed = flow.sharing, compact.coupling.values
    by_source = np.zeros(len(copied) + mixed.shape[1])
    np.maximum.at(by_source, source[offset], pace)
    return units | {"coupling": _UNIT * (mixed != 0) * by_source[len(copied) :]}


def _slots(offset: Integers) -> Integers:
    """The pieces in rows of one length that each share an offset, as the kernels need them.

    A place that is left over holds the number of pieces, which stands for one that moves nothing.
    """
    counts = np.bincount(offset)
    size = SHARING // 2 if len(offset) > 2 * len(counts) else 1
    spare = (-counts % size).cumsum()
    slots = np.full(len(offset) + spare[-1:].sum(), len(offset))
    slots[np.arange(len(offset)) + np.r_[0, spare][offset]] = np.arange(len(offset))
    return slots.reshape(-1, size)


def _seamless(flow: ConditionalControl) -> Mask:
    """The pairs that stretch both sides of a fixed hyperplane alike, and so leave no jump."""
    pieces = flow.pieces
    stretch = np.einsum("kd,kd->k", pieces.a, pieces.w) * pieces.duration
    planes = np.column_stack([pieces.a, pieces.b])
    paired = (planes[1:] == -planes[:-1]).all(axis=1) & (stretch[1:] == stretch[:-1])
    fixed = np.count_nonzero(flow.coupling, axis=0) == 0
    paired &= fixed[1:] & fixed[:-1]
    return (np.r_[paired, False] | np.r_[False, paired])[: len(pieces)]


def _read(block: Submatrix, parts: list[Tensor]) -> Tensor:
    read = [
        parts[i] if rows is None else parts[i].index_select(1, torch.from_numpy(rows))
        for i, rows in block.reads
    ]
    return read[0] if len(read) == 1 else torch.cat([parts[0][:, :0], *read], dim=1)


def _full(values: Floats, rows: Integers, count: int) -> Floats:
    matrix = np.zeros((count, values.shape[1]))
    matrix[rows] = values
    return matrix
